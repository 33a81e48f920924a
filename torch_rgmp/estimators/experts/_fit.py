"""Choosing the experts of each view, and fitting or resuming each."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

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


class Slot(NamedTuple):
    """An expert on one view: the `place` of that view's task, and the expert's `name`."""

    place: int
    name: str

    @property
    def kind(self) -> type[Expert]:
        """The expert's class."""
        return EXPERTS[self.name]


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
    fitted = _resumed(stores, job)
    missing = [slot for slot in _wanted_slots(tasks) if slot not in fitted]
    scored = _rows_to_score(tasks, fitted, missing, every_row)

    # Experts that train in epochs come last, since they can fill whatever time is left.
    missing.sort(key=lambda slot: bool(slot.kind.stages))
    for index, slot in enumerate(missing):
        task = replace(tasks[slot.place], scored=scored)
        if slot.kind.stages:
            task = _with_share_of_time(task, tasks, waiting=missing[index:])
        fitted[slot] = _fit(slot.kind, task)
        stores[slot.place].write(fitted[slot])

    in_order = {slot: fitted[slot] for slot in _all_slots(tasks) if slot in fitted}
    chosen = _worth_keeping(in_order, tasks, scored)
    scores = torch.cat([result.scores[:scored] for result in chosen.values()], dim=-1)
    return FittedExperts(
        experts=_joined(chosen, tasks).to(job.device).eval(),
        rows=tasks[0].order[:scored],
        scores=scores,
        history=[record for result in chosen.values() for record in result.history],
        digest="" if job.folder is None else fingerprint(scores),
    )


def _tasks(job: Job) -> list[Task]:
    """One for the features themselves, and one for each further view."""
    if job.data.distinct is not None:
        job = job.with_training(replace(job.data.training, y=job.data.without_rare_labels()))
        job = job.apart_from_stored_rows()
    data = job.data
    order = data.training.shuffled(job.config.seed).rows
    seconds = distributed.agree(job.seconds_left(1.0))  # or processes could choose other experts
    views = [None, *data.features.views]
    columns = data.features.split(data.training.X)
    return [_task(job, view, X, order, seconds) for view, X in zip(views, columns, strict=True)]


def _task(job: Job, view: View | None, X: Matrix, order: np.ndarray, seconds: float | None) -> Task:
    """The task of `view`, whose columns are `X`."""
    data = job.data
    if view is None:
        kind = data.features.kind
        label_rows = None
    else:
        kind = view.kind
        label_rows = view.label_rows(data.features.label_texts)

    width = X.shape[1]
    if kind in _UNSCALED:
        scaler = FeatureScaler(width, "unit")
    else:
        scaler = FeatureScaler.fit(X, data.training.rows, distinct=data.distinct)

    per_row: float = width
    if scaler.words:
        per_row = max(1.0, _count_nonzero(X) / X.shape[0])
    elif data.features.views and not isinstance(X, np.ndarray):
        X = X.toarray()  # it is sparse only because another view is

    shape = Shape(
        rows=len(order),
        width=width,
        per_row=per_row,
        labels=data.num_labels,
        words=scaler.words,
        seconds=seconds,
        view=kind,
        hides_rows=data.distinct is not None,
    )
    job = job.with_training(replace(data.training, X=X))
    return Task(job, scaler, shape, order, len(order), view, label_rows)


def _count_nonzero(X: Matrix) -> int:
    if isinstance(X, np.ndarray):
        return int(np.count_nonzero(X))
    return X.count_nonzero()


def _all_slots(tasks: list[Task]) -> list[Slot]:
    """In the order of their scores."""
    return [Slot(place, name) for place in range(len(tasks)) for name in EXPERTS]


def _resumed(stores: list[Store], job: Job) -> dict[Slot, Fitted]:
    fitted = {}
    for place, store in enumerate(stores):
        for name, result in store.read().items():
            if _allowed(EXPERTS[name], job):
                fitted[Slot(place, name)] = result
    return fitted


