"""The multi-label libsvm format, with or without the extreme-classification header."""

import io
import re

from scipy import sparse

from torch_rgmp._utils.labels import ones_at
from torch_rgmp._utils.messages import option, shorten
from torch_rgmp.io import _limits
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, Options, label_matrix

_LIMITS = f"the limits of {_limits.SPARSE_FEATURES:,} features and {_limits.LABELS:,} labels"
_HEADER = re.compile(r"([0-9]{1,30})\s+([0-9]{1,30})\s+([0-9]{1,30})")
_PAIR = r"[0-9]+:[-+]?([0-9.][-+0-9.e]*|nan|inf)"
_WORD = re.compile(rf"[+0-9.,]+|qid:[0-9]+|{_PAIR}", re.I)
_FIRST_ROW = re.compile(rf"([+0-9.,\s]*\s)?(qid:\S+\s+)?{_PAIR}(\s|$)", re.I)

Lines = list[tuple[int, str]]


def looks_like_libsvm(line: str) -> bool:
    """Whether a file with this first line is libsvm."""
    return bool(_HEADER.fullmatch(line) or _FIRST_ROW.match(line))


def read_libsvm(source: Source, options: Options) -> Dataset:
    """Read rows such as `0,3 1:0.5 7:1`. Label `i` is named `str(i)`.

    Feature `i` is column `i`. Guessing from the smallest index whether a file counts from 0 or 1
    would shift a test file that happens to lack feature 0 against its training file.
    """
    first = 0 if options.zero_based else 1
    # A row with neither labels nor features is written as one space.
    lines = [
        (number, text)
        for number, line in source.lines()
        if (text := line.partition("#")[0].strip()) or line.rstrip("\n") == " "
    ]
    header = _HEADER.fullmatch(lines[0][1]) if lines else None
    rows, width, count, bounds = len(lines), _limits.SPARSE_FEATURES, _limits.LABELS, _LIMITS
    if header:
        (number, _), *lines = lines
        if int(header[2]) > width or int(header[3]) > count:
            raise source.error(f"the header is past {bounds}", number)
        rows, width, count = map(int, header.groups())
        bounds = f"the header's {width} features and {count} labels"
        bounds += "" if first else f"; set {option('zero_based', False)} if features count from 1"
    if not lines:
        raise source.error("no rows of data")
    if rows != len(lines):
        raise source.error(f"the header announces {rows} rows, but there are {len(lines)}")

    X, labels = _load(source, lines, first)
    for (number, _), own, last in zip(lines, labels, _last_columns(X), strict=True):
        if wrong := [label for label in own if not (label >= 0 and label.is_integer())]:
            raise source.error(f"expected labels as 0,3, found '{wrong[0]:g}'", number)
        if last >= width or max(own, default=-1) >= count:
            raise source.error(f"an index is past {bounds}", number)
    X.resize(rows, width if header else X.indices.max(initial=-1) + 1)
    if options.n_features is not None:
        left_out = X[:, options.n_features :].nnz
        if left_out and left_out == X.nnz and rows > 1:
            limit = option("n_features", options.n_features)
            raise source.error(f"all its features are past {limit}, so none would be left")
        if left_out:
            source.warn(
                f"left out the features from index {options.n_features + first} on, which are past "
                f"{option('n_features', options.n_features)}"
            )
        X.resize(rows, options.n_features)
    feature_names = [str(i + first) for i in range(X.shape[1])]
    ids = [sorted(set(map(int, own))) for own in labels]
    known = [int(name) for name in options.label_names or () if re.fullmatch("[0-9]{1,7}", name)]
    count = 1 + max([count - 1 if header else -1, *known, *(own[-1] for own in ids if own)])
    y = label_matrix(ones_at(ids, count)) if count else None
    return Dataset(X, y, feature_names, [str(i) for i in range(count)])


def _load(
    source: Source, lines: Lines, first: int
) -> tuple[sparse.csr_matrix, list[tuple[float, ...]]]:
    """scikit-learn's reading of the lines. It names no line, so a bad one is found by halving."""
    from sklearn.datasets import load_svmlight_file

    try:
        content = io.BytesIO("\n".join(_strict(text) for _, text in lines).encode())
        return load_svmlight_file(content, dtype="f", multilabel=True, zero_based=not first)
    except (ValueError, OverflowError) as error:
        if half := len(lines) // 2:
            _load(source, lines[:half], first)
            _load(source, lines[half:], first)
        number, text = lines[0]
        if isinstance(error, OverflowError):
            raise source.error(f"an index is past {_LIMITS}", number) from None
        if first and re.search(r"(?<!\S)0+:", text):
            message = f"feature 0 contradicts {option('zero_based', False)}"
            raise source.error(message, number) from None
        wrong = (word for word in text.split() if not _WORD.fullmatch(word))
        problem = f"found {shorten(word)}" if (word := next(wrong, "")) else f"none twice ({error})"
        fix = f"if this is not libsvm, set {option('format')}"
        message = f"expected labels as 0,3 and then index:value pairs, {problem}; {fix}"
        raise source.error(message, number) from None


def _strict(text: str) -> str:
    """A row as scikit-learn needs it: labels without spaces, and the pairs in order."""
    start = match.start() if (match := re.search(r"(?<!\S)[0-9]+:", text)) else len(text)
    pairs = sorted(text[start:].split(), key=lambda pair: int(pair.partition(":")[0]))
    labels = re.sub(r"\s*,\s*", ",", text[:start]).removesuffix(",")
    return " ".join([labels, *pairs]).strip() or "qid:0"  # it would skip an empty row


def _last_columns(X: sparse.csr_matrix) -> list[int]:
    return [X.indices[b - 1] if b > a else -1 for a, b in zip(X.indptr, X.indptr[1:], strict=False)]
