"""Scoring the validation rows. Sums stay on the device, and the host reads them once at the end."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp.metrics.ranking import ranking_metric
from torch_rgmp.metrics.sweep import METRICS, THRESHOLDS, Sweep
from torch_rgmp.training._sources import BatchSource
from torch_rgmp.training.config import TrainConfig
from torch_rgmp.training.objective import Objective


def _sweep_counts(y: Tensor, proba: Tensor, weight: Tensor, thresholds: Tensor) -> list[Tensor]:
    """One batch's share of the arguments of `Sweep.add`, from operations of fixed shape."""
    seen, true = (~y.isnan()).double(), (y == 1).double()
    level = torch.bucketize(proba, thresholds, right=True)

    def at_least(amount: Tensor, level: Tensor) -> Tensor:
        counts = amount.new_zeros(len(amount), len(thresholds) + 1).scatter_add_(1, level, amount)
        return counts[:, 1:].flip(1).cumsum(1).flip(1)

    hits, sizes = at_least(true, level), at_least(seen, level) + true.sum(1, keepdim=True)
    return [
        at_least(true.T * weight, level.T),
        at_least(seen.T * weight, level.T),
        weight @ true,
        weight @ seen,
        weight @ (2 * hits / sizes.clamp(min=1)),
        weight @ (2 * hits == sizes).double(),
        weight.sum(),
    ]


@torch.no_grad()
def validate(
    model: nn.Module,
    source: BatchSource,
    objective: Objective,
    config: TrainConfig,
    device: torch.device,
) -> dict[str, float]:
    """The loss, and the measures that `config.monitor` calls for."""
    monitor, kept = config.monitor, []
    sums: list[Tensor] = []
    decided, whole = monitor in METRICS, monitor not in ("loss", *METRICS)
    thresholds = torch.from_numpy(THRESHOLDS).to(device, non_blocking=True)
    # Without gradients four times the rows fit, and a GPU would otherwise wait for the host.
    size = max(config.batch_size * (4 if device.type == "cuda" else 1), 128)
    model.eval()
    for key in source.in_order(size):
        call, y, weight = source.load(key)
        logits, weight = call(model).float(), weight.double()
        parts, proba = [objective(logits, y).double() @ weight, weight.sum()], logits.sigmoid()
        if decided:
            best = torch.where(y.isnan(), -1, proba).argmax(1, keepdim=True)
            parts.append((y.gather(1, best)[:, 0] == 1).double() @ weight)
            parts += _sweep_counts(y, proba, weight, thresholds)
        if whole:
            kept.append(torch.stack([y, proba]))
        sums = [a + b for a, b in zip(sums, parts, strict=True)] if sums else parts
    if not sums:
        raise ValueError("the validation loader gave no batch")
    loss, total, *counts = (part.cpu().numpy() for part in sums)
    scores = {"loss": float(loss / total)}
    if decided:
        sweep = Sweep(len(counts[1]))
        sweep.add(*counts[1:])
        scores |= {name: float(curve.max()) for name, curve in sweep.curves().items()}
        scores["precision_at_1"] = float(counts[0] / total)
    if whole and np.isfinite(loss):
        measure: Callable[..., float] = monitor if callable(monitor) else ranking_metric(monitor)
        scores[config.monitored] = float(measure(*torch.cat(kept, dim=1).cpu().numpy()))
    return scores
