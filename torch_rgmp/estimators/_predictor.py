"""The half of a classifier that uses a fitted model: predicting, deciding and evaluating."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, issparse
from sklearn.utils.validation import check_is_fitted
from torch import nn

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.frames import as_pandas, has_no_rows, in_order_of
from torch_rgmp._utils.labels import (
    aligned_labels,
    from_tensor,
    split_missing,
    widened,
    widened_scores,
    with_unseen_tags,
)
from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.sparse_rows import as_matrix, values_at
from torch_rgmp._utils.typing import Labels, Matrix, Numbers, Rows
from torch_rgmp.decisions import Adjustments, Constraints, DecisionRules
from torch_rgmp.estimators._scoring import ProbaBatch, Scoring, in_form, joined
from torch_rgmp.features import Features
from torch_rgmp.graph import LabelGraph
from torch_rgmp.metrics import METRICS, evaluate, scores
from torch_rgmp.metrics.ranking import likeliest_first, top_labels
from torch_rgmp.training.batches import count_rows

# A batch to predict holds at most this many features, or cells of label states: 32 MB.
_BATCH_CELLS = 1 << 23
_CELLS_PER_LABEL = 16
_MIN_BATCH = 8
_MAX_BATCH = 256
_ENCODER_BATCH = 128  # nothing is known of the memory that a user's encoder takes
_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass
class DeclaredRelations:
    """A graph's `Constraints`, worked out once, and only if something is to obey them."""

    graph: LabelGraph

    @cached_property
    def constraints(self) -> Constraints:
        """Its implications and exclusions."""
        return Constraints(self.graph)


