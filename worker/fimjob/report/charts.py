"""Each kind of figure for a notebook, drawn with plotly. Users' text is only ever shown as it is."""

import math
from collections import Counter
from typing import Any

lazy import plotly.graph_objects as go

from fimjob.extras import require_extra
from fimjob.io.output.display import format_cell
from fimjob.report.network import compute_layout, select_strongest_links
from fimjob.report.rows import Row
from fimjob.report.view import find_lift_column

require_extra("plot", "plotly", "Drawing")

_BLUE = "#2f6db3"
_TREND_COLORS = {"new": _BLUE, "stronger": _BLUE, "stable": "#98a2ae", "weaker": "#c2571a", "gone": "#c2571a"}
_COLOURS = [[0, "#f2b134"], [0.5, "#d1495b"], [1, "#3b1f66"]]
# Plotly reads tags and entities in any text, %{...} as a template, and $...$ as TeX.
_ENTITIES = {ord(character): f"&#{ord(character)};" for character in "&<>%$"}


def plot_item_counts(labels: list[str], counts: list[int]) -> Any:
    """A bar for each item, from the top down."""
    hover = [f"{_escape_label(label, 120)}<br>{count:,} baskets" for label, count in zip(labels, counts, strict=True)]
    # Bars stand at numbered places, or plotly would merge equal labels and read some as dates.
    positions = list(range(len(labels)))
    bars = go.Bar(x=counts, y=positions, orientation="h", hovertext=hover, hoverinfo="text", marker_color=_BLUE)
    axis = {
        "tickvals": positions,
        "ticktext": [_escape_label(label, 28) for label in labels],
        "autorange": "reversed",
        "ticklabelstandoff": 6,
        "showgrid": False,
        "zeroline": False,
    }
    return _create_figure("Most frequent items", [bars], xaxis_title="baskets", yaxis=axis)


def plot_counts(title: str, heights: dict[Any, int], x_title: str, y_title: str) -> Any:
    """Upright bars, each under its number."""
    bars = go.Bar(
        x=list(heights),
        y=list(heights.values()),
        marker_color=_BLUE,
        texttemplate="%{y:,}",
        textposition="outside",
        cliponaxis=False,
        hovertemplate="%{x}: %{y:,}<extra></extra>",
    )
    return _create_figure(title, [bars], xaxis={"title": x_title, "type": "category"}, yaxis_title=y_title)


def plot_methods(rows: list[dict[str, Any]]) -> Any:
    """The methods of an evaluation as adjacent bars for each metric."""
    metrics = ["hit_rate", "mrr", "coverage"]
    bars = [
        go.Bar(name=row["method"], x=metrics, y=[row[name] for name in metrics], texttemplate="%{y:.3f}")
        for row in rows
    ]
    return _create_figure("Recommendation methods", bars, showlegend=True)


def plot_scatter(title: str, rows: list[Row]) -> Any:
    """Support against confidence."""
    strength, rows = _sort_by_strength(rows)
    rows.reverse()  # the strongest are drawn last, on top
    marker = {"size": 8, "opacity": 0.8, **_build_color_options(rows, strength)}
    x, y = ([row.numbers[name] for row in rows] for name in ("support", "confidence"))
    points = go.Scatter(
        x=x, y=y, mode="markers", marker=marker, hovertext=list(map(_format_hover, rows)), hoverinfo="text"
    )
    return _create_figure(
        title,
        [points],
        xaxis={"title": "support", "type": "log", "tickformat": ".2~p", "nticks": 6},
        yaxis_title="confidence",
    )


def plot_change(title: str, rows: list[Row], reference_column: str, column: str) -> Any:
    """`column` against `reference_column`, colored by trend. A rate whose antecedent is absent is drawn as 0."""
    rows = rows[::-1]  # the clearest changes are drawn last, on top
    x, y = ([row.numbers[name] or 0 for row in rows] for name in (reference_column, column))
    marker = {"size": 8, "opacity": 0.8, "color": [_TREND_COLORS[row.numbers["trend"]] for row in rows]}
    points = go.Scatter(
        x=x, y=y, mode="markers", marker=marker, hovertext=list(map(_format_hover, rows)), hoverinfo="text"
    )
    diagonal = go.Scatter(x=[0, max(x)], y=[0, max(x)], mode="lines", line={"color": "#c3cad3"}, hoverinfo="skip")
    return _create_figure(title, [points, diagonal], xaxis_title=reference_column, yaxis_title=column)


def plot_network(rows: list[Row]) -> Any:
    """The items that the strongest of the rows link, or None if they link none."""
    strength, rows = _sort_by_strength(rows)
    links = select_strongest_links(rows)
    if not links:
        return None
    points = compute_layout(links)
    ends = [point for a, b in links for point in (points[a], points[b], (None, None))]
    lines = go.Scatter(**_to_xy(ends), mode="lines", line={"color": "#c3cad3", "width": 1.5}, hoverinfo="skip")
    middles = go.Scatter(
        **_to_xy([(points[a] + points[b]) / 2 for a, b in links]),
        mode="markers",
        marker={"size": 7, "symbol": "diamond", **_build_color_options(list(links.values()), strength)},
        hovertext=list(map(_format_hover, links.values())),
        hoverinfo="text",
    )
    degrees = Counter(end for link in links for end in link)
    nodes = go.Scatter(
        **_to_xy(list(points.values())),
        mode="markers+text",
        marker={"size": [7 + 3 * math.sqrt(degrees[node]) for node in points], "color": _BLUE, "opacity": 1},
        text=[_escape_label(node.label, 24) for node in points],
        textposition="top center",
        textfont_shadow="0 0 3px white, 0 0 3px white, 0 0 3px white",
        cliponaxis=False,
        hovertext=[_escape_label(node.label, 120) for node in points],
        hoverinfo="text",
    )
    hidden = {"visible": False}
    return _create_figure(
        f"Strongest associations by {strength}", [lines, middles, nodes], xaxis=hidden, yaxis=hidden, height=640
    )


def _sort_by_strength(rows: list[Row]) -> tuple[str, list[Row]]:
    """The measure of an association's strength that the rows have, and the rows from strongest to weakest."""
    measure = find_lift_column(rows[0].numbers if rows else ()) or "count"
    return measure, sorted(rows, key=lambda row: -row.numbers[measure])


def _create_figure(title: str, traces: list[Any], **layout: Any) -> Any:
    figure = go.Figure(traces, {"template": "plotly_white", "height": 460, "showlegend": False})
    margin = {"l": 60, "r": 30, "t": 60, "b": 50}
    return figure.update_layout(
        title={"text": title, "x": 0.01}, margin=margin, font_family="system-ui, sans-serif", **layout
    )


def _build_color_options(rows: list[Row], measure: str) -> dict[str, Any]:
    colorbar = {"title": measure, "thickness": 12, "outlinewidth": 0}
    return {"color": [row.numbers[measure] for row in rows], "colorscale": _COLOURS, "colorbar": colorbar}


def _to_xy(points: list[Any]) -> dict[str, list[Any]]:
    return {"x": [point[0] for point in points], "y": [point[1] for point in points]}


def _format_hover(row: Row) -> str:
    return "<br>".join(
        [_escape_label(row.text, 120), *(f"{name}: {format_cell(value)}" for name, value in row.numbers.items())]
    )


def _escape_label(text: str, max_length: int) -> str:
    """Users' text, cut short, in a form that plotly shows as it is."""
    return (text if len(text) <= max_length else text[: max_length - 1] + "…").translate(_ENTITIES)
