"""Writing results: CSV files, and Markdown tables that can go straight into the docs."""

import argparse
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd
import torch

ROOT = Path(__file__).resolve().parent.parent
Rows = list[dict[str, Any]]


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), help="output folder")
    parser.add_argument("--docs", action="store_true", help="also update the tables in docs/")


def machine(device: torch.device) -> dict[str, str]:
    """The hardware and versions, as columns for a CSV."""
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        info = Path("/proc/cpuinfo")
        found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
        name = found[1] if found else platform.processor()
        name += f", {torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads"
    packages = ["torch", "torch-geometric", "triton" if device.type == "cuda" else "numba"]
    return {"device": name, "versions": ", ".join(f"{p} {metadata.version(p)}" for p in packages)}


def caption(frame: pd.DataFrame) -> str:
    """A line that names the hardware and versions of a CSV's rows."""
    return f"Measured on {frame['device'].iloc[0]}; {frame['versions'].iloc[0]}."


def markdown(frame: pd.DataFrame) -> str:
    """A frame of text as a Markdown table; the index is left out."""
    rows = [list(frame.columns), ["---"] * frame.shape[1], *frame.fillna("").to_numpy().tolist()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def save(name: str, records: Rows, args: argparse.Namespace) -> pd.DataFrame:
    """Write `name.csv`, and return its rows."""
    args.out.mkdir(parents=True, exist_ok=True)
    rows = pd.DataFrame(records)
    rows.to_csv(args.out / f"{name}.csv", index=False, float_format="%.4g")
    return rows


def publish(name: str, text: str, args: argparse.Namespace, show: bool = True) -> None:
    """Print a table and write it to `name.md`; with --docs, also between its marks in docs/."""
    if show:
        print(f"\n{name}\n\n{text}", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
    marks = re.compile(rf"(<!-- {re.escape(name)} -->\n).*?(<!-- end -->)", re.DOTALL)
    for page in (ROOT / "docs").glob("*.md") if args.docs else ():
        old = page.read_text(encoding="utf-8")
        if marks.search(old):
            page.write_text(marks.sub(lambda m: f"{m[1]}\n{text}\n\n{m[2]}", old), encoding="utf-8")
