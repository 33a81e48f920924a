"""Reading a further file in the way that a model's training file was read."""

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
from torch_rgmp._utils.typing import Labels, Matrix, Rows
from torch_rgmp.cli._options import FILE_OPTIONS, REMEMBERED_OPTIONS, given
from torch_rgmp.features import ROW_NUMBERS, Features
from torch_rgmp.io import Dataset, ReadError, read, read_batches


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
    """Some rows: what the model takes, their known labels, and all columns as they were read."""

    X: pd.DataFrame | Matrix
    known: np.ndarray | None
    data: Dataset

    def unseen_tags(self) -> list[list[str]]:
        """Each row's known tags that are not among the model's labels."""
        if self.known is None or self.data.y is None:
            return [[] for _ in range(len(self.data))]
        labels = self.known.shape[1]
        return tags_of(self.data.y[:, labels:], self.data.label_names[labels:])


class NewFile:
    """A file for a model with these features and labels. `args` override what it remembers.

    Its methods that read labelled rows also join those of the files in `more`.
    """

    def __init__(
        self,
        path: str,
        features: Features,
        label_names: list[str],
        args: argparse.Namespace,
        more: Sequence[str] = (),
    ) -> None:
        self.path, self.label_names, self._more = path, label_names, more
        self.layout = replace(features.file, **given(args, REMEMBERED_OPTIONS))
        self._features = replace(features, file=self.layout)
        self._options = self._features.read_options() | given(args, (*FILE_OPTIONS, "keep"))
        self._options["text_columns"] += getattr(args, "id", None) or ()

    def batches(self, size: int, known_column: str | None) -> Iterator[Batch]:
        """The rows, with the tags that a column of them lists."""
        options = self._options | {
            "label_names": self.label_names if known_column else None,
            "untagged_rows": "keep",  # every row gets an answer
            "empty_labels": "missing",  # only the tags that are present count as known
        }
        for data in read_batches(
            self.path, known_column, batch_size=size, new_tags=True, **options
        ):
            known, labels = None, len(self.label_names)
            if known_column is not None:
                if not isinstance(data.X, pd.DataFrame):
                    raise ValueError("--known names a column of tags, which only a table has")
                known = np.where(sparse.csr_array(data.y)[:, :labels].toarray() == 1, 1.0, np.nan)
                if unseen := data.label_names[labels:]:
                    warn_of_unseen(unseen)
            yield Batch(self._rows(data), known, data)

    def to_score(self) -> tuple[Rows, Labels, Dataset]:
        """`labelled`, for rows that must have some of the model's tags to say anything of it."""
        X, y, data = self.labelled()
        counts = np.ravel(sparse.csr_array(data.y == 1).sum(0))
        found = [name for name, count in zip(data.label_names, counts, strict=True) if count]
        if not found:
            raise ReadError(f"{self.path}: its labels hold no tags; check --labels")
        if set(found).isdisjoint(self.label_names):
            raise ReadError(
                f"{self.path}: none of the tags {listing(found)} is one of the model's, which are "
                f"{listing(self.label_names)}; check --labels, --tag-separator and --tag-names"
            )
        return X, y, data

    def labelled(self, **options: str) -> tuple[Rows, Labels, Dataset]:
        """`X`, `y`, and all columns as they were read, under further `options` of `read`.

        If the file has tags that the model lacks, `y` is a list per row.
        """
        # The numbers of a matrix's labels are tags too.
        is_open = self._features.table is None and are_numbered(self.label_names)
        reading: dict[str, Any] = {"repeated_rows": self.layout.repeated_rows}
        reading |= self._options | options
        with about(self.path):
            data = read(
                [self.path, *self._more],
                self.layout.labels,
                label_names=None if is_open else self.label_names,
                new_tags=True,
                **reading,
            )
            if data.y is None:
                raise ValueError("no labels were found; name them with --labels")
            X = self._rows(data)
        if data.label_names == self.label_names:
            return X, data.y, data
        return X, tags_of(data.y, data.label_names), data

    def _rows(self, data: Dataset) -> pd.DataFrame | Matrix:
        if isinstance(data.X, pd.DataFrame):
            data = replace(data, X=data.X.set_axis(pd.Index(data.row_numbers, name=ROW_NUMBERS)))
        return self._features.select(data, self.label_names)
