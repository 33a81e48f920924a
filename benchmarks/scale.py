"""Time and peak memory as labels and rows grow. Each case runs in a process of its own."""

import argparse
import multiprocessing
import resource
import sys
import time
from typing import Any

import numpy as np
import pandas as pd
import torch
from report import add_output_options, caption, machine, markdown, publish
from scipy import sparse

from torch_rgmp import LabelGraph, RGMPClassifier

WORDS = 5000


def _indicator(columns: np.ndarray, width: int) -> sparse.csr_array:
    rows = np.arange(len(columns)).repeat(columns.shape[1])
    ones = np.ones(columns.size, np.float32)
    return sparse.csr_array((ones, (rows, columns.ravel())), (len(columns), width)).sign()


def make_labels(rows: int, labels: int) -> np.ndarray:
    """Five labels a row, near one another; low indices are far more common."""
    rng = np.random.default_rng(0)
    return (labels * rng.random((rows, 1)) ** 2 + rng.integers(0, 20, (rows, 5))).astype(
        int
    ) % labels


def run_case(task: str, rows: int, labels: int) -> dict[str, Any]:
    tags, extra = make_labels(rows, labels), {}
    y = _indicator(tags, labels)
    if task == "graph":
        started = time.perf_counter()
        extra["edges"] = LabelGraph.from_labels(y, top_k=16).num_edges
        seconds = time.perf_counter() - started
    else:
        cues = np.random.default_rng(1).integers(0, WORDS, (labels, 4))
        X = _indicator(cues[tags].reshape(rows, -1), WORDS)
        classifier = RGMPClassifier(
            store_rows=True, max_epochs=1, random_state=0, verbose=False, device="cpu"
        )
        started = time.perf_counter()
        extra["edges"] = classifier.fit(X, y).graph_.num_edges
        seconds = time.perf_counter() - started
        classifier.predict_top_k(X[:256], 5)
        extra["top_k_rows_per_s"] = 256 / (time.perf_counter() - started - seconds)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    case = {"task": task, "labels": labels, "rows": rows}
    return case | {"seconds": seconds, "peak_gib": peak / 2**30} | extra


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    add_output_options(parser)
    args = parser.parse_args(argv)

    cases = [("graph", 500_000, 30_000)]
    cases += [("fit", rows, labels) for labels in (1000, 10_000) for rows in (2000, 20_000)]
    if args.quick:
        records = [run_case("graph", 500, 300), run_case("fit", 60, 40)]
    else:
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            records = pool.starmap(run_case, cases, chunksize=1)
    rows = pd.DataFrame(records).assign(**machine(torch.device("cpu")))
    titles = {"graph": "`from_labels(top_k=16)`", "fit": "`RGMPClassifier(max_epochs=1).fit`"}
    columns = {
        "call": rows["task"].map(titles),
        **{name: rows[name].map("{:,}".format) for name in ("labels", "rows", "edges")},
        "time": rows["seconds"].map("{:.0f} s".format),
        "peak memory of the process": rows["peak_gib"].map("{:.2f} GiB".format),
        "top-5 rows/s": rows["top_k_rows_per_s"].map("{:,.0f}".format, na_action="ignore"),
    }
    publish("scale", f"{markdown(pd.DataFrame(columns))}\n\n{caption(rows)}", args)
    rows.to_csv(args.out / "scale.csv", index=False, float_format="%.4g")


if __name__ == "__main__":
    main()
