"""The option `repeats`, which selects rules with a window by whether their consequent is also in their antecedent."""

from collections.abc import Callable

import numpy as np

from fimjob.io.gathering import gather
from fimjob.io.input.values import enumerate_values
from fimjob.stages.prepare.items import Items, load_item_table
from fimjob.stages.read.window_items import to_input_items
from fimjob.stages.rows.rule_rows import RuleRows
from fimjob.stages.task import TaskContext


def create_repeats_filter(context: TaskContext, items: Items, repeats: str) -> Callable[[RuleRows], RuleRows]:
    """Return a filter for rules whose antecedent has all consequent items ("only"), none ("drop") or any ("keep")."""
    if repeats == "keep":
        return lambda rules: rules
    input_ids = enumerate_values(to_input_items(load_item_table(context, items).values))[0]

    def filter_repeats(rules: RuleRows) -> RuleRows:
        offsets, ids = rules.take_itemsets()
        # The item table is sorted by input item, so an item and its window item are adjacent in an itemset.
        is_repeat = np.diff(gather(input_ids, ids), prepend=-1) == 0
        is_repeat[offsets[:-1]] = False
        repeat_counts = np.add.reduceat(is_repeat, offsets[:-1], dtype=np.int32)
        return rules.select(repeat_counts == (np.bitwise_count(rules.masks) if repeats == "only" else 0))

    return filter_repeats
