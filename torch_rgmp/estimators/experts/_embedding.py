"""Ridge regression on a text's embedding, starting from its cosine with each label's name."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from torch_rgmp.estimators.experts._base import Expert, Fitted, Shape, Task
from torch_rgmp.estimators.experts._matches import NameMatches
from torch_rgmp.estimators.experts._ridge import as_logit, fit_ridge
from torch_rgmp.estimators.experts._text_kernel import TextKernelExpert
from torch_rgmp.features import LEAST_ROWS

_MOST_AXES = 64  # whose products are 2,080 features
_LINEAR_SHARE = 0.7  # the length of the embedding beside those products


class EmbeddingExpert(Expert):
    """Scores `[B, L, 1]` from the embedding's direction, and the products of its main components.

    The products stand in for a kernel on stored rows. Without them, banking's average precision
    was 0.02 lower on held-out training rows.
    """

    name = "ridge"
    views = ("embedding",)
    replaces_rows = True

    axes: Tensor
    pairs: Tensor
    slopes: Tensor
    bias: Tensor

    def __init__(self, width: int, axes: int, num_labels: int, matches: Sequence[int]) -> None:
        super().__init__()
        self.options = {
            "width": width,
            "axes": axes,
            "num_labels": num_labels,
            "matches": list(matches),
        }
        self.matches = NameMatches(matches[0], matches[1], num_labels)
        self.register_buffer("axes", torch.zeros(width, axes))
        self.register_buffer("pairs", torch.triu_indices(axes, axes), persistent=False)
        self.register_buffer("slopes", torch.zeros(width + self.pairs.size(1), num_labels))
        self.register_buffer("bias", torch.zeros(num_labels))

    def features(self, directions: Tensor) -> Tensor:
        """`[B, m]` from embeddings of unit length."""
        components = directions @ self.axes
        products = components[:, self.pairs[0]] * components[:, self.pairs[1]]
        return torch.cat([_LINEAR_SHARE * directions, 2**0.5 * products], dim=1)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.normalize(x)
        return as_logit(self.features(x) @ self.slopes + self.bias + self.matches(x))[..., None]

    @classmethod
    def suits(cls, shape: Shape) -> bool:
        return not shape.words and TextKernelExpert.suits(shape)

    @classmethod
    def sample_rows(cls, shape: Shape) -> int:
        """With more rows than a kernel could hold, networks join it."""
        return TextKernelExpert.sample_rows(shape)

    @classmethod
    def cost(cls, shape: Shape) -> float:
        rows = cls.sample_rows(shape)
        width = shape.width + _axis_count(shape, rows) ** 2 / 2
        return 6 * rows * width * (min(rows, width) + shape.labels)

    @classmethod
    def fit(cls, task: Task) -> Fitted:
        size = TextKernelExpert.sample_size(task)
        task.job.report(f"{task.stage('ridge').name}: {size:,} rows")
        X, y, weight = task.first_rows(size)
        x = functional.normalize(torch.from_numpy(X))
        labels = torch.from_numpy(y.toarray())
        matches, guesses = NameMatches.fit(x.numpy(), labels, task.scaled_label_rows())

        # An often repeated row would be an axis of its own.
        distinct = x[task.are_distinct(size)]
        count = _axis_count(task.shape, len(distinct))
        expert = cls(task.shape.width, count, task.shape.labels, matches.sizes)
        _, axes = torch.linalg.eigh(distinct.T @ distinct)
        expert.axes.copy_(axes.flip(1)[:, :count].half())

        fitted = fit_ridge(expert.features(x), labels, weight, task.groups[:size], guesses)
        matches.weights *= fitted.trust
        expert.matches = matches
        expert.slopes.copy_(fitted.slopes)
        expert.bias.copy_(fitted.bias)
        scores = as_logit(fitted.left_out[: task.scored, :, None])
        return Fitted(expert, task.with_later_rows(expert, scores))


def _axis_count(shape: Shape, rows: int) -> int:
    """As many as leave the rows unsolvable.

    The slopes of the products are sums over the rows, and so are equations for their components and
    coefficients. There must be at most half as many of those as there are unknowns.
    """
    count = min(_MOST_AXES, shape.width, rows // LEAST_ROWS)
    while count * (count + 1) * shape.labels > rows * (count + shape.labels):
        count -= 1
    return count
