"""An import path of release 0.1. See `torch_rgmp.decisions`."""

from torch_rgmp.decisions import DECISIONS, DecisionRules, Rule

__all__ = ["DECISIONS", "DecisionRules", "Rule"]
