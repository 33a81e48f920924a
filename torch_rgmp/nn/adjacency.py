"""PyG's ways of giving a graph, brought to one form."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import SparseTensor


def _sparse_entries(adj_t: Any) -> tuple[Tensor, Tensor | None, tuple[int, ...]]:
    if isinstance(adj_t, SparseTensor):
        target, source, values = adj_t.coo()
        return torch.stack([source, target]), values, tuple(adj_t.sparse_sizes())
    if adj_t.layout == torch.sparse_coo:
        # Coalescing would add up the types of a repeated pair, so entries are read as stored.
        return adj_t._indices().flip(0), adj_t._values(), tuple(adj_t.shape)
    if adj_t.layout == torch.sparse_csr:
        target = torch.repeat_interleave(adj_t.crow_indices().diff())
        return torch.stack([adj_t.col_indices(), target]), adj_t.values(), tuple(adj_t.shape)
    if adj_t.layout == torch.sparse_csc:
        source = torch.repeat_interleave(adj_t.ccol_indices().diff())
        return torch.stack([source, adj_t.row_indices()]), adj_t.values(), tuple(adj_t.shape)
    raise ValueError(f"a sparse adjacency must be COO, CSR or CSC, got {adj_t.layout}")


def typed_edges(adjacency: Any, edge_type: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
    """A plain `edge_index` and `edge_type` for the nodes of `x [..., L, d]`."""
    if not isinstance(adjacency, Tensor | SparseTensor):
        raise TypeError(f"edge_index must be a tensor, got {type(adjacency).__name__}")
    if isinstance(adjacency, EdgeIndex):
        adjacency = adjacency.as_tensor()
    elif isinstance(adjacency, SparseTensor) or adjacency.layout != torch.strided:
        adjacency, values, size = _sparse_entries(adjacency)
        if size != (x.size(-2), x.size(-2)):
            raise ValueError(f"the adjacency has shape {list(size)}, but x has {x.size(-2)} nodes")
        if edge_type is None:
            if values is None or values.is_floating_point():
                raise ValueError(
                    "a sparse adjacency must hold integer edge types as its values; "
                    'build it with ToSparseTensor(attr="edge_type")'
                )
            edge_type = values
    if edge_type is None:
        raise ValueError("edge_type is missing: give each edge's relation (0 pull, 1 push)")
    if adjacency.device != x.device or edge_type.device != x.device:
        raise ValueError(
            f"x is on {x.device}, but edge_index is on {adjacency.device} "
            f"and edge_type on {edge_type.device}"
        )
    return adjacency, edge_type
