"""The arguments of `read`, checked once and handed to every step."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.names import NameIndex
from torch_rgmp.io import _limits
from torch_rgmp.io._tag_changes import check_changes
from torch_rgmp.io._tag_names import NamedNumbers, read_tag_names
from torch_rgmp.io._types import ReadError

Names: TypeAlias = str | os.PathLike[str] | Sequence[str] | None

_FORMATS = ("csv", "tsv", "xlsx", "parquet", "jsonl", "json", "fasttext", "arff", "libsvm", "npz")
_CHOICES = {
    "format": _FORMATS,
    "fallback_format": _FORMATS,
    "decimal": (".", ","),
    "empty_labels": ("absent", "missing"),
    "untagged_rows": ("keep", "skip"),
    "repeated_rows": ("keep", "merge"),
    "tags_not_in_file": ("unknown", "absent"),
}


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read`, which documents them."""

    labels: tuple[str, ...] = ()
    columns: Sequence[str] = ()
    keep: Sequence[str] = ()
    format: str | None = None
    fallback_format: str = "csv"
    label_names: Sequence[str] | None = None
    new_tags: bool = False
    tag_separator: str | None = None
    tag_names: NamedNumbers | None = None
    rename_tags: Mapping[str, str] = field(default_factory=dict)
    drop_tags: Sequence[str] = ()
    tags_not_in_file: str | None = None
    empty_labels: str | None = None
    untagged_rows: str | None = None
    repeated_rows: str | None = None
    column_types: Mapping[str, str] = field(default_factory=dict)
    text_columns: Sequence[str] = ()
    number_columns: Sequence[str] | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    decimals: Mapping[str, str] | None = None
    quoting: bool = True
    pad_rows: bool = False
    header_row: int | None = None
    sheet: str | None = None
    n_features: int | None = None
    zero_based: bool = True

    @property
    def is_for_training(self) -> bool:
        """Whether nothing says which labels or columns a model already has."""
        return self.label_names is None and self.number_columns is None and not self.new_tags

    def used_features(self, names: Sequence[str]) -> list[str]:
        """Of these columns, the ones that the model has; all, if there is no model yet."""
        if self.number_columns is None:
            return list(names)
        used = NameIndex([*self.number_columns, *self.text_columns])
        return [name for name in names if used.find(name)]


def checked_options(path: object, labels: Names, **given: Any) -> ReadOptions:
    """The options that the arguments of `read` stand for. An error names `path`."""
    for name in ("columns", "keep", "text_columns", "drop_tags"):
        given[name] = _as_names(given.get(name))
    for name in ("rename_tags", "column_types"):
        given[name] = {str(key): str(value) for key, value in (given.get(name) or {}).items()}
    if given.get("label_names") is not None:
        given["label_names"] = _as_names(given["label_names"])
    if given.get("tag_names") is not None:
        given["tag_names"] = read_tag_names(given["tag_names"])
    options = ReadOptions(_as_names(labels), **given)
    if options.delimiter == "\\t" or (options.format == "tsv" and options.delimiter is None):
        options = replace(options, delimiter="\t")
    try:
        _check_values(options)
        check_changes(options.rename_tags, options.drop_tags, options.label_names or ())
    except ValueError as error:
        raise ReadError(f"{path}: {error}") from None
    return options


def _as_names(names: Names) -> tuple[str, ...]:
    if names is None:
        return ()
    if isinstance(names, str | os.PathLike):
        return (os.fspath(names),)
    return tuple(map(str, names))


def _check_values(options: ReadOptions) -> None:
    def check(name: str, is_valid: Callable[[Any], bool], expected: str) -> None:
        value = getattr(options, name)
        if value is not None and not is_valid(value):
            raise ValueError(f"{argument(name)} must be {expected}, got {value!r}")

    for name, choices in _CHOICES.items():
        check(name, choices.__contains__, f"one of {', '.join(map(repr, choices))}")
    check("decimals", lambda marks: set(marks.values()) <= {".", ","}, "'.' or ',' for each column")
    check("delimiter", lambda c: len(c) == 1 and c not in '"\r\n', "one character, not a quote")
    check("header_row", lambda line: line >= 0, "a line from 1, or 0 for no header")
    widest = _limits.SPARSE_FEATURES
    check("n_features", lambda width: 0 < width <= widest, f"between 1 and {widest:,}")
