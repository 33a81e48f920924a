"""The checked and converted rows of one fit."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.typing import Numbers
from torch_rgmp.features import LEAST_ROWS, Features
from torch_rgmp.training.data import Labelled


@dataclass(frozen=True)
class FitData:
    """What `X`, `y` and the other arguments of `fit` become. It is called `data` everywhere.

    Attributes:
        training: The rows to learn from, with their labels, weights and groups.
        validation: Rows that are never trained on, if there are any.
        label_names: One for each column of `y`.
        features: How the user's `X` became the columns that these rows have.
        distinct: The numbers of the training rows, with only one of each set of copies. Whatever
            the model stores must stand for `LEAST_ROWS` of them. `None` with `store_rows`.
        validation_copies: The numbers of the rows that were left out of `validation` because they
            are copies of training rows, if any were.
        given_groups: The user's `groups`, which `training.groups` has joined with the copies.
    """

    training: Labelled
    validation: Labelled | None
    label_names: list[str]
    features: Features
    distinct: np.ndarray | None = None
    validation_copies: np.ndarray | None = None
    given_groups: Numbers | None = None

    @property
    def num_labels(self) -> int:
        """The number of columns of `y`."""
        return len(self.label_names)

    def distinct_rows(self) -> np.ndarray:
        """Those of the training rows that are `distinct`; with `store_rows`, all."""
        if self.distinct is None:
            return self.training.rows
        return np.intersect1d(self.distinct, self.training.rows)

    def training_labels(self) -> sparse.csr_array:
        """`y` of the training rows alone."""
        return self.training.y[self.training.rows]

    def graph_labels(self) -> sparse.csr_array:
        """`training_labels` to find a graph in. A rare label's edges would list its row's tags."""
        return self.without_rare_labels()[self.training.rows]

    def without_rare_labels(self) -> sparse.csr_array:
        """`training.y`, with a label made constant if too few distinct rows have it, or lack it.

        The weights of a label that one row has would be a picture of that row.
        """
        y = self.training.y
        if self.distinct is None:
            return y
        present, missing = split_missing(y[self.distinct])
        having = present.sum(0)
        lacking = len(self.distinct) - having - missing.sum(0)
        is_rare = np.minimum(having, lacking) < LEAST_ROWS
        if not is_rare.any():
            return y
        others = y.copy()
        others.data[is_rare[y.indices]] = 0
        always_present = sparse.csr_array([is_rare & (having > lacking)], dtype=y.dtype)
        in_every_row = always_present[np.zeros(y.shape[0], int)]
        return (others + in_every_row).sorted_indices()

    def unobserved_labels(self) -> list[int]:
        """The labels that are missing in every training row."""
        y = self.training_labels()
        gaps = np.bincount(y.indices[np.isnan(y.data)], minlength=self.num_labels)
        return np.flatnonzero(gaps == y.shape[0]).tolist()


def whole_groups(shuffled: Labelled, count: int) -> int:
    """The most first rows, up to `count`, that end with a group; and at least one group."""
    cuts = shuffled.group_starts()
    after_first_group = cuts[1]
    last_within_count = cuts[cuts <= count][-1]
    return int(max(after_first_group, last_within_count))
