"""Finding columns by name, whatever their stray spaces and letter case."""

import fnmatch
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from torch_rgmp.io._source import Source
from torch_rgmp.io._types import listing, shorten

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u2060"))


def tidy(text: str) -> str:
    """`text` with composed accents, single spaces and no invisible characters."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_INVISIBLE).split())


def fold(name: object) -> str:
    """The form in which two spellings of a name are equal."""
    return unicodedata.normalize("NFKC", tidy(str(name))).casefold()


class NameIndex:
    """Positions of names. An exact match wins over one that differs in spaces or case."""

    def __init__(self, names: Sequence[object]) -> None:
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._folded: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            self._exact[str(name)].append(position)
            self._folded[fold(name)].append(position)

    def find(self, name: object) -> list[int]:
        """Every position that matches: none, one, or several if the name is ambiguous."""
        return self._exact.get(str(name)) or self._folded.get(fold(name), [])


def select_labels(
    source: Source, names: Sequence[str], wanted: Sequence[str], strict: bool
) -> list[int]:
    """Positions, in file order, of the columns that `wanted` names or matches as a pattern."""
    index = NameIndex(names)
    chosen: set[int] = set()
    for name in wanted:
        found = index.find(name)
        if len(found) > 1:
            raise source.error(f"labels= names {shorten(name)}, but {len(found)} columns match it")
        if not found and any(wildcard in name for wildcard in "*?["):
            pattern = re.compile(fnmatch.translate(fold(name)))
            found = [i for i, column in enumerate(names) if pattern.match(fold(column))]
        if strict and not found:
            raise source.error(
                f"labels= asks for {shorten(name)}, which matches no column of {listing(names)}"
            )
        chosen.update(found)
    return sorted(chosen)
