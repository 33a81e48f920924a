"""The layer from standard operators alone, for what kernels cannot do; see `ops.autograd`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from torch_rgmp.ops.dense import dense
from torch_rgmp.ops.fold import combine
from torch_rgmp.ops.routes import Routes
from torch_rgmp.ops.segments import Segments


def standard(
    x: Tensor, weights: Tensor, scale: Tensor | None, graph: Routes | Segments, signs: Sequence[int]
) -> Tensor:
    """The layer for `x [B, L, d_in]`, by matrices or by messages, whichever takes less memory."""
    (batch, size, width), slots, (source, segment) = x.shape, len(signs), graph.edge_index
    if slots * size * size < batch * len(source) * width:
        return dense(x, weights, scale, graph, signs)
    messages = x.to(torch.promote_types(x.dtype, torch.float32)).index_select(1, source)
    messages = messages if scale is None else messages * scale.to(messages.dtype)[:, None]
    sums = messages.new_zeros(batch, slots * size + 1, width).index_add(1, segment, messages)
    return combine(
        x, sums[:, :-1].to(x.dtype).unflatten(1, (slots, size)).unbind(1), weights, signs
    )
