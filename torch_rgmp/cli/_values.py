"""The values that options take, each parsed from its text on the command line."""

import argparse
import csv
from typing import Any


def count(text: str) -> int:
    """A whole number from 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)


def line(text: str) -> int:
    """A line's number from 1, or 0 for none."""
    return 0 if text == "0" else count(text)


def seed(text: str) -> int:
    """A whole number that NumPy takes as a seed."""
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"expected a whole number below 2**32, got {text!r}")
    return int(text)


def fraction(text: str) -> float:
    """A number between 0 and 1."""
    refusal = argparse.ArgumentTypeError(f"expected a number between 0 and 1, as 0.9, got {text!r}")
    try:
        value = float(text)
    except ValueError:
        raise refusal from None
    if not 0 < value < 1:
        raise refusal
    return value


def names(text: str) -> list[str]:
    """Names between commas. One that holds a comma stands in quotes."""
    return next(csv.reader([text], skipinitialspace=True)) or [text]


def column_type(text: str) -> tuple[str, str]:
    """`COLUMN=TYPE`."""
    name, _, kind = text.rpartition("=")
    if not name:
        raise argparse.ArgumentTypeError(f"expected COLUMN=TYPE, got {text!r}")
    return name, kind


class Renaming(argparse.Action):
    """Gathers each `OLD=NEW` in a dict."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: Any,
        option_string: str | None = None,
    ) -> None:
        old, _, new = (part.strip() for part in values.rpartition("="))
        if not old or not new:
            raise argparse.ArgumentError(self, f"expected OLD=NEW, got {values!r}")
        renamed = getattr(namespace, self.dest) or {}
        if renamed.get(old, new) != new:
            raise argparse.ArgumentError(
                self, f"{old!r} cannot be both {renamed[old]!r} and {new!r}"
            )
        setattr(namespace, self.dest, renamed | {old: new})
