"""The names and the order of a result's columns: groups, items with their labels, `count`, and then all others."""

import re
from collections.abc import Sequence

from fimjob.errors import InvalidInput
from fimjob.spec.mining import CHANGE_MEASURES, MEASURES

SIDE_COLUMNS = {"itemsets": ("items",), "pairs": ("item_a", "item_b"), "rules": ("antecedent", "consequent")}
ITEM_COLUMNS = {column: kind for kind, columns in SIDE_COLUMNS.items() for column in columns}
# Flat rules have this column after `count`, and recommendations before their items.
RANK = "rank"
INTEGER_COLUMNS = ("count", "distinct", RANK, "cases")
# The prefixes of a row's columns in the baseline, and of those that it had before it was scored.
BASELINE_PREFIX = "baseline_"
MINED_PREFIX = "mined_"
# The result of an evaluate job has this kind and these columns, and no items.
EVALUATION = "evaluation"
EVALUATION_COLUMNS = ("method", "cases", "hit_rate", "mrr", "coverage")


def get_label_column(item_column: str, *, has_single_items: bool) -> str:
    """The name of the column that holds the labels of `item_column`."""
    return f"{item_column.removesuffix('s')}_name{'' if has_single_items else 's'}"


def strip_mined_prefix(column: str) -> str:
    """The measure's own name, without `BASELINE_PREFIX` and the `MINED_PREFIX` that each `score` job adds."""
    return re.sub(f"^({MINED_PREFIX})*({BASELINE_PREFIX})?", "", column)


class ResultSchema:
    """The role of each column of a result, from the column `names` alone."""

    def __init__(self, names: Sequence[str], source: str = "the table") -> None:
        self.names = list(names)
        if tuple(names) == EVALUATION_COLUMNS:
            self.kind, first_item, count_index = EVALUATION, 0, self.names.index("cases")
        else:
            first_item = next((index for index, name in enumerate(names) if name in ITEM_COLUMNS), len(names))
            if "count" not in self.names[first_item:]:
                raise InvalidInput(f"{source} is not a result that fimjob wrote")
            count_index = self.names.index("count", first_item)
            self.kind = ITEM_COLUMNS[self.names[first_item]]
        # The columns of `group_by`. For recommendations they are followed by the basket's key and `rank`.
        self.group_columns = self.names[:first_item]
        self.item_and_label_columns = self.names[first_item:count_index]
        self.item_columns = [name for name in self.item_and_label_columns if name in ITEM_COLUMNS]
        self.trailing_columns = self.names[count_index:]

    @property
    def has_single_items(self) -> bool:
        """Whether an item cell holds one item, as in pairs and flat rules, instead of a list."""
        return self.kind == "pairs" or RANK in self.trailing_columns

    @property
    def measure_columns(self) -> list[str]:
        """The numeric columns that a job computed, this one or the one that mined the rows."""
        measures = (*INTEGER_COLUMNS, "value", *EVALUATION_COLUMNS, *MEASURES, *CHANGE_MEASURES)
        return [name for name in self.trailing_columns if strip_mined_prefix(name) in measures]
