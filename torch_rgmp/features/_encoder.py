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
from torch_rgmp.features._column import (
    Block,
    Column,
    IdColumn,
    IgnoredColumn,
    without_cell_warnings,
)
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
        repeated = [name for name, count in Counter(map(str, frame.columns)).items() if count > 1]
        if repeated:
            raise ValueError(f"several columns are named {listing(repeated)}")

        given_types = self._given_types(frame)
        all_numeric = all(has_number_dtype(series) for _, series in frame.items())
        columns = []
        used = []
        for position, (_, series) in enumerate(frame.items()):
            column = _fit_column(series, given_types.get(position), keep_empty=all_numeric)
            columns.append(column)
            if _is_feature(column):
                used.append((column, series))
        if not used:
            found = ", ".join(_describe(frame.columns, columns)[:8]) or "it has no columns"
            raise ValueError(f"the table has no column to learn from ({found})")

        layout = _layout_for(used)
        scale = _joint_scale(used, len(frame)) if layout == "scaled" else 1.0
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
        absent = [name for name in used if name not in positions]
        if absent:
            raise ValueError(
                f"the table lacks the column{'s' if len(absent) > 1 else ''} {listing(absent)}; "
                f"it has {listing(list(frame.columns))}"
            )
        series = [column for _, column in frame.items()]
        blocks = [self._block(column, series[positions[name]]) for name, column in used.items()]
        if not any(block.shape[1] for block in blocks):  # a model needs a column, if an empty one
            return sparse.csr_matrix((len(frame), 1), dtype=np.float32)
        if self._layout == "dense":
            return np.hstack(blocks)
        return sparse.hstack(blocks).tocsr()

    def _block(self, column: Column, series: pd.Series) -> Block:
        """One column's features `[n, k]`, in the table's layout."""
        if self._layout != "scaled":
            block = column.raw(series)
        elif column.kind == "text":
            block = column.scaled(series)
        else:
            block = column.scaled(series) * self._scale
        if self._layout != "dense":
            block = sparse.csc_matrix(block)
        elif not isinstance(block, np.ndarray):
            block = block.toarray()
        return block.astype(np.float32)

    def used_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Those of the frame's columns that are features, under their names in training."""
        positions = self._locate(frame)
        names = [name for name in positions if _is_feature(self._columns[name])]
        return frame.iloc[:, [positions[name] for name in names]].set_axis(names, axis=1)

    def spans(self) -> dict[Hashable, range]:
        """The columns of the matrix that each of the table's features has."""
        spans = {}
        start = 0
        for name, column in self._columns.items():
            if _is_feature(column):
                spans[name] = range(start, start + _width(column))
                start = spans[name].stop
        return spans

    def ids(self, frame: pd.DataFrame) -> pd.Series | None:
        """The frame's id column, matched by name, or `None` if it or the encoder has none."""
        self._check_fitted()
        if self.id_column_ is None:
            return None
        position = self._locate(frame).get(self.id_column_)
        if position is None:
            return None
        return frame.iloc[:, position]

    def read_options(self) -> dict[str, Any]:
        """The options of `io.read` that make it read a new file as the training rows were read."""
        self._check_fitted()
        text_columns = []
        number_columns = []
        decimals = {}
        for name, column in self._columns.items():
            if not isinstance(column, NumberColumn):
                text_columns.append(str(name))
                continue
            number_columns.append(str(name))
            if column.decimal:
                decimals[str(name)] = column.decimal
        return {
            "text_columns": text_columns,
            "number_columns": number_columns,
            "decimals": decimals,
        }

    def fixed_types(self) -> dict[Hashable, str]:
        """The `column_types` with which an encoder of some of these rows reads them alike."""
        self._check_fitted()
        type_of_order = {day_first: kind for kind, day_first in _DAY_FIRST.items()}
        types = dict(self.columns_)
        for name, column in self._columns.items():
            if isinstance(column, DateColumn):
                types[name] = type_of_order[column.format.day_first]
        return types

    def describe(self) -> list[str]:
        """One line per column on how it is read, such as `title: text, 5,120 terms`."""
        self._check_fitted()
        return _describe(list(self._columns), list(self._columns.values()))

    def state(self) -> dict[str, Any]:
        """All that was learned, in JSON's types."""
        self._check_fitted()
        columns = []
        for name, column in self._columns.items():
            stored_name = name if isinstance(name, int | float) else str(name)
            columns.append({"name": stored_name, "type": column.kind, **asdict(column)})
        return {"layout": self._layout, "scale": self._scale, "columns": columns}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        """The fitted encoder that `state` describes.

        Raises:
            ValueError: `state` is not what `state()` returns.
        """
        try:
            names = []
            columns = []
            for stored in state["columns"]:
                fields = dict(stored)
                names.append(fields.pop("name"))
                column_class = _CLASSES[fields.pop("type")]
                columns.append(column_class(**fields))
            if state["layout"] not in ("dense", "sparse", "scaled"):
                raise KeyError(state["layout"])
            return cls()._set(names, columns, state["layout"], float(state["scale"]))
        except (KeyError, TypeError, ValueError) as error:
            raise ValueError(f"not the state of a table encoder: {error!r}") from error

    def _set(self, names: list[Any], columns: list[Column], layout: str, scale: float) -> Self:
        self._columns: dict[Hashable, Column] = dict(zip(names, columns, strict=True))
        self._layout = layout
        self._scale = scale
        self.columns_ = {name: column.kind for name, column in self._columns.items()}
        self.id_column_ = next((name for name, kind in self.columns_.items() if kind == "id"), None)
        return self

    def _check_fitted(self) -> None:
        if not hasattr(self, "columns_"):
            raise NotFittedError("this TableEncoder is not fitted yet; call fit first")

    def _given_types(self, frame: pd.DataFrame) -> dict[int, str]:
        """The type that `column_types` gives to the column at each position, if it gives one."""
        index = NameIndex(list(frame.columns))
        by_pattern: dict[int, str] = {}
        by_name: dict[int, str] = {}
        for name, kind in (self.column_types or {}).items():
            if kind not in _TYPES:
                raise ValueError(
                    f"the type {shorten(kind)} of column {shorten(name)} is not one of "
                    f"{', '.join(_TYPES)}"
                )
            named = index.find(name)
            matched = [] if len(named) > 1 else index.match(name)
            if not matched:
                raise ValueError(
                    f"a type is given for {shorten(name)}, which is not one of the columns "
                    f"{listing(list(frame.columns))}"
                )
            by_pattern |= dict.fromkeys(matched, kind)
            by_name |= dict.fromkeys(named, kind)
        return by_pattern | by_name  # a column's own name wins over a pattern

    def _locate(self, frame: pd.DataFrame) -> dict[Hashable, int]:
        """Where the frame has each column that it has."""
        index = NameIndex(list(frame.columns))
        training_names = set(map(str, self._columns))
        spelled = list(map(str, frame.columns))
        positions = {}
        for name, column in self._columns.items():
            # A column "a" does not stand in for "A" if the encoder knows both.
            found = [
                position
                for position in index.find(name)
                if spelled[position] == str(name) or spelled[position] not in training_names
            ]
            if len(found) > 1 and _is_feature(column):
                raise ValueError(f"{len(found)} columns of the table match {shorten(name)}")
            if found:
                positions[name] = found[0]
        return positions


