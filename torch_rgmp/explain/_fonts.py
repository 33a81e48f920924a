"""Finding installed fonts for the characters that matplotlib's default font lacks."""

from contextlib import suppress
from typing import Any


def fallback_fonts(text: str) -> list[str]:
    """The families to fall back on, so that as much of `text` as possible can be drawn."""
    from matplotlib import font_manager

    needed = {ord(character) for character in text if character.isprintable()}
    default_font = font_manager.findfont(font_manager.FontProperties())
    lacking = needed - _characters_of(default_font)
    if not lacking:
        return []

    families = []
    for font in _installed_fonts():
        with suppress(OSError, RuntimeError):  # removed since, or damaged
            found = lacking & _characters_of(font.fname)
            if found:
                families.append(font.name)
                lacking -= found
        if not lacking:
            break
    return families


def _characters_of(path: str) -> set[int]:
    from matplotlib.ft2font import FT2Font

    return set(FT2Font(path).get_charmap())


def _installed_fonts() -> list[Any]:
    """Upright sans-serif fonts come first, as they are the most like the default."""
    from matplotlib import font_manager

    manager = font_manager.fontManager
    listed = {font.fname for font in manager.ttflist}
    for path in set(font_manager.findSystemFonts()) - listed:  # installed since it made its list
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    fonts = [font for font in manager.ttflist if not _draws_only_boxes(font.name)]
    return sorted(fonts, key=lambda f: (f.style != "normal", "Sans" not in f.name, f.name))


def _draws_only_boxes(family: str) -> bool:
    return family.replace(" ", "").lstrip(".").startswith("LastResort")
