"""Reading a further file in the way that a model's training file was read."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp.cli._options import FILE_OPTIONS, given
from torch_rgmp.estimators.table import TableEncoder
from torch_rgmp.io import Dataset, ReadError, parse_tags, read, read_batches
from torch_rgmp.io._mulan import _is_label_file
from torch_rgmp.io._names import NameIndex
from torch_rgmp.io._types import listing

_KEY = "command"  # in a classifier's `metadata_`
_OPTIONS = ("labels", "tag_separator", "zero_based")


@contextmanager
def about(path: str) -> Iterator[None]:
    """Put the file's name before an error about its contents."""
    try:
        yield
    except ReadError:
        raise
    except ValueError as error:
        raise ReadError(f"{path}: {error}") from error


def find_column(names: Sequence[str], name: str, flag: str) -> int:
    """The position of the column that an option names."""
    if len(found := NameIndex(names).find(name)) != 1:
        raise ValueError(f"{flag} asks for {name!r}, which is not one of {listing(names)}")
    return found[0]


def _numbered(names: Sequence[str]) -> bool:
    """Whether these are the positions that stand in for names, as in libsvm."""
    return any(list(names) == [str(i + first) for i in range(len(names))] for first in (0, 1))


class Batch(NamedTuple):
    """Some rows: what the model takes, their known labels, and all columns as they were read."""

    X: Any
    known: np.ndarray | None
    data: Dataset


@dataclass(frozen=True)
class Layout:
    """What a model expects of a file.

    Attributes:
        label_names: The model's labels.
        width: Its number of columns.
        table: How it reads them, if it was trained on a table.
        labels: The `--labels` of its training file.
        tag_separator: Likewise.
        zero_based: Likewise.
        feature_names: The names of a matrix's columns, if it had any.
    """

    label_names: list[str]
    width: int
    table: TableEncoder | None
    labels: list[str] = field(default_factory=list)
    tag_separator: str | None = None
    zero_based: bool = True
    feature_names: list[str] | None = None

    @classmethod
    def of_training(
        cls, data: Dataset, table: TableEncoder | None, args: argparse.Namespace
    ) -> Self:
        """The layout of a training file that was read with `args`."""
        options = given(args, _OPTIONS)
        if _is_label_file(options.get("labels", ())):  # which need not travel with the model
            options["labels"] = data.label_names
        if table is None and not _numbered(data.feature_names):
            options["feature_names"] = data.feature_names
        return cls(data.label_names, data.X.shape[1], table, **options)

    @classmethod
    def of_model(cls, clf: Any, args: argparse.Namespace) -> Self:
        """The layout that a classifier remembers, with what `args` override."""
        layout = cls(clf.label_names_, clf.n_features_in_, clf.features_.table)
        return replace(layout, **clf.metadata_.get(_KEY, {}) | given(args, _OPTIONS))

    def store(self, clf: Any) -> None:
        """Make a fitted classifier remember what it does not know by itself."""
        clf.metadata_[_KEY] = {name: getattr(self, name) for name in (*_OPTIONS, "feature_names")}

    @staticmethod
    def text_among(types: Mapping[Any, str]) -> list[str]:
        """The columns whose cells must not be turned into numbers, whatever they look like."""
        kinds = ("text", "category", "id", "ignore")
        return [str(name) for name, kind in types.items() if kind in kinds]

    def batches(self, args: argparse.Namespace, size: int) -> Iterator[Batch]:
        """The rows of `args.data`, with the tags in its column `args.known`."""
        options = self._options(args)
        if args.known is not None:
            options["label_names"] = self.label_names
        for data in read_batches(args.data, args.known, batch_size=size, **options):
            known = None
            if args.known is not None:
                if not isinstance(data.X, pd.DataFrame):
                    raise ValueError("--known names a column of tags, which only a table has")
                listed = data.y.toarray() if sparse.issparse(data.y) else data.y
                known = np.where(listed == 1, listed, np.nan)
            yield Batch(self._features(data), known, data)

    def labelled(self, path: str, args: argparse.Namespace) -> tuple[Any, Any]:
        """A file's `X` and `y`. Tags come as lists, which keep those that the model lacks."""
        options = self._options(args)
        with about(path):
            if self._has_tag_column():
                data = read(path, **options)
                if not isinstance(data.X, pd.DataFrame):
                    raise ValueError(f"not a table, so it has no column {self.labels[0]!r}")
                cells = data.X.iloc[:, find_column(data.feature_names, self.labels[0], "--labels")]
                tags = parse_tags(cells, separator=self.tag_separator, label_names=self.label_names)
                return self._features(data), tags
            names = None if _numbered(self.label_names) else self.label_names
            data = read(path, self.labels, label_names=names, **options)
            if data.y is None:
                raise ValueError("no labels were found; name them with --labels")
            y = data.y
            if data.label_names != self.label_names:
                rows = sparse.lil_array(y == 1).rows
                y = [[data.label_names[j] for j in row] for row in rows]
            return self._features(data), y

    def _has_tag_column(self) -> bool:
        if self.table is None or len(self.labels) != 1 or _is_label_file(self.labels):
            return False
        is_the_label = len(self.label_names) == 1 and NameIndex(self.label_names).find(
            self.labels[0]
        )
        return not is_the_label and not set(self.labels[0]) & set("*?[")

    def _options(self, args: argparse.Namespace) -> dict[str, Any]:
        text = self.text_among(self.table.columns_) if self.table else []
        return given(args, FILE_OPTIONS) | {
            "tag_separator": self.tag_separator,
            "zero_based": self.zero_based,
            "n_features": self.width,
            "text_columns": [*text, *self.labels, *given(args, ["id"]).values()],
        }

    def _features(self, data: Dataset) -> Any:
        """`data.X` as the model takes it: matched by name, and without label columns."""
        X, is_table = data.X, isinstance(data.X, pd.DataFrame)
        if not is_table and _numbered(data.feature_names):
            return X
        if self.table is not None:
            if is_table:
                return X
            return pd.DataFrame(X.toarray() if sparse.issparse(X) else X, None, data.feature_names)
        index = NameIndex(data.feature_names)
        if self.feature_names is None:
            labels = {i for name in (*self.label_names, *self.labels) for i in index.find(name)}
            places = [i for i in range(X.shape[1]) if i not in labels]
        elif absent := [name for name in self.feature_names if not index.find(name)]:
            raise ValueError(f"the file lacks the columns {listing(absent)}")
        else:
            places = [index.find(name)[0] for name in self.feature_names]
        return X.iloc[:, places] if is_table else X[:, places]
