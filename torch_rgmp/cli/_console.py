"""What the command says on stderr: progress, warnings and errors."""

import io
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from torch_rgmp._utils.messages import CellWarning, printable


class Console:
    """Messages for the user, each on one line.

    Attributes:
        quiet: Whether to leave out progress.
        rank: This process's number under `torchrun`. Above 0, only an error is shown.
    """

    def __init__(self, *, quiet: bool = False) -> None:
        self.quiet = quiet
        self.rank = 0
        self._warned: set[str] = set()
        self._tally: dict[str, CellWarning] | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Show Python's warnings here, and let no locale make printing fail."""
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: self.warn(message)
            yield

    @contextmanager
    def tallying(self) -> Iterator[None]:
        """Add up the batches' warnings about each column's cells, and give them at the end."""
        tally: dict[str, CellWarning] = {}
        self._tally = tally
        yield
        self._tally = None
        for warning in tally.values():
            self.warn(warning)

    def note(self, text: str) -> None:
        """Report progress."""
        if not self.quiet and not self.rank:
            print(printable(text), file=sys.stderr, flush=True)

    def warn(self, warning: Warning | str) -> None:
        """Report something skipped or assumed, once."""
        if isinstance(warning, CellWarning) and self._tally is not None:
            if warning.column in self._tally:
                self._tally[warning.column].add(warning)
            else:
                self._tally[warning.column] = warning
            return
        text = _one_line(str(warning))
        if text not in self._warned and not self.rank:
            self._warned.add(text)
            print(f"rgmp: warning: {text}", file=sys.stderr, flush=True)

    def error(self, error: Exception) -> None:
        """Report why the command stops. Every process does, since it may be alone in failing."""
        text = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.filename and error.strerror:
            text = f"{error.filename}: {error.strerror.lower()}"
        where = f" in process {self.rank}" if self.rank else ""
        print(f"rgmp: error{where}: {_one_line(text)}", file=sys.stderr)


def _one_line(text: str) -> str:
    return printable(" ".join(map(str.strip, text.splitlines())))
