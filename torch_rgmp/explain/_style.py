"""What the pictures share. Colours are Okabe and Ito's, and never the only cue."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any

from torch_rgmp._utils.messages import printable
from torch_rgmp._utils.optional import require

BLUE, VERMILION, GREEN, ORANGE, PURPLE = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"
BLACK, GREY = "#000000", "#BBBBBB"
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
    figure = require("matplotlib.figure", "drawing a picture").Figure
    return figure((width, height), layout="constrained")


def finished(figure: Any) -> Any:
    """`figure`, with its texts free to draw on installed fonts for what their own font lacks."""
    texts = figure.findobj(import_module("matplotlib.text").Text)
    fallbacks = _fonts_with({ord(c) for text in texts for c in text.get_text() if c.isprintable()})
    for text in texts:
        text.set_fontfamily([*text.get_fontfamily(), *fallbacks])
    return figure


def _fonts_with(characters: set[int]) -> list[str]:
    """Families of installed fonts that have the `characters` which the default font lacks."""
    fonts, families = import_module("matplotlib.font_manager"), []
    font_of = import_module("matplotlib.ft2font").FT2Font
    lacking = characters.difference(font_of(fonts.findfont(fonts.FontProperties())).get_charmap())
    if not lacking:
        return []
    listed = {entry.fname for entry in fonts.fontManager.ttflist}
    for path in set(fonts.findSystemFonts()) - listed:  # installed since matplotlib made its list
        with suppress(OSError, RuntimeError, ValueError):
            fonts.fontManager.addfont(path)
    # Upright sans-serif fonts first, as they are the most like the default.
    entries = fonts.fontManager.ttflist
    for entry in sorted(entries, key=lambda e: (e.style != "normal", "Sans" not in e.name, e.name)):
        if lacking and not entry.name.replace(" ", "").lstrip(".").startswith("LastResort"):
            with suppress(OSError, RuntimeError):  # removed since, or damaged
                if found := lacking.intersection(font_of(entry.fname).get_charmap()):
                    families.append(entry.name)
                    lacking -= found
    return families


def shown(name: object, length: int = _LONGEST_NAME) -> str:
    """A name as it is drawn: on one line, cut in the middle if long, and never taken for TeX."""
    text, half = printable(" ".join(str(name).split())), length // 2
    if len(text) > length:
        text = f"{text[:half]}\N{HORIZONTAL ELLIPSIS}{text[1 - half :]}"
    return text.replace("$", r"\$")


def checked_labels(true_labels: Iterable[str] | None, names: Sequence[str]) -> list[str]:
    """The `true_labels` argument as a list of known names."""
    chosen = [true_labels] if isinstance(true_labels, str) else true_labels
    labels = [] if chosen is None else list(dict.fromkeys(map(str, chosen)))
    if unknown := sorted(set(labels).difference(names)):
        raise ValueError(f"true_labels must be label names, but holds {unknown[:5]}")
    return labels


def marked(name: str, true_labels: Sequence[str]) -> str:
    """`shown`, with a star if the label is a true one."""
    return f"\N{BLACK STAR} {shown(name)}" if name in true_labels else shown(name)


def relation_lines(names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """The line of each relation: pull solid blue, push dashed vermilion, then declared ones."""
    lines: dict[str, dict[str, Any]] = dict(zip(names, LINES[:2], strict=False))
    own = [name for name in names[2:] if name.removesuffix("_inverse") not in set(names) - {name}]
    lines |= {name: LINES[2 + i % (len(LINES) - 2)] for i, name in enumerate(own)}
    return {name: lines.get(name) or lines[name.removesuffix("_inverse")] for name in names}


def legend_line(label: str, **style: Any) -> Any:
    """An entry for a legend."""
    return import_module("matplotlib.lines").Line2D([], [], label=label, **style)
