"""From probabilities to decisions, with one rule per metric."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from torch_rgmp._utils.checks import check_choice
from torch_rgmp._utils.labels import from_tensor, label_matrix, row_chunks
from torch_rgmp._utils.messages import argument
from torch_rgmp._utils.typing import Labels, Numbers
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

    def scores(self, proba: np.ndarray) -> np.ndarray:
        """What the threshold applies to."""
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
    best = f1((sweep.hits + implied) / 2, sweep.predicted + (sweep.positives + mass)[:, None] / 2)
    return np.where(
        sweep.positives < _RARE, fallback, (best.max(1) / 2).clip(min=_MIN_THRESHOLD)
    ).tolist()


def _peak(curve: np.ndarray, smooth: bool) -> tuple[float, float]:
    """A curve's best value and its threshold: of several equally good, the one nearest 0.5."""
    if smooth:
        curve = np.convolve(np.pad(curve, len(_SMOOTHING) // 2, "edge"), _SMOOTHING, "valid")
    best = np.flatnonzero(curve >= curve.max() - 1e-12)
    return float(curve.max()), float(THRESHOLDS[best[np.abs(THRESHOLDS[best] - 0.5).argmin()]])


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
        true, proba = label_matrix(y)[0], np.asarray(from_tensor(proba), np.float32)
        if true.shape != proba.shape:
            raise ValueError(f"y has shape {true.shape}, but proba has {proba.shape}")
        if never_empty is None:
            never_empty = bool(np.diff(true.indptr).all())
        batches = ((true[rows].toarray(), proba[rows], None) for rows in row_chunks(*true.shape))
        rules = cls.from_batches(batches, true.shape[1], decision, never_empty)
        rules.precision = PrecisionRules.fit(
            true.toarray(), proba, np.ones(len(proba)), np.arange(len(proba))
        )
        return rules

    @classmethod
    def from_batches(
        cls,
        batches: Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]],
        num_labels: int,
        decision: str,
        never_empty: bool,
    ) -> Self:
        """The rules per metric, from a stream of dense labels, probabilities and row weights."""
        auto = check_choice("decision", decision, DECISIONS) == "auto"
        kinds = [Rule()]
        if auto and never_empty:
            kinds.append(Rule(best_label=True))
        if auto:
            kinds.append(Rule(expected_f1=True, best_label=never_empty))
        sweeps, mass = [Sweep(num_labels) for _ in kinds], np.zeros(num_labels)
        for y, proba, weight in batches:
            mass += np.where(
                np.isnan(y), 0, proba * (1 if weight is None else weight[:, None])
            ).sum(0)
            for kind, sweep in zip(kinds, sweeps, strict=True):
                sweep.update(y, kind.scores(proba), weight)

        curves, rules = [sweep.curves() for sweep in sweeps], {}
        for metric in METRICS:
            peaks = [_peak(curve[metric], auto) for curve in curves]
            best = max(range(len(kinds)), key=lambda index: peaks[index][0])
            rules[metric] = Rule(peaks[best][1], kinds[best].expected_f1, kinds[best].best_label)
        if auto:
            plain, (reached, shared) = sweeps[0], _peak(curves[0]["macro_f1"], True)
            own = _per_label(plain, mass, shared)
            level = np.searchsorted(THRESHOLDS, own).clip(max=len(THRESHOLDS) - 1)
            # Uncalibrated scores (ASL, pos_weight) fail this check, and keep a shared threshold.
            own_f1 = plain.label_f1()[np.arange(num_labels), level][plain.observed > 0].mean()
            if own_f1 >= reached:
                rules["macro_f1"] = Rule(own)
        return cls(rules)

    def decide(self, proba: Numbers, metric: str = "example_f1") -> np.ndarray:
        """`[n, L]` of 0 and 1 from `proba [n, L]`, by the rule for `metric`."""
        rule = self.rules[check_choice("metric", metric, METRICS)]
        scores = rule.scores(np.asarray(from_tensor(proba), np.float32))
        return (scores >= np.asarray(rule.threshold, np.float32)).astype(np.int64)

    def at_precision(
        self, proba: Numbers, min_precision: float, *, per_label: bool = False
    ) -> np.ndarray:
        """`[n, L]` of 0 and 1: as many labels as can be had while that share of them is right.

        With `per_label` it holds for each label that had 30 held-out examples, and for the rest
        together.
        """
        if self.precision is None:
            raise ValueError(
                f"{argument('min_precision')} needs counts that models from version 0.1 lack: "
                "fit the model again"
            )
        values = np.asarray(from_tensor(proba), np.float32)
        thresholds = self.precision.thresholds(min_precision, values.shape[1], per_label)
        return (values >= thresholds).astype(np.int64)

    def state(self) -> dict[str, Any]:
        """The rules in JSON's types."""
        precision = None if self.precision is None else asdict(self.precision)
        rest = {"precision": precision, "unobserved": self.unobserved}
        return {metric: asdict(rule) for metric, rule in self.rules.items()} | rest

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        """The inverse of `state`."""
        precision = state.get("precision") and PrecisionRules(**state["precision"])
        rules = cls({metric: Rule(**state[metric]) for metric in METRICS}, precision)
        rules.unobserved = state.get("unobserved", [])
        return rules
