"""The CUDA tests and the speed benchmarks, from a bare checkout, within a time limit.

It needs no data, no network and no installation. The most important cases come first, and each
result is written as it comes. A case that fails, crashes or hangs is reported, and the rest go on.
It writes seven files: the tests' log, one report with all tables, their four CSV files and a plot.
"""

import argparse
import contextlib
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

STARTED = time.monotonic()
ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(1, str(ROOT))

import crossing
import epoch
import ldm
import pandas as pd
import psutil
import torch
from report import Rows, add_output_options, markdown, one_line, publish

TESTS = ["tests/cuda", "tests/ops", "tests/nn", "tests/training"]
CUDA_TESTS = "cuda and not simulated and not launch_path"
# Shares of the time limit, so that a part that hangs leaves time over.
TESTS_SHARE = 0.4
CASE_SHARE = 0.3


class Case(NamedTuple):
    title: str
    measure: Callable[[], Rows]  # runs in another process
    write: Callable[[Rows, argparse.Namespace], None]  # gets the rows of all its cases so far
    compiles: bool = False


def cases(args: argparse.Namespace) -> list[Case]:
    options = ["--device", str(args.device)]
    if args.quick:
        options += ["--quick", "--no-compile"]
    layer_args = ldm.parse(options)
    epoch_args = epoch.parse(options)

    layer = []
    for case in ldm.cases(layer_args):
        measure = partial(ldm.measure, case, layer_args)
        compiles = case.part == "targets"
        layer.append(Case(f"layer: {case.title}", measure, ldm.write, compiles))
    epochs = []
    for name in epoch.contenders(epoch_args):
        measure = partial(epoch.measure, "synthetic", [name], epoch_args)
        epochs.append(Case(f"epoch: {name}", measure, epoch.write, compiles=True))
    kernels = Case("where the kernels cross", partial(crossing.measure, layer_args), crossing.write)
    return [*layer[:2], *epochs, kernels, *layer[2:]]


def processes(count: int) -> ProcessPoolExecutor:
    return ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), initializer=_set_up)


def _set_up() -> None:
    from torch._inductor import config

    config.autotune_local_cache = False  # choices made while the tests share the GPU must not last


def stop(pool: ProcessPoolExecutor) -> None:
    """End a pool and any other child, whatever they are doing."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "resource_tracker" not in " ".join(child.cmdline()):
                child.kill()
    pool.shutdown(cancel_futures=True)


def run_tests(todo: list[Case], args: argparse.Namespace) -> str:
    """Run the tests, and meanwhile fill the compilers' caches for the cases, on idle cores."""
    command = [sys.executable, "-m", "pytest", "-v", "--tb=short", "-p", "no:cacheprovider", *TESTS]
    if args.quick:
        command += ["-k", "worked_example"]
    else:
        command += ["-n", "auto", "--maxprocesses", "8", "-k", CUDA_TESTS]
    half_the_cores = max(1, (os.cpu_count() or 2) // 2)
    pool = processes(half_the_cores)
    warming = []
    if args.device.type == "cuda":
        warming = [pool.submit(case.measure) for case in todo if case.compiles]

    log = args.out / "tests.log"
    limit = TESTS_SHARE * args.seconds
    started = time.monotonic()
    try:
        with log.open("w") as file:
            done = subprocess.run(command, cwd=ROOT, stdout=file, stderr=file, timeout=limit)
        wait(warming, max(0, started + limit - time.monotonic()))
    except subprocess.TimeoutExpired:
        return f"FAILED: not done in {limit:.0f} s; see {log.name}"
    finally:
        stop(pool)
    last = log.read_text().splitlines()[-1].strip("= ")
    if done.returncode:
        return f"FAILED: {last}; see {log.name}"
    return f"ok: {last}"


def run(todo: list[Case], args: argparse.Namespace, outcomes: dict[str, str]) -> None:
    """Run the cases in turn. A fault may leave CUDA unusable, so a new process goes on."""
    rows: dict[Any, Rows] = {}
    pool = processes(1)
    for case in todo:
        seconds_left = args.started + args.seconds - time.monotonic()
        limit = min(CASE_SHARE * args.seconds, seconds_left)
        if limit <= 0:
            note(case.title, "NOT RUN: no time left", outcomes, args)
            continue
        try:
            found = pool.submit(case.measure).result(limit)
            rows.setdefault(case.write, []).extend(found)
            case.write(rows[case.write], args)
            errors = [f"{row['name']}: {row['error']}" for row in found if row.get("error")]
        except Exception as error:
            errors = [one_line(error)]
        outcome = "ok"
        if errors:
            outcome = f"FAILED: {'; '.join(errors)}"
            stop(pool)
            pool = processes(1)
        note(case.title, outcome, outcomes, args)
    stop(pool)


def note(title: str, outcome: str, outcomes: dict[str, str], args: argparse.Namespace) -> None:
    outcomes[title] = outcome
    print(f"[{time.monotonic() - args.started:3.0f} s] {title}: {outcome}", flush=True)
    table = pd.DataFrame(outcomes.items(), columns=["case", "outcome"])
    publish(f"report-{args.device.type}", markdown(table), args, show=False)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--seconds", type=float, default=460, help="the time limit")
    add_output_options(parser)
    args = parser.parse_args(argv, argparse.Namespace(started=STARTED))
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; pass --device cpu to exercise this command")
    if args.device.type != "cuda":
        os.environ["TRITON_INTERPRET"] = "1"
    args.out.mkdir(parents=True, exist_ok=True)
    args.report = args.out / f"report-{args.device.type}.md"
    args.report.write_text("", encoding="utf-8")

    todo = cases(args)
    outcomes: dict[str, str] = {}
    note("tests", run_tests(todo, args), outcomes, args)
    run(todo, args, outcomes)
    print(args.report.read_text(encoding="utf-8"))
    missed = [title for title, outcome in outcomes.items() if not outcome.startswith("ok")]
    if missed:
        print(f"Failed or not run: {', '.join(missed)}")
        return 1
    print("Every case ran.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
