"""One update: loading, the loss, its gradients and Adam; compiled and captured if asked."""

import types
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from torch_rgmp.training import distributed
from torch_rgmp.training._sources import BatchSource, Item, Loaded
from torch_rgmp.training.config import TrainConfig
from torch_rgmp.training.objective import Objective
from torch_rgmp.training.reveal import reveal
from torch_rgmp.training.runtime import autocast

_WARM_UP_STEPS = 3  # to compile, tune and give Adam its state, none of which may be captured


def _weighted_loss(forward: Any, objective: Objective, revealed: float, batch: Loaded) -> Tensor:
    known = reveal(batch.y, revealed) if revealed else None
    logits = batch.call(forward, known=known)
    with torch.autocast(batch.y.device.type, enabled=False):
        return (objective(logits, batch.y, known) * batch.weight).sum()


def _compiled(**options: Any) -> Callable[..., Tensor]:
    # Dynamo allows a function's code only a few versions, so each run compiles a copy of its own.
    code = _weighted_loss.__code__.replace()
    return torch.compile(types.FunctionType(code, globals()), **options)


class _Loss(nn.Module):
    """A batch's weighted sum of losses, as a module for `DistributedDataParallel` to wrap.

    Attributes:
        whole: Whether the compiler took all of it, so that no Python runs between its kernels.
    """

    def __init__(
        self, model: nn.Module, objective: Objective, config: TrainConfig, fixed_shapes: bool
    ) -> None:
        super().__init__()
        self.model = model
        self.objective = objective
        self.revealed = config.reveal
        self.dynamic = False if fixed_shapes else None  # `None` leaves it to torch
        self.whole = config.compile
        self.compiled = None
        if config.compile:
            self.compiled = _compiled(fullgraph=fixed_shapes, dynamic=self.dynamic)

    def forward(self, batch: Loaded, usual_size: bool) -> Tensor:
        forward = getattr(self.model, "step_logits", self.model)
        args = (forward, self.objective, self.revealed, batch)
        if self.compiled is None or not usual_size:  # one short batch does not repay compiling
            return _weighted_loss(*args)
        try:
            return self.compiled(*args)
        except torch._dynamo.exc.TorchDynamoException:
            if not self.whole:
                raise
        # The model does not compile as one graph, so from now on it may have breaks.
        self.whole = False
        self.compiled = _compiled(dynamic=self.dynamic)
        return self.compiled(*args)


class Step:
    """Updates the model from one batch, without waiting for the device.

    With `compile` on one CUDA device that holds the data, all of it becomes one CUDA graph, and the
    host only copies in the rows' numbers and the learning rate.

    Attributes:
        totals: The loss summed over rows, and their number, since it was last zeroed.
    """

    def __init__(
        self,
        model: nn.Module,
        source: BatchSource,
        objective: Objective,
        optimizer: torch.optim.Optimizer,
        config: TrainConfig,
        device: torch.device,
    ) -> None:
        self.source = source
        self.optimizer = optimizer
        self.config = config
        self.device = device
        self.loss = _Loss(model, objective, config, source.fixed_shapes)
        self.parallel = distributed.in_parallel(self.loss)
        self.totals = torch.zeros(2, device=device)
        self.first_size: int | None = None  # of the first batch, if the shapes are fixed

        self.capturing = config.compile and source.on_device and distributed.world_size() == 1
        self.warm_steps = 0
        self.stream = torch.cuda.Stream(device) if self.capturing else None
        self.graph: torch.cuda.CUDAGraph | None = None
        self.rate = torch.zeros((), device=device)  # where the graph reads the learning rate

    def __call__(self, item: Item, rate: float) -> None:
        if self.source.fixed_shapes and self.first_size is None:
            self.first_size = len(item.key)
        usual_size = self.first_size is None or len(item.key) == self.first_size
        self._set_rate(rate)
        if not self.capturing or not usual_size:
            self._update(item, usual_size)
            return
        with torch.cuda.device(self.device):
            if self.warm_steps < _WARM_UP_STEPS:
                self._warm_up(item)
                return
            if self.graph is None:
                self.graph = self._capture(item)
            self.rows.copy_(item.key)
            self.graph.replay()

    def _set_rate(self, rate: float) -> None:
        if self.capturing:
            self.rate.fill_(rate)
        for group in self.optimizer.param_groups:
            group["lr"] = self.rate if self.capturing else rate

    @torch.enable_grad()
    def _update(self, item: Item, usual_size: bool = True) -> None:
        self.optimizer.zero_grad()
        batch = self.source.load(item.key)
        with autocast(self.config.precision, self.device):
            total = self.parallel(batch, usual_size)
        if item.factor is None:
            count = batch.weight.sum()
            loss = total / count.clamp(min=1)
        else:
            count = total.new_full((), len(batch.y) if item.factor else 0)
            loss = total * item.factor
        loss.backward()
        self.optimizer.step()
        self.totals += torch.stack([total.detach() * (count > 0), count])

    def _warm_up(self, item: Item) -> None:
        """A real step on the stream of the capture. The last one checks that it can be captured."""
        self.warm_steps += 1
        stream: Any = self.stream
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            if self.warm_steps < _WARM_UP_STEPS:
                self._update(item)
            elif _waits_for_device(lambda: self._update(item)) or not self.loss.whole:
                self.capturing = False
                warnings.warn(
                    "compile=True cannot make a CUDA graph of this model's step, because the model "
                    "reads values back from the device or does not compile whole",
                    stacklevel=2,
                )
        torch.cuda.current_stream().wait_stream(stream)

    def _capture(self, item: Item) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self.rows = item.key.clone()  # where the graph reads the rows' numbers
        self.optimizer.zero_grad()
        for group in self.optimizer.param_groups:  # fused Adam always is, but checks the flag
            group["capturable"] = True
        with torch.cuda.graph(graph, stream=self.stream):
            self._update(item._replace(key=self.rows))
        for group in self.optimizer.param_groups:
            group["capturable"] = False
        return graph


def _waits_for_device(run: Callable[[], None]) -> bool:
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            run()
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return any("called a synchronizing" in str(warning.message) for warning in caught)
