"""The one place that knows the model file's earlier formats.

A file's header is brought up to date as it is read, so all other code sees today's format only.
Each module here owns one part of the header. A new format version adds an entry to `_STEPS`.
"""

from collections.abc import Callable
from typing import Any

from torch_rgmp.estimators.storage._migrations import columns, recipes

# The functions that turn the header of a version into that of the next.
_STEPS: dict[int, list[Callable[[dict[str, Any]], dict[str, Any]]]] = {
    1: [recipes.from_version_1, columns.from_version_1],
}
CURRENT_VERSION = max(_STEPS) + 1


def upgraded(contents: dict[str, Any], version: int) -> dict[str, Any]:
    """The header `contents` of a file of that format `version`, in today's format."""
    for earlier in range(version, CURRENT_VERSION):
        for step in _STEPS[earlier]:
            contents = step(contents)
    return contents
