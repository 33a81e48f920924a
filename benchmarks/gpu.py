"""The CUDA tests and both speed benchmarks, in one command. Needs no data files and no network."""

import argparse
import subprocess
import sys

import epoch
import ldm
import torch
from report import ROOT, add_output_options


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    add_output_options(parser)
    args = parser.parse_args(argv)
    if args.device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; pass --device cpu to exercise this command")

    # Most of the tests' time goes to compiling kernels, which spreads well over processes.
    chosen = ["-n", "auto", "--maxprocesses", "8", "-k", "(cuda or triton) and not sm_80", "tests"]
    if args.quick:
        chosen = ["tests/ops/test_backends.py::test_reference_on_a_worked_example"]
    if subprocess.run([sys.executable, "-m", "pytest", "-q", *chosen], cwd=ROOT).returncode:
        sys.exit("the tests failed, so nothing was timed")
    options = ["--device", str(args.device), "--out", str(args.out), *["--docs"] * args.docs]
    options += ["--quick", "--no-compile"] * args.quick
    ldm.main(options)
    epoch.main(options)


if __name__ == "__main__":
    main()
