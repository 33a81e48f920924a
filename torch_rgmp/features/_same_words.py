"""Finding rows that have nearly the same words, in a text or in any wide and sparse matrix.

A word's information is the logarithm of its rarity among the training rows. Rows are sorted many
times by hashes that similar rows tend to share, and only neighbours in those orders are compared,
so the cost is about linear.
"""

import numpy as np
from scipy import sparse

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.features._links import (
    MARGIN,
    Likeness,
    common_size,
    first_with_key,
    linked_sets,
    links_among,
    links_to,
    no_links,
    pairs_to_compare,
    set_means,
    without_rows,
)

_ROUNDS = 16  # of sorting; two short texts that differ in a word meet in a third of them
_HASHES = 3  # in the key of one round
_MOST_DIFFERENT = 0.25  # of the information in the shared words; one word may always differ
_SHORT_WORDS = 6  # not counting those that most rows have


def by_words(X: Matrix, num_training: int, *, is_text: bool) -> Likeness:
    """Compare the rows of `X`, of which the first `num_training` train and the rest validate."""
    present = (sparse.csr_array(X) != 0).astype(np.float32)
    present.sort_indices()
    training = present[:num_training]
    information = _information(training)
    near, reworded = _near_links(present, information, num_training)
    near = without_rows(near, _are_only_chained(training, information, near))
    if not is_text:  # unrelated molecules, say, often share half of their features
        reworded = no_links()

    firsts = first_with_key(present @ np.random.default_rng(0).random(present.shape[1]))
    different = np.unique(firsts[:num_training])
    information = _information(training[different])
    is_unusual = present @ information > np.log(len(different)) + MARGIN
    equal = links_among(links_to(firsts), is_unusual)
    is_telling = information >= np.log(2)
    is_short = present @ is_telling <= _SHORT_WORDS
    return Likeness(near, equal, is_short, reworded)


def _information(present: sparse.csr_array) -> np.ndarray:
    return np.log(present.shape[0]) - np.log(present.sum(0).clip(min=1))


def _near_links(
    present: sparse.csr_array, information: np.ndarray, num_training: int
) -> tuple[np.ndarray, np.ndarray]:
    """The links between near copies, and those between rows that agree as much as they differ."""
    least_shared = np.log(num_training) + MARGIN
    total = present @ information
    rows = np.flatnonzero(total > least_shared)
    if len(rows) < 2:
        return no_links(), no_links()

    searched = present[rows]
    rng = np.random.default_rng(0)
    near = []
    reworded = []
    for _ in range(_ROUNDS):
        order = rows[_similar_side_by_side(searched, information, rng)]
        pairs = pairs_to_compare(order, num_training)
        shared = _shared_information(present, information, pairs)
        different = total[pairs].sum(0) - 2 * shared
        is_no_chance = shared > least_shared
        near.append(pairs[:, is_no_chance & _are_close(shared, different, num_training)])
        reworded.append(pairs[:, is_no_chance & (different <= shared)])
    return np.hstack(near), np.hstack(reworded)


def _are_close(shared: np.ndarray, different: np.ndarray, num_training: int) -> np.ndarray:
    rarest_word = np.log(num_training) + 1e-6
    return different <= np.maximum(_MOST_DIFFERENT * shared, rarest_word)


def _similar_side_by_side(
    present: sparse.csr_array, information: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """An order by weighted MinHash: rows have the same least ticket as often as they overlap."""
    draws = rng.exponential(size=(_HASHES, present.shape[1])) / (information + 1e-9)
    keys = [np.minimum.reduceat(tickets[present.indices], present.indptr[:-1]) for tickets in draws]
    return np.lexsort(keys)


def _shared_information(
    present: sparse.csr_array, information: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    shared = np.empty(pairs.shape[1])
    for chunk in row_chunks(len(shared), present.nnz // present.shape[0]):
        first, second = pairs[:, chunk]
        shared[chunk] = (present[first] * present[second]) @ information
    return shared


def _are_only_chained(
    training: sparse.csr_array, information: np.ndarray, links: np.ndarray
) -> np.ndarray:
    """For each row, whether its set is common, and two random rows of it are not close.

    That is a topic with few words, in which each row is a step away from some other.
    """
    num_training = training.shape[0]
    sets = linked_sets(links, num_training)
    rates = set_means(training, sets)
    shared = rates.power(2) @ information
    different = 2 * (rates @ information - shared)
    is_common = np.bincount(sets) >= common_size(num_training)
    # Each of the two rows may differ from their original.
    return (is_common & ~_are_close(shared, different / 2, num_training))[sets]
