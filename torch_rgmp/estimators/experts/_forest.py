"""Extremely randomised trees, grown by scikit-learn and stored and run as tensors."""

import math
import time

import numpy as np
import torch
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from torch import Tensor
from torch.nn import functional

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.experts._base import Expert, Fitted, Shape, Task
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS
from torch_rgmp.features import LEAST_ROWS

_MAX_TREES = 300
_MIN_TREES = 60  # a row is out of the bag for a third of them, and fewer votes are too coarse
_MAX_OPERATIONS = 2.5e10
# A node costs as much as this many further features and labels would, however few there are.
_OVERHEAD_FEATURES, _OVERHEAD_LABELS = 10, 20
_MAX_TARGETS = MAX_SCORED_CELLS // 4  # scikit-learn holds the labels dense, in float64
_MAX_FEATURE_CELLS = 1 << 26
_OPERATIONS_PER_SECOND = 1e9
# The fewest rows a tree is worth growing on, if it cannot have all. Among words it needs far more.
_MIN_ROWS = {False: 200, True: 1500}
_FEATURES_PER_SPLIT = 0.3
_LEAST_LEAF = 2  # rows, if they may be stored
_MAX_DEPTH = 48  # `forward` takes a step for each level
_TREES_PER_ROUND = 20  # the deadline is looked at between rounds
_TREES_PER_BAG = 2  # where we draw the bags; a call of `fit` for each tree would be slow
_TIME_FRACTION = 0.15  # of what is left of `max_time`
_LEAF_CELLS = 12e6  # bounds the size of the stored forest
_CELLS_PER_NODE = 10  # what a leaf and its parent store beside the labels' values
_LEAF_SLACK = 3  # a tree has about rows / (3 min_samples_leaf) leaves
_PRIOR_VOTES = 1e-3  # a row that was in every bag gets the labels' rates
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
        job = task.job
        shape = task.shape
        job.report("extra trees")
        size = task.whole_groups(_pool(shape))
        X, y, weight = task.first_rows(size)
        expert, scores = fit_forest(
            X,
            y,
            weight * task.are_distinct(size),  # a leaf must not be of one row's copies
            scored=min(task.scored, size),
            trees=cls.planned_trees(shape),
            seed=job.config.seed,
            deadline=time.monotonic() + (job.seconds_left(_TIME_FRACTION) or np.inf),
            groups=task.groups[:size],
            fraction=min(1.0, cls.sample_rows(shape) / size),
            least_leaf=_LEAST_LEAF if task.data.distinct is None else LEAST_ROWS,
        )
        return Fitted(expert, task.with_later_rows(expert, scores, shape.labels))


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
    X: Matrix,
    y: sparse.csr_array,
    weight: np.ndarray,
    scored: int,
    trees: int,
    seed: int,
    deadline: float,
    groups: np.ndarray | None = None,
    fraction: float = 1.0,
    least_leaf: int = _LEAST_LEAF,
) -> tuple[ForestExpert, Tensor]:
    """Fit on scaled rows. Also return the first `scored` rows' out-of-bag scores.

    `groups` number the rows from 0 up; a bag draws whole groups, and this `fraction` of them.
    A leaf has at least `least_leaf` rows of positive weight.
    """
    grouped = groups if groups is not None and groups.max() + 1 < len(groups) else None
    rates = label_rates(y)
    targets = y.toarray()
    targets = np.where(np.isnan(targets), rates, targets)
    cells = fraction * len(targets) * trees * (len(rates) + _CELLS_PER_NODE)
    forest = ExtraTreesRegressor(
        max_features=_FEATURES_PER_SPLIT,
        max_depth=_MAX_DEPTH,
        min_samples_leaf=max(least_leaf, int(cells / _LEAF_CELLS / _LEAF_SLACK)),
        bootstrap=grouped is None,
        max_samples=round(fraction * len(targets)) if grouped is None and fraction < 1 else None,
        warm_start=True,
        n_jobs=torch.get_num_threads(),
        random_state=seed,
    )
    step = _TREES_PER_ROUND if grouped is None else _TREES_PER_BAG
    rng, bags = np.random.default_rng(seed), []
    for count in range(step, trees + 1, step):
        drawn: np.ndarray = np.ones(len(targets))
        if grouped is not None:  # scikit-learn's bags can only draw rows
            size = grouped.max() + 1
            drawn = rng.multinomial(math.ceil(fraction * size), np.full(size, 1 / size))[grouped]
            bags += [np.flatnonzero(drawn)] * step
        forest.set_params(n_estimators=count)
        forest.fit(X, targets if len(rates) > 1 else targets[:, 0], sample_weight=weight * drawn)
        if time.monotonic() > deadline:
            break

    sums, votes = np.tile(rates * _PRIOR_VOTES, (scored, 1)), np.full((scored, 1), _PRIOR_VOTES)
    for tree, drawn in zip(forest.estimators_, bags or forest.estimators_samples_, strict=True):
        if tree.tree_.n_node_samples[0] < least_leaf:  # the whole bag is too small for a leaf
            tree.tree_.value[0, :, 0] = rates
        unseen = np.setdiff1d(np.arange(scored), drawn)
        if len(unseen):
            sums[unseen] += tree.predict(X[unseen]).reshape(len(unseen), -1)
            votes[unseen] += 1
    expert = from_sklearn(forest, rates)
    return expert, _as_logit(torch.from_numpy(sums / votes).float(), expert.rates)[..., None]
