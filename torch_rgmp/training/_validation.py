"""Scoring the validation rows. Sums stay on the device, and the host reads them once at the end."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from torch_rgmp._utils.typing import Monitor
from torch_rgmp.metrics.ranking import ranking_metric
from torch_rgmp.metrics.sweep import METRICS, THRESHOLDS, Sweep
from torch_rgmp.training._sources import BatchSource
from torch_rgmp.training.config import TrainConfig
from torch_rgmp.training.objective import Objective

_LEAST_BATCH_SIZE = 128


@torch.no_grad()
def validate(
    model: nn.Module,
    source: BatchSource,
    objective: Objective,
    config: TrainConfig,
    device: torch.device,
) -> dict[str, float]:
    """The loss, and the measures that `config.monitor` calls for."""
    needs_decisions = config.monitor in METRICS
    needs_all_rows = config.monitor not in ("loss", *METRICS)
    thresholds = torch.from_numpy(THRESHOLDS).to(device, non_blocking=True)
    sums: list[Tensor] = []
    all_rows = []
    model.eval()
    for key in source.in_order(_batch_size(config, device)):
        call, y, weight = source.load(key)
        logits = call(model).float()
        proba = logits.sigmoid()
        weight = weight.double()
        terms = [objective(logits, y).double() @ weight, weight.sum()]
        if needs_decisions:
            terms.append(_top_label_is_true(y, proba) @ weight)
            terms += _sweep_counts(y, proba, weight, thresholds)
        if needs_all_rows:
            all_rows.append(torch.stack([y, proba]))
        if sums:
            sums = [total + term for total, term in zip(sums, terms, strict=True)]
        else:
            sums = terms
    if not sums:
        raise ValueError("the validation loader gave no batch")

    loss, total_weight, *counts = (total.cpu().numpy() for total in sums)
    scores = {"loss": float(loss / total_weight)}
    if needs_decisions:
        top_hits, *sweep_counts = counts
        scores |= _at_best_thresholds(sweep_counts)
        scores["precision_at_1"] = float(top_hits / total_weight)
    if needs_all_rows and np.isfinite(loss):
        all_y, all_proba = torch.cat(all_rows, dim=1).cpu().numpy()
        scores[config.monitored] = float(_measure(config.monitor)(all_y, all_proba))
    return scores


def _batch_size(config: TrainConfig, device: torch.device) -> int:
    size = config.batch_size
    if device.type == "cuda":
        size *= 4  # which fits without gradients, and keeps the GPU from waiting for the host
    return max(size, _LEAST_BATCH_SIZE)


def _top_label_is_true(y: Tensor, proba: Tensor) -> Tensor:
    """`[B]`: 1 where the most probable of a row's observed labels is present, and else 0."""
    top = torch.where(y.isnan(), -1, proba).argmax(1, keepdim=True)
    return (y.gather(1, top)[:, 0] == 1).double()


def _sweep_counts(y: Tensor, proba: Tensor, weight: Tensor, thresholds: Tensor) -> list[Tensor]:
    """One batch's share of the arguments of `Sweep.add`, from operations of fixed shape."""
    seen = (~y.isnan()).double()
    true = (y == 1).double()
    level = torch.bucketize(proba, thresholds, right=True)  # how many thresholds a cell reaches

    def at_least(amount: Tensor, level: Tensor) -> Tensor:
        """For each row and threshold, the sum of `amount` over the cells that reach it."""
        counts = amount.new_zeros(len(amount), len(thresholds) + 1).scatter_add_(1, level, amount)
        return counts[:, 1:].flip(1).cumsum(1).flip(1)

    hits = at_least(true, level)
    sizes = at_least(seen, level) + true.sum(1, keepdim=True)  # predicted labels plus true ones
    return [
        at_least(true.T * weight, level.T),  # each label's hits
        at_least(seen.T * weight, level.T),  # each label's predictions
        weight @ true,
        weight @ seen,
        weight @ (2 * hits / sizes.clamp(min=1)),  # the rows' F1
        weight @ (2 * hits == sizes).double(),  # the rows that are wholly right
        weight.sum(),
    ]


def _at_best_thresholds(counts: list[np.ndarray]) -> dict[str, float]:
    sweep = Sweep(len(counts[0]))
    sweep.add(*counts)
    return {name: float(curve.max()) for name, curve in sweep.curves().items()}


def _measure(monitor: Monitor) -> Callable[..., float]:
    if callable(monitor):
        return monitor
    return ranking_metric(monitor)
