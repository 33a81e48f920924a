"""Questions about a data set that take several models to answer."""

from torch_rgmp.analysis._audit import audit
from torch_rgmp.analysis._compare import compare
from torch_rgmp.analysis._compare_models import compare_models
from torch_rgmp.analysis._comparison import Comparison
from torch_rgmp.analysis._model_comparison import ModelComparison

__all__ = ["Comparison", "ModelComparison", "audit", "compare", "compare_models"]
