"""The finder that learns from features: by vectors, by counts of terms, and by labels' names."""

from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from torch_rgmp._utils.labels import split_missing
from torch_rgmp._utils.sparse_rows import with_values
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.jobs import Job
from torch_rgmp.estimators.shortlist._columns import Columns, Part
from torch_rgmp.estimators.shortlist._counts import TermCounts
from torch_rgmp.estimators.shortlist._finder import Finder
from torch_rgmp.estimators.shortlist._names import Names
from torch_rgmp.estimators.shortlist._ranks import in_turns, merged
from torch_rgmp.estimators.shortlist._vectors import Vectors
from torch_rgmp.features import LEAST_ROWS

_MOST_COLUMNS = 330_000  # their vectors take 85 MB in the model file
_BY_COUNTS = 16  # candidates; beyond these, the vectors' next ones are more often right


class LearnedFinder(Finder):
    """Its scores are the vectors' cosine, the counts', the names', and two sizes."""

    num_scores = 1 + TermCounts.num_scores + Names.num_scores + 2
    kept: Tensor  # the columns that it has learned anything of

    def __init__(
        self, parts: list[Part], num_kept: int, num_labels: int, num_counts: int, num_weights: int
    ) -> None:
        super().__init__()
        self.options = {
            "parts": parts,
            "num_kept": num_kept,
            "num_labels": num_labels,
            "num_counts": num_counts,
            "num_weights": num_weights,
        }
        self.register_buffer("kept", torch.zeros(num_kept, dtype=torch.int32))
        self.columns = Columns(parts)
        self.vectors = Vectors(num_kept, num_labels)
        self.counts = TermCounts(num_kept, num_labels, num_counts)
        self.names = Names(num_labels, num_weights)

    @classmethod
    def fit(cls, job: Job, seconds: float | None) -> Self:
        data = job.data
        rows = data.training.rows
        least_rows = 1 if data.distinct is None else LEAST_ROWS
        is_distinct = np.isin(rows, data.distinct_rows())
        y, _ = split_missing(data.without_rare_labels()[rows])
        y = y.astype(np.float32)

        columns = Columns.fit(data, job.config.seed)
        x = columns.of_rows(data.training.X, rows)
        names = columns.of_labels(data)
        rows_having = np.bincount(x[is_distinct].indices, minlength=columns.width)
        rows_having[-1] = max(least_rows, len(rows))  # the constant column tells of no row
        # A rare term can stay for the sake of a name, so the rows that have it must teach nothing.
        x = _only(x, rows_having >= least_rows)
        kept = _columns_to_keep(rows_having, least_rows, names)
        x = x[:, kept]
        names = names[:, kept]

        is_term = columns.are_terms()[kept]
        has_term = with_values(x, np.ones_like(x.data))[is_distinct]
        counts = TermCounts.fit(_only(has_term, is_term), y[is_distinct], least_rows)
        del has_term
        name_terms = Names.fit(_only(names[: data.num_labels], is_term), data.num_labels)

        x, y, weight = _with_names_as_rows(x, y, data.training.weight[rows], names)
        vectors = Vectors.fit(x, y, weight, job, seconds)
        # Beside the counts of distinct rows, those of all rows would show a copied row's labels.
        name_rows = names.shape[0] // data.num_labels
        num_counted = int(is_distinct.sum()) + names.shape[0]
        vectors.set_priors(counts.label_rows.numpy().astype(float) + name_rows, num_counted)

        sizes = (len(kept), data.num_labels, len(counts.counts), len(name_terms.weights))
        finder = cls(columns.parts, *sizes)
        finder.kept.copy_(torch.from_numpy(kept))
        finder.columns = columns
        finder.vectors = vectors
        finder.counts = counts
        finder.names = name_terms
        return finder

    def extrapolate(self, factor: float) -> None:
        for counts in (self.counts.counts, self.counts.term_rows, self.counts.label_rows):
            counts.mul_(factor)

    def read(self, X: Matrix) -> sparse.csr_array:
        return self.columns(X)[:, self.kept.numpy()].sorted_indices()

    def best(self, x: sparse.csr_array, k: int) -> np.ndarray:
        by_vectors = self.vectors.best(x, max(k, _BY_COUNTS))
        by_counts = self.counts.best(x, _BY_COUNTS)
        return merged([in_turns(by_counts, by_vectors[:, :_BY_COUNTS]), by_vectors], k)

    def scores(self, x: sparse.csr_array, candidates: np.ndarray) -> np.ndarray:
        label_rows = self.counts.label_rows.numpy()[candidates]
        row_terms = np.broadcast_to(np.diff(x.indptr)[:, None], candidates.shape)
        scores = [
            self.vectors.cosines(x, candidates),
            self.counts.scores(x, candidates),
            self.names.scores(x, candidates),
            np.log1p(label_rows),
            np.log1p(row_terms),
        ]
        return np.dstack(scores).astype(np.float32)


def _with_names_as_rows(
    x: sparse.csr_array, y: sparse.csr_array, weight: np.ndarray, names: sparse.csr_array
) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
    """Each name or description becomes one more row, which has just its label."""
    num_labels = y.shape[1]
    label_of_name = np.arange(names.shape[0]) % num_labels
    one_each = sparse.eye_array(num_labels, dtype=np.float32, format="csr")
    x = sparse.vstack([x, names], format="csr")
    y = sparse.vstack([y, one_each[label_of_name]], format="csr")
    return x, y, np.concatenate([weight, np.ones(names.shape[0])])


def _only(matrix: sparse.csr_array, is_wanted: np.ndarray) -> sparse.csr_array:
    """`matrix` with its other columns emptied, in place."""
    matrix.data *= is_wanted[matrix.indices]
    matrix.eliminate_zeros()
    return matrix


def _columns_to_keep(
    rows_having: np.ndarray, least_rows: int, names: sparse.csr_array
) -> np.ndarray:
    """The commonest of the columns that enough rows have, or a name has."""
    is_useful = rows_having >= least_rows
    is_useful[names.indices] = True
    useful = np.flatnonzero(is_useful)
    commonest_first = useful[np.argsort(-rows_having[useful], kind="stable")]
    return np.sort(commonest_first[:_MOST_COLUMNS])
