"""An import path of release 0.1. See `torch_rgmp.features`."""

from torch_rgmp.features import Features

__all__ = ["Features"]
