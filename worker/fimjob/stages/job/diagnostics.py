"""The warnings about a finished result: options that name missing items, and the reason why the result is empty.

They are reported once for each job. So an attempt of a top-k search, or a single group, spends no time on them.
"""

import math

from msgspec.structs import replace

from fimjob.plan.execution import ItemsetMiner, Miner, PairMiner, RuleMiner
from fimjob.plan.limit import ResultLimit
from fimjob.spec.mining import Itemsets, Pairs, Rules
from fimjob.spec.window import Window
from fimjob.stages.blob_scope import BlobScope
from fimjob.stages.job.miners import create_pair_filter, select_pairs
from fimjob.stages.pairs.selection import PairFilter
from fimjob.stages.prepare.database import Database
from fimjob.stages.prepare.histogram import build_count_histogram
from fimjob.stages.prepare.named_items import warn_of_missing_items
from fimjob.stages.read import Baskets
from fimjob.stages.rows.row_sets import NULL_MODEL_CAUSES, EmptyReason, RowSet
from fimjob.stages.task import JobContext


def report_diagnostics(run: JobContext, baskets: Baskets, rows: RowSet) -> None:
    """Warn of named items that are not in `rows.items`, and of `rows.empty_reason`."""
    for option in ("include", "antecedent", "consequent", "exclude"):
        warn_of_missing_items(run, baskets, rows.items, option)
    if rows.empty_reason and (message := _format_empty_reason(run, baskets, rows, rows.empty_reason)):
        run.log_note(f"the result is empty: {message}", warning=True)


def _format_empty_reason(run: JobContext, baskets: Baskets, rows: RowSet, reason: EmptyReason) -> str | None:
    """Name the option that no row passes, and the best value that was seen."""
    match reason.cause, run.execution_plan.miner:
        case "no_frequent_item", Miner() as miner:
            return _format_no_frequent_item(run, baskets, rows, miner)
        case "no_frequent_window_item" | "no_frequent_basket_item", RuleMiner(options=Rules(window=Window() as window)):
            side = "windows" if reason.cause == "no_frequent_window_item" else "baskets that have a complete window"
            threshold = _format_threshold(run, rows)
            return f"no rule with {window.format_option()} reaches {threshold}; no item does in the {side}"
        case "included_items_conflict", _:
            return f"the items of `include` do not meet `{reason.option}={getattr(run.job.selection, reason.option)}`"
        case "included_items_infrequent", _:
            support = _format_support(int(reason.best_value), rows)
            return f"the items of `include` are together {support}, below {_format_threshold(run, rows)}"
        case "included_item_isolated", _:
            return f"no other item reaches {_format_threshold(run, rows)} together with the item of `include`"
        case "no_pair", (PairMiner() | ItemsetMiner()) as miner if reason.database:
            message = _format_no_pair(run, baskets, rows, miner, reason.database)
            return message or (_format_no_itemset(run, rows) if type(miner) is ItemsetMiner else None)
        case "no_itemset", _:
            return _format_no_itemset(run, rows)
        case cause, PairMiner(options=tested) | RuleMiner(options=tested) if cause in NULL_MODEL_CAUSES:
            return _format_null_model_reason(run, reason, tested)
        case "min_distinct", _:
            return (
                f"no row reaches `min_distinct={run.job.selection.min_distinct}`; the best is {int(reason.best_value)}"
            )
        case "no_row_on_either_side", _:
            return "no row passes the thresholds on either side; run the job without `baseline` to learn why"
        case "no_change", _:
            filters = {name: getattr(run.job.selection, name) for name in ("significance", "min_distinct")}
            conditions = [f"`{name}={value}`" for name, value in filters.items() if value]
            return (
                f"no row {'changed enough for' if filters['significance'] else 'reaches'} {' with '.join(conditions)}"
            )
        case "no_input_row", _:
            return "there are no rows to score"
        case "no_group_row", _:
            return "no group has a row; run the job on one group, with `where`, to learn why"
        case "no_matching_rule", _:
            return "no rule matches any basket; use the items as they were mined, not their labels"
        case "rule_filters", RuleMiner(options=options):
            return _format_rule_filters(rows, int(reason.best_value), options)
        case _, miner:
            assert isinstance(miner, RuleMiner)
            return _format_no_rule(run, rows, reason, miner.options)


