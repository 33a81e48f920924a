"""Resuming from a checkpoint folder of release 0.1.0. Those of 0.2.0 are as today's.

Most of its stages have today's names and contents. Three do not:

- All experts were in one file, `experts.pt`. It is split into today's files, and left in place.
- The head's file was not yet named after the experts' scores.
- LaMP had its authors' settings at any width. A run that began with them goes on with them.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torch_rgmp.estimators.experts import fingerprint_of_fit
from torch_rgmp.estimators.jobs import CheckpointFolder, Job, Stage
from torch_rgmp.estimators.recipes import DefaultRecipe, LaMPRecipe, NetworkSpec, Recipe
from torch_rgmp.estimators.storage._migrations.recipes import experts_from_version_1
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint

_EXPERTS_STAGE = "experts"
_LAMP_FILE = "training.pt"
_AUTHORS_WIDTH = 512
_NUM_SCORES = {"networks": 1, "kernel": 2, "forest": 1}  # of each expert, in their order


class _FirstLaMPRecipe(LaMPRecipe):
    revision = 1

    def width_for_defaults(self, spec: NetworkSpec) -> int:
        return _AUTHORS_WIDTH


class _FolderWithFirstHead(CheckpointFolder):
    """A folder in which a head that learns from the scores with this `digest` has a plain name."""

    def __init__(self, path: Path, digest: str) -> None:
        super().__init__(path)
        self.digest = digest

    def file(self, stage: Stage) -> Path:
        if stage.upstream == self.digest:
            stage = replace(stage, upstream="")
        return super().file(stage)


def adapted_to_folder(recipe: Recipe[Any], job: Job) -> tuple[Recipe[Any], Job]:
    """The recipe and the job that resume from the job's folder, whichever release wrote it."""
    if job.folder is None:
        return recipe, job
    if isinstance(recipe, LaMPRecipe) and (job.folder.path / _LAMP_FILE).exists():
        return _FirstLaMPRecipe(), job
    if isinstance(recipe, DefaultRecipe):
        return recipe, _with_first_experts(job, job.folder)
    return recipe, job


def earlier_stages(recipe: Recipe[Any]) -> list[str]:
    """The stages that only earlier releases had. None of them uses the graph."""
    return [_EXPERTS_STAGE] if isinstance(recipe, DefaultRecipe) else []


def _with_first_experts(job: Job, folder: CheckpointFolder) -> Job:
    path = folder.path / Stage(_EXPERTS_STAGE).file_name
    if not path.exists():
        return job
    order = job.data.training.shuffled(job.config.seed).rows
    run = fingerprint_of_fit(job)
    stored = None
    if not job.preparation:  # that release had no groups, views or dropped columns
        stored = Checkpoint(path, run).read()
    if stored is None or not np.array_equal(stored["rows"], order[: len(stored["rows"])]):
        if not folder.files([r"expert .*"]):
            folder.warn_redone(_EXPERTS_STAGE, path)
        return job

    for name, state in _by_expert(stored).items():
        file = folder.path / Stage(f"expert {name}").file_name
        if not file.exists():
            Checkpoint(file, fingerprint(run, order, None)).write(**state)
    return replace(job, folder=_FolderWithFirstHead(folder.path, fingerprint(stored["scores"])))


def _by_expert(stored: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """What each expert's own file holds, from the one file of them all."""
    options = experts_from_version_1(stored["options"])["experts"]
    scores = stored["scores"].split([_NUM_SCORES[name] for name in options], dim=-1)
    states = {}
    for name, expert_scores in zip(options, scores, strict=True):
        weights = {}
        for key, tensor in stored["model"].items():
            if key.startswith(f"{name}."):
                weights[key.removeprefix(f"{name}.")] = tensor
        states[name] = {
            "options": options[name],
            "model": weights,
            "rows": stored["rows"],
            "scores": expert_scores.contiguous(),
            "history": stored["history"] if name == "networks" else [],
        }
    return states
