"""Results: files that are checked early and written whole, and tables for a terminal."""

import csv
import io
import json
import re
import sys
import tempfile
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from torch_rgmp._atomic import atomic_path
from torch_rgmp._optional import require

TABLES = (".csv", ".tsv", ".jsonl")
PICTURES = (".png", ".svg", ".pdf")

_FORMULA = re.compile(r"(?!-[0-9]+(\.[0-9]+)?\Z)(\s*[=+@-]|[\t\r])")


def suffix(path: str) -> str:
    """The extension, in lower case."""
    return Path(path).suffix.lower()


def check_output(
    path: str | None, inputs: Iterable[str | None], suffixes: Collection[str] | None = None
) -> None:
    """Refuse a path that could not be written once the work is done, or that holds an input."""
    if path is None:
        return
    target = Path(path)
    if target.is_dir() or path.endswith(("/", "\\")):
        raise ValueError(f"cannot write {path}: it is a folder")
    if target.exists() and not target.is_file():
        raise ValueError(f"cannot write {path}: it is not a regular file")
    if any(name and Path(name).resolve() == target.resolve() for name in inputs):
        raise ValueError(f"cannot write {path}: this command also uses it; choose another name")
    if suffixes is not None and suffix(path) not in suffixes:
        raise ValueError(f"cannot write {path}: its name must end in {', '.join(suffixes)}")
    folder = target.resolve().parent
    if not folder.is_dir():
        raise ValueError(f"cannot write {path}: the folder {folder} does not exist")
    try:
        tempfile.NamedTemporaryFile(dir=folder, prefix="..", suffix=target.name).close()
    except OSError as error:
        raise ValueError(f"cannot write {path}: {str(error.strerror).lower()}") from None
    if suffixes is not None and suffix(path) in PICTURES:
        require("matplotlib", "drawing a picture")


@contextmanager
def _text_file(path: str | None) -> Iterator[IO[str]]:
    if path is not None:
        with atomic_path(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            yield file
        return
    if isinstance(sys.stdout, io.TextIOWrapper):  # data, which the locale must not alter
        sys.stdout.reconfigure(encoding="utf-8")
    yield sys.stdout


def write_table(
    path: str | None, header: Sequence[str], rows: Iterable[Sequence[Any]], *, joiner: str = ";"
) -> None:
    """Stream rows as CSV, TSV or JSON Lines, by extension; without a path, as CSV to stdout.

    In CSV and TSV a list is joined by `joiner`, and text that a spreadsheet would run as a formula
    gets a leading apostrophe.
    """

    def as_cell(value: Any) -> Any:
        value = joiner.join(value) if isinstance(value, list) else value
        return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value

    kind = ".csv" if path is None else suffix(path)
    with _text_file(path) as file:
        if kind == ".jsonl":
            for row in rows:
                record = dict(zip(header, row, strict=True))
                print(json.dumps(record, ensure_ascii=False, default=str), file=file)
            return
        writer = csv.writer(file, delimiter="\t" if kind == ".tsv" else ",", lineterminator="\n")
        writer.writerow(map(as_cell, header))
        writer.writerows(map(as_cell, row) for row in rows)


def write_picture(path: str, figure: Any) -> None:
    """Save a matplotlib figure, with one warning however many characters its fonts lack."""
    with atomic_path(path) as temporary, warnings.catch_warnings(record=True) as caught:
        figure.savefig(temporary, dpi=150)
    for warning in caught:
        lacking = "missing from font" in str(warning.message)
        text = f"{path}: no installed font has some characters; a browser shows them in .svg"
        warnings.warn(text if lacking else warning.message, stacklevel=2)


def print_json(results: Any) -> None:
    """Print results for a program."""
    print(json.dumps(results, indent=2))


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print aligned columns: text to the left, and numbers, to four places, to the right."""
    table = [header, *rows]
    texts = [[f"{v:.4f}" if isinstance(v, float) else str(v) for v in row] for row in table]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    pads = [str.ljust if isinstance(value, str) else str.rjust for value in table[-1]]
    for row in texts:
        cells = zip(pads, row, widths, strict=True)
        print("  ".join(pad(t, width + len(t) - _width(t)) for pad, t, width in cells).rstrip())


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)
