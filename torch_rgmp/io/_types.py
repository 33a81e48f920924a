"""What every reader takes, returns and raises."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from typing import TYPE_CHECKING, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.messages import listing, option
from torch_rgmp.io.cells import Cell, noted_decimals

if TYPE_CHECKING:
    from torch_rgmp.io._source import Source

ReadMatrix: TypeAlias = np.ndarray | sparse.csr_matrix  # as `read` returns one

T = TypeVar("T")

_DENSE_LABEL_CELLS = 50_000_000  # 200 MB as float32


class ReadError(ValueError):
    """A file cannot be read, or could be read in more than one way. The message is one line."""


class NoRowsError(ReadError):
    """A table has the columns that were expected, but no rows."""


@dataclass(frozen=True, eq=False)
class Dataset:
    """The features and labels of one file.

    Attributes:
        X: `[n, F]`. A DataFrame for tables and for ARFF with nominal, string or date features;
            otherwise a float32 array, or a CSR matrix if the file is sparse.
        y: `[n, L]` float32 of 0, 1 and NaN for a missing label: an array, or a CSR matrix above
            50 million cells. `None` if no labels were asked for and the file declares none.
        feature_names: One name per column of `X`.
        label_names: One name per column of `y`; empty if `y` is `None`.
        hierarchy: The `(child, parent)` pairs of labels that the file declares, for
            `Relation.hierarchy`.
        kept: The columns that `keep` asked for, as the file has them; otherwise `None`.
        label_columns: The columns that the labels came from.
        format: The format of the file, or of the first of several.
        row_numbers: Each row's number in the file, from 1. Empty rows, which are left out, count.
        replaced_rows: How many rows were left out because a later file has their id and features.
        corrected_tags: How many cells of `y` the sheets in `corrections` set.
    """

    X: pd.DataFrame | ReadMatrix
    y: ReadMatrix | None
    feature_names: list[str]
    label_names: list[str]
    hierarchy: list[tuple[str, str]] = field(default_factory=list, kw_only=True)
    kept: pd.DataFrame | None = field(default=None, kw_only=True)
    label_columns: list[str] = field(default_factory=list, kw_only=True)
    format: str | None = field(default=None, kw_only=True)
    row_numbers: np.ndarray = field(default_factory=lambda: np.zeros(0, int), kw_only=True)
    replaced_rows: int = field(default=0, kw_only=True)
    corrected_tags: int = field(default=0, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.row_numbers) != len(self):
            object.__setattr__(self, "row_numbers", np.arange(1, len(self) + 1))

    @property
    def decimals(self) -> dict[str, str]:
        """The decimal mark of each column for which the file or an option settled one."""
        if not isinstance(self.X, pd.DataFrame):
            return {}
        return dict(noted_decimals(self.X).marks)

    def take(self, rows: slice | np.ndarray) -> Self:
        """The rows at these positions."""
        return replace(
            self,
            X=self.X.iloc[rows] if isinstance(self.X, pd.DataFrame) else self.X[rows],
            y=None if self.y is None else self.y[rows],
            kept=None if self.kept is None else self.kept.iloc[rows],
            row_numbers=self.row_numbers[rows],
        )

    def with_labels(self, names: Collection[str]) -> Self:
        """With only these of its labels, in the order that it has them."""
        if self.y is None:
            return self
        names = set(names)
        places = [place for place, name in enumerate(self.label_names) if name in names]
        return replace(
            self,
            y=self.y[:, places],
            label_names=[self.label_names[place] for place in places],
            hierarchy=[pair for pair in self.hierarchy if names.issuperset(pair)],
        )

    def without_rare_labels(self, min_count: int) -> Self:
        """With only the labels that at least `min_count` rows have. A warning counts the others."""
        if self.y is None:
            return self
        counts = np.asarray((self.y == 1).sum(axis=0)).ravel()
        is_common = counts >= check_count("min_count", min_count)
        if not is_common.any():
            most = f"the commonest has {counts.max():,}"
            raise ValueError(f"no label has the rows for {option('min_count', min_count)}; {most}")
        rare = list(compress(self.label_names, ~is_common))
        if rare:
            warnings.warn(
                f"left out {len(rare):,} of {len(counts):,} labels, which fewer than {min_count} "
                f"rows have: {listing(rare)}",
                stacklevel=2,
            )
        return self.with_labels(list(compress(self.label_names, is_common)))

    def __len__(self) -> int:
        return self.X.shape[0]

    def __repr__(self) -> str:
        return (
            f"Dataset(rows={len(self)}, features={self.X.shape[1]}, labels={len(self.label_names)})"
        )


class RowBlock(NamedTuple):
    """Consecutive rows of a table before any cell is interpreted.

    Attributes:
        source: The file that they are from.
        columns: The cells, by the column's name.
        lines: Where each row starts, for messages.
        numbers: Each row's number from 1, if that is not simply its place among the rows.
    """

    source: "Source"
    columns: Mapping[str, Sequence[Cell]]
    lines: Sequence[int]
    numbers: Sequence[int] = ()

    def column(self, name: str) -> Sequence[Cell]:
        """The cells of a column. One that is absent is empty in these rows."""
        return self.columns.get(name) or [None] * len(self.lines)

    def take(self, rows: Sequence[int]) -> "RowBlock":
        """The rows at these positions, of a block that has `numbers`."""
        columns = {name: [cells[i] for i in rows] for name, cells in self.columns.items()}
        lines = [self.lines[i] for i in rows]
        return RowBlock(self.source, columns, lines, [self.numbers[i] for i in rows])


def in_batches(rows: Iterator[T], size: int) -> Iterator[list[T]]:
    """Lists of `size` rows, and then one of the rest."""
    return iter(lambda: list(islice(rows, size)), [])


def concatenate(source: "Source", blocks: Iterable[RowBlock]) -> RowBlock:
    """All rows of one table as one block."""
    columns: dict[str, list[Cell]] = {}
    lines: list[int] = []
    numbers: list[int] = []
    for block in blocks:
        columns |= {name: [None] * len(lines) for name in block.columns if name not in columns}
        for name, cells in columns.items():
            cells += block.column(name)
        lines += block.lines
        numbers += block.numbers
    return RowBlock(source, columns, lines, numbers)


def label_matrix(y: ReadMatrix) -> ReadMatrix:
    """`y` as float32, dense unless it is sparse already and too large."""
    if not sparse.issparse(y):
        return np.asarray(y, dtype=np.float32)
    y = sparse.csr_matrix(y, dtype=np.float32)
    if y.shape[0] * y.shape[1] > _DENSE_LABEL_CELLS:
        return y
    return y.toarray()


def first_invalid_label(y: ReadMatrix) -> tuple[int, int, float] | None:
    """Row, column and value of a cell that is not 0, 1 or NaN."""
    cells = sparse.coo_matrix(y)
    invalid = np.flatnonzero((cells.data != 0) & (cells.data != 1) & ~np.isnan(cells.data))
    if not len(invalid):
        return None
    first = invalid[0]
    return int(cells.row[first]), int(cells.col[first]), cells.data[first]
