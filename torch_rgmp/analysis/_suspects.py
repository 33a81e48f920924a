"""What both kinds of audit share: how suspect a cell is, and the words for why."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

#: The share of true tags that is assumed to be left out.
MISSING = 0.1
#: The share of given tags that is assumed to be wrong.
WRONG = 0.05
#: A tag is named if it makes a label 1.5 times as likely, or less.
TELLING_LIFT = 0.4
#: At the label's own rate, added to the rows that have a tag.
PRIOR_ROWS = 2
_NAMED = 3  # tags for a label, and as many against it


def suspicion(y: Tensor, logits: Tensor, rate: float) -> Tensor:
    """The log odds that each cell is a mistake; NaN where it is missing.

    `rate` is the share of all cells that are present. The assumed shares of mistakes only put the
    two kinds in one order; they leave each kind's as it is.
    """
    slips = np.log(max(WRONG * rate, 1e-9))
    odds = torch.where(y == 1, slips - logits, logits + np.log(MISSING))
    return odds.masked_fill(y.isnan(), torch.nan)


def most_suspect(
    odds: np.ndarray, y: np.ndarray, rows: np.ndarray, labels: np.ndarray, limit: int | None
) -> pd.DataFrame:
    """The `row`, `label`, `is_present` and `odds` of the cells with the highest `odds [n, K]`."""
    num_observed = np.count_nonzero(~np.isnan(y))
    order = np.argsort(-odds, axis=None, kind="stable")[:num_observed]  # NaN comes last
    cells = np.unravel_index(order[:limit], odds.shape)
    columns = {
        "row": rows[cells[0]],
        "label": np.broadcast_to(labels, odds.shape)[cells],
        "is_present": y[cells].astype(int),
        "odds": odds[cells].astype(float),
    }
    return pd.DataFrame(columns)


def most_suspect_of(found: list[pd.DataFrame], limit: int | None) -> pd.DataFrame:
    """Several results of `most_suspect`, as one."""
    return pd.concat(found).sort_values("odds", ascending=False, kind="stable").iloc[:limit]


class Clue(NamedTuple):
    """That a row has, or lacks, a `tag`, which speaks for or against some label."""

    tag: int
    is_present: int
    speaks_for: bool
    text: str


def in_words(clues: list[Clue]) -> str:
    """The first few clues of each direction, as the column `because` shows them."""
    parts = []
    for title, speaks_for in (("for", True), ("against", False)):
        texts = [clue.text for clue in clues if clue.speaks_for == speaks_for]
        if texts:
            parts.append(f"{title}: {', '.join(texts[:_NAMED])}")
    return "; ".join(parts) or "the row's features"
