"""The relation-guided message passing layer."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter
from torch.nn.functional import pad
from torch_geometric.nn.aggr import Aggregation
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, SparseTensor

from torch_rgmp._utils.checks import check_activation, check_choice, check_count
from torch_rgmp._utils.typing import Activation
from torch_rgmp.nn._parameters import is_lazy, materialize
from torch_rgmp.nn._propagation import NeighbourhoodPassing
from torch_rgmp.nn.adjacency import Edges, check_edge_weight, node_ranks, plain_edges
from torch_rgmp.ops.autograd import recorded, transformed
from torch_rgmp.ops.choose import BACKENDS, choose_backend
from torch_rgmp.ops.dense import dense
from torch_rgmp.ops.fold import COMPOSITIONS, SIGNS, Sign, combine, fold
from torch_rgmp.ops.fused import fused
from torch_rgmp.ops.recent import recent_segments
from torch_rgmp.ops.routes import Layout, Routes, bounded, check_range, route
from torch_rgmp.ops.segments import Segments, build_segments, with_shared_sums
from torch_rgmp.ops.sparse import sparse
from torch_rgmp.ops.standard import standard

Pair = tuple[Tensor, Tensor]


class RGMPConv(NeighbourhoodPassing):
    """The layer of "Relation Guided Message Passing for Multi-label Classification" (equation 9).

        H' = H W_self + sum over relations r and directions k of f_r(A[r,k] compose(H, e_r) W_k)

    The activation `f_r` follows the sum over neighbours.

    **The output depends on how the nodes are numbered.** As in the paper, direction 0 holds the
    edges whose target has the higher number and direction 1 the others; self-loops are ignored.
    On a sampled or reordered graph, pass the original numbers as `n_id`. If the numbers mean
    nothing, as between two sets of nodes, use `split_directions=False`.

    A subclass may override `message`, `aggregate` and `update`. They act on the states before the
    composition and `W_k`, and see one target for each relation, direction and node.

    Args:
        in_channels: Size of each input state; -1 to take it from the first input; or a pair, for
            the two sets of nodes of a bipartite graph.
        out_channels: Size of each output state.
        num_relations: Number of edge types R.
        activations: One for each relation: `"pull"` is max(0, .), `"push"` is min(0, .), and
            `"none"` is the identity. By default pull, push, and none for any further relation.
            Any function or module will do too. It gets rows `[N, out_channels]`, one for each
            sample and node, and those of nodes without neighbours are zeros.
        composition: How a state meets its relation's: `"mult"` (product), `"sub"` (difference)
            or `"corr"` (circular correlation).
        aggr: How to reduce the neighbours' states within each relation and direction: `"sum"`
            (or `"add"`), `"mean"`, or any other name or `Aggregation` of PyG's, such as `"max"`.
        backend: `"auto"`, `"fused"`, `"dense"`, `"sparse"` or `"scatter"`. All compute the same
            function. Only `"scatter"` goes through `propagate`, which overrides, hooks, explainers
            and aggregations other than sum and mean need: `"auto"` takes it then, and the others
            refuse.
        bias: Whether to add a learned bias.
        learn_rel: If false the layer has no relation states of its own, and needs `rel`.
        split_directions: If false, each relation is one neighbourhood with one matrix, the order
            of the nodes does not matter, and a self-loop is an edge like any other.
        root_weight: Whether to add `H W_self`.
        flow: `"source_to_target"`, or `"target_to_source"` to pass messages against the edges.

    Attributes:
        weight: `[2, in_channels, out_channels]`, one matrix per direction; or one in all.
        root: `[in_channels, out_channels]`.
        rel: `[R, in_channels]`.

    Examples:
        >>> conv = RGMPConv(-1, 8)
        >>> edge_index, edge_type = torch.tensor([[0, 1, 2], [1, 0, 1]]), torch.tensor([0, 0, 1])
        >>> conv(torch.randn(32, 3, 16), edge_index, edge_type).shape
        torch.Size([32, 3, 8])
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        num_relations: int = 2,
        *,
        activations: Sequence[Activation] | None = None,
        composition: str = "mult",
        aggr: str | Aggregation = "sum",
        backend: str = "auto",
        bias: bool = False,
        learn_rel: bool = True,
        split_directions: bool = True,
        root_weight: bool = True,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(aggr, flow)
        pair = isinstance(in_channels, tuple | list) and len(in_channels) == 2
        widths: Any = in_channels if pair else (in_channels, in_channels)
        widths = [-1 if width == -1 else check_count("in_channels", width) for width in widths]
        self.in_channels = tuple(widths) if pair else widths[0]
        self.out_channels = check_count("out_channels", out_channels)
        self.num_relations = check_count("num_relations", num_relations)
        self.activations = _checked_activations(activations, num_relations)
        modules = [one for one in self.activations if isinstance(one, torch.nn.Module)]
        self.activation_modules = torch.nn.ModuleList(modules) if modules else None
        self.composition = check_choice("composition", composition, COMPOSITIONS)
        self.backend = check_choice("backend", backend, BACKENDS)
        self.split_directions = split_directions
        self._directions = 2 if split_directions else 1

        shapes = self._shapes(*self._oriented(widths))
        self.weight: Any = _parameter(shapes["weight"])
        self.root: Any = _parameter(shapes["root"]) if root_weight else None
        self.rel: Any = _parameter(shapes["rel"]) if learn_rel else None
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    @property
    def _signs(self) -> tuple[Sign, ...]:
        """Each slot's activation, as the back ends take it."""
        signs = [SIGNS[one] if isinstance(one, str) else one for one in self.activations]
        return tuple(sign for sign in signs for _ in range(self._directions))

    def _oriented(self, pair: Any) -> tuple[Any, Any]:
        """The entries for `edge_index`'s two rows, as the sources' and the targets'."""
        return (pair[1], pair[0]) if self.flow == "target_to_source" else (pair[0], pair[1])

    def _shapes(self, source_width: int, target_width: int) -> dict[str, tuple[int, ...]]:
        return {
            "weight": (self._directions, source_width, self.out_channels),
            "root": (target_width, self.out_channels),
            "rel": (self.num_relations, source_width),
        }

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        super().reset_parameters()
        reset(self.activation_modules)
        for matrix in (self.weight, self.root, self.rel):
            if matrix is not None and not is_lazy(matrix):
                _glorot(matrix)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    @torch.compiler.disable
    def _materialize(self, shapes: dict[str, tuple[int, ...]]) -> None:
        for name, shape in shapes.items():
            if is_lazy(parameter := getattr(self, name)):
                materialize(parameter, shape)
                _glorot(parameter)
        if not is_lazy(self.weight):
            width = self.weight.size(1)
            other = width if self.root is None or is_lazy(self.root) else self.root.size(0)
            same = other == width and isinstance(self.in_channels, int)
            self.in_channels = width if same else self._oriented((width, other))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        lazy = any(map(is_lazy, self._parameters.values()))  # which cannot be detached
        super()._save_to_state_dict(destination, prefix, keep_vars or lazy)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        lazy = [name for name, parameter in self._parameters.items() if is_lazy(parameter)]
        stored = {name: state_dict[prefix + name] for name in lazy if prefix + name in state_dict}
        if shapes := {name: value.shape for name, value in stored.items() if not is_lazy(value)}:
            self._materialize(shapes)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def prepare(
        self,
        edge_index: Adj,
        edge_type: Tensor | None,
        num_nodes: int,
        *,
        n_id: Tensor | None = None,
    ) -> Segments:
        """Check and sort a graph once, and return what to pass as `edge_index` from then on.

        The layer remembers its last few graphs by itself. This skips even the look-up, and is
        needed within a CUDA graph. The result does not follow later changes to the arguments.
        """
        sizes = (num_nodes, num_nodes)
        edges = self._edges(edge_index, edge_type, sizes)
        if edges.weight is not None:
            raise ValueError("prepare() would drop the adjacency's values: pass an edge_index")
        layout = Layout(self.num_relations, self._directions, num_nodes)
        ranks = None if n_id is None else node_ranks(n_id, sizes, num_nodes)
        with torch.inference_mode(False):
            segments = build_segments(edges.index, edges.type, layout, ranks)
            return with_shared_sums(segments, layout)

    def forward(
        self,
        x: Tensor | Pair,
        edge_index: Adj | Segments,
        edge_type: Tensor | None = None,
        edge_weight: Tensor | None = None,
        rel: Tensor | None = None,
        *,
        n_id: Tensor | Pair | None = None,
    ) -> Tensor:
        """Pass one round of messages.

        Args:
            x: Node states, `[L, in_channels]` or `[B, L, in_channels]`; or a pair of them, for the
                nodes of `edge_index`'s first and second row.
            edge_index: `[2, E]` with the source row first; an `EdgeIndex`; a sparse
                `[target, source]` matrix (torch's or a `SparseTensor`) of integer edge types, or
                of weights if there is one relation; or the result of `prepare`. On a GPU, change
                it in place only through torch: a write to its `.data` goes unseen.
            edge_type: `[E]`; not needed with one relation, or if the matrix holds the types.
            edge_weight: `[E]`, a factor on each message; or `[B, E]`, for each sample its own.
            rel: `[R, in_channels]`, relation states to use in place of the layer's own.
            n_id: `[L]`, the nodes' original numbers, which decide each edge's direction. With a
                pair `x`, a pair too; or the sources' alone if the targets are the first of them.

        Returns:
            The targets' new states, `[L, out_channels]` or `[B, L, out_channels]`.
        """
        sources, targets = self._states(x)
        sizes = sources.size(-2), (sources if targets is None else targets).size(-2)
        if targets is not None:  # one graph, with as many nodes as either side needs
            size = sizes[0] + sizes[1] if torch.jit.is_tracing() else torch.sym_max(*sizes)
            sources, targets = _padded(sources, size), _padded(targets, size)
        backend = self._required_backend()
        graph, weight = self._graph(edge_index, edge_type, edge_weight, n_id, sources, sizes, x)

        inside = targets is None and self.root is not None  # whether the back end adds the root
        root = self.root if inside else self.weight.new_zeros(self.weight.shape[1:])
        states, weights = fold(sources, self.weight, root, self._rel(rel), self.composition)
        if torch.is_autocast_enabled(states.device.type) and states.dtype != torch.float64:
            dtype = torch.get_autocast_dtype(states.device.type)
            states, weights = states.to(dtype), weights.to(dtype)
        elif states.dtype != weights.dtype:
            raise ValueError(f"x is {states.dtype}, but the layer's weights are {weights.dtype}")

        if backend == "scatter":
            own = (
                None
                if targets is None
                else pad(targets, (0, int(self.composition == "sub")), value=1)
            )
            sums = self._neighbourhoods(states, own, weight, graph, len(self._signs))
            out = combine(states, sums, weights, self._signs)
        else:
            out = self._linear(backend, states, weights, weight, graph, edge_index)
        if targets is not None:
            out = (out if self.root is None else out + targets @ self.root)[..., : sizes[1], :]
        return out if self.bias is None else out + self.bias.to(out.dtype)

    def _states(self, x: Tensor | Pair) -> tuple[Tensor, Tensor | None]:
        """The sources' states, and the targets' if they are other nodes."""
        sides = (x, x) if not isinstance(x, tuple | list) else x
        if len(sides) != 2 or not all(
            isinstance(s, Tensor) and s.is_floating_point() for s in sides
        ):
            raise TypeError(
                "x must be a floating-point tensor or a pair of them: embed node indices"
            )
        sources, targets = self._oriented(sides)
        if is_lazy(self.weight) or is_lazy(self.root):
            self._materialize(self._shapes(sources.size(-1), targets.size(-1)))
        for side, matrix in [(sources, self.weight), (targets, self.root)]:
            width = side.size(-1) if matrix is None else matrix.size(-2)
            if side.dim() not in (2, 3) or side.size(-1) != width:
                raise ValueError(
                    f"x must have shape [L, {width}] or [B, L, {width}], got {list(side.shape)}"
                )
        if sources.shape[:-2] != targets.shape[:-2]:
            raise ValueError("the two parts of x must have the same batch size")
        return sources, None if isinstance(x, Tensor) else targets

    def _rel(self, given: Tensor | None) -> Tensor:
        rel, shape = self.rel if given is None else given, (self.num_relations, self.weight.size(1))
        if rel is None:
            raise ValueError("this layer was built with learn_rel=False: pass `rel`")
        if rel.shape != shape:
            raise ValueError(f"rel must have shape {list(shape)}, got {list(rel.shape)}")
        return rel

    def _required_backend(self) -> str:
        """`backend`, unless this call needs `propagate` or standard operators."""
        if (reason := self.why_messages()) is not None:
            if self.backend not in ("auto", "scatter"):
                raise ValueError(
                    f'backend="{self.backend}" forms no messages for {reason}: '
                    'use "auto" or "scatter"'
                )
            return "scatter"
        if self.backend in ("dense", "scatter"):
            return self.backend
        if recorded():  # so that the program runs without us
            return "scatter"
        return "standard" if transformed() else self.backend

    def _edges(self, edge_index: Adj, edge_type: Tensor | None, sizes: tuple[int, int]) -> Edges:
        reverse = self.flow == "target_to_source"
        return plain_edges(edge_index, edge_type, sizes, self.num_relations, reverse)

    def _graph(
        self,
        edge_index: Adj | Segments,
        edge_type: Tensor | None,
        weight: Tensor | None,
        n_id: Tensor | Pair | None,
        sources: Tensor,
        sizes: tuple[int, int],
        x: Tensor | Pair,
    ) -> tuple[Routes | Segments, Tensor | None]:
        """The checked graph, and its edges' weights."""
        layout, own_weight = Layout(self.num_relations, self._directions, sources.size(-2)), None
        if isinstance(edge_index, Segments):
            graph: Routes | Segments = edge_index
            if edge_index.layout != layout or n_id is not None or not isinstance(x, Tensor):
                raise ValueError(
                    f"the graph was prepared for {edge_index.layout}, and takes no n_id and no "
                    f"pair x; this call has {layout}"
                )
            _check_devices(sources, edge_index=graph.degree, edge_weight=weight)
        else:
            index, edge_type, own_weight = self._edges(edge_index, edge_type, sizes)
            ranks = None
            if n_id is not None and self.split_directions:
                n_id = n_id if isinstance(n_id, Tensor) else self._oriented(n_id)
                ranks = node_ranks(n_id, sizes, layout.num_nodes)
            _check_devices(
                sources, edge_index=index, edge_type=edge_type, edge_weight=weight, n_id=ranks
            )
            if not isinstance(x, Tensor):
                index = self._between_sets(index, sizes, ranks)
            find = route if recorded() or transformed() else recent_segments
            graph = find(index, edge_type, layout, ranks)
        check_edge_weight(weight, graph.degree.size(0), sources)
        if own_weight is not None:
            weight = own_weight if weight is None else own_weight * weight
        return graph, weight

    def _between_sets(self, index: Tensor, sizes: tuple[int, int], ranks: Tensor | None) -> Tensor:
        if self.split_directions and ranks is None:
            raise ValueError(
                "between two sets of nodes, their numbers give an edge no direction: build the "
                "layer with split_directions=False, or pass n_id"
            )
        if torch.compiler.is_compiling() or recorded() or transformed():
            return torch.stack([bounded(index[0], sizes[0]), bounded(index[1], sizes[1])])
        check_range("edge_index", index[0], sizes[0], "sources")
        check_range("edge_index", index[1], sizes[1], "targets")
        return index

    def _linear(
        self,
        backend: str,
        x: Tensor,
        weights: Tensor,
        scale: Tensor | None,
        graph: Any,
        given: Adj | Segments,
    ) -> Tensor:
        """The layer by a back end that forms no messages, and so takes only sums and means."""
        if self.aggr == "mean":
            count = graph.degree.to(torch.promote_types(x.dtype, torch.float32))
            scale = count.reciprocal() if scale is None else scale / count
        batch = x if x.dim() == 3 else x[None]
        if backend == "auto":
            backend = choose_backend(batch, weights, scale, graph, self._signs)
        if backend == "sparse":
            out = sparse(batch, weights, scale, graph, self._signs, isinstance(given, SparseTensor))
        else:
            run = {"fused": fused, "dense": dense, "standard": standard}[backend]
            out = run(batch, weights, scale, graph, self._signs)
        return out if x.dim() == 3 else out[0]

    def __repr__(self) -> str:
        return (
            f"{self.__class__.__name__}({self.in_channels}, {self.out_channels}, "
            f"num_relations={self.num_relations})"
        )


def _checked_activations(given: Sequence[Activation] | None, count: int) -> tuple[Activation, ...]:
    if given is None:
        return ("pull", "push", *["none"] * count)[:count]
    if isinstance(given, str) or not isinstance(given, Sized) or len(given) != count:
        raise ValueError(
            f"activations needs one name or function for each of the {count} relations, "
            f"got {given!r}"
        )
    return tuple(check_activation(activation) for activation in given)


def _parameter(shape: tuple[int, ...]) -> Any:
    return UninitializedParameter() if -1 in shape else Parameter(torch.empty(shape))


def _glorot(matrices: Tensor) -> None:
    bound = math.sqrt(6 / (matrices.size(-2) + matrices.size(-1)))
    torch.nn.init.uniform_(matrices, -bound, bound)


def _padded(x: Tensor, size: Any) -> Tensor:
    return pad(x, (0, 0, 0, size - x.size(-2)))


def _check_devices(x: Tensor, **others: Tensor | None) -> None:
    for name, other in others.items():
        if other is not None and other.device != x.device:
            raise ValueError(f"x is on {x.device}, but {name} is on {other.device}")
