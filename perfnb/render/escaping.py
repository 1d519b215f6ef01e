"""Showing a user's text without letting it drive a terminal or break a parser."""

import re

# Control characters other than tab and newline, lone surrogates, and the two others that XML forbids.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff"


def escape_controls(text: str, also: str = "") -> str:
    """Show such characters as Python escapes them. ``also`` adds ranges, as in a regular expression."""
    return re.sub(f"[{_UNSAFE}{also}]", lambda match: ascii(match[0])[1:-1], text)
