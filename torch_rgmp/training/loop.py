"""The training loop."""

import math
import sys
import time
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader
from tqdm.auto import tqdm

from torch_rgmp._utils.labels import label_matrix
from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.typing import History, Labels, Numbers, Rows
from torch_rgmp.nn.graph_holder import GraphHolder
from torch_rgmp.training import distributed
from torch_rgmp.training._sources import BatchSource, LoaderSource, RowSource
from torch_rgmp.training._step import Step
from torch_rgmp.training._validation import validate
from torch_rgmp.training.batches import Inputs, inputs_for
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint
from torch_rgmp.training.config import TrainConfig
from torch_rgmp.training.data import Labelled
from torch_rgmp.training.objective import Objective
from torch_rgmp.training.runtime import derive_seed, pick_device, seeded
from torch_rgmp.training.stopping import EarlyStopping
from torch_rgmp.training.threads import sharing_cores

# Settings that may differ when a run resumes.
_FREE = ("max_time", "device", "precision", "compile", "checkpoint", "verbose", "name")


def train(
    model: nn.Module,
    X: Rows | DataLoader[Any],
    y: Labels | DataLoader[Any] | None = None,
    X_val: Rows | DataLoader[Any] | None = None,
    y_val: Labels | None = None,
    *,
    config: TrainConfig | None = None,
    sample_weight: Numbers | None = None,
) -> History:
    """Train `model` in place, and leave it on the training device in evaluation mode.

    Under `torchrun`, call it in every process with the same data: each takes a share of every
    batch, and all end with the same weights. A loader shares itself out, by a `DistributedSampler`;
    only the first process validates, so give it all validation rows.

    Args:
        model: Maps a batch of `X` to logits `[B, L]`. If it has a `step_logits` method that
            returns `[steps, B, L]`, the loss is the mean over those steps.
        X: An array, tensor or sparse matrix; a tuple or mapping of those, passed as positional or
            keyword arguments; a sequence, of PyG `Data` objects for instance; or one `Data`, whose
            nodes are the rows. Or, with no `y`, a `DataLoader` that gives `(*inputs, y)`, mappings
            with `"y"` or `"labels"`, or PyG data with `y`; it sets the batch size.
        y: `[n, L]` of 0, 1 and NaN (missing), dense or sparse; or a list of tags per row. After a
            loader, this may be the validation loader.
        X_val: Validation rows, or a loader of them. Without them there is no early stopping.
        y_val: Their labels.
        config: The settings; by default the paper's.
        sample_weight: One weight per training row.

    Returns:
        One record per epoch: `epoch`, `seconds`, `train_loss`, and the validation measures.

    Raises:
        FloatingPointError: If the loss turns NaN or infinite.

    Examples:
        >>> X = torch.randn(200, 4)
        >>> config = TrainConfig(max_epochs=2, verbose=False)
        >>> len(train(nn.Linear(4, 4), X, X > 0, config=config))
        2
    """
    training: Labelled | DataLoader[Any]
    validation: Labelled | DataLoader[Any] | None = None
    if isinstance(X, DataLoader) or isinstance(X_val, DataLoader):
        if isinstance(y, DataLoader) and X_val is None:  # train(model, loader, val_loader)
            X_val = y
            y = None
        training = _rows_or_loader(X, y, sample_weight, suffix="")
        if X_val is not None:
            validation = _rows_or_loader(X_val, y_val, None, suffix="_val")
    elif y is None:
        raise ValueError("y is missing; only a DataLoader brings its own labels")
    else:
        training, validation = Labelled.pair(X, y, X_val, y_val, sample_weight)
    return Trainer(model, training, validation, config or TrainConfig()).run()


def _rows_or_loader(X: Any, y: Any, weight: Any, suffix: str) -> Labelled | DataLoader[Any]:
    if not isinstance(X, DataLoader):
        labels, _ = label_matrix(y, what=f"y{suffix}")
        return Labelled.checked(X, labels, weight, suffix)
    if y is not None or weight is not None:
        raise ValueError(f"X{suffix} is a DataLoader, which takes no y{suffix} or sample_weight")
    return X


