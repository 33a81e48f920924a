"""The picture of LaMP's steps."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp.explain import _style
from torch_rgmp.nn import LaMPTrace

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DARK_CELL = 0.55  # above it, white is easier to read on the colour map than black


def plot_lamp(
    trace: LaMPTrace,
    label_names: Sequence[str],
    feature_names: Sequence[str] | None = None,
    *,
    row: int = 0,
    step: int = -1,
    top_k: int = 10,
    max_features: int = 15,
    true_labels: Iterable[str] | None = None,
) -> "Figure":
    """Draw a row's best labels after each pass, and the features and labels that they attend to.

    Args:
        trace: From `LaMPClassifier.trace` or `LaMP.trace`.
        label_names: The name of each label.
        feature_names: The name of each feature; by default its index.
        row: Which of the traced rows to draw.
        step: Whose attention to draw, as an index; by default the last. Heads are averaged.
        top_k: How many of the best labels to show.
        max_features: How many of the features that they attend to most.
        true_labels: The names of the row's true labels, which are then shown and starred.

    Examples:
        >>> from sklearn.datasets import make_multilabel_classification
        >>> from torch_rgmp import LaMPClassifier
        >>> from torch_rgmp.explain import plot_lamp
        >>> X, y = make_multilabel_classification(40, n_classes=4, random_state=0)
        >>> clf = LaMPClassifier(channels=16, max_epochs=1, verbose=False).fit(X, y)
        >>> plot_lamp(clf.trace(X[:1]), clf.label_names_).savefig("lamp.png")
    """
    steps, rows, _, labels, _ = trace.label_attention.shape
    if len(label_names) != labels:
        raise ValueError(f"the trace has {labels} labels, but label_names has {len(label_names)}")
    for name, index, size in (("row", row, rows), ("step", step, steps)):
        if not -size <= index < size:
            raise ValueError(f"{name} is {index}, but the trace has {size} {name}s")
    names = list(label_names)
    tokens = from_tensor(trace.tokens[row])
    if feature_names is not None and tokens.max() >= len(feature_names):
        raise ValueError(f"the row has feature {tokens.max()}, which is past feature_names")
    true = _style.checked_labels(true_labels, names)
    check_count("top_k", top_k)
    check_count("max_features", max_features)

    proba = from_tensor(trace.logits[:, row].sigmoid()).T  # [L, passes]
    ranked = np.argsort(-proba[:, -1], kind="stable")
    best = [label for rank, label in enumerate(ranked) if rank < top_k or names[label] in true]
    shown = [_style.marked(names[label], true) for label in best]
    to_features = from_tensor(trace.feature_attention[step, row].mean(0))[best]
    to_labels = from_tensor(trace.label_attention[step, row].mean(0))[np.ix_(best, best)]
    real = np.union1d([0], np.flatnonzero(tokens >= 0))  # token 0 stands for the whole row
    attended = real[np.argsort(-to_features.max(0)[real])][:max_features]
    words = [_token_name(feature, feature_names) for feature in tokens[attended]]
    passes = []
    for number in range(1, steps + 1):
        passes += [f"step {number}, features", f"step {number}, labels"]

    widths = [0.55 * len(passes), max(2.2, 0.3 * len(words)), max(2.2, 0.3 * len(best))]
    figure = _style.new_figure(3 + sum(widths), 3 + 0.32 * len(best))
    panels = figure.subplots(1, 3, sharey=True, width_ratios=widths)
    step_name = f"step {step % steps + 1}"
    _heatmap(panels[0], proba[best], passes, "Probability after each pass", top=1)
    _heatmap(panels[1], to_features[:, attended], words, f"Attention to features, {step_name}")
    _heatmap(panels[2], to_labels, shown, f"Attention to labels, {step_name}")
    _write_values(panels[0], proba[best])
    panels[0].set_yticks(range(len(best)), shown)
    if true:
        figure.supxlabel("\N{BLACK STAR} true label", fontsize=10)
    return _style.finished(figure)


def _token_name(feature: int, feature_names: Sequence[str] | None) -> str:
    if feature < 0:
        return "(whole row)"
    if feature_names is None:
        return _style.shown(feature)
    return _style.shown(feature_names[feature])


def _write_values(axes: Any, values: np.ndarray) -> None:
    for (y, x), value in np.ndenumerate(values):
        color = "white" if value > _DARK_CELL else _style.BLACK
        axes.text(x, y, f"{value:.2f}", ha="center", va="center", fontsize=9, color=color)


def _heatmap(
    axes: Any, values: np.ndarray, columns: list[str], title: str, top: float | None = None
) -> None:
    image = axes.imshow(values, cmap="Blues", vmin=0, vmax=top, aspect="auto")
    axes.set_xticks(range(len(columns)), columns, rotation=50, ha="right", rotation_mode="anchor")
    axes.tick_params(length=0)
    axes.set_title(title, fontsize=11)
    if top is None:
        axes.figure.colorbar(image, ax=axes, pad=0.02, aspect=30)
