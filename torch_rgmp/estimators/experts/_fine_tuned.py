"""A pretrained text encoder, trained further on the labels."""

import copy
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.labels import label_rates
from torch_rgmp.estimators.experts._base import Expert, Fitted, Shape, Task
from torch_rgmp.features import TokenView, token_states, transformers

_BATCH = 32
_STEPS = 600  # to aim for, within the limits on epochs
_LEAST_EPOCHS = 2
_MOST_EPOCHS = 20
# The rate falls as the encoder's width squared, to the usual 5e-5 at 768.
_RATE = 2e-4
_RATE_WIDTH = 384
_MOST_RATE = 3e-3
_READOUT_RATE = 1e-2  # it starts from nothing; a gain on its input gives it this rate
_HELD_OUT = 0.2
_MOST_HELD_OUT = 5000
# The second stage has these fractions of the first one's steps and rate.
_LAST_STEPS = 0.25
_LAST_RATE = 0.5
_TIME = 0.65  # of what is left, for each stage
_CHUNK = 16  # on CPU, this many rows of about one length are padded together
_OPERATIONS_PER_ROW = 1e10


class FineTunedExpert(Expert):
    """Scores `[B, L, 1]` from the mean of a text's token states.

    One model is all that time allows. It scores a fifth of the rows, and then learns those too.
    """

    name = "fine_tuned"
    views = ("tokens",)
    required = True
    stages = ("encoder", "encoder with all rows")

    def __init__(self, encoder: Any, num_labels: int, gain: float) -> None:
        super().__init__()
        self.options = {"config": encoder.config.to_dict(), "num_labels": num_labels, "gain": gain}
        self.encoder = encoder
        self.out = nn.Linear(encoder.config.hidden_size, num_labels)
        nn.init.zeros_(self.out.weight)
        encoder.get_input_embeddings().requires_grad_(False)  # half of the weights, seldom touched
        if getattr(encoder, "pooler", None) is not None:
            encoder.pooler.requires_grad_(False)  # it is not used

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        # An implementation can be named as a repository, whose code would then be fetched.
        stored = options["config"]
        config = {name: stored[name] for name in stored if "implementation" not in name}
        library = transformers()
        encoder = library.AutoModel.from_config(
            library.AutoConfig.for_model(**config), trust_remote_code=False
        )
        return cls(encoder.float(), options["num_labels"], options["gain"])

    def forward(self, x: Tensor) -> Tensor:
        lengths, order = (x > 0).sum(1).sort()
        chunk = _CHUNK if x.is_cpu else len(x)
        means = []
        for rows, chunk_lengths in zip(order.split(chunk), lengths.split(chunk), strict=True):
            longest = max(1, int(chunk_lengths[-1]))
            states, is_token = token_states(self.encoder, x[rows, :longest].long())
            means.append((states * is_token).sum(1) / is_token.sum(1).clamp(min=1))
        pooled = torch.cat(means)[order.argsort()]
        return self.out(pooled * self.options["gain"])[..., None]

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        return True

    @classmethod
    def cost(cls, shape: Shape) -> float:
        return _epochs(shape.rows) * shape.rows * _OPERATIONS_PER_ROW

    @classmethod
    def scorable_rows(cls, shape: Shape) -> int:
        return max(1, min(_MOST_HELD_OUT, int(_HELD_OUT * shape.rows)))

    @classmethod
    def fit(cls, task: Task) -> Fitted:
        assert isinstance(task.view, TokenView)
        job = task.job
        training = task.data.training
        cuts = task.cuts
        held, rest = np.split(task.order, [cuts[np.searchsorted(cuts, task.scored)]])
        if not len(rest):
            raise ValueError("fine-tuning needs at least two rows that are not copies")
        encoder = copy.deepcopy(task.view.encoder.model).cpu()
        rate = min(_MOST_RATE, _RATE * (_RATE_WIDTH / encoder.config.hidden_size) ** 2)
        expert = cls(encoder, task.shape.labels, _READOUT_RATE / rate)
        expert.out.bias.data.copy_(torch.from_numpy(label_rates(training.y[rest])).logit())
        model = nn.Sequential(expert, nn.Flatten())
        epochs = job.epochs(_epochs(len(rest)))
        config = replace(
            job.config,
            max_epochs=epochs,
            batch_size=_BATCH,
            learning_rate=rate,
            weight_decay=0.01,
            reveal=0.0,
            compile=False,  # shapes follow the texts' lengths
        )
        first = task.stage(cls.stages[0], cls.revision)
        history = job.train(first, model, training.subset(rest), None, config, time_fraction=_TIME)
        scores = job.outputs(model, training.subset(held))[: task.scored, :, None]

        # The rows that were held out come first, so even a short last stage has them all.
        seen = round(_LAST_STEPS * epochs * len(rest))
        config = replace(
            config,
            max_epochs=math.ceil(seen / len(task.order)),
            learning_rate=_LAST_RATE * config.learning_rate,
        )
        again = training.subset(task.order[: max(seen, len(held))])
        last = task.stage(cls.stages[1], cls.revision)
        history += job.train(last, model, again, None, config, time_fraction=_TIME)
        return Fitted(expert, scores, history)


def _epochs(rows: int) -> int:
    return int(np.clip(round(_STEPS * _BATCH / rows), _LEAST_EPOCHS, _MOST_EPOCHS))
