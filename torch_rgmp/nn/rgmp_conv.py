"""The relation-guided message passing layer."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, ModuleList, Parameter, UninitializedParameter
from torch.nn.functional import pad
from torch_geometric.nn.aggr import Aggregation
from torch_geometric.nn.inits import reset
from torch_geometric.typing import Adj, SparseTensor

from torch_rgmp._utils.checks import check_activation, check_choice, check_count
from torch_rgmp._utils.typing import Activation
from torch_rgmp.nn._parameters import is_lazy, materialize
from torch_rgmp.nn._propagation import NeighbourhoodPassing
from torch_rgmp.nn.adjacency import (
    Edges,
    check_edge_weight,
    checked_between_sets,
    node_ranks,
    plain_edges,
    times_weight,
)
from torch_rgmp.ops.autograd import recorded, transformed
from torch_rgmp.ops.choose import BACKENDS, choose_backend
from torch_rgmp.ops.dense import dense
from torch_rgmp.ops.fold import COMPOSITIONS, SIGNS, Sign, combine, fold
from torch_rgmp.ops.fused import fused
from torch_rgmp.ops.recent import recent_segments
from torch_rgmp.ops.routes import Layout, Routes, route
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
        self.in_channels = _checked_in_channels(in_channels)
        self.out_channels = check_count("out_channels", out_channels)
        self.num_relations = check_count("num_relations", num_relations)
        self.activations = _checked_activations(activations, num_relations)
        self.activation_modules = _modules_among(self.activations)
        self.composition = check_choice("composition", composition, COMPOSITIONS)
        self.backend = check_choice("backend", backend, BACKENDS)
        self.split_directions = split_directions
        self._directions = 2 if split_directions else 1

        if isinstance(self.in_channels, int):
            shapes = self._shapes(self.in_channels, self.in_channels)
        else:
            shapes = self._shapes(*self._oriented(self.in_channels))
        self.weight: Any = _parameter(shapes["weight"])
        self.root: Any = _parameter(shapes["root"]) if root_weight else None
        self.rel: Any = _parameter(shapes["rel"]) if learn_rel else None
        self.bias = Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw all parameters afresh."""
        super().reset_parameters()
        reset(self.activation_modules)
        for matrix in (self.weight, self.root, self.rel):
            if matrix is not None and not is_lazy(matrix):
                _glorot(matrix)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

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
        layout = self._layout(num_nodes)
        ranks = None
        if n_id is not None:
            ranks = node_ranks(n_id, sizes, num_nodes)
        with torch.inference_mode(False):  # training has to save the tensors for backward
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
        is_bipartite = targets is not None
        sizes = (sources.size(-2), sources.size(-2))
        if targets is not None:
            sizes = (sources.size(-2), targets.size(-2))
            sources, targets = _padded_alike(sources, targets)
        backend = self._required_backend()

        graph: Routes | Segments
        matrix_values = None
        if isinstance(edge_index, Segments):
            self._check_prepared(edge_index, sources, n_id, is_bipartite)
            graph = edge_index
        else:
            edges = self._edges(edge_index, edge_type, sizes)
            graph = self._graph(edges, sources, sizes, n_id, is_bipartite)
            matrix_values = edges.weight
        _check_devices(sources, edge_weight=edge_weight)
        check_edge_weight(edge_weight, graph.degree.size(0), sources)
        if matrix_values is not None:
            edge_weight = times_weight(matrix_values, edge_weight)

        states, weights = self._folded(sources, rel, with_root=not is_bipartite)
        if backend == "scatter":
            out = self._by_messages(states, targets, weights, edge_weight, graph)
        else:
            use_torch_sparse = isinstance(edge_index, SparseTensor)
            out = self._by_sums(backend, states, weights, edge_weight, graph, use_torch_sparse)

        if targets is not None:
            if self.root is not None:
                out = out + targets @ self.root
            out = out[..., : sizes[1], :]
        if self.bias is not None:
            out = out + self.bias.to(out.dtype)
        return out

    def __repr__(self) -> str:
        return (
            f"{self.__class__.__name__}({self.in_channels}, {self.out_channels}, "
            f"num_relations={self.num_relations})"
        )

    # The arguments of a call

    def _oriented(self, pair: Any) -> tuple[Any, Any]:
        """The entries for `edge_index`'s two rows, as the sources' and the targets'."""
        if self.flow == "target_to_source":
            return pair[1], pair[0]
        return pair[0], pair[1]

    def _states(self, x: Tensor | Pair) -> tuple[Tensor, Tensor | None]:
        """The sources' states, and the targets' if they are other nodes."""
        is_pair = isinstance(x, tuple | list)
        sides = x if is_pair else (x, x)
        if len(sides) != 2 or not all(_holds_floats(side) for side in sides):
            raise TypeError(
                "x must be a floating-point tensor or a pair of them: embed node indices"
            )
        sources, targets = self._oriented(sides)
        if is_lazy(self.weight) or is_lazy(self.root):
            self._materialize(self._shapes(sources.size(-1), targets.size(-1)))
        _check_shape(sources, self.weight)
        _check_shape(targets, self.root)
        if sources.shape[:-2] != targets.shape[:-2]:
            raise ValueError("the two parts of x must have the same batch size")
        if is_pair:
            return sources, targets
        return sources, None

    def _layout(self, num_nodes: int) -> Layout:
        return Layout(self.num_relations, self._directions, num_nodes)

    def _edges(self, edge_index: Adj, edge_type: Tensor | None, sizes: tuple[int, int]) -> Edges:
        reverse = self.flow == "target_to_source"
        return plain_edges(edge_index, edge_type, sizes, self.num_relations, reverse)

    def _check_prepared(
        self, graph: Segments, sources: Tensor, n_id: Tensor | Pair | None, is_bipartite: bool
    ) -> None:
        layout = self._layout(sources.size(-2))
        if graph.layout != layout or n_id is not None or is_bipartite:
            raise ValueError(
                f"the graph was prepared for {graph.layout}, and takes no n_id and no "
                f"pair x; this call has {layout}"
            )
        _check_devices(sources, edge_index=graph.degree)

    def _graph(
        self,
        edges: Edges,
        sources: Tensor,
        sizes: tuple[int, int],
        n_id: Tensor | Pair | None,
        is_bipartite: bool,
    ) -> Routes | Segments:
        """`edges`, checked and in the form that the back ends read."""
        layout = self._layout(sources.size(-2))
        ranks = None
        if n_id is not None and self.split_directions:
            if not isinstance(n_id, Tensor):
                n_id = self._oriented(n_id)
            ranks = node_ranks(n_id, sizes, layout.num_nodes)
        _check_devices(sources, edge_index=edges.index, edge_type=edges.type, n_id=ranks)

        edge_index = edges.index
        if is_bipartite:
            if self.split_directions and ranks is None:
                raise ValueError(
                    "between two sets of nodes, their numbers give an edge no direction: build "
                    "the layer with split_directions=False, or pass n_id"
                )
            edge_index = checked_between_sets(edge_index, sizes)
        if recorded() or transformed():
            return route(edge_index, edges.type, layout, ranks)
        return recent_segments(edge_index, edges.type, layout, ranks)

    def _relation_states(self, rel: Tensor | None) -> Tensor:
        if rel is None:
            rel = self.rel
        if rel is None:
            raise ValueError("this layer was built with learn_rel=False: pass `rel`")
        shape = (self.num_relations, self.weight.size(1))
        if rel.shape != shape:
            raise ValueError(f"rel must have shape {list(shape)}, got {list(rel.shape)}")
        return rel

    # The back ends

    @property
    def _signs(self) -> tuple[Sign, ...]:
        """Each slot's activation, as the back ends take it."""
        signs: list[Sign] = []
        for activation in self.activations:
            sign = SIGNS[activation] if isinstance(activation, str) else activation
            signs += [sign] * self._directions
        return tuple(signs)

    def _required_backend(self) -> str:
        """`backend`, unless this call needs `propagate` or standard operators."""
        reason = self.why_messages()
        if reason is not None:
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
        if transformed():
            return "standard"
        return self.backend

    def _folded(self, sources: Tensor, rel: Tensor | None, with_root: bool) -> Pair:
        """The states and the weights of `ops.fold`, in the type that this call computes in."""
        if with_root and self.root is not None:
            root = self.root
        else:
            root = self.weight.new_zeros(self.weight.shape[1:])
        rel = self._relation_states(rel)
        states, weights = fold(sources, self.weight, root, rel, self.composition)
        if torch.is_autocast_enabled(states.device.type) and states.dtype != torch.float64:
            dtype = torch.get_autocast_dtype(states.device.type)
            return states.to(dtype), weights.to(dtype)
        if states.dtype != weights.dtype:
            raise ValueError(f"x is {states.dtype}, but the layer's weights are {weights.dtype}")
        return states, weights

    def _by_messages(
        self,
        x: Tensor,
        targets: Tensor | None,
        weights: Tensor,
        edge_weight: Tensor | None,
        graph: Routes | Segments,
    ) -> Tensor:
        """The layer by `propagate`, which forms a message for each edge."""
        if targets is not None and self.composition == "sub":
            targets = pad(targets, (0, 1), value=1)  # the constant channel that `fold` gave `x`
        sums = self._neighbourhoods(x, targets, edge_weight, graph, len(self._signs))
        return combine(x, sums, weights, self._signs)

    def _by_sums(
        self,
        backend: str,
        x: Tensor,
        weights: Tensor,
        scale: Tensor | None,
        graph: Any,  # `Routes` come only with the back ends that take them
        use_torch_sparse: bool,
    ) -> Tensor:
        """The layer by a back end that forms no messages, and so takes only sums and means."""
        if self.aggr == "mean":
            degree = graph.degree.to(torch.promote_types(x.dtype, torch.float32))
            if scale is None:
                scale = degree.reciprocal()
            else:
                scale = scale / degree
        is_batch = x.dim() == 3
        if not is_batch:
            x = x[None]

        arguments = (x, weights, scale, graph, self._signs)
        if backend == "auto":
            backend = choose_backend(*arguments)
        if backend == "fused":
            out = fused(*arguments)
        elif backend == "dense":
            out = dense(*arguments)
        elif backend == "sparse":
            out = sparse(*arguments, use_torch_sparse)
        else:
            out = standard(*arguments)
        return out if is_batch else out[0]

    # Lazy parameters, for `in_channels=-1`

    def _shapes(self, source_width: int, target_width: int) -> dict[str, tuple[int, ...]]:
        return {
            "weight": (self._directions, source_width, self.out_channels),
            "root": (target_width, self.out_channels),
            "rel": (self.num_relations, source_width),
        }

    @torch.compiler.disable
    def _materialize(self, shapes: dict[str, tuple[int, ...]]) -> None:
        """Draw those of the named parameters that are lazy, and bring `in_channels` up to date."""
        for name, shape in shapes.items():
            parameter = getattr(self, name)
            if is_lazy(parameter):
                materialize(parameter, shape)
                _glorot(parameter)
        if is_lazy(self.weight):
            return

        source_width = self.weight.size(1)
        target_width = source_width
        if self.root is not None and not is_lazy(self.root):
            target_width = self.root.size(0)
        if source_width == target_width and isinstance(self.in_channels, int):
            self.in_channels = source_width
        else:
            self.in_channels = self._oriented((source_width, target_width))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if any(is_lazy(parameter) for parameter in self._parameters.values()):
            keep_vars = True  # a lazy parameter cannot be detached
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        shapes = {}
        for name, parameter in self._parameters.items():
            stored = state_dict.get(prefix + name)
            if is_lazy(parameter) and stored is not None and not is_lazy(stored):
                shapes[name] = stored.shape
        if shapes:
            self._materialize(shapes)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _checked_in_channels(given: Any) -> int | tuple[int, int]:
    if isinstance(given, tuple | list) and len(given) == 2:
        return _checked_width(given[0]), _checked_width(given[1])
    return _checked_width(given)


