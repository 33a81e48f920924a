"""The audit of every cell, by the default recipe's experts."""

import math
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from torch_rgmp.analysis._context import Context
from torch_rgmp.analysis._second_opinion import cell_logits
from torch_rgmp.analysis._suspects import (
    TELLING_LIFT,
    Clue,
    in_words,
    most_suspect,
    most_suspect_of,
    suspicion,
)
from torch_rgmp.estimators.experts import fit_experts
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS, Job


def expert_suspects(job: Job, limit: int | None) -> pd.DataFrame:
    """The `limit` most suspect cells, with the columns of `most_suspect` and their reasons.

    Rows whose scores are too many to keep at once are audited in random parts, each by itself.
    """
    training = job.data.training.shuffled(job.config.seed)
    most_rows = max(1, MAX_SCORED_CELLS // job.data.num_labels)
    if len(training.rows) <= most_rows:
        return _of_a_part(job, limit)

    found = []
    parts = np.array_split(training.rows, math.ceil(len(training.rows) / most_rows))
    for number, rows in enumerate(parts):
        job.report(f"part {number + 1} of {len(parts)}")
        seconds = job.seconds_left(1 / (len(parts) - number))
        deadline = None if seconds is None else time.monotonic() + seconds
        part = replace(job, folder=None, deadline=deadline).with_training(training.subset(rows))
        found.append(_of_a_part(part, limit))
    return most_suspect_of(found, limit)


def _of_a_part(job: Job, limit: int | None) -> pd.DataFrame:
    fitted = fit_experts(job, every_row=True)
    if len(fitted.rows) < len(job.data.training.rows):  # a checkpoint of `fit` has only a sample
        fitted = fit_experts(replace(job, folder=None), every_row=True)

    job.report("weighing each row's other tags")
    scored = job.data.training.subset(fitted.rows)
    y = torch.from_numpy(scored.y[scored.rows].toarray())
    groups = torch.from_numpy(scored.group_numbers())
    logits = cell_logits(y, fitted.scores, groups, job.config.seed)
    odds = suspicion(y, logits, float(y.nanmean())).numpy()
    cells = most_suspect(odds, y.numpy(), np.arange(len(y)), np.arange(y.size(1)), limit)

    places = cells["row"].to_numpy()
    reasons = _Reasons(Context(y, fitted.scores.mean(-1).sigmoid()), y, job.data.label_names)
    because = reasons.of(places, cells["label"].to_numpy())
    return cells.assign(row=fitted.rows[places], because=because)


class _Reasons:
    """Puts into words which of a row's tags, present or absent, bear on a label."""

    def __init__(self, context: Context, y: Tensor, names: list[str]) -> None:
        self.y = y.numpy()
        self.clues: list[list[Clue]] = [[] for _ in names]
        lifts = torch.stack([context.lift_without, context.lift]).numpy()
        shares = torch.stack([context.share_without, context.share]).numpy()
        cells = np.argwhere(np.abs(lifts) >= TELLING_LIFT)
        order = np.lexsort((-np.abs(lifts[*cells.T]), -cells[:, 0]))  # present tags come first
        for is_present, tag, label in cells[order].tolist():
            name = names[tag] if is_present else f"no {names[tag]}"
            text = f"{name} ({shares[is_present, tag, label]:.0%})"
            speaks_for = lifts[is_present, tag, label] > 0
            self.clues[label].append(Clue(tag, is_present, speaks_for, text))

    def of(self, rows: np.ndarray, labels: np.ndarray) -> list[str]:
        """The reasons for each cell."""
        reasons = [""] * len(rows)
        for label, places in pd.Series(labels).groupby(labels).indices.items():
            clues = self.clues[label]
            tags = [clue.tag for clue in clues]
            holds = self.y[rows[places]][:, tags] == [clue.is_present for clue in clues]
            for place, holds_in_row in zip(places, holds, strict=True):
                reasons[place] = in_words([clues[i] for i in np.flatnonzero(holds_in_row)])
        return reasons
