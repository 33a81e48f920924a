"""A graph's edges sorted by their two ends, so that those between given labels can be looked up."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rgmp.ops.routes import Layout
from torch_rgmp.ops.segments import Segments

_NO_KEY = 1 << 62


class Pairs(NamedTuple):
    """The edges by target and then by source, without the ignored loops.

    `repeats` spare entries follow them, so that a search may read on past the last.
    """

    key: Tensor  # target * L + source
    slot: Tensor
    edge: Tensor  # the edge's place in the caller's list
    starts: Tensor  # [L + 1], where each target's edges start
    repeats: int  # the most edges from one label to another


def build_pairs(segments: Segments, layout: Layout) -> Pairs:
    """Sort a graph's edges. It waits for the device."""
    size = max(1, layout.num_nodes)
    source, segment = segments.edge_index
    edge = torch.nonzero(segment < layout.slots * size)[:, 0]
    target = segment[edge] % size
    key, order = (target * size + source[edge]).sort(stable=True)
    edge = edge[order]
    repeats = 1
    if len(key):
        _, counts = key.unique_consecutive(return_counts=True)
        repeats = int(counts.max())
    first_keys = torch.arange(layout.num_nodes + 1, device=key.device) * size
    return Pairs(
        key=pad(key, (0, repeats), value=_NO_KEY),
        slot=pad(segment[edge] // size, (0, repeats)),
        edge=pad(edge, (0, repeats)),
        starts=torch.searchsorted(key, first_keys),
        repeats=repeats,
    )


def look_up(pairs: Pairs, candidates: Tensor) -> tuple[Tensor, Tensor]:
    """Search every ordered pair of each row's `candidates [B, K]`, without waiting for the device.

    Returns two tensors `[B, K, K, repeats]`, by target and source: a place in `pairs`, and whether
    an edge between the two is there.
    """
    target = candidates[:, :, None]
    source = candidates[:, None, :]
    num_labels = pairs.starts.size(0) - 1
    wanted = torch.where((target >= 0) & (source >= 0), target * num_labels + source, -1)
    first = torch.searchsorted(pairs.key, wanted.contiguous())
    places = first[..., None] + torch.arange(pairs.repeats, device=first.device)
    return places, pairs.key[places] == wanted[..., None]
