"""The picture of a whole label graph."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from torch_rgmp._utils.checks import check_count
from torch_rgmp.explain import _style
from torch_rgmp.explain._pairs import pairs_of
from torch_rgmp.explain._ring import draw_edge, ring_order
from torch_rgmp.graph import LabelGraph

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INCHES_PER_NAME = 0.145  # along the ring
_INCHES_PER_CHARACTER = 0.068  # in a font of 8 points
_MANY_PUSHES = 40  # they join labels far apart, and more would hide the rest unless drawn faintly


def plot_graph(graph: LabelGraph, *, per_label: int | None = 2, max_labels: int = 200) -> "Figure":
    """Draw the labels on a ring, with those that pull together side by side.

    Args:
        graph: The label graph, such as a classifier's `graph_`.
        per_label: How many of each label's strongest pulls, and of its strongest pushes, to draw;
            `None` for all. Declared relations are always drawn.
        max_labels: Of more labels than this, those with declared relations and then those with the
            strongest edges are drawn. The title says how much is left out.

    Examples:
        >>> from torch_rgmp import LabelGraph
        >>> from torch_rgmp.explain import plot_graph
        >>> tags = [["grain", "wheat"], ["oil"], ["grain", "corn"], ["oil", "gas"]]
        >>> plot_graph(LabelGraph.from_labels(tags, top_k=2)).savefig("graph.png")
    """
    pairs = pairs_of(graph)
    declared = ~pairs["relation"].isin(graph.relation_names[:2])
    pairs["strength"] = pairs["phi"].abs().mask(declared, np.inf)
    names = _strongest_labels(graph, pairs, check_count("max_labels", max_labels))
    inside = pairs[pairs["source"].isin(names) & pairs["target"].isin(names)]
    names = ring_order(names, inside)
    drawn = inside
    if per_label is not None:
        drawn = _thinned(inside, check_count("per_label", per_label))

    radius = max(2.0, len(names) * _INCHES_PER_NAME / (2 * np.pi))
    font = 8 if len(names) > 50 else 10
    longest_name = max(len(_style.shown(name)) for name in names)
    reach = radius + 0.2 + _INCHES_PER_CHARACTER * font / 8 * longest_name
    figure = _style.new_figure(max(6.5, 2 * reach), 2 * reach + 0.8)
    axes = figure.add_subplot(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    axes.set_axis_off()
    places = _draw_names(axes, names, radius, font)

    lines = _style.relation_lines(graph.relation_names)
    handles = []
    for relation, edges in drawn.groupby("relation", sort=False):
        faint = relation == "push" and len(edges) > _MANY_PUSHES
        _draw_relation(axes, edges, places, radius, lines[relation], faint)
        label = _style.shown(relation)
        widest = edges["phi"].iloc[0]
        if widest:
            label += f" (widest: phi {widest:+.2f})"
        handles.append(_style.legend_line(label, linewidth=2, **lines[relation]))
    if handles:
        figure.legend(
            handles=handles, loc="outside lower center", ncols=3, frameon=False, handlelength=3.5
        )
    title = f"{_part(len(names), graph.num_nodes)} labels and {_part(len(drawn), len(pairs))} pairs"
    if len(drawn) < len(inside):
        title += f"\neach label's strongest {per_label} of each sign"
    figure.suptitle(title)
    return _style.finished(figure)


def _draw_relation(
    axes: Any,
    edges: pd.DataFrame,
    places: dict[str, np.ndarray],
    radius: float,
    line: dict[str, Any],
    faint: bool,
) -> None:
    is_declared = np.isinf(edges["strength"].iloc[0])
    strongest = edges["strength"].max()
    lean = 0.45 if is_declared else 0.72  # apart, as a pair may have both kinds of edge
    for edge in edges.itertuples():
        start = places[edge.source]
        end = places[edge.target]
        bend = (start + end) / 2 * lean * (1 - np.linalg.norm(start - end) / (2 * radius))
        relative = 0.4
        if strongest and not is_declared:
            relative = edge.strength / strongest
        if faint:
            style = {"linewidth": 0.5 + 1.2 * relative, "alpha": 0.25 + 0.6 * relative, "zorder": 1}
        else:
            style = {"linewidth": 0.5 + 2.2 * relative, "alpha": 0.9, "zorder": 2}
        draw_edge(axes, start, bend, end, arrow=edge.directed, **line, **style)


def _part(some: int, total: int) -> str:
    return f"{total:,}" if some == total else f"{some:,} of {total:,}"


def _by_end(pairs: pd.DataFrame) -> pd.DataFrame:
    """Each pair twice, once under each of its labels, strongest first."""
    ends = pd.concat([pairs.assign(label=pairs[end]) for end in ("source", "target")])
    return ends.sort_index().sort_values("strength", ascending=False, kind="stable")


def _strongest_labels(graph: LabelGraph, pairs: pd.DataFrame, most: int) -> list[str]:
    with_edges = _by_end(pairs)["label"].unique()
    ranked = dict.fromkeys([*with_edges, *graph.label_names])
    return list(ranked)[:most]


def _thinned(pairs: pd.DataFrame, per_label: int) -> pd.DataFrame:
    """Each label's strongest pairs of each relation, and all declared ones."""
    best = _by_end(pairs).groupby(["label", "relation"]).head(per_label)
    return pairs[pairs.index.isin(best.index) | np.isinf(pairs["strength"])]


def _draw_names(axes: Any, names: list[str], radius: float, font: int) -> dict[str, np.ndarray]:
    """Write the names round the ring, and return where each one's edges end."""
    angles = 90 - 360 * (np.arange(len(names)) + 0.5) / len(names)
    points = radius * np.column_stack([np.cos(np.radians(angles)), np.sin(np.radians(angles))])
    axes.scatter(*points.T, s=10, color=_style.BLACK, zorder=3)
    for name, angle, point in zip(names, angles, points, strict=True):
        on_right = angle >= -90
        axes.text(
            *point * (1 + 0.08 / radius),
            _style.shown(name),
            rotation=angle if on_right else angle + 180,
            rotation_mode="anchor",
            ha="left" if on_right else "right",
            va="center",
            fontsize=font,
        )
    return dict(zip(names, points * (1 - 0.03 / radius), strict=True))
