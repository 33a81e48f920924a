"""Growing extremely randomised trees with scikit-learn, each on a bag of the rows."""

import math
import time

import numpy as np
import torch
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor

from torch_rgmp._utils.labels import label_rates
from torch_rgmp._utils.typing import Matrix

_FEATURES_PER_SPLIT = 0.3
_MAX_DEPTH = 48  # `ForestExpert.forward` takes a step for each level
_TREES_PER_ROUND = 20  # the deadline is looked at between rounds
_TREES_PER_BAG = 2  # where we draw the bags; a call of `fit` for each tree would be slow
_LEAF_CELLS = 12e6  # bounds the size of the stored forest
_CELLS_PER_NODE = 10  # what a leaf and its parent store beside the labels' values
_LEAF_SLACK = 3  # a tree has about rows / (3 min_samples_leaf) leaves
_PRIOR_VOTES = 1e-3  # a row that was in every bag gets the labels' rates


class BaggedTrees:
    """Trees on one set of rows, with the rows that each has drawn.

    Args:
        X: `[n, N]`, scaled.
        y: `[n, L]`. A missing label counts as its rate.
        weight: One for each row. A row of weight 0 is in no leaf.
        groups: Each row's group, numbered from 0. A bag draws whole groups.

    Attributes:
        forest: The trees, once `grow` has run.
        bags: For each tree, the numbers of the rows that it has drawn.
    """

    def __init__(
        self, X: Matrix, y: sparse.csr_array, weight: np.ndarray, groups: np.ndarray
    ) -> None:
        self.X = X
        self.weight = weight
        self.groups = groups
        self.rates = label_rates(y)
        labels = y.toarray()
        self.targets = np.where(np.isnan(labels), self.rates, labels)
        self.forest = ExtraTreesRegressor(
            max_features=_FEATURES_PER_SPLIT,
            max_depth=_MAX_DEPTH,
            warm_start=True,
            n_jobs=torch.get_num_threads(),
        )
        self.bags: list[np.ndarray] = []

    def grow(
        self, trees: int, *, fraction: float, least_leaf: int, seed: int, deadline: float
    ) -> None:
        """Each tree draws this `fraction` of the groups, and has `least_leaf` rows in a leaf."""
        rows, labels = self.targets.shape
        cells = fraction * rows * trees * (labels + _CELLS_PER_NODE)
        affordable_leaf = int(cells / _LEAF_CELLS / _LEAF_SLACK)
        self.forest.set_params(min_samples_leaf=max(least_leaf, affordable_leaf), random_state=seed)
        if self.groups.max() + 1 == rows:
            self._grow_on_bags_of_rows(trees, fraction, deadline)
        else:
            self._grow_on_bags_of_groups(trees, fraction, seed, deadline)

        for tree in self.forest.estimators_:
            if tree.tree_.n_node_samples[0] < least_leaf:  # the whole bag is too small for a leaf
                tree.tree_.value[0, :, 0] = self.rates

    def _grow_on_bags_of_rows(self, trees: int, fraction: float, deadline: float) -> None:
        self.forest.set_params(bootstrap=True)
        if fraction < 1:
            self.forest.set_params(max_samples=round(fraction * len(self.targets)))
        for count in range(_TREES_PER_ROUND, trees + 1, _TREES_PER_ROUND):
            self._grow_to(count, self.weight)
            if time.monotonic() > deadline:
                break
        self.bags = self.forest.estimators_samples_

    def _grow_on_bags_of_groups(
        self, trees: int, fraction: float, seed: int, deadline: float
    ) -> None:
        """scikit-learn's bags can only draw rows."""
        rng = np.random.default_rng(seed)
        num_groups = self.groups.max() + 1
        chances = np.full(num_groups, 1 / num_groups)
        for count in range(_TREES_PER_BAG, trees + 1, _TREES_PER_BAG):
            draws = rng.multinomial(math.ceil(fraction * num_groups), chances)[self.groups]
            self.bags += [np.flatnonzero(draws)] * _TREES_PER_BAG
            self._grow_to(count, self.weight * draws)
            if time.monotonic() > deadline:
                break

    def _grow_to(self, trees: int, weight: np.ndarray) -> None:
        targets = self.targets
        if targets.shape[1] == 1:
            targets = targets[:, 0]  # scikit-learn warns of a single column
        self.forest.set_params(n_estimators=trees)
        self.forest.fit(self.X, targets, sample_weight=weight)

    def count_rows_alike(self, least_leaf: int) -> None:
        """Make each leaf the plain mean of its rows' labels.

        A weighted mean gives the rows away: if they were drawn 1, 2 and 4 times, a label's share
        of 5/7 says that exactly the first and the last have it.
        """
        for tree, bag in zip(self.forest.estimators_, self.bags, strict=True):
            rows = np.unique(bag[self.weight[bag] > 0])
            if len(rows) < least_leaf:
                continue
            leaves, leaf_of_row, sizes = np.unique(
                tree.apply(self.X[rows]), return_inverse=True, return_counts=True
            )
            members = sparse.csr_array(
                (np.ones(len(rows)), (leaf_of_row, rows)), (len(leaves), len(self.targets))
            )
            tree.tree_.value[leaves, :, 0] = members @ self.targets / sizes[:, None]

    def out_of_bag(self, count: int) -> np.ndarray:
        """`[count, L]`: each of the first rows' mean estimate by the trees that did not draw it."""
        sums = np.tile(self.rates * _PRIOR_VOTES, (count, 1))
        votes = np.full((count, 1), _PRIOR_VOTES)
        for tree, bag in zip(self.forest.estimators_, self.bags, strict=True):
            unseen = np.setdiff1d(np.arange(count), bag)
            if len(unseen):
                sums[unseen] += tree.predict(self.X[unseen]).reshape(len(unseen), -1)
                votes[unseen] += 1
        return sums / votes
