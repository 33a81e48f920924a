"""Finding columns by name, whatever their stray spaces and letter case."""

import fnmatch
import unicodedata
from collections import defaultdict
from collections.abc import Sequence

from torch_rgmp._utils.messages import listing, shorten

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
        self._names = names
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._folded: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(names):
            self._exact[str(name)].append(position)
            self._folded[fold(name)].append(position)

    def find(self, name: object) -> list[int]:
        """Every position that matches: none, one, or several if the name is ambiguous."""
        return self._exact.get(str(name)) or self._folded.get(fold(name), [])

    def match(self, pattern: object) -> list[int]:
        """`find`; or else the positions in a range such as `anger:trust`, or that fit `tag_*`."""
        found = self.find(pattern)
        if found or not isinstance(pattern, str):
            return found
        colons = [place for place, character in enumerate(pattern) if character == ":"]
        for cut in colons:  # any of them, since a name may hold one too
            first = self.find(pattern[:cut])
            last = self.find(pattern[cut + 1 :])
            if len(first) == len(last) == 1:
                return list(range(min(first + last), max(first + last) + 1))
        if not any(wildcard in pattern for wildcard in "*?["):
            return []
        fitting = fnmatch.filter(self._folded, fold(pattern))
        return sorted(position for name in fitting for position in self._folded[name])

    def position(self, name: object, asker: str) -> int:
        """The one position that matches a name given by the option `asker`."""
        found = self.find(name)
        if len(found) != 1:
            known = listing(self._names)
            raise ValueError(f"{asker} asks for {shorten(name)}, which is not one of {known}")
        return found[0]


def are_numbered(names: Sequence[str]) -> bool:
    """Whether these are the positions that stand in for names, as in libsvm."""
    numbers = [str(number) for number in range(len(names) + 1)]
    return list(names) in (numbers[:-1], numbers[1:])  # counted from 0, or from 1
