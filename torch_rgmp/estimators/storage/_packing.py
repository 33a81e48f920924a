"""Storing large tensors in fewer bytes, with no loss."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LEAST_SIZE = 4096
_NARROWER = {torch.float32: torch.float16, torch.int32: torch.int16}
_SPARSE = 0.75  # the share of zeros from which a bit for each cell is stored in their place
_MASK = "{}.nonzero"


def packed(tensors: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The tensors to store, and the type and shape of each that has changed."""
    stored = dict(tensors)
    changed = {}
    for name, tensor in tensors.items():
        if tensor.numel() < _LEAST_SIZE or tensor.dtype not in _NARROWER:
            continue
        narrow = tensor.to(_NARROWER[tensor.dtype])
        if torch.equal(narrow.to(tensor.dtype), tensor):
            stored[name] = narrow
        is_filled = tensor != 0
        if is_filled.float().mean() <= 1 - _SPARSE:
            stored[name] = stored[name][is_filled]
            stored[_MASK.format(name)] = torch.from_numpy(np.packbits(is_filled.numpy()))
        if stored[name] is not tensor:
            changed[name] = {"dtype": str(tensor.dtype), "shape": list(tensor.shape)}
    return stored, changed


def unpacked(stored: Mapping[str, Tensor], changed: Mapping[str, Any]) -> dict[str, Tensor]:
    """The inverse of `packed`."""
    tensors = dict(stored)
    dtypes = {str(dtype): dtype for dtype in _NARROWER}
    for name, form in changed.items():
        values = stored[name].to(dtypes[form["dtype"]])
        mask = tensors.pop(_MASK.format(name), None)
        if mask is not None:
            values = _scattered(values, mask, form["shape"])
        tensors[name] = values
    return tensors


def _scattered(values: Tensor, mask: Tensor, shape: list[int]) -> Tensor:
    """Zeros of that shape, with the `values` where `mask` has its bits."""
    bits = np.unpackbits(mask.numpy())[: np.prod(shape)]
    is_filled = torch.from_numpy(bits.view(bool).reshape(shape))
    tensor = values.new_zeros(shape)
    tensor[is_filled] = values
    return tensor
