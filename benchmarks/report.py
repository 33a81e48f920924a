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
        compiler = "triton"
    else:
        capability = torch.backends.cpu.get_cpu_capability()
        name = f"{_processor()}, {capability}, {torch.get_num_threads()} threads"
        compiler = "numba"
    packages = ["torch", "torch-geometric", compiler]
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages)
    return {"device": name, "versions": versions}


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    if info.exists():
        found = re.search(r"model name\s*: (.*)", info.read_text())
        if found:
            return found[1]
    return platform.processor()


def one_line(error: Exception) -> str:
    """An error, short enough for a table's cell."""
    return " ".join(f"{type(error).__name__} {error}".split())[:300]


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
    """Print a table and write it to a file; with --docs, also between its marks in docs/.

    The file is `name.md`, unless `args.report` names one that holds all tables.
    """
    if show:
        print(f"\n{name}\n\n{text}", flush=True)
    args.out.mkdir(parents=True, exist_ok=True)
    report = getattr(args, "report", None)
    if report is None:
        (args.out / f"{name}.md").write_text(text + "\n", encoding="utf-8")
    elif not _replace_table(report, name, text):
        with report.open("a", encoding="utf-8") as file:
            file.write(_marked(name, text) + "\n\n")
    if args.docs:
        for page in (ROOT / "docs").glob("*.md"):
            _replace_table(page, name, text)


def _marked(name: str, text: str) -> str:
    return f"<!-- {name} -->\n\n{text}\n\n<!-- end -->"


def _replace_table(page: Path, name: str, text: str) -> bool:
    """Put `text` between the page's marks for `name`, and say whether it has them."""
    marks = re.compile(rf"<!-- {re.escape(name)} -->\n.*?<!-- end -->", re.DOTALL)
    new, count = marks.subn(lambda _: _marked(name, text), page.read_text(encoding="utf-8"))
    if count:
        page.write_text(new, encoding="utf-8")
    return count > 0
