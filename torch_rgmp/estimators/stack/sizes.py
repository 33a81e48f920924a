"""How large each expert is, from the shape of the data alone."""

import math
from dataclasses import dataclass

_FOLDS = 5
_SCORED_CELLS = 1 << 24  # rows times labels of held-out scores, which the head trains on
_NETWORK_FLOPS = 1e13  # for the whole bag: a few minutes on two cores
_KERNEL_ROWS = 13_000  # three matrices of this size are alive at once: 2 GB
_FOREST_WORK = 2.5e10


def _clip(value: float, least: int, most: int) -> int:
    return int(min(max(value, least), most))


@dataclass(frozen=True)
class Sizes:
    """The plan for one data set. An expert with a size of 0 is left out."""

    hidden: int
    epochs: int
    networks: int
    fold_rows: int  # held out from each network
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
    hidden = 256 if width > 8192 else 1024 if 500 < labels <= 4000 else 512
    steps = math.ceil(0.8 * rows / 128)
    if rows > 30_000:
        epochs = 10
    else:
        epochs = _clip(900 / steps, 15, 120) if words else _clip(600 / steps, 20, 60)
    per_step = hidden * (6 * 128 * (per_row + labels) + 60 * (width + labels))
    budget = _NETWORK_FLOPS if seconds is None else min(_NETWORK_FLOPS, 2e10 * seconds)
    networks = _clip(budget / (epochs * steps * per_step), 1, min(_FOLDS, rows))
    fold_rows = _clip(min(rows / _FOLDS, _SCORED_CELLS / labels / networks), 1, rows)

    kernel_rows = min(rows, _KERNEL_ROWS, 2 * _SCORED_CELLS // labels, int((4e10 / per_row) ** 0.5))
    if seconds is not None:  # inverting takes about rows**3 operations for each kernel
        kernel_rows = min(kernel_rows, int((6e9 * seconds) ** (1 / 3)))
    if kernel_rows < min(rows, max(rows / 8, 1000)) or kernel_rows < 2:
        kernel_rows = 0  # too small a sample to add to networks that see every row

    trees = int(min(300, _FOREST_WORK / (rows * (width + 10) * (labels + 20))))
    if trees < 60 or rows * labels > _SCORED_CELLS / 4:
        trees = 0
    return Sizes(hidden, epochs, networks, fold_rows, kernel_rows, trees)


def head_epochs(rows: int, batch_size: int) -> int:
    """About 500 steps; on validation rows, longer training only overfitted."""
    return _clip(round(500 / math.ceil(rows / batch_size)), 3, 12)
