"""fimjob and its peers as Python calls: each from its preferred form of input to every row built."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
lazy import fim
lazy import pandas
lazy import rusket
lazy from mlxtend.frequent_patterns import association_rules, fpgrowth, fpmax

from benchmarks.data.baskets import Baskets
from benchmarks.harness.workloads import Workload
lazy import fimjob
lazy from benchmarks.peers.graphblas import count_pairs

FIMJOB = "fimjob"
ITEMSET_KINDS = ("frequent", "closed", "maximal", "generators")


class Tool(NamedTuple):
    """Only `mine` counts toward a Python call. `tabulate` gives its rows the names of our columns."""

    kinds: tuple[str, ...]
    prepare: Callable[[Baskets], Any]
    mine: Callable[[Any, Workload], Any]
    tabulate: Callable[[Any, Workload, int], pa.Table] = lambda table, workload, baskets: table


def compute_min_support(workload: Workload, basket_count: int) -> float:
    """Return `min_count` as a support, half a basket lower so that a peer's rounding cannot lose rows."""
    return float(workload.options["min_count"] - 0.5) / basket_count


def _run_fimjob(data: Any, workload: Workload) -> pa.Table:
    return getattr(fimjob, workload.command)(data, **workload.options).to_arrow()


def _run_pyfim(algorithm: str, lists: list[list[Any]], workload: Workload) -> Any:
    mine = functools.partial(getattr(fim, algorithm), supp=-workload.options["min_count"])
    if workload.kind == "rules":
        confidence = 100 * workload.options["min_confidence"]
        return mine(lists, target="r", conf=confidence, zmin=2, mode="o", report="ascl")
    if workload.kind == "generators":
        return mine(lists, target="g")
    # Without an empty basket, pyfim omits the itemsets that are in every basket.
    return mine([*lists, []], target={"frequent": "s", "closed": "c", "maximal": "m"}[workload.kind])


def _convert_pyfim_rows(rows: list[tuple[Any, ...]], workload: Workload, basket_count: int) -> pa.Table:
    items = pa.list_(pa.int32())
    columns = {"items": items, "count": pa.int64()}
    if workload.kind == "rules":
        columns = {"consequent": pa.int32(), "antecedent": items, "count": pa.int64()}
        columns |= dict.fromkeys(("support", "confidence", "lift"), pa.float64())
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(columns)))


def _run_rusket(method: str, matrix: Any, workload: Workload) -> Any:
    support = compute_min_support(workload, matrix.shape[0])
    names = range(matrix.shape[1])
    itemsets = rusket.mine(matrix, support, use_colnames=False, method=method, column_names=names)
    return _derive_rules(rusket.association_rules, itemsets, workload, matrix.shape[0])


def _to_one_hot(baskets: Baskets) -> Any:
    return pandas.DataFrame.sparse.from_spmatrix(baskets.to_sparse())


def _run_mlxtend(frame: Any, workload: Workload) -> Any:
    itemsets = (fpmax if workload.kind == "maximal" else fpgrowth)(frame, compute_min_support(workload, len(frame)))
    return _derive_rules(association_rules, itemsets, workload, len(frame))


def _derive_rules(derive: Callable[..., Any], itemsets: Any, workload: Workload, basket_count: int) -> Any:
    if workload.kind != "rules":
        return itemsets
    confidence = workload.options["min_confidence"] - 1e-12  # they divide two rounded supports
    return derive(itemsets, basket_count, min_threshold=confidence, return_metrics=["support", "confidence", "lift"])


def _convert_frame(frame: Any, workload: Workload, basket_count: int) -> pa.Table:
    if workload.kind == "rules":  # neither library can limit the consequent's length
        frame = frame[frame["consequents"].map(len) == 1]
    names = {"itemsets": "items", "antecedents": "antecedent", "consequents": "consequent"}
    columns = {
        names.get(name, name): pa.array(column.map(list) if column.dtype == object else column)
        for name, column in frame.items()
    }
    return pa.table(columns | {"count": np.rint(frame["support"].to_numpy() * basket_count).astype(np.int64)})


def _select_frequent_columns(matrix: Any, workload: Workload) -> tuple[Any, Any]:
    items = np.flatnonzero(np.bincount(matrix.indices) >= workload.options["min_count"])
    return items, matrix[:, items]


def _run_scipy(matrix: Any, workload: Workload) -> pa.Table:
    items, matrix = _select_frequent_columns(matrix, workload)
    matrix = matrix.astype(np.int32)
    counts = (matrix.T.tocsr() @ matrix).tocoo(copy=False)
    keep = (counts.data >= workload.options["min_count"]) & (counts.row < counts.col)
    return pa.table({"item_a": items[counts.row[keep]], "item_b": items[counts.col[keep]], "count": counts.data[keep]})


def _run_graphblas(matrix: Any, workload: Workload) -> pa.Table:
    items, matrix = _select_frequent_columns(matrix, workload)
    first, second, count = count_pairs(matrix, workload.options["min_count"])
    return pa.table({"item_a": items[first], "item_b": items[second], "count": count})


def _make_pyfim_tool(algorithm: str) -> Tool:
    return Tool(
        (*ITEMSET_KINDS, "rules"), Baskets.to_lists, functools.partial(_run_pyfim, algorithm), _convert_pyfim_rows
    )


def _make_rusket_tool(method: str) -> Tool:
    return Tool(("frequent", "rules"), Baskets.to_sparse, functools.partial(_run_rusket, method), _convert_frame)


# Likely winners come first, since a peer is stopped once it is far behind another.
# rusket's LCM is left out, since it returns itemsets that are not closed.
TOOLS = {
    FIMJOB: Tool((*ITEMSET_KINDS, "pairs", "rules"), Baskets.to_sparse, _run_fimjob),
    **{f"pyfim-{name}": _make_pyfim_tool(name) for name in ("eclat", "fpgrowth")},
    **{f"rusket-{name}": _make_rusket_tool(name) for name in ("fpgrowth", "eclat", "fin", "negfin")},
    "graphblas": Tool(("pairs",), Baskets.to_sparse, _run_graphblas),
    "scipy": Tool(("pairs",), Baskets.to_sparse, _run_scipy),
    "mlxtend": Tool(("frequent", "maximal", "rules"), _to_one_hot, _run_mlxtend, _convert_frame),
}