def _checked_width(width: Any) -> int:
    if width == -1:
        return -1
    return check_count("in_channels", width)


def _checked_activations(given: Sequence[Activation] | None, count: int) -> tuple[Activation, ...]:
    if given is None:
        defaults = ["pull", "push"] + ["none"] * count
        return tuple(defaults[:count])
    if isinstance(given, str) or not isinstance(given, Sized) or len(given) != count:
        raise ValueError(
            f"activations needs one name or function for each of the {count} relations, "
            f"got {given!r}"
        )
    return tuple(check_activation(activation) for activation in given)


def _modules_among(activations: Sequence[Activation]) -> ModuleList | None:
    """The activations that are modules. As children of the layer, they train and move with it."""
    modules = [activation for activation in activations if isinstance(activation, Module)]
    if not modules:
        return None
    return ModuleList(modules)


def _parameter(shape: tuple[int, ...]) -> Any:
    if -1 in shape:
        return UninitializedParameter()
    return Parameter(torch.empty(shape))


def _glorot(matrices: Tensor) -> None:
    bound = math.sqrt(6 / (matrices.size(-2) + matrices.size(-1)))
    torch.nn.init.uniform_(matrices, -bound, bound)


def _holds_floats(value: object) -> bool:
    return isinstance(value, Tensor) and value.is_floating_point()


def _check_shape(x: Tensor, matrix: Tensor | None) -> None:
    """Refuse states that `matrix` cannot multiply. Without a matrix, any width will do."""
    width = x.size(-1) if matrix is None else matrix.size(-2)
    if x.dim() not in (2, 3) or x.size(-1) != width:
        raise ValueError(f"x must have shape [L, {width}] or [B, L, {width}], got {list(x.shape)}")


def _check_devices(x: Tensor, **others: Tensor | None) -> None:
    for name, other in others.items():
        if other is not None and other.device != x.device:
            raise ValueError(f"x is on {x.device}, but {name} is on {other.device}")


def _padded_alike(sources: Tensor, targets: Tensor) -> Pair:
    """Two sets' states with equally many nodes, since a back end knows only one set."""
    num_sources = sources.size(-2)
    num_targets = targets.size(-2)
    if torch.jit.is_tracing():  # a trace would freeze which of the two is the larger
        size = num_sources + num_targets
    else:
        size = torch.sym_max(num_sources, num_targets)
    sources = pad(sources, (0, 0, 0, size - num_sources))
    targets = pad(targets, (0, 0, 0, size - num_targets))
    return sources, targets
