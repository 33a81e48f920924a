"""Cross-validating a linear model, the classifier without its graph, and the classifier."""

import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_consistent_length

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.memory import check_fits
from torch_rgmp._utils.messages import CellWarning, option
from torch_rgmp._utils.typing import Labels, Matrix, Numbers, Rows
from torch_rgmp.analysis._baseline import LinearBaseline
from torch_rgmp.analysis._comparison import Comparison
from torch_rgmp.analysis._intervals import Decisions, paired_estimates
from torch_rgmp.estimators import LaMPClassifier, RGMPClassifier
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.estimators.preparation import named_labels
from torch_rgmp.features import Features, TableEncoder, row_groups
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS

Comparable = RGMPClassifier | LaMPClassifier

_LEAST_FOLD_ROWS = 5  # so that the baseline's inner folds are never empty
_BASELINE_BYTES = 24  # for each cell, while its rules are chosen
_MODELS = ("linear", "no_graph", "graph")


def compare(
    X: Rows,
    y: Labels,
    *,
    estimator: Comparable | None = None,
    folds: int = 3,
    sample_weight: Numbers | None = None,
    groups: Numbers | None = None,
    label_names: Sequence[str] | None = None,
) -> Comparison:
    """Find out whether a classifier, and its label graph, pay on your data.

    Three models are cross-validated on the same random folds: a logistic regression per label on
    the plain features, the classifier with no edges, and the classifier as it is. The intervals
    cover the luck of which rows were tested, not that of training.

    Args:
        X: An array, a sparse matrix, a DataFrame or a list of texts.
        y: The labels, in any form that `fit` takes.
        estimator: The classifier to test, by default `RGMPClassifier(random_state=0)`. Copies are
            trained. Its `metric`, `random_state` and `verbose` apply to the comparison too.
        folds: The number of folds.
        sample_weight: Each row's weight in training. The scores count all rows alike.
        groups: As for `fit`. A group, like a row's copies, stays within one fold.
        label_names: As for `fit`.

    Example:
        >>> from sklearn.datasets import make_multilabel_classification
        >>> from torch_rgmp import RGMPClassifier, compare
        >>> X, y = make_multilabel_classification(60, random_state=0)
        >>> quick = RGMPClassifier.paper(channels=8, max_epochs=1, verbose=False, random_state=0)
        >>> result = compare(X, y, estimator=quick, folds=2)
        >>> sorted(result.gains["graph_minus_linear"]["micro_f1"])
        ['high', 'low', 'value']
    """
    clf = RGMPClassifier(random_state=0) if estimator is None else clone(estimator)
    check_count("folds", folds, least=2)
    if isinstance(clf.graph, str) and clf.graph == "el":
        raise ValueError(f"{option('graph', 'el')} has no edges, which leaves nothing to compare")
    examples = _checked(clf, X, y, sample_weight, label_names, folds)
    check_fits(
        _BASELINE_BYTES * examples.y.shape[0] * examples.y.shape[1],
        "the linear baseline, which scores every label of every row,",
        "compare on fewer rows or labels",
    )
    if isinstance(examples.X, pd.DataFrame):  # so that every fold reads a column alike
        clf.set_params(column_types=TableEncoder(clf.column_types).fit(examples.X).fixed_types())
    numbers = _group_numbers(clf, examples, groups)
    if groups is not None:  # else each fit finds the copies again
        examples = replace(examples, groups=numbers)

    order, fold_of_row = _folds(numbers, folds, clf)
    decided = _cross_validate(clf, examples, order, fold_of_row, folds)
    scores, gains = paired_estimates(examples.y[order], decided, "graph")
    return Comparison(len(order), folds, clf.metric, scores, gains)


@dataclass(frozen=True)
class _Examples:
    """The arguments of `fit`, with an `X` that each fold's models convert for themselves."""

    X: Any
    y: sparse.csr_array
    label_names: list[str]
    weight: np.ndarray | None
    groups: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "_Examples":
        weight = None if self.weight is None else self.weight[rows]
        groups = None if self.groups is None else self.groups[rows]
        X = _safe_indexing(self.X, rows)
        return _Examples(X, self.y[rows], self.label_names, weight, groups)


def _proba(model: Any, X: Any) -> Matrix:
    """Sparse, if the model has a shortlist."""
    if isinstance(model, MultiLabelClassifier):
        return model.predict_proba(X, sparse=None)
    return model.predict_proba(X)


