"""Text for a figure, in which a letter that the font lacks would be an empty box."""

from contextlib import suppress
from functools import cache

from matplotlib import font_manager

_USUAL = "DejaVu Sans"


def lettered(text: str) -> tuple[str, list[str]]:
    """With the installed fonts that it needs. A letter that none has is spelt as an escape."""
    fonts = {letter: _font_with(letter) for letter in text}
    spelt = "".join(letter if fonts[letter] else ascii(letter)[1:-1] for letter in text)
    return spelt, [*dict.fromkeys(filter(None, [_USUAL, *fonts.values()]))]


@cache
def _font_with(letter: str) -> str | None:
    # matplotlib's "Last Resort" has a box for every letter.
    files = {x.name: x.fname for x in font_manager.fontManager.ttflist if "Resort" not in x.name}
    for name in sorted(files, key=lambda name: (name != _USUAL, name)):
        with suppress(OSError, RuntimeError):  # that it is gone, or has only colour bitmaps
            if font_manager.get_font(files[name]).get_char_index(ord(letter)):
                return name
    return None
