"""The recipe for many labels: a finder and the graph make a shortlist, and a head ranks it.

The head learns from folds of rows whose finder and graph were fitted without them, so it sees the
errors that new rows will bring. The model then gets a finder and a graph of all rows.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, NotRequired, TypedDict

import numpy as np
import torch
from scipy import sparse
from torch import nn

from torch_rgmp._utils.checks import check_count
from torch_rgmp._utils.typing import History, Rows
from torch_rgmp.estimators.experts import fingerprint_of_fit
from torch_rgmp.estimators.jobs import Job, Settings, Stage
from torch_rgmp.estimators.recipes._base import Trained
from torch_rgmp.estimators.recipes._head import FIXED_SCHEDULE, with_scores
from torch_rgmp.estimators.recipes._rgmp import TUNED, RGMPRecipe
from torch_rgmp.estimators.recipes._text import check_text_params, with_text_views
from torch_rgmp.estimators.shortlist import (
    Finder,
    LearnedFinder,
    Shortlister,
    ShortlistHead,
    ShortlistRGMP,
    examples_of,
    sparse_graph,
    train_head,
)
from torch_rgmp.features import Features, TermView
from torch_rgmp.graph import LabelGraph
from torch_rgmp.training import distributed
from torch_rgmp.training.checkpoint import Checkpoint, fingerprint
from torch_rgmp.training.data import Labelled

_FOLDS = 5
_HELD_OUT_ROWS = 40_000  # about this many teach the head and judge it
_JUDGING = 4  # one in so many of them judges
_FINDERS_TIME = 0.7  # of `max_time`, for all finders together
_HEAD_TIME = 0.7  # of what is then left; the decision rules come after it
_ROWS_PER_SECOND = 300  # held-out ones that a core lists, learns from and judges, at 25,000 labels
_LEAST_HELD_OUT_ROWS = 5000  # however little time is left


class ShortlistSpec(TypedDict):
    """The options of the `Finder` and of the `ShortlistHead`; and a refiner's scale."""

    finder: dict[str, Any]
    head: dict[str, Any]
    scale: NotRequired[dict[str, Any]]


class Fold(NamedTuple):
    """Some training `rows`, with a finder and a graph that have not seen them."""

    rows: np.ndarray
    finder: Finder
    graph: LabelGraph


class ShortlistRecipe(RGMPRecipe[ShortlistSpec]):
    """A `ShortlistRGMP` that learns from features."""

    name = "shortlist"
    most_labels = 250_000  # every row's vector is compared with every label's
    finder: ClassVar[type[Finder]] = LearnedFinder
    rows_held = "the words of single training rows, beside their labels"
    defaults: ClassVar[Mapping[str, Any]] = {
        **TUNED,
        "channels": 32,
        "dropout": 0.0,
        "aggr": "sum",
        "phi_weights": False,  # the head weighs the edges itself
    }
    training = FIXED_SCHEDULE
    unused: ClassVar[Mapping[str, str]] = {
        **dict.fromkeys(["monitor", "patience"], "trains on fixed schedules"),
        **dict.fromkeys(["batch_size", "learning_rate", "precision"], "has no bag of networks"),
        "validation_fraction": "holds out rows of its own",
        "readout": "reads each label from its own state",
        "encoder": "learns its own vectors",
        "fine_tune": "learns its own vectors",
    }

    def check(self, params: Mapping[str, Any]) -> None:
        super().check(params)
        check_text_params(params)

    def features(
        self,
        plain: Features,
        X: Rows,
        names: list[str],
        settings: Settings,
        distinct: np.ndarray | None,
    ) -> Features:
        return with_text_views(plain, X, names, settings, distinct, TermView)

    def stages(self, *, graph_only: bool = False) -> list[str]:
        if graph_only:
            return ["ranker"]
        return [r"finder( without fold \d+)?", "ranker"]

    def build(
        self, spec: ShortlistSpec, graph: LabelGraph, encoder: nn.Module | None = None
    ) -> ShortlistRGMP:
        head = ShortlistHead(self.finder.num_scores, graph, **spec["head"])
        return ShortlistRGMP(self.finder(**spec["finder"]), graph, head)

    def find_graph(self, job: Job) -> LabelGraph:
        """Of the distinct rows, as the finder's counts are, so that the two tell of no copy."""
        distinct = job.data.training.subset(job.data.distinct_rows())
        return super().find_graph(job.with_training(distinct) if len(distinct.rows) else job)

    def strongest(self, y: sparse.csr_array, top_k: int, names: list[str]) -> LabelGraph:
        return sparse_graph(y, check_count("top_k", top_k), names)

    def fit(self, job: Job) -> Trained[ShortlistSpec]:
        training = job.data.training
        graph = self.find_graph(job)
        self._try_a_head(job, graph)

        fold_rows = _held_out_folds(training, job.config.seed)
        seconds = job.seconds_left(_FINDERS_TIME / (len(fold_rows) + 1))
        folds = [self.fit_fold(job, number, rows, seconds) for number, rows in enumerate(fold_rows)]
        finder = self._fit_finder(job, "finder", seconds)
        folds = _within_time(job, folds)

        if job.data.validation is not None:
            head, history = self.fit_head(job, folds)
            model = _assembled(job, finder, graph, head)
            held_out = _scored([(model, _some(job.data.validation, job.config.seed))])
        else:
            teaching, judging = zip(*(_split(training, fold) for fold in folds), strict=True)
            head, history = self.fit_head(job, list(teaching))
            model = _assembled(job, finder, graph, head)
            twins = [_assembled(job, fold.finder, fold.graph, head) for fold in judging]
            parts = [training.subset(fold.rows) for fold in judging]
            held_out = _scored(list(zip(twins, parts, strict=True)))
        spec = ShortlistSpec(finder=finder.options, head=self.options(job))
        return Trained(model, spec, graph, history, held_out, held_out_model=None)

    def fit_fold(self, job: Job, number: int, rows: np.ndarray, seconds: float | None) -> Fold:
        """A finder and a graph of all training rows but `rows`."""
        num_rows = len(job.data.training.rows)
        if len(rows) < num_rows:  # a single group must serve both ends
            job = _unaware_of(job, rows)
        finder = self._fit_finder(job, f"finder without fold {number + 1}", seconds)
        finder.extrapolate(num_rows / len(job.data.training.rows))
        return Fold(rows, finder, self.graph_of_a_part(job))

    def fit_head(self, job: Job, folds: list[Fold]) -> tuple[ShortlistHead, History]:
        """A head that has learned from the rows of the `folds`."""
        job.report(f"making the shortlists of {sum(len(fold.rows) for fold in folds):,} rows")
        parts = []
        for fold in folds:
            shortlister = Shortlister(fold.finder, fold.graph)
            rows = job.data.training.subset(fold.rows)
            examples = examples_of(shortlister, rows, job.config.reveal, job.config.seed)
            parts.append((examples, fold.graph))
        parts = distributed.agree(parts)
        stage = Stage("ranker", self.revision, fingerprint([part.scores for part, _ in parts]))
        return train_head(job, stage, parts, self.options(job), _HEAD_TIME)

    def _fit_finder(self, job: Job, name: str, seconds: float | None) -> Finder:
        """The first process fits it, unless the checkpoint folder has it."""
        path = job.checkpoint(Stage(name, self.revision))
        checkpoint = None
        state = None
        if path is not None:
            run = fingerprint(fingerprint_of_fit(job), job.data.features.label_texts)
            checkpoint = Checkpoint(path, run)
            state = checkpoint.read()

        if state is None:
            job.report(f"{name}: {len(job.data.training.rows):,} rows")
            if distributed.rank() == 0:
                fitted = self.finder.fit(job, seconds)
                state = {"options": fitted.options, "model": fitted.state_dict()}
            state = distributed.agree(state)
            assert state is not None
            if checkpoint is not None and seconds is None:  # a deadline may have cut it short
                checkpoint.write(**state)
        finder = self.finder(**state["options"])
        finder.load_state_dict(state["model"], assign=True)
        return finder

    def _try_a_head(self, job: Job, graph: LabelGraph) -> None:
        """Meet bad options, or kernels that cannot run here, before the finders take their time."""
        head = ShortlistHead(1, graph, **self.options(job)).to(job.device).eval()
        zeros = torch.zeros(1, 1, dtype=torch.long, device=job.device)
        with torch.enable_grad():
            head(zeros[:, :, None].float(), zeros, zeros).sum().backward()