def _has_encoder(clf: Comparable) -> bool:
    return getattr(clf, "encoder", None) is not None


def _checked(
    clf: Comparable,
    X: Rows,
    y: Labels,
    weight: Numbers | None,
    label_names: Sequence[str] | None,
    folds: int,
) -> _Examples:
    y, label_names = named_labels(y, label_names, clf.graph)
    if not _has_encoder(clf):
        X = as_pandas(X)
    X = from_tensor(X)
    if sparse.issparse(X):
        X = sparse.csr_array(X)
    if weight is not None:
        weight = np.asarray(from_tensor(weight), float)
    check_consistent_length(X, y, weight)
    least = _LEAST_FOLD_ROWS * folds
    if y.shape[0] < least:
        raise ValueError(f"{folds} folds need at least {least} rows, but there are {y.shape[0]}")
    return _Examples(X, y, label_names, weight)


def _group_numbers(clf: Comparable, examples: _Examples, groups: Numbers | None) -> np.ndarray:
    """A number from 0 for each row, shared with its copies and its group."""
    features = Features.fit(examples.X, clf.column_types, _has_encoder(clf))
    numbers = row_groups(examples.X, examples.y, groups, features)
    return np.arange(examples.y.shape[0]) if numbers is None else numbers


def _folds(groups: np.ndarray, folds: int, clf: Comparable) -> tuple[np.ndarray, np.ndarray]:
    """The rows in random order, with a group's side by side; and each row's fold."""
    count = groups.max() + 1
    if count < folds:
        raise ValueError(f"{folds} folds need as many groups, but there are {count}")
    place_of_group = np.random.default_rng(clf.random_state).permutation(count).argsort()
    places = place_of_group[groups]
    return np.argsort(places, kind="stable"), places * folds // count


def _cross_validate(
    clf: Comparable, examples: _Examples, order: np.ndarray, fold_of_row: np.ndarray, folds: int
) -> dict[str, Decisions]:
    """Each model's held-out decisions. The folds follow one another in `order`, and so do these."""
    decided = defaultdict(list)
    for fold in range(folds):
        _say(clf, f"fold {fold + 1} of {folds}")
        tested = order[fold_of_row[order] == fold]
        training = examples.take(np.setdiff1d(order, tested))
        # A level that one fold lacks is no fault of the data.
        with warnings.catch_warnings(action="ignore", category=CellWarning):
            for name, model in _fitted(clf, training):
                proba = _proba(model, _safe_indexing(examples.X, tested))
                for metric in METRICS:
                    decisions = model.decide(proba, metric=metric)
                    decided[name, metric].append(sparse.csr_array(decisions))

    return {
        name: {metric: sparse.vstack(decided[name, metric], format="csr") for metric in METRICS}
        for name in _MODELS
    }


def _fitted(
    clf: Comparable, examples: _Examples
) -> Iterator[tuple[str, Comparable | LinearBaseline]]:
    # Experts do not depend on the graph, so the second fit takes them from the first one's
    # checkpoint. Under a time limit, resuming would give it more training.
    with tempfile.TemporaryDirectory() as folder:
        models = {"graph": clone(clf), "no_graph": _edgeless(clf, examples.label_names)}
        for name, model in models.items():
            _say(clf, f"  {name.replace('_', ' ')}")
            model.set_params(checkpoint=folder if clf.max_time is None else None, verbose=False)
            model.fit(
                examples.X,
                examples.y,
                examples.weight,
                groups=examples.groups,
                label_names=examples.label_names,
            )
            yield name, model
            model.clear_checkpoint(keep_experts=True)
    _say(clf, "  linear")
    yield "linear", LinearBaseline(model, examples.X, examples.y, examples.weight, examples.groups)


def _edgeless(clf: Comparable, names: list[str]) -> Comparable:
    if isinstance(clf, LaMPClassifier):
        return clone(clf).set_params(graph="el")
    return clone(clf).set_params(
        graph=LabelGraph.from_relations(label_names=names),
        top_k=None,
        percentiles=None,
        relations=None,
        respect_relations=False,
        coherent=False,
    )


def _say(clf: Comparable, text: str) -> None:
    if clf.verbose:
        print(text, file=sys.stderr, flush=True)
