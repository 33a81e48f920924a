"""Every accepted form of `y`, brought to one: a CSR matrix that stores each 1 and each NaN."""

import warnings
from collections.abc import Iterator, Sequence
from numbers import Number
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.frames import as_pandas
from torch_rgmp._utils.messages import listing

_CELLS_PER_CHUNK = 1 << 21
_COLLECTIONS = (list, tuple, set, frozenset, np.ndarray)


def row_chunks(num_rows: int, width: int) -> Iterator[slice]:
    """Slices of rows, each small enough to be made dense."""
    step = max(1, _CELLS_PER_CHUNK // max(1, width))
    return (slice(start, min(start + step, num_rows)) for start in range(0, num_rows, step))


def ones_at(rows: Sequence[Sequence[int]], width: int) -> sparse.csr_matrix:
    """The 0/1 matrix whose rows have a 1 in these columns."""
    columns = [column for row in rows for column in row]
    ends = np.cumsum([0, *map(len, rows)])
    return sparse.csr_matrix((np.ones(len(columns)), columns, ends), (len(rows), width), np.float32)


def tags_of(y: Any, names: Sequence[str] | np.ndarray) -> list[list[str]]:
    """The names of the columns in which each row of a dense or sparse `y` has a 1."""
    return [[names[j] for j in row] for row in sparse.lil_array(y == 1).rows]


def from_tensor(values: Any) -> Any:
    """A torch tensor as a numpy array or scipy matrix; anything else as it is."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    if values.is_floating_point() and values.element_size() < 4:
        values = values.float()
    if "sparse" not in str(values.layout):
        return values.numpy()
    values = values.to_sparse_coo().coalesce()
    return sparse.csr_array((values.values().numpy(), values.indices().numpy()), values.shape)


def label_shape(y: Any) -> tuple[int, int]:
    """The shape that `label_matrix` will give `y`, without converting it; zeros if it has none."""
    y = as_pandas(y)
    if is_tag_lists(y):
        return len(y), len({str(tag) for row in y for tag in row})
    shape = y.shape if hasattr(y, "shape") else np.asarray(y).shape
    return shape if len(shape) == 2 else (0, 0)


def is_tag_lists(y: Any) -> bool:
    """Rows of equal length that hold only numbers are a matrix; other collections are tags."""
    is_vector = isinstance(y, np.ndarray) and y.ndim == 1
    is_sequence = is_vector or isinstance(y, list | tuple | pd.Series)
    if not is_sequence or not any(isinstance(row, _COLLECTIONS) for row in y):
        return False
    for place, row in enumerate(y):
        if not isinstance(row, _COLLECTIONS):
            raise ValueError(
                f"row {place} of the labels is {row!r}, while others are lists: "
                "write [] for a row with no tags, or leave it out if its tags are not known"
            )
    if len({len(row) for row in y}) > 1 or any(isinstance(row, set | frozenset) for row in y):
        return True
    return not all(_holds_numbers(row) for row in y)


def _holds_numbers(row: Any) -> bool:
    return len(row) > 0 and all(cell is None or isinstance(cell, Number | np.bool_) for cell in row)


def _from_tags(rows: Any, names: Sequence[str] | None) -> tuple[sparse.csr_array, list[str]]:
    if names is None:
        tags = {tag for row in rows for tag in row}
        numbers_first = sorted(tags, key=lambda tag: (isinstance(tag, str), tag))
        names = list(dict.fromkeys(map(str, numbers_first)))
    place = {name: column for column, name in enumerate(names)}
    try:
        columns = [sorted({place[str(tag)] for tag in row}) for row in rows]
    except KeyError as error:
        raise ValueError(f"the tag {error.args[0]!r} is not one of the known labels") from None
    return sparse.csr_array(ones_at(columns, len(names))), list(names)


def without_unseen(rows: Any, names: Sequence[str]) -> list[list[str]]:
    """Each row's tags that are among `names`, with a warning if some are not."""
    tags = [list(map(str, row)) for row in rows]
    unseen = {tag for row in tags for tag in row}.difference(names)
    if unseen:
        warn_of_unseen(sorted(unseen))
    return [[tag for tag in row if tag not in unseen] for row in tags]


def warn_of_unseen(tags: Sequence[str]) -> None:
    """Say that these known tags are not among a model's labels."""
    message = f"known tags that training never saw inform no other tag: {listing(tags)}"
    warnings.warn(message, stacklevel=2)


def with_unseen_tags(tags: list[list[str]], known: Any, names: Sequence[str]) -> list[list[str]]:
    """Each row's decided `tags`, after those of its `known` tags that are not among `names`."""
    known = as_pandas(known)
    if not is_tag_lists(known):
        return tags
    labels = set(names)
    completed = []
    for given, decided in zip(known, tags, strict=True):
        unseen = [tag for tag in dict.fromkeys(map(str, given)) if tag not in labels]
        completed.append(unseen + decided)
    return completed


def _from_frame(
    frame: pd.DataFrame, names: Sequence[str] | None, what: str
) -> tuple[Any, list[str]]:
    columns = [str(column) for column in frame.columns]
    if len(set(columns)) < len(columns):
        twice = next(name for name in columns if columns.count(name) > 1)
        raise ValueError(f"{what} has two columns named {twice!r}")
    has_names = not isinstance(frame.columns, pd.RangeIndex)
    if names is not None and has_names and columns != list(names):
        odd = set(columns).symmetric_difference(names)
        if odd:
            raise ValueError(f"the columns of {what} differ from the labels in {sorted(odd)[:5]}")
        frame = frame.set_axis(columns, axis=1)[list(names)]
        columns = list(names)
    if columns and all(_omits_zeros(dtype) for dtype in frame.dtypes):
        return frame.sparse.to_coo(), columns
    if not all(isinstance(dtype, np.dtype) for dtype in frame.dtypes):  # others may hold pd.NA
        frame = frame.astype(object).where(frame.notna(), np.nan)
    return frame.to_numpy(), columns


def _omits_zeros(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0


def _from_array(y: Any, what: str) -> sparse.csr_array:
    array = np.asarray(y)
    if array.ndim == 1:
        array = array[:, None]
    if array.ndim != 2:
        raise ValueError(f"{what} must have shape [rows, labels], got {list(array.shape)}")
    if array.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {what}")
    try:
        if array.dtype.kind not in "biu":
            array = array.astype(np.float32)
        return sparse.csr_array(array)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"Unknown label type: {what} must hold 0, 1 or NaN, or a list of tags for each row, "
            f"which io.parse_tags makes from text ({error})"
        ) from None


def label_matrix(
    y: Any,
    names: Sequence[str] | None = None,
    what: str = "y",
    *,
    unlisted_unknown: bool = False,
) -> tuple[sparse.csr_array, list[str] | None]:
    """Return `y` as a float32 CSR matrix, and its label names if it has any.

    Args:
        y: A dense or sparse matrix (numpy, scipy, torch), a table, or a list of tags per row.
        names: Labels that are already fixed. Tags and a frame's columns are matched to them.
        what: What to call `y` in an error.
        unlisted_unknown: Whether a tag or a column that is not listed is unknown (NaN). A tag
            that is not among `names` is then passed over, with a warning.
    """
    y = as_pandas(from_tensor(y))
    found = None
    if is_tag_lists(y):
        if unlisted_unknown and names is not None:
            y = without_unseen(y, names)
        y, found = _from_tags(y, names)
        if unlisted_unknown:
            y = np.where(y.toarray() > 0, np.float32(1), np.float32(np.nan))
    elif isinstance(y, pd.DataFrame):
        if unlisted_unknown and names is not None and set(map(str, y.columns)) < set(names):
            y = y.rename(columns=str).reindex(columns=names)
        y, found = _from_frame(y, names, what)
    elif isinstance(y, pd.Series):
        y = y.tolist()
    if not sparse.issparse(y):
        y = _from_array(y, what)
    matrix = sparse.csr_array(y).astype(np.float32)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    _check_binary(matrix.data, what)
    if names is not None and matrix.shape[1] != len(names):
        raise ValueError(f"{what} has {matrix.shape[1]} labels, but {len(names)} are expected")
    return matrix, found


def _check_binary(nonzero: np.ndarray, what: str) -> None:
    """The error has the words that scikit-learn's own checks look for."""
    wrong = nonzero[(nonzero != 1) & ~np.isnan(nonzero)]
    if len(wrong):
        kind = "multiclass" if wrong[0] == np.round(wrong[0]) else "continuous"
        raise ValueError(
            f"Only binary classification is supported for each label: {what} must hold 0, 1 or "
            f"NaN (missing), but holds the {kind} value {wrong[0]:g}"
        )


def aligned_labels(y: Any, names: Any, what: str = "y", *, extra: bool = True) -> sparse.csr_array:
    """`y` in the order of a model's label `names`.

    Tags that the model does not have follow as further columns, or are left out if not `extra`.
    """
    y = as_pandas(y)
    matrix, found = label_matrix(y, what=what)
    if names is None:
        return matrix
    if found is None or hasattr(y, "columns"):
        is_unnamed = list(names) == list(map(str, range(len(names))))
        if is_unnamed or found is None:  # so the columns are matched by position
            y = matrix
        return label_matrix(y, list(names), what)[0]
    place = {name: column for column, name in enumerate(dict.fromkeys([*names, *found]))}
    columns = np.array([place[name] for name in found], dtype=np.int64)[matrix.indices]
    aligned = sparse.csr_array((matrix.data, columns, matrix.indptr), (matrix.shape[0], len(place)))
    if extra:
        return aligned
    return aligned[:, : len(names)]


def widened(values: Any, width: int) -> sparse.csr_array:
    """`values` with zeros in the columns of tags that it does not have."""
    matrix = sparse.csr_array(values)
    matrix.resize((matrix.shape[0], max(width, matrix.shape[1])))
    return matrix


def widened_scores(scores: Any, width: int) -> Any:
    """`widened`, which leaves dense scores dense: a 0 among them is a score like any other."""
    if sparse.issparse(scores):
        return widened(scores, width)
    return np.pad(scores, ((0, 0), (0, width - scores.shape[1])))


def split_missing(y: sparse.csr_array) -> tuple[sparse.csr_array, sparse.csr_array]:
    """The 0/1 float64 matrices of the labels that are present and of those that are missing."""
    return _ones_where(y, y.data == 1), _ones_where(y, np.isnan(y.data))


def _ones_where(y: sparse.csr_array, chosen: np.ndarray) -> sparse.csr_array:
    """A matrix with a 1 at each of `y`'s stored entries that is `chosen`."""
    ones = sparse.csr_array((chosen.astype(float), y.indices, y.indptr), y.shape, copy=True)
    ones.eliminate_zeros()
    return ones


def label_rates(y: sparse.csr_array) -> np.ndarray:
    """How often each label is present where observed, smoothed to lie strictly inside (0, 1)."""
    present, missing = split_missing(y)
    return (present.sum(0) + 0.5) / (y.shape[0] - missing.sum(0) + 1)
