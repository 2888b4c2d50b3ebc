"""The input of a score job: baskets, and rows that the plan's `AggregateStep` then counts in them."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.arrow import take
from fimjob.messages import format_count, format_list
from fimjob.spec.mining import CHANGE_MEASURES, MEASURES, Pairs, Rules
from fimjob.spec.score import Score
from fimjob.spec.window import Window
from fimjob.stages.prepare.items import load_item_table
from fimjob.stages.read import Baskets, read_baskets
from fimjob.stages.read.attributes.bins import BinRanges
from fimjob.stages.rows.row_sets import EmptyReason, InputRows
from fimjob.stages.score.constraints import filter_by_constraints
from fimjob.stages.score.encoding import count_items, encode_input_rows
from fimjob.stages.score.mined_options import FindRowBinRanges, read_mined_options, warn_of_omitted_options
from fimjob.stages.score.reading import STAGE, StoredInputRows, read_input_rows
from fimjob.stages.task import JobContext
lazy from fimjob.stages.windows import read_windowed_baskets

_DEFAULT_MEASURES = {"pairs": Pairs().measures, "rules": Rules(min_confidence=0).measures}


def read_score_input(run: JobContext, options: Score) -> tuple[Baskets, InputRows]:
    """Read the baskets and the rows to score, whose counts are still 0."""
    table = read_input_rows(run, options.rows_sheet)
    options.get_ranking(table.kind)  # Validates `sort_by` for this kind of row before the baskets are read.
    if not run.job.input.baseline and "count" not in table.extra_names:
        _reject_change_options(options)
    measures = _resolve_measures(options, table)
    warn_of_omitted_options(run, ["level", "max_basket_size"])

    def find_ranges(names: Sequence[str]) -> BinRanges:
        return run.map(STAGE, [FindRowBinRanges([batch.items for batch in table.batches], names)])[0]

    if window := _resolve_window(run, options, table.kind):
        baskets = read_windowed_baskets(run, window, find_ranges, options.list_baskets)
    else:
        baskets = read_baskets(run, options.list_baskets, find_ranges)
    rows = encode_input_rows(run, baskets, table, measures)
    run.log_note(f"{format_count(rows.row_count, rows.kind)} to score")
    if not rows.row_count:
        rows = replace(rows, empty_reason=EmptyReason("no_input_row"))
    elif baskets.classes.rows:
        rows = filter_by_constraints(run, rows, baskets.classes)
    _report_absent_items(run, baskets, rows)
    return baskets, rows


def bind_input_rows(run: JobContext, baskets: Baskets, rows: InputRows) -> InputRows:
    """Return `rows` with the item counts and the basket count of `baskets`, which may be those of one group."""
    return replace(rows, items=count_items(run, baskets, rows.items.table), basket_count=baskets.count)


def _resolve_window(run: JobContext, options: Score, kind: str) -> Window | None:
    """Return the window of `options`, else the one that the rows of this `kind` were mined with."""
    window = options.window or read_mined_options(run).window
    if window and kind != "rules":
        raise InvalidInput(f"{window.format_option()} applies only to rules, but the rows are {kind}")
    if not window and run.job.input.time_column is not None:
        raise InvalidInput("`time_column` needs `within` or `next_baskets`, because the rows record no window")
    return window


def _reject_change_options(options: Score) -> None:
    if options.significance or options.sort_by in CHANGE_MEASURES:
        option = f"significance={options.significance}" if options.significance else f"sort_by={options.sort_by}"
        raise InvalidInput(f"`{option}` needs counts to compare with: set `baseline`, or score rows that have `count`")


def _resolve_measures(options: Score, table: StoredInputRows) -> tuple[str, ...]:
    """Return the option `measures`, else the measures among the columns of `table`, else the defaults."""
    if table.kind == "itemsets":
        if options.measures not in (None, ("support",)):
            raise InvalidInput("`measures` is for pairs and rules, but the rows are itemsets")
        return ("support",)
    if options.measures is not None:
        return options.measures
    return tuple(name for name in table.extra_names if name in MEASURES) or _DEFAULT_MEASURES[table.kind]


def _report_absent_items(run: JobContext, baskets: Baskets, rows: InputRows) -> None:
    """Report the items of `rows` that are in no basket, as a warning if they are the majority."""
    table = load_item_table(run, rows.items)
    values = table.values
    counts = table.counts
    if baskets.window:  # Each item is followed by its window item.
        values = values[::2]
        counts = counts[::2] + counts[1::2]
    if len(absent_ids := np.flatnonzero(counts == 0)):
        examples = format_list([str(item) for item in take(values, absent_ids[:3]).to_pylist()])
        is_majority = 2 * len(absent_ids) > len(values)
        hint = "; a row needs its items' codes, not their labels" if is_majority and baskets.labels else ""
        fraction = f"{len(absent_ids):,} of the {format_count(len(values), 'item')}"
        run.log_note(f"the data lacks {fraction} of the rows, such as {examples}{hint}", warning=is_majority)
