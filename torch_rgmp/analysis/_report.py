"""Estimates as text, for the reports of `compare` and `compare_models`."""

from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from torch_rgmp.analysis._intervals import Estimate, Estimates


class Findings(NamedTuple):
    """What a gain says if its interval is above 0, below 0, or holds 0."""

    better: str
    worse: str
    unclear: str

    def about(self, gain: Estimate, metric: str) -> str:
        """The one that holds, as a sentence with the gain."""
        if gain["low"] > 0:
            finding = self.better
        elif gain["high"] < 0:
            finding = self.worse
        else:
            finding = self.unclear
        return f"{finding}: {metric} {_shown(gain, '+')}."


def table(estimates: Estimates, titles: Mapping[str, str], *, signed: bool = False) -> str:
    """A row for each metric, and a column for each model or gain."""
    cells = pd.DataFrame(estimates).map(_shown, sign="+" if signed else "")
    return cells.rename(columns=titles).rename_axis(columns="metric").to_string()


def _shown(estimate: Estimate, sign: str) -> str:
    value, low, high = (f"{estimate[part]:{sign}.4f}" for part in ("value", "low", "high"))
    return f"{value} [{low}, {high}]"
