"""Tags that one of several files lacks, perhaps because they were not in use when it was tagged.

If all files were tagged alike, the rows that have a tag are spread over them by chance. How likely
it then is that a file gets none of them follows from the hypergeometric distribution. Among
thousands of rare tags, some will be lacking in an unlikely way. So each is judged by how many cases
at least as unlikely all the tags and files together would give by chance.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse, special

from torch_rgmp._utils.messages import listing, option, shorten
from torch_rgmp.io._label_matrix import with_cells
from torch_rgmp.io._options import ReadOptions
from torch_rgmp.io._source import Source
from torch_rgmp.io._types import Dataset, ReadError

_FAR_BEYOND_CHANCE = 1e-3  # at most this share of sets that were split at random is refused


def with_lacking_tags_settled(
    data: Dataset,
    sources: Sequence[Source],
    last_numbers: Sequence[int],
    corrections: Sequence[int],
    options: ReadOptions,
) -> Dataset:
    """`data` with such tags unknown or absent in their files, as `tags_not_in_file` says.

    Args:
        data: The rows of all files, which list only the tags that apply.
        sources: The files.
        last_numbers: The number of each file's last row.
        corrections: The numbers of the rows that replaced one of an earlier file. They were picked
            for their tags, so they show nothing about how common a tag is.
        options: Those of `read`.

    Raises:
        ReadError: A file lacks a tag far beyond chance, and the option is not set.
    """
    if len(sources) == 1 or options.tags_not_in_file == "absent":
        return data
    file_of_row = np.searchsorted(last_numbers, data.row_numbers)
    is_correction = np.isin(data.row_numbers, corrections)
    present = sparse.csr_array(data.y == 1)
    is_counted = ~is_correction & (present.sum(1) > 0)
    rows = np.bincount(file_of_row[is_counted], minlength=len(sources))  # [files]
    counts = _tags_per_file(present, file_of_row, is_counted, len(sources))  # [files, L]
    expected = _expected_as_unlikely(_chance_of_lacking(rows, counts))
    corrected = _tags_per_file(present, file_of_row, is_correction, len(sources))
    is_lacking = (counts == 0) & (counts.sum(0) > 0) & (rows[:, None] > 0)
    is_lacking &= ~_are_made_up_for(rows, counts, corrected.sum(0), is_correction.sum())

    if options.tags_not_in_file is None:
        is_far_beyond_chance = is_lacking & (expected < _FAR_BEYOND_CHANCE)
        if is_far_beyond_chance.any():
            raise _refusal(data, sources, is_far_beyond_chance, rows, counts)
        return data

    is_unknown = is_lacking & (expected < 1) & (corrected == 0)
    # A file of corrections may be as old as the file that it corrects.
    is_unknown_in_corrections = is_unknown.any(0) & (counts + corrected == 0)
    cells = []
    for file in range(len(sources)):
        is_in_file = file_of_row == file
        cells.append(_cells(is_in_file & ~is_correction, is_unknown[file]))
        cells.append(_cells(is_in_file & is_correction, is_unknown_in_corrections[file]))
    row, label = np.concatenate(cells, axis=1)
    return replace(data, y=with_cells(data.y, row, label, np.full(len(row), np.nan, np.float32)))


def _tags_per_file(
    present: sparse.csr_array, file_of_row: np.ndarray, is_counted: np.ndarray, files: int
) -> np.ndarray:
    rows = np.flatnonzero(is_counted)
    shape = (files, len(file_of_row))
    members = sparse.csr_array((np.ones(len(rows), int), (file_of_row[rows], rows)), shape)
    return (members @ present).toarray()


def _chance_of_lacking(rows: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`[files, L]`: the chance that all rows with the tag fall outside the file."""
    total = rows.sum()
    outside = total - rows[:, None]
    tagged = np.minimum(counts.sum(0), outside)
    chance = np.exp(_log_ordered_draws(outside, tagged) - _log_ordered_draws(total, tagged))
    return np.where(counts.sum(0) <= outside, chance, 0)


def _expected_as_unlikely(chance: np.ndarray) -> np.ndarray:
    """For each of these events, the expected number of events that are no more likely."""
    ordered = np.sort(chance, axis=None)
    return ordered.cumsum()[np.searchsorted(ordered, chance, side="right") - 1]


def _log_ordered_draws(rows: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    return special.gammaln(rows + 1) - special.gammaln(rows - drawn + 1)


def _are_made_up_for(
    rows: np.ndarray, counts: np.ndarray, corrected: np.ndarray, num_corrections: int
) -> np.ndarray:
    """`[files, L]`: whether corrections hold half the rows with the tag that the file would have.

    Someone has then gone through the file for that tag. What any rows would have does not count,
    since a new export may simply overlap an old one.
    """
    rate = counts.sum(0) / np.maximum(rows.sum() - rows[:, None], 1)
    return 2 * (corrected - rate * num_corrections) >= rate * rows[:, None]


def _cells(is_row: np.ndarray, is_label: np.ndarray) -> np.ndarray:
    """`[2, cells]`: each of these rows with each of these labels."""
    return np.reshape(np.meshgrid(np.flatnonzero(is_row), np.flatnonzero(is_label)), (2, -1))


def _refusal(
    data: Dataset,
    sources: Sequence[Source],
    is_lacking: np.ndarray,
    rows: np.ndarray,
    counts: np.ndarray,
) -> ReadError:
    file = int(is_lacking.any(1).argmax())
    elsewhere = counts.sum(0)
    commonest, *rarer = sorted(np.flatnonzero(is_lacking[file]), key=lambda tag: -elsewhere[tag])
    problem = (
        f"no row has the tag {shorten(data.label_names[commonest])}, which "
        f"{elsewhere[commonest]:,} of the {rows.sum() - rows[file]:,} tagged rows in the other "
        "files have"
    )
    if rarer:
        problem += f", nor {listing([data.label_names[tag] for tag in rarer])}"
    return sources[file].error(
        f"{problem}; set {option('tags_not_in_file', 'unknown')} if this file was tagged without "
        f"it in mind, {option('tags_not_in_file', 'absent')} if it applies to no row here, or "
        f"{option('rename_tags')} if it has another name here"
    )
