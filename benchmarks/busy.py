"""A short default fit on a quiet machine and beside busy processes, on one thread and on all."""

import argparse
import contextlib
import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import pandas as pd
import torch
from measure import seconds
from report import Rows, add_output_options, caption, machine, markdown, publish, save
from threadpoolctl import threadpool_limits

from torch_rgmp import RGMPClassifier, datasets
from torch_rgmp.training import threads

CPU = torch.device("cpu")
ONE = "one thread"
ALL = "all threads"
SPINNING = "all threads, always spinning"


@contextlib.contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
    torch.set_num_threads(before)


def fit_seconds(data: Any, way: str, epochs: int) -> float:
    contexts = {
        ONE: one_thread(),
        ALL: contextlib.nullcontext(),
        SPINNING: threads._watching,  # while this lock is held, a fit starts no watcher
    }
    classifier = RGMPClassifier(max_epochs=epochs, random_state=0, device="cpu", verbose=False)
    with contexts[way]:
        return seconds(partial(classifier.fit, data.X, data.y), CPU)


def measure(name: str, args: argparse.Namespace) -> Rows:
    data = datasets.load_dataset(name).full_train
    fit_seconds(data, ALL, epochs=1)  # which compiles the kernels
    rows = []
    for others in sorted({0, args.others}):
        ways = [ONE, ALL]
        if not others or args.spin_when_busy:
            ways.append(SPINNING)
        times: dict[str, list[float]] = {way: [] for way in ways}
        with busy_processes(others):
            for _ in range(args.turns):
                for way in ways:
                    times[way].append(fit_seconds(data, way, args.epochs))
        for way in ways:
            case = {"data": name, "busy_processes": others, "way": way}
            rows.append({**case, "seconds": statistics.median(times[way]), **machine(CPU)})
    return rows


def table(rows: pd.DataFrame) -> str:
    lines = []
    for (name, others), case in rows.groupby(["data", "busy_processes"], sort=False):
        times = case.set_index("way")["seconds"]
        cells = {way: f"{time:.1f} s ({time / times[ONE]:.2f}x)" for way, time in times.items()}
        lines.append({"data": name, "busy processes": others, **cells})
    return f"{markdown(pd.DataFrame(lines))}\n\n{caption(rows)}"


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["yeast"], help="names of data sets")
    parser.add_argument("--epochs", type=int, default=4, help="of each stage")
    parser.add_argument("--others", type=int, default=os.cpu_count() // 2, help="busy processes")
    parser.add_argument("--turns", type=int, default=3, help="of which the median counts")
    parser.add_argument("--spin-when-busy", action="store_true", help="which may take very long")
    add_output_options(parser)
    args = parser.parse_args(argv)
    records = []
    for name in args.data:
        records += measure(name, args)
    publish("busy-cpu", table(save("busy-cpu", records, args)), args)


if __name__ == "__main__":
    main()
