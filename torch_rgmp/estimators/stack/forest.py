"""An import path of release 0.1. See `torch_rgmp.experts`."""

from torch_rgmp.experts import ForestExpert, fit_forest, from_sklearn

__all__ = ["ForestExpert", "fit_forest", "from_sklearn"]
