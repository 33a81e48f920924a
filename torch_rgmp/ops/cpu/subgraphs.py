"""The edges among each row's candidates, found and sorted on CPU.

Each candidate's edges are checked against a small hash table of the row's candidates. A hub with
far more edges than there are candidates is searched for each candidate instead. So the cost never
grows with the number of labels. A first pass finds and counts the edges, and a second places them.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torch_rgmp.ops.cpu.compiler import helper
from torch_rgmp.ops.cpu.launch import launch, piece_count
from torch_rgmp.ops.cpu.simd import prefetch, share
from torch_rgmp.ops.pairs import Pairs

_SEARCH_STEPS = 16  # a binary search costs about as much as checking this many edges
_CELLS_PER_CANDIDATE = 16  # of the hash table, so that most checks meet an empty cell at once
_WORK_PER_EDGE = 64  # in multiply-adds, for sharing out the rows
_AHEAD = 4  # candidates between a prefetch of their edges and the use


class _Job(NamedTuple):
    candidates: Any  # [B, K]
    batch: int
    size: int  # K
    slots: int
    num_labels: int
    pairs: Pairs
    room: Any  # [B + 1], where each row's part of `found` starts
    found: Any  # for each edge three numbers: its place in `pairs`, its target and its source
    found_count: Any  # [B]
    sizes: Any  # [2, S * B * K], the edges of each segment, by target and by source


@helper
def _cell_of(table: Any, cells: int, labels: Any, label: int) -> int:
    """The cell that holds the place of `label` in `labels`, or else the empty one that would."""
    cell = (label * 0x9E3779B1 >> 16) & (cells - 1)  # Knuth's multiplicative hash
    while table[cell] >= 0 and labels[table[cell]] != label:
        cell = (cell + 1) & (cells - 1)
    return cell


@helper
def _first_not_below(keys: Any, first: int, stop: int, key: int) -> int:
    while first < stop:
        middle = (first + stop) >> 1
        if keys[middle] < key:
            first = middle + 1
        else:
            stop = middle
    return first


@helper
def _segment(job: _Job, row: int, place: int, node: int) -> Any:
    """The joined graph's segment for a row's `node`, in the slot of the edge at `place`."""
    return (job.pairs.slot[place] * job.batch + row) * job.size + node


@helper
def _note(job: _Job, row: int, count: int, place: int, target: int, source: int) -> None:
    """Record an edge after the `count` that the row has so far."""
    entry = job.found + 3 * (job.room[row] + count)
    entry[0] = place
    entry[1] = target
    entry[2] = source
    job.sizes[_segment(job, row, place, target)] += 1
    job.sizes[job.slots * job.batch * job.size + _segment(job, row, place, source)] += 1


def _find(piece: int, pieces: int, pointer: Any) -> None:
    _, job, tables, cells = pointer[0]
    keys = job.pairs.key
    starts = job.pairs.starts
    table = tables + piece * cells
    first_row, last_row = share(job.batch, piece, pieces)
    for row in range(first_row, last_row):
        labels = job.candidates + row * job.size
        for cell in range(cells):
            table[cell] = -1
        for node in range(job.size):
            if labels[node] >= 0:
                table[_cell_of(table, cells, labels, labels[node])] = node

        count = 0
        for target in range(job.size):
            if target + _AHEAD < job.size and labels[target + _AHEAD] >= 0:
                for line in range(4):  # of the cache, each with 8 keys
                    prefetch(keys + (starts[labels[target + _AHEAD]] + 8 * line))
            label = labels[target]
            if label < 0:
                continue
            first = starts[label]
            stop = starts[label + 1]
            first_key = label * job.num_labels
            if stop - first <= _SEARCH_STEPS * job.size:
                for place in range(first, stop):
                    source = table[_cell_of(table, cells, labels, keys[place] - first_key)]
                    if source >= 0:
                        _note(job, row, count, place, target, source)
                        count += 1
            else:  # a hub
                for source in range(job.size):
                    key = first_key + labels[source]
                    place = _first_not_below(keys, first, stop, key)
                    while labels[source] >= 0 and keys[place] == key:
                        _note(job, row, count, place, target, source)
                        count += 1
                        place += 1
        job.found_count[row] = count


def _place(piece: int, pieces: int, pointer: Any) -> None:
    _, job, next_free, neighbour, order, edge_index, degree, edge, num_edges = pointer[0]
    by_source = job.slots * job.batch * job.size + 1  # the second side of `next_free`
    first_row, last_row = share(job.batch, piece, pieces)
    for row in range(first_row, last_row):
        first_node = row * job.size
        for number in range(job.found_count[row]):
            entry = job.found + 3 * (job.room[row] + number)
            place = entry[0]
            target = entry[1]
            source = entry[2]

            segment = _segment(job, row, place, target)
            at = next_free[segment]
            next_free[segment] += 1
            neighbour[at] = first_node + source
            order[at] = at
            edge_index[at] = first_node + source
            edge_index[num_edges + at] = segment
            degree[at] = job.sizes[segment]
            edge[at] = job.pairs.edge[place]

            back = by_source + _segment(job, row, place, source)
            neighbour[num_edges + next_free[back]] = first_node + target
            order[num_edges + next_free[back]] = at
            next_free[back] += 1


def find(pairs: Pairs, candidates: Tensor, slots: int) -> tuple[Tensor, ...]:
    """The first five fields of the joined graph's `Segments`, and its edges in the whole graph.

    Each row of `candidates [B, K]` holds different labels, or -1.
    """
    batch, size = candidates.shape
    labels = candidates.clamp(min=0)
    degrees = pairs.starts[labels + 1] - pairs.starts[labels]
    most_edges = degrees.clamp(max=size * pairs.repeats).sum(1)
    room = pad(most_edges.cumsum(0), (1, 0))
    capacity = int(room[-1])
    precision = torch.empty(0, dtype=torch.float32, device="cpu")  # which `launch` wants first
    job = _Job(
        candidates=candidates.contiguous(),
        batch=batch,
        size=size,
        slots=slots,
        num_labels=len(pairs.starts) - 1,
        pairs=pairs,
        room=room,
        found=room.new_empty(capacity, 3, dtype=torch.int32),
        found_count=room.new_empty(batch),
        sizes=room.new_zeros(2, slots * batch * size),
    )
    pieces = piece_count(_WORK_PER_EDGE * capacity)
    cells = 1 << (_CELLS_PER_CANDIDATE * size).bit_length()
    tables = room.new_empty(pieces, cells, dtype=torch.int32)
    launch(_find, pieces, (precision, job, tables, cells))

    ptr = pad(job.sizes.cumsum(1), (1, 0))
    num_edges = int(ptr[0, -1])
    neighbour = room.new_empty(2, num_edges, dtype=torch.int32)
    order = room.new_empty(2, num_edges)
    edge_index = room.new_empty(2, num_edges)
    degree = room.new_empty(num_edges)
    edge = room.new_empty(num_edges)
    results = (neighbour, order, edge_index, degree, edge)
    launch(_place, pieces, (precision, job, ptr.clone(), *results, num_edges))
    return ptr, *results
