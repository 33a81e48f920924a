"""The entry points, which choose a reader and check the options."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.messages import argument, option
from torch_rgmp._utils.names import are_numbered
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.io import _fasttext, _limits
from torch_rgmp.io._arff import read_arff
from torch_rgmp.io._csv import csv_blocks
from torch_rgmp.io._detect import detect_format
from torch_rgmp.io._join import aligned, check_columns, joined, respelled
from torch_rgmp.io._json import json_blocks
from torch_rgmp.io._label_columns import chosen_columns, label_order
from torch_rgmp.io._libsvm import read_libsvm
from torch_rgmp.io._npz import read_npz
from torch_rgmp.io._parquet import parquet_blocks
from torch_rgmp.io._rows import as_asked, check_labels, check_rows, finished
from torch_rgmp.io._source import Source
from torch_rgmp.io._table import TableReading
from torch_rgmp.io._tag_names import TagNames, named, read_tag_names
from torch_rgmp.io._types import Block, Dataset, Options, ReadError, concatenate, label_matrix
from torch_rgmp.io._xlsx import xlsx_blocks

_TABLES = {
    "csv": csv_blocks,
    "tsv": csv_blocks,
    "xlsx": xlsx_blocks,
    "parquet": parquet_blocks,
    "jsonl": json_blocks,
    "json": json_blocks,
    "fasttext": _fasttext.fasttext_blocks,
}
_MATRICES = {"arff": read_arff, "libsvm": read_libsvm, "npz": read_npz}
_CHOICES = {
    "decimal": (".", ","),
    "empty_labels": ("absent", "missing"),
    "untagged_rows": ("keep", "skip"),
    "repeated_rows": ("keep", "merge"),
}
_BLOCK_ROWS = 1024  # few enough for a reader's rows to stay in the CPU's cache

LabelSource = str | os.PathLike[str] | Sequence[str] | None


def read(
    path: FilePath | Sequence[FilePath],
    labels: LabelSource = None,
    *,
    columns: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    format: str | None = None,
    fallback_format: str = "csv",
    label_names: Sequence[str] | None = None,
    new_tags: bool = False,
    tag_separator: str | None = None,
    tag_names: TagNames | None = None,
    empty_labels: str | None = None,
    untagged_rows: str | None = None,
    repeated_rows: str | None = None,
    text_columns: Sequence[str] = (),
    number_columns: Sequence[str] | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    decimals: Mapping[str, str] | None = None,
    quoting: bool = True,
    pad_rows: bool = False,
    header_row: int | None = None,
    sheet: str | None = None,
    n_features: int | None = None,
    zero_based: bool = True,
) -> Dataset:
    """Read features and labels from a file, which may be compressed with gzip, bzip2 or xz.

    A file that could mean two things is refused, and the option that the error names is final.
    What is left out, such as a title above the header, is told in a `UserWarning`. An option that
    does not apply to the file's format has no effect.

    Args:
        path: A CSV, TSV, xlsx, Parquet, JSON, JSON Lines, fastText, ARFF, libsvm or npz file; or
            several, as a list or a pattern such as `"fold*.json"`, whose rows are joined.
        labels: The columns of tags, or of 0 and 1, each as a name, a pattern such as `"tag_*"` or
            a range such as `"anger:trust"`; the path of a Mulan XML file; or the name of an npz
            array. By default those that the file declares, if any.
        columns: The columns of `X`, given in the same ways. By default all but the labels.
        keep: Columns to hand back in `Dataset.kept`, whether they are features, labels or neither.
        format: `csv`, `tsv`, `xlsx`, `parquet`, `json`, `jsonl`, `fasttext`, `arff`, `libsvm` or
            `npz`. By default it follows from the extension or the content.
        fallback_format: The format of a file that shows none. `fasttext` reads a text per line.
        label_names: The columns that `y` is to have, in order: usually the training file's.
            Other labels are left out with a warning.
        new_tags: Whether other tags in a column of tags are kept instead, as further columns.
        tag_separator: The characters that separate tags; `""` for one tag per cell. By default
            whichever one of `|`, `;`, `,` and tab the column holds.
        tag_names: Names for tags that are numbers: a mapping, or a list or a file with a name on
            each line, which count from 0.
        empty_labels: What an empty cell of a label's own column means: `"absent"` or `"missing"`.
            By default it is absent if no cell says no, and missing if many do.
        untagged_rows: `"skip"` if rows without tags are not yet tagged; `"keep"` if no tag applies
            to them. By default they are kept, but a long run of them is refused.
        repeated_rows: `"merge"` if a table has a row for each tag of an example; `"keep"` if equal
            rows with different tags are examples of their own. By default many such are refused.
        text_columns: Columns of a table that stay text even if they look like numbers. Names
            that the file lacks are ignored.
        number_columns: The only columns that have to be numbers. Another one whose decimal mark
            is in doubt then stays text, and is no error.
        encoding: By default the one that chardet finds.
        delimiter: The character between cells. By default comma, semicolon, tab or `|`.
        decimal: `"."` or `","`: the decimal mark of columns such as `1,234` that fit both.
        decimals: The mark of each such column, by name, where nothing in the file settles it:
            usually the training file's `Dataset.decimals`.
        quoting: `False` if quotes in a delimited file are ordinary text.
        pad_rows: Whether a line may leave out its last cells, which are then empty.
        header_row: The line or sheet row, from 1, that holds the column names. With 0 there is
            none, and the columns are named `"1"`, `"2"` and so on.
        sheet: The name of the workbook's sheet.
        n_features: The width of a libsvm file's `X`: usually the training file's.
        zero_based: Whether libsvm feature `i` is column `i`, which keeps any two files aligned.
            `False` makes it column `i - 1`.

    Raises:
        ReadError: The file is absent, malformed, ambiguous or past a limit. It is a `ValueError`
            whose one line names the file, the place, and the option that settles it.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("train.csv").write_text("price;tags\\n1.234,5;a|b\\n7;b\\n")
        >>> data = read("train.csv", labels="tags")
        >>> data.X["price"].tolist(), data.label_names, data.decimals
        ([1234.5, 7.0], ['a', 'b'], {'price': ','})
    """
    options = _checked(
        path,
        labels,
        columns=columns,
        keep=keep,
        format=format,
        fallback_format=fallback_format,
        label_names=label_names,
        new_tags=new_tags,
        tag_separator=tag_separator,
        tag_names=tag_names,
        empty_labels=empty_labels,
        untagged_rows=untagged_rows,
        repeated_rows=repeated_rows,
        text_columns=text_columns,
        number_columns=number_columns,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        decimals=decimals,
        quoting=quoting,
        pad_rows=pad_rows,
        header_row=header_row,
        sheet=sheet,
        n_features=n_features,
        zero_based=zero_based,
    )
    sources = [Source(file, encoding) for file in expand_paths(path)]
    formats = []
    blocks = []
    matrices = []
    for source in sources:
        with source:
            found = format or detect_format(source, options)
            formats.append(found)
            if found in _MATRICES:
                matrices.append(_read_matrix(source, options, found))
            else:
                rows = _blocks(source, replace(options, format=found), _BLOCK_ROWS)
                blocks.append(concatenate(source, rows))
                if not blocks[-1].lines:
                    raise source.error("no rows of data")
        if blocks and matrices:
            raise source.error(f"{found} cannot be joined with {formats[0]}; convert one of them")
    if matrices:
        data = joined(matrices if len(matrices) == 1 else aligned(sources, matrices))
    else:
        data = _read_tables(blocks, options, formats[0])
    if data.y is not None:
        data = as_asked(data, options)
        check_labels(sources[0], data, options)
    return data


def read_batches(
    path: str | os.PathLike[str],
    labels: LabelSource = None,
    *,
    batch_size: int = 4096,
    **options: Any,
) -> Iterator[Dataset]:
    """Read a file in batches that together equal what `read` returns.

    A table is streamed twice: once, before the first batch, to decide how each column is read,
    and once to convert it. ARFF, libsvm and npz files are read whole and sliced. Rows are taken as
    they come: repeated rows cannot be merged, and neither they nor untagged rows are refused.

    Args:
        path: One file, as for `read`.
        labels: As for `read`.
        batch_size: The most rows in a batch. A DataFrame's index counts on across batches.
        **options: The options of `read`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("new.csv").write_text("size\\n1\\n2\\n3.5\\n")
        >>> [batch.X["size"].tolist() for batch in read_batches("new.csv", batch_size=2)]
        [[1.0, 2.0], [3.5]]
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    checked = _checked(path, labels, **options)
    if checked.repeated_rows == "merge":
        raise ValueError(f"{option('repeated_rows', 'merge')} needs the whole file; use read")
    batches = _batches(Source(path, checked.encoding), checked, batch_size)
    return filter(len, (as_asked(batch, checked) for batch in batches))


