"""Links between rows, as pairs `[2, P]` of their numbers, and the sets that they join."""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

#: What copies share must be e**3 times too unlikely to occur in that many rows by chance.
MARGIN = 3.0
#: A set of copies with more rows might as well be a cluster, or a level of a category.
FEW_COPIES = 10
_COMMON_SHARE = 0.05
_LEAST_COMMON = 4
_SAMPLE_ROWS = 5000


def no_links() -> np.ndarray:
    return np.empty((2, 0), int)


@dataclass(frozen=True)
class Likeness:
    """What a search found in one part of the rows, such as a column of text.

    Attributes:
        near: Links between rows that are nearly equal there, or equal, and not by chance.
        equal: Links between equal rows that would be unusual if they stood there only once.
        is_short: For each row, whether it holds so little that it may be a stock phrase, or a
            row of a few categories.
        reworded: Links between texts that agree at least as much as they differ.
    """

    near: np.ndarray
    equal: np.ndarray
    is_short: np.ndarray
    reworded: np.ndarray = field(default_factory=no_links)


def common_size(num_rows: int) -> float:
    """How many of the rows make something common among them."""
    return max(_LEAST_COMMON, _COMMON_SHARE * num_rows)


def sample_of(num_rows: int) -> np.ndarray:
    """Evenly spread rows, enough to tell what kind of values a column has."""
    return np.arange(0, num_rows, max(1, num_rows // _SAMPLE_ROWS))


def neighbours(order: np.ndarray) -> np.ndarray:
    """Links from each of these rows to the next."""
    return np.stack([order[:-1], order[1:]])


def pairs_to_compare(order: np.ndarray, num_training: int) -> np.ndarray:
    """Neighbours in this order. Those among training rows do not depend on validation rows."""
    is_training = order < num_training
    training = order[is_training]
    validation = order[~is_training]
    pairs = [neighbours(training), neighbours(validation)]
    if len(training):
        following = is_training.cumsum()[~is_training]
        for places in (following - 1, following):
            pairs.append(np.stack([validation, training.take(places, mode="clip")]))
    return np.hstack(pairs)


def first_with_key(keys: np.ndarray) -> np.ndarray:
    """For each row, the first row that has the same key."""
    _, firsts, key_numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[key_numbers]


def links_to(firsts: np.ndarray) -> np.ndarray:
    """Links from each row to its entry in `firsts`, unless that is the row itself."""
    rows = np.flatnonzero(firsts != np.arange(len(firsts)))
    return np.stack([rows, firsts[rows]])


def links_among(links: np.ndarray, is_chosen: np.ndarray) -> np.ndarray:
    """Those links that have a chosen row at both ends."""
    return links[:, is_chosen[links].all(0)]


def linked_sets(links: np.ndarray, num_rows: int) -> np.ndarray:
    """For each of the first `num_rows` rows, the number of its set by the links among those."""
    first, second = links[:, (links < num_rows).all(0)]
    graph = sparse.coo_array((np.ones(len(first)), (first, second)), (num_rows, num_rows))
    _, sets = connected_components(graph, directed=False)
    return sets


def without_rows(links: np.ndarray, is_left_out: np.ndarray) -> np.ndarray:
    """The links that touch none of these training rows. Validation rows have higher numbers."""
    return links[:, ~np.isin(links, np.flatnonzero(is_left_out)).any(0)]


def set_means(values: sparse.csr_array, sets: np.ndarray) -> sparse.csr_array:
    """`[sets, k]`: the mean of each set's rows of `values [n, k]`."""
    shares = 1 / np.bincount(sets)[sets]
    return sparse.csr_array((shares, (sets, np.arange(len(sets))))) @ values