def _format_no_frequent_item(run: JobContext, baskets: Baskets, rows: RowSet, miner: Miner) -> str:
    if not (item_counts := build_count_histogram(run, baskets).counts):
        return "there are no items to mine"
    support = _format_support(item_counts[0], rows)
    threshold = _format_threshold(run, rows)
    if miner.min_expected and not rows.min_count:
        option = f"`min_expected={miner.min_expected:g}`"
        return f"no {_format_pair_noun(run)} reaches {option}; the most frequent item is {support}"
    if item_counts[0] >= rows.min_count and (constraints := _format_item_constraints(run)):
        return f"no item that reaches {threshold} is left with a value for {' and '.join(constraints)}"
    return f"no item reaches {threshold}; the most frequent is {support}"


def _format_no_pair(
    run: JobContext, baskets: Baskets, rows: RowSet, miner: PairMiner | ItemsetMiner, database: Database
) -> str | None:
    """Count the pairs again for the maximum of each measure, and name the first test that all of them fail, if any."""
    if isinstance(miner, PairMiner):
        pair_filter = create_pair_filter(run, baskets, miner, rows.min_count)
    else:
        pair_filter = PairFilter(rows.min_count, min_h_confidence=miner.min_h_confidence)
    with BlobScope(run, database.segments):
        outcomes = select_pairs(run, database, replace(pair_filter, is_scan_only=True), ResultLimit())

    def get_maximum(measure: str) -> float:
        return max((outcome.best[measure] for outcome in outcomes), default=0.0)

    noun = _format_pair_noun(run)
    if (max_count := get_maximum("count")) < pair_filter.min_count:
        support = _format_support(int(max_count), rows)
        return f"no {noun} reaches {_format_threshold(run, rows)}; the best pair of frequent items is {support}"
    for measure in ("expected", "confidence", "h_confidence", "lift"):
        if get_maximum(measure) < (minimum := getattr(pair_filter, f"min_{measure}")):
            return f"no {noun} reaches `min_{measure}={minimum}`; the best is {_format_floor(get_maximum(measure))}"
    if pair_filter.max_lift is not None and (inverse_lift := get_maximum("inverse_lift")) * pair_filter.max_lift < 1:
        suffix = f"; the lowest lift is {1 / inverse_lift:.3g}" if inverse_lift else ""
        return f"no {noun} stays within `max_lift={pair_filter.max_lift:g}`{suffix}"
    if isinstance(miner, PairMiner) and pair_filter.log_critical is not None:
        requirement = f"which needs a p-value of {math.exp(pair_filter.log_critical):.2g} at most"
        return f"no pair passes `significance={miner.options.significance}`, {requirement}"
    return None


def _format_no_itemset(run: JobContext, rows: RowSet) -> str:
    options = run.job.mining
    defaults = Itemsets(min_count=1)
    values = {name: getattr(options, name) for name in ("kind", "min_length", "max_length", "min_h_confidence")}
    constraints = [f"`{name}={value}`" for name, value in values.items() if value and value != getattr(defaults, name)]
    constraints += [*(["`include`"] if options.include else []), *_format_item_constraints(run)]
    return f"some itemsets reach {_format_threshold(run, rows)}, but none of them meets {' with '.join(constraints)}"


