"""The multi-label libsvm format, with or without the extreme-classification header."""

import re
from array import array

import numpy as np
from scipy import sparse

from torch_rgmp.io import _limits
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, Options, label_matrix, shorten

_LIMITS = f"{_limits.SPARSE_FEATURES:,} features and {_limits.LABELS:,} labels"
_HEADER = re.compile(r"([0-9]{1,30})\s+([0-9]{1,30})\s+([0-9]{1,30})")
_LABEL = r"\+?[0-9]{1,30}+(?![:0-9])"
_LABELS = rf"(?:{_LABEL}(?:\s*,\s*{_LABEL})*+,?)?+"
_PAIR = r"[0-9]{1,30}+:[-+]?+(?:(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[-+]?+[0-9]++)?+|nan|inf)"
_ROW = re.compile(rf"({_LABELS})((?:(?:^|\s++){_PAIR}(?!\S))*+)", re.I)


def looks_like_libsvm(line: str) -> bool:
    """Whether a file with this first line is libsvm."""
    row = _ROW.match(line)
    return bool(_HEADER.fullmatch(line) or (row and row[2]))


def read_libsvm(source: Source, options: Options) -> Dataset:
    """Read rows such as `0,3 1:0.5 7:1`. Label `i` is named `str(i)`.

    Feature `i` is column `i`. Guessing from the smallest index whether a file counts from 0 or 1
    would shift a test file that happens to lack feature 0 against its training file.
    """
    first = 0 if options.zero_based else 1
    features, labels = _Rows(), _Rows()
    values = array("f")
    header: list[int] | None = None
    for number, line in source.lines():
        text = line.partition("#")[0].strip()
        # A row with neither labels nor features is written as one space.
        if not text and line.rstrip("\n") != " ":
            continue
        if not features and header is None and (match := _HEADER.fullmatch(text)):
            header = [int(count) for count in match.groups()]
            if header[1] > _limits.SPARSE_FEATURES or header[2] > _limits.LABELS:
                raise source.error(f"the header is past the limits of {_LIMITS}", number)
            continue
        row = _ROW.match(text)
        assert row is not None  # every part of the pattern is optional
        if rest := text[row.end() :].split():
            raise source.error(
                f"expected labels as 0,3 and then index:value pairs, found {shorten(rest[0])}; "
                "if this is not libsvm, set format=",
                number,
            )
        tokens = row[2].replace(":", " ").split()
        indices = list(map(int, tokens[::2]))
        ids = sorted(set(map(int, row[1].replace(",", " ").split())))
        if problem := _problem(indices, ids, first, header):
            raise source.error(problem, number)
        values.extend(map(float, tokens[1::2]))
        features.append(indices)
        labels.append(ids)
    if not features:
        raise source.error("no rows of data")
    if header and header[0] != len(features):
        raise source.error(f"the header announces {header[0]} rows, but there are {len(features)}")

    X = features.matrix(np.asarray(values), header[1] + first if header else first)
    X = X[:, first:] if first else X
    if options.n_features is not None:
        if X[:, options.n_features :].nnz:
            source.warn(
                f"left out the features from index {options.n_features + first} on, which are past "
                f"n_features={options.n_features}"
            )
        X.resize(X.shape[0], options.n_features)
    feature_names = [str(i + first) for i in range(X.shape[1])]
    y = labels.matrix(np.ones(len(labels.indices), np.float32), header[2] if header else 0)
    if options.label_names is not None:
        known = [int(name) for name in options.label_names if re.fullmatch("[0-9]{1,7}", name)]
        y.resize(y.shape[0], max(y.shape[1], max(known, default=-1) + 1))
    if not y.shape[1]:
        return Dataset(X, None, feature_names, [])
    return Dataset(X, label_matrix(y), feature_names, [str(i) for i in range(y.shape[1])])


def _problem(indices: list[int], ids: list[int], first: int, header: list[int] | None) -> str:
    top, top_label = max(indices, default=-1), max(ids, default=-1)
    if top >= _limits.SPARSE_FEATURES or top_label >= _limits.LABELS:
        return f"index {max(top, top_label)} is past the limits of {_LIMITS}"
    if header and top_label >= header[2]:
        return f"label {top_label} is past the {header[2]} labels of the header"
    if header and top >= header[1] + first:
        hint = "" if first else "; set zero_based=False if they count from 1"
        return f"feature {top} is past the {header[1]} features of the header{hint}"
    if first and 0 in indices:
        return "feature 0 contradicts zero_based=False"
    return "a feature appears twice" if len(set(indices)) < len(indices) else ""


class _Rows:
    """The column indices of a CSR matrix, gathered row by row."""

    def __init__(self) -> None:
        self.indices = array("i")
        self._ends = [0]

    def __len__(self) -> int:
        return len(self._ends) - 1

    def append(self, indices: list[int]) -> None:
        self.indices.extend(indices)
        self._ends.append(len(self.indices))

    def matrix(self, values: np.ndarray, least_width: int) -> sparse.csr_matrix:
        indices = np.array(self.indices)
        width = max(least_width, int(indices.max(initial=-1)) + 1)
        matrix = sparse.csr_matrix((values.copy(), indices, self._ends), (len(self), width))
        matrix.sort_indices()
        return matrix
