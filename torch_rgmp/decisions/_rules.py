"""From probabilities to decisions, with one rule per metric."""

from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from torch_rgmp._utils.checks import check_choice
from torch_rgmp._utils.labels import from_tensor, label_matrix, row_chunks, split_missing
from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.sparse_rows import (
    as_matrix,
    stored_per_row,
    to_lists,
    where_stored,
    with_values,
)
from torch_rgmp._utils.typing import Labels, Matrix, Numbers
from torch_rgmp.decisions._precision import PrecisionRules
from torch_rgmp.metrics.sweep import METRICS, THRESHOLDS, Sweep, f1

DECISIONS = ("auto", "threshold")
_RANKED = 256  # no row's best F1 needs more labels than this
_RARE = 3  # with fewer held-out positives, a label's own threshold would be noise
_MIN_THRESHOLD = 0.01  # a label that is never found would otherwise be predicted for every row
# A triangle over nine neighbouring thresholds, with a sum of 1: a raw peak chases single rows.
_SMOOTHING = np.bartlett(11)[1:-1] / 5


@dataclass(frozen=True)
class Rule:
    """Predict the labels whose score reaches a threshold.

    Attributes:
        threshold: One for all labels, or one per label.
        expected_f1: Whether a score is the probability over the best F1 that its row can expect.
            A label raises the expected F1 when that ratio is above about one half.
        best_label: Whether each row's most probable label is always predicted.
    """

    threshold: float | list[float] = 0.5
    expected_f1: bool = False
    best_label: bool = False

    def scores(self, proba: Matrix) -> Matrix:
        """What the threshold applies to."""
        if not isinstance(proba, np.ndarray):
            labels, listed = to_lists(proba, padding=0)
            return with_values(proba, self.scores(listed)[labels >= 0])
        scores = proba.copy()
        if self.expected_f1:
            ranked = -np.sort(-proba, axis=1)[:, :_RANKED]
            sizes = np.arange(1, ranked.shape[1] + 1, dtype=proba.dtype) + proba.sum(1)[:, None]
            reachable = (2 * ranked.cumsum(1) / sizes).max(1, keepdims=True)
            scores /= reachable.clip(min=1e-6)
            if not self.best_label:  # the ratio alone would never leave a row empty
                scores[(1 - ranked).prod(1) > 0.5] = 0
        if self.best_label:
            scores[np.arange(len(proba)), proba.argmax(1)] = 1
        return scores


def _per_label(sweep: Sweep, mass: np.ndarray, fallback: float) -> list[float]:
    """Half of each label's best F1: the optimal threshold on calibrated probabilities.

    F1 is estimated from the mean of the observed counts and those that the probabilities imply,
    which is far less noisy than searching each label's threshold. Rare labels keep `fallback`.
    """
    middles = (THRESHOLDS + np.append(THRESHOLDS[1:], 1)) / 2
    in_bin = -np.diff(sweep.predicted, axis=1, append=0)
    implied = (in_bin * middles)[:, ::-1].cumsum(1)[:, ::-1]
    hits = (sweep.hits + implied) / 2
    positives = (sweep.positives + mass) / 2
    best_f1 = f1(hits, sweep.predicted + positives[:, None]).max(1)
    thresholds = (best_f1 / 2).clip(min=_MIN_THRESHOLD)
    return np.where(sweep.positives < _RARE, fallback, thresholds).tolist()


def _macro_rule(sweep: Sweep, mass: np.ndarray) -> Rule | None:
    """A threshold for each label, if that is as good as one for all.

    It is not on uncalibrated scores, as from the asymmetric loss or `pos_weight`.
    """
    shared_f1, shared = _peak(sweep.curves()["macro_f1"], smooth=True)
    thresholds = _per_label(sweep, mass, shared)
    level = np.searchsorted(THRESHOLDS, thresholds).clip(max=len(THRESHOLDS) - 1)
    label_f1 = sweep.label_f1()[np.arange(len(level)), level]
    if label_f1[sweep.observed > 0].mean() >= shared_f1:
        return Rule(thresholds)
    return None


def _observed_mass(y: Matrix, proba: Matrix, weight: np.ndarray) -> np.ndarray:
    """`[L]`: the weighted sum of the probabilities of each label's observed cells."""
    _, missing = split_missing(sparse.csr_array(y))
    return weight @ proba - weight @ (missing * proba)


def _reaching(scores: Matrix, thresholds: float | Numbers) -> Matrix:
    """0 and 1, from one threshold or one for each label."""
    by_label = np.broadcast_to(np.asarray(thresholds, np.float32), scores.shape[1])
    if isinstance(scores, np.ndarray):
        return (scores >= by_label).astype(np.int64)
    return where_stored(scores, scores.data >= by_label[scores.indices])


class _Peak(NamedTuple):
    value: float
    threshold: float


