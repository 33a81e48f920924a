"""What the command says on stderr: progress, warnings and errors."""

import io
import re
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# Advice that does not turn into flags word by word.
_PHRASES = {
    "quoting=False": "--no-quoting",
    "zero_based=False": "--one-based",
    "set separator=": "set tag_separator=",
    "set the type": "set its --type",
    "set the column's type": "set the column's --type",
    'pass readout="label" in place of the flat readout, or ': "",
    "RGMPClassifier() with its defaults": "--model rgmp",
    "in place of percentiles": "in place of --percentiles",
}
_KEYWORD = re.compile(
    r"""
    (?<!\w)(?:'[^']*'|"[^"]*")                # the user's own text, which stays as it is
    | (?<![^\s(])(?P<name>[a-z_]+)
      (?: (?P<equals>=)(?P<value>(?=[\w'"]))? | (?=(?P<verb>\ must\ |\ is\ ')|[\s,;]|$) )
    """,
    re.VERBOSE,
)


class Console:
    """Messages for the user, with the library's keywords spelled as flags.

    Args:
        flags: The flag of each keyword that the running command has.
        quiet: Whether to leave out progress.

    Attributes:
        rank: This process's number under `torchrun`. Above 0, only an error is shown.
    """

    def __init__(self, flags: Mapping[str, str], *, quiet: bool = False) -> None:
        self.flags, self.quiet, self.rank = flags, quiet, 0
        self._warned: set[str] = set()

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Show Python's warnings here, and let no locale make printing fail."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")

        def show(message: Warning | str, *_: Any, **__: Any) -> None:
            self.warn(str(message))

        with warnings.catch_warnings():
            warnings.showwarning = show
            yield

    def note(self, text: str) -> None:
        """Report progress."""
        if not self.quiet and not self.rank:
            print(text, file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        """Report something skipped or assumed, once."""
        if text not in self._warned and not self.rank:
            self._warned.add(text)
            print(f"rgmp: warning: {self.reworded(text)}", file=sys.stderr, flush=True)

    def error(self, error: Exception) -> None:
        """Report why the command stops. Every process does, since it may be alone in failing."""
        text = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.filename and error.strerror:
            text = f"{error.filename}: {error.strerror.lower()}"
        where = f" in process {self.rank}" if self.rank else ""
        print(f"rgmp: error{where}: {self.reworded(text)}", file=sys.stderr)

    def reworded(self, text: str) -> str:
        """`text` on one line, with `decimal=','` as `--decimal ','`."""

        def as_flag(match: re.Match[str]) -> str:
            name = match["name"]
            is_subject = match["verb"] and (
                not match.start() or match.string[match.start() - 2] == ":"
            )
            if name not in self.flags or not (match["equals"] or "_" in name or is_subject):
                return match[0]
            return self.flags[name] + ("" if match["value"] is None else " ")

        text = " ".join(map(str.strip, text.splitlines()))
        for phrase, replacement in _PHRASES.items():
            text = text.replace(phrase, replacement)
        return _KEYWORD.sub(as_flag, text)
