"""The columns that `rgmp predict` adds to a batch of rows."""

import argparse

import numpy as np
import pandas as pd

from torch_rgmp._utils.sparse_rows import values_in
from torch_rgmp._utils.typing import Labels, Matrix, Rows
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.metrics.ranking import likeliest_first, top_labels

_CONFIDENCE_DIGITS = 3  # a person reads these; --probabilities has more


def results(
    clf: MultiLabelClassifier,
    X: Rows,
    known: Labels | None,
    unseen: list[list[str]],
    args: argparse.Namespace,
) -> pd.DataFrame:
    """What `args` ask for. `unseen` is each row's known tags that the model has no label for."""
    names = np.array(clf.label_names_, dtype=object)
    if args.probabilities and args.top_k is None:
        return pd.DataFrame(_rounded(clf.predict_proba(X, known=known)), columns=names)

    proba = clf.predict_proba(X, known=known, sparse=None)
    if args.top_k is not None:
        chosen = list(top_labels(proba, args.top_k))
    else:
        stated = {"min_precision": args.min_precision, "per_label": args.per_label}
        decided = clf.decide(proba, metric=args.metric, known=known, **stated)
        chosen = likeliest_first(decided, proba)

    tags = []
    scores = []
    for unseen_tags, labels, found in zip(unseen, chosen, _proba_of(chosen, proba), strict=True):
        tags.append([*unseen_tags, *names[labels]][: args.top_k])
        scores.append(np.concatenate([np.ones(len(unseen_tags)), found])[: args.top_k])
    if args.probabilities:
        return _ranks(tags, scores, args.top_k)
    table = pd.DataFrame({"tags": tags}, dtype=object)
    if args.confidences:
        table["confidences"] = [row.round(_CONFIDENCE_DIGITS).tolist() for row in scores]
    if args.min_precision is not None:
        withheld = clf.decide(proba, known=known) > decided
        table["review"] = (withheld.sum(1) > 0) | np.array([not row for row in tags], dtype=bool)
        table["withheld"] = [names[labels].tolist() for labels in likeliest_first(withheld, proba)]
    return table


def _proba_of(chosen: list[np.ndarray], proba: Matrix) -> list[np.ndarray]:
    """The probabilities of each row's `chosen` labels."""
    if not chosen:
        return []
    lengths = [len(labels) for labels in chosen]
    rows = np.repeat(np.arange(len(chosen)), lengths)
    return np.split(values_in(proba, rows, np.concatenate(chosen)), np.cumsum(lengths)[:-1])


def _ranks(tags: list[list[str]], scores: list[np.ndarray], count: int) -> pd.DataFrame:
    """A column of tags and one of probabilities for each of the first `count` places."""
    columns = {}
    for place in range(count):
        proba = np.array([row[place] for row in scores])
        columns[f"tag_{place + 1}"] = [row[place] for row in tags]
        columns[f"probability_{place + 1}"] = _rounded(proba).tolist()
    return pd.DataFrame(columns)


def _rounded(proba: np.ndarray) -> np.ndarray:
    return np.array([float(f"{p:.6g}") for p in proba.ravel().tolist()]).reshape(proba.shape)