def _format_no_rule(run: JobContext, rows: RowSet, reason: EmptyReason, options: Rules) -> str:
    best_value = _format_floor(reason.best_value)
    min_confidence = f"`min_confidence={options.min_confidence}`"
    if reason.cause == "min_lift":
        return f"no confident rule reaches `min_lift={options.min_lift}`; the best is {best_value}"
    if reason.cause == "min_confidence" and options.repeats != "keep":
        return f"no rule with `repeats={options.repeats}` reaches {_format_threshold(run, rows)} and {min_confidence}"
    if reason.cause == "min_confidence":
        return f"no rule reaches {min_confidence}; the best is {best_value}"
    if reason.cause == "no_improving_rule":
        names = [name for name in ("significance", "min_improvement") if getattr(options, name) is not None]
        tests = " and ".join(f"`{name}={getattr(options, name)}`" for name in names) or "`prune_redundant`"
        noun = "confident rule" if options.min_confidence else "rule"
        return f"no {noun} beats {'chance and ' if names else ''}its shorter rules by enough for {tests}"
    item_options = [f"`{name}`" for name in ("antecedent", "consequent", "include") if getattr(options, name)]
    constraints = [f"the items of {' and '.join(item_options)}"] if item_options else []
    constraints += [options.window.format_option()] if options.window else []
    thresholds = [_format_threshold(run, rows)]
    if reason.cause == "no_candidate_rule":
        constraints += [f"`min_length={options.min_length}`"] if options.min_length > 2 else []
        thresholds += [min_confidence] if options.max_consequent_length > 1 else []
    return f"no rule with {' and '.join(constraints)} reaches {' and '.join(thresholds)}"


def _format_null_model_reason(run: JobContext, reason: EmptyReason, options: Pairs | Rules) -> str:
    noun = "pair" if isinstance(options, Pairs) else "rule"
    message = f"no {noun} passes `significance={options.significance}`"
    if reason.cause == "customer_significance":
        option, column = next(iter(run.job.input.id_columns.items()))
        customers = f"`{option}={column}`"
        return f"{message} once the baskets of one customer ({customers}) no longer count as independent"
    if reason.cause == "adjusted_lift":
        bounds = {name: getattr(options, name, None) for name in ("min_adjusted_lift", "max_adjusted_lift")}
        names = [f"`{name}={value:g}`" for name, value in bounds.items() if value is not None]
        message = f"no {noun} that passes the other options meets {' and '.join(names)}"
    if not reason.option:
        return message
    return (
        f"{message} among baskets of about one size; if basket size is itself the signal, as with a handful of items, "
        "set `adjust_for=none`"
    )


def _format_rule_filters(rows: RowSet, min_item_count: int, options: Rules) -> str:
    if (max_lift := rows.basket_count / max(1, min_item_count)) < (options.min_lift or 0):
        rarest = f"the rarest item is in {min_item_count:,} of {rows.basket_count:,} baskets"
        return f"no rule reaches `min_lift={options.min_lift}`: {rarest}, so no lift exceeds {max_lift:.3g}"
    filters = [f"`{name}={value}`" for name in ("min_lift", "significance") if (value := getattr(options, name))]
    return f"no rule passes {' and '.join(filters)} with the job's other options, at any count"


def _format_threshold(run: JobContext, rows: RowSet) -> str:
    """Name the option from which `rows.min_count` follows."""
    options = run.job.mining
    if (significance := getattr(options, "significance", None)) and not options.has_threshold:
        return f"the count that `significance={significance}` needs"
    if options.min_support is None or rows.min_count == options.min_count:
        return f"`min_count={rows.min_count}`"
    return f"`min_support={options.min_support}` ({rows.min_count:,} baskets)"


def _format_pair_noun(run: JobContext) -> str:
    constraints = _format_item_constraints(run)
    noun = "pair"
    if run.execution_plan.is_bipartite and (rules := run.job.rules) and rules.window:
        noun = "rule"
        constraints = [rules.window.format_option(), *(["`repeats=only`"] * (rules.repeats == "only")), *constraints]
    return f"{noun} with {' and '.join(constraints)}" if constraints else noun


def _format_item_constraints(run: JobContext) -> list[str]:
    columns = {"different": run.job.selection.different, "same": run.job.selection.same}
    return [f"`{option}={column}`" for option, column in columns.items() if column is not None]


def _format_support(count: int, rows: RowSet) -> str:
    return f"in {count:,} of {rows.basket_count:,} baskets ({_format_floor(100 * count / rows.basket_count)}%)"


def _format_floor(value: float) -> str:
    """Round down to three significant digits, so that the best row passes a threshold copied from the message."""
    scale = 10 ** (2 - math.floor(math.log10(value))) if value else 1
    return f"{math.floor(value * scale) / scale:g}"
