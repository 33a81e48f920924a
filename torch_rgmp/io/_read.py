"""The entry points, which choose a reader and check the options."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch_rgmp.io import _limits
from torch_rgmp.io._arff import read_arff
from torch_rgmp.io._block import concatenate
from torch_rgmp.io._csv import csv_blocks
from torch_rgmp.io._detect import detect_format
from torch_rgmp.io._jsonl import jsonl_blocks
from torch_rgmp.io._libsvm import read_libsvm
from torch_rgmp.io._names import NameIndex
from torch_rgmp.io._npz import read_npz
from torch_rgmp.io._parquet import parquet_blocks
from torch_rgmp.io._source import Source
from torch_rgmp.io._table import TableReading
from torch_rgmp.io._types import Dataset, Options, listing, take_rows
from torch_rgmp.io._xlsx import xlsx_blocks

_TABLES = {
    "csv": csv_blocks,
    "tsv": csv_blocks,
    "xlsx": xlsx_blocks,
    "parquet": parquet_blocks,
    "jsonl": jsonl_blocks,
}
_MATRICES = {"arff": read_arff, "libsvm": read_libsvm, "npz": read_npz}
_BLOCK_ROWS = 1024

Labels = str | os.PathLike[str] | Sequence[str] | None


def read(
    path: str | os.PathLike[str],
    labels: Labels = None,
    *,
    format: str | None = None,
    label_names: Sequence[str] | None = None,
    tag_separator: str | None = None,
    text_columns: Sequence[str] = (),
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    quoting: bool = True,
    header_row: int | None = None,
    sheet: str | None = None,
    n_features: int | None = None,
    zero_based: bool = True,
) -> Dataset:
    """Read features and labels from a file, which may be compressed with gzip, bzip2 or xz.

    What is skipped or assumed on the way, such as a title above the header, is reported as a
    `UserWarning`. An option that does not apply to the file's format has no effect.

    Args:
        path: A CSV, TSV, xlsx, Parquet, JSON Lines, ARFF, libsvm or npz file.
        labels: The name of a column of tags; the names of 0/1 columns, or patterns such as
            `"tag_*"`; the path of a Mulan XML file; or the name of an npz array. Without it a table
            has no labels, and the other formats have those that the file declares.
        format: `csv`, `tsv`, `xlsx`, `parquet`, `jsonl`, `arff`, `libsvm` or `npz`. By default
            it follows from the extension or the content.
        label_names: The columns that `y` is to have, in order: usually the training file's.
            Other labels are left out with a warning.
        tag_separator: The characters that separate tags; `""` for one tag per cell. By default
            whichever one of `|`, `;`, `,` and tab the column holds.
        text_columns: Columns of a table that stay text even if they look like numbers. Names
            that the file lacks are ignored.
        encoding: By default the byte-order mark's, else UTF-8, else Windows-1252.
        delimiter: The character between cells. By default comma, semicolon, tab or `|`.
        decimal: `"."` or `","`: the decimal mark of columns such as `1,234` that fit both.
        quoting: `False` if quotes in a delimited file are ordinary text.
        header_row: The line or sheet row, from 1, that holds the column names.
        sheet: The name of the workbook's sheet.
        n_features: The width of a libsvm file's `X`: usually the training file's.
        zero_based: Whether libsvm feature `i` is column `i`, which keeps any two files aligned.
            `False` makes it column `i - 1`.

    Raises:
        ReadError: The file is absent, malformed, ambiguous or past a limit. It is a `ValueError`
            whose one line names the file, the place, and the option that settles it.
    """
    source, format, options = _prepare(
        path,
        labels,
        format=format,
        label_names=label_names,
        tag_separator=tag_separator,
        text_columns=text_columns,
        encoding=encoding,
        delimiter=delimiter,
        decimal=decimal,
        quoting=quoting,
        header_row=header_row,
        sheet=sheet,
        n_features=n_features,
        zero_based=zero_based,
    )
    if format in _MATRICES:
        return _align_labels(source, options, _MATRICES[format](source, options))
    block = concatenate(_TABLES[format](source, options, _BLOCK_ROWS))
    return _align_labels(source, options, TableReading(source, options, [block]).convert(block))


def read_batches(
    path: str | os.PathLike[str], labels: Labels = None, *, batch_size: int = 4096, **options: Any
) -> Iterator[Dataset]:
    """Read a file in batches that together equal what `read` returns.

    A table is streamed twice: once, before the first batch, to decide how each column is read,
    and once to convert it. ARFF, libsvm and npz files are read whole and sliced.

    Args:
        path: As for `read`.
        labels: As for `read`.
        batch_size: The most rows in a batch. A DataFrame's index counts on across batches.
        **options: The options of `read`.
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    source, format, settings = _prepare(path, labels, **options)
    return _batches(source, format, settings, batch_size)


