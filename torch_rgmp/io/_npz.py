"""NumPy's npz archives, without pickles."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp.io import _limits
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, ReadMatrix, first_invalid_label, label_matrix

_FEATURE_KEYS = ("X", "x", "features")
_LABEL_KEYS = ("y", "Y", "labels")
_CSR_PARTS = ("data", "indices", "indptr", "shape")


def read_npz(source: Source, options: ReadOptions) -> Dataset:
    """Read the arrays `X` and `y`, or one sparse matrix saved by SciPy."""
    if len(options.labels) > 1:
        raise source.error(f"{option('labels')} must name one array of an npz file")
    with source.parsing("an npz archive of plain arrays"):
        source.archive.seek(0)
        arrays = np.load(source.archive, allow_pickle=False)
        X = _features(source, arrays)
        feature_names = _names(source, arrays, "feature_names", X.shape[1])
        y = _labels(source, arrays, options.labels, X.shape[0])
        if y is None:
            return Dataset(X, None, feature_names, [])
        return Dataset(X, y, feature_names, _names(source, arrays, "label_names", y.shape[1]))


def _features(source: Source, arrays: Mapping[str, np.ndarray]) -> ReadMatrix:
    X = _find(source, arrays, _FEATURE_KEYS)
    if X is not None:
        return X
    if "format" not in arrays:  # which SciPy writes
        fix = "save it as np.savez(path, X=, y=)"
        raise source.error(f"no array named X among {listing(list(arrays))}; {fix}")
    source.archive.seek(0)
    return _checked(source, "the matrix", sparse.load_npz(source.archive))


def _labels(
    source: Source, arrays: Mapping[str, np.ndarray], asked: tuple[str, ...], num_rows: int
) -> ReadMatrix | None:
    y = _find(source, arrays, asked or _LABEL_KEYS)
    if y is None and asked:
        keys = listing(list(arrays))
        raise source.error(f"{option('labels')} asks for {shorten(asked[0])}, not one of {keys}")
    if y is None:
        return None
    if y.shape[0] != num_rows:
        raise source.error(f"the features have {num_rows} rows and the labels {y.shape[0]}")
    invalid = first_invalid_label(y)
    if invalid is not None:
        row, column, value = invalid
        raise source.error(f"the label at [{row}, {column}] is {value:g}, not 0, 1 or NaN")
    return label_matrix(y)


def _find(
    source: Source, arrays: Mapping[str, np.ndarray], keys: tuple[str, ...]
) -> ReadMatrix | None:
    for key in keys:
        if key in arrays:
            return _checked(source, key, arrays[key])
        if f"{key}_indptr" in arrays:
            *parts, shape = (arrays[f"{key}_{part}"] for part in _CSR_PARTS)
            return _checked(source, key, sparse.csr_matrix(tuple(parts), tuple(shape)))
    return None


def _checked(source: Source, name: str, matrix: Any) -> ReadMatrix:
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf" or not matrix.shape[0]:
        raise source.error(
            f"{name} must be a matrix of numbers with a row per sample, but has the type "
            f"{matrix.dtype} and the shape {matrix.shape}"
        )
    if matrix.shape[1] > _limits.SPARSE_FEATURES or matrix.shape[0] > _limits.IMPLIED_CELLS:
        raise source.error(f"the shape of {name}, {matrix.shape}, is past the limits")
    if not sparse.issparse(matrix):
        return matrix.astype(np.float32, copy=False)
    if hasattr(matrix, "check_format"):
        matrix.check_format(full_check=True)  # SciPy's routines trust the indices
    return sparse.csr_matrix(matrix, dtype=np.float32)


def _names(source: Source, arrays: Mapping[str, np.ndarray], key: str, count: int) -> list[str]:
    if key not in arrays:
        return [str(i) for i in range(count)]
    names = arrays[key]
    if names.shape != (count,):
        raise source.error(f"{key} has the shape {names.shape}, but there are {count} columns")
    return names.astype(str).tolist()
