"""PyG's ways of giving a graph, brought to one form."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, SparseTensor

from torch_rgmp.ops.autograd import recorded, transformed
from torch_rgmp.ops.routes import bounded, check_range, check_shapes


class Edges(NamedTuple):
    """A graph as plain tensors."""

    index: Tensor  # type: ignore[assignment]  # [2, E], source row first
    type: Tensor | None  # [E], or None if there is one relation
    weight: Tensor | None  # [E], the values of a sparse matrix, if they are weights


def plain_edges(
    adjacency: Adj, edge_type: Tensor | None, sizes: tuple[int, int], relations: int, reverse: bool
) -> Edges:
    """The edges between `sizes` (sources, targets) nodes; `reverse` exchanges the two rows."""
    if not isinstance(adjacency, Tensor | SparseTensor):
        raise TypeError(f"edge_index must be a tensor, got {type(adjacency).__name__}")
    if isinstance(adjacency, EdgeIndex):
        edges = Edges(adjacency.as_tensor(), edge_type, None)
    elif isinstance(adjacency, SparseTensor) or adjacency.layout != torch.strided:
        if reverse:
            raise ValueError('a sparse adjacency has no flow="target_to_source": transpose it')
        edges = _matrix_edges(adjacency, edge_type, sizes, relations)
    else:
        edges = Edges(adjacency, edge_type, None)

    if edges.type is None and relations > 1:
        raise ValueError(
            "edge_type is missing: give each edge's relation (0 pull, 1 push), "
            "or build the layer with num_relations=1"
        )
    check_shapes(edges.index, edges.type)
    if reverse:
        return Edges(edges.index.flip(0), edges.type, edges.weight)
    return edges


def _matrix_edges(
    adj_t: Adj, edge_type: Tensor | None, sizes: tuple[int, int], relations: int
) -> Edges:
    """The edges of a sparse `[target, source]` matrix, whose values are types or weights."""
    if torch.jit.is_tracing():
        raise ValueError("torch.jit.trace would freeze a sparse adjacency: pass an edge_index")
    edge_index, values = _sparse_entries(adj_t)
    shape = adj_t.sparse_sizes() if isinstance(adj_t, SparseTensor) else adj_t.shape
    num_sources, num_targets = sizes
    if tuple(shape) != (num_targets, num_sources):
        raise ValueError(
            f"the adjacency has shape {list(shape)}, but x has {num_targets} nodes as targets "
            f"and {num_sources} as sources"
        )
    if edge_type is not None:
        are_weights = values is not None and values.is_floating_point()
        return Edges(edge_index, edge_type, values if are_weights else None)
    if values is not None and not values.is_floating_point():
        return Edges(edge_index, values, None)
    if relations == 1:
        return Edges(edge_index, None, values)
    raise ValueError(
        "a sparse adjacency must hold integer edge types as its values; "
        'build it with ToSparseTensor(attr="edge_type")'
    )


def _sparse_entries(adj_t: Adj) -> tuple[Tensor, Tensor | None]:
    """The `edge_index [2, E]` of a sparse matrix, and its values `[E]` if it has any."""
    if isinstance(adj_t, SparseTensor):
        target, source, values = adj_t.coo()
        return torch.stack([source, target]), values
    if adj_t.layout == torch.sparse_coo and adj_t.requires_grad:
        adj_t = adj_t.coalesce()
        return adj_t.indices().flip(0), adj_t.values()
    if adj_t.layout == torch.sparse_coo:
        # Coalescing would add up the types of a repeated pair, so entries are read as stored.
        return adj_t._indices().flip(0), adj_t._values()
    if adj_t.layout == torch.sparse_csr:
        target = torch.repeat_interleave(adj_t.crow_indices().diff())
        return torch.stack([adj_t.col_indices(), target]), adj_t.values()
    if adj_t.layout == torch.sparse_csc:
        source = torch.repeat_interleave(adj_t.ccol_indices().diff())
        return torch.stack([source, adj_t.row_indices()]), adj_t.values()
    raise ValueError(f"a sparse adjacency must be COO, CSR or CSC, got {adj_t.layout}")


def checked_between_sets(edge_index: Tensor, sizes: tuple[int, int]) -> Tensor:
    """`edge_index`, if each of its rows stays within its own set of `sizes` nodes."""
    num_sources, num_targets = sizes
    if torch.compiler.is_compiling() or recorded() or transformed():  # no value can be read
        source = bounded(edge_index[0], num_sources)
        target = bounded(edge_index[1], num_targets)
        return torch.stack([source, target])
    check_range("edge_index", edge_index[0], num_sources, "sources")
    check_range("edge_index", edge_index[1], num_targets, "targets")
    return edge_index


def node_ranks(n_id: Tensor | tuple[Tensor, Tensor], sizes: tuple[int, int], size: int) -> Tensor:
    """`[2, size]`: the original numbers of the sources and of the targets, padded to `size`."""
    if isinstance(n_id, Tensor):  # the targets are the first of the sources
        n_id = (n_id, n_id[: sizes[1]])
    ranks = []
    for numbers, count in zip(n_id, sizes, strict=True):
        if numbers.shape != (count,) or numbers.is_floating_point():
            raise ValueError(
                f"n_id must hold one integer for each of the {count} nodes, "
                f"got {numbers.dtype} of shape {list(numbers.shape)}"
            )
        ranks.append(pad(numbers.long(), (0, size - numbers.size(0))))
    return torch.stack(ranks)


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


def times_weight(factor: Tensor, edge_weight: Tensor | None) -> Tensor:
    """`factor * edge_weight`, where `None` stands for weights of 1."""
    if edge_weight is None:
        return factor
    return factor * edge_weight
