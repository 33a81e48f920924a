"""Partial sums that several neighbourhoods have in common.

On a dense label graph, many labels hear much the same neighbours. Two such neighbourhoods get a
parent, which sums the edges that they share, and each then adds only the rest. Parents are paired
in turn.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_LEAST_SHARED_EDGES = 12  # fewer do not repay storing their sum and reading it back
_LEAST_MEAN_DEGREE = 12  # sparser graphs have too little to share
_MOST_NODES = 2048  # the search multiplies L by L matrices, so its cost grows as L cubed
_NEARLY_BEST = 0.8  # the share of its greatest overlap for which a row takes another partner


class SharedSums(NamedTuple):
    """For each side and slot, L sums of nodes and then room for L partial sums.

    Partial sum 0 is all zeros. Any other comes after its own parent.
    """

    ptr: Tensor  # [2, S, 2L + 1], where each sum's remaining edges start in `neighbour`
    neighbour: Tensor  # [2, E], with unused room at the end
    parent: Tensor  # [2, S, 2L], the partial sum that each sum starts from


def no_shared_sums(device: torch.device) -> SharedSums:
    """The empty structure, which makes a kernel walk every edge."""
    ptr = torch.empty(2, 0, 0, dtype=torch.int64, device=device)
    neighbour = torch.empty(2, 0, dtype=torch.int32, device=device)
    return SharedSums(ptr, neighbour, torch.empty_like(ptr))


def find_shared_sums(ptr: Tensor, neighbour: Tensor, slots: int, num_nodes: int) -> SharedSums:
    """The shared sums of a `Segments`' `ptr [2, S * L + 1]` and `neighbour [2, E]`, if they pay."""
    is_dense = neighbour.size(1) >= _LEAST_MEAN_DEGREE * slots * num_nodes
    if not (is_dense and 0 < num_nodes <= _MOST_NODES and ptr.is_cpu):
        return no_shared_sums(ptr.device)
    starts = np.zeros((2, slots, 2 * num_nodes + 1), np.int64)
    remaining = np.zeros(neighbour.shape, np.int32)
    parents = np.zeros((2, slots, 2 * num_nodes), np.int64)
    for side in range(2):
        end = 0
        for slot in range(slots):
            slot_ptr = ptr[side, slot * num_nodes : (slot + 1) * num_nodes + 1].numpy()
            counts = _edge_counts(slot_ptr, neighbour[side].numpy())
            counts, parents[side, slot] = _with_parents(counts)
            sums, sources = counts.nonzero()
            sources = sources.repeat(counts[sums, sources])
            remaining[side, end : end + len(sources)] = sources
            starts[side, slot, 0] = end
            starts[side, slot, 1:] = end + counts.sum(1).cumsum()
            end += len(sources)
    return SharedSums(*map(torch.from_numpy, (starts, remaining, parents)))


def _edge_counts(ptr: np.ndarray, neighbour: np.ndarray) -> np.ndarray:
    """`[L, L]`: how often each node hears each other."""
    num_nodes = len(ptr) - 1
    node = np.arange(num_nodes).repeat(np.diff(ptr))
    counts = np.zeros((num_nodes, num_nodes), np.int32)
    np.add.at(counts, (node, neighbour[ptr[0] : ptr[-1]]), 1)
    return counts


def _with_parents(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The edges `[2L, L]` that are left to each sum, and each sum's parent `[2L]`."""
    num_nodes = len(counts)
    counts = np.concatenate([counts, np.zeros_like(counts)])
    parent = np.zeros(2 * num_nodes, np.int64)
    newest = 2 * num_nodes  # numbered downwards, so that a parent comes before its children
    roots = np.arange(num_nodes)
    while True:
        roots = roots[counts[roots].sum(1) >= _LEAST_SHARED_EDGES]
        pairs = _closest_pairs(counts[roots] > 0)
        if not pairs:
            return counts, parent
        for first, second in pairs:
            children = roots[[first, second]]
            newest -= 1
            counts[newest] = counts[children].min(0)
            counts[children] -= counts[newest]
            parent[children] = newest - num_nodes
            roots[first] = newest
        roots = np.delete(roots, [second for _, second in pairs])


def _closest_pairs(hears: np.ndarray) -> list[tuple[int, int]]:
    """Disjoint pairs of rows that share many columns, the closest first."""
    rows = hears.astype(np.float32)
    overlap = rows @ rows.T
    np.fill_diagonal(overlap, 0)
    best_overlap = overlap.max(1, initial=0)
    pairs = []
    for first in np.argsort(-best_overlap, kind="stable"):
        second = overlap[first].argmax()
        # A row whose closest partners are taken waits for their parents, in the next round.
        if overlap[first, second] >= max(_LEAST_SHARED_EDGES, _NEARLY_BEST * best_overlap[first]):
            pairs.append((int(first), int(second)))
            overlap[[first, second]] = 0
            overlap[:, [first, second]] = 0
    return pairs
