"""A first short fit on Yeast, which compiles the CPU kernels, against the same with them cached."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import torch
from measure import seconds
from report import ROOT, add_output_options, caption, machine, publish, save

CPU = torch.device("cpu")
FIT = """
from torch_rgmp import RGMPClassifier, datasets
data = datasets.load_yeast(source="river").train
RGMPClassifier.paper(max_epochs=3, device="cpu", verbose=False).fit(data.X, data.y)
"""


def measure() -> dict[str, float]:
    """Two fits, each in a new process. The first finds numba's cache empty."""
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}
        fit = partial(subprocess.run, [sys.executable, "-c", FIT], env=env, cwd=ROOT, check=True)
        first = seconds(fit, CPU)
        cached = seconds(fit, CPU)
    return {"first_s": first, "cached_s": cached}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    add_output_options(parser)
    args = parser.parse_args(argv)
    records = [measure() | machine(CPU) for _ in range(args.repeats)]
    rows = save("startup-cpu", records, args)
    first = statistics.median(rows["first_s"])
    cached = statistics.median(rows["cached_s"])
    text = (
        f"Three epochs on Yeast, imports included, take {first:.1f} s the first time and "
        f"{cached:.1f} s after that: {first / cached:.1f} times as long."
    )
    publish("startup-cpu", f"{text}\n\n{caption(rows)}", args)


if __name__ == "__main__":
    main()
