"""Reads the input once, into blocks of baskets and the count of every item."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fimjob.errors import InvalidInput
from fimjob.io.input.conditions.compare import validate_literal_kinds
from fimjob.io.input.conditions.filters import validate_line_columns
from fimjob.io.input.expressions.date_parts import validate_hour_columns
from fimjob.io.input.item_table.columns import CONSTRAINT_OPTIONS, NAME
from fimjob.io.input.layouts.one_hot import validate_absent_values
from fimjob.io.input.number_parser import validate_number_formats
from fimjob.io.input.python.labels import get_baskets
from fimjob.io.input.values import TEXT, get_common_type
from fimjob.messages import format_count
from fimjob.plan.execution import InputLifetime
from fimjob.spec.input import BASKET_CONDITION_OPTIONS, Input
from fimjob.spec.window import Window
from fimjob.stages.blob_scope import BlobScope, free_blobs
from fimjob.stages.read.attributes.bins import FindBinRanges
from fimjob.stages.read.attributes.rows import add_attributes
from fimjob.stages.read.batches import SpilledBatch
from fimjob.stages.read.blocks import StoreEmptyBaskets
from fimjob.stages.read.files import read_files
from fimjob.stages.read.labels.lookup import find_items_by_label
from fimjob.stages.read.labels.properties import ItemConstraints, collect_item_properties, report_missing_values
from fimjob.stages.read.order_lines.by_group import sort_into_groups
from fimjob.stages.read.order_lines.grouping import STAGE as GROUP_STAGE
from fimjob.stages.read.order_lines.grouping import Grouping, group_order_lines
from fimjob.stages.read.order_lines.shared_items import build_shared_dictionary
from fimjob.stages.read.outcome import Block, ReadOutcome
from fimjob.stages.read.python import read_python
from fimjob.stages.read.totals import compute_item_totals
from fimjob.stages.task import JobContext


class Baskets(Struct, frozen=True):
    """The complete input, as stored in scratch.

    `totals` has each item's value and count, and `labels`, if the job has any, each (item, label, count).
    `is_normalized` means that item text went through `normalize_text`. `attributes` names the attribute columns.
    `codes` maps each label that an option uses in place of an item to its items. `grouping` describes the blocks'
    details and values. `classes` has the items' values for `different` and `same`. With a `window`, the
    items are encoded as `window_items.py` describes, and the last two fields describe them as they were read.
    """

    count: int
    blocks: list[Block]
    totals: list[SpilledBatch]
    labels: list[SpilledBatch] | None
    item_type: str
    is_normalized: bool
    attributes: Sequence[str] = ()
    codes: dict[str, list[str]] = {}
    grouping: Grouping | None = None
    classes: ItemConstraints = ItemConstraints()
    window: Window | None = None
    input_item_type: str = TEXT
    input_item_count: int = 0


def read_baskets(run: JobContext, keeps_keys: bool = False, find_ranges: FindBinRanges | None = None) -> Baskets:
    """Read the input. With `keeps_keys`, each basket's details include its key, or else its 0-based row index."""
    options = run.job.input
    outcome, read_plan = (read_files if get_baskets(run.data) is None else read_python)(run, keeps_keys)
    statistics = outcome.statistics
    for condition_index, condition in enumerate((*options.conditions, *options.basket_conditions)):
        validate_literal_kinds(
            condition, [kind for tested_index, kind in statistics.value_kinds if tested_index == condition_index]
        )
    # The numbers in an attribute column matter only if it gets bins.
    validate_number_formats(statistics, lambda option, column: option != "bins")
    validate_hour_columns(statistics)
    validate_absent_values(options.present, statistics.absent_values)
    if statistics.empty_rows and not options.group_by and statistics.empty_cells >= statistics.absent_cells:
        outcome.add(*run.map("read", [StoreEmptyBaskets(statistics.empty_rows)]))
    with BlobScope(run, read_plan.config.lookup):
        bins_notes = (
            add_attributes(run, outcome, read_plan.config, read_plan.bins, find_ranges) if outcome.unbinned else []
        )
    grouping = read_plan.config.form and Grouping.from_statistics(
        read_plan.config.form, statistics, read_plan.config.attributes
    )
    if grouping and outcome.order_lines:
        build_baskets = sort_into_groups if grouping.form.groups else group_order_lines
        shared = build_shared_dictionary(run, GROUP_STAGE, outcome)
        with BlobScope(run, shared):
            outcome.add(build_baskets(run, outcome.order_lines, replace(grouping, items=shared)))
        validate_line_columns(options, statistics)
    blocks = [block for block in outcome.blocks if block.basket_count]
    if not blocks:
        raise InvalidInput(
            "; ".join(
                [
                    "the input has no baskets",
                    *_describe_filtered(options, outcome),
                    *_describe_skipped(options, outcome),
                ]
            )
        )
    if options.present is not None and not any(block.occurrence_count for block in blocks):
        raise InvalidInput(f"`present` is {options.present!r}, but no cell of the input holds that")
    totals = compute_item_totals(run, outcome)
    item_properties = collect_item_properties(
        run, [*read_plan.item_properties, *outcome.item_properties], read_plan.config.item_properties
    )
    labels = item_properties.get(NAME)
    exempt_columns = () if read_plan.config.layout == "attributes" else read_plan.config.attributes
    baskets = Baskets(
        count=sum(block.basket_count for block in blocks),
        blocks=blocks,
        totals=totals,
        labels=labels,
        item_type=_resolve_item_type(options.item_type, outcome),
        is_normalized=outcome.is_normalized,
        attributes=read_plan.config.attributes,
        codes=find_items_by_label(run, totals, labels) if labels else {},
        grouping=grouping,
        classes=ItemConstraints(
            {option: item_properties[option] for option in CONSTRAINT_OPTIONS if option in item_properties},
            exempt_columns,
        ),
    )
    item_count = sum(batch.row_count for batch in totals)
    for note in (
        f"{format_count(baskets.count, 'basket')}, {format_count(item_count, 'item')}, {read_plan.description}",
        *bins_notes,
    ):
        run.log_note(note)
    for note in _describe_filtered(options, outcome):
        run.log_note(note)
    for note in _describe_skipped(options, outcome):
        run.log_note(note, warning=True)
    report_missing_values(run, item_properties, totals, exempt_columns)
    has_single_items = sum(block.occurrence_count for block in blocks) == baskets.count
    if has_single_items and baskets.count > 20 and options.max_basket_size != 1:
        run.log_note(
            "baskets have just one item; check `separator`, `item_separator` and `basket_columns`", warning=True
        )
    return baskets


