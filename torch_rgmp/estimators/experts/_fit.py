"""Choosing the experts of each view, and fitting or resuming each."""

import time
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from torch_rgmp._utils.typing import History, Matrix
from torch_rgmp.estimators.experts._base import OPERATIONS_PER_SECOND, Expert, Fitted, Shape, Task
from torch_rgmp.estimators.experts._gain import adds_to
from torch_rgmp.estimators.experts._registry import EXPERTS
from torch_rgmp.estimators.experts._set import ExpertSet
from torch_rgmp.estimators.experts._store import Store
from torch_rgmp.estimators.jobs import MAX_SCORED_CELLS, Job
from torch_rgmp.features import FeatureScaler, View
from torch_rgmp.training import distributed
from torch_rgmp.training.checkpoint import fingerprint

_UNSCALED = ("grams", "tokens")
# These views get no networks while a kernel on those holds every row: on three sets the networks
# then added nothing to the held-out F1s, at three times the cost.
_SPARE_BESIDE = {"words": "grams", "embedding": "embedding"}

Key = tuple[int, str]  # the place of a view, and an expert's name


@dataclass(frozen=True)
class FittedExperts:
    """The result of `fit_experts`.

    Attributes:
        experts: On the job's device, in evaluation mode.
        rows: The training rows that every expert has scored without having seen them.
        scores: Those scores, `[rows, L, C]`.
        history: The records of the experts that train in epochs.
        digest: The `Stage.upstream` of a stage that learns from `scores`.
    """

    experts: ExpertSet
    rows: np.ndarray
    scores: Tensor
    history: History
    digest: str


