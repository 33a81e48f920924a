"""The result of `compare`, and its report."""

from dataclasses import dataclass

from torch_rgmp.analysis._intervals import Estimates
from torch_rgmp.analysis._report import Findings, table

_TITLES = {
    "linear": "linear",
    "no_graph": "no graph",
    "graph": "with graph",
    "graph_minus_no_graph": "gain over no graph",
    "graph_minus_linear": "gain over linear",
}
_FINDINGS = {
    "graph_minus_no_graph": Findings(
        better="The graph helps",
        worse="The graph hurts",
        unclear="The graph makes no clear difference",
    ),
    "graph_minus_linear": Findings(
        better="The model beats the linear baseline",
        worse="The linear baseline is better, and simpler",
        unclear="The model is not clearly better than the linear baseline, which is simpler",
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
        return "\n".join(
            findings.about(self.gains[name][self.metric], self.metric)
            for name, findings in _FINDINGS.items()
        )

    def __str__(self) -> str:
        parts = [
            f"{self.rows:,} rows, {self.folds} folds, 95% intervals",
            table(self.scores, _TITLES),
            table(self.gains, _TITLES, signed=True),
            self.verdict,
        ]
        return "\n\n".join(parts)
