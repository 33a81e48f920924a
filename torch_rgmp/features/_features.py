"""From what the user passes as `X` to what the model takes."""

from collections.abc import Hashable, Mapping, Sequence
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
from torch_rgmp.features._column import is_small_batch, without_cell_warnings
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
    if isinstance(X, str):
        X = [X]
    is_flat = isinstance(X, list | tuple) or getattr(X, "ndim", 0) == 1
    if is_flat and not sparse.issparse(X) and any(isinstance(item, str) for item in X):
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
    if sparse.issparse(X):
        return sparse.csr_array(X)
    return X


def _as_numbers(column: pd.Series) -> Any:
    if is_sparse(column):
        return column
    return NumberColumn(is_truth=True).raw(column)[:, 0]  # ARFF's {no,yes} is a matrix's 0 and 1


def _is_all_missing(X: Any) -> bool:
    return not sparse.issparse(X) and bool(np.isnan(X).all())


def _state_of(table: TableEncoder | None) -> dict[str, Any] | None:
    return None if table is None else table.state()


def _columns_in_use(X: Matrix) -> list[int] | None:
    """The filled columns of a wide sparse matrix, if they are fewer than half of them."""
    if not isinstance(X, sparse.csr_array) or X.shape[1] <= _WIDE:
        return None
    used = np.unique(X.indices[X.data != 0])
    if 0 < len(used) < X.shape[1] / 2:
        return used.tolist()
    return None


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
        rename_tags: Likewise.
        drop_tags: Likewise.
        tags_not_in_file: Likewise.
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
    rename_tags: dict[str, str] = field(default_factory=dict)
    drop_tags: list[str] = field(default_factory=list)
    tags_not_in_file: str | None = None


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
            width = shape[1] if len(shape) == 2 else None
            return cls(width, as_given=True)
        X = as_pandas(X)
        frame = _as_frame(X)
        if frame is None:
            if column_types:
                raise ValueError(f"{argument('column_types')} applies to a table, not to a matrix")
            matrix = _as_matrix(X)
            return cls(matrix.shape[1], kept=_columns_in_use(matrix))
        if not isinstance(X, pd.DataFrame):  # a list of texts
            column_types = {"text": "text"}
        return cls(frame.shape[1], TableEncoder(column_types).fit(frame))

    @property
    def has_text(self) -> bool:
        """Whether a column is free text."""
        return "text" in self._column_kinds

    @property
    def kind(self) -> str:
        """What the matrix's first columns are, as `View.kind` says of the others.

        `words` are of a table of text alone, and `joint` of one whose columns have views apart.
        """
        if any(view.kind == "features" for view in self.views):
            return "joint"
        if self.views and self._column_kinds <= {"text", "id", "ignore"}:
            return "words"
        return "features"

    @property
    def _column_kinds(self) -> set[str]:
        if self.table is None:
            return set()
        return set(self.table.columns_.values())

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
            kept = list(compress(self.kept, common))
            return replace(plain, kept=kept or [0])  # a model needs a column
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
        grams: type[GramView] = GramView,
    ) -> Self:
        """These features with the views that suit the training rows `X`.

        Given the numbers of its `distinct` rows, the views keep nothing that is rare among those.
        """
        plain = self.without_views()
        frame = plain.as_table(X, "the model")
        if self.table is None or frame is None:
            return plain
        frame = self.table.used_columns(frame)
        views: list[View] = [*columns_apart(frame, self.table.fixed_types(), distinct)]
        labels = []
        if self.has_text:
            labels = label_texts(label_names, descriptions)
            view = grams.fit(joined_texts(frame, self.table.columns_), labels, distinct)
            if view.width:
                views.append(view)
        if encoder is not None:
            views.append(EmbeddingView(encoder, 2 * encoder.model.config.hidden_size))
            if tokens:
                views.append(TokenView(encoder, encoder.window))
        return replace(self, views=tuple(views), encoder=encoder, label_texts=labels)

    def split(self, matrix: Matrix) -> list[Matrix]:
        """What `transform` gave, as the features' own columns and then each view's."""
        if not self.views:
            return [matrix]
        view_widths = [view.width for view in self.views]
        plain_width = matrix.shape[1] - sum(view_widths)
        bounds = np.cumsum([0, plain_width, *view_widths])
        return [matrix[:, start:end] for start, end in pairwise(bounds)]

    def transform(self, X: Rows, owner: str) -> Any:
        """A float32 array or CSR matrix, or `X` as given. `owner` is named in errors."""
        if self.as_given:
            if getattr(X, "ndim", 0) == 2:
                self._check_width(X, owner)
            return X
        X = as_pandas(X)
        if has_no_rows(X):
            return np.zeros((0, self.width or 0), np.float32)
        frame = self.as_table(X, owner)
        if self.table is not None and frame is not None:
            return self._beside_views(_as_matrix(self.table.transform(frame)), frame)
        matrix = _as_matrix(X)
        self._check_width(matrix, owner)
        if self.kept is not None:
            return matrix[:, self.kept]
        return matrix

    def transform_again(self, X: Rows, owner: str, plain: "Features", matrix: Any) -> Any:
        """`transform`, which reuses the `matrix` that the `plain` features have made of `X`."""
        if self.kept != plain.kept or _state_of(self.table) != _state_of(plain.table):
            with without_cell_warnings():
                return self.transform(X, owner)
        if not self.views:
            return matrix
        return self._beside_views(matrix, self.as_table(X, owner))

    def _beside_views(self, matrix: Matrix, frame: pd.DataFrame) -> Matrix:
        if self.table is None or not self.views:
            return matrix
        frame = self.table.used_columns(frame)
        texts = joined_texts(frame, self.table.columns_)
        parts = [matrix, *(view.transform(frame, texts) for view in self.views)]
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
        judged = matrix
        if matrix.shape[0] >= _ROWS_WITHOUT_WORDS:
            judged = self.split(matrix)[0]
        # A model of a single column knows nearly nothing of any row.
        if judged.shape[1] > 1 and not self._knows_anything(judged, X):
            raise ValueError(
                f"none of the {matrix.shape[0]:,} rows has a word, a level or a value that {owner} "
                "knows, so all would get the same tags; check their columns and their language"
            )
        return matrix

    def _knows_anything(self, matrix: Matrix, X: Rows) -> bool:
        """Whether any cell of the `matrix` that was made of `X` tells the model something."""
        values = matrix.data if sparse.issparse(matrix) else matrix
        if np.nan_to_num(values).any():
            return True
        if self.table is not None:
            zeros_are_values = "number" in self._column_kinds and not self.has_text
        elif self.kept is not None:  # else they are what `kept` left of the rows
            zeros_are_values = not _as_matrix(as_pandas(X)).sum()
        else:
            zeros_are_values = True
        return zeros_are_values and not _is_all_missing(matrix)

    def as_table(self, X: Rows, owner: str) -> pd.DataFrame | None:
        """`X` under the training table's column names; `None` if it is to be read as a matrix."""
        if self.table is None:
            return None
        X = as_pandas(X)
        if isinstance(X, pd.DataFrame):
            return X
        kinds = self.table.columns_
        used = [name for name, kind in kinds.items() if kind not in ("id", "ignore")]
        texts = _as_frame(X)
        if texts is not None:
            return texts.set_axis(used, axis=1) if len(used) == 1 else texts
        if self._column_kinds == {"number"} and not self.views:
            return None
        array = np.asarray(X)
        if array.ndim != 2:
            raise ValueError(f"X must be a DataFrame with the columns {used}")
        self._check_width(array, owner)
        return pd.DataFrame(array, columns=list(kinds))

    def read_options(self) -> dict[str, Any]:
        """The options of `io.read` that make it read a new file as the training file was read."""
        options: dict[str, Any]
        if self.table is None:
            options = {"text_columns": [], "number_columns": self.file.feature_names}
        else:
            options = self.table.read_options()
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
            "rename_tags": self.file.rename_tags,
            "drop_tags": self.file.drop_tags,
            "tags_not_in_file": self.file.tags_not_in_file,
        }

    def select(self, data: Dataset, label_names: Sequence[str]) -> pd.DataFrame | Matrix:
        """A new file's `X` as `transform` takes it: matched by name, and without label columns."""
        X = data.X
        if not isinstance(X, pd.DataFrame) and are_numbered(data.feature_names):
            return X
        if self.table is not None:
            return self._select_table(data, list(self.table.columns_))
        places = self._places_of_features(data.feature_names, label_names)
        if isinstance(X, pd.DataFrame):
            return X.iloc[:, places].apply(_as_numbers)
        return X[:, places]

    def _select_table(self, data: Dataset, training_names: list[Hashable]) -> pd.DataFrame:
        X = data.X
        if not isinstance(X, pd.DataFrame):
            dense = X if isinstance(X, np.ndarray) else X.toarray()
            return pd.DataFrame(dense, columns=data.feature_names)
        # With no header, columns move up where the file has none of labels.
        has_no_header = self.file.header_row == 0 and are_numbered(data.feature_names)
        if has_no_header and X.shape[1] == len(training_names):
            return X.set_axis(training_names, axis=1)
        return X

    def _places_of_features(self, names: Sequence[str], label_names: Sequence[str]) -> list[int]:
        """Where the training matrix's columns stand among a new file's, which have these names."""
        index = NameIndex(names)
        if self.file.feature_names is None:
            of_labels = set()
            for name in (*label_names, *self.file.labels):
                of_labels.update(index.find(name))
            return [place for place in range(len(names)) if place not in of_labels]
        absent = [name for name in self.file.feature_names if not index.find(name)]
        if absent:
            raise ValueError(f"the file lacks the columns {listing(absent)}")
        return [index.find(name)[0] for name in self.file.feature_names]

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
        if getattr(row, "ndim", 0) == 1:
            return row.reshape(1, -1)
        return row

    def _check_width(self, X: Any, owner: str) -> None:
        if self.width is None or X.shape[1] == self.width:
            return
        # Token ids for the user's encoder may be padded to any length.
        if self.as_given and "int" in str(X.dtype) and not sparse.issparse(X):
            return
        raise ValueError(
            f"X has {X.shape[1]} features, but {owner} is expecting {self.width} features as input"
        )

    def state(self) -> dict[str, Any]:
        """The fields in JSON's types."""
        encoder = None
        if self.encoder is not None:
            encoder = {name: getattr(self.encoder, name) for name in _ENCODER_FIELDS}
        return {
            "width": self.width,
            "table": _state_of(self.table),
            "as_given": self.as_given,
            "file": asdict(self.file),
            "kept": self.kept,
            "views": [[view.kind, view.state()] for view in self.views],
            "encoder": encoder,
        }

    @classmethod
    def from_state(cls, state: dict[str, Any], **encoder_fields: Any) -> Self:
        """The inverse of `state`, with other values for some fields of its `TextEncoder`."""
        encoder = None
        if state.get("encoder") is not None:
            encoder = TextEncoder(**state["encoder"] | encoder_fields)
        table = None
        if state["table"] is not None:
            table = TableEncoder.from_state(state["table"])
        views = [VIEWS[kind].from_state(view, encoder) for kind, view in state.get("views", ())]
        return cls(
            width=state["width"],
            table=table,
            as_given=state["as_given"],
            file=FileLayout(**state.get("file", {})),
            kept=state.get("kept"),
            views=tuple(views),
            encoder=encoder,
        )
