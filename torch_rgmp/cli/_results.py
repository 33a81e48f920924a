"""The columns that `rgmp predict` adds to a batch of rows."""

import argparse

import numpy as np
import pandas as pd

from torch_rgmp._utils.typing import Rows
from torch_rgmp.estimators.base import MultiLabelClassifier
from torch_rgmp.metrics.ranking import likeliest_first, top_labels

_CONFIDENCE_DIGITS = 3  # a person reads these; --probabilities has more


def results(
    clf: MultiLabelClassifier,
    X: Rows,
    known: np.ndarray | None,
    unseen: list[list[str]],
    args: argparse.Namespace,
) -> pd.DataFrame:
    """What `args` ask for. `unseen` is each row's known tags that the model has no label for."""
    proba, names = clf.predict_proba(X, known=known), np.array(clf.label_names_, dtype=object)
    if args.probabilities and args.top_k is None:
        return pd.DataFrame(_rounded(proba), columns=names)
    if args.top_k is not None:
        best = list(top_labels(proba, args.top_k))
    else:
        stated = {"min_precision": args.min_precision, "per_label": args.per_label}
        given = clf.decide(proba, metric=args.metric, known=known, **stated)
        best = likeliest_first(given, proba)
    tags = [[*own, *names[labels]][: args.top_k] for own, labels in zip(unseen, best, strict=True)]
    scores = [
        np.concatenate([np.ones(len(own)), row[labels]])[: args.top_k]
        for own, row, labels in zip(unseen, proba, best, strict=True)
    ]
    if args.probabilities:
        ranks = {}
        for i in range(args.top_k):
            ranks[f"tag_{i + 1}"] = [row[i] for row in tags]
            ranks[f"probability_{i + 1}"] = _rounded(np.array([row[i] for row in scores])).tolist()
        return pd.DataFrame(ranks)
    table = pd.DataFrame({"tags": tags}, dtype=object)
    if args.confidences:
        table["confidences"] = [row.round(_CONFIDENCE_DIGITS).tolist() for row in scores]
    if args.min_precision is not None:
        withheld = clf.decide(proba, known=known) > given
        table["review"] = withheld.any(1) | np.array([not row for row in tags], dtype=bool)
        table["withheld"] = [names[labels].tolist() for labels in likeliest_first(withheld, proba)]
    return table


def _rounded(proba: np.ndarray) -> np.ndarray:
    return np.array([float(f"{p:.6g}") for p in proba.ravel().tolist()]).reshape(proba.shape)
