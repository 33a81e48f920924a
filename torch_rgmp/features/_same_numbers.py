"""Finding rows of numbers that are equal, or nearly so.

In each search, the first `num_training` rows of `X` train, and the rest validate.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import sparse

from torch_rgmp._utils.labels import row_chunks
from torch_rgmp._utils.typing import Matrix
from torch_rgmp.features._links import (
    MARGIN,
    Likeness,
    common_size,
    first_with_key,
    links_among,
    links_to,
    no_links,
    sample_of,
)
from torch_rgmp.features._near_points import WIDE, near_pairs, noisy_repeats
from torch_rgmp.features._scaler import FeatureScaler

_JUDGED_COLUMNS = 64
# A row with fewer fractions, and fewer values other than 0, may be one of a few categories.
_LEAST_FRACTIONS = 3
_LEAST_VALUES = 16
_LEAST_LEVELS = 12  # a column with fewer different values is a category or a rating
_MOST_TIES = 0.1  # of the rows; among few columns, a usual value brings unrelated rows together
# More cells are projected at random to that many columns, which keeps distances within a fifth.
_MOST_CELLS = 1 << 23
_DIMENSIONS = 64


def measured_columns(X: Matrix, columns: np.ndarray) -> np.ndarray:
    """Those of the `columns` that have too many different values to be categories."""
    sample = X[sample_of(X.shape[0])]
    num_rows = sample.shape[0]
    most_ties = max(1, int(_MOST_TIES * num_rows))
    has_many_levels = np.zeros(len(columns), bool)
    has_usual_value = np.zeros(len(columns), bool)
    for chunk in row_chunks(len(columns), num_rows):
        ordered = np.sort(_dense(sample[:, columns[chunk]]), axis=0)
        has_many_levels[chunk] = 1 + (np.diff(ordered, axis=0) > 0).sum(0) >= _LEAST_LEVELS
        has_usual_value[chunk] = (ordered[most_ties:] == ordered[:-most_ties]).any(0)
    if has_many_levels.sum() >= WIDE:
        return columns[has_many_levels]
    return columns[has_many_levels & ~has_usual_value]


def by_equal_rows(X: Matrix, num_training: int) -> Likeness:
    """Link the rows that are equal, and not by chance. A sparse `X` stays sparse."""
    if isinstance(X, np.ndarray):
        columns = np.arange(X.shape[1])
        firsts = first_with_key(_row_hashes(X, columns))
        return _likeness(X, columns, firsts, no_links(), num_training)
    rows = sparse.csr_array(X).sorted_indices()
    np.nan_to_num(rows.data, copy=False)
    keys = rows @ np.random.default_rng(0).random(X.shape[1])
    is_short = np.diff(rows.indptr) < _LEAST_FRACTIONS
    links = links_among(links_to(first_with_key(keys)), ~is_short)
    return Likeness(links, links, is_short)


def by_whole_rows(X: Matrix, num_training: int, telling: np.ndarray | None = None) -> Likeness:
    """Link the rows that are equal, or very near, and not by chance.

    Only the values in the `telling` columns, by default all, say what is chance.
    """
    columns = np.arange(X.shape[1])
    firsts = first_with_key(_row_hashes(X, columns))
    points = _points(X, np.arange(X.shape[0]), columns, num_training)
    if telling is None:
        telling = columns
    return _likeness(X, telling, firsts, near_pairs(points, num_training), num_training)


def by_measurements(X: Matrix, num_training: int, columns: np.ndarray) -> Likeness:
    """Link the rows that are noisy repeats in these columns, or equal if the columns are many."""
    firsts = first_with_key(_row_hashes(X, columns))
    different = np.unique(firsts)
    points = _points(X, different, columns, num_training)
    repeats = different[noisy_repeats(points, different < num_training)]
    is_short = np.zeros(X.shape[0], bool)
    if len(columns) < WIDE:  # a few equal ones may be the price and weight of one product
        return Likeness(repeats, no_links(), is_short)
    equal_rows = _likeness(X, columns, firsts, no_links(), num_training)
    return Likeness(np.hstack([equal_rows.near, repeats]), equal_rows.equal, is_short)


def _dense(X: Matrix) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()


def _blocks(X: Matrix, rows: np.ndarray, columns: np.ndarray) -> Iterator[np.ndarray]:
    for chunk in row_chunks(len(rows), X.shape[1]):
        block = X[rows[chunk]]
        if len(columns) < X.shape[1]:
            block = block[:, columns]
        yield _dense(block)


def _row_hashes(X: Matrix, columns: np.ndarray) -> np.ndarray:
    factors = np.random.default_rng(0).integers(2**64, size=len(columns), dtype=np.uint64)
    hashes = []
    for block in _blocks(X, np.arange(X.shape[0]), columns):
        values = block.astype(np.float32, order="C")
        values[np.isnan(values)] = np.nan  # of which there are many in bits,
        values += 0.0  # and this makes 0 of -0
        hashes.append(values.view(np.uint32) @ factors)
    return np.concatenate(hashes)


def _points(X: Matrix, rows: np.ndarray, columns: np.ndarray, num_training: int) -> np.ndarray:
    """The `rows`, standardised as a model sees them."""
    sample = np.vstack(list(_blocks(X, sample_of(num_training), columns)))
    scaler = FeatureScaler.fit(sample, np.arange(len(sample)))
    blocks = (
        _dense(scaler.scaled_rows(block, np.arange(len(block))))
        for block in _blocks(X, rows, columns)
    )
    if len(columns) <= _DIMENSIONS or num_training * len(columns) <= _MOST_CELLS:
        return np.vstack(list(blocks))
    axes = np.random.default_rng(0).standard_normal((len(columns), _DIMENSIONS), np.float32)
    return np.vstack([block @ axes for block in blocks])


def _likeness(
    X: Matrix, columns: np.ndarray, firsts: np.ndarray, near: np.ndarray, num_training: int
) -> Likeness:
    """`firsts` has, for each row, the first one that equals it."""
    equal = links_to(firsts)
    near = np.hstack([equal, near])
    is_short = np.zeros(len(firsts), bool)
    if not near.size:
        return Likeness(near, equal, is_short)

    linked = np.unique(near)
    is_short[linked] = np.concatenate(list(map(_are_short, _blocks(X, linked, columns))))
    values = _dense(X[:, columns[:: max(1, len(columns) // _JUDGED_COLUMNS)]])
    among_all = _are_unusual(values, np.arange(num_training))
    among_different = _are_unusual(values, np.unique(firsts[:num_training]))
    return Likeness(links_among(near, among_all), links_among(equal, among_different), is_short)


def _are_short(block: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(block)
    fractions = np.count_nonzero(values % 1, axis=1)
    return (fractions < _LEAST_FRACTIONS) & (np.count_nonzero(values, axis=1) < _LEAST_VALUES)


def _are_unusual(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """For each row, whether no other is likely to equal it, going by the `counted` rows' values."""
    information = np.zeros(len(values))
    for column in values.T:
        levels, distinct = pd.factorize(column, use_na_sentinel=False)
        counts = np.bincount(levels[counted], minlength=len(distinct))
        surprise = np.log(len(counted) / counts.clip(min=1))
        # A column's usual value says nothing. But among distinct values, the commonest is a copy's.
        if counts.max() >= common_size(len(counted)):
            surprise[counts.argmax()] = 0
        information += surprise[levels]
    return information > np.log(len(counted)) + MARGIN
