"""Timing and memory of several contenders, side by side."""

import os
import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

Run = Callable[[], object]

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports each start and stop
_CALLS_ON_CUDA = 10  # between two waits, whose own cost is about that of a small kernel
_LEAST_TURNS = 3
_MOST_TURNS = 200
_QUICK_SECONDS = 0.1


class Timing(NamedTuple):
    """The time of one call, in seconds."""

    median: float
    interquartile_range: float


def seconds(run: Run, device: torch.device, calls: int = 1) -> float:
    """The wall time of one call, including the device's share."""
    _wait_for(device)
    started = time.perf_counter()
    for _ in range(calls):
        run()
    _wait_for(device)
    return (time.perf_counter() - started) / calls


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize()


def graphed(run: Run) -> Run:
    """`run` as a CUDA graph, which leaves out the host's time."""
    stream = torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        run()

    def replay(keep_alive: Run = run) -> None:  # `run` holds the tensors that the graph reads
        graph.replay()

    return replay


def race(runs: Mapping[str, Run], device: torch.device, budget: float) -> dict[str, Timing]:
    """Time each contender for about `budget` seconds. The caller has warmed them up.

    A shared machine changes speed within a second. So the contenders take many short turns, in a
    new order each round, and a slow one takes its few turns evenly spread over the race.
    """
    calls = _CALLS_ON_CUDA if device.type == "cuda" else 1
    call_seconds = {name: seconds(run, device, calls) * calls for name, run in runs.items()}
    turns = []
    shuffle = random.Random(0)
    for name, duration in call_seconds.items():
        count = min(max(round(budget / duration), _LEAST_TURNS), _MOST_TURNS)
        turns += [((turn + shuffle.random()) / count, name) for turn in range(count)]

    times: dict[str, list[float]] = {name: [] for name in runs}
    for _, name in sorted(turns):
        if call_seconds[name] < _QUICK_SECONDS:
            runs[name]()  # the contender before it has left the caches and the allocator cold
        times[name].append(seconds(runs[name], device, calls))
    return {name: _timing(found) for name, found in times.items()}


def _timing(times: list[float]) -> Timing:
    lower, median, upper = statistics.quantiles(times, method="inclusive")
    return Timing(median, upper - lower)


def peak_bytes(run: Run, device: torch.device) -> int:
    """The most tensor memory that one call holds, beyond what was there before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    held = 0
    peak = 0
    for event in sorted(events, key=lambda event: event.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak
