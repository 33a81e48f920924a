"""The model for thousands of labels, which ranks a shortlist of them for each row.

1. A `Finder` names each row's first candidates, and scores any candidate.
2. The graph adds the labels that those, and any known labels, pull most.
3. A `ShortlistHead` ranks them by passing messages among them.
"""

from torch_rgmp.estimators.shortlist._finder import Finder
from torch_rgmp.estimators.shortlist._given import GivenScores
from torch_rgmp.estimators.shortlist._graph import sparse_graph
from torch_rgmp.estimators.shortlist._head import ShortlistHead
from torch_rgmp.estimators.shortlist._learned import LearnedFinder
from torch_rgmp.estimators.shortlist._lists import Shortlister, Shortlists
from torch_rgmp.estimators.shortlist._model import OneShortlist, ShortlistRGMP
from torch_rgmp.estimators.shortlist._training import Examples, examples_of, train_head

__all__ = [
    "Examples",
    "Finder",
    "GivenScores",
    "LearnedFinder",
    "OneShortlist",
    "ShortlistHead",
    "ShortlistRGMP",
    "Shortlister",
    "Shortlists",
    "examples_of",
    "sparse_graph",
    "train_head",
]
