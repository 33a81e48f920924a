"""Each cell's probability given its row's features and other tags, never its own value."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp.analysis._context import LOGIT_SCALE, Context
from torch_rgmp.training import TrainConfig, train
from torch_rgmp.training.runtime import seeded

#: The share of true tags that is assumed to be left out, and that of given tags that is wrong.
MISSING, WRONG = 0.1, 0.05
_FOLDS = 5
_CELLS = 150_000  # to learn from; the unlikely absent ones are sampled thinly
_LEAST_INTEREST = 0.01  # a cell is drawn by its value plus its probability plus this
_HIDDEN, _STEPS, _MAX_EPOCHS = 32, 400, 30
_TRAINING = TrainConfig(
    batch_size=512,
    learning_rate=1e-2,
    weight_decay=0.1,
    decoupled=True,
    schedule="one_cycle",
    device="cpu",
    verbose=False,
)


class _Judge(nn.Module):
    """Corrects the mean of a cell's scores by its evidence. All labels share it.

    It is trained on labels with mistakes. They get rates of their own, or else it would learn a
    floor and a ceiling, at which it could no longer tell unlikely cells apart.
    """

    def __init__(self, width: int, num_scores: int, rate: Tensor) -> None:
        super().__init__()
        self.hidden, self.out = nn.Linear(width, _HIDDEN), nn.Linear(_HIDDEN, 1)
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
    proba, fold = scores.mean(-1).sigmoid(), groups % _FOLDS
    folds = [fold == index for index in fold.unique()]
    interest = (y + proba + _LEAST_INTEREST).nan_to_num()
    chance = (interest * _CELLS / interest.sum()).clamp(max=1)
    drawn = torch.from_numpy(np.random.default_rng(seed).random(y.shape, np.float32)) < chance

    evidence = []  # in half precision, since it has some twenty numbers a cell
    for own in folds:
        context, labels, own_scores = Context(y[~own], proba[~own]), y[own], scores[own]
        chunks = row_chunks(len(labels), _FOLDS * y.size(1))
        parts = [context.evidence(labels[rows], own_scores[rows]).half() for rows in chunks]
        evidence.append(torch.cat(parts))

    logits = torch.empty_like(y)
    for index, own in enumerate(folds):
        rest = [(other, rows) for other, rows in enumerate(folds) if other != index]
        X = torch.cat([evidence[other][drawn[rows]] for other, rows in rest]).float()
        true, odds = (torch.cat([p[rows][drawn[rows]] for _, rows in rest]) for p in (y, chance))
        with seeded(seed, torch.device("cpu")):
            judge = _Judge(X.size(1), scores.size(-1), y.nanmean())
        epochs = np.clip(round(_STEPS * _TRAINING.batch_size / max(1, len(X))), 1, _MAX_EPOCHS)
        config = replace(_TRAINING, max_epochs=int(epochs), seed=seed)
        train(judge, X, true[:, None], config=config, sample_weight=1 / odds)
        with torch.no_grad():
            found = [judge.deserved(row.float())[..., 0] for row in evidence[index].split(64)]
        logits[own] = torch.cat(found)
    return logits
