"""The `scatter` back end: `RGMPConv`'s neighbourhoods through PyG's `propagate`."""

from typing import Any, Optional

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
_HOOKS = (
    "_propagate_forward_pre_hooks",
    "_propagate_forward_hooks",
    "_message_forward_pre_hooks",
    "_message_forward_hooks",
    "_aggregate_forward_pre_hooks",
    "_aggregate_forward_hooks",
)
_LINEAR = ("sum", "add", "mean")  # the aggregations that every back end can compute
_LINEAR_MODULES: dict[type, str] = {SumAggregation: "sum", MeanAggregation: "mean"}


class NeighbourhoodPassing(MessagePassing):
    """Message passing whose targets are neighbourhoods: one per relation, direction and node."""

    def __init__(self, aggr: str | Aggregation, flow: str) -> None:
        if not isinstance(aggr, str | Aggregation):
            raise ValueError(
                f"aggr must be a name or one of PyG's Aggregation objects, got {aggr!r}"
            )
        aggr = _LINEAR_MODULES.get(type(aggr), aggr)
        try:
            super().__init__(aggr=aggr, flow=flow, node_dim=-2)
        except ValueError as error:
            raise ValueError(f"aggr or flow is not one of PyG's: {error}") from None

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Keeps PyG's own `propagate`. Its generated one would not know a subclass's arguments."""

    def _overridden(self) -> list[str]:
        """The steps that a subclass, or an attribute of this layer, replaces."""
        steps = []
        for step in _STEPS:
            inherited = getattr(type(self), step) is getattr(NeighbourhoodPassing, step)
            if not inherited or step in self.__dict__:
                steps.append(step)
        return steps

    def why_messages(self) -> str | None:
        """What needs a message for each edge, which only `propagate` forms; or `None`."""
        overridden = self._overridden()
        if overridden:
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
        num_nodes = x.size(-2)
        sources = x
        if self.aggr in _LINEAR and not self._overridden():  # our sums are at least float32
            sources = x.to(torch.promote_types(x.dtype, torch.float32))
        states, sizes = self._propagated_states(sources, targets, slots)
        edges = graph.edge_index
        if self.flow == "target_to_source":  # `propagate` will turn these round again
            edges = edges.flip(0)
            sizes = (sizes[1], sizes[0])
            if not isinstance(states, Tensor):
                states = (states[1], states[0])

        out = self.propagate(edges, x=states, scale=weight, edge_weight=weight, size=sizes)
        if out.size(-1) != x.size(-1):
            raise ValueError(
                f"a neighbourhood must keep the states' {x.size(-1)} channels, "
                f"but message(), aggregate() and update() gave {out.size(-1)}"
            )
        without_loops = out[..., :-1, :].to(x.dtype)
        return list(without_loops.unflatten(-2, (slots, num_nodes)).unbind(-3))

    def _propagated_states(
        self, sources: Tensor, targets: Tensor | None, slots: int
    ) -> tuple[Tensor | tuple[Tensor, Tensor], tuple[int, int]]:
        """The `x` and the `size` to give to `propagate`."""
        num_nodes = sources.size(-2)
        num_segments = slots * num_nodes + 1
        if "x_i" not in self._user_args and "x" not in self._user_args:
            return sources, (num_nodes, num_segments)
        # An override reads the targets' states, so each segment needs that of its node.
        if targets is None:  # the first slot's copy serves as the sources
            return _for_each_segment(sources, slots), (num_segments, num_segments)
        return (sources, _for_each_segment(targets, slots)), (num_nodes, num_segments)

    # PyG reads these signatures, and cannot parse `Tensor | None`.
    def message(self, x_j: Tensor, scale: OptTensor = None) -> Tensor:
        """The source's state, times its edge's weight."""
        if scale is None:
            return x_j
        return x_j * scale.to(x_j.dtype)[..., None]

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        dim_size: OptInt = None,
        ptr: OptTensor = None,
    ) -> Tensor:
        """Reduce the messages `[..., E, d]` of each of `dim_size` neighbourhoods."""
        # An override may pass `ptr` and `dim_size` on in PyG's order, which is the reverse of ours.
        size: Any = ptr if dim_size is None else dim_size
        if self.aggr not in _LINEAR:
            return self._aggregate_by_module(inputs, index, size)
        sums = scatter_sum(inputs, index, size)
        if self.aggr != "mean":
            return sums
        counts = scatter_sum(torch.ones_like(index)[:, None], index, size)
        return sums / counts.clamp(min=1)

    def _aggregate_by_module(self, inputs: Tensor, index: Tensor, size: int) -> Tensor:
        """Several of PyG's aggregations take only one matrix of messages, with a sorted index."""
        index, order = index.sort(stable=True)
        if inputs.dim() == 2:
            return self.aggr_module(inputs[order], index, dim_size=size, dim=0)
        batch = inputs.size(0)
        messages = inputs.index_select(-2, order).flatten(0, 1)
        offsets = torch.arange(batch, device=index.device)[:, None] * size
        out = self.aggr_module(messages, (offsets + index).flatten(), dim_size=batch * size, dim=0)
        return out.unflatten(0, (batch, size))


def _for_each_segment(x: Tensor, slots: int) -> Tensor:
    """`x [..., L, d]` as `[..., S * L + 1, d]`: a copy for each slot, and zeros for the loops."""
    return pad(torch.cat([x] * slots, dim=-2), (0, 0, 0, 1))
