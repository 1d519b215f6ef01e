"""Reading SQL just far enough to tell which names and keywords it uses."""

import re
from functools import lru_cache

_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|`[^`]*`|\w+|[(=;]""", re.DOTALL)


@lru_cache(maxsize=256)
def tokens(sql: str) -> tuple[str, ...]:
    """Its words and quoted names in lower case, and each of ``( = ;``. Comments and text are left out."""
    found = _TOKEN.findall(sql.lower())
    return tuple(token for token in found if not token.startswith(("--", "/*", "'")))


def words(sql: str) -> set[str]:
    """Every word, quoted or not, since a query can be handed on as text."""
    return set(re.findall(r"\w+", sql))


def quoted(name: str) -> str:
    """The name as an SQL identifier."""
    return '"{}"'.format(name.replace('"', '""'))
