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
    stored, changed = dict(tensors), {}
    for name, tensor in tensors.items():
        if tensor.numel() < _LEAST_SIZE or tensor.dtype not in _NARROWER:
            continue
        if torch.equal((narrow := tensor.to(_NARROWER[tensor.dtype])).to(tensor.dtype), tensor):
            stored[name] = narrow
        if (filled := tensor != 0).float().mean() <= 1 - _SPARSE:
            stored[name] = stored[name][filled]
            stored[_MASK.format(name)] = torch.from_numpy(np.packbits(filled.numpy()))
        if stored[name] is not tensor:
            changed[name] = {"dtype": str(tensor.dtype), "shape": list(tensor.shape)}
    return stored, changed


def unpacked(stored: Mapping[str, Tensor], changed: Mapping[str, Any]) -> dict[str, Tensor]:
    """The inverse of `packed`."""
    tensors, types = dict(stored), {str(dtype): dtype for dtype in _NARROWER}
    for name, form in changed.items():
        tensors[name] = values = stored[name].to(types[form["dtype"]])
        if (mask := tensors.pop(_MASK.format(name), None)) is not None:
            filled = np.unpackbits(mask.numpy())[: np.prod(form["shape"])].reshape(form["shape"])
            tensors[name] = values.new_zeros(filled.shape)
            tensors[name][torch.from_numpy(filled.view(bool))] = values
    return tensors
