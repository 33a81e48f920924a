"""Finding the tags that are missing from a training set, or wrong in it."""

import time
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import label_matrix
from torch_rgmp._utils.typing import Labels, Numbers, RandomState, Rows
from torch_rgmp.analysis._context import Context
from torch_rgmp.analysis._second_opinion import MISSING, WRONG, cell_logits
from torch_rgmp.estimators import RGMPClassifier
from torch_rgmp.estimators.experts import fit_experts
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes import DefaultRecipe
from torch_rgmp.features import Features, row_groups
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.runtime import seeded

_LEAST_ROWS = 20
_MOST_LABELS = 5000  # several matrices of labels by labels are held, and two are inverted
_TELLING_LIFT, _NAMED = 0.4, 3  # a tag is named if it makes a label 1.5 times as likely, or less


def audit(
    X: Rows,
    y: Labels,
    *,
    label_names: Sequence[str] | None = None,
    groups: Numbers | None = None,
    limit: int | None = 100,
    random_state: RandomState = 0,
    estimator: RGMPClassifier | None = None,
    features: Features | None = None,
) -> pd.DataFrame:
    """List the cells of `y` that are most likely to be mistakes, the likeliest first.

    Each cell is compared with its probability given the row's features and its other tags, from
    models that saw neither the cell nor its row. It takes about as long as a `fit`.

    Args:
        X: An array, a sparse matrix, a DataFrame or a list of texts.
        y: The labels, in any form that `fit` takes, and at most 5,000. Missing cells are skipped.
        label_names: As for `fit`.
        groups: As for `fit`.
        limit: How many cells to list; `None` for all.
        random_state: Makes it repeatable on CPU.
        estimator: A classifier of the default recipe, for such settings as `column_types`,
            `max_time`, `device` and `verbose`. It is not fitted.
        features: As for `fit`.

    Returns:
        A row per cell: `row`, its position; `label`; `issue`, `"missing"` or `"wrong"`; `score`,
        a rough chance that it is a mistake; and `because`, the row's tags that speak for and
        against the label, each with the share of such rows that have it.

    Example:
        >>> from torch_rgmp import audit
        >>> tags = [["grain", "wheat"], ["oil"]] * 30
        >>> tags[4] = ["wheat"]
        >>> audit(["wheat harvest", "crude oil"] * 30, tags, limit=1).drop(columns="score")
           row  label    issue                         because
        0    4  grain  missing  for: wheat (94%), no oil (94%)
    """
    started, recipe = time.monotonic(), DefaultRecipe()
    clf = RGMPClassifier(verbose=False) if estimator is None else estimator
    if (
        not isinstance(clf, RGMPClassifier)
        or clf.encoder
        or clf.recipe not in ("auto", recipe.name)
    ):
        raise ValueError("an audit needs held-out scores, which only the default recipe gives")
    if clf.fine_tune:
        raise ValueError("an audit needs a held-out score of every row: leave out fine_tune")
    if limit is not None:
        check_count("limit", limit)
    X, (labels, found) = as_pandas(X), label_matrix(y, label_names)
    names = list(
        map(str, label_names if label_names is not None else found or range(labels.shape[1]))
    )
    if len(names) > _MOST_LABELS:
        raise ValueError(f"an audit takes at most {_MOST_LABELS:,} labels, got {len(names):,}")
    settings = recipe.resolve(clf.get_params(deep=False) | {"random_state": random_state})
    features = features or Features.fit(X, clf.column_types, own_encoder=False)
    features = recipe.features(features.without_views(), X, names, settings)
    data = Labelled.checked(features.transform(X, "the audit"), labels)
    if len(data.rows) < _LEAST_ROWS:
        raise ValueError(f"an audit needs at least {_LEAST_ROWS} rows, got {len(data.rows)}")

    data = replace(data, groups=row_groups(features.split(data.X)[0], groups, labels.shape[0]))
    job = Job.start(data, None, names, settings, started, features)
    with seeded(job.config.seed, job.device):
        fitted = fit_experts(job, every_row=True)
    if len(fitted.rows) < len(data.rows):
        warnings.warn(
            f"only a random {len(fitted.rows):,} of the {len(data.rows):,} rows could be scored "
            "at once: audit the rows in parts to cover them all",
            stacklevel=2,
        )
    job.report("weighing each row's other tags")
    given = torch.from_numpy(labels[fitted.rows].toarray())
    numbers = torch.from_numpy(data.subset(fitted.rows).group_numbers())
    score = _suspicion(given, cell_logits(given, fitted.scores, numbers, job.config.seed)).numpy()
    count = min(limit or score.size, int((~given.isnan()).sum()))
    place, label = np.divmod(np.argsort(-score, axis=None, kind="stable")[:count], len(names))
    reasons = _Reasons(Context(given, fitted.scores.mean(-1).sigmoid()), given, names)
    return pd.DataFrame(
        {
            "row": fitted.rows[place],
            "label": np.array(names, object)[label],
            "issue": np.array(["missing", "wrong"], object)[
                given.numpy()[place, label].astype(int)
            ],
            "score": special.expit(score[place, label].astype(float)),
            "because": reasons.of(place, label),
        }
    )


def _suspicion(y: Tensor, logits: Tensor) -> Tensor:
    """The log odds that each cell is a mistake; NaN where it is missing.

    The assumed rates only put the two kinds in one order; they leave each kind's as it is.
    """
    slips = (WRONG * y.nanmean()).clamp(min=1e-9).log()
    return torch.where(y == 1, slips - logits, logits + np.log(MISSING)) + 0 * y


class _Reasons:
    """Puts into words which of a row's tags, present or absent, bear on a label."""

    def __init__(self, context: Context, y: Tensor, names: list[str]) -> None:
        self.y = y.numpy()
        self.telling: list[list[tuple[int, int, bool, str]]] = [[] for _ in names]
        lifts = torch.stack([context.lift_without, context.lift]).numpy()
        shares = torch.stack([context.share_without, context.share]).numpy()
        cells = np.argwhere(np.abs(lifts) >= _TELLING_LIFT)
        order = np.lexsort((-np.abs(lifts[*cells.T]), -cells[:, 0]))  # present tags come first
        for value, tag, label in cells[order].tolist():
            text = f"{'' if value else 'no '}{names[tag]} ({shares[value, tag, label]:.0%})"
            self.telling[label].append((tag, value, lifts[value, tag, label] > 0, text))

    def of(self, rows: np.ndarray, labels: np.ndarray) -> list[str]:
        reasons = [""] * len(rows)
        for label, places in pd.Series(labels).groupby(labels).indices.items():
            telling = self.telling[label]
            holds = self.y[rows[places]][:, [t[0] for t in telling]] == [t[1] for t in telling]
            for place, own in zip(places, holds, strict=True):
                found = [telling[index] for index in np.flatnonzero(own)]
                sides = {
                    title: ", ".join([text for *_, up, text in found if up == side][:_NAMED])
                    for title, side in (("for", True), ("against", False))
                }
                parts = [f"{title}: {texts}" for title, texts in sides.items() if texts]
                reasons[place] = "; ".join(parts) or "the row's features"
        return reasons
