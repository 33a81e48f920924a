"""Each cell's probability given its row's features and other tags, never its own value."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp.analysis._context import LOGIT_SCALE, Context
from torch_rgmp.analysis._suspects import MISSING, WRONG
from torch_rgmp.training import TrainConfig, train
from torch_rgmp.training.runtime import seeded

_FOLDS = 5
_CELLS = 150_000  # to learn from; the unlikely absent ones are sampled thinly
_LEAST_INTEREST = 0.01  # a cell is drawn by its value plus its probability plus this
_HIDDEN = 32
_STEPS = 400
_MAX_EPOCHS = 30
_TRAINING = TrainConfig(
    batch_size=512,
    learning_rate=1e-2,
    weight_decay=0.1,
    decoupled=True,
    schedule="one_cycle",
    device="cpu",
    verbose=False,
)


class _Sample(NamedTuple):
    """The cells that were drawn from one fold."""

    evidence: Tensor  # [N, F]
    y: Tensor  # [N]
    chance: Tensor  # [N], of being drawn


class _Judge(nn.Module):
    """Corrects the mean of a cell's scores by its evidence. All labels share it.

    It is trained on labels with mistakes. They get rates of their own, or else it would learn a
    floor and a ceiling, at which it could no longer tell unlikely cells apart.
    """

    def __init__(self, width: int, num_scores: int, rate: Tensor) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, _HIDDEN)
        self.out = nn.Linear(_HIDDEN, 1)
        self.direct = nn.Linear(width, 1, bias=False)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        nn.init.zeros_(self.direct.weight)
        self.num_scores = num_scores
        self.slips = nn.Parameter(torch.tensor([MISSING, WRONG * rate]).logit(eps=1e-6))

    def deserved(self, evidence: Tensor) -> Tensor:
        """The logit that the row should have the label."""
        start = LOGIT_SCALE * evidence[..., : self.num_scores].mean(-1, keepdim=True)
        return start + self.direct(evidence) + self.out(nn.functional.silu(self.hidden(evidence)))

    def forward(self, evidence: Tensor) -> Tensor:
        """The logit that it was given the label."""
        missing, wrong = self.slips.sigmoid()
        proba = self.deserved(evidence).sigmoid()
        return (proba * (1 - missing) + (1 - proba) * wrong).logit(eps=1e-7)


def cell_logits(y: Tensor, scores: Tensor, groups: Tensor, seed: int) -> Tensor:
    """`[n, L]` from the labels, with NaN where missing, and held-out `scores [n, L, C]`.

    `groups` numbers the rows' groups in random order.
    """
    proba = scores.mean(-1).sigmoid()
    fold_of_row = groups % _FOLDS
    folds = [fold_of_row == index for index in fold_of_row.unique()]
    interest = (y + proba + _LEAST_INTEREST).nan_to_num()
    chance = (interest * _CELLS / interest.sum()).clamp(max=1)
    tickets = np.random.default_rng(seed).random(y.shape, np.float32)
    drawn = torch.from_numpy(tickets) < chance
    evidence = [_evidence(y, scores, proba, fold) for fold in folds]

    samples = []
    for fold, of_fold in zip(folds, evidence, strict=True):
        cells = drawn[fold]
        samples.append(_Sample(of_fold[cells], y[fold][cells], chance[fold][cells]))

    logits = torch.empty_like(y)
    for index, fold in enumerate(folds):
        others = samples[:index] + samples[index + 1 :]
        judge = _trained_judge(others, scores.size(-1), y.nanmean(), seed)
        with torch.no_grad():
            found = [judge.deserved(rows.float())[..., 0] for rows in evidence[index].split(64)]
        logits[fold] = torch.cat(found)
    return logits


def _trained_judge(samples: list[_Sample], num_scores: int, rate: Tensor, seed: int) -> _Judge:
    X = torch.cat([sample.evidence for sample in samples]).float()
    y = torch.cat([sample.y for sample in samples])
    chance = torch.cat([sample.chance for sample in samples])
    with seeded(seed, torch.device("cpu")):
        judge = _Judge(X.size(1), num_scores, rate)
    epochs = np.clip(round(_STEPS * _TRAINING.batch_size / max(1, len(X))), 1, _MAX_EPOCHS)
    config = replace(_TRAINING, max_epochs=int(epochs), seed=seed)
    train(judge, X, y[:, None], config=config, sample_weight=1 / chance)
    return judge


def _evidence(y: Tensor, scores: Tensor, proba: Tensor, fold: Tensor) -> Tensor:
    """`[rows in fold, L, F]`, by how labels go together in the other rows.

    It is in half precision, since it has some twenty numbers a cell.
    """
    context = Context(y[~fold], proba[~fold])
    y = y[fold]
    scores = scores[fold]
    chunks = row_chunks(len(y), _FOLDS * y.size(1))
    return torch.cat([context.evidence(y[rows], scores[rows]).half() for rows in chunks])
