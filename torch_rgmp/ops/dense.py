"""The `dense` back end: sums over neighbours as products with L by L matrices."""

from collections.abc import Sequence

from torch import Tensor

from torch_rgmp.ops.fold import combine
from torch_rgmp.ops.routes import Routes
from torch_rgmp.ops.segments import Segments


def _adjacency(x: Tensor, scale: Tensor | None, graph: Routes | Segments, slots: int) -> Tensor:
    """`[S * L, L]`, built anew only if the messages are weighted or the graph keeps none."""
    size = x.size(1)
    if scale is None and isinstance(graph, Segments) and graph.adjacency.size(2):
        return graph.adjacency[0, :, :size, :size].to(x.dtype).flatten(0, 1)
    source, segment = graph.edge_index
    values = x.new_ones(source.size(0)) if scale is None else scale.to(x.dtype)
    flat = x.new_zeros((slots * size + 1) * size)  # the extra row takes ignored loops
    return flat.index_add(0, segment * size + source, values).view(slots * size + 1, size)[:-1]


def dense(
    x: Tensor, weights: Tensor, scale: Tensor | None, graph: Routes | Segments, signs: Sequence[int]
) -> Tensor:
    """The layer for `x [B, L, d_in]`; `scale [E]` weighs each message."""
    by_node = x.transpose(0, 1).contiguous()  # [L, B, d]: one product serves the whole batch
    sums = _adjacency(x, scale, graph, len(signs)) @ by_node.flatten(1)
    sums = sums.view(len(signs), *by_node.shape)
    return combine(by_node, sums.unbind(), weights, signs).transpose(0, 1).contiguous()
