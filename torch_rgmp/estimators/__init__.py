"""scikit-learn classifiers and the model file."""

from torch_rgmp.decisions import DecisionRules, Rule
from torch_rgmp.estimators._refiner import RGMPRefiner
from torch_rgmp.estimators.lamp import LaMPClassifier
from torch_rgmp.estimators.loading import load
from torch_rgmp.estimators.rgmp import RGMPClassifier

__all__ = ["DecisionRules", "LaMPClassifier", "RGMPClassifier", "RGMPRefiner", "Rule", "load"]
