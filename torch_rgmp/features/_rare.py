"""What too few rows have for a model to keep it: a rare term, or a value far from all others.

Every function here takes distinct rows: one of each set of copies.
"""

import numpy as np
from scipy import sparse

from torch_rgmp._utils.typing import Matrix

#: Whatever a model stores must stand for this many rows that are not copies of each other.
LEAST_ROWS = 3
_REACH = 3  # in ranges of a column's other values; for a normal variable, about 20 deviations


def are_common(X: Matrix) -> np.ndarray:
    """For each column, whether enough rows have a number other than 0 in it."""
    rows = sparse.csr_array(X)
    filled = np.nan_to_num(rows.data) != 0
    return np.bincount(rows.indices[filled], minlength=X.shape[1]) >= LEAST_ROWS


def without_odd_values(values: np.ndarray) -> np.ndarray:
    """`values [n, k]`, with NaN for each that could be read from its column's mean and spread.

    Those are the one or two at either end that lie far from the rest, and all of a column that has
    too few values.
    """
    ordered = np.sort(values, axis=0)  # NaN comes last
    known = (~np.isnan(values)).sum(0)
    ends = np.clip((known - LEAST_ROWS) // 2, 0, LEAST_ROWS - 1)
    columns = np.arange(values.shape[1])
    low = ordered[ends, columns].astype(float)
    high = ordered[known - 1 - ends, columns].astype(float)
    reach = _REACH * (high - low)
    is_usual = (values >= low - reach) & (values <= high + reach) & (known >= LEAST_ROWS)
    return np.where(is_usual, values, np.nan)


def common_sizes(X: Matrix) -> np.ndarray:
    """For each column, a power of two that its large values come near; 1 for a rare column.

    It takes the place of the largest value, which is one row's own.
    """
    columns = sparse.csc_array(X)
    sizes = np.abs(np.nan_to_num(columns.data))
    column_of = np.repeat(np.arange(X.shape[1]), np.diff(columns.indptr))
    largest_first = sizes[np.lexsort((-sizes, column_of))]
    common = are_common(X)
    reached = np.ones(X.shape[1])
    reached[common] = largest_first[columns.indptr[:-1][common] + LEAST_ROWS - 1]
    return 2 ** np.ceil(np.log2(reached))
