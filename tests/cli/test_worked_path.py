"""The commands of docs/spreadsheet.md run on the real data, and print what the page shows."""

import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from tests.support import ROOT
from torch_rgmp.io import write_table

PAGE = (ROOT / "docs" / "spreadsheet.md").read_text("utf-8")
DECIMAL = re.compile(r"[-+]?\d+\.\d+")


def is_alike(printed, shown):
    """The same words, and nearly the same figures: training rounds in each processor's own way."""
    if DECIMAL.sub("#", printed).split() != DECIMAL.sub("#", shown).split():
        return False
    figures = [list(map(float, DECIMAL.findall(line))) for line in (printed, shown)]
    return figures[0] == pytest.approx(figures[1], abs=0.02)


def accept_the_pages_lines():
    accepted = re.findall(r"^\| (\d+) \| (\w+) \| (\w+) \| x \|$", PAGE, re.M)
    sheet = pd.read_excel("suspects.xlsx", dtype=str)
    lines = zip(sheet["id"], sheet["label"], sheet["issue"], strict=True)
    sheet["accept"] = ["x" if line in accepted else None for line in lines]
    write_table("suspects.xlsx", sheet)


def test_the_page(rgmp, real_data):
    Path("banking").symlink_to(real_data / "banking")
    exec(re.search(r"```py\n(.*?)```", PAGE, re.S)[1], {})
    sessions = re.findall(r"```console\n\$ rgmp (.*?)```", PAGE, re.S)
    assert len(sessions) == 6
    for session in sessions:
        command, *shown = session.replace("\\\n", "").splitlines()
        result = rgmp(*shlex.split(command))
        assert result.status == 0, result.err
        printed = iter((result.err + result.out).splitlines())
        for line in shown:
            assert line == "..." or any(is_alike(found, line) for found in printed), (line, result)
        if command.startswith("audit"):
            accept_the_pages_lines()
