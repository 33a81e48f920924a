"""The checked and converted rows of one fit."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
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
    """

    training: Labelled
    validation: Labelled | None
    label_names: list[str]
    features: Features
    distinct: np.ndarray | None = None

    @property
    def num_labels(self) -> int:
        """L."""
        return len(self.label_names)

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
        always = sparse.csr_array([is_rare & (having > lacking)], dtype=y.dtype)
        return (others + always[np.zeros(y.shape[0], int)]).sorted_indices()

    def unobserved_labels(self) -> list[int]:
        """The labels that are missing in every training row."""
        y = self.training_labels()
        gaps = np.bincount(y.indices[np.isnan(y.data)], minlength=self.num_labels)
        return np.flatnonzero(gaps == y.shape[0]).tolist()


def whole_groups(shuffled: Labelled, count: int) -> int:
    """The most first rows, up to `count`, that end with a group; and at least one group."""
    cuts = shuffled.group_starts()
    return int(max(cuts[1], cuts[cuts <= count][-1]))
