"""A result as the frames that mlxtend's `fpgrowth` and `association_rules` return."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from fimjob.errors import InvalidInput
from fimjob.io.output.schema import ResultSchema


def to_mlxtend_frame(rows: pa.Table) -> pd.DataFrame:
    """Pairs become the rules from `item_a` to `item_b`. Columns before the items, which name groups, stay in front."""
    schema = ResultSchema(rows.column_names)
    sides = schema.item_columns
    frame = rows.select(schema.group_columns).to_pandas()
    sets = [_to_frozensets(rows[name]) for name in sides]
    if len(sides) == 1:
        [support] = _get_measures(rows, ["support"])
        columns = {"support": support, "itemsets": sets[0]}
    else:
        columns = {"antecedents": sets[0], "consequents": sets[1], **_compute_metrics(rows)}
    return frame.assign(**columns)


def _to_frozensets(column: pa.ChunkedArray) -> pd.Series:
    values = column.to_pylist()
    return pd.Series(map(frozenset, values if pa.types.is_list(column.type) else zip(values)), dtype=object)


def _get_measures(rows: pa.Table, names: Iterable[str]) -> list[Any]:
    if missing := [name for name in names if name not in rows.column_names]:
        raise InvalidInput(
            f"mlxtend's frame cannot be made without {' and '.join(missing)}; "
            "keep the default `measures`, in a format other than .txt"
        )
    return [rows[name].to_numpy() for name in names]


def _compute_side_supports(rows: pa.Table) -> list[Any]:
    """The supports of the antecedents and of the consequents: stored ones, or else from the default measures."""
    if {"antecedent_support", "consequent_support"} <= set(rows.column_names):
        return _get_measures(rows, ["antecedent_support", "consequent_support"])
    count, support, confidence, lift = _get_measures(rows, ["count", "support", "confidence", "lift"])
    if not count.all():
        raise InvalidInput(
            "mlxtend's frame needs the support of each side, which does not follow from the measures of a row with "
            "count 0; add antecedent_support and consequent_support to `measures`"
        )
    # Rounding recovers the exact counts, so that a support of 1 is exactly 1.
    basket_count = np.rint(count / support)
    return [np.rint(count / confidence) / basket_count, np.rint(basket_count * confidence / lift) / basket_count]


def _compute_metrics(rows: pa.Table) -> dict[str, Any]:
    """All of mlxtend's metrics, with its values where a formula gives 0 / 0."""
    support, confidence, lift = _get_measures(rows, ["support", "confidence", "lift"])
    antecedent_support, consequent_support = _compute_side_supports(rows)
    with np.errstate(divide="ignore", invalid="ignore"):
        leverage = support - antecedent_support * consequent_support
        zhang_denominator = np.maximum(
            support * (1 - antecedent_support), antecedent_support * (consequent_support - support)
        )
        return {
            "antecedent support": antecedent_support,
            "consequent support": consequent_support,
            "support": support,
            "confidence": confidence,
            "lift": lift,
            "representativity": np.ones(len(rows)),
            "leverage": leverage,
            "conviction": np.where(confidence == 1, np.inf, (1 - consequent_support) / (1 - confidence)),
            "zhangs_metric": np.where(zhang_denominator == 0, 0, leverage / zhang_denominator),
            "jaccard": support / (antecedent_support + consequent_support - support),
            "certainty": np.where(
                consequent_support == 1, 0, (confidence - consequent_support) / (1 - consequent_support)
            ),
            "kulczynski": (confidence + support / consequent_support) / 2,
        }
