"""The picture of one prediction, after figure 5 of the RGMP paper."""

import math
import textwrap
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from torch_rgmp._utils.checks import check_count
from torch_rgmp.explain import _style
from torch_rgmp.explain._pairs import pairs_of
from torch_rgmp.explain._ring import draw_edge, ring_order
from torch_rgmp.explain.attribution import Explanation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_WIDTH_INCHES = 13
# What fits that width:
_PANELS_ACROSS = 5
_PARTS_SHOWN = 6
_LINE_CHARACTERS = 140


def plot_explanation(
    explanation: Explanation, *, true_labels: Iterable[str] | None = None, sources: int = 2
) -> "Figure":
    """Draw a row, what in it moved its labels, their subgraph, and their probabilities.

    The strongest edges into each explained label are arrows, marked with their effect on its logit.
    The other edges among the labels shown are thin lines.

    Args:
        explanation: From `RGMPClassifier.explain`.
        true_labels: The names of the row's true labels, which are then shown and starred.
        sources: How many of each explained label's strongest edges to draw as arrows.

    Examples:
        >>> from sklearn.datasets import make_multilabel_classification
        >>> from torch_rgmp import RGMPClassifier
        >>> from torch_rgmp.explain import plot_explanation
        >>> X, y = make_multilabel_classification(40, n_classes=4, random_state=0)
        >>> clf = RGMPClassifier(max_epochs=2, verbose=False).fit(X, y)
        >>> plot_explanation(clf.explain(X[0], top_k=2)).savefig("row.png")
    """
    table = explanation.all_labels
    true = _style.checked_labels(true_labels, list(table.index))
    arrows = explanation.edges.groupby("label").head(check_count("sources", sources))
    names = list(dict.fromkeys([*explanation.labels.index, *true, *arrows["source"]]))
    if not names:
        raise ValueError("the explanation has no labels to draw, since all of them are known")
    names.sort(key=lambda name: -table.at[name, "probability"])

    height = max(5.5, 1.6 + 0.42 * len(names))
    if explanation.features.empty:
        figure = _style.new_figure(_WIDTH_INCHES, height)
        lower = figure
    else:
        extra = 0.9 + 2.1 * math.ceil(len(explanation.labels) / _PANELS_ACROSS)
        figure = _style.new_figure(_WIDTH_INCHES, height + extra)
        upper, lower = figure.subfigures(2, 1, height_ratios=[extra, height])
        _draw_features(upper, explanation, true)
    left, right = lower.subfigures(1, 2, width_ratios=[1.45, 1])
    _draw_subgraph(left, explanation, names, arrows, true)
    _draw_probabilities(right, table.loc[names], true)
    return _style.finished(figure)


def _draw_features(panel: Any, explanation: Explanation, true: list[str]) -> None:
    lines = textwrap.wrap(explanation.row_text(), _LINE_CHARACTERS)
    panel.suptitle("\n".join(_style.shown(line, _LINE_CHARACTERS) for line in lines), fontsize=10)
    labels = explanation.labels.index
    down = math.ceil(len(labels) / _PANELS_ACROSS)
    across = math.ceil(len(labels) / down)
    for place, label in enumerate(labels, 1):
        effects = explanation.named_features(label).head(_PARTS_SHOWN).sort_values()
        axes = panel.add_subplot(down, across, place)
        rows = range(len(effects))
        colors = np.where(effects > 0, _style.BLUE, _style.VERMILION)
        axes.barh(rows, effects, color=colors.tolist())
        axes.set_yticks(rows, [_style.shown(name) for name in effects.index], fontsize=9)
        axes.set_title(_style.marked(label, true), fontsize=10, fontweight="bold", loc="right")
        axes.axvline(0, color=_style.BLACK, linewidth=0.8)
        axes.spines[["top", "right", "left"]].set_visible(False)
    panel.supxlabel("Effect of a word or column on the logit", fontsize=10)


def _places(names: list[str]) -> dict[str, np.ndarray]:
    """Down the right of an oval and up its left, evenly in height so that names stay apart."""
    half = (len(names) + 1) // 2
    heights = np.linspace(0.9, -0.9, half) if half > 1 else np.zeros(1)
    right = np.column_stack([np.sqrt(1 - heights**2), heights])
    return dict(zip(names, [*right, *-right], strict=False))


def _draw_subgraph(
    panel: Any, explanation: Explanation, names: list[str], arrows: pd.DataFrame, true: list[str]
) -> None:
    axes = panel.add_subplot(xlim=(-1.08, 1.08), ylim=(-1.08, 1.08))
    axes.set_axis_off()
    panel.suptitle("Edges among these labels, and their effect on the logit")
    pairs = pairs_of(explanation.graph)
    pairs = pairs[pairs["source"].isin(names) & pairs["target"].isin(names)]
    places = _places(ring_order(names, pairs))
    lines = _style.relation_lines(explanation.graph.relation_names)

    measured = {frozenset(ends) for ends in zip(arrows["source"], arrows["label"], strict=True)}
    for edge in pairs.itertuples():
        if frozenset((edge.source, edge.target)) not in measured:
            ends = np.array([places[edge.source], places[edge.target]])
            axes.plot(*ends.T, linewidth=0.8, alpha=0.4, zorder=0, **lines[edge.relation])
    _draw_arrows(axes, arrows, places, lines)
    for name, place in places.items():
        _draw_label(axes, _style.marked(name, true), place, name in explanation.labels.index)
    _draw_legend(panel, pairs["relation"].unique(), lines, has_true=bool(true))


