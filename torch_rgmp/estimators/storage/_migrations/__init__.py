"""The one place that knows what earlier releases stored.

A model file's header is brought up to date as it is read, so all other code sees today's format
only. `columns` and `recipes` each own one part of the header, and a new format version adds an
entry to `_STEPS`. `checkpoints` lets a fit resume from an earlier release's folder.
"""

from collections.abc import Callable
from typing import Any

from torch_rgmp.estimators.storage._migrations import columns, recipes


def _with_parts_of_version_2(contents: dict[str, Any]) -> dict[str, Any]:
    """Version 1 kept no held-out scores, and packed no tensors."""
    return {**contents, "held_out": {}, "packed": {}}


# The functions that turn the header of a version into that of the next.
_STEPS: dict[int, list[Callable[[dict[str, Any]], dict[str, Any]]]] = {
    1: [recipes.from_version_1, columns.from_version_1, _with_parts_of_version_2],
    2: [columns.from_version_2, recipes.from_version_2],
}
CURRENT_VERSION = max(_STEPS) + 1


def upgraded(contents: dict[str, Any], version: int) -> dict[str, Any]:
    """The header `contents` of a file of that format `version`, in today's format."""
    for earlier in range(version, CURRENT_VERSION):
        for step in _STEPS[earlier]:
            contents = step(contents)
    return contents
