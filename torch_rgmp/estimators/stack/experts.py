"""Fitting the experts, and scoring training rows with experts that have not seen them."""

import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torch_rgmp._labels import label_rates, row_chunks
from torch_rgmp.estimators.job import Job
from torch_rgmp.estimators.scaler import FeatureScaler, Scaled
from torch_rgmp.estimators.stack.forest import fit_forest
from torch_rgmp.estimators.stack.kernel import KernelExpert, fit_kernel
from torch_rgmp.estimators.stack.model import Experts, Network
from torch_rgmp.estimators.stack.sizes import Sizes, choose_sizes
from torch_rgmp.training import distributed
from torch_rgmp.training.batches import inputs_for, taker
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint
from torch_rgmp.training.predict import logit_batches
from torch_rgmp.training.runtime import derive_seed, seeded


@dataclass(frozen=True)
class HeldOut:
    """The experts' `scores [m, L, C]` for the training `rows`, each made without that row."""

    rows: np.ndarray
    scores: Tensor


def fit_experts(job: Job) -> tuple[Experts, HeldOut]:
    """Fit the experts, or load them if an earlier run got that far."""
    path, checkpoint = job.checkpoint("experts"), None
    if path is not None:
        settings = job.config.seed, job.config.loss, job.config.pos_weight, job.overrides
        checkpoint = Checkpoint(path, fingerprint(vars(job.training), settings))
        if (stored := checkpoint.read()) is not None:
            experts = Experts.blank(stored["options"])
            experts.load_state_dict(stored["model"])
            job.history.extend(stored["history"])
            return experts.to(job.device).eval(), HeldOut(stored["rows"].numpy(), stored["scores"])
    experts, held_out = _fit(job)
    if checkpoint is not None and job.deadline is None:
        checkpoint.write(
            options=experts.options(),
            model=experts.state_dict(),
            rows=torch.from_numpy(held_out.rows),
            scores=held_out.scores,
            history=job.history,
        )
    return experts, held_out


def _fit(job: Job) -> tuple[Experts, HeldOut]:
    data = job.training
    scaler = FeatureScaler.fit(data.X, data.rows)
    order = np.random.default_rng(job.config.seed).permutation(data.rows)
    width, labels = data.X.shape[1], data.y.shape[1]
    entries = data.X.count_nonzero() if sparse.issparse(data.X) else np.count_nonzero(data.X)
    per_row = max(1.0, entries / data.X.shape[0]) if scaler.words else width
    sizes = choose_sizes(len(order), width, per_row, labels, scaler.words, job.config.max_time)
    scored = order[: sizes.scored_rows]

    others: Any = _fit_others(job, scaler, order, sizes) if distributed.rank() == 0 else None
    kernel, forest, other_scores = distributed.agree(others)
    networks, scores = zip(
        *(_fit_network(job, scaler, order, sizes, index) for index in range(sizes.networks)),
        strict=True,
    )
    experts = Experts(scaler, list(networks), kernel, forest).to(job.device).eval()
    return experts, HeldOut(scored, torch.cat([torch.cat(scores)[..., None], *other_scores], -1))


def _fit_network(
    job: Job, scaler: FeatureScaler, order: np.ndarray, sizes: Sizes, index: int
) -> tuple[Network, Tensor]:
    data, seed = job.training, derive_seed(job.config.seed, index)
    fold = order[index * sizes.fold_rows : (index + 1) * sizes.fold_rows]
    rest = np.setdiff1d(order, fold) if len(order) > 1 else order
    with seeded(seed, job.device):
        network = Network(data.X.shape[1], sizes.hidden, data.y.shape[1], scaler.words)
    network.out.bias.data.copy_(torch.from_numpy(label_rates(data.y[rest])).logit())
    config = replace(
        job.config,
        max_epochs=sizes.epochs,
        learning_rate=2e-3,
        weight_decay=0.01 if scaler.words else 0.3,
        patience=None,
        reveal=0.0,
        seed=seed,
    )
    model, share = Scaled(scaler, network), 1 / (sizes.networks - index + 1.5)
    config = job.with_overrides(config, shorten_only=True)
    job.train(f"network {index + 1}", model, data.subset(rest), data.subset(fold), config, share)
    batches = logit_batches(model, inputs_for(model, data.X, job.device), fold, 256)
    return network, torch.cat([logits.cpu() for _, logits in batches])


def _fit_others(
    job: Job, scaler: FeatureScaler, order: np.ndarray, sizes: Sizes
) -> tuple[Any, Any, list[Tensor]]:
    """The kernel and forest experts, on the CPU, and their held-out scores."""
    data, kernel, forest, scores = job.training, None, None, []
    if sizes.kernel_rows:
        job.say(f"kernel ridge on {sizes.kernel_rows:,} rows")
        kernel, kernel_scores = _fit_kernel(job, scaler, order, sizes)
        scores.append(kernel_scores)
    if sizes.trees:
        job.say("extra trees")
        X, y = scaler.scaled_rows(data.X, order), data.y[order]
        deadline = time.monotonic() + (job.seconds_left(0.15) or np.inf)
        forest, forest_scores = fit_forest(
            X, y, data.weight[order], sizes.scored_rows, sizes.trees, job.config.seed, deadline
        )
        scores.append(forest_scores)
    return kernel, forest, scores


def _fit_kernel(
    job: Job, scaler: FeatureScaler, order: np.ndarray, sizes: Sizes
) -> tuple[KernelExpert, Tensor]:
    data, stored = job.training, order[: sizes.kernel_rows]
    X, inside = scaler.scaled_rows(data.X, stored), min(sizes.scored_rows, len(stored))
    kernel, left_out = fit_kernel(X, data.y[stored], data.weight[stored], inside, job.device)
    scores, outside = [left_out], order[inside : sizes.scored_rows]
    take = taker(data.X, torch.device("cpu"))
    for chunk in row_chunks(len(outside), max(len(stored), data.X.shape[1]) // 4):
        scores.append(kernel(scaler(take(outside[chunk])).to(job.device)).cpu())
    return kernel.cpu(), torch.cat(scores)
