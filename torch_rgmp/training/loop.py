"""The training loop."""

import dataclasses
import math
import time
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from tqdm.auto import tqdm

from torch_rgmp.metrics.sweep import Sweep
from torch_rgmp.training import distributed
from torch_rgmp.training.batches import Inputs, in_batches, inputs_for, taker
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint
from torch_rgmp.training.config import TrainConfig
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.objective import Objective
from torch_rgmp.training.predict import logit_batches
from torch_rgmp.training.reveal import reveal
from torch_rgmp.training.runtime import autocast, derive_seed, pick_device, seeded
from torch_rgmp.training.stopping import EarlyStopping

History = list[dict[str, float]]

# Settings that may differ when a run resumes.
_FREE = ("max_time", "device", "precision", "compile", "checkpoint", "verbose", "name")


def train(
    model: nn.Module,
    X: Any,
    y: Any,
    X_val: Any = None,
    y_val: Any = None,
    *,
    config: TrainConfig | None = None,
    sample_weight: Any = None,
) -> History:
    """Train `model` in place, and leave it on the training device in evaluation mode.

    Under `torchrun`, call it in every process with the same data: each takes a share of every
    batch, and all end with the same weights.

    Args:
        model: Maps a batch of `X` to logits `[B, L]`. If it has a `step_logits` method that
            returns `[steps, B, L]`, the loss is the mean over those steps.
        X: An array, tensor or sparse matrix; a tuple or mapping of those, passed as positional or
            keyword arguments; or a sequence, of PyG `Data` objects for instance.
        y: `[n, L]` of 0, 1 and NaN (missing), dense or sparse; or a list of tags per row.
        X_val: Validation rows. Without them there is no early stopping.
        y_val: Their labels.
        config: The settings; by default the paper's.
        sample_weight: One weight per training row.

    Returns:
        One record per epoch: `epoch`, `seconds`, `train_loss`, and the validation measures.

    Raises:
        FloatingPointError: If the loss turns NaN or infinite.
    """
    training, validation, _ = Labelled.pair(X, y, X_val, y_val, sample_weight)
    return Trainer(model, training, validation, config or TrainConfig()).run()


