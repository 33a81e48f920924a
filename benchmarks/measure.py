"""Timing and memory of several contenders, side by side."""

import os
import statistics
import time
from collections.abc import Callable, Mapping

import torch

Run = Callable[[], object]

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler reports each start and stop
_CALLS_ON_CUDA = 10  # between two waits, whose own cost is about that of a small kernel


def seconds(run: Run, device: torch.device, calls: int = 1) -> float:
    """The wall time of one call, including the device's share."""
    wait = torch.cuda.synchronize if device.type == "cuda" else lambda: None
    wait()
    started = time.perf_counter()
    for _ in range(calls):
        run()
    wait()
    return (time.perf_counter() - started) / calls


def graphed(run: Run) -> Run:
    """`run` as a CUDA graph, which leaves out the host's time."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            run()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        run()
    return lambda inputs=run: graph.replay()  # which keeps alive the tensors that it reads


def race(
    runs: Mapping[str, Run], device: torch.device, budget: float, rounds: int = 5
) -> dict[str, tuple[float, float]]:
    """Each contender's median time and interquartile range, in seconds.

    They take turns, so that a drift in the machine's speed reaches all alike. Each gets about
    `budget` seconds, and at least three calls. The caller has warmed them up.
    """
    times: dict[str, list[float]] = {name: [] for name in runs}
    calls = _CALLS_ON_CUDA if device.type == "cuda" else 1
    for turn in range(rounds):
        for name, run in runs.items():
            if turn >= 3 and min(times[name]) > budget:
                continue
            stop = time.perf_counter() + budget / rounds
            times[name].append(seconds(run, device, calls))
            while time.perf_counter() < stop:
                times[name].append(seconds(run, device, calls))
    quartiles = {
        name: statistics.quantiles(found, method="inclusive") for name, found in times.items()
    }
    return {name: (q[1], q[2] - q[0]) for name, q in quartiles.items()}


def peak_bytes(run: Run, device: torch.device) -> int:
    """The most tensor memory that one call holds, beyond what was there before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        run()
        return torch.cuda.max_memory_allocated(device) - before
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    held = peak = 0
    for event in sorted(events, key=lambda e: e.start_ns()):
        held += event.nbytes()
        peak = max(peak, held)
    return peak