def _fit_column(series: pd.Series, given: str | None, *, keep_empty: bool) -> Column:
    kind = given or infer_type(series)
    if not given:
        is_empty = kind == "ignore" or (not keep_empty and series.isna().to_numpy().all())
        if is_empty:
            return IgnoredColumn(empty=True)
    if kind == "number":
        return NumberColumn.fit(series, lenient=bool(given))
    if kind in _DAY_FIRST:
        return DateColumn.fit(series, lenient=bool(given), day_first=_DAY_FIRST[kind])
    if kind == "category":
        return CategoryColumn.fit(series)
    if kind == "set":
        return SetColumn.fit(series)
    if kind == "text":
        return TextColumn.fit(series)
    return _CLASSES[kind]()


def _layout_for(used: list[tuple[Column, pd.Series]]) -> str:
    """`dense` or `sparse`, in which values stay as they are; or `scaled`, which is sparse too."""
    if any(_is_wide(column) for column, _ in used):
        return "scaled"
    if not any(is_sparse(series) for _, series in used):
        return "dense"
    if all(column.kind == "number" for column, _ in used):
        return "sparse"
    return "scaled"


def _joint_scale(used: list[tuple[Column, pd.Series]], num_rows: int) -> float:
    """The factor that brings all the columns but texts to a norm of at most about 1."""
    energy = 0.0
    for column, series in used:
        if column.kind != "text":
            values = sparse.csc_matrix(column.scaled(series)).data
            energy += float(np.square(values).sum())
    return max(energy / num_rows, 1.0) ** -0.5


def _is_feature(column: Column) -> bool:
    return column.kind not in ("id", "ignore")


def _width(column: Column) -> int:
    if isinstance(column, TextColumn):
        return len(column.hashes)
    if isinstance(column, CategoryColumn):
        return len(column.spellings)
    if isinstance(column, DateColumn):
        return len(column.centres)
    return 1


def _is_wide(column: Column) -> bool:
    if isinstance(column, CategoryColumn):
        return len(column.spellings) > _DENSE_LEVELS
    return isinstance(column, TextColumn)


def _describe(names: Iterable[Hashable], columns: list[Column]) -> list[str]:
    return [f"{name}: {column.describe()}" for name, column in zip(names, columns, strict=True)]
