"""Extremely randomised trees, grown by scikit-learn and stored and run as tensors."""

import time
from typing import Any

import numpy as np
import torch
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor, nn
from torch.nn import functional

from torch_rgmp._labels import label_rates

_MAX_DEPTH = 48
_TREES_PER_ROUND = 20
_LEAF_CELLS = 12e6  # bounds the size of the stored forest


def _as_logit(share: Tensor, rates: Tensor) -> Tensor:
    return (0.98 * share + 0.02 * rates).logit(eps=1e-5)


class ForestExpert(nn.Module):
    """Scores `[B, L, 1]`. All trees share one node table, in which a leaf is its own child."""

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    branches: Tensor
    leaf: Tensor
    shares: Tensor
    rates: Tensor

    def __init__(self, trees: int, nodes: int, depth: int, num_labels: int) -> None:
        super().__init__()
        self.depth = depth
        self.options = {"trees": trees, "nodes": nodes, "depth": depth, "num_labels": num_labels}
        self.register_buffer("roots", torch.zeros(trees, dtype=torch.int32))
        self.register_buffer("feature", torch.zeros(nodes, dtype=torch.int32))
        self.register_buffer("threshold", torch.zeros(nodes))
        self.register_buffer("branches", torch.zeros(2 * nodes, dtype=torch.int32))
        self.register_buffer("leaf", torch.zeros(nodes, dtype=torch.int32))
        self.register_buffer("shares", torch.zeros((nodes + trees) // 2, num_labels))
        self.register_buffer("rates", torch.zeros(num_labels))

    def forward(self, x: Tensor) -> Tensor:
        node = self.roots.expand(x.size(0), -1)
        for _ in range(self.depth):
            right = x.gather(1, self.feature[node].long()) > self.threshold[node]
            node = self.branches[2 * node + right]
        share = functional.embedding_bag(self.leaf[node], self.shares, mode="mean")
        return _as_logit(share, self.rates)[..., None]


def from_sklearn(forest: ExtraTreesRegressor, rates: np.ndarray) -> ForestExpert:
    """The same trees as a module."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = np.array([tree.node_count for tree in trees])
    roots = sizes.cumsum() - sizes

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(tree, field) for tree in trees])

    branches = np.stack([joined("children_left"), joined("children_right")], axis=1)
    is_leaf, nodes = branches[:, 0] < 0, np.arange(len(branches))
    branches = np.where(is_leaf[:, None], nodes[:, None], branches + roots.repeat(sizes)[:, None])
    expert = ForestExpert(len(trees), len(nodes), max(t.max_depth for t in trees), len(rates))
    fields = {
        "roots": roots,
        "feature": joined("feature").clip(min=0),
        "threshold": joined("threshold"),
        "branches": branches.ravel(),
        "leaf": (is_leaf.cumsum() - 1).clip(min=0),
        "shares": joined("value")[is_leaf, :, 0],
        "rates": rates,
    }
    expert.load_state_dict({name: torch.from_numpy(value) for name, value in fields.items()})
    return expert


def fit_forest(
    X: Any,
    y: sparse.csr_array,
    weight: np.ndarray,
    scored: int,
    trees: int,
    seed: int,
    deadline: float,
) -> tuple[ForestExpert, Tensor]:
    """Fit on scaled rows. Also return the first `scored` rows' out-of-bag scores."""
    rates = label_rates(y)
    targets = y.toarray()
    targets = np.where(np.isnan(targets), rates, targets)
    forest = ExtraTreesRegressor(
        max_features=0.3,
        max_depth=_MAX_DEPTH,
        min_samples_leaf=max(2, int(len(targets) * trees * (len(rates) + 10) / _LEAF_CELLS / 3)),
        bootstrap=True,
        warm_start=True,
        n_jobs=torch.get_num_threads(),
        random_state=seed,
    )
    for count in range(_TREES_PER_ROUND, trees + 1, _TREES_PER_ROUND):
        forest.set_params(n_estimators=count)
        forest.fit(X, targets if len(rates) > 1 else targets[:, 0], sample_weight=weight)
        if time.monotonic() > deadline:
            break

    sums, votes = np.tile(rates * 1e-3, (scored, 1)), np.full((scored, 1), 1e-3)
    for tree, drawn in zip(forest.estimators_, forest.estimators_samples_, strict=True):
        unseen = np.setdiff1d(np.arange(scored), drawn)
        if len(unseen):
            sums[unseen] += tree.predict(X[unseen]).reshape(len(unseen), -1)
            votes[unseen] += 1
    expert = from_sklearn(forest, rates)
    return expert, _as_logit(torch.from_numpy(sums / votes).float(), expert.rates)[..., None]
