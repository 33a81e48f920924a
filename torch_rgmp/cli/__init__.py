"""The `rgmp` command.

Its modules import torch, pandas and scikit-learn only inside functions, or are themselves imported
only there, so that `--help` and a mistyped option are answered at once.
"""

from torch_rgmp.cli._main import main

__all__ = ["main"]
