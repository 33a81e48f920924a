"""The end of a fit: the decision rules and the honest scores, from rows the model never saw."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp.decisions import Adjustments, DecisionRules, PrecisionRules
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes import Trained
from torch_rgmp.metrics import METRICS, evaluate
from torch_rgmp.metrics.sweep import THRESHOLDS
from torch_rgmp.training.batches import inputs_for
from torch_rgmp.training.predict import logit_batches

_FOLDS = 5  # rules are judged on rows that did not choose them
_MANY_CELLS = 1 << 20  # with that many, half of them choose rules as well as all
_FEW_FOLDS = 2


@dataclass(frozen=True)
class _Scored:
    """The held-out rows' labels `[n, L]`, probabilities `[n, L]`, weights and group numbers."""

    y: np.ndarray
    proba: np.ndarray
    weight: np.ndarray
    groups: np.ndarray

    def batches(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Some of the rows, as `DecisionRules.from_batches` takes them."""
        for chunk in row_chunks(len(rows), max(self.y.shape[1], len(THRESHOLDS))):
            batch = rows[chunk]
            yield self.y[batch], self.proba[batch], self.weight[batch]


def assess(
    trained: Trained[Any], job: Job, adjustments: Adjustments
) -> tuple[DecisionRules, dict[str, float]]:
    """The rules, and all of `metrics.evaluate` on the held-out rows."""
    scored = _score(trained, job, adjustments)
    rules = _choose_rules(scored, np.arange(len(scored.y)), job)
    rules.precision = PrecisionRules.fit(scored.y, scored.proba, scored.weight, scored.groups)
    rules.unobserved = list(adjustments.unobserved)
    decided = _decide_by_folds(scored, job, adjustments)
    return rules, evaluate(scored.y, scored.proba, decided)


def _score(trained: Trained[Any], job: Job, adjustments: Adjustments) -> _Scored:
    held_out = job.bounded(trained.held_out)
    model = trained.held_out_model
    inputs = inputs_for(model, held_out.X, job.device)
    parts = []
    for _, logits in logit_batches(model, inputs, held_out.rows, job.config.batch_size):
        parts.append(adjustments.proba(logits.sigmoid().cpu().numpy()))
    return _Scored(
        y=held_out.y[held_out.rows].toarray(),
        proba=np.concatenate(parts),
        weight=held_out.weight[held_out.rows],
        groups=held_out.group_numbers(),
    )


def _choose_rules(scored: _Scored, rows: np.ndarray, job: Job) -> DecisionRules:
    training = job.data.training
    labels_per_row = np.diff(training.y.indptr)[training.rows]
    return DecisionRules.from_batches(
        scored.batches(rows),
        num_labels=job.data.num_labels,
        decision=job.settings.params["decision"],
        never_empty=bool(labels_per_row.all()),
    )


def _decide_by_folds(scored: _Scored, job: Job, adjustments: Adjustments) -> dict[str, np.ndarray]:
    """Each metric's decisions `[n, L]`, by rules that were chosen on the other folds."""
    folds = _FEW_FOLDS if scored.y.size > _MANY_CELLS else _FOLDS
    folds = min(folds, scored.groups.max() + 1)
    decided = {metric: np.zeros(scored.y.shape, np.int8) for metric in METRICS}
    for fold in range(folds):
        in_fold = scored.groups % folds == fold
        choosing = ~in_fold if folds > 1 else in_fold  # a single group must judge itself
        rules = _choose_rules(scored, np.flatnonzero(choosing), job)
        proba = scored.proba[in_fold]
        for metric, decisions in decided.items():
            decisions[in_fold] = adjustments.decisions(rules.decide(proba, metric), proba)
    return decided
