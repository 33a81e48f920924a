"""Known labels as signs: a CSR matrix that stores 1 for a confirmed one and -1 for a rejected one.

Unlike 1, 0 and NaN, these take no room for the labels that are unknown.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.labels import is_tag_lists, label_matrix, row_chunks, without_unseen


def known_signs(known: Any, names: Sequence[str]) -> sparse.csr_array:
    """The signs of a classifier's argument `known`, whose labels have these `names`."""
    known = as_pandas(known)
    if is_tag_lists(known):
        confirmed, _ = label_matrix(list(map(set, without_unseen(known, names))), names)
        return confirmed.astype(np.int8)
    return as_signs(label_matrix(known, names, "known", unlisted_unknown=True)[0])


def as_signs(values: sparse.csr_array) -> sparse.csr_array:
    """From 1, 0 and NaN."""
    parts = [sparse.csr_array((0, values.shape[1]), dtype=np.int8)]
    for rows in row_chunks(*values.shape):
        signs = np.nan_to_num(2 * values[rows].toarray() - 1)
        parts.append(sparse.csr_array(signs.astype(np.int8)))
    return sparse.vstack(parts, format="csr")


def as_values(signs: sparse.csr_array) -> np.ndarray:
    """A few rows as a dense array of 1, 0 and NaN."""
    dense = signs.toarray()
    return np.where(dense == 0, np.nan, dense > 0).astype(np.float32)
