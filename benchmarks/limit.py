"""The least time that this processor could take: its peak rate, and the work that is needed.

The limit counts multiply-adds alone, on values that are already in registers. Loading, storing,
activations, exponentials, the optimiser and Python all come on top.
"""

import time
from functools import cache, partial
from typing import Any

import torch
from measure import Run

from torch_rgmp.ops.cpu.launch import launch
from torch_rgmp.ops.cpu.simd import LANES, load, store
from torch_rgmp.ops.segments import Segments

_PIECES_PER_THREAD = 16


def _six_chains(piece: int, pieces: int, pointer: Any) -> None:
    """Independent chains of multiply-adds, as many as AVX2 has registers for.

    Each is a variable of its own, since an array would not stay in registers.
    """
    values, steps = pointer[0]
    factor = load(values)
    a = load(values + 1)
    b = load(values + 2)
    c = load(values + 3)
    d = load(values + 4)
    e = load(values + 5)
    f = load(values + 6)
    for _ in range(steps):
        a = a * factor + factor
        b = b * factor + factor
        c = c * factor + factor
        d = d * factor + factor
        e = e * factor + factor
        f = f * factor + factor
    store(values + 2 * LANES, a + b + c + d + e + f)


def _twelve_chains(piece: int, pieces: int, pointer: Any) -> None:
    """AVX-512 has twice the registers, and needs more chains to be kept busy."""
    values, steps = pointer[0]
    factor = load(values)
    a = load(values + 1)
    b = load(values + 2)
    c = load(values + 3)
    d = load(values + 4)
    e = load(values + 5)
    f = load(values + 6)
    g = load(values + 7)
    h = load(values + 8)
    i = load(values + 9)
    j = load(values + 10)
    k = load(values + 11)
    m = load(values + 12)
    for _ in range(steps):
        a = a * factor + factor
        b = b * factor + factor
        c = c * factor + factor
        d = d * factor + factor
        e = e * factor + factor
        f = f * factor + factor
        g = g * factor + factor
        h = h * factor + factor
        i = i * factor + factor
        j = j * factor + factor
        k = k * factor + factor
        m = m * factor + factor
    store(values + 2 * LANES, a + b + c + d + e + f + g + h + i + j + k + m)


def _multiply_adds(kernel: Any, chains: int, count: int) -> Run:
    threads = torch.get_num_threads()
    pieces = 1 if threads == 1 else threads * _PIECES_PER_THREAD
    steps = count // (pieces * chains * LANES)
    return partial(launch, kernel, pieces, (torch.full((3 * LANES,), 0.5), steps))


@cache
def _fastest_kernel() -> tuple[Any, int]:
    def best_time(candidate: tuple[Any, int]) -> float:
        run = _multiply_adds(*candidate, 10**8)
        times = []
        for _ in range(10):
            started = time.perf_counter()
            run()
            times.append(time.perf_counter() - started)
        return min(times)

    return min([(_six_chains, 6), (_twelve_chains, 12)], key=best_time)


def at_peak(count: int) -> Run:
    """A contender that does `count` multiply-adds at the peak rate of all threads, and no more."""
    return _multiply_adds(*_fastest_kernel(), count)


def _side_work(graph: Segments, side: int) -> tuple[int, int]:
    """The distinct non-empty neighbourhoods of one side, and the edges that have to be added."""
    num_nodes = graph.layout.num_nodes
    by_segment = graph.neighbour[side].tensor_split(graph.ptr[side, 1:])[:-1]
    distinct = set()
    for segment, neighbours in enumerate(by_segment):
        if len(neighbours):
            slot = segment // num_nodes
            distinct.add((slot, tuple(neighbours.tolist())))
    additions = sum(len(neighbours) for _, neighbours in distinct)
    if graph.shared_ptr.numel():
        additions = min(additions, int(graph.shared_ptr[side, -1, -1]))
    return len(distinct), additions


def layer_work(graph: Segments, width: int) -> tuple[int, int]:
    """The multiply-adds for one sample, in the forward and in the backward pass.

    Each node has a product with the root's matrix, and each distinct neighbourhood one with its
    slot's. The backward pass has two for each: for the states, and for the weights.
    """
    num_nodes = graph.layout.num_nodes
    targets, forward_additions = _side_work(graph, 0)
    sources, backward_additions = _side_work(graph, 1)
    forward = (num_nodes + targets) * width**2 + forward_additions * width
    backward = 2 * (num_nodes + sources) * width**2 + backward_additions * width
    return forward, backward


def paper_model_work(graph: Segments, entries_per_row: float, width: int = 64) -> tuple[int, int]:
    """As `layer_work`, for the whole of the paper's model on a sparse row."""
    labels = graph.layout.num_nodes
    projection = int(entries_per_row * labels * width)  # its input needs no gradient
    block = labels * 8 * width**2 + 2 * labels**2 * width  # linear layers, and attention
    products = 2 * block + labels**2 * width  # with the readout
    layer_forward, layer_backward = layer_work(graph, width)
    forward = projection + products + 3 * layer_forward
    backward = projection + 2 * products + 3 * layer_backward
    return forward, backward