class Trainer:
    """One run of `train`. Each epoch is seeded afresh, so a checkpoint needs no random state."""

    def __init__(
        self,
        model: nn.Module,
        training: Labelled,
        validation: Labelled | None,
        config: TrainConfig,
        architecture: Any = None,  # options that the weights' shapes do not show, for a checkpoint
    ) -> None:
        self.architecture = architecture
        self.started = time.monotonic()
        self.device = device = pick_device(config.device)
        distributed.join(device)
        self.model, self.config = model.to(device), config
        self.training, self.validation = training, validation
        self.objective = Objective(config, training.y.shape[1], device)
        self.take_y, self.take_weight = taker(training.y, device), taker(training.weight, device)
        self.forward: Any = getattr(model, "step_logits", model)
        self.inputs = self.val_inputs = inputs_for(model, training.X, device)
        if validation is not None and validation.X is not training.X:
            self.val_inputs = inputs_for(model, validation.X, device)
        if any(map(nn.parameter.is_lazy, model.parameters())):
            with seeded(config.seed, device), torch.no_grad():
                self.inputs.call(model.eval(), training.rows[:2])
        if config.compile:  # which cannot trace sparse tensors
            self.inputs = Inputs(training.X, device, keep_sparse=False)
            mode = "reduce-overhead" if device.type == "cuda" else None
            self.forward = torch.compile(self.forward, mode=mode, dynamic=False)
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        distributed.share([*model.parameters(), *model.buffers()])
        self.optimizer = self._optimizer()
        self.stopping = EarlyStopping(config.monitor, config.patience)
        self.history: History = []

    def _optimizer(self) -> torch.optim.Optimizer:
        config = self.config
        spared = [p for p in self.parameters if config.decoupled and p.dim() < 2]
        decayed = [p for p in self.parameters if not config.decoupled or p.dim() >= 2]
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": spared, "weight_decay": 0}]
        return torch.optim.Adam(
            groups,
            lr=config.learning_rate,
            weight_decay=config.weight_decay,
            decoupled_weight_decay=config.decoupled,
            fused=self.device.type in ("cpu", "cuda"),
        )

    def run(self) -> History:
        """Train until the epochs, the patience or the time run out."""
        config, checkpoint = self.config, self._resume()
        steps = len(in_batches(self.training.rows, config.batch_size))
        with tqdm(
            desc=config.name,
            total=config.max_epochs * steps,
            initial=len(self.history) * steps,
            unit="step",
            disable=not config.verbose or distributed.rank() > 0,
        ) as bar:
            while len(self.history) < config.max_epochs and not self.stopping.exhausted:
                record = self.epoch(bar)
                shown = ("epoch", "train_loss", f"val_{config.monitor}")
                bar.set_postfix({key: record[key] for key in shown if key in record}, refresh=False)
                if self._time_used() >= 1:  # an epoch cut short is no place to resume from
                    break
                last = len(self.history) == config.max_epochs or self.stopping.exhausted
                if checkpoint is not None and (last or checkpoint.due()):
                    checkpoint.write(
                        model=self.model.state_dict(),
                        optimizer=self.optimizer.state_dict(),
                        stopping=self.stopping.state,
                        history=self.history,
                    )
            bar.total = bar.n
        self.stopping.restore(self.model)
        self.model.eval().zero_grad()
        return self.history

    def _resume(self) -> Checkpoint | None:
        if self.config.checkpoint is None:
            return None
        settings = {k: v for k, v in dataclasses.asdict(self.config).items() if k not in _FREE}
        shapes = [tuple(p.shape) for p in self.parameters]
        data = [vars(part) for part in (self.training, self.validation) if part is not None]
        edges = [v for v in self.model.buffers() if v.dim() and not v.is_floating_point()]
        run = fingerprint(settings, self.architecture, shapes, edges, data)
        checkpoint = Checkpoint(self.config.checkpoint, run)
        if (stored := checkpoint.read()) is not None:
            self.model.load_state_dict(stored["model"])
            self.optimizer.load_state_dict(stored["optimizer"])
            self.stopping.state, self.history = stored["stopping"], stored["history"]
        return checkpoint

    def _time_used(self) -> float:
        if self.config.max_time is None:
            return 0.0
        return distributed.agree((time.monotonic() - self.started) / self.config.max_time)

    def epoch(self, bar: Any = None) -> dict[str, float]:
        """Train for one epoch, validate, and return the record added to the history."""
        config, epoch, started = self.config, len(self.history), time.monotonic()
        order = np.random.default_rng([config.seed, epoch]).permutation(self.training.rows)
        batches = in_batches(order, config.batch_size)
        total, seen = torch.zeros((), device=self.device), 0
        self.model.train()
        with seeded(derive_seed(config.seed, epoch, distributed.rank()), self.device):
            for step, rows in enumerate(batches):
                time_used = self._time_used()
                if step and time_used >= 1:
                    break
                for group in self.optimizer.param_groups:
                    group["lr"] = config.rate(epoch + (step + 0.5) / len(batches), time_used)
                total += self._step(rows) * len(rows)
                seen += len(rows)
                if self.device.type == "cpu":  # elsewhere, looking would stall the device
                    _check_finite(total.item(), epoch)
                if bar is not None:
                    bar.update()
        record = {"epoch": epoch + 1, "train_loss": _check_finite(total.item() / seen, epoch)}
        distributed.share(self.model.buffers())
        scores = distributed.agree(self._validate() if distributed.rank() == 0 else {})
        _check_finite(scores.get("loss", 0.0), epoch, "validation loss")
        self.stopping.update(scores, self.model)
        record |= {f"val_{name}": value for name, value in scores.items()}
        self.history.append(record | {"seconds": time.monotonic() - started})
        return self.history[-1]

    @torch.enable_grad()
    def _step(self, rows: np.ndarray) -> Tensor:
        mine = rows[distributed.rank() :: distributed.world_size()]
        self.optimizer.zero_grad()
        loss = torch.zeros((), device=self.device)
        if len(mine):
            y = self.take_y(mine)
            known = reveal(y, self.config.reveal) if self.config.reveal else None
            with autocast(self.config.precision, self.device):
                logits = self.inputs.call(self.forward, mine, known=known)
            loss = (self.objective(logits, y, known) * self.take_weight(mine)).sum() / len(rows)
            loss.backward()
        loss = distributed.sum_gradients(self.parameters, loss.detach())
        self.optimizer.step()
        return loss

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        data, with_metrics = self.validation, self.config.monitor != "loss"
        sweep, loss, hits = Sweep(data.y.shape[1] * with_metrics), 0.0, 0.0
        size = max(self.config.batch_size, 128)
        for rows, logits in logit_batches(self.model, self.val_inputs, data.rows, size):
            y, weight = data.y[rows].toarray(), data.weight[rows]
            losses = self.objective(logits, torch.from_numpy(y).to(self.device))
            loss += float(losses.cpu().numpy() @ weight)
            if with_metrics:
                proba = logits.sigmoid().cpu().numpy()
                sweep.update(y, proba, weight)
                best = np.where(np.isnan(y), -1, proba).argmax(1)
                hits += float((y[np.arange(len(y)), best] == 1) @ weight)
        total = float(data.weight[data.rows].sum())
        scores = {"loss": loss / total}
        if with_metrics:
            scores |= {name: float(curve.max()) for name, curve in sweep.curves().items()}
            scores["precision_at_1"] = hits / total
        return scores


def _check_finite(loss: float, epoch: int, what: str = "loss") -> float:
    if not math.isfinite(loss):
        raise FloatingPointError(
            f"the {what} turned {'NaN' if math.isnan(loss) else 'infinite'} in epoch {epoch + 1}: "
            "lower learning_rate, and look for NaN, infinite or huge values in the features"
        )
    return loss
