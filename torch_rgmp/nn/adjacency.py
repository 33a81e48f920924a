"""PyG's ways of giving a graph, brought to one form."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, SparseTensor

from torch_rgmp.ops.routes import check_shapes


class Edges(NamedTuple):
    """A graph as plain tensors."""

    index: Tensor  # type: ignore[assignment]  # [2, E], source row first
    type: Tensor | None  # [E], or None if there is one relation
    weight: Tensor | None  # [E], the values of a sparse matrix, if they are weights


def _sparse_entries(adj_t: Adj) -> tuple[Tensor, Tensor | None, tuple[int, ...]]:
    if isinstance(adj_t, SparseTensor):
        target, source, values = adj_t.coo()
        return torch.stack([source, target]), values, tuple(adj_t.sparse_sizes())
    if adj_t.layout == torch.sparse_coo and adj_t.requires_grad:
        adj_t = adj_t.coalesce()
        return adj_t.indices().flip(0), adj_t.values(), tuple(adj_t.shape)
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


def plain_edges(
    adjacency: Adj, edge_type: Tensor | None, sizes: tuple[int, int], relations: int, reverse: bool
) -> Edges:
    """The edges between `sizes` (sources, targets) nodes; `reverse` exchanges the two rows."""
    if not isinstance(adjacency, Tensor | SparseTensor):
        raise TypeError(f"edge_index must be a tensor, got {type(adjacency).__name__}")
    weight = None
    if isinstance(adjacency, EdgeIndex):
        adjacency = adjacency.as_tensor()
    elif isinstance(adjacency, SparseTensor) or adjacency.layout != torch.strided:
        if reverse:
            raise ValueError('a sparse adjacency has no flow="target_to_source": transpose it')
        if torch.jit.is_tracing():
            raise ValueError("torch.jit.trace would freeze a sparse adjacency: pass an edge_index")
        adjacency, values, shape = _sparse_entries(adjacency)
        if shape != sizes[::-1]:
            raise ValueError(
                f"the adjacency has shape {list(shape)}, but x has {sizes[1]} nodes as targets "
                f"and {sizes[0]} as sources"
            )
        if edge_type is None and values is not None and not values.is_floating_point():
            edge_type = values
        elif edge_type is None and relations == 1:
            weight = values
        elif edge_type is None:
            raise ValueError(
                "a sparse adjacency must hold integer edge types as its values; "
                'build it with ToSparseTensor(attr="edge_type")'
            )
    if edge_type is None and relations > 1:
        raise ValueError(
            "edge_type is missing: give each edge's relation (0 pull, 1 push), "
            "or build the layer with num_relations=1"
        )
    check_shapes(adjacency, edge_type)
    return Edges(adjacency.flip(0) if reverse else adjacency, edge_type, weight)


def node_ranks(n_id: Tensor | tuple[Tensor, Tensor], sizes: tuple[int, int], size: int) -> Tensor:
    """`[2, size]`: the original numbers of the sources and of the targets, padded to `size`."""
    sides = (n_id, n_id[: sizes[1]]) if isinstance(n_id, Tensor) else n_id
    for side, count in zip(sides, sizes, strict=True):
        if side.shape != (count,) or side.is_floating_point():
            raise ValueError(
                f"n_id must hold one integer for each of the {count} nodes, "
                f"got {side.dtype} of shape {list(side.shape)}"
            )
    return torch.stack([pad(side.long(), (0, size - side.size(0))) for side in sides])


def check_edge_weight(weight: Tensor | None, num_edges: int, x: Tensor) -> None:
    """Refuse weights that are neither `[E]` nor, for `x [B, L, d]`, `[B, E]`."""
    if weight is None:
        return
    shapes: list[tuple[int, ...]] = [(num_edges,)]
    if x.dim() == 3:
        shapes.append((x.size(0), num_edges))
    if not any(weight.shape == shape for shape in shapes):
        expected = " or ".join(str(list(shape)) for shape in shapes)
        raise ValueError(
            f"edge_weight must have one entry for each of the {num_edges} edges, in shape "
            f"{expected}, got shape {list(weight.shape)}"
        )
