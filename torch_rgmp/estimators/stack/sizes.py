"""An import path of release 0.1. Each expert in `torch_rgmp.experts` now sizes itself."""

from dataclasses import dataclass

from torch_rgmp import recipes
from torch_rgmp.experts import ForestExpert, KernelExpert, NetworkBag, Shape


@dataclass(frozen=True)
class Sizes:
    """The plan for one data set. An expert with a size of 0 is left out."""

    hidden: int
    epochs: int
    networks: int
    fold_rows: int
    kernel_rows: int
    trees: int

    @property
    def scored_rows(self) -> int:
        """The rows that have a held-out score from every expert."""
        return self.networks * self.fold_rows


def choose_sizes(
    rows: int, width: int, per_row: float, labels: int, words: bool, seconds: float | None
) -> Sizes:
    """Sizes for `rows` rows of `width` features, `per_row` of them non-zero."""
    shape = Shape(rows, width, per_row, labels, words, seconds)
    bag = NetworkBag.plan(shape)
    kernel_rows = KernelExpert.sample_rows(shape) if KernelExpert.suits(shape) else 0
    trees = ForestExpert.planned_trees(shape) if ForestExpert.suits(shape) else 0
    return Sizes(bag.hidden, bag.epochs, bag.networks, bag.fold_rows, kernel_rows, trees)


def head_epochs(rows: int, batch_size: int) -> int:
    """`recipes.head_epochs`."""
    return recipes.head_epochs(rows, batch_size)
