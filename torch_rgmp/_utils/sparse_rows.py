"""The rows of a CSR matrix as lists of equal length: `columns [n, K]`, in which -1 pads."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp._utils.typing import Matrix


def rows_of_values(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored value."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def with_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """A new matrix that has `values` in the places where `matrix` stores its own."""
    return sparse.csr_array((values, matrix.indices.copy(), matrix.indptr.copy()), matrix.shape)


def where_stored(matrix: sparse.csr_array, chosen: np.ndarray) -> sparse.csr_array:
    """The 0/1 matrix of the stored values that the mask `chosen` marks."""
    marks = with_values(matrix, chosen.astype(np.int64))
    marks.eliminate_zeros()
    return marks


def to_lists(matrix: sparse.csr_array, padding: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's stored columns and values, both `[n, K]`. K is at least 1."""
    lengths = np.diff(matrix.indptr)
    is_filled = np.arange(lengths.max(initial=1)) < lengths[:, None]
    columns = np.full(is_filled.shape, -1)
    columns[is_filled] = matrix.indices
    values = np.full(is_filled.shape, padding, np.result_type(matrix.dtype, np.float32))
    values[is_filled] = matrix.data
    return columns, values


def from_lists(columns: np.ndarray, values: np.ndarray, width: int) -> sparse.csr_array:
    """The inverse of `to_lists`. Padding may stand anywhere."""
    is_filled = columns >= 0
    starts = np.concatenate([[0], is_filled.sum(1).cumsum()])
    parts = (values[is_filled], columns[is_filled], starts)
    matrix = sparse.csr_array(parts, (len(columns), width))
    matrix.sort_indices()
    return matrix


def values_in(matrix: Matrix, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The value of each cell `(rows[i], columns[i])`."""
    if not len(rows):  # scipy would give a sparse result
        return np.zeros(0, matrix.dtype)
    return matrix[rows, columns]


def values_at(matrix: Matrix, columns: np.ndarray) -> np.ndarray:
    """`[n, K]`: each row's values in its `columns`, and 0 for padding."""
    is_filled = columns >= 0
    values = np.zeros(columns.shape, matrix.dtype)
    values[is_filled] = values_in(matrix, np.nonzero(is_filled)[0], columns[is_filled])
    return values


def as_matrix(values: Any, dtype: Any = None) -> Matrix:
    """A sparse matrix as CSR in order, which shares nothing with it; anything else as an array."""
    if not sparse.issparse(values):
        return np.asarray(values, dtype)
    matrix = sparse.csr_array(values, dtype=dtype, copy=True)
    matrix.sum_duplicates()
    return matrix


def stacked(parts: Iterable[Matrix]) -> Matrix:
    """Arrays or CSR matrices, one below another."""
    parts = list(parts)
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)
    return sparse.vstack(parts, format="csr")


def stored_per_row(matrix: Matrix) -> int:
    """The most values that one row stores."""
    if isinstance(matrix, np.ndarray):
        return matrix.shape[1]
    return int(np.diff(matrix.indptr).max(initial=0))
