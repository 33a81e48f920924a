"""The entry point."""

import os
from pathlib import Path

from torch_rgmp.io._arff import read_arff
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, Options


def read(path: str | os.PathLike[str], labels: str | os.PathLike[str] | None = None) -> Dataset:
    """Read an ARFF file."""
    return read_arff(Source(Path(path)), Options(labels=(os.fspath(labels),) if labels else ()))