def _batches(source: Source, format: str, options: Options, size: int) -> Iterator[Dataset]:
    if format in _MATRICES:
        data = _align_labels(source, options, _MATRICES[format](source, options))
        for start in range(0, len(data), size):
            yield take_rows(data, slice(start, start + size))
        return
    reading = TableReading(source, options, _TABLES[format](source, options, _BLOCK_ROWS))
    start = 0
    for block in _TABLES[format](source, options, size):
        yield _align_labels(source, options, reading.convert(block, start))
        start += len(block.lines)


def _prepare(
    path: str | os.PathLike[str],
    labels: Labels,
    *,
    format: str | None = None,
    encoding: str | None = None,
    text_columns: Sequence[str] = (),
    label_names: Sequence[str] | None = None,
    **others: Any,
) -> tuple[Source, str, Options]:
    source = Source(Path(path).expanduser(), encoding)
    options = Options(
        labels=_as_names(labels),
        text_columns=_as_names(text_columns),
        label_names=None if label_names is None else _as_names(label_names),
        **others,
    )
    if options.delimiter == "\\t" or (format == "tsv" and options.delimiter is None):
        options = replace(options, delimiter="\t")
    formats = [*_TABLES, *_MATRICES]
    if format is not None and format not in formats:
        raise source.error(f"format={format!r} is not one of {', '.join(formats)}")
    if options.decimal not in (None, ".", ","):
        raise source.error(f"decimal must be '.' or ',', got {options.decimal!r}")
    if (mark := options.delimiter) is not None and (len(mark) != 1 or mark in '"\r\n'):
        raise source.error(f"delimiter must be one character other than a quote, got {mark!r}")
    if options.header_row is not None and options.header_row < 1:
        raise source.error(f"header_row counts from 1, got {options.header_row}")
    if options.n_features is not None and not 0 < options.n_features <= _limits.SPARSE_FEATURES:
        raise source.error(f"n_features must be between 1 and {_limits.SPARSE_FEATURES:,}")
    return source, format or detect_format(source), options


def _as_names(names: Labels) -> tuple[str, ...]:
    if isinstance(names, str | os.PathLike):
        return (os.fspath(names),)
    return () if names is None else tuple(map(str, names))


def _align_labels(source: Source, options: Options, data: Dataset) -> Dataset:
    """Put the columns of `y` in the order of `label_names`."""
    if data.y is None or options.label_names is None:
        return data
    names = list(options.label_names)
    if names == data.label_names:
        return data
    index = NameIndex(data.label_names)
    found = {name: index.find(name) for name in names}
    if absent := [name for name in names if len(found[name]) != 1]:
        raise source.error(f"has no labels named {listing(absent)}; check labels=")
    order = [found[name][0] for name in names]
    if extra := sorted(set(range(len(data.label_names))).difference(order)):
        unknown = listing([data.label_names[j] for j in extra])
        source.warn(f"left out labels that are not known: {unknown}")
    return replace(data, y=data.y[:, order], label_names=names)