def fit_experts(job: Job, *, every_row: bool = False) -> FittedExperts:
    """Fit each expert that suits a view of the data, or load it if an earlier run got that far.

    With `every_row`, all rows that memory allows are scored, even where that is dearer or worse.
    """
    tasks = _tasks(job)
    stores = [Store(task) for task in tasks]
    fitted = {
        (place, name): done
        for place, store in enumerate(stores)
        for name, done in store.read().items()
        if _allowed(EXPERTS[name], job)
    }
    keys = [(place, name) for place in range(len(tasks)) for name in EXPERTS]
    missing = [key for key in _wanted_keys(tasks) if key not in fitted]
    shape = tasks[0].shape
    limits = [EXPERTS[name].scorable_rows(tasks[place].shape) for place, name in missing]
    scored = min(
        shape.rows,
        max(1, MAX_SCORED_CELLS // shape.labels),
        *(len(done.scores) for done in fitted.values()),
        *(() if every_row else limits),
    )
    # Experts that train in epochs come last, since they can fill whatever time is left.
    trained = [key for key in missing if EXPERTS[key[1]].stages]
    for place, name in [*(key for key in missing if key not in trained), *trained]:
        task = replace(tasks[place], scored=scored)
        if (place, name) in trained:
            task = _with_share_of_time(
                task, [(tasks[p], n) for p, n in trained if (p, n) not in fitted]
            )
        fitted[place, name] = _fit(EXPERTS[name], task)
        stores[place].write(fitted[place, name])

    chosen = _worth_keeping({key: fitted[key] for key in keys if key in fitted}, tasks, scored)
    scores = torch.cat([done.scores[:scored] for done in chosen.values()], dim=-1)
    is_version_1 = list(chosen) == [(0, name) for name in stores[0].version_1_names]
    return FittedExperts(
        experts=_joined(chosen, tasks).to(job.device).eval(),
        rows=tasks[0].order[:scored],
        scores=scores,
        history=[record for done in chosen.values() for record in done.history],
        digest="" if job.folder is None or is_version_1 else fingerprint(scores),
    )


def _tasks(job: Job) -> list[Task]:
    """One for the features themselves, and one for each further view."""
    data, views = job.training, job.features.views
    order = data.shuffled(job.config.seed).rows
    seconds = distributed.agree(job.seconds_left(1.0))  # or processes could choose other experts

    def task(X: Matrix, kind: str, view: View | None) -> Task:
        per_row = width = X.shape[1]
        scaler = (
            FeatureScaler(width, "unit") if kind in _UNSCALED else FeatureScaler.fit(X, data.rows)
        )
        if scaler.words:
            entries = np.count_nonzero(X) if isinstance(X, np.ndarray) else X.count_nonzero()
            per_row = max(1.0, entries / X.shape[0])
        elif views and not isinstance(X, np.ndarray):
            X = X.toarray()
        shape = Shape(len(order), width, per_row, data.y.shape[1], scaler.words, seconds, kind)
        own = replace(job, training=replace(data, X=X))
        labels = view.label_rows(job.features.label_texts) if view else None
        return Task(own, scaler, shape, order, len(order), view, labels)

    own, *others = job.features.split(data.X)
    further = (task(X, view.kind, view) for X, view in zip(others, views, strict=True))
    return [task(own, job.features.kind, None), *further]


def _allowed(kind: type[Expert], job: Job) -> bool:
    return not kind.stores_rows or job.settings.params.get("store_rows", True)


def _wanted_keys(tasks: list[Task]) -> list[Key]:
    keys = [
        (place, name)
        for place, task in enumerate(tasks)
        for name, kind in EXPERTS.items()
        if _wanted(kind, task)
    ]
    whole = {
        tasks[place].shape.view
        for place, name in keys
        if not EXPERTS[name].stages
        and EXPERTS[name].sample_rows(tasks[place].shape) == tasks[place].shape.rows
    }
    spare = {view for view, other in _SPARE_BESIDE.items() if other in whole}
    return [(p, n) for p, n in keys if not (EXPERTS[n].stages and tasks[p].shape.view in spare)]


def _wanted(kind: type[Expert], task: Task) -> bool:
    shape = task.shape
    if shape.view not in kind.views or not _allowed(kind, task.job) or not kind.suits(shape):
        return False
    if kind.required or shape.seconds is None:
        return True
    return kind.cost(shape) <= OPERATIONS_PER_SECOND * shape.seconds


def _with_share_of_time(task: Task, waiting: list[tuple[Task, str]]) -> Task:
    """The first of the `waiting` experts gets time by its part in their cost."""
    costs = [EXPERTS[name].cost(own.shape) ** 0.5 for own, name in waiting]
    if (seconds := task.job.seconds_left(costs[0] / sum(costs))) is None:
        return task
    return replace(task, job=replace(task.job, deadline=time.monotonic() + seconds))


def _fit(kind: type[Expert], task: Task) -> Fitted:
    if kind.stages:
        fitted: Fitted | None = kind.fit(task)
    else:
        fitted = distributed.agree(kind.fit(task) if distributed.rank() == 0 else None)
    assert fitted is not None
    fitted.expert.round_weights()
    return fitted


def _worth_keeping(fitted: dict[Key, Fitted], tasks: list[Task], scored: int) -> dict[Key, Fitted]:
    """Without any expert that could afford only a sample of the rows, and adds nothing."""
    job, kept, notes = tasks[0].job, dict(fitted), []
    y = job.training.y[tasks[0].order[:scored]].toarray()
    for (place, name), done in fitted.items():
        task = tasks[place]
        note, rows = task.stage(name.replace("_", " ")).name, done.expert.sample_rows(task.shape)
        if rows < task.shape.rows:
            note += f" ({rows:,} rows)"
            others = [own.scores[:scored] for own in kept.values() if own is not done]
            if not distributed.agree(adds_to(done.scores[:scored], others, y, job.config.seed)):
                job.report(f"{note} adds nothing on held-out rows, and is left out")
                del kept[place, name]
                continue
        notes.append(note)
    job.report(f"experts: {', '.join(notes)}")
    return kept


def _joined(chosen: dict[Key, Fitted], tasks: list[Task]) -> ExpertSet:
    def of(place: int) -> dict[str, Expert]:
        return {name: done.expert for (own, name), done in chosen.items() if own == place}

    views = {t.view.name: ExpertSet(t.scaler, of(i)) for i, t in enumerate(tasks) if t.view}
    return ExpertSet(tasks[0].scaler, of(0), views)
