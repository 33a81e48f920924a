"""From what the user passes as `X` to what the model takes."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import compress, pairwise
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array
from torch_geometric.data.data import BaseData

from torch_rgmp._utils.frames import as_pandas, has_no_rows
from torch_rgmp._utils.labels import from_tensor
from torch_rgmp._utils.messages import argument, listing
from torch_rgmp._utils.names import NameIndex, are_numbered
from torch_rgmp._utils.typing import Matrix, Rows
from torch_rgmp.features._column import is_small_batch
from torch_rgmp.features._encoder import TableEncoder
from torch_rgmp.features._numbers import NumberColumn, is_sparse
from torch_rgmp.features._pretrained import TextEncoder
from torch_rgmp.features._rare import are_common
from torch_rgmp.features._views import (
    VIEWS,
    EmbeddingView,
    GramView,
    TokenView,
    View,
    columns_apart,
    joined_texts,
    label_texts,
)
from torch_rgmp.io import Dataset

# Beyond it, as with hashed features, a weight for each empty column would cost much.
_WIDE = 1 << 15
_LEAST_UNKNOWN_ROWS = 3  # one or two short texts may well have no word that training saw
_ROWS_WITHOUT_WORDS = 20  # fewer may all be misspelt, and still be known by their characters
_ENCODER_FIELDS = ("name", "revision", "probe")  # the others describe one machine


def _as_frame(X: Any) -> pd.DataFrame | None:
    """`X` if it is a table; a flat sequence of strings is a table with one column, `text`."""
    if isinstance(X, pd.DataFrame):
        return X
    X = [X] if isinstance(X, str) else X
    flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    if flat and not sparse.issparse(X) and any(isinstance(item, str) for item in X):
        return pd.DataFrame({"text": list(X)})
    return None


def _as_matrix(X: Any) -> Any:
    X = check_array(
        from_tensor(X),
        accept_sparse="csr",
        dtype=np.float32,
        ensure_all_finite="allow-nan",
        input_name="X",
    )
    return sparse.csr_array(X) if sparse.issparse(X) else X


def _is_all_missing(X: Any) -> bool:
    return not sparse.issparse(X) and bool(np.isnan(X).all())


def _columns_in_use(X: Matrix) -> list[int] | None:
    if not isinstance(X, sparse.csr_array) or X.shape[1] <= _WIDE:
        return None
    used = np.unique(X.indices[X.data != 0])
    return used.tolist() if 0 < len(used) < X.shape[1] / 2 else None


@dataclass(frozen=True)
class FileLayout:
    """Where the file that a model was trained on held its labels and features.

    Attributes:
        labels: As for `io.read`.
        tag_separator: Likewise.
        zero_based: Likewise.
        feature_names: The names of a matrix's columns, if it had any.
        tag_names: As for `io.read`.
        header_row: 0 if the file had no header.
        fallback_format: `fasttext` if it was such a file, so that a new one needs no tags.
        empty_labels: As for `io.read`.
        untagged_rows: Likewise.
        repeated_rows: Likewise.
    """

    labels: list[str] = field(default_factory=list)
    tag_separator: str | None = None
    zero_based: bool = True
    feature_names: list[str] | None = None
    tag_names: dict[str, str] | None = None
    header_row: int | None = None
    fallback_format: str = "csv"
    empty_labels: str | None = None
    untagged_rows: str | None = None
    repeated_rows: str | None = None


@dataclass(frozen=True)
class Features:
    """How the training `X` was read, to read later ones alike.

    Attributes:
        width: The number of columns of `X`; `None` if it is not a matrix or a table.
        table: The encoder of a table's columns, if `X` was one.
        as_given: Whether `X` goes to the user's own encoder untouched.
        file: The layout of the file that `X` came from, if the command read it.
        kept: The only columns that the model gets, if a wide matrix left most of its own empty.
        views: Further views of a table, whose columns follow its own.
        encoder: The pretrained encoder that some of them use.
        label_texts: The labels' names and descriptions. They serve only in training.

    Example:
        >>> features = Features.fit(["late parcel", "lost card"], None, own_encoder=False)
        >>> features.transform(["parcel lost"], "the example").shape
        (1, 4)
    """

    width: int | None
    table: TableEncoder | None = None
    as_given: bool = False
    file: FileLayout = field(default_factory=FileLayout)
    kept: list[int] | None = field(default=None, repr=False)
    views: tuple[View, ...] = field(default=(), repr=False)
    encoder: TextEncoder | None = None
    label_texts: list[str] = field(default_factory=list, repr=False)

    @classmethod
    def fit(cls, X: Rows, column_types: Mapping[str, str] | None, own_encoder: bool) -> Self:
        """Decide how to read `X`."""
        if own_encoder and not isinstance(X, pd.DataFrame):
            shape: tuple[int, ...] = getattr(X, "shape", ())
            return cls(shape[1] if len(shape) == 2 else None, as_given=True)
        frame = _as_frame(X := as_pandas(X))
        if frame is None:
            if column_types:
                raise ValueError(f"{argument('column_types')} applies to a table, not to a matrix")
            matrix = _as_matrix(X)
            return cls(matrix.shape[1], kept=_columns_in_use(matrix))
        types = column_types if frame is X else {"text": "text"}
        return cls(frame.shape[1], TableEncoder(types).fit(frame))

    @property
    def has_text(self) -> bool:
        """Whether a column is free text."""
        return self.table is not None and "text" in self.table.columns_.values()

    @property
    def kind(self) -> str:
        """What the matrix's first columns are, as `View.kind` says of the others.

        `words` are of a table of text alone, and `joint` of one whose columns have views apart.
        """
        if any(view.kind == "features" for view in self.views):
            return "joint"
        kinds = set() if self.table is None else set(self.table.columns_.values())
        return "words" if self.views and kinds <= {"text", "id", "ignore"} else "features"

    def without_views(self) -> Self:
        """These features with only their own columns."""
        return replace(self, views=(), encoder=None, label_texts=[])

    def without_rare(self, X: Rows, distinct: np.ndarray) -> Self:
        """These features without views, and without what only one or two rows of `X` have.

        Args:
            X: The training rows.
            distinct: The numbers of those that count: one of each set of copies.
        """
        plain = self.without_views()
        frame = self.as_table(X, "the model")
        if self.table is not None and frame is not None:
            return replace(plain, table=self.table.without_rare(frame.iloc[distinct]))
        if self.kept is not None:
            common = are_common(plain.transform(X, "the model")[distinct])
            return replace(plain, kept=list(compress(self.kept, common)) or [0])
        return plain

    def with_views(
        self,
        X: Rows,
        label_names: Sequence[str],
        descriptions: Mapping[str, str] | None = None,
        encoder: TextEncoder | None = None,
        *,
        distinct: np.ndarray | None = None,
        tokens: bool = False,
    ) -> Self:
        """These features with the views that suit the training rows `X`.

        Given the numbers of its `distinct` rows, the views keep nothing that is rare among those.
        """
        plain = self.without_views()
        if self.table is None or (frame := plain.as_table(X, "the model")) is None:
            return plain
        frame = self.table.used_columns(frame)
        views: list[View] = [*columns_apart(frame, self.table.fixed_types(), distinct)]
        labels = label_texts(label_names, descriptions) if self.has_text else []
        if self.has_text:
            view = GramView.fit(joined_texts(frame, self.table.columns_), labels, distinct)
            views += [view] if view.width else []
        if encoder is not None:
            views.append(EmbeddingView(encoder, 2 * encoder.model.config.hidden_size))
            views += [TokenView(encoder, encoder.window)] if tokens else []
        return replace(self, views=tuple(views), encoder=encoder, label_texts=labels)

    def split(self, matrix: Matrix) -> list[Matrix]:
        """What `transform` gave, as the features' own columns and then each view's."""
        if not self.views:
            return [matrix]
        ends = matrix.shape[1] - np.cumsum([0, *(view.width for view in self.views[::-1])])[::-1]
        return [matrix[:, start:end] for start, end in pairwise([0, *ends])]

    def transform(self, X: Rows, owner: str) -> Any:
        """A float32 array or CSR matrix, or `X` as given. `owner` is named in errors."""
        if self.as_given:
            return self._checked(X, owner) if getattr(X, "ndim", 0) == 2 else X
        if has_no_rows(X := as_pandas(X)):
            return np.zeros((0, self.width or 0), np.float32)
        if self.table is None or (frame := self.as_table(X, owner)) is None:
            matrix = self._checked(_as_matrix(X), owner)
            return matrix if self.kept is None else matrix[:, self.kept]
        parts = [_as_matrix(self.table.transform(frame))]
        if not self.views:
            return parts[0]
        frame = self.table.used_columns(frame)
        texts = joined_texts(frame, self.table.columns_)
        parts += [view.transform(frame, texts) for view in self.views]
        if not any(map(sparse.issparse, parts)):
            return np.hstack(parts)
        return sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")

    def transform_new(self, X: Rows, owner: str) -> Any:
        """`transform`, for rows to predict. Several with no known feature at all are refused."""
        matrix = self.transform(X, owner)
        if self.as_given or self.encoder is not None:
            return matrix
        if matrix.shape[0] < _LEAST_UNKNOWN_ROWS or is_small_batch(X):
            return matrix
        judged = self.split(matrix)[0] if matrix.shape[0] >= _ROWS_WITHOUT_WORDS else matrix
        values = judged.data if sparse.issparse(judged) else judged
        if self.table is None:  # zeros are values, unless they are what `kept` left of the rows
            are_values = self.kept is None or not _as_matrix(as_pandas(X)).sum()
        else:
            are_values = "number" in self.table.columns_.values() and not self.has_text
        is_known = np.nan_to_num(values).any() or (are_values and not _is_all_missing(judged))
        if judged.shape[1] > 1 and not is_known:  # a model of nearly nothing knows no row
            raise ValueError(
                f"none of the {matrix.shape[0]:,} rows has a word, a level or a value that {owner} "
                "knows, so all would get the same tags; check their columns and their language"
            )
        return matrix

    def as_table(self, X: Rows, owner: str) -> pd.DataFrame | None:
        """`X` under the training table's column names; `None` if it is to be read as a matrix."""
        if self.table is None:
            return None
        frame, kinds = _as_frame(X := as_pandas(X)), self.table.columns_
        used = [name for name, kind in kinds.items() if kind not in ("id", "ignore")]
        if frame is None and set(kinds.values()) == {"number"} and not self.views:
            return None
        if frame is None:
            if (array := np.asarray(X)).ndim != 2:
                raise ValueError(f"X must be a DataFrame with the columns {used}")
            return pd.DataFrame(self._checked(array, owner), columns=list(kinds))
        return frame.set_axis(used, axis=1) if frame is not X and len(used) == 1 else frame

    def read_options(self) -> dict[str, Any]:
        """The options of `io.read` that make it read a new file as the training file was read."""
        options: dict[str, Any] = {"text_columns": [], "number_columns": self.file.feature_names}
        options = self.table.read_options() if self.table else options
        return options | {
            "text_columns": [*options["text_columns"], *self.file.labels],
            "tag_separator": self.file.tag_separator,
            "zero_based": self.file.zero_based,
            "n_features": self.width,
            "tag_names": self.file.tag_names,
            "header_row": self.file.header_row,
            "fallback_format": self.file.fallback_format,
            "empty_labels": self.file.empty_labels,
            "untagged_rows": self.file.untagged_rows,
        }

    def select(self, data: Dataset, label_names: Sequence[str]) -> pd.DataFrame | Matrix:
        """A new file's `X` as `transform` takes it: matched by name, and without label columns."""
        X, is_table = data.X, isinstance(data.X, pd.DataFrame)
        if not is_table and are_numbered(data.feature_names):
            return X
        if self.table is not None:
            if isinstance(X, pd.DataFrame):
                own = list(self.table.columns_)
                # With no header, columns move up where the file has none of labels.
                moved = self.file.header_row == 0 and are_numbered(data.feature_names)
                return X.set_axis(own, axis=1) if moved and X.shape[1] == len(own) else X
            dense = X if isinstance(X, np.ndarray) else X.toarray()
            return pd.DataFrame(dense, columns=data.feature_names)
        index, names = NameIndex(data.feature_names), self.file.feature_names
        if names is None:
            labels = {i for name in (*label_names, *self.file.labels) for i in index.find(name)}
            places = [i for i in range(X.shape[1]) if i not in labels]
        elif absent := [name for name in names if not index.find(name)]:
            raise ValueError(f"the file lacks the columns {listing(absent)}")
        else:
            places = [index.find(name)[0] for name in names]
        if not isinstance(X, pd.DataFrame):
            return X[:, places]
        numbers = NumberColumn(is_truth=True)  # ARFF's {no,yes} is a matrix's 0 and 1
        return X.iloc[:, places].apply(lambda c: c if is_sparse(c) else numbers.raw(c)[:, 0])

    def as_batch(self, row: Any) -> Any:
        """An `X` of one row, from a single row or from such an `X`."""
        if isinstance(row, str | BaseData):
            return [row]
        if isinstance(row, Mapping) and not self.as_given:
            return [row]
        if isinstance(row, pd.Series) and not self.as_given:
            return pd.DataFrame([row]).infer_objects()
        if isinstance(row, list) and row and isinstance(row[0], Real):
            return [row]
        return row.reshape(1, -1) if getattr(row, "ndim", 0) == 1 else row

    def _checked(self, X: Any, owner: str) -> Any:
        if self.width is not None and X.shape[1] != self.width and not self._ragged(X):
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.width} features "
                "as input"
            )
        return X

    def _ragged(self, X: Any) -> bool:
        """Token ids for the user's encoder may be padded to any length."""
        return self.as_given and "int" in str(X.dtype) and not sparse.issparse(X)

    def state(self) -> dict[str, Any]:
        """The fields in JSON's types."""
        table = None if self.table is None else self.table.state()
        file = asdict(self.file)
        encoder = self.encoder and {name: getattr(self.encoder, name) for name in _ENCODER_FIELDS}
        return {
            "width": self.width,
            "table": table,
            "as_given": self.as_given,
            "file": file,
            "kept": self.kept,
            "views": [[view.kind, view.state()] for view in self.views],
            "encoder": encoder,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], **encoder_fields: Any) -> Self:
        """The inverse of `state`, with other values for some fields of its `TextEncoder`."""
        stored = state.get("encoder")
        encoder = None if stored is None else TextEncoder(**stored | encoder_fields)
        table = None if state["table"] is None else TableEncoder.from_state(state["table"])
        return cls(
            state["width"],
            table,
            state["as_given"],
            FileLayout(**state.get("file", {})),
            state.get("kept"),
            tuple(VIEWS[kind].from_state(own, encoder) for kind, own in state.get("views", ())),
            encoder,
        )
