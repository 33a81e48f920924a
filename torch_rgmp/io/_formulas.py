"""The apostrophe that keeps a spreadsheet from running a CSV's text as a formula."""

import re

from torch_rgmp.io.cells import Text

# Apostrophes may come first, so that a text that has one of its own keeps it when it is read.
_FORMULA = re.compile(r"'*(?!-[0-9]+(\.[0-9]+)?\Z)(\s*[=+@-]|[\t\r])")


def guarded(text: str) -> str:
    """`text`, with an apostrophe before it if it starts like a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(cell: str) -> str:
    """The text that `guarded` was given. It stays text, even if it looks like a number."""
    if cell.startswith("'") and _FORMULA.match(cell):
        return Text(cell[1:].strip())
    return cell
