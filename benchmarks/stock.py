"""The layer and the paper's model as one would write them without this library."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch_geometric.nn import RGCNConv

from torch_rgmp import RGMP, LabelGraph, RGMPConv

Layer = Callable[[Tensor], Tensor]


def slots(graph: LabelGraph) -> list[Tensor]:
    """The edges of pull lower, pull upper, push lower and push upper."""
    source, target = graph.edge_index
    found = []
    for relation in (0, 1):
        for direction in (target > source, target < source):
            found.append(graph.edge_index[:, direction & (graph.edge_type == relation)])
    return found


def equation_9(
    x: Tensor, conv: RGMPConv, rel: Tensor, gather: Callable[[int, Tensor], Tensor]
) -> Tensor:
    """The layer with `conv`'s weights, where `gather(slot, h)` sums `h` over neighbours."""
    out = x @ conv.root
    for slot in range(4):
        relation, direction = divmod(slot, 2)
        total = gather(slot, x * rel[relation]) @ conv.weight[direction]
        if relation == 0:
            out = out + total.relu()
        else:
            out = out + total.clamp(max=0)
    return out


def adjacencies(graph: LabelGraph, dtype: torch.dtype) -> Tensor:
    size = graph.num_nodes
    matrices = torch.zeros(4, size, size, dtype=dtype, device=graph.edge_index.device)
    for matrix, (source, target) in zip(matrices, slots(graph), strict=True):
        matrix[target, source] = 1
    return matrices


def dense(conv: RGMPConv, graph: LabelGraph) -> Layer:
    matrices = adjacencies(graph, conv.root.dtype)
    return lambda x: equation_9(x, conv, conv.rel, lambda slot, h: matrices[slot] @ h)


def scatter(conv: RGMPConv, graph: LabelGraph) -> Layer:
    edges = slots(graph)

    def gather(slot: int, h: Tensor) -> Tensor:
        source, target = edges[slot]
        return torch.zeros_like(h).index_add_(1, target, h.index_select(1, source))

    return lambda x: equation_9(x, conv, conv.rel, gather)


def with_torch_scatter(conv: RGMPConv, graph: LabelGraph) -> Layer:
    from torch_scatter import scatter_sum

    edges = slots(graph)

    def gather(slot: int, h: Tensor) -> Tensor:
        source, target = edges[slot]
        return scatter_sum(h.index_select(1, source), target, 1, dim_size=h.size(1))

    return lambda x: equation_9(x, conv, conv.rel, gather)


def with_torch_sparse(conv: RGMPConv, graph: LabelGraph) -> Layer:
    from torch_sparse import SparseTensor

    size = (graph.num_nodes, graph.num_nodes)
    matrices = [
        SparseTensor(row=target, col=source, sparse_sizes=size) for source, target in slots(graph)
    ]
    return lambda x: equation_9(x, conv, conv.rel, lambda slot, h: matrices[slot] @ h)


def rgcn(conv: RGMPConv, graph: LabelGraph, batch: int) -> Layer:
    """PyG's nearest layer, on `batch` copies of the graph. It has no activations."""
    layer = RGCNConv(conv.in_channels, conv.out_channels, 4, aggr="sum", bias=False).to(conv.root)
    edges = slots(graph)
    kinds = torch.cat([torch.full_like(part[0], slot) for slot, part in enumerate(edges)])
    offsets = torch.arange(batch, device=kinds.device)[:, None] * graph.num_nodes
    edge_index = (torch.cat(edges, dim=1)[:, None] + offsets).flatten(1)
    edge_type = kinds.repeat(batch)
    return lambda x: layer(x.flatten(0, 1), edge_index, edge_type).view_as(x).to(x.dtype)


class PaperModel(nn.Module):
    """The paper's model from stock modules.

    `nn.TransformerEncoderLayer` also drops attention weights and hidden units, which the paper
    does not. Both are turned off, which makes this baseline the same model, and faster.
    """

    def __init__(self, width: int, graph: LabelGraph, channels: int = 64) -> None:
        super().__init__()
        size = graph.num_nodes
        self.project = nn.Linear(width, size * channels)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(channels, 4, 2 * channels, 0.2, batch_first=True)
            for _ in range(2)
        )
        for block in self.blocks:
            block.self_attn.dropout = 0.0
            block.dropout = nn.Identity()
        self.register_buffer("matrices", adjacencies(graph, torch.float32))
        self.weights = nn.ModuleList(
            RGMPConv(channels, channels, learn_rel=False) for _ in range(3)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(3))
        self.rel = nn.Parameter(nn.init.xavier_uniform_(torch.empty(2, channels)))
        self.rel_maps = nn.ModuleList(nn.Linear(channels, channels, bias=False) for _ in range(2))
        self.dropout = nn.Dropout(0.2)
        self.readout = nn.Linear(size * channels, size)

    @torch.no_grad()
    def take_weights(self, model: RGMP) -> None:
        """Become the same function as `model`, which has a `LabelTransformer`."""
        encoder = model.encoder
        ldm = model.ldm
        self.project.weight.copy_(encoder.project.weight.T)
        self.project.bias.copy_(encoder.project.bias)
        self.rel.copy_(ldm.rel)
        twins = {
            self.weights: ldm.convs,
            self.norms: ldm.norms,
            self.rel_maps: ldm.rel_maps,
            self.readout: model.readout,
        }
        for block, source in zip(self.blocks, encoder.blocks, strict=True):
            block.self_attn.in_proj_weight.copy_(source.qkv.weight)
            block.self_attn.in_proj_bias.copy_(source.qkv.bias)
            twins |= {
                block.self_attn.out_proj: source.out,
                block.norm1: source.norm,
                block.linear1: source.feed_forward.up,
                block.linear2: source.feed_forward.down,
                block.norm2: source.feed_forward.norm,
            }
        for module, source in twins.items():
            module.load_state_dict(source.state_dict())

    def forward(self, x: Tensor) -> Tensor:
        states = self.project(x).relu().view(len(x), self.readout.out_features, -1)
        for block in self.blocks:
            states = block(states)
        rel = self.rel
        for layer, (weights, norm) in enumerate(zip(self.weights, self.norms, strict=True)):
            if layer > 0:
                rel = self.rel_maps[layer - 1](rel)
            states = equation_9(states, weights, rel, lambda slot, h: self.matrices[slot] @ h)
            states = norm(self.dropout(states))
        return self.readout(states.flatten(1))
