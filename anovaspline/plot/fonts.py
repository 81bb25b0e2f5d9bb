"""Installed fonts for the characters that matplotlib's own font lacks, such as Chinese ones."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.font_manager import FontEntry
from matplotlib.text import Text

_REGULAR_WEIGHT = 400


def add_fallbacks(texts: Sequence[Text]) -> None:
    """Extend the font families of each text with installed ones that have its other characters.

    matplotlib falls back from one family to the next, but only among those that a text lists.
    """
    lacking = {}
    for text in texts:
        if not text.get_text().isascii():
            font = font_manager.findfont(text.get_fontproperties())
            shown = set(filter(str.isprintable, text.get_text()))
            if characters := shown - _drawn_by(font, shown):
                lacking[text] = characters
    if not lacking:
        return
    _list_new_fonts()
    fallbacks = _families_for(set().union(*lacking.values()))
    for text in lacking:
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fallbacks])))


@cache
def _list_new_fonts() -> None:
    """Tell matplotlib of the fonts that were installed after it stored its list of them."""
    listed = {entry.fname for entry in font_manager.fontManager.ttflist}
    for path in sorted(set(font_manager.findSystemFonts()) - listed):
        with suppress(OSError, RuntimeError):  # It cannot draw with a damaged or a bitmap font.
            font_manager.fontManager.addfont(path)


def _drawn_by(font: str, characters: set[str]) -> set[str]:
    """Return those of the characters for which a font file has a glyph."""
    face = font_manager.get_font(font)
    return {character for character in characters if face.get_char_index(ord(character))}


def _families_for(characters: set[str]) -> list[str]:
    """Return a few installed families that draw as many of the characters as any can."""
    families = []
    for entry in sorted(font_manager.fontManager.ttflist, key=_preference):
        if not characters:
            break
        # A "last resort" font claims every character, and draws each as a box. And the stored
        # list can name a file that has gone.
        if "lastresort" in entry.name.lower().replace(" ", "") or not os.path.exists(entry.fname):
            continue
        if drawn := _drawn_by(entry.fname, characters):
            families.append(entry.name)
            characters = characters - drawn
    return families


def _preference(entry: FontEntry) -> tuple[bool, int, bool, str]:
    """Rank upright, regular, sans-serif faces first, since they match the rest of a figure."""
    weight = font_manager.weight_dict.get(str(entry.weight)) or int(entry.weight)
    boldness = abs(weight - _REGULAR_WEIGHT)
    return entry.style != "normal", boldness, "Sans" not in entry.name, entry.name