class Trainer:
    """One run of `train`. Each epoch is seeded afresh, so a checkpoint needs no random state."""

    def __init__(
        self,
        model: nn.Module,
        training: Labelled | DataLoader[Any],
        validation: Labelled | DataLoader[Any] | None,
        config: TrainConfig,
        architecture: Any = None,  # options that the weights' shapes do not show, for a checkpoint
    ) -> None:
        self.started = time.monotonic()
        self.config = config
        self.architecture = architecture
        self.device = pick_device(config.device)
        distributed.join(self.device)
        self.model = model.to(self.device)
        self.training = self._training_source(training)
        self.validation = self._validation_source(validation)

        num_labels = self._look_at_a_batch()
        self.objective = Objective(config, num_labels, self.device)
        if self.objective.dims == 0 and _has_uneven_weights(training):
            raise ValueError('sample_weight needs a loss for each row: use reduction="none"')
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.optimizer = self._optimizer()
        self.step = Step(model, self.training, self.objective, self.optimizer, config, self.device)
        self.stopping = EarlyStopping(config.monitored, config.patience)
        self.history: History = []

    def run(self) -> History:
        """Train until the epochs, the patience or the time run out."""
        checkpoint = self._resume()
        with self._progress_bar() as bar, sharing_cores():
            while not self._is_done():
                self.epoch(bar)
                bar.set_postfix(self._latest(), refresh=False)
                if self._time_used() >= 1:  # an epoch cut short is no place to resume from
                    break
                if checkpoint is not None and (self._is_done() or checkpoint.due()):
                    self._save(checkpoint)
            bar.total = bar.n  # so that a run that stopped early shows as complete
            if self._is_verbose() and bar.disable:
                self._print_summary()
        self.stopping.restore(self.model)
        self.model.eval()
        self.model.zero_grad()
        return self.history

    def epoch(self, bar: Any = None) -> dict[str, float]:
        """Train for one epoch, validate, and return the record added to the history."""
        epoch = len(self.history)
        started = time.monotonic()
        train_loss = self._train(epoch, bar)
        _check_finite(train_loss, epoch)
        distributed.share(self.model.buffers())

        scores = {}
        if distributed.rank() == 0:
            scores = self._validate()
        scores = distributed.agree(scores)
        _check_finite(scores.get("loss", 0.0), epoch, "validation loss")
        self.stopping.update(scores, self.model)

        record = {"epoch": epoch + 1, "train_loss": train_loss}
        record |= {f"val_{name}": value for name, value in scores.items()}
        record["seconds"] = time.monotonic() - started
        self.history.append(record)
        return record

    def _train(self, epoch: int, bar: Any) -> float:
        """Take an epoch's steps, and return its mean loss."""
        config = self.config
        totals = self.step.totals.zero_()
        # Elsewhere, looking at each step would stall the device, or stop one process of several.
        checks_each_step = self.device.type == "cpu" and distributed.world_size() == 1
        self.model.train()
        with seeded(derive_seed(config.seed, epoch, distributed.rank()), self.device):
            for step, item in enumerate(self.training.shuffled(config.seed, epoch)):
                time_used = self._time_used()
                if step > 0 and time_used >= 1:
                    break
                rate = config.rate(epoch + self._share_of_epoch(step), time_used)
                self.step(item, rate)
                if checks_each_step:
                    _check_finite(totals[0].item(), epoch)
                if bar is not None:
                    bar.update()
        loss_sum, rows = distributed.average(totals).tolist()
        return loss_sum / rows

    def _validate(self) -> dict[str, float]:
        if self.validation is None:
            return {}
        with seeded(self.config.seed, self.device):  # a loader draws a seed, and may sample
            return validate(self.model, self.validation, self.objective, self.config, self.device)

    def _share_of_epoch(self, step: int) -> float:
        """How far into its epoch the middle of a step lies; a half if the length is not known."""
        if self.training.steps is None:
            return 0.5
        return (step + 0.5) / self.training.steps

    def _time_used(self) -> float:
        """The share of `max_time` that has passed."""
        if self.config.max_time is None:
            return 0.0
        return distributed.agree((time.monotonic() - self.started) / self.config.max_time)

    def _is_done(self) -> bool:
        return len(self.history) >= self.config.max_epochs or self.stopping.exhausted

    # Setting up

    def _training_source(self, data: Labelled | DataLoader[Any]) -> BatchSource:
        if isinstance(data, DataLoader):
            return LoaderSource(data, self.model, self.device)
        if self.config.compile:  # which cannot trace sparse tensors
            inputs = Inputs(data.X, self.device, keep_sparse=False, model=self.model)
        else:
            inputs = inputs_for(self.model, data.X, self.device)
        return RowSource(data, inputs, self.config.batch_size, self.device)

    def _validation_source(self, data: Labelled | DataLoader[Any] | None) -> BatchSource | None:
        if data is None:
            return None
        if isinstance(data, DataLoader):
            return LoaderSource(data, self.model, self.device)
        if isinstance(self.training, RowSource) and data.X is self.training.data.X:
            inputs = self.training.inputs  # one copy on the device serves both
        else:
            inputs = inputs_for(self.model, data.X, self.device)
        return RowSource(data, inputs, self.config.batch_size, self.device)

    def _look_at_a_batch(self) -> int:
        """Give lazy parameters their shapes, and return the number of labels."""
        with seeded(self.config.seed, self.device), torch.no_grad():
            key = next(self.training.in_order(2), None)
            if key is None:
                raise ValueError("the loader gave no batch")
            batch = self.training.load(key)
            if any(map(nn.parameter.is_lazy, self.model.parameters())):
                batch.call(self.model.eval())
        return batch.y.size(1)

    def _optimizer(self) -> torch.optim.Optimizer:
        config = self.config
        decayed = self.parameters
        spared = []
        if config.decoupled:
            decayed = [p for p in self.parameters if p.dim() >= 2]
            spared = [p for p in self.parameters if p.dim() < 2]
        groups: list[dict[str, Any]] = [{"params": decayed}, {"params": spared, "weight_decay": 0}]
        return torch.optim.Adam(
            groups,
            lr=config.learning_rate,
            weight_decay=config.weight_decay,
            decoupled_weight_decay=config.decoupled,
            fused=self.device.type in ("cpu", "cuda"),
        )

    # Checkpoints

    def _resume(self) -> Checkpoint | None:
        """The run's checkpoint, if it is to have one. What that holds already is loaded."""
        if self.config.checkpoint is None:
            return None
        checkpoint = Checkpoint(self.config.checkpoint, self._fingerprint())
        stored = checkpoint.read()
        if stored is not None:
            self.model.load_state_dict(stored["model"])
            self.optimizer.load_state_dict(stored["optimizer"])
            self.stopping.state = stored["stopping"]
            self.history = stored["history"]
        return checkpoint

    def _save(self, checkpoint: Checkpoint) -> None:
        checkpoint.write(
            model=self.model.state_dict(),
            optimizer=self.optimizer.state_dict(),
            stopping=self.stopping.state,
            history=self.history,
        )

    def _fingerprint(self) -> str:
        settings = {name: value for name, value in vars(self.config).items() if name not in _FREE}
        shapes = [tuple(p.shape) for p in self.parameters]
        data = [self.training.identity()]
        if self.validation is not None:
            data.append(self.validation.identity())
        return fingerprint(settings, self.architecture, shapes, _structure(self.model), data)

    # Showing progress

    def _is_verbose(self) -> bool:
        return self.config.verbose and distributed.rank() == 0

    def _progress_bar(self) -> Any:
        steps = self.training.steps or 0
        return tqdm(
            desc=self.config.name,
            total=self.config.max_epochs * steps or None,
            initial=len(self.history) * steps,
            unit="step",
            disable=None if self._is_verbose() else True,  # None: only for a terminal or notebook
        )

    def _latest(self) -> dict[str, float]:
        """The figures that progress shows."""
        record = self.history[-1]
        shown = ("epoch", "train_loss", f"val_{self.config.monitored}")
        return {name: record[name] for name in shown if name in record}

    def _print_summary(self) -> None:
        """One line in place of the bar, for a log file."""
        figures = "".join(f", {name} {value:.4g}" for name, value in self._latest().items())
        seconds = time.monotonic() - self.started
        print(f"{self.config.name}: {seconds:.0f} s{figures}", file=sys.stderr, flush=True)


def _has_uneven_weights(data: Labelled | DataLoader[Any]) -> bool:
    return isinstance(data, Labelled) and data.weight[data.rows].std() > 0


def _structure(model: nn.Module) -> list[Any]:
    """The model's graphs, and any other tables of integers that it holds; each once."""
    tables: dict[int, Any] = {}
    for module in model.modules():
        found = [buffer for buffer in module.buffers(recurse=False) if buffer.dim()]
        if isinstance(module, GraphHolder):
            found += module.identity()
        tables |= {id(table): table for table in found if not table.is_floating_point()}
    return list(tables.values())


def _check_finite(loss: float, epoch: int, what: str = "loss") -> None:
    if math.isfinite(loss):
        return
    fault = "NaN" if math.isnan(loss) else "infinite"
    raise FloatingPointError(
        f"the {what} turned {fault} in epoch {epoch + 1}: "
        f"lower {argument('learning_rate')}, and look for NaN, infinite or huge values in the "
        "features, or for missing labels if the loss is your own"
    )
