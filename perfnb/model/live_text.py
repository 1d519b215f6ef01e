"""Text from the user's data, which the live card may show and no stored file may hold.

Such text is marked where it enters a sentence, so the sentence can be joined to others, put in any ``str``
field and sent between perfnb's processes. The marks are lone surrogates that no file name decodes to. UTF-8
cannot encode them, so a sentence cannot be written anywhere until either its live or its stored form has been
chosen.
"""

import re

_MAX_CHARACTERS = 240
_OPEN, _ELSE, _CLOSE = "\udc01", "\udc02", "\udc03"
# Each pattern also takes a part that has lost one of its ends, since a sentence may have been cut.
_LIVE_PART = re.compile(f"(?:{_OPEN}|\\A(?=[^{_OPEN}{_ELSE}]*{_ELSE}))[^{_ELSE}]*{_ELSE}?|{_CLOSE}")
_STORED_PART = re.compile(f"{_ELSE}[^{_CLOSE}]*{_CLOSE}?|[{_OPEN}{_CLOSE}]")


def live_only(text: str, otherwise: str = "") -> str:
    """Mark ``text`` for the live card alone. Exports, goldens, gate files and caches get ``otherwise``.

    >>> sentence = "row 3 differs" + live_only(": 'ann' against 'bob'")
    >>> as_stored(sentence)
    'row 3 differs'

    Shorten or quote the text first: ``repr`` and ``!r`` turn the marks into ordinary characters.
    """
    return f"{_OPEN}{as_live(text)}{_ELSE}{as_stored(otherwise)}{_CLOSE}" if text or otherwise else ""


def shortened(text: str) -> str:
    """Shorten text to one readable line, in both its live and its stored form."""
    live, stored = (_one_line(read(text)) for read in (as_live, as_stored))
    return live if live == stored else live_only(live, stored)


def _one_line(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MAX_CHARACTERS else line[: _MAX_CHARACTERS - 1] + "…"


def as_live(text: str) -> str:
    return text if text.isascii() else _STORED_PART.sub("", text)


def as_stored(text: str) -> str:
    return text if text.isascii() else _LIVE_PART.sub("", text)
