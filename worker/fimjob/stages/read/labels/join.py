"""Opens the readers' join with the item table."""

from fimjob.io.input.item_table.columns import NO_LEVEL
from fimjob.io.input.item_table.join import ItemTableJoin
from fimjob.io.input.readers.base import ReadConfig
from fimjob.io.input.values import EncodedItems
from fimjob.stages.read.blocks import BlockWriter
from fimjob.stages.read.joins.lookup import load_lookup
from fimjob.stages.read.labels.properties import store_item_property


def open_join(writer: BlockWriter, config: ReadConfig) -> ItemTableJoin | None:
    """Return the join with the item table, or None if `config` has no lookup table."""
    context = writer.context
    outcome = writer.outcome
    if config.lookup is None:
        return None

    def record_dropped(items: EncodedItems) -> None:
        outcome.item_properties.append((NO_LEVEL, store_item_property(context, NO_LEVEL, items, None)))

    lookup = load_lookup(context, config.lookup)
    return ItemTableJoin(
        lookup, config.item_properties, context.job.input, outcome.statistics, config.number_format, record_dropped
    )
