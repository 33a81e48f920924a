"""The layer from standard operators alone, for what kernels cannot do; see `ops.autograd`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_rgmp.ops.dense import dense
from torch_rgmp.ops.fold import Sign, combine
from torch_rgmp.ops.routes import Routes, per_sample
from torch_rgmp.ops.segments import Segments


def standard(
    x: Tensor,
    weights: Tensor,
    scale: Tensor | None,
    graph: Routes | Segments,
    signs: Sequence[Sign],
) -> Tensor:
    """The layer for `x [B, L, d_in]`, by matrices or by messages, whichever takes less memory."""
    batch, size, width = x.shape
    slots = len(signs)
    source, segment = graph.edge_index
    matrices = batch if per_sample(scale) else 1
    if matrices * slots * size * size < batch * len(source) * width:
        return dense(x, weights, scale, graph, signs)
    messages = x.to(torch.promote_types(x.dtype, torch.float32)).index_select(1, source)
    if scale is not None:
        messages = messages * scale.to(messages.dtype)[..., None]
    sums = messages.new_zeros(batch, slots * size + 1, width).index_add(1, segment, messages)
    sums = sums[:, :-1].to(x.dtype).unflatten(1, (slots, size))
    return combine(x, sums.unbind(1), weights, signs)
