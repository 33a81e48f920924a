"""What every expert is given, and what it must do."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.jobs import FitData, Job, Stage, whole_groups
from torch_rgmp.features import FeatureScaler, View

#: The rate by which `max_time` becomes a budget: about what two cores sustain on small matrices.
OPERATIONS_PER_SECOND = 2e10
#: More held-out rows teach the graph head and the decision rules no more, and cost time to score.
MAX_SCORED_ROWS = 1 << 15
# On Delicious, with 26 rows for each word, a weight for each word added nothing to the networks.
# On three sets with up to 3, it did.
_ROWS_PER_WORD = 10
_LARGEST_HALF = torch.finfo(torch.float16).max


@dataclass(frozen=True)
class Shape:
    """All that an expert may size itself by.

    Attributes:
        rows: The number of training rows.
        width: The number of features.
        per_row: How many of them are non-zero in the average row; `width` unless `words`.
        labels: The number of labels.
        words: Whether the features are wide and mostly zero.
        seconds: What is left of `max_time`.
        view: The `kind` of the `View`, or of the `Features`, that these features are.
        hides_rows: Whether the model must not give rows away, as without `store_rows`.
    """

    rows: int
    width: int
    per_row: float
    labels: int
    words: bool
    seconds: float | None = None
    view: str = "features"
    hides_rows: bool = False

    @property
    def crowded(self) -> bool:
        """Whether the features are words, but so few that many rows are alike."""
        return self.words and self.view == "features" and self.rows > _ROWS_PER_WORD * self.width

    def most_rows(self, fits: Callable[[int], bool]) -> int:
        """The greatest number of the rows that `fits` some budget."""
        return bisect_right(range(1, self.rows + 1), False, key=lambda rows: not fits(rows))


@dataclass(frozen=True)
class Task:
    """What an expert is fitted to.

    Attributes:
        job: The fit, with its device, deadline and settings. Its training rows have only the
            columns of `view`.
        scaler: What the features pass through before they reach an expert.
        shape: The data's shape.
        order: The training rows, shuffled, so that any first part of them is a fair sample. Rows
            of one group, which must never score each other, are side by side.
        scored: How many of the first rows in `order` need a held-out score.
        view: What the columns of the training rows are, unless the features themselves.
        label_rows: Its `label_rows`, unscaled.
    """

    job: Job
    scaler: FeatureScaler
    shape: Shape
    order: np.ndarray
    scored: int
    view: View | None = None
    label_rows: Matrix | None = None

    @property
    def data(self) -> FitData:
        """The training rows, with only the columns of `view`."""
        return self.job.data

    def stage(self, name: str, revision: int = 1) -> Stage:
        """A stage whose name tells the view."""
        if self.view is not None:
            name = f"{name} on {self.view.name}"
        return Stage(name, revision)

    @property
    def groups(self) -> np.ndarray:
        """For each row in `order`, the number of its group, from 0 up."""
        return self.data.training.subset(self.order).group_numbers()

    @property
    def cuts(self) -> np.ndarray:
        """The places at which `order` can be cut between groups, with both ends."""
        return self.data.training.subset(self.order).group_starts()

    def first_rows(self, count: int) -> tuple[Matrix, sparse.csr_array, np.ndarray]:
        """The scaled features, the labels and the weights of the first `count` rows in `order`."""
        training = self.data.training
        rows = self.order[:count]
        return self.scaler.scaled_rows(training.X, rows), training.y[rows], training.weight[rows]

    def are_distinct(self, count: int) -> np.ndarray:
        """Which of the first `count` rows in `order` are among the data's `distinct` ones."""
        if self.data.distinct is None:
            return np.ones(count, bool)
        return np.isin(self.order[:count], self.data.distinct)

    def scaled_label_rows(self) -> Matrix:
        """`label_rows`; as embeddings, scaled like the rows and then to unit length."""
        assert self.label_rows is not None
        if self.shape.words:
            return self.label_rows
        scaled = self.scaler.scaled_rows(self.label_rows, np.arange(self.label_rows.shape[0]))
        return scaled / np.linalg.norm(scaled, axis=1, keepdims=True).clip(min=1e-6)

    def whole_groups(self, count: int) -> int:
        """The most first rows, up to `count`, that end with a group; and at least one group."""
        return whole_groups(self.data.training.subset(self.order), count)

    def with_later_rows(self, expert: "Expert", scores: Tensor, cells_per_row: int = 0) -> Tensor:
        """The held-out `scores` of the first rows, then those of `expert` up to `scored`."""
        parts = [scores]
        later = self.order[len(scores) : self.scored]
        device = next(expert.buffers()).device
        for chunk in row_chunks(len(later), max(cells_per_row, self.shape.width)):
            X = self.scaler.scaled_rows(self.data.training.X, later[chunk])
            if not isinstance(X, np.ndarray):
                X = X.toarray()
            parts.append(expert(torch.from_numpy(X).to(device)).cpu())
        return torch.cat(parts)