def _batches(source: Source, options: Options, size: int) -> Iterator[Dataset]:
    with source:
        format = options.format or detect_format(source, options)
        if format in _MATRICES:
            data = _read_matrix(source, options, format)
            for start in range(0, len(data), size):
                yield data.take(slice(start, start + size))
            return
        options = replace(options, format=format)
        reading = _reading(source, options, _blocks(source, options, _BLOCK_ROWS), format)
        start = 0
        for block in _blocks(source, options, size):
            yield replace(reading.convert(block, start), format=format)
            start += len(block.lines)


def _blocks(source: Source, options: Options, size: int) -> Iterator[Block]:
    return finished(_TABLES[str(options.format)](source, options, size), options)


def _read_tables(blocks: list[Block], options: Options, format: str) -> Dataset:
    """The rows of all files, which have a block each."""
    blocks = respelled(blocks)
    reading = _reading(blocks[0].source, options, blocks, format)
    check_columns(blocks, reading, options)
    data = joined([reading.convert(block) for block in blocks])
    if reading.lists_tags:
        check_rows(data, blocks, options)
    return replace(data, format=format)


def _reading(
    source: Source, options: Options, blocks: Iterable[Block], format: str
) -> TableReading:
    if format != "fasttext":
        return TableReading(source, options, blocks)
    texts = [*options.text_columns, _fasttext.TEXT]
    options = replace(options, text_columns=texts, tag_separator="")
    return TableReading(source, options, blocks, [_fasttext.TAGS])


