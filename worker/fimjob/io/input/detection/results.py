"""Rejects the result of a mining job as input: its rows have the shape of baskets, but are itemsets or rules."""

import re

from fimjob.errors import InvalidInput
from fimjob.io.input.table import InputTable
from fimjob.spec.input import Input

# The columns of fimjob's, mlxtend's and Spark's results.
_RESULT_COLUMNS = (
    {"items", "count", "support"},
    {"item_a", "item_b", "count"},
    {"antecedent", "consequent", "count"},
    {"itemsets", "support"},
    {"antecedents", "consequents", "confidence"},
    {"items", "freq"},
    {"antecedent", "consequent", "confidence"},
)


def reject_mining_result(table: InputTable, options: Input) -> None:
    """Raise if `table` is a mining result, unless both `layout` and `item_column` are set."""
    if options.layout and options.item_column is not None:
        return
    names = set(table.names[:50])
    is_fimi = not table.has_header and all(len(row) > 1 and re.fullmatch(r"\(\d+\)", row[-1]) for row in table.sample)
    if any(columns <= names for columns in _RESULT_COLUMNS) or (is_fimi and table.sample):
        raise build_mining_result_error(table.source)


def build_mining_result_error(source: str) -> InvalidInput:
    return InvalidInput(
        f"{source} is the result of a mining job, and its rows are not baskets. Pass the original baskets: fimjob "
        "mines rules from them in one step, as in fimjob rules BASKETS --min-support 1% --min-confidence 0.5, "
        "or in Python fimjob.rules(baskets, min_support=0.01, min_confidence=0.5)"
    )
