"""The result of `compare_models`, and its report."""

from dataclasses import dataclass

import pandas as pd

from torch_rgmp._utils.messages import listing, printable
from torch_rgmp.analysis._intervals import Estimates
from torch_rgmp.analysis._report import Findings, table

_LISTED_TAGS = 5
_TITLES = {"new_minus_old": "gain", "on_shared_tags": "gain on the tags that both know"}
_FINDINGS = Findings(
    better="The new model is better",
    worse="The new model is worse",
    unclear="Neither model is clearly better",
)


@dataclass(frozen=True, eq=False)
class ModelComparison:
    """Two models on the same rows. Printing it gives the report of `rgmp evaluate --against`.

    Attributes:
        rows: How many rows were tested.
        metric: The metric that the verdict is about, and that `per_label` was decided for.
        scores: By model (`old`, `new`) and metric: `value`, and the `low` and `high` ends of its
            95% interval.
        gains: Likewise for the paired difference `new_minus_old`; and for `on_shared_tags`, the
            same on only the tags that both models know, if those are not all.
        per_label: For each tag that counts: its `support`, `old_f1`, `new_f1`, and how many
            `fewer_mistakes` the new model makes, by which the table is sorted.
        only_new: The tags that only the new model knows.
        only_old: Those that only the old one knows.
        unseen_tags: The rows' tags that neither knows.
    """

    rows: int
    metric: str
    scores: Estimates
    gains: Estimates
    per_label: pd.DataFrame
    only_new: list[str]
    only_old: list[str]
    unseen_tags: list[str]

    @property
    def gained(self) -> pd.DataFrame:
        """The rows of `per_label` for the five tags that both know, and that gained most."""
        shared = self._shared()
        return shared[shared["fewer_mistakes"] > 0].head(_LISTED_TAGS)

    @property
    def lost(self) -> pd.DataFrame:
        """Likewise for those that lost most, the worst first."""
        shared = self._shared()[::-1]
        return shared[shared["fewer_mistakes"] < 0].head(_LISTED_TAGS)

    @property
    def verdict(self) -> str:
        """A line on whether the new model is better."""
        return _FINDINGS.about(self.gains["new_minus_old"][self.metric], self.metric)

    def _shared(self) -> pd.DataFrame:
        return self.per_label.drop([*self.only_new, *self.only_old], errors="ignore")

    def __str__(self) -> str:
        parts = [
            f"{self.rows:,} rows, 95% intervals",
            table(self.scores, _TITLES),
            table(self.gains, _TITLES, signed=True),
        ]
        for title, tags in {"gained most": self.gained, "lost most": self.lost}.items():
            if not tags.empty:
                tags = tags.rename(index=printable).rename_axis(index=None, columns=title)
                parts.append(tags.to_string(float_format="{:.4f}".format))
        unshared = {
            "Only the new model knows": self.only_new,
            "Only the old model knows": self.only_old,
            "Neither model knows": self.unseen_tags,
        }
        lines = [f"{title} {listing(tags)}." for title, tags in unshared.items() if tags]
        return "\n\n".join([*parts, "\n".join([*lines, self.verdict])])
