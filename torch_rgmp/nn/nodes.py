"""A graph whose nodes are the rows."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch_geometric.data.data import BaseData


@dataclass(frozen=True)
class Nodes:
    """Some nodes of `data`, as a model's input.

    Attributes:
        data: The graph.
        rows: Which rows of the output to keep.
        outputs: Keeps the whole graph's output for later batches, while the weights stand still.
    """

    data: BaseData
    rows: Tensor | slice | None = None
    outputs: dict[Any, Tensor] | None = None

    def through(self, module: Callable[..., Tensor], **extra: Any) -> Tensor:
        """`module`'s output for these nodes.

        A module that takes `edge_index`, as PyG's own models do, gets the graph's fields by name.
        Any other gets the graph itself.
        """
        if self.outputs is None or extra:
            out = self._on_whole_graph(module, extra)
        else:
            if module not in self.outputs:
                self.outputs[module] = self._on_whole_graph(module, extra)
            out = self.outputs[module]
        if self.rows is None:
            return out
        if len(out) != self.data.num_nodes:
            raise ValueError(
                f"X is one graph, so the model must give a row for each of its "
                f"{self.data.num_nodes} nodes, but gave {len(out)}; pass graphs as a list"
            )
        return out[self.rows]

    def _on_whole_graph(self, module: Callable[..., Tensor], extra: dict[str, Any]) -> Tensor:
        names = inspect.signature(getattr(module, "forward", module)).parameters
        if "edge_index" not in names:
            return module(self.data, **extra)
        fields = {name: self.data[name] for name in names if name in self.data}
        return module(**fields, **extra)
