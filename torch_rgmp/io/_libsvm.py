"""The multi-label libsvm format, with or without the extreme-classification header."""

import io
import re
from itertools import pairwise
from typing import NamedTuple

from scipy import sparse

from torch_rgmp._utils.labels import ones_at
from torch_rgmp._utils.messages import option, shorten
from torch_rgmp.io import _limits
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, label_matrix

_LIMITS = f"the limits of {_limits.SPARSE_FEATURES:,} features and {_limits.LABELS:,} labels"
_HEADER = re.compile(r"([0-9]{1,30})\s+([0-9]{1,30})\s+([0-9]{1,30})")
_PAIR = r"[0-9]+:[-+]?([0-9.][-+0-9.e]*|nan|inf)"
_WORD = re.compile(rf"[+0-9.,]+|qid:[0-9]+|{_PAIR}", re.I)
_FIRST_ROW = re.compile(rf"([+0-9.,\s]*\s)?(qid:\S+\s+)?{_PAIR}(\s|$)", re.I)

Lines = list[tuple[int, str]]


class _Bounds(NamedTuple):
    """How many rows, features and labels a file may have, and how an error says so."""

    rows: int
    features: int
    labels: int
    in_words: str


def looks_like_libsvm(line: str) -> bool:
    """Whether a file with this first line is libsvm."""
    return bool(_HEADER.fullmatch(line) or _FIRST_ROW.match(line))


def read_libsvm(source: Source, options: ReadOptions) -> Dataset:
    """Read rows such as `0,3 1:0.5 7:1`. Label `i` is named `str(i)`.

    Feature `i` is column `i`. Guessing from the smallest index whether a file counts from 0 or 1
    would shift a test file that happens to lack feature 0 against its training file.
    """
    first = 0 if options.zero_based else 1
    lines = _content_lines(source)
    header = _header(source, lines, options)
    if header is not None:
        lines = lines[1:]
    if not lines:
        raise source.error("no rows of data")
    if header is not None and header.rows != len(lines):
        raise source.error(f"the header announces {header.rows} rows, but there are {len(lines)}")

    X, labels = _load(source, lines, first)
    bounds = header or _Bounds(len(lines), _limits.SPARSE_FEATURES, _limits.LABELS, _LIMITS)
    _check_indices(source, lines, X, labels, bounds)
    width = header.features if header else X.indices.max(initial=-1) + 1
    X.resize(len(lines), width)
    if options.n_features is not None:
        _check_width(source, X, options.n_features, first)
        X.resize(len(lines), options.n_features)
    feature_names = [str(column + first) for column in range(X.shape[1])]

    rows = [sorted(set(map(int, row))) for row in labels]
    count = _count_labels(rows, header, options)
    y = label_matrix(ones_at(rows, count)) if count else None
    return Dataset(X, y, feature_names, [str(label) for label in range(count)])


def _content_lines(source: Source) -> Lines:
    lines = []
    for number, line in source.lines():
        text = line.partition("#")[0].strip()
        if text or line.rstrip("\n") == " ":  # a row with neither labels nor features
            lines.append((number, text))
    return lines


def _header(source: Source, lines: Lines, options: ReadOptions) -> _Bounds | None:
    match = _HEADER.fullmatch(lines[0][1]) if lines else None
    if match is None:
        return None
    rows, features, labels = map(int, match.groups())
    if features > _limits.SPARSE_FEATURES or labels > _limits.LABELS:
        raise source.error(f"the header is past {_LIMITS}", lines[0][0])
    in_words = f"the header's {features} features and {labels} labels"
    if options.zero_based:
        in_words += f"; set {option('zero_based', False)} if features count from 1"
    return _Bounds(rows, features, labels, in_words)


def _check_indices(
    source: Source,
    lines: Lines,
    X: sparse.csr_matrix,
    labels: list[tuple[float, ...]],
    bounds: _Bounds,
) -> None:
    for (number, _), row, (start, end) in zip(lines, labels, pairwise(X.indptr), strict=True):
        for label in row:
            if not (label >= 0 and label.is_integer()):
                raise source.error(f"expected labels as 0,3, found '{label:g}'", number)
        last_feature = X.indices[end - 1] if end > start else -1
        if last_feature >= bounds.features or max(row, default=-1) >= bounds.labels:
            raise source.error(f"an index is past {bounds.in_words}", number)


def _check_width(source: Source, X: sparse.csr_matrix, width: int, first: int) -> None:
    left_out = X[:, width:].nnz
    if not left_out:
        return
    limit = option("n_features", width)
    if left_out == X.nnz and X.shape[0] > 1:
        raise source.error(f"all its features are past {limit}, so none would be left")
    source.warn(f"left out the features from index {width + first} on, which are past {limit}")


def _count_labels(rows: list[list[int]], header: _Bounds | None, options: ReadOptions) -> int:
    """Enough for the file's labels, its header's, and those that the caller expects."""
    highest = [row[-1] for row in rows if row]
    if options.label_names is not None:
        expected = [*options.label_names, *options.rename_tags]
        highest += [int(name) for name in expected if re.fullmatch("[0-9]{1,7}", name)]
    return max(max(highest, default=-1) + 1, header.labels if header else 0)


def _load(
    source: Source, lines: Lines, first: int
) -> tuple[sparse.csr_matrix, list[tuple[float, ...]]]:
    """scikit-learn's reading of the lines. It names no line, so a bad one is found by halving."""
    from sklearn.datasets import load_svmlight_file

    try:
        content = io.BytesIO("\n".join(_strict(text) for _, text in lines).encode())
        return load_svmlight_file(content, dtype="f", multilabel=True, zero_based=not first)
    except (ValueError, OverflowError) as error:
        half = len(lines) // 2
        if half:  # one of these raises
            _load(source, lines[:half], first)
            _load(source, lines[half:], first)
        number, text = lines[0]
        raise source.error(_problem(text, error, first), number) from None


def _problem(text: str, error: Exception, first: int) -> str:
    """Why scikit-learn could not read this one line."""
    if isinstance(error, OverflowError):
        return f"an index is past {_LIMITS}"
    if first and re.search(r"(?<!\S)0+:", text):
        return f"feature 0 contradicts {option('zero_based', False)}"
    wrong = [word for word in text.split() if not _WORD.fullmatch(word)]
    problem = f"found {shorten(wrong[0])}" if wrong else f"none twice ({error})"
    fix = f"if this is not libsvm, set {option('format')}"
    return f"expected labels as 0,3 and then index:value pairs, {problem}; {fix}"


def _strict(text: str) -> str:
    """A row as scikit-learn needs it: labels without spaces, and the pairs in order."""
    first_pair = re.search(r"(?<!\S)[0-9]+:", text)
    start = first_pair.start() if first_pair else len(text)
    pairs = sorted(text[start:].split(), key=lambda pair: int(pair.partition(":")[0]))
    labels = re.sub(r"\s*,\s*", ",", text[:start]).removesuffix(",")
    return " ".join([labels, *pairs]).strip() or "qid:0"  # it would skip an empty row
