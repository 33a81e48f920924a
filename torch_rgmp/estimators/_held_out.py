"""The end of a fit: the decision rules and the honest scores, from rows the model never saw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp._utils.typing import Matrix
from torch_rgmp.decisions import DecisionRules, PrecisionRules
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes import Trained
from torch_rgmp.metrics import METRICS, evaluate
from torch_rgmp.training.batches import inputs_for
from torch_rgmp.training.predict import logit_batches

_FOLDS = 5  # rules are judged on rows that did not choose them
_MANY_CELLS = 1 << 20  # with that many, half of them choose rules as well as all
_FEW_FOLDS = 2


@dataclass(frozen=True)
class _Scored:
    """The held-out rows' labels `[n, L]`, probabilities `[n, L]`, weights and group numbers."""

    y: sparse.csr_array
    proba: Matrix
    weight: np.ndarray
    groups: np.ndarray


def assess(
    trained: Trained[Any], job: Job, adjustments: Any
) -> tuple[DecisionRules, dict[str, float]]:
    """The rules, and all of `metrics.evaluate` on the held-out rows.

    `adjustments` are sparse ones if the model's probabilities are.
    """
    scored = _score(trained, job, adjustments)
    rules = _choose_rules(scored, np.arange(len(scored.weight)), job)
    rules.precision = PrecisionRules.fit(scored.y, scored.proba, scored.weight, scored.groups)
    rules.unobserved = list(adjustments.unobserved)
    decided = _decide_by_folds(scored, job, adjustments)
    return rules, evaluate(scored.y, scored.proba, decided)


def _score(trained: Trained[Any], job: Job, adjustments: Any) -> _Scored:
    model = trained.held_out_model
    if model is None:
        held_out = trained.held_out
        proba = adjustments.proba(held_out.X[held_out.rows])
    else:
        held_out = job.bounded(trained.held_out)
        inputs = inputs_for(model, held_out.X, job.device)
        parts = []
        for _, logits in logit_batches(model, inputs, held_out.rows, job.config.batch_size):
            parts.append(adjustments.proba(logits.sigmoid().cpu().numpy()))
        proba = np.concatenate(parts)
    return _Scored(
        y=held_out.y[held_out.rows],
        proba=proba,
        weight=held_out.weight[held_out.rows],
        groups=held_out.group_numbers(),
    )


def _choose_rules(scored: _Scored, rows: np.ndarray, job: Job) -> DecisionRules:
    training = job.data.training
    labels_per_row = np.diff(training.y.indptr)[training.rows]
    return DecisionRules.from_held_out(
        scored.y[rows],
        scored.proba[rows],
        scored.weight[rows],
        decision=job.settings.params["decision"],
        never_empty=bool(labels_per_row.all()),
    )


def _decide_by_folds(scored: _Scored, job: Job, adjustments: Any) -> dict[str, sparse.csr_array]:
    """Each metric's decisions `[n, L]`, by rules that were chosen on the other folds."""
    num_rows, num_labels = scored.y.shape
    num_folds = _FEW_FOLDS if num_rows * num_labels > _MANY_CELLS else _FOLDS
    num_folds = min(num_folds, scored.groups.max() + 1)
    fold_of_row = scored.groups % num_folds
    parts: dict[str, list[sparse.csr_array]] = {metric: [] for metric in METRICS}
    for fold in range(num_folds):
        in_fold = fold_of_row == fold
        choosing = ~in_fold if num_folds > 1 else in_fold  # a single group must judge itself
        rules = _choose_rules(scored, np.flatnonzero(choosing), job)
        proba = scored.proba[np.flatnonzero(in_fold)]
        for metric in METRICS:
            decisions = adjustments.decisions(rules.decide(proba, metric), proba)
            parts[metric].append(sparse.csr_array(decisions))
    place_of_row = np.argsort(fold_of_row, kind="stable").argsort()
    return {metric: sparse.vstack(parts[metric], format="csr")[place_of_row] for metric in METRICS}
