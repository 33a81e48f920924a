"""The picture of a training run."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING, Any

import pandas as pd

from torch_rgmp.explain import _style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LOSSES = {"train_loss": "training", "val_loss": "validation"}
_MARKED_EPOCHS = 15  # more markers than this run together


def plot_history(history: Sequence[Mapping[str, Any]]) -> "Figure":
    """Draw each stage's loss by epoch, and its validation metrics if it has any.

    Stages that differ only in a number, such as the networks of the default recipe, share a panel.

    Args:
        history: A classifier's `history_`, or what `training.train` returns.

    Examples:
        >>> from sklearn.datasets import make_multilabel_classification
        >>> from torch_rgmp import RGMPClassifier
        >>> from torch_rgmp.explain import plot_history
        >>> X, y = make_multilabel_classification(40, n_classes=4, random_state=0)
        >>> clf = RGMPClassifier(max_epochs=2, verbose=False).fit(X, y)
        >>> plot_history(clf.history_).savefig("training.png")
    """
    if not len(history):
        raise ValueError("the history has no epochs")
    records = pd.DataFrame([{"stage": "training", **record} for record in history])
    panels = []
    kinds = records["stage"].str.rstrip(" 0123456789")
    for kind, epochs in records.groupby(kinds, sort=False):
        epochs = epochs.dropna(axis=1, how="all")
        runs = epochs["stage"].nunique()
        title = kind if runs == 1 else f"{runs} {kind}s"
        losses = {column: label for column, label in _LOSSES.items() if column in epochs}
        panels.append((title, "loss", epochs, losses))
        metrics = [name for name in epochs if name.startswith("val_") and name not in _LOSSES]
        if metrics:
            curves = {name: name.removeprefix("val_") for name in metrics}
            panels.append((title, "validation score", epochs, curves))

    figure = _style.new_figure(5 * len(panels), 4)
    for axes, panel in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
        _draw_panel(axes, *panel)
    return _style.finished(figure)


def _draw_panel(
    axes: Any, title: str, quantity: str, records: pd.DataFrame, curves: dict[str, str]
) -> None:
    """`curves` has the legend's text for each column of `records` that is to be drawn."""
    marker = "o" if records["epoch"].max() <= _MARKED_EPOCHS else ""
    handles = []
    for (column, label), line in zip(curves.items(), cycle(_style.LINES)):
        for _, run in records.groupby("stage"):
            axes.plot(run["epoch"], run[column], marker=marker, markersize=3.5, **line)
        handles.append(_style.legend_line(label, **line))
    axes.set(title=_style.shown(title), xlabel="epoch", ylabel=quantity)
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.legend(
        handles=handles,
        loc="upper center",
        bbox_to_anchor=(0.5, -0.17),
        ncols=2,
        frameon=False,
        handlelength=3.5,
    )
