"""Plans how a table is read, and reads one part of it into scratch."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from fimjob.errors import InvalidInput
from fimjob.io.input.column_ref import ColumnRef, ColumnSource
from fimjob.io.input.detection.layout import get_excluded_columns, resolve_layout
from fimjob.io.input.detection.separator import NAME_BY_SEPARATOR
from fimjob.io.input.files.lines import Part
from fimjob.io.input.formats.delimited.table import TextTable
from fimjob.io.input.input_statistics import InputStatistics
from fimjob.io.input.item_table.columns import LEVEL, NO_LEVEL, validate_non_long_layout
from fimjob.io.input.layouts.attributes import resolve_attribute_columns
from fimjob.io.input.number_parser import NumberFormat, find_decimal_separators
from fimjob.io.input.order_lines import AttributeRows, OrderLines, OrderLineSchema, PropertyRows, build_line_schema
from fimjob.io.input.raw_block import RawBlock
from fimjob.io.input.readers import READER_BY_LAYOUT
from fimjob.io.input.readers.base import LayoutReader, ReadConfig, Rows
from fimjob.io.input.table import InputTable
from fimjob.messages import format_count, format_list
from fimjob.spec.bins import Bins
from fimjob.spec.input import Column, Input
from fimjob.stages.read.attributes.rows import store_attribute_rows
from fimjob.stages.read.batches import SpilledBatch
from fimjob.stages.read.blocks import BlockWriter, cast_to_item_type
from fimjob.stages.read.joins.joiner import Joiner
from fimjob.stages.read.joins.passes import JoinPasses
from fimjob.stages.read.joins.tables import read_join_tables
from fimjob.stages.read.labels.join import open_join
from fimjob.stages.read.labels.properties import store_item_property
from fimjob.stages.read.labels.table import StoredLabels, read_labels
from fimjob.stages.read.order_lines.storing import store_order_lines
from fimjob.stages.task import ExecutionContext, JobContext


class ReadPlan(NamedTuple):
    """The `config` for the readers, and its `description` for the user. `bins` is keyed by attribute column.

    `item_properties` has the properties that were read directly from the item table.
    """

    config: ReadConfig
    description: str
    bins: Mapping[str, Bins] = {}
    item_properties: Sequence[tuple[str, SpilledBatch]] = ()


def read_part(writer: BlockWriter, table: InputTable, config: ReadConfig, part: Part, source: int) -> None:
    context = writer.context
    outcome = writer.outcome
    outcome.is_normalized |= table.needs_normalization
    if table.is_localized:
        config = config._replace(number_format=config.number_format._replace(is_localized=True))
    if table.names:
        join = open_join(writer, config)
        level = config.item_properties.level
        joiner = Joiner(context, outcome, table, config.joins, source)
        reader = READER_BY_LAYOUT[config.layout](
            table,
            context.job.input,
            config,
            context.budget,
            outcome.statistics,
            context.check,
            join,
            joiner.apply_steps,
        )
        # Levels from the item table already have their final type.
        store_rows(writer, reader.read_part(part, source), config, table.is_untyped and not (level and level.is_joined))


def store_rows(writer: BlockWriter, batches: Iterable[Rows], config: ReadConfig, untyped: bool) -> None:
    for rows in batches:
        match rows, config.form:
            case RawBlock() as block, _:
                writer.add(block, untyped)
            case OrderLines() as lines, OrderLineSchema() as form:
                store_order_lines(writer, form, lines, untyped)
            case AttributeRows() as attributes, _:
                store_attribute_rows(writer.context, writer.outcome, attributes, config)
            case PropertyRows(item_property, items, values), _:
                items = items if item_property in (LEVEL, NO_LEVEL) else cast_to_item_type(writer.context, items)
                writer.outcome.item_properties.append(
                    (item_property, store_item_property(writer.context, item_property, items, values))
                )


def plan_read(
    run: JobContext, table: InputTable, keeps_keys: bool, keys: Collection[str] = ()
) -> tuple[ReadPlan, JoinPasses]:
    """Plan the read of the input whose largest table is `table`. `keys` are the partition keys that vary."""
    options = run.job.input
    labels = read_labels(run, table)
    table.joined = labels.columns.joined
    layout = resolve_layout(table, options)
    if layout != "long":
        validate_non_long_layout(labels.columns, options, table, layout)
    attributes = resolve_attribute_columns(table, options, layout, keys)
    bins = {}
    for binning in options.binnings:
        names = dict.fromkeys(attributes[ref] for ref in table.find_all(binning.column, "bins") if ref in attributes)
        if not names:
            raise InvalidInput(f"`bins`: {binning.column!r} is not an attribute column; name it in `attribute_columns`")
        for name in names:
            if name in bins:
                raise InvalidInput(f"`bins` is given twice for {name!r}")
            bins[name] = binning
    codes = {name: Bins(name) for ref, name in attributes.items() if ref.is_stored and ref.index in table.nominal}
    groups = [str(table.find(column, "group_by").name) for column in options.group_by]
    key_columns = options.basket_columns if layout == "long" else ()
    key_names = [str(table.find(column, "basket_columns").name) for column in key_columns]
    form = build_line_schema(options, groups, key_names, keeps_keys)
    config = ReadConfig(layout, list(attributes.values()), form, labels.columns, labels.lookup)
    config = config._replace(number_format=build_number_format([table, *labels.side_tables], options, attributes))
    reader = READER_BY_LAYOUT[layout](table, options, config, run.budget, InputStatistics(), lambda done: None)
    read_plan = ReadPlan(config, _describe_config(run, table, config, reader), codes | bins, labels.item_properties)
    return read_plan, _plan_passes(run, table, reader, labels, key_columns)


def _plan_passes(
    run: JobContext, table: InputTable, reader: LayoutReader, labels: StoredLabels, key_columns: Sequence[Column]
) -> JoinPasses:
    """Read the tables that are joined to `table`. `key_columns` is empty unless its rows are order lines."""
    for join in labels.input_joins:
        if run.job.input.item_separator and table.find(join.input_key, "join") in reader.item_columns:
            raise InvalidInput(
                f"`join` needs one key per row, but `item_separator` splits {join.input_key!r}; "
                f"pass {join.side.table.source} as `labels`"
            )
    passes = JoinPasses(run, run.budget.task_bytes - (3 * labels.lookup.size if labels.lookup else 0))
    passes.add_joins(read_join_tables(run, labels.input_joins, reader.columns))
    if key_columns:
        passes.add_fill_detection(table, key_columns, reader.basket_level_columns, reader.line_level_columns)
    return passes


def build_number_format(
    tables: Sequence[InputTable], options: Input, attributes: Collection[ColumnRef] = ()
) -> NumberFormat:
    """Sample the decimal separators of `tables`. Of columns with the same name, the first table's counts."""
    separators = {str(ref.name): "." for ref in attributes if ref.source is ColumnSource.COMPUTED}
    column_names = set[Column]()
    for table in tables if options.columns or attributes else ():
        names = list(map(table.get_column_name, range(len(table.names))))
        sampled = find_decimal_separators(names, table.sample)
        separators |= {name: separator for name, separator in sampled.items() if name not in column_names}
        column_names.update(names)
    return NumberFormat(options.decimal_separator, separators, any(table.is_localized for table in tables))


