"""scikit-learn classifiers, their decision rules, and the model file."""

from torch_rgmp.estimators.lamp import LaMPClassifier
from torch_rgmp.estimators.loading import load
from torch_rgmp.estimators.rgmp import RGMPClassifier
from torch_rgmp.estimators.rules import DecisionRules, Rule

__all__ = ["DecisionRules", "LaMPClassifier", "RGMPClassifier", "Rule", "load"]
