"""Where a shortlist takes over from scoring all labels. docs/many-labels.md has the figures."""

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import from_tensor, label_matrix
from torch_rgmp._utils.typing import Labels, Rows
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS

#: With fewer, all labels are scored.
MANY_LABELS = 1000
_TOO_MANY_LABELS = 5000  # to score all, whatever the data
_FEW_IN_A_ROW = 8  # labels; with Delicious' 19, a shortlist lost 0.04 of F1


def needs_shortlist(X: Rows, y: Labels, num_rows: int, num_labels: int) -> bool:
    """Whether a shortlist does better on these arguments of `fit`."""
    if num_labels > _TOO_MANY_LABELS:
        return True
    if num_labels < MANY_LABELS or num_rows * num_labels <= MAX_SCORED_CELLS:
        return False
    labels_per_row = int((label_matrix(y)[0].data == 1).sum()) / num_rows
    return labels_per_row <= _FEW_IN_A_ROW and not _are_measurements(X)


def _are_measurements(X: Rows) -> bool:
    """Those often need trees and networks, while a shortlist's vectors are linear in them."""
    rows = from_tensor(as_pandas(X))
    if isinstance(rows, pd.DataFrame):
        return all(map(pd.api.types.is_numeric_dtype, rows.dtypes))
    return not sparse.issparse(rows) and np.ndim(rows[:1]) == 2
