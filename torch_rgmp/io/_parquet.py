"""Parquet."""

from collections.abc import Iterator

from torch_rgmp._utils.names import tidy
from torch_rgmp._utils.optional import require
from torch_rgmp.io import _limits
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import RowBlock
from torch_rgmp.io.cells import clean


def parquet_blocks(source: Source, options: ReadOptions, size: int) -> Iterator[RowBlock]:
    """Blocks of at most `size` rows. The fields of a struct become columns `struct.field`."""
    pyarrow = require("pyarrow", "Reading Parquet")
    parquet = require("pyarrow.parquet", "Reading Parquet")
    source.unit = "row"
    with source.parsing("Parquet"):
        file = parquet.ParquetFile(source.archive, buffer_size=2**20, pre_buffer=False)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        source.check_expansion(sum(group.total_byte_size for group in groups))
        cells = file.metadata.num_rows * file.metadata.num_columns
        if cells > max(_limits.IMPLIED_CELLS, _limits.EXPANSION_RATIO * source.path.stat().st_size):
            raise source.error(f"{cells:,} cells are past the limit for a file of this size")
        start = 1
        for batch in file.iter_batches(size, use_threads=False):
            table = pyarrow.table(batch)
            while any(map(pyarrow.types.is_struct, table.schema.types)):
                table = table.flatten()
            columns = {
                tidy(name): list(map(clean, column.to_pylist()))
                for name, column in zip(table.column_names, table.columns, strict=True)
            }
            if len(columns) < table.num_columns:
                raise source.error("two columns have the same name; rename one")
            yield RowBlock(source, columns, range(start, start + len(table)))
            start += len(table)
