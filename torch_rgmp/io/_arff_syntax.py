"""The syntax of ARFF: from lines to attributes and a matrix of coded values."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from torch_rgmp._utils.messages import option, shorten
from torch_rgmp.io._hierarchy import Hierarchy
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import ReadMatrix

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_BEFORE_COMMENT = re.compile(rf"(?:(?<![^\s,{{])(?:{_QUOTED})|\\.|[^%])*+")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|(?:\\.|[^\s{{])++)\s*(.*)", re.I)
_VALUE = rf"""({_QUOTED}|(?!['"])(?:\\.|[^,])*+)\s*+(,|$)"""
_DENSE_ITEM = re.compile(rf"\s*+{_VALUE}")
_SPARSE_ITEM = re.compile(rf"\s*+([0-9]{{1,18}})\s++{_VALUE}")
# Weka also takes spaces or tabs for a comma. That is tried second, as it cuts a bare New York.
_SPACED_VALUE = rf"""({_QUOTED}|(?!['"])(?:\\.|[^,\s])++)(\s*+,|\s++(?!$)|\s*+$)"""
_SPACED_ITEM = re.compile(rf"\s*+{_SPACED_VALUE}")
_SPACED_SPARSE_ITEM = re.compile(rf"\s*+([0-9]{{1,18}})\s++{_SPACED_VALUE}")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {c: c for c in "\\'\"% ,"}
_BLOCK_CHARACTERS = 2**20

Lines = list[tuple[int, str]]


@dataclass
class Attribute:
    """One column. A cell of a nominal, string or date column is coded by its place in `codes`."""

    name: str
    kind: str
    codes: dict[str, int] = field(default_factory=dict)
    date_format: str = ""
    hierarchy: Hierarchy | None = None

    def code(self, token: str) -> float:
        """The number that stands for a cell."""
        if token == "?":
            return np.nan
        value = _unquote(token)
        if self.hierarchy is not None and value not in self.codes:
            self.hierarchy.terms_of(value)  # to refuse an undeclared one while its line is known
        if self.kind in ("string", "date"):
            return self.codes.setdefault(value, len(self.codes))
        if self.kind == "nominal" and value in self.codes:
            return self.codes[value]
        try:
            number = float(value.replace("_", "x"))  # Python would read 1_000
            if self.kind == "numeric":
                return number
            return self.codes[f"{number:.17g}"]  # 1.0 for the declared value 1
        except (ValueError, KeyError):
            expected = "a number" if self.kind == "numeric" else "one of its declared values"
            raise ValueError(
                f"{shorten(value)} in attribute {shorten(self.name)} is not {expected} or ?"
            ) from None


def parse(source: Source) -> tuple[str, list[Attribute], ReadMatrix]:
    """The relation's name, the attributes, and the float64 codes: CSR if any row is sparse."""
    lines = _content_lines(source)
    relation, attributes = _parse_header(source, lines)
    rows = _RowParser(source, attributes)
    blocks = [rows.parse(block) for block in _blocks(lines)]
    if not blocks:
        raise source.error("no rows after @data")
    if any(map(sparse.issparse, blocks)):
        return relation, attributes, sparse.vstack([sparse.csr_matrix(b) for b in blocks], "csr")
    return relation, attributes, np.concatenate(blocks)


def _content_lines(source: Source) -> Iterator[tuple[int, str]]:
    for number, line in source.lines():
        before_comment = _BEFORE_COMMENT.match(line) if "%" in line else None
        if before_comment:
            line = before_comment[0]
        line = line.strip()
        if line:
            yield number, line


def _parse_header(source: Source, lines: Iterator[tuple[int, str]]) -> tuple[str, list[Attribute]]:
    relation = ""
    attributes: dict[str, Attribute] = {}
    for number, line in lines:
        if line.lower() == "@data" and attributes:
            return relation, list(attributes.values())
        if line.lower().startswith("@relation"):
            relation = line[len("@relation") :].strip()
            continue
        match = _ATTRIBUTE.fullmatch(line)
        if not match:
            raise source.error(f"expected @attribute NAME TYPE, found {shorten(line)}", number)
        try:
            attribute = _parse_attribute(_unquote(match[1]), match[2])
        except ValueError as error:
            raise source.error(str(error), number) from None
        if attributes.setdefault(attribute.name, attribute) is not attribute:
            raise source.error(f"attribute {shorten(attribute.name)} is declared twice", number)
    raise source.error(f"no @data line; if this is not ARFF, set {option('format')}")


def _parse_attribute(name: str, declaration: str) -> Attribute:
    if declaration.startswith("{") and declaration.endswith("}"):
        body = declaration[1:-1].strip()
        is_spaced = body and "," not in body
        items = _items(_SPACED_ITEM if is_spaced else _DENSE_ITEM, body)
        values = dict.fromkeys(_unquote(item[1]) for item in items)
        return Attribute(name, "nominal", {value: code for code, value in enumerate(values)})
    kind, *rest = declaration.split(maxsplit=1) or [""]
    kind = kind.lower()
    if kind in ("numeric", "real", "integer"):
        return Attribute(name, "numeric")
    if kind in ("string", "date"):
        # Code 0 is what a sparse row omits, so it must not stand for some other row's text.
        return Attribute(name, kind, {"": 0}, _unquote("".join(rest)))
    if kind == "hierarchical" and rest:
        entries = [_unquote(item[1]) for item in _items(_DENSE_ITEM, rest[0].strip("{}"))]
        return Attribute(name, "string", {"": 0}, hierarchy=Hierarchy(entries))
    raise ValueError(
        f"attribute {shorten(name)} has the type {shorten(declaration)}; "
        "supported are numeric, {a,b}, string, date and hierarchical a,a/b"
    )


def _unquote(token: str) -> str:
    if token[:1] in ("'", '"') and token[0] == token[-1]:
        token = token[1:-1]
    else:
        token = token.rstrip()
    if "\\" not in token:
        return token
    return re.sub(r"\\(u[0-9a-fA-F]{4}|.)", _unescape, token)


def _unescape(match: re.Match[str]) -> str:
    escape = match[1]
    if len(escape) > 1:  # u00e9
        return chr(int(escape[1:], 16))
    return _ESCAPES.get(escape, match[0])


def _items(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    position = 0
    while True:
        match = pattern.match(text, position)
        if match is None:
            raise ValueError(f"cannot read {shorten(text[position:])}: check its quotes and commas")
        yield match
        separator = match.groups()[-1]
        if not separator:
            return
        position = match.end()


def _blocks(lines: Iterator[tuple[int, str]]) -> Iterator[Lines]:
    block: Lines = []
    size = 0
    for item in lines:
        block.append(item)
        size += len(item[1])
        if size >= _BLOCK_CHARACTERS:
            yield block
            block = []
            size = 0
    if block:
        yield block


class _RowParser:
    """Reads blocks of plain numbers with NumPy, and all else, errors included, cell by cell."""

    def __init__(self, source: Source, attributes: list[Attribute]) -> None:
        self.source = source
        self.attributes = attributes
        self.width = len(attributes)
        self.sizes = np.array([len(attribute.codes) for attribute in attributes])
        # Whether each cell's code is the number written in it, as it is for {0,1}.
        self.plain = all(value == str(code) for a in attributes for value, code in a.codes.items())

    def parse(self, block: Lines) -> ReadMatrix:
        texts = [text for _, text in block]
        is_sparse = any(text[0] == "{" for text in texts)
        if self.plain:
            read_with_numpy = self._plain_sparse if is_sparse else self._plain_dense
            with suppress(ValueError):
                return read_with_numpy(texts)
        indices: list[int] = []
        values: list[float] = []
        ends = [0]
        for number, text in block:
            try:
                cells = self._row(text)
            except ValueError as error:
                raise self.source.error(str(error), number) from None
            indices += cells
            values += cells.values()
            ends.append(len(indices))
        matrix = sparse.csr_matrix((values, indices, ends), (len(block), self.width), np.float64)
        return matrix if is_sparse else matrix.toarray()

    def _row(self, text: str) -> dict[int, float]:
        """The code of each cell, by its column. Spaces separate only where commas do not work."""
        try:
            return self._codes(text, _DENSE_ITEM, _SPARSE_ITEM)
        except ValueError as error:
            with_commas = error
        try:
            return self._codes(text, _SPACED_ITEM, _SPACED_SPARSE_ITEM)
        except ValueError:
            if "," in text:
                raise with_commas from None
            raise

    def _codes(
        self, text: str, dense_item: re.Pattern[str], sparse_item: re.Pattern[str]
    ) -> dict[int, float]:
        if text[0] == "{":
            cells = self._sparse_cells(text, sparse_item)
        else:
            cells = self._dense_cells(text, dense_item)
        return {i: self.attributes[i].code(token.rstrip()) for i, token in cells.items()}

    def _plain_dense(self, texts: list[str]) -> np.ndarray:
        delimiter = "," if "," in texts[0] else None
        values = _load_numbers("\n".join(texts), np.float64, delimiter=delimiter, ndmin=2)
        if values.shape != (len(texts), self.width):
            raise ValueError("not one value per attribute")
        self._check_nominals(values, self.sizes)
        return values

    def _plain_sparse(self, texts: list[str]) -> sparse.csr_matrix:
        if not all(text[0] == "{" and text[-1] == "}" for text in texts):
            raise ValueError("not all rows are sparse")
        bodies = [text[1:-1].strip() for text in texts]
        ends = np.cumsum([0] + [body.count(",") + 1 if body else 0 for body in bodies])
        # The first pair is a placeholder: NumPy warns about input without a row.
        pairs = "\n".join(["0 0", *bodies]).replace(",", "\n")
        cells = _load_numbers(pairs, [("index", np.int64), ("value", np.float64)], ndmin=1)[1:]
        indices = cells["index"]
        values = cells["value"].copy()
        if len(cells) != ends[-1] or ((indices < 0) | (indices >= self.width)).any():
            raise ValueError("an empty cell, or an index out of range")
        self._check_nominals(values, self.sizes[indices])
        matrix = sparse.csr_matrix((values, indices.copy(), ends), (len(texts), self.width))
        matrix.sum_duplicates()
        if matrix.nnz != len(cells):
            raise ValueError("an index is repeated")
        return matrix

    @staticmethod
    def _check_nominals(values: np.ndarray, sizes: np.ndarray) -> None:
        undeclared = (values < 0) | (values >= sizes) | (np.floor(values) < values)
        if (undeclared & (sizes > 0)).any():
            raise ValueError("an undeclared nominal value")

    def _dense_cells(self, text: str, pattern: re.Pattern[str]) -> dict[int, str]:
        tokens = [item[1] for item in _items(pattern, text)]
        if len(tokens) == self.width + 1 and not tokens[-1]:
            tokens.pop()
        if len(tokens) != self.width:
            weight = "; row weights are not supported" if text.endswith("}") else ""
            raise ValueError(f"{len(tokens)} values for {self.width} attributes{weight}")
        return dict(enumerate(tokens))

    def _sparse_cells(self, text: str, pattern: re.Pattern[str]) -> dict[int, str]:
        if not text.endswith("}"):
            raise ValueError("a sparse row must end with }")
        body = text[1:-1].strip().removesuffix(",")
        cells: dict[int, str] = {}
        for item in _items(pattern, body) if body else ():
            index = int(item[1])
            if index >= self.width:
                raise ValueError(f"index {index} is past the last attribute, {self.width - 1}")
            if index in cells:
                raise ValueError(f"index {index} appears twice")
            cells[index] = item[2]
        return cells


def _load_numbers(text: str, dtype: Any, **options: Any) -> np.ndarray:
    if "-?" in text or "+?" in text:
        raise ValueError("not a number")
    return np.loadtxt(io.StringIO(text.replace("?", "nan")), dtype, comments=None, **options)
