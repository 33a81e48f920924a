"""Reading further files in the way that a model's training file was read."""

import argparse
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import tags_of, warn_of_unseen
from torch_rgmp._utils.messages import listing
from torch_rgmp._utils.names import are_numbered
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.cli._options import FILE_OPTIONS, REMEMBERED_OPTIONS, given
from torch_rgmp.features import ROW_NUMBERS, Features, FileLayout
from torch_rgmp.io import Dataset, ReadError, moved_labels, read, read_batches


@contextmanager
def about(path: str) -> Iterator[None]:
    """Put the file's name before an error about its contents."""
    try:
        yield
    except ReadError:
        raise
    except ValueError as error:
        raise ReadError(f"{path}: {error}") from error


class Batch(NamedTuple):
    """Some rows to tag.

    Attributes:
        X: As the model takes them.
        known: The model's tags that each row is known to have.
        data: As they were read.
    """

    X: pd.DataFrame | Matrix
    known: list[set[str]] | None
    data: Dataset

    def unseen_tags(self, num_labels: int) -> list[list[str]]:
        """Each row's known tags that are not among the model's labels."""
        if self.known is None or self.data.y is None:
            return [[] for _ in range(len(self.data))]
        return tags_of(self.data.y[:, num_labels:], self.data.label_names[num_labels:])


class LabelledRows(NamedTuple):
    """Rows to score a model on.

    Attributes:
        X: As the model takes them.
        y: A column for each of the model's labels, and then one for each of `unseen`.
        unseen: The rows' tags that the model lacks.
        data: As they were read.
    """

    X: pd.DataFrame | Matrix
    y: sparse.csr_array
    unseen: list[str]
    data: Dataset


class NewFile:
    """One file, or several to join, for a model with these features and labels.

    Attributes:
        path: The first file, which messages name.
        label_names: The model's labels.
        layout: What the model remembers of its training file, unless `args` say otherwise.
    """

    def __init__(
        self,
        paths: Sequence[str],
        features: Features,
        label_names: list[str],
        args: argparse.Namespace,
    ) -> None:
        self._paths = paths
        self.path = paths[0]
        self.label_names = label_names
        self.layout = _overridden(features.file, args)
        self._features = replace(features, file=self.layout)
        self._options = self._features.read_options() | given(args, (*FILE_OPTIONS, "keep"))
        self._options["text_columns"] += getattr(args, "id", None) or ()

    def batches(self, size: int, known_column: str | None) -> Iterator[Batch]:
        """The rows of the first file, with the tags that a column of them lists."""
        options = self._options | {
            "label_names": self.label_names if known_column else None,
            "new_tags": True,
            "untagged_rows": "keep",  # every row gets an answer
            "empty_labels": "missing",  # only the tags that are present count as known
        }
        for data in read_batches(self.path, known_column, batch_size=size, **options):
            known = None if known_column is None else self._known(data)
            yield Batch(self._rows(data), known, data)

    def to_score(self, **options: Any) -> LabelledRows:
        """`labelled`, for rows that must have some of the model's tags to say anything of it."""
        rows = self.labelled(**options)
        if (rows.y[:, : len(self.label_names)].data == 1).any():
            return rows
        if not rows.unseen:
            raise ReadError(f"{self.path}: its labels hold no tags; check --labels")
        raise ReadError(
            f"{self.path}: none of the tags {listing(rows.unseen)} is one of the model's, which "
            f"are {listing(self.label_names)}; check --labels, --tag-separator and --tag-names"
        )

    def labelled(self, **options: Any) -> LabelledRows:
        """The rows of all files with their labels, under further `options` of `read`."""
        # The numbers of a matrix's labels are tags too, so the file may have further ones.
        is_open = self._features.table is None and are_numbered(self.label_names)
        reading: dict[str, Any] = self._options | {
            "label_names": None if is_open else self.label_names,
            "new_tags": True,
            "repeated_rows": self.layout.repeated_rows,
            "column_types": self.column_types(),
        }
        with about(self.path):
            data = read(self._paths, self.layout.labels, **reading | options)
            if data.y is None:
                raise ValueError("no labels were found; name them with --labels")
            X = self._rows(data)
        present = np.unique(sparse.csr_array(data.y == 1).indices)
        unseen = sorted({data.label_names[label] for label in present} - set(self.label_names))
        y = moved_labels(data.y, data.label_names, [*self.label_names, *unseen])
        return LabelledRows(X, y, unseen, data)

    def column_types(self) -> dict[str, str]:
        """The type that training gave each column."""
        table = self._features.table
        if table is None:
            return {}
        return {str(name): kind for name, kind in table.columns_.items()}

    def _known(self, data: Dataset) -> list[set[str]]:
        if not isinstance(data.X, pd.DataFrame):
            raise ValueError("--known names a column of tags, which only a table has")
        num_labels = len(self.label_names)
        unseen = data.label_names[num_labels:]
        if unseen:
            warn_of_unseen(unseen)
        return list(map(set, tags_of(sparse.csr_array(data.y)[:, :num_labels], self.label_names)))

    def _rows(self, data: Dataset) -> pd.DataFrame | Matrix:
        if isinstance(data.X, pd.DataFrame):  # so that a message about a cell can name its row
            data = replace(data, X=data.X.set_axis(pd.Index(data.row_numbers, name=ROW_NUMBERS)))
        return self._features.select(data, self.label_names)


def _overridden(layout: FileLayout, args: argparse.Namespace) -> FileLayout:
    """`layout` under the options in `args`. Changes of tags are added to those that it has."""
    options = given(args, REMEMBERED_OPTIONS)
    options["rename_tags"] = layout.rename_tags | options.get("rename_tags", {})
    options["drop_tags"] = [*layout.drop_tags, *options.get("drop_tags", ())]
    return replace(layout, **options)
