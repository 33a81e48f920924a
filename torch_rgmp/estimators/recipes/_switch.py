"""Where a shortlist takes over from scoring all labels. docs/many-labels.md has the figures."""

from collections.abc import Mapping
from typing import Any

from scipy import sparse

from torch_rgmp._utils.labels import from_tensor, label_matrix
from torch_rgmp._utils.typing import Labels, Rows
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS
from torch_rgmp.features import Features, without_cell_warnings

#: From here on, scoring all labels can take more than it is worth.
MANY_LABELS = 1000
_TOO_MANY_LABELS = 5000  # to score all, whatever the data
_FEW_IN_A_ROW = 8  # labels; with Delicious' 19, a shortlist lost 0.04 of F1
# On text without an encoder, the two were as accurate even at about half of these sizes.
_MANY_LABELS_FOR_TEXT = 500
_MANY_CELLS_FOR_TEXT = 1 << 23


def needs_shortlist(
    X: Rows,
    y: Labels,
    num_rows: int,
    num_labels: int,
    features: Features | None,
    params: Mapping[str, Any],
) -> bool:
    """Whether a shortlist does better on these arguments of `fit`, for a classifier's `params`."""
    if num_labels > _TOO_MANY_LABELS:
        return True
    num_cells = num_rows * num_labels
    if num_labels < _MANY_LABELS_FOR_TEXT or num_cells <= _MANY_CELLS_FOR_TEXT:
        return False
    labels_per_row = int((label_matrix(y)[0].data == 1).sum()) / num_rows
    if labels_per_row > _FEW_IN_A_ROW:
        return False

    experts_would_sample = num_labels >= MANY_LABELS and num_cells > MAX_SCORED_CELLS
    if sparse.issparse(from_tensor(X)) or params["text_encoder"] is not None:
        return experts_would_sample
    if features is None:
        with without_cell_warnings():  # which the fit itself will give
            features = Features.fit(X, params["column_types"], own_encoder=False)
    # Measurements often need trees and networks, while a shortlist's vectors are linear in them.
    return features.has_text
