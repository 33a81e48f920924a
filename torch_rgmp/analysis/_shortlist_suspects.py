"""The audit of many labels: every given tag, and the absent labels on each row's shortlist."""

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.sparse_rows import to_lists, values_at, values_in
from torch_rgmp.analysis._suspects import (
    PRIOR_ROWS,
    TELLING_LIFT,
    Clue,
    in_words,
    most_suspect,
    most_suspect_of,
    suspicion,
)
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.recipes import ShortlistRecipe
from torch_rgmp.estimators.shortlist import Shortlister, ShortlistHead

_FOLDS = 5
_TEACHING_ROWS = 30_000
_FINDERS_TIME = 0.6  # of `max_time`, for all folds together
_BATCH_ROWS = 256


def shortlist_suspects(job: Job, limit: int | None) -> pd.DataFrame:
    """The `limit` most suspect cells, with the columns of `most_suspect` and their reasons."""
    recipe = ShortlistRecipe()
    training = job.data.training.shuffled(job.config.seed)
    fold_of_row = training.group_numbers() % _FOLDS
    seconds = job.seconds_left(_FINDERS_TIME / _FOLDS)
    folds = [
        recipe.fit_fold(job, number, training.rows[fold_of_row == number], seconds)
        for number in np.unique(fold_of_row).tolist()
    ]
    # The head's few weights are shared by millions of cells, so it cannot recall any one of them.
    teaching = [fold._replace(rows=fold.rows[: _TEACHING_ROWS // _FOLDS]) for fold in folds]
    head, _ = recipe.fit_head(job, teaching)

    present, _ = split_missing(training.y)
    rate = present[training.rows].mean()
    found = []
    for number, fold in enumerate(folds):
        job.report(f"weighing the tags of fold {number + 1} of {len(folds)}")
        shortlister = Shortlister(fold.finder, fold.graph)
        twin = head.on_graph(fold.graph).eval()
        for first in range(0, len(fold.rows), _BATCH_ROWS):
            rows = fold.rows[first : first + _BATCH_ROWS]
            labels, logits = _cell_logits(shortlister, twin, training.X[rows], present[rows])
            y = np.where(labels < 0, np.nan, values_at(training.y[rows], labels))
            odds = suspicion(torch.from_numpy(y), logits, rate).numpy()
            found.append(most_suspect(odds, y, rows, labels, limit))
        found = [most_suspect_of(found, limit)]
    cells = found[0]
    return cells.assign(because=_reasons(cells, present, training.rows, job.data.label_names))


@torch.no_grad()
def _cell_logits(
    shortlister: Shortlister, head: ShortlistHead, X: sparse.csr_array, tags: sparse.csr_array
) -> tuple[np.ndarray, torch.Tensor]:
    """Labels `[B, K]`, and their logits given the row's features and its other tags.

    An absent label is judged with all tags known. A tag is judged with every second one hidden,
    itself included.
    """
    lists = shortlister(X, tags.astype(np.int8), with_all_confirmed=True)
    device = head.means.device
    scores, candidates, known = (torch.from_numpy(field).to(device) for field in lists)
    logits = head(scores, candidates, known)
    is_tag = known > 0
    is_even = is_tag.cumsum(1) % 2 == 0
    for is_hidden in (is_tag & is_even, is_tag & ~is_even):
        without = head(scores, candidates, known.masked_fill(is_hidden, 0))
        logits = torch.where(is_hidden, without, logits)
    return lists.candidates, logits.cpu()


def _reasons(
    cells: pd.DataFrame, present: sparse.csr_array, counted: np.ndarray, names: list[str]
) -> list[str]:
    """For each cell, its row's tags that bear on its label, judging by the `counted` rows."""
    y = present[counted]
    label_rows = y.sum(0)
    together = (y.T @ y).tocsr().sorted_indices()
    tags, _ = to_lists(present[cells["row"].to_numpy()], padding=0)
    cell, place = np.nonzero((tags >= 0) & (tags != cells[["label"]].to_numpy()))
    tag = tags[cell, place]
    label = cells["label"].to_numpy()[cell]

    # The cell's own row is left out: among rare labels, it alone would make a pair look close.
    hits = values_in(together, tag, label) - cells["is_present"].to_numpy()[cell]
    rows = label_rows[tag] - 1
    rate = (label_rows[label] + 0.5) / (len(counted) + 1)
    share = (hits + PRIOR_ROWS * rate) / (rows + PRIOR_ROWS)
    lift = np.log((hits + 1) / (rows * rate + 1))

    clues: list[list[Clue]] = [[] for _ in range(len(cells))]
    for pair in np.argsort(-np.abs(lift), kind="stable"):
        if abs(lift[pair]) >= TELLING_LIFT:
            text = f"{names[tag[pair]]} ({share[pair]:.0%})"
            clues[cell[pair]].append(Clue(tag[pair], 1, lift[pair] > 0, text))
    return list(map(in_words, clues))
