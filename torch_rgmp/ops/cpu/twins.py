"""Nodes that have the same neighbours in a slot, and so the same sum and the same product.

They are common: many rare labels push just the same few frequent ones. On Bookmarks at (5, 95),
more than half of the push neighbourhoods repeat an earlier one.

Each node has one number. Its bit 0 says that the node repeats an earlier one. The other bits name
the next node that repeats it, or are 0.
"""

from typing import Any

import torch
from torch import Tensor

from torch_rgmp.ops.cpu.compiler import helper
from torch_rgmp.ops.cpu.launch import launch


@helper
def repeats_earlier(entry: int) -> bool:
    return entry & 1 == 1


@helper
def next_twin(entry: int) -> int:
    """The next node with the same neighbours, or -1."""
    if entry > 1:
        return entry >> 1
    return -1


@helper
def _same(ptr: Any, neighbour: Any, scale: Any, a: int, b: int) -> bool:
    """Whether the nodes `a` and `b` have the same neighbours, with the same weights."""
    gap = ptr[b] - ptr[a]
    if ptr[b + 1] - ptr[a + 1] != gap:
        return False
    for edge in range(ptr[a], ptr[a + 1]):
        if neighbour[edge] != neighbour[edge + gap] or scale[edge] != scale[edge + gap]:
            return False
    return True


def _find(piece: int, pieces: int, pointer: Any) -> None:
    scale, ptr, neighbour, latest, twins, slots, num_nodes, buckets = pointer[0]
    for slot in range(slots):
        starts = ptr + slot * num_nodes
        entries = twins + slot * num_nodes
        table = latest + slot * buckets
        for node in range(num_nodes):
            digest = 0
            for edge in range(starts[node], starts[node + 1]):
                digest += (neighbour[edge] + 1) ** 2
            other = table[digest % buckets]
            if other >= 0 and _same(starts, neighbour, scale, other, node):
                entries[other] += 2 * node
                entries[node] = 1
            table[digest % buckets] = node  # a collision only loses a match


def find_twins(scale: Tensor, ptr: Tensor, neighbour: Tensor, twins: Tensor) -> None:
    """Fill `twins [S, L]`, which holds zeros, for one side of a `Segments`."""
    slots, num_nodes = twins.shape
    buckets = 16 * num_nodes + 1
    latest = torch.full((slots, buckets), -1, dtype=torch.int32, device="cpu")
    launch(_find, 1, (scale, ptr, neighbour, latest, twins, slots, num_nodes, buckets))
