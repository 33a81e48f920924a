"""Checking what a tensor holds, without making the host wait for a GPU."""

import torch
from torch import Tensor

from torch_rgmp.ops.autograd import in_plain_memory, recorded, transformed
from torch_rgmp.ops.routes import bounded


def require_all(valid: Tensor, message: str) -> None:
    """Fail unless every entry of `valid` is true.

    On a GPU, and in compiled code, that is an assertion which torch reports when the work reaches
    it, as for an index that is out of range.
    """
    if transformed():  # `vmap` has neither branches nor assertions
        bounded(~valid.flatten(), 1)
    elif valid.is_cuda or valid.is_meta or recorded() or not in_plain_memory(valid):
        torch._assert_async(valid.all(), message)
    elif not valid.all():
        raise ValueError(message)
