"""The entry points: from the paths of files to a data set."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from torch_rgmp._utils.messages import option
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.io._corrections import corrected
from torch_rgmp.io._detect import detect_format
from torch_rgmp.io._formats import MATRIX_READERS, table_blocks, whole_table
from torch_rgmp.io._join import aligned, as_one_table, check_columns, joined
from torch_rgmp.io._lacking_tags import with_lacking_tags_settled
from torch_rgmp.io._matrix import with_chosen_features, with_named_labels
from torch_rgmp.io._options import Names, ReadOptions, checked_options
from torch_rgmp.io._review import check_is_no_sheet, reviewed
from torch_rgmp.io._rows import as_examples, check_labels, check_rows
from torch_rgmp.io._source import Source
from torch_rgmp.io._table import TableReading
from torch_rgmp.io._tag_changes import dropped_labels
from torch_rgmp.io._tag_names import TagNames
from torch_rgmp.io._totals import without_sums
from torch_rgmp.io._types import Dataset, ReadError, RowBlock, concatenate


def read(
    path: FilePath | Sequence[FilePath],
    labels: Names = None,
    *,
    columns: str | Sequence[str] = (),
    keep: str | Sequence[str] = (),
    format: str | None = None,
    fallback_format: str = "csv",
    label_names: Sequence[str] | None = None,
    new_tags: bool = False,
    tag_separator: str | None = None,
    tag_names: TagNames | None = None,
    rename_tags: Mapping[str, str] | None = None,
    drop_tags: str | Sequence[str] = (),
    tags_not_in_file: str | None = None,
    corrections: FilePath | Sequence[FilePath] = (),
    empty_labels: str | None = None,
    untagged_rows: str | None = None,
    repeated_rows: str | None = None,
    column_types: Mapping[str, str] | None = None,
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
            several, as a list or a pattern such as `"fold*.json"`, whose rows are joined. A later
            table's row replaces an earlier table's row that has the same id and features.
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
        rename_tags: The new name of each of some tags. Tags that get the same name are merged.
        drop_tags: Tags to leave out. Their rows stay.
        tags_not_in_file: For a tag that one of several files lacks beyond chance: `"unknown"` if
            that file was tagged without it in mind, which makes it a missing label there; or
            `"absent"` if it applies to no row there. By default such files are refused.
        corrections: Sheets that `rgmp audit` wrote. The lines marked under `accept` are applied.
        empty_labels: What an empty cell of a label's own column means: `"absent"` or `"missing"`.
            By default it is absent if no cell says no, and missing if many do.
        untagged_rows: `"skip"` if rows without tags are not yet tagged; `"keep"` if no tag applies
            to them. By default they are kept, but many, or a long run, are refused.
        repeated_rows: `"merge"` if a table has a row for each tag of an example; `"keep"` if equal
            rows with different tags are examples of their own. By default many such are refused.
        column_types: As for a classifier. Here it tells which rows of several files are the same:
            an `"id"` column names a row, and an `"ignore"` column need not be equal.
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
    options = checked_options(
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
        rename_tags=rename_tags,
        drop_tags=drop_tags,
        tags_not_in_file=tags_not_in_file,
        empty_labels=empty_labels,
        untagged_rows=untagged_rows,
        repeated_rows=repeated_rows,
        column_types=column_types,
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
    format, tables, matrices = _open_all(sources, options)
    options = replace(options, format=format)
    if matrices:
        data = _from_matrices(sources, matrices, options)
    else:
        tables = as_one_table(tables)
        data = _from_tables(tables, options)
    if data.y is None:
        return data
    if corrections:
        cells = concatenate(sources[0], tables) if tables else None
        for sheet_path in expand_paths(corrections):
            data = reviewed(data, cells, sheet_path, options)
    check_labels(sources[0], data, options)
    return data


def read_batches(
    path: str | os.PathLike[str],
    labels: Names = None,
    *,
    batch_size: int = 4096,
    **options: Any,
) -> Iterator[Dataset]:
    """Read a file in batches that together equal what `read` returns.

    A table is streamed twice: once, before the first batch, to decide how each column is read,
    and once to convert it. ARFF, libsvm and npz files are read whole and sliced. Rows are taken as
    they come: repeated rows cannot be merged, neither they nor untagged rows are refused, and a
    last row of sums is left out only if a word such as `Total` marks it.

    Args:
        path: One file, as for `read`.
        labels: As for `read`.
        batch_size: The most rows in a batch. A DataFrame's index counts on across batches.
        **options: The options of `read`, but for `corrections`.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("new.csv").write_text("size\\n1\\n2\\n3.5\\n")
        >>> [batch.X["size"].tolist() for batch in read_batches("new.csv", batch_size=2)]
        [[1.0, 2.0], [3.5]]
    """
    if batch_size < 1:
        raise ValueError(f"batch_size must be at least 1, got {batch_size}")
    checked = checked_options(path, labels, **options)
    if checked.repeated_rows == "merge":
        raise ValueError(f"{option('repeated_rows', 'merge')} needs the whole file; use read")
    batches = _batches(Source(path, checked.encoding), checked, batch_size)
    return filter(len, (_as_asked(batch, checked) for batch in batches))


def expand_paths(path: FilePath | Sequence[FilePath]) -> list[FilePath]:
    """Each file, with patterns expanded, since not every shell does that."""
    patterns = [path] if isinstance(path, str | os.PathLike) else path
    paths: list[FilePath] = []
    for pattern in patterns:
        if os.path.exists(pattern):
            paths.append(pattern)
        else:
            paths += sorted(glob.glob(os.path.expanduser(pattern))) or [pattern]
    if not paths:
        raise ReadError("there is no file to read")
    return paths


def _open_all(
    sources: list[Source], options: ReadOptions
) -> tuple[str, list[RowBlock], list[Dataset]]:
    """The first file's format; and each file's cells if they are tables, or else its matrices."""
    formats = []
    tables = []
    matrices = []
    for source in sources:
        with source:
            format = options.format or detect_format(source, options)
            formats.append(format)
            file_options = replace(options, format=format)
            if format in MATRIX_READERS:
                matrices.append(_read_matrix(source, file_options))
            else:
                tables.append(without_sums(whole_table(source, file_options)))
        if tables and matrices:
            raise source.error(f"{format} cannot be joined with {formats[0]}; convert one of them")
    return formats[0], tables, matrices


def _read_matrix(source: Source, options: ReadOptions) -> Dataset:
    data = MATRIX_READERS[str(options.format)](source, options)
    return with_chosen_features(source, replace(data, format=options.format), options)


def _from_matrices(sources: list[Source], parts: list[Dataset], options: ReadOptions) -> Dataset:
    if options.label_names is not None:  # then each file may have further labels of its own
        pairs = zip(sources, parts, strict=True)
        parts = [with_named_labels(source, part, options) for source, part in pairs]
    parts = aligned(sources, parts)
    data = joined(parts)
    if options.label_names is None:
        data = with_named_labels(sources[0], data, options)
    data = _as_asked(data, options)
    if options.format != "libsvm" or data.y is None:  # the others say no to a label outright
        return data
    last_numbers = [part.row_numbers[-1] for part in parts]
    return with_lacking_tags_settled(data, sources, last_numbers, [], options)


def _from_tables(tables: list[RowBlock], options: ReadOptions) -> Dataset:
    for table in tables[1:]:
        check_is_no_sheet(table)
    tables, replaced, corrections = corrected(tables, options)
    sources = [table.source for table in tables]
    reading = TableReading(sources[0], options, tables)
    check_columns(tables, reading, options)
    data = joined([reading.convert(table) for table in tables])
    data = replace(data, replaced_rows=replaced)
    if not reading.lists_tags:
        return _as_asked(data, options)
    check_rows(data, tables, options)
    data = _as_asked(data, options)
    last_numbers = [table.numbers[-1] for table in tables]
    return with_lacking_tags_settled(data, sources, last_numbers, corrections, options)


def _batches(source: Source, options: ReadOptions, size: int) -> Iterator[Dataset]:
    with source:
        options = replace(options, format=options.format or detect_format(source, options))
        if options.format in MATRIX_READERS:
            data = with_named_labels(source, _read_matrix(source, options), options)
            for start in range(0, len(data), size):
                yield data.take(slice(start, start + size))
            return
        reading = TableReading(source, options, table_blocks(source, options))
        start = 0
        for block in table_blocks(source, options, size):
            yield reading.convert(block, start)
            start += len(block.lines)


def _as_asked(data: Dataset, options: ReadOptions) -> Dataset:
    """`data` under `repeated_rows`, `untagged_rows` and `drop_tags`."""
    if data.y is None:
        return data
    data = as_examples(data, options)
    dropped = dropped_labels(data.label_names, options)
    if dropped:
        return data.with_labels(set(data.label_names).difference(dropped))
    return data
