"""Reading features and labels from files."""

from torch_rgmp.io._read import read, read_batches
from torch_rgmp.io._tags import parse_tags
from torch_rgmp.io._types import Dataset, ReadError

__all__ = ["Dataset", "ReadError", "parse_tags", "read", "read_batches"]
