"""An import path of release 0.1. See `torch_rgmp.experts`."""

from torch_rgmp.experts import KernelExpert, fit_kernel

__all__ = ["KernelExpert", "fit_kernel"]
