"""Questions about a data set that take several fits to answer."""

from torch_rgmp.analysis._audit import audit
from torch_rgmp.analysis._compare import compare
from torch_rgmp.analysis._comparison import Comparison

__all__ = ["Comparison", "audit", "compare"]
