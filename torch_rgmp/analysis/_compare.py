"""Cross-validating a linear model, the classifier without its graph, and the classifier."""

import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_consistent_length

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import from_tensor, label_matrix
from torch_rgmp._utils.messages import CellWarning, option
from torch_rgmp._utils.typing import Labels, Numbers, Rows
from torch_rgmp.analysis._baseline import LinearBaseline
from torch_rgmp.analysis._comparison import Comparison
from torch_rgmp.analysis._intervals import estimate, replicates
from torch_rgmp.estimators import LaMPClassifier, RGMPClassifier
from torch_rgmp.features import Features, TableEncoder, row_groups
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS

Classifier = RGMPClassifier | LaMPClassifier

_LEAST_FOLD_ROWS = 5  # so that the baseline's inner folds are never empty
_MODELS = ("linear", "no_graph", "graph")


def compare(
    X: Rows,
    y: Labels,
    *,
    estimator: Classifier | None = None,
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
    labels, names = _named_labels(clf, y, label_names)
    own_encoder = getattr(clf, "encoder", None) is not None
    X = from_tensor(X if own_encoder else as_pandas(X))
    X = sparse.csr_array(X) if sparse.issparse(X) else X
    weight = None if sample_weight is None else np.asarray(from_tensor(sample_weight), float)
    check_consistent_length(X, labels, weight)
    rows = labels.shape[0]
    if rows < (least := _LEAST_FOLD_ROWS * folds):
        raise ValueError(f"{folds} folds need at least {least} rows, but there are {rows}")
    if isinstance(X, pd.DataFrame):  # so that every fold reads a column alike
        clf.set_params(column_types=TableEncoder(clf.column_types).fit(X).fixed_types())

    matrix = None
    if not own_encoder:
        matrix = Features.fit(X, clf.column_types, own_encoder=False).transform(X, "compare")
    together = row_groups(matrix, groups, rows)
    together = np.arange(rows) if together is None else together
    place = np.random.default_rng(clf.random_state).permutation(together.max() + 1).argsort()
    if len(place) < folds:
        raise ValueError(f"{folds} folds need as many groups, but there are {len(place)}")
    order, fold_of = (
        np.argsort(place[together], kind="stable"),
        place[together] * folds // len(place),
    )
    decided = defaultdict(list)
    for number in range(1, folds + 1):
        tested = order[fold_of[order] == number - 1]
        _say(clf, f"fold {number} of {folds}")
        train = np.setdiff1d(order, tested)
        fold = _safe_indexing(X, train), labels[train], None if weight is None else weight[train]
        # A level that one fold lacks is no fault of the data.
        with warnings.catch_warnings(action="ignore", category=CellWarning):
            for name, model in _fitted(
                clf, *fold, None if groups is None else together[train], names
            ):
                proba = model.predict_proba(_safe_indexing(X, tested))
                for metric in METRICS:
                    decisions = sparse.csr_array(model.decide(proba, metric=metric))
                    decided[name, metric].append(decisions)

    values = {
        (name, metric): replicates(metric, labels[order], sparse.vstack(parts, format="csr"))
        for (name, metric), parts in decided.items()
    }
    scores = {name: {m: estimate(values[name, m], 0) for m in METRICS} for name in _MODELS}
    gains = {
        f"graph_minus_{name}": {
            m: estimate(values["graph", m] - values[name, m], -1) for m in METRICS
        }
        for name in ("no_graph", "linear")
    }
    return Comparison(rows, folds, clf.metric, scores, gains)


def _named_labels(
    clf: Classifier, y: Labels, names: Sequence[str] | None
) -> tuple[sparse.csr_array, list[str]]:
    """The labels and their names, in the order that the fitted classifier will have."""
    labels, found = label_matrix(y, names)
    names = found if names is None else names
    if not isinstance(clf.graph, LabelGraph):
        return labels, list(map(str, range(labels.shape[1]) if names is None else names))
    if names is not None and set(names) == set(clf.graph.label_names):
        labels, names = labels[:, pd.Index(names).get_indexer(clf.graph.label_names)], None
    return labels, list(clf.graph.label_names if names is None else names)


def _fitted(
    clf: Classifier,
    X: Rows,
    y: sparse.csr_array,
    weight: np.ndarray | None,
    groups: np.ndarray | None,
    names: list[str],
) -> Iterator[tuple[str, Classifier | LinearBaseline]]:
    # Experts do not depend on the graph, so the second fit takes them from the first one's
    # checkpoint. Under a time limit, resuming would give it more training.
    features = None
    with tempfile.TemporaryDirectory() as folder:
        for name, model in (("graph", clone(clf)), ("no_graph", _edgeless(clf, names))):
            _say(clf, f"  {name.replace('_', ' ')}")
            model.set_params(checkpoint=folder if clf.max_time is None else None, verbose=False)
            yield name, model.fit(X, y, weight, groups=groups, label_names=names, features=features)
            features = model.features_
            model.clear_checkpoint(keep_experts=True)
    _say(clf, "  linear")
    yield "linear", LinearBaseline(model, X, y, weight, groups)


def _edgeless(clf: Classifier, names: list[str]) -> Classifier:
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


def _say(clf: Classifier, text: str) -> None:
    if clf.verbose:
        print(text, file=sys.stderr, flush=True)