def _peak(curve: np.ndarray, smooth: bool) -> _Peak:
    """A curve's best value and its threshold: of several equally good, the one nearest 0.5."""
    if smooth:
        curve = np.convolve(np.pad(curve, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
    best = THRESHOLDS[curve >= curve.max() - 1e-12]
    nearest = best[np.abs(best - 0.5).argmin()]
    return _Peak(float(curve.max()), float(nearest))


class DecisionRules:
    """One `Rule` for each of `metrics.METRICS`, chosen on held-out rows.

    Attributes:
        rules: The rule of each metric.
        precision: The thresholds for stated precisions; `None` in a model from version 0.1.
        unobserved: The labels that were missing in every training row.

    Examples:
        >>> from torch_rgmp.decisions import DecisionRules
        >>> y, proba = [[1, 0], [0, 1], [1, 1]], [[0.4, 0.1], [0.1, 0.3], [0.3, 0.4]]
        >>> DecisionRules.fit(y, proba).decide([[0.35, 0.05]], "micro_f1").tolist()
        [[1, 0]]
    """

    def __init__(self, rules: dict[str, Rule], precision: PrecisionRules | None = None) -> None:
        self.rules = rules
        self.precision = precision
        self.unobserved: list[int] = []

    @classmethod
    def fit(
        cls, y: Labels, proba: Numbers, *, decision: str = "auto", never_empty: bool | None = None
    ) -> Self:
        """Choose the rules.

        Args:
            y: The labels of rows that the model was not trained on.
            proba: `[n, L]`, the model's probabilities for them.
            decision: `"threshold"` gives the paper's rule, one threshold per metric. `"auto"` also
                considers expected-F1 decoding, always predicting the best label, and a threshold
                per label for macro-F1.
            never_empty: Whether every row has a label; by default, whether those of `y` do.
        """
        true, _ = label_matrix(y)
        proba = as_matrix(from_tensor(proba), np.float32)
        if true.shape != proba.shape:
            raise ValueError(f"y has shape {true.shape}, but proba has {proba.shape}")
        if never_empty is None:
            never_empty = bool(np.diff(true.indptr).all())
        weight = np.ones(true.shape[0])
        rules = cls.from_held_out(true, proba, weight, decision, never_empty)
        rules.precision = PrecisionRules.fit(true, proba, weight, np.arange(len(weight)))
        return rules

    @classmethod
    def from_held_out(
        cls, y: Matrix, proba: Matrix, weight: np.ndarray, decision: str, never_empty: bool
    ) -> Self:
        """The rules per metric, from checked labels, probabilities and row weights."""
        is_auto = check_choice("decision", decision, DECISIONS) == "auto"
        kinds = [Rule()]
        if is_auto and never_empty:
            kinds.append(Rule(best_label=True))
        if is_auto:
            kinds.append(Rule(expected_f1=True, best_label=never_empty))

        sweeps = [Sweep(y.shape[1]) for _ in kinds]
        mass = np.zeros(y.shape[1])
        for rows in row_chunks(y.shape[0], max(stored_per_row(proba), len(THRESHOLDS))):
            mass += _observed_mass(y[rows], proba[rows], weight[rows])
            for kind, sweep in zip(kinds, sweeps, strict=True):
                sweep.update(y[rows], kind.scores(proba[rows]), weight[rows])

        curves = [sweep.curves() for sweep in sweeps]
        rules = {}
        for metric in METRICS:
            peaks = [_peak(curve[metric], smooth=is_auto) for curve in curves]
            best = int(np.argmax([peak.value for peak in peaks]))
            rules[metric] = replace(kinds[best], threshold=peaks[best].threshold)
        if is_auto:
            rules["macro_f1"] = _macro_rule(sweeps[0], mass) or rules["macro_f1"]
        return cls(rules)

    def decide(self, proba: Numbers, metric: str = "example_f1") -> Matrix:
        """`[n, L]` of 0 and 1 by the rule for `metric`; sparse if `proba [n, L]` is."""
        rule = self.rules[check_choice("metric", metric, METRICS)]
        scores = rule.scores(as_matrix(from_tensor(proba), np.float32))
        return _reaching(scores, rule.threshold)

    def at_precision(
        self, proba: Numbers, min_precision: float, *, per_label: bool = False
    ) -> Matrix:
        """`[n, L]` of 0 and 1: as many labels as can be had while that share of them is right.

        With `per_label` it holds for each label that had 30 held-out examples, and for the rest
        together.
        """
        if self.precision is None:
            raise ValueError(
                f"{argument('min_precision')} needs counts that models from version 0.1 lack: "
                "fit the model again"
            )
        values = as_matrix(from_tensor(proba), np.float32)
        thresholds = self.precision.thresholds(min_precision, values.shape[1], per_label)
        return _reaching(values, thresholds)

    def state(self) -> dict[str, Any]:
        """The rules in JSON's types."""
        state: dict[str, Any] = {metric: asdict(rule) for metric, rule in self.rules.items()}
        state["precision"] = None if self.precision is None else self.precision.state()
        state["unobserved"] = self.unobserved
        return state

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`."""
        rules = cls({metric: Rule(**state[metric]) for metric in METRICS})
        if state.get("precision"):
            rules.precision = PrecisionRules.from_state(state["precision"])
        rules.unobserved = state.get("unobserved", [])
        return rules