def _allowed(kind: type[Expert], job: Job) -> bool:
    if job.data.distinct is None:
        return not kind.replaces_rows
    return not kind.stores_rows


def _wanted_slots(tasks: list[Task]) -> list[Slot]:
    slots = [slot for slot in _all_slots(tasks) if _wanted(slot.kind, tasks[slot.place])]
    with_every_row = set()
    for slot in slots:
        shape = tasks[slot.place].shape
        if not slot.kind.stages and slot.kind.sample_rows(shape) == shape.rows:
            with_every_row.add(shape.view)
    covered = {view for view, other in _SPARE_BESIDE.items() if other in with_every_row}
    spare = [slot for slot in slots if slot.kind.stages and tasks[slot.place].shape.view in covered]
    return [slot for slot in slots if slot not in spare]


def _wanted(kind: type[Expert], task: Task) -> bool:
    shape = task.shape
    if shape.view not in kind.views or not _allowed(kind, task.job) or not kind.suits(shape):
        return False
    if kind.required or shape.seconds is None:
        return True
    return kind.cost(shape) <= OPERATIONS_PER_SECOND * shape.seconds


def _rows_to_score(
    tasks: list[Task], resumed: dict[Slot, Fitted], missing: list[Slot], every_row: bool
) -> int:
    """For how many of the first rows every expert is to have a held-out score."""
    shape = tasks[0].shape
    limits = [shape.rows, max(1, MAX_SCORED_CELLS // shape.labels)]
    limits += [len(result.scores) for result in resumed.values()]
    if not every_row:
        limits += [slot.kind.scorable_rows(tasks[slot.place].shape) for slot in missing]
    return min(limits)


def _with_share_of_time(task: Task, tasks: list[Task], waiting: list[Slot]) -> Task:
    """`task`, which is that of the first `waiting` expert, with time by its part in their cost."""
    costs = [slot.kind.cost(tasks[slot.place].shape) ** 0.5 for slot in waiting]
    seconds = task.job.seconds_left(costs[0] / sum(costs))
    if seconds is None:
        return task
    return replace(task, job=replace(task.job, deadline=time.monotonic() + seconds))


def _fit(kind: type[Expert], task: Task) -> Fitted:
    fitted = None
    if kind.stages or distributed.rank() == 0:
        fitted = kind.fit(task)
    if not kind.stages:
        fitted = distributed.agree(fitted)
    assert fitted is not None
    fitted.expert.round_weights()
    return fitted


def _worth_keeping(
    fitted: dict[Slot, Fitted], tasks: list[Task], scored: int
) -> dict[Slot, Fitted]:
    """Without any expert that could afford only a sample of the rows, and adds nothing."""
    job = tasks[0].job
    y = job.data.training.y[tasks[0].order[:scored]].toarray()
    kept = dict(fitted)
    notes = []
    for slot, result in fitted.items():
        task = tasks[slot.place]
        note = task.stage(slot.name.replace("_", " ")).name
        rows = slot.kind.sample_rows(task.shape)
        if rows < task.shape.rows:
            note += f" ({rows:,} rows)"
            others = [kept[other].scores[:scored] for other in kept if other != slot]
            if not distributed.agree(adds_to(result.scores[:scored], others, y, job.config.seed)):
                job.report(f"{note} adds nothing on held-out rows, and is left out")
                del kept[slot]
                continue
        notes.append(note)
    job.report(f"experts: {', '.join(notes)}")
    return kept


def _joined(chosen: dict[Slot, Fitted], tasks: list[Task]) -> ExpertSet:
    by_place: list[dict[str, Expert]] = [{} for _ in tasks]
    for slot, result in chosen.items():
        by_place[slot.place][slot.name] = result.expert
    views = {}
    for task, experts in zip(tasks, by_place, strict=True):
        if task.view is not None:
            views[task.view.name] = ExpertSet(task.scaler, experts)
    return ExpertSet(tasks[0].scaler, by_place[0], views)
