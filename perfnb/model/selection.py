"""Picking checks by name, with expressions like those of pytest's ``-k``."""

import re

from perfnb.model.errors import UsageError

_MAX_WORDS = 500


def is_selected(name: str, expression: str | None) -> bool:
    """Whether a name matches an expression.

    Each word matches as a substring, ignoring case. Raises ``UsageError`` for a bad expression.
    """
    if expression is None:
        return True
    words = re.findall(r"[()]|[^\s()]+", expression)[::-1]
    if len(words) > _MAX_WORDS or words.count("(") + words.count("not") > _MAX_WORDS // 5:
        raise UsageError("-k: the expression is too long")

    def refuse(wanted: str) -> UsageError:
        found = repr(words[-1]) if words else "the end"
        return UsageError(f"-k {expression!r}: expected {wanted}, and found {found}")

    def takes(word: str) -> bool:
        return words[-1:] == [word] and bool(words.pop())

    def either() -> bool:
        value = both()
        while takes("or"):
            value |= both()
        return value

    def both() -> bool:
        value = single()
        while takes("and"):
            value &= single()
        return value

    def single() -> bool:
        if takes("not"):
            return not single()
        if takes("("):
            value = either()
            if not takes(")"):
                raise refuse("')'")
            return value
        if not words or words[-1] in ("and", "or", ")"):
            raise refuse("part of a name")
        return words.pop().casefold() in name.casefold()

    selected = either()
    if words:
        raise refuse("'and' or 'or'")
    return selected
