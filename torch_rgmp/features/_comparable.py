"""The parts of rows in which to look for copies: the whole row, each text, each embedding."""

import hashlib
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch_geometric.data.data import BaseData

from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.features._encoder import TableEncoder
from torch_rgmp.features._links import Likeness, first_with_key, links_to, sample_of
from torch_rgmp.features._near_points import WIDE
from torch_rgmp.features._same_numbers import by_measurements, by_whole_rows, measured_columns
from torch_rgmp.features._same_words import by_words
from torch_rgmp.features._scaler import FeatureScaler
from torch_rgmp.features._text import TextColumn
from torch_rgmp.features._views import vector_runs
from torch_rgmp.training.batches import count_rows, is_one_graph

_LEAST_MEASUREMENTS = 2
_MOST_PIXELS = 1024  # of a larger image or signal, that many random places are compared
_SHORT_ITEM = 8  # numbers or characters


def stacked(training: Matrix, validation: Matrix | None) -> Matrix:
    """The validation rows, if there are any, below the training rows."""
    if validation is None:
        return training
    if sparse.issparse(training) or sparse.issparse(validation):
        return sparse.vstack(list(map(sparse.csr_array, [training, validation])), format="csr")
    return np.vstack([training, validation])


def in_matrix(X: Matrix, num_training: int) -> list[Likeness]:
    """What the whole rows of `X` share, and then what their measurements do."""
    if _holds_words(X, num_training):
        return [by_words(X, num_training, is_text=False)]
    found = [by_whole_rows(X, num_training)]
    measured = measured_columns(X, np.arange(X.shape[1]))
    if len(measured) >= _LEAST_MEASUREMENTS:
        found.append(by_measurements(X, num_training, measured))
    return found


def in_table(table: TableEncoder, X: Matrix, num_training: int) -> list[Likeness]:
    """What the whole rows share, and then each part. `X` is what `table` made of them."""
    spans = {name: span for name, span in table.spans().items() if span}
    kinds = {name: table.columns_[name] for name in spans}
    texts = [spans[name] for name in spans if kinds[name] == "text"]
    if len(texts) == len(spans) == 1:
        return [by_words(X, num_training, is_text=True)]
    runs = [np.array([spans[name].start for name in run]) for run in vector_runs(kinds)]
    numbers = np.array([spans[name].start for name in spans if kinds[name] == "number"], int)

    if not _holds_words(X, num_training):
        # A date's further columns follow from its first, so they make no row less likely.
        waves = [place for name in spans if kinds[name] == "date" for place in spans[name][1:]]
        whole = by_whole_rows(X, num_training, np.setdiff1d(np.arange(X.shape[1]), waves))
    elif len(numbers) < len(spans):
        whole = by_words(X, num_training, is_text=False)
    else:
        return in_matrix(X, num_training)  # counts of words, each in a column of its own

    found = [whole]
    for span in texts:
        found.append(by_words(X[:, span.start : span.stop], num_training, is_text=True))
    parts = [measured_columns(X, numbers)]
    parts += [measured_columns(X, run) for run in runs if len(run) < len(numbers)]
    least = WIDE if texts else _LEAST_MEASUREMENTS
    for columns in parts:
        if len(columns) >= least:
            found.append(by_measurements(X, num_training, columns))
    return found


def in_given_rows(training: Any, validation: Any) -> list[Likeness]:
    """The same for the `X` of a user's encoder. It is empty if its rows cannot be compared."""
    if is_one_graph(training):
        return []  # nodes differ by their neighbours, even if their features agree
    inputs = [training] if validation is None else [training, validation]
    if isinstance(training, Mapping):
        fields = [[X[name] for X in inputs] for name in training]
    elif isinstance(training, tuple) and all(hasattr(field, "shape") for field in training):
        fields = [list(field) for field in zip(*inputs, strict=True)]
    else:
        fields = [inputs]

    matrices = [_as_one_matrix(field) for field in fields]
    num_training = count_rows(training)
    found = []
    numeric = [matrix for matrix in matrices if matrix is not None]
    if len(numeric) == len(fields):
        found += in_matrix(_side_by_side(numeric), num_training)
        if len(fields) == 1:
            return found
    elif len(fields) > 1:
        found.append(_by_digests(fields))

    for field, matrix in zip(fields, matrices, strict=True):
        if matrix is None:
            found.append(_in_items(field, num_training))
            continue
        measured = measured_columns(matrix, np.arange(matrix.shape[1]))
        if len(measured) >= WIDE:
            found.append(by_measurements(matrix, num_training, measured))
    return found


