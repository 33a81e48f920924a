"""What the pictures share. Colours are Okabe and Ito's, and never the only cue."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

from torch_rgmp._utils.messages import printable
from torch_rgmp._utils.optional import require
from torch_rgmp.explain._fonts import fallback_fonts

BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
ORANGE = "#E69F00"
PURPLE = "#CC79A7"
BLACK = "#000000"
GREY = "#BBBBBB"
LINES: list[dict[str, Any]] = [
    {"color": BLUE, "linestyle": "-"},
    {"color": VERMILION, "linestyle": (0, (3, 1.6))},
    {"color": BLACK, "linestyle": (0, (1, 1.2))},
    {"color": GREEN, "linestyle": (0, (6, 1.5, 1, 1.5))},
    {"color": ORANGE, "linestyle": (0, (9, 2))},
    {"color": PURPLE, "linestyle": (0, (4, 1.2, 1, 1.2, 1, 1.2))},
]

_LONGEST_NAME = 32


def new_figure(width: float, height: float) -> Any:
    """A figure, sized in inches, that pyplot does not track."""
    figures = require("matplotlib.figure", "drawing a picture")
    return figures.Figure((width, height), layout="constrained")


def finished(figure: Any) -> Any:
    """`figure`, with its texts free to draw on installed fonts for what their own font lacks."""
    from matplotlib.text import Text

    texts = figure.findobj(Text)
    fallbacks = fallback_fonts("".join(text.get_text() for text in texts))
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
    return figure


def shown(name: object, length: int = _LONGEST_NAME) -> str:
    """A name as it is drawn: on one line, cut in the middle if long, and never taken for TeX."""
    text = printable(" ".join(str(name).split()))
    if len(text) > length:
        half = length // 2
        text = f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[1 - half :]}"
    return text.replace("$", r"\$")


def checked_labels(true_labels: Iterable[str] | None, names: Sequence[str]) -> list[str]:
    """The `true_labels` argument as a list of known names."""
    if true_labels is None:
        return []
    if isinstance(true_labels, str):
        true_labels = [true_labels]
    labels = list(dict.fromkeys(map(str, true_labels)))
    unknown = sorted(set(labels).difference(names))
    if unknown:
        raise ValueError(f"true_labels must be label names, but holds {unknown[:5]}")
    return labels


def marked(name: str, true_labels: Sequence[str]) -> str:
    """`shown`, with a star if the label is a true one."""
    if name in true_labels:
        return f"\N{BLACK STAR} {shown(name)}"
    return shown(name)


def relation_lines(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The line of each relation: pull solid blue, push dashed vermilion, then declared ones.

    A directed relation's inverse gets the same line as that relation.
    """
    lines = dict(zip(names, LINES[:2], strict=False))
    inverses = {f"{name}_inverse": name for name in names}
    declared = [name for name in names[2:] if name not in inverses]
    lines.update(zip(declared, cycle(LINES[2:])))
    return {name: lines.get(name) or lines[inverses[name]] for name in names}


def legend_line(label: str, **style: Any) -> Any:
    """An entry for a legend."""
    from matplotlib.lines import Line2D

    return Line2D([], [], label=label, **style)