def _held_out_folds(training: Labelled, seed: int) -> list[np.ndarray]:
    """The rows of enough folds to give `_HELD_OUT_ROWS`, or of all."""
    shuffled = training.shuffled(seed)
    num_folds = max(_FOLDS, len(training.rows) // _HELD_OUT_ROWS)
    fold_of_row = shuffled.group_numbers() % num_folds
    needed = math.ceil(_HELD_OUT_ROWS * num_folds / len(training.rows))
    return [shuffled.rows[fold_of_row == fold] for fold in np.unique(fold_of_row)[:needed]]


def _within_time(job: Job, folds: list[Fold]) -> list[Fold]:
    """The folds, with only as many rows as there is time to make shortlists for."""
    seconds = distributed.agree(job.seconds_left(1.0))
    if seconds is None:
        return folds
    num_rows = max(_LEAST_HELD_OUT_ROWS, int(seconds * _ROWS_PER_SECOND))
    return [fold._replace(rows=fold.rows[: num_rows // len(folds)]) for fold in folds]


def _unaware_of(job: Job, rows: np.ndarray) -> Job:
    """`job` without `rows`, which then do not count towards a label's three rows either.

    Otherwise a label that is left with two would be sure to have its third among `rows`.
    """
    job = job.without_rows(rows)
    if job.data.distinct is None:
        return job
    return replace(job, data=replace(job.data, distinct=job.data.distinct_rows()))


def _split(training: Labelled, fold: Fold) -> tuple[Fold, Fold]:
    """The fold's rows that teach the head, and those that judge it."""
    judges = training.subset(fold.rows).group_numbers() % _JUDGING == 0
    if judges.all():  # a single group must serve both ends
        return fold, fold
    return fold._replace(rows=fold.rows[~judges]), fold._replace(rows=fold.rows[judges])


def _some(part: Labelled, seed: int) -> Labelled:
    return part.subset(part.shuffled(seed).rows[:_HELD_OUT_ROWS])


def _assembled(job: Job, finder: Finder, graph: LabelGraph, head: ShortlistHead) -> ShortlistRGMP:
    model = ShortlistRGMP(finder, graph, head.on_graph(graph))
    if job.config.pos_weight is not None:  # a weight on the loss would move a logit by as much
        model.offsets += torch.as_tensor(np.log(job.config.pos_weight)).to(model.offsets)
    return model.eval()


def _scored(parts: list[tuple[ShortlistRGMP, Labelled]]) -> Labelled:
    """Subsets of one `Labelled`, joined, with each one's probabilities in place of `X`."""
    proba = sparse.vstack([model.proba(part.X, part.rows) for model, part in parts], format="csr")
    rows = np.concatenate([part.rows for _, part in parts])
    return with_scores(parts[0][1], rows, proba)
