"""Reading features and labels from files."""

from torch_rgmp.io._read import read
from torch_rgmp.io._types import Dataset, ReadError

__all__ = ["Dataset", "ReadError", "read"]
