"""The checked and converted rows of one fit."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from torch_rgmp.features import Features
from torch_rgmp.training.data import Labelled


@dataclass(frozen=True)
class FitData:
    """What `X`, `y` and the other arguments of `fit` become. It is called `data` everywhere.

    Attributes:
        training: The rows to learn from, with their labels, weights and groups.
        validation: Rows that are never trained on, if there are any.
        label_names: One for each column of `y`.
        features: How the user's `X` became the columns that these rows have.
    """

    training: Labelled
    validation: Labelled | None
    label_names: list[str]
    features: Features

    @property
    def num_labels(self) -> int:
        """L."""
        return len(self.label_names)

    def training_labels(self) -> sparse.csr_array:
        """`y` of the training rows alone."""
        return self.training.y[self.training.rows]

    def unobserved_labels(self) -> list[int]:
        """The labels that are missing in every training row."""
        y = self.training_labels()
        gaps = np.bincount(y.indices[np.isnan(y.data)], minlength=self.num_labels)
        return np.flatnonzero(gaps == y.shape[0]).tolist()


def whole_groups(shuffled: Labelled, count: int) -> int:
    """The most first rows, up to `count`, that end with a group; and at least one group."""
    cuts = shuffled.group_starts()
    return int(max(cuts[1], cuts[cuts <= count][-1]))
