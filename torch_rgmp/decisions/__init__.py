"""From probabilities to labels: a rule per metric, stated precisions, and declared constraints."""

from torch_rgmp.decisions._adjustments import Adjustments
from torch_rgmp.decisions._constraints import Constraints
from torch_rgmp.decisions._precision import PrecisionRules
from torch_rgmp.decisions._rules import DECISIONS, DecisionRules, Rule
from torch_rgmp.decisions._sparse_adjustments import SparseAdjustments as SparseAdjustments

__all__ = ["DECISIONS", "Adjustments", "Constraints", "DecisionRules", "PrecisionRules", "Rule"]
