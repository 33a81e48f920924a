"""Where decisions go wrong: in which rows, and between which labels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import split_missing, tags_of
from torch_rgmp._utils.typing import Labels
from torch_rgmp.metrics._pairing import check_pair, with_decisions


def worst_rows(
    y_true: Labels, y_pred: Labels, *, label_names: Sequence[str] | None = None
) -> pd.DataFrame:
    """The rows with a mistake: the lowest F1 first, and among equals the most mistakes.

    Args:
        y_true: The true labels. A missing one is neither missed nor wrong.
        y_pred: The decisions.
        label_names: Names for the columns of arrays.

    Returns:
        Indexed by the row's position: its `f1`, and its `missed`, `wrong` and `right` tags.

    Examples:
        >>> worst_rows([["a"], ["a", "b"]], [["a"], ["a", "c"]]).to_dict("index")
        {1: {'f1': 0.5, 'missed': ['b'], 'wrong': ['c'], 'right': ['a']}}
    """
    cells, names = _outcomes(y_true, y_pred, label_names)
    hits = cells["right"].sum(1)
    mistakes = cells["missed"].sum(1) + cells["wrong"].sum(1)
    f1 = 2 * hits / np.maximum(2 * hits + mistakes, 1)
    rows = np.lexsort((-mistakes, f1))
    rows = rows[mistakes[rows] > 0]
    tags = {outcome: tags_of(matrix[rows], names) for outcome, matrix in cells.items()}
    return pd.DataFrame({"f1": f1[rows], **tags}, pd.Index(rows, name="position"))


def confused_labels(
    y_true: Labels, y_pred: Labels, *, label_names: Sequence[str] | None = None
) -> pd.DataFrame:
    """The pairs of labels of which one was missed where the other was wrongly given.

    The arguments are those of `worst_rows`.

    Returns:
        The commonest pair first: the `missed` label, the one `given` in its place, in how many
        `rows`, and their `fraction` of the rows that have the missed label.

    Examples:
        >>> confused_labels([["a"], ["a"], ["b"]], [["b"], ["a"], ["b"]]).to_dict("records")
        [{'missed': 'a', 'given': 'b', 'rows': 1, 'fraction': 0.5}]
    """
    cells, names = _outcomes(y_true, y_pred, label_names)
    pairs = sparse.coo_array(cells["missed"].T @ cells["wrong"])
    support = (cells["missed"] + cells["right"]).sum(0)
    table = pd.DataFrame({"missed": names[pairs.row], "given": names[pairs.col]})
    table = table.assign(rows=pairs.data.astype(int), fraction=pairs.data / support[pairs.row])
    order = np.lexsort((pairs.col, pairs.row, -table["fraction"], -pairs.data))
    return table.iloc[order].reset_index(drop=True)


def _outcomes(
    y_true: Labels, y_pred: Labels, label_names: Sequence[str] | None
) -> tuple[dict[str, sparse.csr_array], np.ndarray]:
    """The 0/1 matrix of each outcome, and the name of each column."""
    true, predicted, found = with_decisions(y_true, y_pred)
    check_pair(true, predicted)
    names: Sequence[object]
    if found:
        names = found
    elif label_names is not None:
        names = label_names
    else:
        names = range(true.shape[1])
    if len(names) != true.shape[1]:
        raise ValueError(f"there are {true.shape[1]} labels, but {len(names)} label_names")
    present, unknown = split_missing(true)
    given, _ = split_missing(predicted)
    right = present * given
    cells = {"missed": present - right, "wrong": given - right - unknown * given, "right": right}
    for matrix in cells.values():
        matrix.eliminate_zeros()
    return cells, np.array(list(map(str, names)), dtype=object)