class Fitted(NamedTuple):
    """An expert, with its held-out `scores [scored, L, C]` on the CPU and any epochs' records."""

    expert: "Expert"
    scores: Tensor
    history: Sequence[dict[str, Any]] = ()


class Expert(nn.Module, ABC):
    """A module from scaled features `[B, N]` to scores `[B, L, C]` on the scale of logits.

    All that it learns is in its state dict, and its `forward` can be exported.

    Attributes:
        name: Its key in the model, the model file and the checkpoint folder.
        revision: Raised whenever `fit` or the sizing changes, so that checkpoints are redone.
        num_scores: How many scores it gives each label, C.
        views: The values of `Shape.view` that it may be fitted to.
        stores_rows: Whether training rows can be read from it. It then needs `store_rows`.
        replaces_rows: Whether it takes the place of such an expert, and so is not used with one.
        accepts_sparse: Whether `forward` also takes a CSR tensor.
        required: Whether it is fitted even if it would cost more than `max_time` allows.
        stages: Regular expressions for the names of the stages that it gives to `Job.train`. An
            expert that has some is fitted by all processes together, after the others; one that
            has none, by the first process alone.
        options: Its JSON config, from which `from_options` builds a module of the same shapes.
    """

    name: ClassVar[str]
    revision: ClassVar[int] = 1
    num_scores: int = 1
    views: ClassVar[tuple[str, ...]] = ("features",)
    stores_rows: ClassVar[bool] = False
    replaces_rows: ClassVar[bool] = False
    accepts_sparse: ClassVar[bool] = False
    required: ClassVar[bool] = False
    stages: ClassVar[tuple[str, ...]] = ()
    options: dict[str, Any]

    @classmethod
    @abstractmethod
    def suits(cls, shape: Shape) -> bool:
        """Whether it is worth fitting to data of this shape."""

    @classmethod
    @abstractmethod
    def cost(cls, shape: Shape) -> float:
        """Roughly how many arithmetic operations `fit` would take."""

    @classmethod
    def scorable_rows(cls, shape: Shape) -> int:
        """For how many rows it can give held-out scores at no further cost."""
        return min(shape.rows, MAX_SCORED_ROWS)

    @classmethod
    def sample_rows(cls, shape: Shape) -> int:
        """How many rows it can afford to learn from. If not all, it must prove its worth."""
        return shape.rows

    @classmethod
    @abstractmethod
    def fit(cls, task: Task) -> Fitted:
        """Learn, and score each of the first `task.scored` rows without its group's labels."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        """A module to load a state dict into."""
        return cls(**options)

    def weights(self) -> list[Tensor]:
        """The tensors that are most of its size, and need no more than half precision."""
        tensors = self.state_dict().values()
        return [tensor for tensor in tensors if tensor.is_floating_point() and tensor.ndim > 1]

    def round_weights(self) -> None:
        """Round its `weights` to half precision, in which the model file then stores them."""
        for tensor in self.weights():
            tensor.copy_(torch.where(tensor.abs() < _LARGEST_HALF, tensor.half(), tensor))
