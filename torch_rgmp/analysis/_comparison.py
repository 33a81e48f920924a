"""The result of `compare`, and its report."""

from dataclasses import dataclass

import pandas as pd

Estimates = dict[str, dict[str, dict[str, float]]]

_TITLES = {
    "linear": "linear",
    "no_graph": "no graph",
    "graph": "with graph",
    "graph_minus_no_graph": "gain over no graph",
    "graph_minus_linear": "gain over linear",
}
# What a gain says if it is above 0, below 0, and not clearly either.
_FINDINGS = {
    "graph_minus_no_graph": (
        "The graph helps",
        "The graph hurts",
        "The graph makes no clear difference",
    ),
    "graph_minus_linear": (
        "The model beats the linear baseline",
        "The linear baseline is better, and simpler",
        "The model is not clearly better than the linear baseline, which is simpler",
    ),
}


@dataclass(frozen=True)
class Comparison:
    """Cross-validated scores with 95% intervals. Printing it gives the report of `rgmp compare`.

    Attributes:
        rows: How many rows were tested, each once.
        folds: The number of folds.
        metric: The estimator's metric, which the verdict is about.
        scores: By model (`linear`, `no_graph`, `graph`) and metric: `value`, `low` and `high`.
        gains: Likewise, for the paired differences `graph_minus_no_graph` and `graph_minus_linear`.
    """

    rows: int
    folds: int
    metric: str
    scores: Estimates
    gains: Estimates

    @property
    def verdict(self) -> str:
        """A line on whether the graph pays, and one on whether the model does."""
        lines = []
        for name, (better, worse, unclear) in _FINDINGS.items():
            gain = self.gains[name][self.metric]
            if gain["low"] > 0:
                finding = better
            elif gain["high"] < 0:
                finding = worse
            else:
                finding = unclear
            lines.append(f"{finding}: {self.metric} {_shown(gain, '+')}.")
        return "\n".join(lines)

    def __str__(self) -> str:
        head = f"{self.rows:,} rows, {self.folds} folds, 95% intervals"
        return "\n\n".join([head, _table(self.scores, ""), _table(self.gains, "+"), self.verdict])


def _shown(estimate: dict[str, float], sign: str) -> str:
    return "{value:{0}.4f} [{low:{0}.4f}, {high:{0}.4f}]".format(sign, **estimate)


def _table(estimates: Estimates, sign: str) -> str:
    table = pd.DataFrame(estimates).map(_shown, sign=sign)
    return table.rename(columns=_TITLES).rename_axis(columns="metric").to_string()