def create_subset(run: JobContext, template: Baskets, outcome: ReadOutcome) -> Baskets:
    """Return the `Baskets` that consist of the blocks of `outcome`, and otherwise equal `template`."""
    basket_count = sum(block.basket_count for block in outcome.blocks)
    return replace(template, count=basket_count, blocks=outcome.blocks, totals=compute_item_totals(run, outcome))


def release_input(run: JobContext, baskets: Baskets, finished_stage: InputLifetime) -> None:
    """Free the blocks of `baskets`, unless the plan has a stage after `finished_stage` that reads them."""
    if run.execution_plan.input_lifetime <= finished_stage:
        free_blobs(run, baskets.blocks)


def _resolve_item_type(requested_type: str | None, outcome: ReadOutcome) -> str:
    return (
        TEXT
        if requested_type == "text"
        else get_common_type(outcome.types or (set() if requested_type else outcome.column_types))
    )


def _describe_filtered(options: Input, outcome: ReadOutcome) -> Iterator[str]:
    if names := " and ".join(f"`{option}`" for option in BASKET_CONDITION_OPTIONS if getattr(options, option)):
        yield f"{names} dropped {format_count(outcome.statistics.filtered_baskets, 'basket')}"
    if options.where:
        files = f" and {format_count(outcome.filtered_file_count, 'whole file')}" if outcome.filtered_file_count else ""
        yield f"`where` dropped {format_count(outcome.statistics.filtered_rows, 'row')}{files}"
    if max_size := options.max_basket_size:
        yield (
            f"`max_basket_size` dropped {format_count(outcome.oversized_basket_count, 'basket')} of more than "
            f"{max_size} items"
        )


def _describe_skipped(options: Input, outcome: ReadOutcome) -> Iterator[str]:
    if outcome.statistics.join_mismatch_samples and not outcome.statistics.has_join_match:
        item, key = min(outcome.statistics.join_mismatch_samples)
        hint = f"its own are written like {key!r:.60}: check `labels_key`" if key else "it has no rows"
        yield f"`labels` has none of the input's items, such as {item!r:.60}; {hint}"
    if row_count := outcome.statistics.incomplete_rows:
        cells = "item, key or group" if options.group_by else "item or key"
        yield f"skipped {format_count(row_count, 'row')} with an empty {cells}"