def _draw_label(axes: Any, text: str, place: np.ndarray, explained: bool) -> None:
    fill = _style.BLACK if explained else "white"
    axes.scatter(*place, s=110, color=fill, edgecolor=_style.BLACK, zorder=4)
    axes.annotate(
        text,
        place,
        (np.copysign(10, place[0]), 0),
        textcoords="offset points",
        ha="left" if place[0] > 0 else "right",
        va="center",
        fontweight="bold" if explained else "normal",
    )


def _draw_legend(
    panel: Any, relations: Iterable[str], lines: dict[str, Any], has_true: bool
) -> None:
    handles = [
        _style.legend_line(_style.shown(name), linewidth=2, **lines[name]) for name in relations
    ]
    dot = {"color": _style.BLACK, "linestyle": "", "markersize": 9}
    handles.append(_style.legend_line("explained label", marker="o", **dot))
    if has_true:
        handles.append(_style.legend_line("true label", marker="*", **dot))
    panel.legend(
        handles=handles, loc="outside lower center", ncols=4, frameon=False, handlelength=3
    )


def _draw_arrows(
    axes: Any, arrows: pd.DataFrame, places: dict[str, np.ndarray], lines: dict[str, Any]
) -> None:
    edges = list(arrows[arrows["source"] != arrows["label"]].itertuples())
    largest = max(arrows["effect"].abs().max(), 1e-9)
    curves = []
    for edge in edges:
        start = places[edge.source]
        end = places[edge.label]
        # Inwards, clear of the labels between; and to one side, so that an edge's reverse parts.
        side = np.array([end[1] - start[1], start[0] - end[0]])
        bend = 0.39 * (start + end) + side * (0.05 + 0.13 / np.linalg.norm(side))
        end = end + 0.05 * (bend - end) / np.linalg.norm(bend - end)
        width = 1 + 2.5 * abs(edge.effect) / largest
        draw_edge(axes, start, bend, end, arrow=True, linewidth=width, **lines[edge.relation])
        curves.append(_points_along(start, bend, end))

    digits = 2 if largest >= 0.1 else 3
    taken = list(places.values())
    for index, edge in enumerate(edges):
        other_curves = curves[:index] + curves[index + 1 :]
        spot = _clearest_spot(curves[index], other_curves, taken)
        taken.append(spot)
        color = lines[edge.relation]["color"]
        box = {"boxstyle": "round,pad=0.18", "facecolor": "white", "edgecolor": color}
        text = f"{edge.effect:+.{digits}f}"
        axes.text(*spot, text, ha="center", va="center", fontsize=8.5, bbox=box, zorder=5)


def _points_along(start: np.ndarray, bend: np.ndarray, end: np.ndarray) -> np.ndarray:
    """`[41, 2]`: points on the Bezier curve that `draw_edge` draws, from its end to its start."""
    along = np.linspace(1, 0, 41)[:, None]
    return (1 - along) ** 2 * start + 2 * along * (1 - along) * bend + along**2 * end


def _clearest_spot(
    curve: np.ndarray, other_curves: list[np.ndarray], taken: list[np.ndarray]
) -> np.ndarray:
    """Where on its curve a number is most alone. `taken` has the labels and earlier numbers."""
    spots = curve[8:-8]
    clear = _room(spots, taken) / 2  # below 1, it covers another number: worse than a curve
    room = np.minimum(clear, _room(spots, np.vstack([taken, *other_curves]))).clip(max=1.5)
    return spots[(room + 2 * clear.clip(max=1)).argmax()]


def _room(spots: np.ndarray, obstacles: Any) -> np.ndarray:
    """How far each spot is from the nearest obstacle, in half-sizes of a number's box."""
    return np.abs((spots[:, None] - np.asarray(obstacles)) / [0.1, 0.055]).max(2).min(1)


def _draw_probabilities(panel: Any, table: pd.DataFrame, true: list[str]) -> None:
    axes = panel.add_subplot()
    rows = np.arange(len(table))
    panel.suptitle("Probability")
    for column, label, color, shift in (
        ("probability", "with the graph", _style.BLUE, -0.2),
        ("without_graph", "without it", _style.GREY, 0.2),
    ):
        bars = axes.barh(rows + shift, table[column], 0.4, color=color, label=label)
        axes.bar_label(bars, fmt="%.2f", padding=3, fontsize=8.5)
    axes.set_yticks(rows, [_style.marked(name, true) for name in table.index])
    axes.set(xlim=(0, 1.12 * max(table.to_numpy().max(), 0.1)), ylim=(len(table) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    panel.legend(loc="outside lower center", ncols=2, frameon=False)
