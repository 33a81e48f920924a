"""A two-column file of label names."""

import csv
import os
from pathlib import Path

from torch_rgmp.io._source import Source


def read_rows(path: str | os.PathLike[str]) -> list[list[str]]:
    """The file's filled rows, header included, each as two names."""
    source = Source(Path(path))
    lines = [line for _, line in source.lines()]
    attempts = []
    for delimiter in ",;\t":
        with source.parsing("CSV"):
            reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
            rows = [(reader.line_num, [c.strip() for c in row if c.strip()]) for row in reader]
        wrong = [line for line, cells in rows if len(cells) not in (0, 2)]
        if not wrong:
            return [cells for _, cells in rows if cells]
        attempts.append(wrong)
    raise source.error("an edge list needs two label names in each row", min(attempts, key=len)[0])
