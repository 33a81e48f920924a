"""The `scatter` back end: `RGMPConv`'s neighbourhoods through PyG's `propagate`."""

from typing import Optional

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.aggr import Aggregation, MeanAggregation, SumAggregation
from torch_geometric.typing import OptTensor

from torch_rgmp.ops.routes import Routes
from torch_rgmp.ops.scatter import scatter_sum
from torch_rgmp.ops.segments import Segments

OptInt = Optional[int]  # noqa: UP045

_STEPS = ("message", "aggregate", "update", "propagate")
_HOOKS = tuple(
    f"_{step}_forward{when}_hooks"
    for step in ("propagate", "message", "aggregate")
    for when in ("_pre", "")
)
_LINEAR = ("sum", "add", "mean")


class NeighbourhoodPassing(MessagePassing):
    """Message passing whose targets are neighbourhoods: one per relation, direction and node."""

    def __init__(self, aggr: str | Aggregation, flow: str) -> None:
        names: dict[type, str] = {SumAggregation: "sum", MeanAggregation: "mean"}
        if not isinstance(aggr, str | Aggregation):
            raise ValueError(
                f"aggr must be a name or one of PyG's Aggregation objects, got {aggr!r}"
            )
        try:
            super().__init__(aggr=names.get(type(aggr), aggr), flow=flow, node_dim=-2)
        except ValueError as error:
            raise ValueError(f"aggr or flow is not one of PyG's: {error}") from None

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keeps PyG's own `propagate`. Its generated one would not know a subclass's arguments."""

    def _overridden(self) -> list[str]:
        own, base = type(self), NeighbourhoodPassing
        return [s for s in _STEPS if getattr(own, s) is not getattr(base, s) or s in self.__dict__]

    def why_messages(self) -> str | None:
        """What needs a message for each edge, which only `propagate` forms; or `None`."""
        if overridden := self._overridden():
            return f"the overridden {overridden[0]}()"
        if self.aggr not in _LINEAR:
            return f"aggr={self.aggr!r}"
        if self.explain or any(len(getattr(self, hooks)) > 0 for hooks in _HOOKS):
            return "hooks or an explainer"
        return None

    def _neighbourhoods(
        self,
        x: Tensor,
        targets: Tensor | None,
        weight: OptTensor,
        graph: Routes | Segments,
        slots: int,
    ) -> list[Tensor]:
        """What each slot's neighbourhoods hold, shaped like `x [..., L, d]`.

        One call serves every slot: the targets are the segments, and one more for ignored loops.
        """
        if weight is not None and not {"scale", "edge_weight"} & set(self._user_args):
            raise ValueError("message() takes no `edge_weight`, so the weights would be ignored")
        size, custom = x.size(-2), self.aggr not in _LINEAR or self._overridden()
        wide = x if custom else x.to(torch.promote_types(x.dtype, torch.float32))
        states: Tensor | tuple[Tensor, Tensor] = wide
        sizes, edges = (size, slots * size + 1), graph.edge_index
        if "x_i" in self._user_args or "x" in self._user_args:  # a state for each segment
            tiled = pad(torch.cat([wide if targets is None else targets] * slots, -2), (0, 0, 0, 1))
            states = tiled if targets is None else (wide, tiled)
            sizes = (sizes[1], sizes[1]) if targets is None else sizes
        if self.flow == "target_to_source":
            edges, sizes = edges.flip(0), (sizes[1], sizes[0])
            states = states if isinstance(states, Tensor) else (states[1], states[0])
        found = self.propagate(edges, x=states, scale=weight, edge_weight=weight, size=sizes)
        if found.size(-1) != x.size(-1):
            raise ValueError(
                f"a neighbourhood must keep the states' {x.size(-1)} channels, "
                f"but message(), aggregate() and update() gave {found.size(-1)}"
            )
        return list(found[..., :-1, :].to(x.dtype).unflatten(-2, (slots, size)).unbind(-3))

    # PyG reads these signatures, and cannot parse `Tensor | None`.
    def message(self, x_j: Tensor, scale: OptTensor = None) -> Tensor:
        """The source's state, times its edge's weight."""
        return x_j if scale is None else x_j * scale.to(x_j.dtype)[..., None]

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        dim_size: OptInt = None,
        ptr: OptTensor = None,
    ) -> Tensor:
        """Reduce the messages `[..., E, d]` of each of `dim_size` neighbourhoods."""
        size: int = ptr if dim_size is None else dim_size  # type: ignore[assignment]  # PyG's order
        if self.aggr in _LINEAR:
            sums = scatter_sum(inputs, index, size)
            if self.aggr != "mean":
                return sums
            return sums / scatter_sum(torch.ones_like(index)[:, None], index, size).clamp(min=1)
        # Several of PyG's aggregations take only a matrix, with a sorted index.
        index, order = index.sort(stable=True)
        batch = inputs.index_select(-2, order) if inputs.dim() == 3 else inputs[order][None]
        offsets = torch.arange(batch.size(0), device=index.device)[:, None] * size
        index, rows = (offsets + index).flatten(), batch.size(0) * size
        found = self.aggr_module(batch.flatten(0, 1), index, dim_size=rows, dim=0)
        return found.unflatten(0, (batch.size(0), size)) if inputs.dim() == 3 else found
