"""Which rows are copies of each other, and so must not score each other.

Rows are copies if they agree beyond chance as a whole, in one text, or in their measurements. Two
kinds of alike rows are no copies, since new rows will be like them too: stock phrases and rows of
a few categories; and large sets whose labels differ, such as the reviews of one product.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.typing import Numbers, Rows
from torch_rgmp.features._column import without_cell_warnings
from torch_rgmp.features._comparable import in_given_rows, in_matrix, in_table, stacked
from torch_rgmp.features._features import Features
from torch_rgmp.features._links import (
    FEW_COPIES,
    Likeness,
    common_size,
    first_with_key,
    linked_sets,
    links_among,
    links_to,
    no_links,
    set_means,
    without_rows,
)
from torch_rgmp.features._same_numbers import by_equal_rows
from torch_rgmp.training.data import Labelled

_LEAST_GROUPS = 5  # one for each fold
_STOCK_REPEATS = 4  # a stock phrase occurs that many times as often as other rows do
_USUAL_REPEATS = 3  # the most that is taken as usual, if there are no long rows to tell by
_LABEL_VARIANCE = 1 / 3  # among copies at most, as a share of that among all rows
_REWORDED_SHARE = 0.3  # of the rows
_MOST_COPIES = 2000  # a larger set would fill an expert's sample, and its square the memory


@dataclass(frozen=True)
class Copies:
    """Numbers that rows share with their copies.

    Attributes:
        training: For each training row.
        counted_once: The same, but shared by equal stock phrases too. Those score each other,
            but repeating one must not get it past the limit on what a model stores.
        with_validation: For each training row, and then each validation row.
    """

    training: np.ndarray
    counted_once: np.ndarray
    with_validation: np.ndarray

    @classmethod
    def none(cls, num_rows: int) -> Self:
        """Of training rows that are all different."""
        return cls(np.arange(num_rows), np.arange(num_rows), np.arange(num_rows))

    def trained_on(self, rows: np.ndarray) -> np.ndarray:
        """For each validation row, whether it is a copy of one of these training rows."""
        return np.isin(self.with_validation[len(self.training) :], self.with_validation[rows])

    def validation_groups(self) -> np.ndarray | None:
        """As `groups`, for the validation rows among themselves."""
        return _numbered(self.with_validation[len(self.training) :])

    def distinct(self, rows: np.ndarray) -> np.ndarray:
        """Those of the training `rows` that are the first to be `counted_once`."""
        _, firsts = np.unique(self.counted_once[rows], return_index=True)
        return np.sort(rows[firsts])

    def groups(self, given: Numbers | None) -> np.ndarray | None:
        """A number from 0 for each training row, shared with its copies and its `given` group.

        It is `None` if no rows share one. A row whose group has no name is in no group.
        """
        if given is None:
            return _numbered(self.training)
        num_rows = len(self.training)
        names = np.asarray(from_tensor(given), object)
        if names.shape != (num_rows,):
            raise ValueError(f"groups must have shape ({num_rows},), got {names.shape}")
        numbers, _ = pd.factorize(names)
        numbers = np.where(numbers < 0, num_rows + np.arange(num_rows), numbers)
        links = [links_to(first_with_key(keys)) for keys in (self.training, numbers)]
        joined = linked_sets(np.hstack(links), num_rows)
        count = joined.max() + 1
        if count < _LEAST_GROUPS:
            raise ValueError(
                f"rows are scored by those of other groups, which takes at least {_LEAST_GROUPS} "
                f"groups, but there are {count}"
            )
        return _numbered(joined)


def find_copies(
    features: Features,
    training: Labelled,
    validation: Labelled | None = None,
    *,
    only_equal: bool = False,
) -> Copies:
    """Search all the rows of `training.X`, and of `validation.X` with them.

    Args:
        features: What made those, without views.
        training: The rows to learn from.
        validation: The rows to validate on, if there are any.
        only_equal: Whether rows of a matrix that are merely near each other are no copies.
    """
    num_training = training.y.shape[0]
    X_val = None
    y = training.y
    if validation is not None:
        X_val = validation.X
        y = sparse.vstack([y, validation.y], format="csr")

    if features.as_given:
        found = in_given_rows(training.X, X_val)
    elif only_equal:
        found = [by_equal_rows(stacked(training.X, X_val), num_training)]
    elif features.table is None:
        found = in_matrix(stacked(training.X, X_val), num_training)
    else:
        found = in_table(features.table, stacked(training.X, X_val), num_training)
    return _Judge(y == 1, num_training).copies(found)


def row_groups(
    X: Rows, y: sparse.csr_array, groups: Numbers | None, features: Features
) -> np.ndarray | None:
    """`Copies.groups` for rows as the user gave them, which `features` read."""
    plain = features.without_views()
    with without_cell_warnings():  # whatever learns from the rows warns of them
        rows = Labelled.checked(plain.transform(X, "the search for copies"), y)
    return find_copies(plain, rows).groups(groups)


def _numbered(sets: np.ndarray) -> np.ndarray | None:
    distinct, numbers = np.unique(sets, return_inverse=True)
    return None if len(distinct) == len(sets) else numbers


class _Judge:
    """Tells copies from other alike rows.

    Args:
        has_label: `[n, L]`, for the training rows and then the validation rows.
        num_training: The number of the former. They alone decide what is a kind of row.
    """

    def __init__(self, has_label: sparse.csr_array, num_training: int) -> None:
        self.has_label = has_label
        self.num_training = num_training
        self.num_rows = has_label.shape[0]
        self.common = common_size(num_training)

    def copies(self, found: list[Likeness]) -> Copies:
        """The first of `found` is of whole rows, and any others are of parts."""
        if not found:
            return self._linked(no_links(), no_links())
        whole = found[0]
        is_stock = self._are_stock(whole)
        links = self._of_whole_rows(whole, is_stock)

        further = [self._of_part(part) for part in found[1:]]
        further += [self._reworded(part, links) for part in found if part.reworded.size]
        if further:  # together they may chain all rows, as when each row is a pair of sentences
            joined = self._unless_mixed(np.hstack([links, *further]), self.common)
            links = np.hstack([links, joined])

        sizes = np.bincount(linked_sets(links, self.num_training))
        if len(sizes) < _LEAST_GROUPS and sizes.max() >= self.common:
            return self._linked(no_links(), no_links())  # a few kinds, which no folds can part

        repeats = whole.equal
        if is_stock.mean() > 0.5:  # counted once, they would leave next to nothing to learn from
            repeats = links_among(repeats, ~whole.is_short)
        return self._linked(links, repeats)

    def _linked(self, links: np.ndarray, repeats: np.ndarray) -> Copies:
        return Copies(
            training=linked_sets(links, self.num_training),
            counted_once=linked_sets(np.hstack([links, repeats]), self.num_training),
            with_validation=linked_sets(links, self.num_rows),
        )

    def _of_whole_rows(self, whole: Likeness, is_stock: np.ndarray) -> np.ndarray:
        near = self._unless_mixed(without_rows(whole.near, is_stock), self.common)
        return np.hstack([near, self._often_repeated(whole)])

    def _of_part(self, part: Likeness) -> np.ndarray:
        links = np.hstack([part.near, self._often_repeated(part)])
        links = without_rows(links, self._are_stock(part))
        return self._unless_mixed(links, min(self.common, FEW_COPIES + 1))

    def _often_repeated(self, part: Likeness) -> np.ndarray:
        """The links between equal long rows so many that their words or values look common."""
        links = links_among(part.equal, ~part.is_short)
        sizes = self._set_sizes(links)
        return without_rows(links, (sizes < min(self.common, FEW_COPIES)) | (sizes > _MOST_COPIES))

    def _reworded(self, part: Likeness, copies: np.ndarray) -> np.ndarray:
        """The links between reworded texts with the same labels, where they are no chance."""
        label_keys = self.has_label @ np.random.default_rng(0).random(self.has_label.shape[1])
        first, second = part.reworded
        links = part.reworded[:, label_keys[first] == label_keys[second]]
        # The words of a common set of `copies` look common, so any other word looks weighty.
        in_common_set = np.flatnonzero(self._set_sizes(copies) >= max(self.common, FEW_COPIES))
        to_common_sets = links[:, np.isin(links, in_common_set).any(0)]
        in_small_sets = without_rows(links, self._set_sizes(links) > FEW_COPIES)
        return np.hstack([to_common_sets, self._if_prevalent(in_small_sets)])

    def _if_prevalent(self, links: np.ndarray) -> np.ndarray:
        """`links`, if many training rows have one; or those of validation rows, if many do."""
        if (self._set_sizes(links) > 1).mean() >= _REWORDED_SHARE:
            return links

        is_validation = links >= self.num_training
        across = links[:, is_validation[0] != is_validation[1]]
        num_copied = len(np.unique(across.max(0)))
        if num_copied >= _REWORDED_SHARE * (self.num_rows - self.num_training):
            return across
        return no_links()

    def _set_sizes(self, links: np.ndarray) -> np.ndarray:
        """For each training row, the size of its set."""
        sets = linked_sets(links, self.num_training)
        return np.bincount(sets)[sets]

    def _are_stock(self, part: Likeness) -> np.ndarray:
        """For each training row, whether it is short, and repeated far more than long rows are.

        If all such rows together are not common, they move no figure, and pass for copies.
        """
        sets = linked_sets(np.hstack([part.near, part.equal]), self.num_training)
        sizes = np.bincount(sets)
        is_short = np.bincount(sets, part.is_short[: self.num_training]) > sizes / 2
        if (~is_short).sum() >= _LEAST_GROUPS:
            least_size = _STOCK_REPEATS * float(np.median(sizes[~is_short]))
        else:
            usual_size = min(float(np.median(sizes)), _USUAL_REPEATS)
            least_size = min(self.common, _STOCK_REPEATS * usual_size)
        is_stock = (is_short & (sizes >= least_size))[sets]
        return is_stock & (is_stock.sum() >= self.common)

    def _unless_mixed(self, links: np.ndarray, least_size: float) -> np.ndarray:
        """`links`, less those of any set of `least_size` rows or more whose labels differ."""
        sets = linked_sets(links, self.num_training)
        sizes = np.bincount(sets)
        is_mixed = sizes >= least_size
        if is_mixed.any():
            overall = self._label_variances(np.zeros_like(sets))
            is_mixed &= self._label_variances(sets) > _LABEL_VARIANCE * overall
        return without_rows(links, (is_mixed | (sizes > _MOST_COPIES))[sets])

    def _label_variances(self, sets: np.ndarray) -> np.ndarray:
        """For each set, the sum of the labels' variances among its rows."""
        rates = set_means(self.has_label[: self.num_training], sets)
        return (rates.sum(1) - rates.power(2).sum(1)).round(9)
