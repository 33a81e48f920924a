"""The `dense` back end: sums over neighbours as products with L by L matrices."""

from collections.abc import Sequence

from torch import Tensor

from torch_rgmp.ops.fold import combine
from torch_rgmp.ops.segments import Segments


def dense(
    x: Tensor, weights: Tensor, scale: Tensor | None, segments: Segments, signs: Sequence[int]
) -> Tensor:
    """The layer for `x [B, L, d_in]`; `scale [E]` weighs each message."""
    num_nodes = x.size(1)
    source, segment = segments.edge_index
    values = x.new_ones(source.size(0)) if scale is None else scale.to(x.dtype)
    flat = x.new_zeros((len(signs) * num_nodes + 1) * num_nodes)  # the extra row takes self-loops
    adjacency = flat.index_add(0, segment * num_nodes + source, values).view(-1, num_nodes)[:-1]
    by_node = x.transpose(0, 1).contiguous()  # [L, B, d]: one product serves the whole batch
    sums = (adjacency @ by_node.flatten(1)).view(len(signs), *by_node.shape)
    return combine(by_node, sums.unbind(), weights, signs).transpose(0, 1).contiguous()
