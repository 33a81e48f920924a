"""One call of `fit`: its data, settings and deadline, and the stages that it trains."""

from torch_rgmp.estimators.jobs._data import FitData, whole_groups
from torch_rgmp.estimators.jobs._folder import CheckpointFolder, Stage
from torch_rgmp.estimators.jobs._job import MAX_SCORED_CELLS, Job, Settings

__all__ = [
    "MAX_SCORED_CELLS",
    "CheckpointFolder",
    "FitData",
    "Job",
    "Settings",
    "Stage",
    "whole_groups",
]
