"""Named multi-label benchmarks, with the papers' splits."""

from torch_rgmp.datasets._benchmark import Benchmark, Split
from torch_rgmp.datasets._loaders import (
    load_bibtex,
    load_bookmarks,
    load_dataset,
    load_delicious,
    load_emotions,
    load_enron,
    load_flags,
    load_reuters,
    load_scene,
    load_sider,
    load_yeast,
)
from torch_rgmp.datasets._published import PUBLISHED
from torch_rgmp.datasets._synthetic import make_bookmarks_like

__all__ = [
    "PUBLISHED",
    "Benchmark",
    "Split",
    "load_bibtex",
    "load_bookmarks",
    "load_dataset",
    "load_delicious",
    "load_emotions",
    "load_enron",
    "load_flags",
    "load_reuters",
    "load_scene",
    "load_sider",
    "load_yeast",
    "make_bookmarks_like",
]
