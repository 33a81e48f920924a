"""The reader of each format. A table's gives blocks of cells, and a matrix's a data set."""

from collections.abc import Iterator

from torch_rgmp.io._arff import read_arff
from torch_rgmp.io._csv import csv_blocks
from torch_rgmp.io._fasttext import fasttext_blocks
from torch_rgmp.io._json import json_blocks
from torch_rgmp.io._libsvm import read_libsvm
from torch_rgmp.io._npz import read_npz
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._parquet import parquet_blocks
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import RowBlock, concatenate
from torch_rgmp.io._unfinished import finished
from torch_rgmp.io._xlsx import xlsx_blocks

TABLE_READERS = {
    "csv": csv_blocks,
    "tsv": csv_blocks,
    "xlsx": xlsx_blocks,
    "parquet": parquet_blocks,
    "jsonl": json_blocks,
    "json": json_blocks,
    "fasttext": fasttext_blocks,
}
MATRIX_READERS = {"arff": read_arff, "libsvm": read_libsvm, "npz": read_npz}

_BLOCK_ROWS = 1024  # few enough for a reader's rows to stay in the CPU's cache


def table_blocks(
    source: Source, options: ReadOptions, size: int = _BLOCK_ROWS
) -> Iterator[RowBlock]:
    """The rows of a table in `options.format`, at most `size` at a time."""
    reader = TABLE_READERS[str(options.format)]
    return finished(reader(source, options, size), options)


def whole_table(source: Source, options: ReadOptions) -> RowBlock:
    """All of them as one block."""
    table = concatenate(source, table_blocks(source, options))
    if not table.lines:
        raise source.error("no rows of data")
    return table
