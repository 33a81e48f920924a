"""Staying quick when other programs want the cores too.

torch's threads spin while they wait for each other. On a quiet machine that saves waking them. On
a busy one, a thread spins on the very core that its partner needs, and a fit took seven times as
long as on one thread.

Using fewer threads would change the rounding of sums, and so make a fit depend on the machine's
load. OpenMP's wait policy cannot be set once torch has loaded. But OpenMP stops spinning whenever
it has more threads than there are cores, even if they are asleep. So while the machine is crowded,
we keep such sleepers. No setting changes, and neither does any result.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import psutil
import torch

_SECONDS_PER_LOOK = 0.2  # the system counts time in hundredths of a second
_CORES_SHORT = 0.2  # of those that our threads need, from which the machine is crowded
_PARALLEL_ELEMENTS = 1 << 16  # torch starts its threads for a tensor of this size

_watching = threading.Lock()  # one watcher serves the whole process


class _Usage(NamedTuple):
    """Three clocks, in seconds."""

    wall: float
    idle: float  # summed over the cores that this process may use
    ours: float  # summed over this process's threads


def _usable_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(psutil.cpu_count()))


def _usage() -> _Usage:
    cores = _usable_cores()
    times = psutil.cpu_times(percpu=True)
    if max(cores) < len(times):  # a container may list only its cores, under other numbers
        times = [times[core] for core in cores]
    idle = sum(core.idle + getattr(core, "iowait", 0) for core in times)
    return _Usage(time.monotonic(), idle, time.process_time())


def _cores_left_to_us(before: _Usage, after: _Usage) -> float:
    """How many cores were ours or idle between two looks."""
    seconds = (after.idle - before.idle) + (after.ours - before.ours)
    return seconds / (after.wall - before.wall)


@contextmanager
def _sleepers(threads: int) -> Iterator[None]:
    """Keep enough further teams of OpenMP threads asleep to outnumber the cores."""
    done = threading.Event()

    def start_a_team_and_sleep() -> None:
        torch.ones(_PARALLEL_ELEMENTS, device="cpu")  # a team lives as long as its first thread
        done.wait()

    spare_cores = max(0, len(_usable_cores()) - threads)
    teams = spare_cores // (threads - 1) + 1
    leaders = [threading.Thread(target=start_a_team_and_sleep, daemon=True) for _ in range(teams)]
    for leader in leaders:
        leader.start()
    try:
        yield
    finally:
        done.set()
        for leader in leaders:
            leader.join()


def _watch(threads: int, done: threading.Event) -> None:
    """Until `done`, keep sleepers whenever fewer cores are left than there are `threads`."""
    before = _usage()
    was_crowded = False
    with ExitStack() as sleepers:
        while not done.wait(_SECONDS_PER_LOOK):
            after = _usage()
            crowded = _cores_left_to_us(before, after) < threads - _CORES_SHORT
            if crowded and not was_crowded:
                sleepers.enter_context(_sleepers(threads))
            if not crowded:
                sleepers.close()
            before = after
            was_crowded = crowded


@contextmanager
def sharing_cores() -> Iterator[None]:
    """Within this, torch's threads give way to other programs. It also serves as a decorator."""
    threads = torch.get_num_threads()
    if threads == 1 or not _watching.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, done), daemon=True)
    try:
        watcher.start()
        yield
    finally:
        done.set()
        _watching.release()
        watcher.join()
