"""A tensor that can be read like any other, and refuses to be changed."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map


class ReadOnly(Tensor):
    """A copy of a module's graph. An edit of the copy would be lost, so it raises an error."""

    @classmethod
    def copy_of(cls, tensor: Tensor) -> Tensor:
        with torch.inference_mode(False):  # so that it has a version counter
            return tensor.clone().as_subclass(cls)

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        guarded = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, cls)]
        with torch._C.DisableTorchFunctionSubclass():
            versions = [tensor._version for tensor in guarded]
            result = func(*args, **kwargs)
            assigned = getattr(func, "__name__", "") == "__set__"  # as in `tensor.data = other`
            written = versions != [tensor._version for tensor in guarded]
            if assigned or written:
                raise RuntimeError(
                    "a module's graph cannot be edited in place: edit a clone() and assign it, as "
                    "in `ldm.graph.edge_type = edited`"
                )
            return tree_map(lambda leaf: _guarded_if_shared(leaf, guarded), result)

    def __repr__(self) -> str:  # type: ignore[override]
        return repr(self.clone())

    def __format__(self, spec: str) -> str:
        return format(self.clone(), spec)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.clone().__reduce_ex__(protocol)


def _guarded_if_shared(result: Any, guarded: list[ReadOnly]) -> Any:
    """A view of a read-only tensor is read-only too."""
    if isinstance(result, np.ndarray):
        result.flags.writeable = False
    shares_memory = torch._C._is_alias_of  # type: ignore[attr-defined]
    if type(result) is Tensor and any(shares_memory(result, tensor) for tensor in guarded):
        return result.as_subclass(ReadOnly)
    return result
