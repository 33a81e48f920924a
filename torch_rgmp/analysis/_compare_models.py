"""Testing whether a model that was fitted again is better than the one before it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from torch_rgmp._utils.checks import check_choice
from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import label_matrix
from torch_rgmp._utils.typing import Labels, Rows
from torch_rgmp.analysis._intervals import Decisions, paired_estimates
from torch_rgmp.analysis._model_comparison import ModelComparison
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.io import changed_tags, moved_labels
from torch_rgmp.metrics import METRICS, per_label


def compare_models(
    new: MultiLabelClassifier,
    old: MultiLabelClassifier,
    X: Rows,
    y: Labels,
    *,
    label_names: Sequence[str] | None = None,
    metric: str | None = None,
    X_old: Rows | None = None,
) -> ModelComparison:
    """Score two fitted models on the same rows, with intervals for their paired differences.

    Tags are matched by name, after any `--rename-tag` and `--drop-tag` that the new model
    remembers. A model misses every tag that it does not know. A tag that only one model knows and
    that no row has does not count, since the rows may have been tagged without it in mind.

    Args:
        new: A fitted classifier.
        old: The one to test it against.
        X: Rows that neither was trained on.
        y: Their labels, in any form that `fit` takes.
        label_names: Names for the columns of `y`, if it has none. By default the new model's.
        metric: What the verdict is about. By default the new model's `metric`.
        X_old: The same rows as the old model takes them, if that differs.

    Example:
        >>> from torch_rgmp import RGMPClassifier, compare_models
        >>> texts = ["late parcel", "lost card", "new pin"] * 20
        >>> tags = [["post"], ["card"], ["card", "pin"]] * 20
        >>> old = RGMPClassifier.paper(channels=8, max_epochs=1, verbose=False)
        >>> new = RGMPClassifier.paper(channels=8, max_epochs=1, verbose=False)
        >>> old = old.fit(texts, [row[:1] for row in tags])
        >>> compare_models(new.fit(texts, tags), old, texts, tags).only_new
        ['pin']
    """
    check_is_fitted(new)
    check_is_fitted(old)
    metric = check_choice("metric", metric or new.metric, METRICS)
    true, true_names = _named_labels(y, label_names, new)
    num_rows = true.shape[0]
    if num_rows < 2:
        raise ValueError(f"an interval needs at least 2 rows, got {num_rows}")

    old_tags = _as_known_to(new, old.label_names_)
    true_tags = _as_known_to(new, true_names)
    in_new = set(new.label_names_)
    in_old = {tag for tag in old_tags if tag is not None}
    present = [true_tags[label] for label in np.unique(true.indices[true.data == 1])]
    in_rows = {tag for tag in present if tag is not None}
    if in_rows.isdisjoint(in_new | in_old):
        raise ValueError("y has none of the models' labels, so nothing can be judged by it")
    shared = sorted(in_new & in_old)
    names = [*shared, *sorted(in_rows.difference(shared))]

    order = np.random.default_rng(0).permutation(num_rows)  # a file's order may follow its tags
    true = moved_labels(true, true_tags, names)[order]
    decided = {
        "old": _decisions(old, X if X_old is None else X_old, old_tags, names, order),
        "new": _decisions(new, X, new.label_names_, names, order),
    }
    scores, gains = paired_estimates(true, decided, "new")
    if shared and not in_rows.isdisjoint(in_new ^ in_old):
        gains["on_shared_tags"] = _gains_on_first_labels(true, decided, len(shared))
    return ModelComparison(
        rows=num_rows,
        metric=metric,
        scores=scores,
        gains=gains,
        per_label=_per_label(true, decided["old"][metric], decided["new"][metric], names),
        only_new=sorted(in_new - in_old),
        only_old=sorted(in_old - in_new),
        unseen_tags=sorted(in_rows - in_new - in_old),
    )


def _named_labels(
    y: Labels, label_names: Sequence[str] | None, new: MultiLabelClassifier
) -> tuple[sparse.csr_array, Sequence[str]]:
    y = as_pandas(y)
    true, names = label_matrix(y)
    if names is not None and not isinstance(getattr(y, "columns", None), pd.RangeIndex):
        return true, names
    names = list(new.label_names_ if label_names is None else label_names)
    if true.shape[1] != len(names):
        raise ValueError(f"y has {true.shape[1]} labels, not {len(names)}; give their label_names")
    return true, names


def _as_known_to(new: MultiLabelClassifier, tags: Sequence[str]) -> list[str | None]:
    """Each tag's name in the new model's training, or `None` if it was dropped there."""
    layout = new.features_.file
    names = changed_tags(tags, layout.rename_tags, layout.drop_tags, new.label_names_)
    return [names[tag] for tag in tags]


def _decisions(
    clf: MultiLabelClassifier,
    X: Rows,
    tags: Sequence[str | None],
    names: Sequence[str],
    order: np.ndarray,
) -> Decisions:
    """A model's decisions for rows in this `order`, with its labels, the `tags`, as `names`."""
    proba = clf.predict_proba(X, sparse=None)
    if proba.shape[0] != len(order):
        raise ValueError(f"X has {proba.shape[0]:,} rows, but y has {len(order):,}")
    decided = {}
    for metric in METRICS:
        decisions = sparse.csr_array(clf.decide(proba, metric=metric))
        decided[metric] = moved_labels(decisions, tags, names)[order]
    return decided


def _gains_on_first_labels(
    true: sparse.csr_array, decided: dict[str, Decisions], count: int
) -> dict[str, dict[str, float]]:
    narrowed: dict[str, Decisions] = {}
    for model, decisions in decided.items():
        narrowed[model] = {metric: matrix[:, :count] for metric, matrix in decisions.items()}
    _, gains = paired_estimates(true[:, :count], narrowed, "new")
    return gains["new_minus_old"]


def _per_label(
    true: sparse.csr_array, old: sparse.csr_array, new: sparse.csr_array, names: Sequence[str]
) -> pd.DataFrame:
    before = per_label(true, old, names)
    after = per_label(true, new, names)
    columns = {
        "support": after["support"],
        "old_f1": before["f1"],
        "new_f1": after["f1"],
        "fewer_mistakes": _mistakes(before) - _mistakes(after),
    }
    return pd.DataFrame(columns).sort_values("fewer_mistakes", ascending=False, kind="stable")


def _mistakes(table: pd.DataFrame) -> pd.Series:
    """How often each label was missed or wrongly given."""
    hits = (table["recall"] * table["support"]).round().astype(int)
    return table["support"] + table["predicted"] - 2 * hits
