"""Kernel ridge regression on a text, starting from how well it matches each label's own name."""

from typing import ClassVar

import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from torch_rgmp._utils.typing import Matrix
from torch_rgmp.estimators.experts._base import Task
from torch_rgmp.estimators.experts._kernel import KernelExpert
from torch_rgmp.estimators.experts._ridge import keep_csr, stored_times


class TextKernelExpert(KernelExpert):
    """Scores `[B, L, 1]`. The kernel learns what the matches, and their squares, leave unexplained.

    A match is the share of a label's name or description that is found in the text; or, between
    embeddings, their cosine. All labels share its weight, so even a rare one profits.
    """

    name = "text_kernel"
    num_scores = 1
    views = ("grams", "embedding")
    ridges: ClassVar[tuple[float, ...]] = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
    sharpnesses: ClassVar[dict[bool, tuple[float, ...]]] = {True: (0.75,), False: (0.5,)}
    manhattan = False

    label_values: Tensor
    label_columns: Tensor
    label_starts: Tensor
    prior_weights: Tensor

    def __init__(
        self,
        rows: int,
        entries: int,
        num_labels: int,
        words: bool,
        label_rows: int,
        label_entries: int,
    ) -> None:
        super().__init__(rows, entries, num_labels, words)
        self.options |= {"label_rows": label_rows, "label_entries": label_entries}
        self.register_buffer("label_values", torch.zeros(label_entries))
        self.register_buffer("label_columns", torch.zeros(label_entries, dtype=torch.int32))
        self.register_buffer("label_starts", torch.zeros(label_rows, dtype=torch.int32))
        self.register_buffer("prior_weights", torch.zeros(2 * label_rows // num_labels))

    @classmethod
    def for_task(cls, task: Task, X: Matrix) -> "TextKernelExpert":
        labels = sparse.csr_array(task.scaled_label_rows())
        expert = cls.storing(X, task.shape.labels, labels.shape[0], labels.nnz)
        keep_csr(labels, expert.label_values, expert.label_columns, expert.label_starts)
        return expert

    def priors(self, x: Tensor) -> Tensor:
        if self.words:
            x = x.sign()
        else:
            x = functional.normalize(x)
        matches = stored_times(self.label_values, self.label_columns, self.label_starts, x)
        matches = matches.unflatten(0, (-1, len(self.rates))).mT
        return torch.cat([matches, matches * matches.abs()])

    def weighed(self, priors: Tensor) -> Tensor:
        return torch.tensordot(self.prior_weights, priors, dims=1)

    def set_prior_weights(self, weights: Tensor) -> None:
        self.prior_weights.copy_(weights)