def expand_paths(path: FilePath | Sequence[FilePath]) -> list[FilePath]:
    """Each file, with patterns expanded, since not every shell does that."""
    paths: list[FilePath] = []
    for own in [path] if isinstance(path, str | os.PathLike) else path:
        found = [] if os.path.exists(own) else sorted(glob.glob(os.path.expanduser(own)))
        paths += found or [own]
    if not paths:
        raise ReadError("there is no file to read")
    return paths


def _checked(path: object, labels: LabelSource, **others: Any) -> Options:
    for name in ("columns", "keep", "text_columns"):
        others[name] = _as_names(others.get(name))
    if others.get("tag_names") is not None:
        others["tag_names"] = read_tag_names(others["tag_names"])
    options = Options(_as_names(labels), **others)
    if options.label_names is not None:
        options = replace(options, label_names=_as_names(options.label_names))
    if options.delimiter == "\\t" or (options.format == "tsv" and options.delimiter is None):
        options = replace(options, delimiter="\t")

    def check(name: str, is_valid: Callable[[Any], bool], expected: str) -> None:
        if (value := getattr(options, name)) is not None and not is_valid(value):
            raise ReadError(f"{path}: {argument(name)} must be {expected}, got {value!r}")

    formats, most = [*_TABLES, *_MATRICES], _limits.SPARSE_FEATURES
    for name in ("format", "fallback_format"):
        check(name, lambda format: format in formats, f"one of {', '.join(formats)}")
    for name, choices in _CHOICES.items():
        check(name, choices.__contains__, " or ".join(map(repr, choices)))
    check("decimals", lambda marks: set(marks.values()) <= {".", ","}, "'.' or ',' for each column")
    check("delimiter", lambda c: len(c) == 1 and c not in '"\r\n', "one character, not a quote")
    check("header_row", lambda line: line >= 0, "a line from 1, or 0 for no header")
    check("n_features", lambda width: 0 < width <= most, f"between 1 and {most:,}")
    return options


def _as_names(names: LabelSource) -> tuple[str, ...]:
    if isinstance(names, str | os.PathLike):
        return (os.fspath(names),)
    return () if names is None else tuple(map(str, names))


def _read_matrix(source: Source, options: Options, format: str) -> Dataset:
    data = replace(_MATRICES[format](source, options), format=format)
    X: Any = getattr(data.X, "iloc", data.X)
    names = data.feature_names
    if kept := chosen_columns(source, names, options.keep, "keep"):
        cells = X[:, kept].toarray() if sparse.issparse(X) else X[:, kept]
        data = replace(data, kept=pd.DataFrame(cells, columns=[names[i] for i in kept]))
    if options.columns and are_numbered(names):
        raise source.error(f"its features have no names for {option('columns')} to choose by")
    if options.columns:
        chosen = sorted(chosen_columns(source, names, options.columns, "columns"))
        data = replace(data, X=X[:, chosen], feature_names=[names[i] for i in chosen])
    if data.y is not None:
        data = _with_tag_names(source, data, options)
    if data.y is None or options.label_names in (None, tuple(data.label_names)):
        return data
    labels = list(options.label_names or ())
    order = label_order(source, data.label_names, labels)
    return replace(data, y=data.y[:, order], label_names=labels)


def _with_tag_names(source: Source, data: Dataset, options: Options) -> Dataset:
    """With a label for each name, if the file numbers its labels."""
    if options.tag_names is None or not are_numbered(data.label_names):
        return data
    cells = sparse.coo_matrix(data.y)
    names = named(source, [data.label_names[j] for j in np.unique(cells.col)], options)
    labels = pd.Index(sorted(set(options.tag_names.names.values())))
    places = labels.get_indexer([names[data.label_names[j]] for j in cells.col])
    y = sparse.csr_matrix((cells.data, (cells.row, places)), (len(data), len(labels)))
    y.data = np.minimum(y.data, 1)  # two numbers may have one name
    return replace(data, y=label_matrix(y), label_names=list(labels))
