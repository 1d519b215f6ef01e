"""Reading a config file, and finding the TOML table that holds perfnb's settings."""

import difflib
import os
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from perfnb.formats.files import decode, read_text
from perfnb.model.errors import FormatError

MAX_BYTES = 10**6
MAX_DEPTH = 16

Settings = tuple[dict[str, Any], str]
"""The table that holds the settings, and its dotted name."""

_PYPROJECT = "pyproject.toml"
_PYPROJECT_TABLES = ("build-system", "dependency-groups", "project", "tool")
_PERFNB_TABLE = re.compile(
    r"""tool\s*\.\s*["']?perfnb\b|^[ \t]*["']?perfnb["']?[ \t]*[.=][^=]""", re.MULTILINE
)
_TOOL = re.compile(r"^[ \t]*\[+[ \t]*tool\.([\w-]+)", re.MULTILINE)
# The parser's time is quadratic in the parts of a key, so these are refused before it starts.
_LONG_KEY = re.compile(rf"""^[ \t\[]*(?:[\w"'-]+[ \t]*\.[ \t]*){{{MAX_DEPTH}}}""", re.MULTILINE)
_BARE_QUANTITY = re.compile(r"=\s*(\d[\d.]*\s*[A-Za-zµμ%]+)")


def discovered_settings(path: Path) -> Settings | None:
    """Read a file that the search found. Other tools' broken pyproject.toml must not stop a notebook."""
    if path.name != _PYPROJECT:
        return settings_in(path)
    try:
        text = _read(path)
        return _settings(path, text) if "perfnb" in text or _misspelt_tool(text) else None
    except FormatError:
        if _is_meant_for_perfnb(path):
            raise
        return None


def settings_in(path: Path) -> Settings | None:
    """Read a file that must be valid. ``None`` for a pyproject.toml without ``[tool.perfnb]``."""
    return _settings(path, _read(path))


def _read(path: Path) -> str:
    if os.path.exists(path) and not os.path.isfile(path):
        raise FormatError(f"{path}: not a file")
    return read_text(path, max_bytes=MAX_BYTES, may_be_empty=True)


def _settings(path: Path, text: str) -> Settings | None:
    document = _parse(path, text)
    tools = document.get("tool")
    if isinstance(tools, dict) and "perfnb" in tools:
        if not isinstance(tools["perfnb"], dict):
            raise FormatError(f"{path}: tool.perfnb must be a table")
        stray = [key for key in document if key not in _PYPROJECT_TABLES]
        if stray and path.name != _PYPROJECT:
            raise FormatError(f"{path}: {stray[0]!r} is outside [tool.perfnb], which holds the settings")
        return tools["perfnb"], "tool.perfnb"
    if word := _misspelt_tool(text):
        raise FormatError(f"{path}: unknown table 'tool.{word}'; did you mean 'tool.perfnb'?")
    return None if path.name == _PYPROJECT else (document, "")


def _is_meant_for_perfnb(path: Path) -> bool:
    """Whether a broken file seems to have perfnb's table, so that skipping it would drop limits."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                text = decode(file.read(MAX_BYTES), errors="replace")
            return bool(_PERFNB_TABLE.search(text) or _misspelt_tool(text))
    return False


def _misspelt_tool(text: str) -> str | None:
    others = (word for word in _TOOL.findall(text) if word != "perfnb")
    # The cutoff allows for one typo, but does not match other tools such as perflint.
    return next(
        (word for word in others if difflib.get_close_matches(word.lower(), ["perfnb"], 1, 0.82)), None
    )


def _parse(path: Path, text: str) -> dict[str, Any]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    too_deep = FormatError(f"{path}: tables and lists are nested over the limit of {MAX_DEPTH} levels")
    if _LONG_KEY.search(text):
        raise too_deep
    try:
        document = tomllib.loads(text)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise FormatError(f"{path}: not valid TOML: {error}{_syntax_hint(text, str(error))}") from None
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH):
        inside = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in inside if isinstance(item, dict | list)]
    if level:
        raise too_deep
    return document


def _syntax_hint(text: str, message: str) -> str:
    """A hint for common typos that the parser describes only as an unexpected character."""
    place = re.search(r"at line (\d+)", message)
    line = text.split("\n")[int(place[1]) - 1 if place else -1].partition("#")[0]
    if re.search("[\u2018\u2019\u201c\u201d]", line):
        return "; use straight quotes"
    if "\xa0" in line:
        return "; the line has a no-break space"
    if re.search(r"=\s*\d+,\d", line):
        return "; write 1.5 or 1000, with no comma"
    if quantity := _BARE_QUANTITY.search(line):
        return f'; a number with a unit needs quotes, as in "{quantity[1]}"'
    return "; write paths with / in place of \\" if "\\" in line else ""
