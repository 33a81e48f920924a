"""Resuming from the checkpoint folders of earlier releases.

Up to 0.2.0, a fit looked for copies neither in `X_val` nor in the rows of a user's encoder. A run
that began so goes on so, and is then judged by the validation rows that are new. Later runs are
told from those by the file `begun-by.pt`.

In 0.1.0, three stages also had other names or contents:

- All experts were in one file, `experts.pt`. It is split into today's files, and left in place.
- The head's file was not yet named after the experts' scores.
- LaMP had its authors' settings at any width. A run that began with them goes on with them.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from torch_rgmp import __version__
from torch_rgmp._utils.typing import FilePath
from torch_rgmp.estimators.experts import fingerprint_of_fit
from torch_rgmp.estimators.jobs import CheckpointFolder, Job, Stage
from torch_rgmp.estimators.recipes import DefaultRecipe, LaMPRecipe, NetworkSpec, Recipe, Trained
from torch_rgmp.estimators.storage._migrations.recipes import experts_from_version_1
from torch_rgmp.features import Copies
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint
from torch_rgmp.training.data import Labelled

_RELEASE_STAGE = "begun by"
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


def fit_or_resume(recipe: Recipe[Any], job: Job) -> Trained[Any]:
    """`recipe.fit(job)`, which resumes from the job's folder whichever release wrote it."""
    recipe, job = adapted_to_folder(recipe, job)
    if job.folder is None:
        return recipe.fit(job)
    if began_in_earlier_release(recipe, job.folder.path):
        return _resume_with_copies(recipe, job)
    release_file = job.folder.path / Stage(_RELEASE_STAGE).file_name
    if not release_file.exists():
        Checkpoint(release_file, _RELEASE_STAGE).write(version=__version__)
    return recipe.fit(job)


def began_in_earlier_release(recipe: Recipe[Any], path: FilePath | None) -> bool:
    """Whether 0.1.0 or 0.2.0 got as far in this folder as the stage that has validation rows."""
    if path is None:
        return False
    folder = CheckpointFolder(path)
    has_begun = bool(folder.files(recipe.stages(graph_only=True)))
    return has_begun and not folder.files([_RELEASE_STAGE])


def began_with_all_labels(path: FilePath | None) -> bool:
    """Whether this folder is of the default recipe, as 0.2.0's was with any number of labels."""
    if path is None:
        return False
    return bool(CheckpointFolder(path).files([*DefaultRecipe().stages(), _EXPERTS_STAGE]))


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
    """The names of the files that only this module knows. None of them uses the graph."""
    if isinstance(recipe, DefaultRecipe):
        return [_RELEASE_STAGE, _EXPERTS_STAGE]
    return [_RELEASE_STAGE]


def _resume_with_copies(recipe: Recipe[Any], job: Job) -> Trained[Any]:
    """Train on the rows that the run began with, but leave only new ones to judge the model by."""
    data = job.data
    if data.features.as_given:
        job = job.with_groups(Copies.none(data.training.y.shape[0]).groups(data.given_groups))
    if data.validation is None:
        trained = recipe.fit(job)
        if not data.features.as_given:
            return trained
        return replace(trained, held_out=_not_trained_on(trained.held_out, data.training))
    if data.validation_copies is None:
        return recipe.fit(job)
    all_rows = data.validation.subset(np.union1d(data.validation.rows, data.validation_copies))
    trained = recipe.fit(replace(job, data=replace(job.data, validation=all_rows)))
    return replace(trained, held_out=data.validation, held_out_model=trained.model)


def _not_trained_on(set_aside: Labelled, training: Labelled) -> Labelled:
    """The rows that were set aside, less those with a copy among the rest; all if none is left."""
    if training.groups is None:
        return set_aside
    trained_on = training.groups[np.setdiff1d(training.rows, set_aside.rows)]
    is_new = ~np.isin(training.groups[set_aside.rows], trained_on)
    if not is_new.any():
        warnings.warn(
            "the checkpoint was validated on copies of its training rows, so the held-out figures "
            "and any stated precision flatter the model: evaluate it on new rows",
            stacklevel=2,
        )
        return set_aside
    return training.subset(set_aside.rows[is_new])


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
