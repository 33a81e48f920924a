"""The relation-guided message passing layer."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch_geometric.nn import MessagePassing
from torch_geometric.typing import OptTensor, SparseTensor

from torch_rgmp._checks import check_choice, check_count
from torch_rgmp.nn.adjacency import typed_edges
from torch_rgmp.ops.choose import BACKENDS, choose_backend
from torch_rgmp.ops.dense import dense
from torch_rgmp.ops.fold import COMPOSITIONS, SIGNS, combine, fold
from torch_rgmp.ops.fused import fused
from torch_rgmp.ops.scatter import scatter_sum
from torch_rgmp.ops.segments import Segments, cached_segments
from torch_rgmp.ops.sparse import sparse


class RGMPConv(MessagePassing):
    """The layer of "Relation Guided Message Passing for Multi-label Classification" (equation 9).

        H' = H W_self + sum over relations r and directions k of f_r(A[r,k] compose(H, e_r) W_k)

    Direction 0 holds the edges whose target has the higher index, direction 1 the others, and
    self-loops are ignored. The activation `f_r` follows the sum over neighbours.

    Args:
        in_channels: Size of each input node state.
        out_channels: Size of each output node state.
        num_relations: Number of edge types R.
        activations: One name per relation: `"pull"` is max(0, .), `"push"` is min(0, .), and
            `"none"` is the identity. By default pull, push, and none for any further relation.
        composition: How a state meets its relation's: `"mult"` (product), `"sub"` (difference)
            or `"corr"` (circular correlation).
        aggr: `"sum"`, or `"mean"` within each relation and direction.
        backend: `"auto"`, `"fused"`, `"dense"`, `"sparse"` or `"scatter"`. All compute the same
            function. Only `"scatter"` goes through `propagate`, so `"auto"` takes it while
            hooks are registered or an explainer runs.
        bias: Whether to add a learned bias.
        learn_rel: If false the layer has no relation states of its own, and needs `rel`.

    Attributes:
        weight: `[2, in_channels, out_channels]`, one matrix per direction.
        root: `[in_channels, out_channels]`.
        rel: `[R, in_channels]`.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_relations: int = 2,
        *,
        activations: Sequence[str] | None = None,
        composition: str = "mult",
        aggr: str = "sum",
        backend: str = "auto",
        bias: bool = False,
        learn_rel: bool = True,
    ) -> None:
        super().__init__(aggr=check_choice("aggr", aggr, ("sum", "mean")), node_dim=-2)
        self.in_channels = check_count("in_channels", in_channels)
        self.out_channels = check_count("out_channels", out_channels)
        self.num_relations = check_count("num_relations", num_relations)
        if activations is None:
            activations = ("pull", "push", *["none"] * num_relations)[:num_relations]
        if isinstance(activations, str) or len(activations) != num_relations:
            raise ValueError(
                f"activations needs one name for each of the {num_relations} relations, "
                f"got {activations!r}"
            )
        self.activations = tuple(check_choice("activation", name, SIGNS) for name in activations)
        self.composition = check_choice("composition", composition, COMPOSITIONS)
        self.backend = check_choice("backend", backend, BACKENDS)
        self._signs = tuple(SIGNS[name] for name in activations for _direction in range(2))

        self.weight = Parameter(torch.empty(2, in_channels, out_channels))
        self.root = Parameter(torch.empty(in_channels, out_channels))
        self.rel = Parameter(torch.empty(num_relations, in_channels)) if learn_rel else None
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        super().reset_parameters()
        bound = math.sqrt(6 / (self.in_channels + self.out_channels))
        torch.nn.init.uniform_(self.weight, -bound, bound)
        torch.nn.init.uniform_(self.root, -bound, bound)
        if self.rel is not None:
            torch.nn.init.xavier_uniform_(self.rel)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor,
        edge_index: Any,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
        rel: Tensor | None = None,
    ) -> Tensor:
        """Pass one round of messages.

        Args:
            x: Node states, `[L, in_channels]` or `[B, L, in_channels]`.
            edge_index: `[2, E]` with the source row first, an `EdgeIndex`, or a sparse
                `[target, source]` matrix (torch's or a `SparseTensor`) of integer edge types.
            edge_type: `[E]`; not needed if the sparse matrix holds the types.
            edge_weight: `[E]`, a factor on each message.
            rel: `[R, in_channels]`, relation states to use in place of the layer's own.

        Returns:
            The new states, `[L, out_channels]` or `[B, L, out_channels]`.
        """
        self._check_states(x)
        if isinstance(edge_index, Segments):  # from a stack, which sorted its graph beforehand
            segments = edge_index
        else:
            edges, edge_type = typed_edges(edge_index, edge_type, x)
            segments = cached_segments(edges, edge_type, x.size(-2), self.num_relations)
        scale = self._message_scale(x, segments, edge_weight)
        batched = x if x.dim() == 3 else x[None]
        states, weights = fold(batched, self.weight, self.root, self._rel(rel), self.composition)
        if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
            dtype = torch.get_autocast_dtype(x.device.type)
            states, weights = states.to(dtype), weights.to(dtype)
        elif x.dtype != weights.dtype:
            raise ValueError(f"x is {x.dtype}, but the layer's weights are {weights.dtype}")

        backend = self._backend(states, segments)
        if backend == "scatter":
            out = self._scatter(states if x.dim() == 3 else states[0], weights, scale, segments)
        elif backend == "sparse":
            use_torch_sparse = isinstance(edge_index, SparseTensor)
            out = sparse(states, weights, scale, segments, self._signs, use_torch_sparse)
        else:
            run = fused if backend == "fused" else dense
            out = run(states, weights, scale, segments, self._signs)
        if out.dim() > x.dim():
            out = out[0]
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def _check_states(self, x: Tensor) -> None:
        if x.dim() not in (2, 3) or x.size(-1) != self.in_channels:
            raise ValueError(
                f"x must have shape [L, {self.in_channels}] or [B, L, {self.in_channels}], "
                f"got {list(x.shape)}"
            )

    def _rel(self, given: Tensor | None) -> Tensor:
        rel = self.rel if given is None else given
        if rel is None:
            raise ValueError("this layer was built with learn_rel=False: pass `rel`")
        if rel.shape != (self.num_relations, self.in_channels):
            raise ValueError(
                f"rel must have shape [{self.num_relations}, {self.in_channels}], "
                f"got {list(rel.shape)}"
            )
        return rel

    def _message_scale(self, x: Tensor, segments: Segments, given: Tensor | None) -> Tensor | None:
        if given is not None and given.shape != segments.degree.shape:
            raise ValueError(
                f"edge_weight must have one entry for each of the {len(segments.degree)} edges, "
                f"got shape {list(given.shape)}"
            )
        if self.aggr == "sum":
            return given
        count = segments.degree.to(torch.promote_types(x.dtype, torch.float32))
        return count.reciprocal() if given is None else given / count

    def _backend(self, x: Tensor, segments: Segments) -> str:
        hooks = (
            self._propagate_forward_pre_hooks,
            self._propagate_forward_hooks,
            self._message_forward_pre_hooks,
            self._message_forward_hooks,
            self._aggregate_forward_pre_hooks,
            self._aggregate_forward_hooks,
        )
        if self.explain or any(len(registered) > 0 for registered in hooks):
            if self.backend not in ("auto", "scatter"):
                raise ValueError(
                    f'backend="{self.backend}" forms no messages for hooks or an explainer to '
                    'see: use "auto" or "scatter"'
                )
            return "scatter"
        return (
            choose_backend(x, segments.degree.size(0)) if self.backend == "auto" else self.backend
        )

    def _scatter(
        self, x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments
    ) -> Tensor:
        # One call serves every relation: the targets are the segments, and one more for loops.
        num_nodes, slots = x.size(-2), len(self._signs)
        wide = x.to(torch.promote_types(x.dtype, torch.float32))
        size = (num_nodes, slots * num_nodes + 1)
        sums = self.propagate(segments.edge_index, x=wide, scale=scale, size=size)
        sums = sums[..., :-1, :].to(x.dtype).unflatten(-2, (slots, num_nodes))
        return combine(x, sums.unbind(-3), weights, self._signs)

    # PyG reads this signature, and cannot parse `Tensor | None`.
    def message(self, x_j: Tensor, scale: OptTensor) -> Tensor:
        return x_j if scale is None else x_j * scale.to(x_j.dtype)[:, None]

    def aggregate(self, inputs: Tensor, index: Tensor, dim_size: int) -> Tensor:
        return scatter_sum(inputs, index, dim_size)

    def __repr__(self) -> str:
        return (
            f"{self.__class__.__name__}({self.in_channels}, {self.out_channels}, "
            f"num_relations={self.num_relations})"
        )
