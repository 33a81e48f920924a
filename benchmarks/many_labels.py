"""Thousands of labels, beside two label-tree tools. Finished runs are kept, and never run again.

Each run has a process and a thread of its own, and its times are CPU times.
"""

import argparse
import ast
import multiprocessing
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import torch
from catalogue import data, runs, tables
from catalogue.label_trees import TOOLS
from report import add_output_options, machine

_TUNING_LABELS = 1250
_SWITCH_LABELS = 300
_SCALES = [(100_000, 10_000), (300_000, 30_000), (1_000_000, 100_000)]
_SCALE_TEST_ROWS = 5000


def _catalogue(name: str) -> data.Catalogue:
    """`finna`; `finna-LABELS` for a part of it; or `generated-ROWS-LABELS`."""
    kind, *sizes = name.split("-")
    if kind == "generated":
        num_rows, num_labels = map(int, sizes)
        return data.generated(num_rows, num_labels, _SCALE_TEST_ROWS)
    if sizes:
        return data.finna().part(int(sizes[0]))
    return data.finna()


def _on_catalogue(name: str, run: Callable[..., list[runs.Record]]) -> list[runs.Record]:
    hardware = machine(torch.device("cpu"))
    return [{"data": name, **record, **hardware} for record in run(_catalogue(name))]


class Results:
    """The CSV of finished runs."""

    def __init__(self, args: argparse.Namespace) -> None:
        args.out.mkdir(parents=True, exist_ok=True)
        self.path = args.out / "many-labels.csv"

    def frame(self) -> pd.DataFrame:
        if not self.path.exists():
            return pd.DataFrame(columns=["data", "model", "settings"])
        return pd.read_csv(self.path, dtype={"settings": str}).fillna({"settings": ""})

    def add(self, name: str, model: str, settings: Any, run: Callable[..., Any]) -> None:
        """Do `run` on the catalogue `name`, unless it is done."""
        done = self.frame().set_index(["data", "model", "settings"]).index
        if (name, model, str(settings or "")) in done:
            return
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            records = pool.apply(_on_catalogue, (name, run))
        print(*records, sep="\n", flush=True)
        frame = pd.DataFrame([*self.frame().to_dict("records"), *records])
        frame.to_csv(self.path, index=False, float_format="%.6g")

    def add_label_tree(
        self, name: str, tool: str, settings: dict[str, Any], refine: bool = False
    ) -> None:
        run = partial(runs.run_label_tree, tool=tool, settings=settings, refine=refine)
        self.add(name, tool, settings, run)

    def add_classifier(self, name: str, recipe: str = "auto", ablate: bool = False) -> None:
        run = partial(runs.run_classifier, recipe=recipe, ablate=ablate)
        self.add(name, "RGMPClassifier", "" if recipe == "auto" else recipe, run)


def _tuned(results: Results, tool: str) -> dict[str, Any]:
    """The tool's best settings on held-out training rows of some of the subjects."""
    name = f"finna-{_TUNING_LABELS}"
    for settings in TOOLS[tool].grid:
        results.add_label_tree(name, tool, settings)
    frame = results.frame()
    tried = frame[(frame["data"] == name) & (frame["model"] == tool)]
    best = tried.loc[(tried["p_at_1"] + tried["p_at_5"]).idxmax(), "settings"]
    return ast.literal_eval(best or "{}")


def _run_part(results: Results, part: str) -> None:
    if part == "finna":
        results.add_classifier("finna", ablate=True)
    elif part == "napkinXC":
        results.add_label_tree("finna", part, {})
    elif part.startswith("tuned-"):
        tool = part.removeprefix("tuned-")
        results.add_label_tree("finna", tool, _tuned(results, tool), refine=tool == "napkinXC")
    elif part == "switch":
        for recipe in ("default", "shortlist"):
            results.add_classifier(f"finna-{_SWITCH_LABELS}", recipe)
    else:
        for num_rows, num_labels in _SCALES:
            results.add_classifier(f"generated-{num_rows}-{num_labels}")


def main(argv: list[str] | None = None) -> None:
    parts = ["finna", "napkinXC", *(f"tuned-{tool}" for tool in TOOLS), "switch", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--parts",
        nargs="*",
        choices=parts,
        default=parts,
        help="what to run; with none, only the tables are written",
    )
    add_output_options(parser)
    args = parser.parse_args(argv)

    for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        os.environ[variable] = "1"  # for the processes to come
    results = Results(args)
    for part in args.parts:
        _run_part(results, part)
    tables.write(results.frame(), args)


if __name__ == "__main__":
    main()
