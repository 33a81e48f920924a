"""An import path of release 0.1. See `torch_rgmp.decisions`."""

from torch_rgmp.decisions import Constraints

__all__ = ["Constraints"]
