"""The settings of one training run."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from torch_rgmp._utils.checks import check_choice, check_count, check_number
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.typing import Device, Monitor, Numbers
from torch_rgmp.metrics import METRICS
from torch_rgmp.metrics.ranking import ranking_metric
from torch_rgmp.nn.losses import LOSSES

_RESTART_EPOCHS = 10
_WARM_UP = 0.1  # the share of a one-cycle run in which the rate rises


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """Settings for `train`. The defaults are the RGMP paper's recipe.

    Attributes:
        max_epochs: The most passes over the training rows.
        batch_size: Rows per update, over all processes together.
        learning_rate: Adam's peak rate.
        weight_decay: The L2 penalty, added to the gradient.
        decoupled: Whether to decay the weight matrices directly instead, as AdamW does.
        schedule: `"restarts"` (cosine annealing, restarted every 10 epochs), `"one_cycle"`
            (warm up, then anneal to 0 by `max_epochs` or `max_time`) or `"constant"`.
        patience: Stop when `monitor` has not improved by 0.01% in this many epochs, and go back to
            the best epoch. With `None`, run on and keep the last.
        monitor: What picks the best epoch: `"loss"`; one of `metrics.METRICS` at its best
            threshold, where, as in the paper, a gain in any of them renews the patience; a
            ranking metric by its name in `metrics.make_scorer`, such as `"roc_auc"`; or a function
            of `(y_true, proba)` arrays, higher being better. The last two ignore row weights.
        loss: `"bce"`, `"asl"`, or your own function of `(logits, target)`, both `[B, L]`. Losses
            per cell are summed over the observed labels and averaged over rows. A loss that
            returns `[B]` or one number gets NaN for a missing label, and must deal with it.
        pos_weight: A factor on the loss of positive cells: a number, or one per label.
        reveal: The share of rows in which some labels are passed to the model as `known`.
        max_time: Seconds after which to stop, with the best model so far.
        device: Where to train; by default CUDA if there is one.
        precision: `"float32"`, `"bfloat16"` (mixed), or `"auto"`: mixed on CUDA devices that
            support it.
        compile: Whether to use `torch.compile`. On one CUDA device that holds the data, the whole
            step then becomes a CUDA graph, and the model's Python runs only in the first steps.
        checkpoint: A file to resume from if it exists. It is written after each epoch, or less
            often if writing would take more than a twentieth of the time.
        seed: Seeds the order of rows, dropout and revealing. The global generators are restored.
        verbose: Whether to show a progress bar on stderr.
        name: The progress bar's title.
    """

    max_epochs: int = 50
    batch_size: int = 128
    learning_rate: float = 5e-4
    weight_decay: float = 1e-5
    decoupled: bool = False
    schedule: str = "restarts"
    patience: int | None = 5
    monitor: Monitor = "example_f1"
    loss: str | Callable[[Tensor, Tensor], Tensor] = "bce"
    pos_weight: Numbers | None = None
    reveal: float = 0.0
    max_time: float | None = None
    device: Device = None
    precision: str = "auto"
    compile: bool = False
    checkpoint: str | os.PathLike[str] | None = None
    seed: int = 0
    verbose: bool = True
    name: str = "training"

    def __post_init__(self) -> None:
        check_count("max_epochs", self.max_epochs)
        check_count("batch_size", self.batch_size)
        check_number("learning_rate", self.learning_rate)
        check_number("weight_decay", self.weight_decay, zero=True)
        check_choice("schedule", self.schedule, ("restarts", "one_cycle", "constant"))
        if not callable(self.monitor) and self.monitor not in ("loss", *METRICS):
            ranking_metric(self.monitor, "monitor", ("loss", *METRICS))
        if not callable(self.loss):
            check_choice("loss", self.loss, LOSSES)
        check_number("reveal", self.reveal, below=1, zero=True)
        check_choice("precision", self.precision, ("auto", "float32", "bfloat16"))
        check_count("seed", self.seed, least=0)
        if self.patience is not None:
            check_count("patience", self.patience)
        if self.max_time is not None:
            check_number("max_time", self.max_time)
        if self.pos_weight is not None:
            for value in np.ravel(from_tensor(self.pos_weight)).tolist():
                check_number("pos_weight", value)

    @property
    def monitored(self) -> str:
        """The name of `monitor` in the history, after `val_`; `"score"` for a function."""
        return "score" if callable(self.monitor) else self.monitor

    def rate(self, epochs: float, time_used: float) -> float:
        """The learning rate after `epochs` epochs and the share `time_used` of `max_time`."""
        if self.schedule == "constant":
            return self.learning_rate
        # The phase runs along half a cosine: 0 gives the full rate, and 1 gives none.
        if self.schedule == "restarts":
            phase = epochs % _RESTART_EPOCHS / _RESTART_EPOCHS
        else:
            done = min(1.0, max(epochs / self.max_epochs, time_used))
            if done < _WARM_UP:
                phase = 1 - done / _WARM_UP
            else:
                phase = (done - _WARM_UP) / (1 - _WARM_UP)
        return self.learning_rate * (1 + math.cos(math.pi * phase)) / 2
