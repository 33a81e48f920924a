"""Labels held as one yes-or-no column each."""

from typing import Any

import numpy as np
from scipy import sparse

TRUTH = dict.fromkeys(["1", "1.0", "true", "t", "yes", "y"], 1.0) | dict.fromkeys(
    ["0", "0.0", "false", "f", "no", "n"], 0.0
)


def first_invalid(y: Any) -> tuple[int, int, float] | None:
    """Row, column and value of a cell of a label matrix that is not 0, 1 or NaN."""
    cells = sparse.coo_matrix(y)
    invalid = np.flatnonzero((cells.data != 0) & (cells.data != 1) & ~np.isnan(cells.data))
    if not len(invalid):
        return None
    first = invalid[0]
    return int(cells.row[first]), int(cells.col[first]), float(cells.data[first])