def _holds_words(X: Matrix, num_training: int) -> bool:
    return FeatureScaler.fit(X, sample_of(num_training)).words


def _side_by_side(matrices: list[Matrix]) -> Matrix:
    if len(matrices) == 1:
        return matrices[0]
    if any(map(sparse.issparse, matrices)):
        return sparse.hstack(list(map(sparse.csr_array, matrices)), format="csr")
    return np.hstack(matrices)


def _as_one_matrix(inputs: list[Any]) -> Matrix | None:
    """The training and validation rows of one field in one matrix, if they are all numbers."""
    matrices = [_as_matrix(X) for X in inputs]
    if any(matrix is None for matrix in matrices):
        return None
    # Token ids may be padded to other lengths.
    width = min(matrix.shape[1] for matrix in matrices)
    training, *validation = (matrix[:, :width] for matrix in matrices)
    return stacked(training, validation[0] if validation else None)


def _as_matrix(X: Any) -> Any:
    """`[n, k]` of float32; or `None` unless the rows are numbers, all in one shape."""
    if isinstance(X, list | tuple):
        if not all(isinstance(row, torch.Tensor | np.ndarray) for row in X):
            return None
        if len({tuple(row.shape) for row in X}) > 1:
            return None
        rows = [_as_matrix(row[None]) for row in X]
        return None if any(row is None for row in rows) else np.vstack(rows)
    X = from_tensor(X)
    if sparse.issparse(X):
        return sparse.csr_array(X, dtype=np.float32)
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "biuf":
        return None
    flat = X.reshape(len(X), -1)
    if X.ndim > 2 and flat.shape[1] > _MOST_PIXELS:
        flat = flat[:, np.random.default_rng(0).choice(flat.shape[1], _MOST_PIXELS, replace=False)]
    return flat.astype(np.float32, copy=False)


def _items(inputs: list[Any]) -> Iterator[Any]:
    """The rows of one field, one at a time, since a data set may read them from disk."""
    for X in inputs:
        rows = X.to_numpy() if isinstance(X, pd.Series) else X
        for row in range(count_rows(rows)):
            yield rows[row]


def _in_items(inputs: list[Any], num_training: int) -> Likeness:
    """Texts are compared by their words. Paths, molecules, graphs and the like must be equal."""
    if all(isinstance(item, str) for item in _items(inputs)):
        texts = pd.Series(list(_items(inputs)))
        is_prose = texts.map(lambda text: len(text.split()) > 2 or not text.isascii())
        if is_prose.mean() > 0.5:
            words = TextColumn.fit(texts[:num_training]).raw(texts)
            return by_words(words, num_training, is_text=True)
    return _by_digests([inputs])


def _by_digests(fields: list[list[Any]]) -> Likeness:
    keys = []
    sizes = []
    for row, item in enumerate(zip(*map(_items, fields), strict=True)):
        arrays = _contents(item)
        digest = hashlib.sha256()
        for array in arrays or [np.array([-1, row])]:
            digest.update(repr(array.shape).encode() + array.tobytes())
        keys.append(digest.hexdigest())
        sizes.append(sum(array.size for array in arrays or []))
    links = links_to(first_with_key(np.array(keys)))
    is_short = np.array(sizes) <= _SHORT_ITEM
    return Likeness(links, links, is_short)


def _contents(item: Any) -> list[np.ndarray] | None:
    """The numbers and characters of one row; `None` if it holds anything else."""
    if isinstance(item, str):
        return [np.frombuffer(item.encode("utf-8", "surrogatepass"), np.uint8)]
    if isinstance(item, BaseData):
        # Not its labels, nor a name or a serial number, which would tell its copies apart.
        values = [value for store in item.stores for key, value in store.items() if key != "y"]
        item = [value for value in values if torch.is_tensor(value) and value.numel() > 1]
    if isinstance(item, Mapping):
        item = list(item.values())
    if isinstance(item, list | tuple) and not all(isinstance(part, Real) for part in item):
        found = [_contents(part) for part in item]
        if any(arrays is None for arrays in found):
            return None
        return [array for arrays in found for array in arrays or []]
    array = np.asarray(from_tensor(item))
    return [array] if array.dtype.kind in "biuf" else None
