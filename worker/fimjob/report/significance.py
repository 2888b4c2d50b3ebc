"""What a result's job tested. The report and `show` claim no more than that."""

from fimjob.report.view import View
from fimjob.spec.option_names import format_option_names

# The family-wise error rate, over all groups, up to which the report calls a row solid.
_SOLID_ERROR_RATE = 0.05


def compute_error_rate(view: View) -> float | None:
    """Return the probability that any row of the result is a false association, or None if no test bounds it.

    A job with `baseline` tests changes instead. A summary without `adjust_for` is from a release whose test assumed
    that all baskets are alike, which real baskets violate.
    """
    options = view.options
    if options.significance is None or options.adjust_for is None or options.baseline:
        return None
    return options.significance * (view.result.summary.groups or 1)


def is_solid(view: View) -> bool:
    error_rate = compute_error_rate(view)
    return error_rate is not None and error_rate <= _SOLID_ERROR_RATE


def describe_test(view: View) -> str:
    """State in plain language what was tested against chance, or which option would test it."""
    return format_option_names(_select_description(view), "cli")


def _select_description(view: View) -> str:
    options = view.options
    if "trend" in view.schema.names and compute_error_rate(view) is None:
        return "Each change was tested against chance; the links themselves were not."
    if options.significance is None:
        job = "pairs or rules" if view.result.summary.kind == "itemsets" else "the job"
        return (
            "These rows were not tested against chance, and large baskets alone can make products look linked. "
            f"To test them, run {job} with `significance=0.05`."
        )
    if options.adjust_for is None:
        return (
            "These rows were tested by an older fimjob, which did not allow for basket size. "
            "To test them properly, run the job again with `significance`."
        )
    if options.adjust_for == "none":
        model = "allowing for regular customers but not" if options.customer_column else "not allowing"
    else:
        model = (
            "allowing for regular customers and" if options.customer_column or options.distinct_column else "allowing"
        )
    return (
        f"Every row passed a test against chance, {model} for basket size: "
        f"the risk of even one false row{' in a group' if view.groups else ''} "
        f"is at most {100 * options.significance:.3g}%."
    )
