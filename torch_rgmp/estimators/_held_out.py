"""The end of a fit: the decision rules and the honest scores, from rows the model never saw."""

from collections.abc import Iterator
from functools import partial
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
_FEW_FOLDS, _MANY_CELLS = 2, 1 << 20  # with that many cells, half of them choose rules as well


def assess(
    trained: Trained[Any], job: Job, adjustments: Adjustments
) -> tuple[DecisionRules, dict[str, float]]:
    """The rules, and all of `metrics.evaluate` on the held-out rows."""
    data, model = job.bounded(trained.held_out), trained.held_out_model
    inputs = inputs_for(model, data.X, job.device)
    batches = logit_batches(model, inputs, data.rows, job.config.batch_size)
    proba = np.concatenate([adjustments.proba(z.sigmoid().cpu().numpy()) for _, z in batches])
    y, weight = data.y[data.rows].toarray(), data.weight[data.rows]

    def parts(rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for chunk in row_chunks(len(rows), max(y.shape[1], len(THRESHOLDS))):
            yield y[rows[chunk]], proba[rows[chunk]], weight[rows[chunk]]

    choose = partial(
        DecisionRules.from_batches,
        num_labels=y.shape[1],
        decision=job.settings.params["decision"],
        never_empty=bool(np.diff(job.training.y.indptr)[job.training.rows].all()),
    )
    rows, groups = np.arange(len(y)), data.group_numbers()
    rules = choose(parts(rows))
    rules.precision = PrecisionRules.fit(y, proba, weight, groups)
    rules.unobserved = list(adjustments.unobserved)

    decided = {metric: np.zeros(y.shape, np.int8) for metric in METRICS}
    folds = min(groups.max() + 1, _FEW_FOLDS if y.size > _MANY_CELLS else _FOLDS)
    for fold in range(folds):
        own, others = rows[groups % folds == fold], rows[groups % folds != fold]
        unbiased = choose(parts(others)) if len(others) else rules
        for metric, decisions in decided.items():
            decisions[own] = adjustments.decisions(unbiased.decide(proba[own], metric), proba[own])
    return rules, evaluate(y, proba, decided)