class Predictor:
    """The methods of `MultiLabelClassifier` that change nothing. It sets the attributes."""

    # Parameters.
    batch_size: int | None
    metric: str

    # What a fit, or a model file, leaves.
    model_: nn.Module
    features_: Features
    rules_: DecisionRules
    label_names_: list[str]
    _relations: DeclaredRelations

    def _adjustments(self, relations: DeclaredRelations, unobserved: Sequence[int]) -> Adjustments:
        """What probabilities and decisions must obey."""
        return Adjustments(unobserved)

    def _fitted_adjustments(self) -> Adjustments:
        check_is_fitted(self)
        return self._adjustments(self._relations, self.rules_.unobserved)

    def _scoring(self) -> Scoring:
        adjustments = self._fitted_adjustments()
        return Scoring.of(self.model_, self.label_names_, adjustments)

    def _known(self, known: Labels | None) -> csr_array | None:
        if known is None:
            return None
        return self._scoring().known(known)

    def _prepared(self, X: Rows, known: Labels | None) -> tuple[Any, csr_array | None]:
        """`X` as the model takes it, and `known` as a matrix."""
        check_is_fitted(self)
        known = self._known(known)
        owner = type(self).__name__
        if known is not None:  # which inform a row even if its features do not
            return self.features_.transform(X, owner), known
        return self.features_.transform_new(X, owner), None

    def _one_row(self, row: Any, known: Any) -> tuple[Any, csr_array | None]:
        """`_prepared`, for a row and its known labels that need not be in a batch."""
        check_is_fitted(self)
        is_table = hasattr(known, "columns")
        if not is_table and (isinstance(known, set) or np.ndim(known) == 1):
            known = [from_tensor(known)]
        return self._prepared(self.features_.as_batch(row), known)

    def _batch_size(self, X: Any) -> int:
        """How many rows of a prepared `X` to predict at once."""
        if self.features_.as_given:
            return self.batch_size or _ENCODER_BATCH
        cells_per_row = max(_CELLS_PER_LABEL * len(self.label_names_), X.shape[1])
        return min(_MAX_BATCH, max(_MIN_BATCH, _BATCH_CELLS // cells_per_row))

    def _batches(self, X: Rows, known: Labels | None) -> tuple[int, Iterator[ProbaBatch]]:
        """The number of rows, and their probabilities."""
        X, known = self._prepared(X, known)
        scoring = self._scoring()
        if has_no_rows(X):
            nothing = np.zeros((0, len(self.label_names_)), np.float32)
            return 0, iter([scoring.as_batch(nothing, None)])
        return count_rows(X), scoring.batches(X, known, self._batch_size(X))

    def _decided(
        self,
        batches: Iterable[ProbaBatch],
        metric: str | None,
        min_precision: float | None,
        per_label: bool,
    ) -> Iterator[tuple[Matrix, Matrix]]:
        """Each batch's probabilities and decisions."""
        adjustments = self._scoring().adjustments
        if min_precision is not None and metric is not None:
            raise ValueError(f"give {argument('metric')} or {argument('min_precision')}, not both")
        if min_precision is None and per_label:
            raise ValueError(f"{argument('per_label')} needs {argument('min_precision')}")
        for proba, known in batches:
            if min_precision is None:
                decisions = self.rules_.decide(proba, metric or self.metric)
            else:
                decisions = self.rules_.at_precision(proba, min_precision, per_label=per_label)
            yield proba, adjustments.decisions(decisions, proba, known)

    def predict_proba(
        self, X: Rows, *, known: Labels | None = None, sparse: bool | None = False
    ) -> Matrix:
        """`[n, L]` probabilities. With a shortlist, the labels that are not on it have 0.

        Args:
            X: Rows like those of `fit`.
            known: `[n, L]` with 1 for a confirmed label, 0 for a rejected one and NaN elsewhere;
                or a list of confirmed tags per row. They inform the rest and come back as given.
            sparse: Whether to return a CSR matrix; `None` does so if the model has a shortlist.
        """
        num_rows, batches = self._batches(X, known)
        return joined((proba for proba, _ in batches), num_rows, sparse)

    def predict(
        self,
        X: Rows,
        *,
        metric: str | None = None,
        known: Labels | None = None,
        min_precision: float | None = None,
        per_label: bool = False,
        sparse: bool = False,
    ) -> Matrix:
        """`[n, L]` of 0 and 1.

        Args:
            X: Rows like those of `fit`.
            metric: What to decide for; by default the estimator's own `metric`.
            known: As for `predict_proba`.
            min_precision: Instead, give as many labels as can be had while this share of them is
                right. A row may get none. It holds for rows like the held-out ones.
            per_label: Whether that share holds for each label with 30 held-out examples or more,
                and for the rest together.
            sparse: Whether to return a CSR matrix.
        """
        num_rows, batches = self._batches(X, known)
        decided = self._decided(batches, metric, min_precision, per_label)
        return joined((decisions for _, decisions in decided), num_rows, sparse)

    def decide(
        self,
        proba: Numbers,
        *,
        metric: str | None = None,
        known: Labels | None = None,
        min_precision: float | None = None,
        per_label: bool = False,
    ) -> Matrix:
        """`predict`, from probabilities that `predict_proba` has already given for this `known`.

        The result is sparse if they are.
        """
        check_is_fitted(self)
        proba = in_order_of(self.label_names_, as_pandas(proba))
        proba = as_matrix(from_tensor(proba))
        given = self._known(known)
        if proba.ndim != 2 or proba.shape[1] != len(self.label_names_):
            raise ValueError(f"proba must have shape [n, {len(self.label_names_)}]")
        batch = self._scoring().as_batch(proba, given)
        _, decisions = next(self._decided([batch], metric, min_precision, per_label))
        return in_form(decisions, issparse(proba))

    def predict_top_k(
        self, X: Rows, k: int, *, known: Labels | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The indices and probabilities of each row's `k` best labels, both `[n, k]`.

        It never holds more than a batch of `[n, L]`. Confirmed labels come first.
        """
        _, batches = self._batches(X, known)
        if check_count("k", k) > len(self.label_names_):
            raise ValueError(f"k is {k}, but there are only {len(self.label_names_)} labels")
        indices = []
        values = []
        for proba, _ in batches:
            indices.append(top_labels(proba, k).copy())
            values.append(values_at(proba, indices[-1]))
        return np.concatenate(indices), np.concatenate(values)

    def predict_tags(
        self,
        X: Rows,
        *,
        metric: str | None = None,
        known: Labels | None = None,
        min_precision: float | None = None,
        per_label: bool = False,
    ) -> list[list[str]]:
        """`predict`, as each row's label names, the most probable first."""
        tags = []
        _, batches = self._batches(X, known)
        for proba, decisions in self._decided(batches, metric, min_precision, per_label):
            for labels in likeliest_first(decisions, proba):
                tags.append([self.label_names_[i] for i in labels])
        return with_unseen_tags(tags, known, self.label_names_)

    def score(self, X: Rows, y: Labels, sample_weight: Numbers | None = None) -> float:
        """The estimator's `metric` on these rows."""
        predicted = self.predict(X, sparse=True)
        true = aligned_labels(y, self.label_names_)
        measure = getattr(scores, self.metric)
        weight = from_tensor(sample_weight)
        return measure(true, widened(predicted, true.shape[1]), sample_weight=weight)

    def evaluate(self, X: Rows, y: Labels) -> dict[str, float]:
        """All of `metrics.evaluate`, each decision metric under its own rule.

        A tag that training never saw counts as a label that is always missed.
        """
        proba = self.predict_proba(X, sparse=None)
        true = aligned_labels(y, self.label_names_)
        if not (true[:, : proba.shape[1]].data == 1).any():
            raise ValueError("y has none of the model's labels, so nothing can be judged by it")
        decided = {}
        for metric in METRICS:
            decided[metric] = widened(self.decide(proba, metric=metric), true.shape[1])
        return evaluate(true, widened_scores(proba, true.shape[1]), decided)

    def precision_coverage(
        self,
        X: Rows,
        y: Labels,
        *,
        precisions: Sequence[float] = _PRECISIONS,
        per_label: bool = False,
        proba: Matrix | None = None,
    ) -> pd.DataFrame:
        """What each `min_precision` gives on these rows, as a table indexed by it.

        `precision` is NaN if no label is given; `recall` is the share of the true labels that are
        found, and `coverage` that of the rows that get a label. Pass `predict_proba(X)` as `proba`
        if you have it.
        """
        if proba is None:
            proba = self.predict_proba(X, sparse=None)
        present, missing = split_missing(aligned_labels(y, self.label_names_))
        rows = []
        for stated in precisions:
            with warnings.catch_warnings(action="ignore"):  # the table shows what is out of reach
                given = self.decide(proba, min_precision=stated, per_label=per_label)
            hits = (present[:, : given.shape[1]] * given).sum()
            judged = given.sum() - (missing[:, : given.shape[1]] * given).sum()
            precision = hits / judged if judged else np.nan
            rows.append((precision, hits / max(1, present.sum()), (given.sum(1) > 0).mean()))
        index = pd.Index(precisions, name="min_precision")
        return pd.DataFrame(rows, index, ["precision", "recall", "coverage"])
