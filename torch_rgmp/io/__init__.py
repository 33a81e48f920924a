"""Reading features and labels from files, and writing tables."""

from torch_rgmp.io._csv import read_edge_list as read_edge_list
from torch_rgmp.io._label_columns import is_label_file as is_label_file
from torch_rgmp.io._label_matrix import moved_labels as moved_labels
from torch_rgmp.io._read import expand_paths as expand_paths
from torch_rgmp.io._read import read, read_batches
from torch_rgmp.io._tag_changes import changed_tags as changed_tags
from torch_rgmp.io._tag_names import read_tag_names as read_tag_names
from torch_rgmp.io._tags import parse_tags
from torch_rgmp.io._types import Dataset, ReadError
from torch_rgmp.io._types import NoRowsError as NoRowsError
from torch_rgmp.io._write import write_table

# The other names serve the rest of torch_rgmp, and are not public.
__all__ = ["Dataset", "ReadError", "parse_tags", "read", "read_batches", "write_table"]
