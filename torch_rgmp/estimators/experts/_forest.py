"""Extremely randomised trees, grown by scikit-learn and stored and run as tensors."""

import math
import time

import numpy as np
import torch
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor
from torch.nn import functional

from torch_rgmp.estimators.experts._base import Expert, Fitted, Shape, Task
from torch_rgmp.estimators.experts._trees import BaggedTrees
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS
from torch_rgmp.features import LEAST_ROWS
from torch_rgmp.training.checkpoint import fingerprint
from torch_rgmp.training.runtime import derive_seed

_MAX_TREES = 300
_MIN_TREES = 60  # a row is out of the bag for a third of them, and fewer votes are too coarse
_MAX_OPERATIONS = 2.5e10
# A node costs as much as this many further features and labels would, however few there are.
_OVERHEAD_FEATURES = 10
_OVERHEAD_LABELS = 20
_MAX_TARGETS = MAX_SCORED_CELLS // 4  # scikit-learn holds the labels dense, in float64
_MAX_FEATURE_CELLS = 1 << 26
_OPERATIONS_PER_SECOND = 1e9
# The fewest rows a tree is worth growing on, if it cannot have all. Among words it needs far more.
_MIN_ROWS = {False: 200, True: 1500}
_LEAST_LEAF = 2  # rows, if they may be stored
# Of the mean weight. Where a leaf's rows count alike, a lighter row is in no leaf.
_LEAST_WEIGHT = 0.1
_TIME_FRACTION = 0.15  # of what is left of `max_time`
_SHRINKAGE = 0.02  # towards the labels' rates, so that a unanimous vote has a finite logit


def _as_logit(estimate: Tensor, rates: Tensor) -> Tensor:
    return ((1 - _SHRINKAGE) * estimate + _SHRINKAGE * rates).logit(eps=1e-5)


class ForestExpert(Expert):
    """Scores `[B, L, 1]`. All trees share one node table, in which a leaf is its own child."""

    name = "forest"

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    branches: Tensor
    leaf: Tensor
    shares: Tensor  # the fraction of a leaf's rows that have each label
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
        estimate = functional.embedding_bag(self.leaf[node], self.shares, mode="mean")
        return _as_logit(estimate, self.rates)[..., None]

    @classmethod
    def planned_trees(cls, shape: Shape) -> int:
        """How many trees the budget allows."""
        trees = _budget(shape) / (max(1, cls.sample_rows(shape)) * _row_cost(shape))
        return int(np.clip(trees, _MIN_TREES, _MAX_TREES))

    @classmethod
    def sample_rows(cls, shape: Shape) -> int:
        """Past the rows that the fewest trees can afford, each tree draws that many."""
        return int(min(_pool(shape), _budget(shape) / _MIN_TREES / _row_cost(shape)))

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        return cls.sample_rows(shape) >= min(shape.rows, _MIN_ROWS[shape.words])

    @classmethod
    def cost(cls, shape: Shape) -> float:
        return cls.planned_trees(shape) * cls.sample_rows(shape) * _row_cost(shape)

    @classmethod
    def fit(cls, task: Task) -> Fitted:
        task.job.report("extra trees")
        size = task.whole_groups(_pool(task.shape))
        trees = cls._grow(task, size)
        expert = from_sklearn(trees.forest, trees.rates)
        estimates = torch.from_numpy(trees.out_of_bag(min(task.scored, size))).float()
        scores = _as_logit(estimates, expert.rates)[..., None]
        return Fitted(expert, task.with_later_rows(expert, scores, task.shape.labels))

    @classmethod
    def _grow(cls, task: Task, size: int) -> BaggedTrees:
        """Trees on the first `size` rows."""
        X, y, weight = task.first_rows(size)
        seed = task.job.config.seed
        least_leaf = _LEAST_LEAF
        if task.shape.hides_rows:
            weight = weight * task.are_distinct(size)  # a leaf must not be of one row's copies
            weight = weight * (weight >= _LEAST_WEIGHT * weight.mean())
            seed = _secret_seed(seed, y.toarray())
            least_leaf = LEAST_ROWS

        trees = BaggedTrees(X, y, weight, task.groups[:size])
        trees.grow(
            cls.planned_trees(task.shape),
            fraction=min(1.0, cls.sample_rows(task.shape) / size),
            least_leaf=least_leaf,
            seed=seed,
            deadline=time.monotonic() + (task.job.seconds_left(_TIME_FRACTION) or np.inf),
        )
        if task.shape.hides_rows:
            trees.count_rows_alike(least_leaf)
        return trees


def _secret_seed(seed: int, y: np.ndarray) -> int:
    """A seed that takes the training labels to work out, since the model file holds `seed`.

    A threshold is a random point between the least and the greatest value among a node's rows.
    Whoever can repeat the draws can solve for those values.
    """
    return derive_seed(seed, int(fingerprint(np.nan_to_num(y, nan=-1)), 16))


def _row_cost(shape: Shape) -> int:
    return (shape.width + _OVERHEAD_FEATURES) * (shape.labels + _OVERHEAD_LABELS)


def _budget(shape: Shape) -> float:
    return min(
        _MAX_OPERATIONS, _OPERATIONS_PER_SECOND * _TIME_FRACTION * (shape.seconds or math.inf)
    )


def _pool(shape: Shape) -> int:
    """How many rows the trees can draw from."""
    return int(min(shape.rows, _MAX_TARGETS / shape.labels, _MAX_FEATURE_CELLS / shape.per_row))


def from_sklearn(forest: ExtraTreesRegressor, rates: np.ndarray) -> ForestExpert:
    """The same trees as a module."""
    trees = [estimator.tree_ for estimator in forest.estimators_]
    sizes = np.array([tree.node_count for tree in trees])
    roots = sizes.cumsum() - sizes

    def joined(field: str) -> np.ndarray:
        return np.concatenate([getattr(tree, field) for tree in trees])

    children = np.stack([joined("children_left"), joined("children_right")], axis=1)
    is_leaf = children[:, 0] < 0
    branches = children + roots.repeat(sizes)[:, None]
    branches[is_leaf] = np.flatnonzero(is_leaf)[:, None]
    depth = max(tree.max_depth for tree in trees)
    expert = ForestExpert(len(trees), len(branches), depth, len(rates))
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
