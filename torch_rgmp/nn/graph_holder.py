"""How a module keeps a graph: as neither parameters nor buffers.

torch averages buffers, casts them and leaves them empty, each of which would rewire a graph. What
is held here only follows the module from device to device, and into its state dict.
"""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from torch_rgmp.nn._read_only import ReadOnly


class GraphHolder(nn.Module):
    """A module whose `_graph` is a named tuple of tensors, some of which it stores.

    The other fields follow from the stored ones, and `_build` works them out.
    """

    _graph: Any

    def _stored(self) -> dict[str, Tensor]:
        """The fields of `_graph` that go into the state dict."""
        raise NotImplementedError

    def _build(self, **stored: Tensor) -> Any:
        """A checked `_graph` with copies of these fields."""
        raise NotImplementedError

    def identity(self) -> list[Any]:
        """What tells this graph from another, for a checkpoint."""
        return list(self._stored().values())

    def _adopt(self, changes: Mapping[str, Tensor]) -> None:
        """Build the graph again with new values for some stored fields, unless they are equal."""
        stored = self._stored()
        for name in changes:
            if name not in stored:
                raise ValueError(f"this module was built without `{name}`, so none can be assigned")
        changes = {name: value.detach().to(stored[name]) for name, value in changes.items()}
        if all(value.equal(stored[name]) for name, value in changes.items()):
            return
        with torch.inference_mode(False):  # training has to save the tensors for backward
            self._graph = self._build(**(stored | changes))

    def _graph_on(self, device: torch.device) -> Any:
        with torch.inference_mode(False):
            return tree_map_only(Tensor, lambda tensor: tensor.to(device), self._graph)

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Self:
        stored = list(self._stored().values())
        if stored:
            device = fn(stored[0].new_empty(0)).device  # where `fn` would take the graph
            if device.type != "meta":  # from where it could not come back
                self._graph = self._graph_on(device)
        return super()._apply(fn, *args, **kwargs)

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, tensor in self._stored().items():
            destination[prefix + name] = tensor.clone()  # some average a state dict in place

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: Any,
        strict: bool,
        missing_keys: list[str],
        *args: Any,
    ) -> None:
        others = dict(state_dict)
        found = {}
        for name in self._stored():
            if prefix + name in others:
                found[name] = others.pop(prefix + name)
            elif strict:
                missing_keys.append(prefix + name)
        self._adopt(found)
        super()._load_from_state_dict(others, prefix, local_metadata, strict, missing_keys, *args)


def graph_field(name: str, doc: str) -> Any:
    """A property for a stored field. An assignment counts at once, and an edit is refused."""

    def read(holder: GraphHolder) -> Tensor | None:
        tensor = getattr(holder._graph, name)
        if tensor is None or torch.compiler.is_compiling():
            return tensor
        return ReadOnly.copy_of(tensor)

    def assign(holder: GraphHolder, value: Tensor) -> None:
        holder._adopt({name: value})

    return property(read, assign, doc=doc)
