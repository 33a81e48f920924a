"""Results on standard output: JSON for a program, and tables for a terminal."""

import json

import pandas as pd

from torch_rgmp._utils.messages import printable

_SHOWN_CHARACTERS = 300  # of one cell


def print_json(results: object) -> None:
    """Print results for a program. JSON has no NaN, so an undefined figure is null."""
    finite = json.loads(json.dumps(results, default=str), parse_constant=lambda _: None)
    print(json.dumps(finite, indent=2))


def print_table(table: pd.DataFrame) -> None:
    """Print aligned columns, with numbers to four places."""
    table = table.map(lambda cell: printable(cell) if isinstance(cell, str) else cell)
    table = table.rename(columns=printable)
    if table.empty:
        print(*table.columns, sep="  ")
        return
    first = table.columns[0]  # as the index, it is aligned to the left
    table = table.set_index(first).rename_axis(index=None, columns=first)
    with pd.option_context("display.unicode.east_asian_width", True):
        print(table.to_string(float_format="{:.4f}".format))


def print_records(table: pd.DataFrame) -> None:
    """Print a paragraph for each row, and a line for each of its filled cells."""
    width = max(len(str(name)) for name in table.columns)
    filled = table.astype(object).where(table.notna(), "")
    for record in filled.to_dict("records"):
        print()
        for name, cell in record.items():
            text = _on_one_line(cell)
            if text:
                print(printable(f"{name!s:<{width}}  {text}"))


def _on_one_line(cell: object) -> str:
    if isinstance(cell, list):
        text = ", ".join(map(str, cell))
    elif isinstance(cell, float):
        text = f"{cell:.6g}"
    else:
        text = str(cell)
    text = " ".join(text.split())
    if len(text) > _SHOWN_CHARACTERS:
        return f"{text[:_SHOWN_CHARACTERS]}..."
    return text
