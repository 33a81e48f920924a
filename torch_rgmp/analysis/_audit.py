"""Finding the tags that are missing from a training set, or wrong in it."""

import time
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.typing import Labels, Numbers, RandomState, Rows
from torch_rgmp.analysis._context import Context
from torch_rgmp.analysis._second_opinion import MISSING, WRONG, cell_logits
from torch_rgmp.estimators import RGMPClassifier
from torch_rgmp.estimators.experts import FittedExperts, fit_experts
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.preparation import named_labels, prepare_data
from torch_rgmp.estimators.recipes import DefaultRecipe
from torch_rgmp.estimators.storage import adapted_to_folder
from torch_rgmp.features import Features
from torch_rgmp.training.runtime import seeded
from torch_rgmp.training.threads import sharing_cores

_LEAST_ROWS = 20
_MOST_LABELS = 5000  # several matrices of labels by labels are held, and two are inverted
_TELLING_LIFT = 0.4  # a tag is named if it makes a label 1.5 times as likely, or less
_NAMED = 3  # tags for a label, and as many against it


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
    if limit is not None:
        check_count("limit", limit)
    with sharing_cores():
        job = start_audit(
            X,
            y,
            label_names=label_names,
            groups=groups,
            random_state=random_state,
            estimator=estimator,
            features=features,
        )
        with seeded(job.config.seed, job.device):
            fitted = fit_experts(job, every_row=True)
        num_rows = len(job.data.training.rows)
        if len(fitted.rows) < num_rows:
            warnings.warn(
                f"only a random {len(fitted.rows):,} of the {num_rows:,} rows could be scored "
                "at once: audit the rows in parts to cover them all",
                stacklevel=2,
            )
        job.report("weighing each row's other tags")
        return _suspects(job, fitted, limit)


def start_audit(
    X: Rows,
    y: Labels,
    *,
    label_names: Sequence[str] | None = None,
    groups: Numbers | None = None,
    random_state: RandomState = 0,
    estimator: RGMPClassifier | None = None,
    features: Features | None = None,
) -> Job:
    """Check the arguments of `audit`, and return the job that its experts are fitted to."""
    started = time.monotonic()
    if estimator is None:
        estimator = RGMPClassifier(verbose=False)
    _check_estimator(estimator)
    y, label_names = named_labels(y, label_names)
    if len(label_names) > _MOST_LABELS:
        raise ValueError(
            f"an audit takes at most {_MOST_LABELS:,} labels, got {len(label_names):,}"
        )

    recipe = DefaultRecipe()
    params = estimator.get_params(deep=False)
    params["random_state"] = random_state
    params["graph"] = None  # the experts do not depend on it
    params["store_rows"] = True  # no model is kept, and rare words and tags are evidence too
    settings = recipe.resolve(params)
    data = prepare_data(
        recipe,
        settings,
        X,
        y,
        owner="the audit",
        groups=groups,
        label_names=label_names,
        features=features,
    )
    num_rows = len(data.training.rows)
    if num_rows < _LEAST_ROWS:
        raise ValueError(f"an audit needs at least {_LEAST_ROWS} rows, got {num_rows}")
    _, job = adapted_to_folder(recipe, Job.start(data, settings, started))
    return job


def _check_estimator(estimator: object) -> None:
    if (
        not isinstance(estimator, RGMPClassifier)
        or estimator.encoder
        or estimator.recipe not in ("auto", DefaultRecipe.name)
    ):
        raise ValueError("an audit needs held-out scores, which only the default recipe gives")
    if estimator.fine_tune:
        raise ValueError("an audit needs a held-out score of every row: leave out fine_tune")


def _suspects(job: Job, fitted: FittedExperts, limit: int | None) -> pd.DataFrame:
    """The table that `audit` returns."""
    names = job.data.label_names
    scored = job.data.training.subset(fitted.rows)
    y = torch.from_numpy(scored.y[scored.rows].toarray())
    groups = torch.from_numpy(scored.group_numbers())
    logits = cell_logits(y, fitted.scores, groups, job.config.seed)
    suspicion = _suspicion(y, logits).numpy()

    count = int((~y.isnan()).sum())
    if limit is not None:
        count = min(count, limit)
    cells = np.argsort(-suspicion, axis=None, kind="stable")[:count]
    place, label = np.divmod(cells, len(names))
    is_present = y.numpy()[place, label].astype(int)
    reasons = _Reasons(Context(y, fitted.scores.mean(-1).sigmoid()), y, names)
    return pd.DataFrame(
        {
            "row": fitted.rows[place],
            "label": np.array(names, object)[label],
            "issue": np.array(["missing", "wrong"], object)[is_present],
            "score": special.expit(suspicion[place, label].astype(float)),
            "because": reasons.of(place, label),
        }
    )


def _suspicion(y: Tensor, logits: Tensor) -> Tensor:
    """The log odds that each cell is a mistake; NaN where it is missing.

    The assumed rates only put the two kinds in one order; they leave each kind's as it is.
    """
    slips = (WRONG * y.nanmean()).clamp(min=1e-9).log()
    odds = torch.where(y == 1, slips - logits, logits + np.log(MISSING))
    return odds.masked_fill(y.isnan(), torch.nan)


class _Clue(NamedTuple):
    """That a row has, or lacks, a `tag`, which speaks for or against some label."""

    tag: int
    is_present: int
    speaks_for: bool
    text: str


class _Reasons:
    """Puts into words which of a row's tags, present or absent, bear on a label."""

    def __init__(self, context: Context, y: Tensor, names: list[str]) -> None:
        self.y = y.numpy()
        self.clues: list[list[_Clue]] = [[] for _ in names]
        lifts = torch.stack([context.lift_without, context.lift]).numpy()
        shares = torch.stack([context.share_without, context.share]).numpy()
        cells = np.argwhere(np.abs(lifts) >= _TELLING_LIFT)
        order = np.lexsort((-np.abs(lifts[*cells.T]), -cells[:, 0]))  # present tags come first
        for is_present, tag, label in cells[order].tolist():
            name = names[tag] if is_present else f"no {names[tag]}"
            text = f"{name} ({shares[is_present, tag, label]:.0%})"
            speaks_for = lifts[is_present, tag, label] > 0
            self.clues[label].append(_Clue(tag, is_present, speaks_for, text))

    def of(self, rows: np.ndarray, labels: np.ndarray) -> list[str]:
        """The reasons for each cell."""
        reasons = [""] * len(rows)
        for label, places in pd.Series(labels).groupby(labels).indices.items():
            clues = self.clues[label]
            tags = [clue.tag for clue in clues]
            holds = self.y[rows[places]][:, tags] == [clue.is_present for clue in clues]
            for place, holds_in_row in zip(places, holds, strict=True):
                reasons[place] = _in_words([clues[i] for i in np.flatnonzero(holds_in_row)])
        return reasons


def _in_words(clues: list[_Clue]) -> str:
    parts = []
    for title, speaks_for in (("for", True), ("against", False)):
        texts = [clue.text for clue in clues if clue.speaks_for == speaks_for]
        if texts:
            parts.append(f"{title}: {', '.join(texts[:_NAMED])}")
    return "; ".join(parts) or "the row's features"
