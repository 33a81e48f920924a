"""Choosing and merging lists of labels. A list is a row of `[B, K]`, best first; -1 pads."""

import numpy as np
from scipy import sparse

from torch_rgmp._utils.sparse_rows import rows_of_values


def best_stored(scores: sparse.csr_array, k: int) -> np.ndarray:
    """`[B, k]`: the columns of each row's highest stored scores."""
    row = rows_of_values(scores)
    contenders = np.flatnonzero(scores.data >= _kth_highest(scores, k)[row])
    row = row[contenders]
    columns = scores.indices[contenders]
    places, ranks = best_in_rows(row, columns, scores.data[contenders], k)
    best = np.full((scores.shape[0], k), -1)
    best[row[places], ranks] = columns[places]
    return best


def best_in_rows(
    row: np.ndarray, column: np.ndarray, merit: np.ndarray, k: int
) -> tuple[np.ndarray, np.ndarray]:
    """The places of each row's `k` best cells, and their ranks from 0. `row` is ascending."""
    # Among equals the lower column wins. Otherwise a row's list would depend on its batch.
    order = np.lexsort((column, -merit, row))
    ranks = np.arange(len(row)) - np.searchsorted(row, row)
    return order[ranks < k], ranks[ranks < k]


def _kth_highest(scores: sparse.csr_array, k: int) -> np.ndarray:
    """`[B]`; -inf for a row that stores fewer."""
    lengths = np.diff(scores.indptr)
    is_filled = np.arange(lengths.max(initial=k)) < lengths[:, None]
    values = np.full(is_filled.shape, -np.inf, np.result_type(scores.dtype, np.float32))
    values[is_filled] = scores.data
    values.partition(-k, axis=1)
    return values[:, -k]


def merged(lists: list[np.ndarray], k: int) -> np.ndarray:
    """`[B, k]`: the first different labels of the `lists`, which are read one after another."""
    labels = np.hstack([*lists, np.full((len(lists[0]), k), -1)])
    order = np.argsort(labels, axis=1, kind="stable")
    ascending = np.take_along_axis(labels, order, 1)
    ascending[:, 1:][ascending[:, 1:] == ascending[:, :-1]] = -1
    np.put_along_axis(labels, order, ascending, 1)
    padding_last = np.argsort(labels < 0, axis=1, kind="stable")
    return np.take_along_axis(labels, padding_last[:, :k], 1)


def in_turns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[B, 2 K]`: one label of each list, then the next of each."""
    return np.stack([first, second], axis=2).reshape(len(first), -1)
