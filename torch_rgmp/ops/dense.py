"""The `dense` back end: sums over neighbours as products with L by L matrices."""

from collections.abc import Sequence

from torch import Tensor

from torch_rgmp.ops.fold import Sign, combine
from torch_rgmp.ops.routes import Routes
from torch_rgmp.ops.segments import Segments


def _adjacency(x: Tensor, scale: Tensor | None, graph: Routes | Segments, slots: int) -> Tensor:
    """`[S * L, L]`, or one for each sample. It is built only if the graph keeps none that fits."""
    size = x.size(1)
    if scale is None and isinstance(graph, Segments) and graph.adjacency.size(2):
        return graph.adjacency[0, :, :size, :size].to(x.dtype).flatten(0, 1)
    source, segment = graph.edge_index
    if scale is None:
        values = x.new_ones(source.size(0))
    else:
        values = scale.to(x.dtype)
    samples = values.shape[:-1]
    flat = x.new_zeros(*samples, (slots * size + 1) * size)  # the extra row takes ignored loops
    flat = flat.index_add(-1, segment * size + source, values)
    return flat.unflatten(-1, (slots * size + 1, size))[..., :-1, :]


def dense(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    graph: Routes | Segments,
    signs: Sequence[Sign],
) -> Tensor:
    """The layer for `x [B, L, d_in]`."""
    adjacency = _adjacency(x, scale, graph, len(signs))
    if adjacency.dim() == 3:
        sums = (adjacency @ x).unflatten(1, (len(signs), x.size(1)))
        return combine(x, sums.unbind(1), weights, signs)
    by_node = x.transpose(0, 1).contiguous()  # [L, B, d]: one product serves the whole batch
    sums = adjacency @ by_node.flatten(1)
    sums = sums.view(len(signs), *by_node.shape)
    return combine(by_node, sums.unbind(), weights, signs).transpose(0, 1).contiguous()
