"""Which figures a result gets, and from which of its rows."""

from dataclasses import replace
from typing import Any

import pyarrow as pa

from fimjob.io.output.columns import flatten_column
from fimjob.io.output.schema import EVALUATION
from fimjob.report import charts
from fimjob.report.distributions import count_pairs_by_confidence, count_rows_by_length, count_rows_by_trend
from fimjob.report.rows import Row, create_item, select_figure_rows, to_rows
from fimjob.report.sizes import split_table
from fimjob.report.view import View

_MAX_BARS = 20


class Figures(dict[str, Any]):
    """Plotly figures by name: each that the result has the data for."""

    def show(self) -> None:
        """Show every figure, in the notebook or in a browser."""
        for figure in self.values():
            figure.show()

    _ipython_display_ = show


def draw_figures(view: View, best: pa.Table) -> Figures:
    """The figures of a view. Bars count all of its rows, and the other figures show the first of `best`."""
    kind = view.result.summary.kind
    if kind == EVALUATION:
        return Figures(methods=charts.plot_methods(best.to_pylist()))
    rows = select_figure_rows(best)
    figures = _plot_changes(view) if "trend" in view.schema.names and len(best) else {}
    figures["items"] = _plot_items(view)
    if rows:
        pairs = _select_itemset_pairs(view) if kind == "itemsets" else []
        if kind == "pairs":
            figures["confidence"] = _plot_confidence(view)
        else:
            title = f"{kind.capitalize()} by length"
            figures["lengths"] = charts.plot_counts(title, count_rows_by_length(view), "items", kind)
        figures["scatter"] = (
            _plot_scatter(view, pairs, "itemsets of two items") if pairs else _plot_scatter(view, rows, kind)
        )
        figures["network"] = charts.plot_network(pairs or _select_network_rows(view) or rows)
    return Figures({name: figure for name, figure in figures.items() if figure is not None})


def _plot_changes(view: View) -> dict[str, Any]:
    """The rows by trend, and the rates on both sides of the rows that changed most clearly."""
    kind = view.result.summary.kind
    figures = {"trends": charts.plot_counts(f"{kind.capitalize()} by trend", count_rows_by_trend(view), "trend", kind)}
    column = "support" if kind == "itemsets" else "confidence"
    reference_column = f"{'baseline' if view.options.baseline else 'mined'}_{column}"
    if {column, reference_column} <= set(view.schema.names):
        rows = to_rows(next(split_table(replace(view, sort_by="log_change_p", reverse=False).select_top().rows)))
        title = f"Change in {column} of the top {len(rows):,} {kind} by log_change_p"
        figures["change"] = charts.plot_change(title, rows, reference_column, column)
    return figures


def _plot_items(view: View) -> Any:
    if not (top := view.result.summary.top_items[:_MAX_BARS]):
        return None
    labels = [create_item(entry.item, entry.name).label for entry in top]
    return charts.plot_item_counts(labels, [entry.count for entry in top])


def _plot_confidence(view: View) -> Any:
    if "confidence" not in view.schema.names:
        return None
    levels, table = count_pairs_by_confidence(view)
    pairs = dict(zip((f"≥ {level:g}" for level in levels), table[min(table)], strict=True))
    return charts.plot_counts("Pairs left at each confidence", pairs, "confidence", "pairs")


def _plot_scatter(view: View, rows: list[Row], row_noun: str) -> Any:
    if not {"support", "confidence"} <= rows[0].numbers.keys():
        return None
    return charts.plot_scatter(f"Support and confidence of the top {len(rows):,} {row_noun} by {view.order}", rows)


def _select_network_rows(view: View) -> list[Row]:
    """The best rows that link items. Single items link none, and a longer rule may hold items that play no part."""
    condition = {"itemsets": "length > 1", "rules": "length = 2"}.get(view.result.summary.kind)
    return select_figure_rows(replace(view, where=(*view.where, condition)).select_top().rows) if condition else []


def _select_itemset_pairs(view: View) -> list[Row]:
    """The best itemsets of two items, with confidence and lift from their items' counts. Empty if those are unknown."""
    # Few pairs are maximal, and those are the weak ones. Item counts differ between groups, and from a baseline.
    if view.groups or view.options.baseline or view.options.kind == "maximal" or "support" not in view.schema.names:
        return []
    rows = select_figure_rows(replace(view, where=(*view.where, "length = 2")).select_top().rows)
    requested_items = {item.value for row in rows for item in row.sides[0]}
    counts = _lookup_item_counts(view, requested_items) if requested_items else {}
    return [_to_pair(row, counts) for row in rows] if requested_items <= counts.keys() else []


def _lookup_item_counts(view: View, requested_items: set[Any]) -> dict[Any, int]:
    counts_by_item = {entry.item: entry.count for entry in view.result.summary.top_items}
    if not requested_items <= counts_by_item.keys():
        for _, [items, counts] in View(view.result, where=("length = 1",)).scan(["items", "count"]):
            for singles in split_table(pa.table([flatten_column(items), counts], ["item", "count"])):
                rows = zip(singles["item"].to_pylist(), singles["count"].to_pylist(), strict=True)
                counts_by_item |= {value: count for value, count in rows if value in requested_items}
    return counts_by_item


def _to_pair(row: Row, counts: dict[Any, int]) -> Row:
    rarer, other = sorted(row.sides[0], key=lambda item: counts[item.value])
    count = row.numbers["count"]
    basket_count = round(count / row.numbers["support"])
    measures = {
        "confidence": count / counts[rarer.value],
        "lift": count * basket_count / (counts[rarer.value] * counts[other.value]),
    }
    return Row([[rarer], [other]], row.numbers | measures)
