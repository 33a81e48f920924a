"""The encoder of a whole table."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import NotFittedError

from torch_rgmp._utils.messages import listing, shorten
from torch_rgmp._utils.names import NameIndex
from torch_rgmp.features._categories import CategoryColumn, SetColumn
from torch_rgmp.features._column import Column, IdColumn, IgnoredColumn, without_cell_warnings
from torch_rgmp.features._dates import DateColumn
from torch_rgmp.features._infer import infer_type
from torch_rgmp.features._numbers import NumberColumn, has_number_dtype, is_sparse
from torch_rgmp.features._text import TextColumn

_CLASSES: dict[str, type[Column]] = {
    cls.kind: cls
    for cls in (
        NumberColumn,
        CategoryColumn,
        SetColumn,
        DateColumn,
        TextColumn,
        IdColumn,
        IgnoredColumn,
    )
}
_DAY_FIRST = {"date": None, "date-dmy": True, "date-mdy": False}
_TYPES = list(_CLASSES | _DAY_FIRST)
# A category with more levels makes the output sparse.
_DENSE_LEVELS = 256


class TableEncoder:
    """Turn a DataFrame of numbers, categories, dates and text into a float32 matrix.

    Without text, or categories of more than 256 levels, the matrix is dense: numbers as they are
    with NaN kept, one-hot categories, and parts of dates. With them it is CSR and has no NaN: each
    text column is TF-IDF of norm 1, and the other columns are standardised and then scaled to a
    joint norm of about 1. Numeric frames with pandas sparse columns give their values as CSR.

    Args:
        column_types: Types that override the inferred ones, by a column's name, a pattern such as
            `notes.*` or a range such as `a:c`: `number`, `category`, `set`, `date`, `text`, `id` or
            `ignore`; or `date-dmy` or `date-mdy` for dates whose order is ambiguous.

    Attributes:
        columns_: The type of each column, in the order of the training frame.
        id_column_: The name of the first id column, or `None`.

    Example:
        >>> import pandas as pd
        >>> encoder = TableEncoder().fit(pd.DataFrame({"price": ["5.200", "12,50"]}))
        >>> encoder.describe()
        ['price: number with a decimal comma']
        >>> encoder.transform(pd.DataFrame({"price": ["5.200"]})).tolist()
        [[5200.0]]
    """

    def __init__(self, column_types: Mapping[str, str] | None = None) -> None:
        self.column_types = column_types

    def fit(self, frame: pd.DataFrame) -> Self:
        """Decide how each column is read, and learn its levels, terms or scale.

        Raises:
            ValueError: Cells are ambiguous, or many among numbers or dates are infinite or words;
                `column_types` has an unknown name or type; or no column is a feature.
        """
        if not len(frame):
            raise ValueError("the table has no rows")
        if repeated := [name for name, n in Counter(map(str, frame.columns)).items() if n > 1]:
            raise ValueError(f"several columns are named {listing(repeated)}")
        given = self._given_types(frame)
        series = [column for _, column in frame.items()]
        all_numeric = all(map(has_number_dtype, series))
        columns = [
            _fit_column(column, given.get(i), keep_empty=all_numeric)
            for i, column in enumerate(series)
        ]
        used = [(c, s) for c, s in zip(columns, series, strict=True) if _is_feature(c)]
        if not used:
            found = ", ".join(_describe(frame.columns, columns)[:8]) or "it has no columns"
            raise ValueError(f"the table has no column to learn from ({found})")

        layout, scale = "sparse" if any(is_sparse(s) for _, s in used) else "dense", 1.0
        is_mixed = layout == "sparse" and any(c.kind != "number" for c, _ in used)
        if is_mixed or any(_is_wide(column) for column, _ in used):
            blocks = (sparse.csc_matrix(c.scaled(s)) for c, s in used if c.kind != "text")
            energy = sum(float(np.square(block.data).sum()) for block in blocks) / len(frame)
            layout, scale = "scaled", max(energy, 1.0) ** -0.5
        return self._set(list(frame.columns), columns, layout, scale)

    def without_rare(self, frame: pd.DataFrame) -> Self:
        """A copy without the terms, levels and odd values of only one or two of these rows.

        Args:
            frame: Training rows, of which none is a copy of another.
        """
        columns = dict(self._columns)
        with without_cell_warnings():
            for name, series in self.used_columns(frame).items():
                columns[name] = columns[name].without_rare(series)
        encoder = type(self)(self.column_types)
        return encoder._set(list(columns), list(columns.values()), self._layout, self._scale)

    def transform(self, frame: pd.DataFrame) -> np.ndarray | sparse.csr_matrix:
        """The features `[n, F]` of a frame whose columns are matched by name.

        A cell that is not of its column's type counts as missing, and a level that training never
        saw as empty, with one warning per column.

        Raises:
            ValueError: A column is absent, or cells are ambiguous.
        """
        self._check_fitted()
        used = {name: column for name, column in self._columns.items() if _is_feature(column)}
        positions = self._locate(frame)
        if absent := [name for name in used if name not in positions]:
            raise ValueError(
                f"the table lacks the column{'s' if len(absent) > 1 else ''} {listing(absent)}; "
                f"it has {listing(list(frame.columns))}"
            )
        series = [column for _, column in frame.items()]
        blocks = []
        for name, column in used.items():
            encode = column.scaled if self._layout == "scaled" else column.raw
            block = encode(series[positions[name]])
            if self._layout == "scaled" and column.kind != "text":
                block = block * self._scale
            if self._layout != "dense":
                block = sparse.csc_matrix(block)
            elif not isinstance(block, np.ndarray):
                block = block.toarray()
            blocks.append(block.astype(np.float32))
        if not any(block.shape[1] for block in blocks):  # a model needs a column, if an empty one
            return sparse.csr_matrix((len(frame), 1), dtype=np.float32)
        return np.hstack(blocks) if self._layout == "dense" else sparse.hstack(blocks).tocsr()

    def used_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Those of the frame's columns that are features, under their names in training."""
        used = {n: i for n, i in self._locate(frame).items() if _is_feature(self._columns[n])}
        return frame.iloc[:, list(used.values())].set_axis(list(used), axis=1)

    def ids(self, frame: pd.DataFrame) -> pd.Series | None:
        """The frame's id column, matched by name, or `None` if it or the encoder has none."""
        self._check_fitted()
        position = None if self.id_column_ is None else self._locate(frame).get(self.id_column_)
        return None if position is None else frame.iloc[:, position]

    def read_options(self) -> dict[str, Any]:
        """The options of `io.read` that make it read a new file as the training rows were read."""
        self._check_fitted()
        numbers = {str(n): c for n, c in self._columns.items() if isinstance(c, NumberColumn)}
        return {
            "text_columns": [str(name) for name in self._columns if str(name) not in numbers],
            "number_columns": list(numbers),
            "decimals": {name: c.decimal for name, c in numbers.items() if c.decimal},
        }

    def fixed_types(self) -> dict[Hashable, str]:
        """The `column_types` with which an encoder of some of these rows reads them alike."""
        self._check_fitted()
        by_order = {day_first: kind for kind, day_first in _DAY_FIRST.items()}
        return {
            name: by_order[c.format.day_first] if isinstance(c, DateColumn) else c.kind
            for name, c in self._columns.items()
        }

    def describe(self) -> list[str]:
        """One line per column on how it is read, such as `title: text, 5,120 terms`."""
        self._check_fitted()
        return _describe(list(self._columns), list(self._columns.values()))

    def state(self) -> dict[str, Any]:
        """All that was learned, in JSON's types."""
        self._check_fitted()
        columns = [
            {"name": name if isinstance(name, int | float) else str(name), "type": column.kind}
            | asdict(column)
            for name, column in self._columns.items()
        ]
        return {"layout": self._layout, "scale": self._scale, "columns": columns}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The fitted encoder that `state` describes.

        Raises:
            ValueError: `state` is not what `state()` returns.
        """
        try:
            fields = [dict(column) for column in state["columns"]]
            names = [column.pop("name") for column in fields]
            columns = [_CLASSES[column.pop("type")](**column) for column in fields]
            if state["layout"] not in ("dense", "sparse", "scaled"):
                raise KeyError(state["layout"])
            return cls()._set(names, columns, state["layout"], float(state["scale"]))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"not the state of a table encoder: {error!r}") from error

    def _set(self, names: list[Any], columns: list[Column], layout: str, scale: float) -> Self:
        self._columns: dict[Hashable, Column] = dict(zip(names, columns, strict=True))
        self._layout, self._scale = layout, scale
        self.columns_ = {name: column.kind for name, column in self._columns.items()}
        self.id_column_ = next((name for name, kind in self.columns_.items() if kind == "id"), None)
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "columns_"):
            raise NotFittedError("this TableEncoder is not fitted yet; call fit first")

    def _given_types(self, frame: pd.DataFrame) -> dict[int, str]:
        index = NameIndex(list(frame.columns))
        given: dict[int, str] = {}
        named: dict[int, str] = {}
        for name, kind in (self.column_types or {}).items():
            if kind not in _TYPES:
                raise ValueError(
                    f"the type {shorten(kind)} of column {shorten(name)} is not one of "
                    f"{', '.join(_TYPES)}"
                )
            if len(exact := index.find(name)) > 1 or not (found := index.match(name)):
                raise ValueError(
                    f"a type is given for {shorten(name)}, which is not one of the columns "
                    f"{listing(list(frame.columns))}"
                )
            given |= dict.fromkeys(found, kind)
            named |= dict.fromkeys(exact, kind)
        return given | named  # a column's own name wins over a pattern

    def _locate(self, frame: pd.DataFrame) -> dict[Hashable, int]:
        """Where the frame has each column that it has."""
        index = NameIndex(list(frame.columns))
        own = set(map(str, self._columns))
        spelled = list(map(str, frame.columns))
        positions = {}
        for name, column in self._columns.items():
            # A column "a" does not stand in for "A" if the encoder knows both.
            found = [
                i for i in index.find(name) if spelled[i] == str(name) or spelled[i] not in own
            ]
            if len(found) > 1 and _is_feature(column):
                raise ValueError(f"{len(found)} columns of the table match {shorten(name)}")
            if found:
                positions[name] = found[0]
        return positions


def _fit_column(series: pd.Series, given: str | None, *, keep_empty: bool) -> Column:
    kind = given or infer_type(series)
    if not given and (kind == "ignore" or (not keep_empty and series.isna().to_numpy().all())):
        return IgnoredColumn(empty=True)
    if kind == "number":
        return NumberColumn.fit(series, lenient=bool(given))
    if kind in _DAY_FIRST:
        return DateColumn.fit(series, lenient=bool(given), day_first=_DAY_FIRST[kind])
    if kind in ("category", "set"):
        return (SetColumn if kind == "set" else CategoryColumn).fit(series)
    return TextColumn.fit(series) if kind == "text" else _CLASSES[kind]()


def _is_feature(column: Column) -> bool:
    return column.kind not in ("id", "ignore")


def _is_wide(column: Column) -> bool:
    if isinstance(column, CategoryColumn):
        return len(column.spellings) > _DENSE_LEVELS
    return isinstance(column, TextColumn)


def _describe(names: Iterable[Hashable], columns: list[Column]) -> list[str]:
    return [f"{name}: {column.describe()}" for name, column in zip(names, columns, strict=True)]
