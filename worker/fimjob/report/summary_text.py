"""A result's summary as text, shared by the terminal and the HTML report."""

from typing import Any

from fimjob.io.output.schema import EVALUATION
from fimjob.report.distributions import count_rows_by_trend
from fimjob.report.view import TopRows, View

SummaryFields = list[tuple[str, str]]


def describe_data(view: View) -> SummaryFields:
    """The sizes of the input and of the result. A result without a summary has only its row count."""
    summary = view.result.summary
    counts = {_get_row_noun(view): summary.rows, "groups": summary.groups}
    if view.result.has_summary:
        counts |= {
            "baskets": summary.baskets,
            "baseline baskets": summary.baseline_baskets,
            "items": summary.distinct_items,
        }
    if summary.skipped_groups:
        counts |= {"skipped groups": summary.skipped_groups, "their baskets": summary.skipped_baskets}
    if view.result.has_summary and summary.job_kind not in ("score", "evaluate"):  # These have no threshold.
        # Each group has frequent items of its own.
        counts |= {"frequent items": None if view.groups else summary.frequent_items, "least count": summary.min_count}
    return [(name, f"{count:,}") for name, count in counts.items() if count is not None]


def describe_job(view: View) -> SummaryFields:
    """The options that decided the rows."""
    return [(name, _format_value(value)) for name, value in view.result.summary.option_values.items()]


def describe_run(view: View) -> SummaryFields:
    """How the work was divided, and what it took."""
    summary = view.result.summary
    plan = summary.plan
    fields = []
    names = {"rowRanges": "row ranges"}
    # Pairs are done after the row ranges, where the search for itemsets starts.
    if view.result.summary.kind != "pairs":
        fields += [("β", f"{plan['beta']:.3g}")] if plan.get("beta") else []
        names |= {"globalRounds": "global rounds", "localShards": "local shards"}
    fields += [(name, f"{plan[key]:,}") for key, name in names.items() if key in plan]
    if summary.seconds:
        fields += [("time", f"{summary.seconds:,.2f} s"), ("peak memory", format_mebibytes(summary.peak_memory))]
    return fields


def describe_rows(view: View, best: TopRows) -> str:
    """Which rows these are, such as "The top 20 of 1,024 rules, by lift."."""
    kind = _get_row_noun(view)
    row_count = len(best.rows)
    filters = [*view.where, *(f"with {item}" for item in view.include), *(f"without {item}" for item in view.exclude)]
    matching = f" that match ({'; '.join(filters)})" if filters else ""
    if not row_count:
        return f"There are no {kind}{matching}."
    part = f"The top {row_count:,} of {best.match_count:,}" if row_count < best.match_count else f"All {row_count:,}"
    return f"{part} {kind}{matching}, by {view.order}{', reversed' if view.reverse else ''}."


def describe_trends(view: View) -> str:
    """How many rows have each trend, such as "Of all 9: 1 new, 2 stronger, 6 stable, 0 weaker, 0 gone."."""
    counts = count_rows_by_trend(view)
    return f"Of all {sum(counts.values()):,}: {', '.join(f'{count:,} {trend}' for trend, count in counts.items())}."


def explain_missing_confidence(view: View) -> str:
    """Why pairs cannot be counted by confidence, and what would allow it."""
    absent = [name for name in ("support", "confidence") if name not in view.schema.names]
    return (
        f"These {view.result.summary.kind} were stored without {' and '.join(absent)}. "
        "Mine them with the default measures to compare them by confidence."
    )


def format_mebibytes(size: int) -> str:
    return f"{size / 2**20:,.0f} MiB"


def _get_row_noun(view: View) -> str:
    return "methods" if view.result.summary.kind == EVALUATION else view.result.summary.kind


def _format_value(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value)) or "none"
    return str(value).lower() if isinstance(value, bool) else str(value)