def _describe_config(context: ExecutionContext, table: InputTable, config: ReadConfig, reader: LayoutReader) -> str:
    """Describe `config` for the user."""
    options = context.job.input
    layout = config.layout

    def format_column(ref: ColumnRef) -> str:
        is_named = not ref.is_stored or (table.has_header and table.names[ref.index] != "")
        return repr(ref.name) if is_named else f"column {ref.index + 1}"

    def format_item_columns() -> str:
        refs = reader.item_columns
        return format_column(refs[0]) if len(refs) == 1 else format_list([ref.name for ref in refs])

    if layout == "long":
        subject = "one item a row" if len(reader.item_columns) == 1 else "items"
        keys = " and ".join(format_column(table.find(column, "basket_columns")) for column in options.basket_columns)
        phrases = [f"{subject} from {format_item_columns()}, grouped by {keys}"]
    elif layout == "list":
        prefix = "the lists in " if len(reader.item_columns) == 1 else ""
        phrases = [f"one basket a row from {prefix}{format_item_columns()}"]
    else:
        row = "line" if isinstance(table, TextTable) else "row"
        attributes = f"one basket a row of {format_count(len(config.attributes), 'attribute')}"
        phrases = [{"baskets": f"one basket a {row}", "one-hot": "one-hot, one column an item"}.get(layout, attributes)]
        if skipped := sorted(get_excluded_columns(table, options)):
            phrases.append(f"without {' and '.join(map(format_column, skipped))}")
    if layout != "attributes" and config.attributes:
        phrases.append(f"with {format_list(config.attributes)}")
    if isinstance(table, TextTable):
        if not table.lines.file.is_sheet:
            phrases.append(f"{NAME_BY_SEPARATOR.get(table.separator, repr(table.separator))}-separated")
        if table.has_header == (layout == "baskets"):
            phrases.append("under a header" if table.has_header else "no header")
    return ", ".join(phrases)
