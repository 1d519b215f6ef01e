"""Reading the magic's line."""

import keyword
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from perfnb.config.options import check_name, make_options
from perfnb.model.errors import UsageError, suggest
from perfnb.model.options import Options
from perfnb.report.export import check_destination

_SWITCHES = (
    "--once",
    "--repeat",
    "--no-compare",
    "--flush-l2",
    "--update-golden",
    "--flamegraph",
    "--native",
    "--widget",
    "--quiet",
    "--warn",
)
_REPEATABLE = ("--budget", "--expect", "--compare", "--export", "--trace")
_SINGLE = (
    "--vs",
    "--max-time",
    "--margin",
    "--trace-limit",
    "--copy-limit",
    "--rtol",
    "--atol",
    "--flops",
    "--bytes",
    "--name",
    "-o",
)
_FLAGS = (*_SWITCHES, *_REPEATABLE, *_SINGLE)

# Backslashes are plain characters here, for the sake of Windows paths.
_WORD = re.compile(r"""\s*((?:"[^"]*"|'[^']*'|[^\s"'])+)""")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")
_LOOKS_LIKE_FLAG = re.compile(r"--[A-Za-z]|-o(\s|=|$)")
# `time < 2 ms`, written with spaces and without quotes
_SPACED_BUDGET = re.compile(
    r"\s*([\w.]+\s*[<>=!]+\s*[^\s#]+(?:\s+(?:[nuµμm]?s|min|[kKMGT]?i?B)(?=\s+-|\s+#|\s*$))?)(?=\s|$)"
)


class Flags(NamedTuple):
    name: str | None
    options: Options
    vs: str | None
    variable: str | None
    exports: tuple[Path, ...]
    quiet: bool
    warn: bool
    statement: str
    widget: bool


def parse_flags(line: str, *, has_statement: bool, expand: Callable[[str], str] = str) -> Flags:
    """``expand`` fills in ``$name`` and ``{expression}``."""
    given, names, statement = _split(line, has_statement, expand)
    if len(names := names + given.pop("--name", [])) > 1:
        raise UsageError(
            f"a check has one name, not {' and '.join(map(repr, names))}; quote a name with spaces"
        )
    single = {flag: given.pop(flag)[0] for flag in _SINGLE if flag in given}
    vs, variable = single.pop("--vs", None), single.pop("-o", None)
    if variable is not None and (not variable.isidentifier() or keyword.iskeyword(variable)):
        raise UsageError(f"-o takes a variable's name, not {variable!r}; --export saves to a file")
    exports = tuple(
        check_destination(Path(path).expanduser().absolute()) for path in given.pop("--export", ())
    )
    quiet, warn, widget = (given.pop(flag, None) is not None for flag in ("--quiet", "--warn", "--widget"))
    values: dict[str, Any] = {
        flag: True if flag in _SWITCHES else words for flag, words in given.items()
    } | single
    keywords = {
        "budgets" if flag == "--budget" else flag[2:].replace("-", "_"): v for flag, v in values.items()
    }
    name = check_name("check", names[0]) if names else None
    return Flags(name, make_options(keywords), vs, variable, exports, quiet, warn, statement, widget)


def _split(
    line: str, has_statement: bool, expand: Callable[[str], str]
) -> tuple[dict[str, list[str]], list[str], str]:
    given: dict[str, list[str]] = {}
    names: list[str] = []
    rest = line.strip()
    while rest and not rest.startswith("#"):
        if has_statement and not _LOOKS_LIKE_FLAG.match(rest):
            return given, names, rest.removeprefix("-- ")
        is_flag = rest.startswith("-")
        word, rest = _next_word(rest)
        if not is_flag:
            names.append(expand(word))
            continue
        flag, equals, value = word.partition("=")
        if flag not in _FLAGS:
            raise UsageError(
                f"unknown flag {flag!r}{suggest(flag, _FLAGS) or '; %%perfcheck? lists the flags'}"
            )
        if flag in _SWITCHES and equals:
            raise UsageError(f"{flag} takes no value")
        if flag in _SINGLE and flag in given:
            raise UsageError(f"{flag} is given twice")
        if flag not in _SWITCHES and not equals:
            value, rest = _value(flag, rest)
        given.setdefault(flag, []).append(expand(value))
    return given, names, ""


def _value(flag: str, rest: str) -> tuple[str, str]:
    if not rest or rest.startswith("#") or _LOOKS_LIKE_FLAG.match(rest):
        raise UsageError(f"{flag} needs a value")
    if flag == "--budget" and (spaced := _SPACED_BUDGET.match(rest)):
        return spaced[1], rest[spaced.end() :].lstrip()
    return _next_word(rest)


def _next_word(text: str) -> tuple[str, str]:
    match = _WORD.match(text)
    if not match or text[match.end() : match.end() + 1] in ("'", '"'):
        raise UsageError(f"a quote is never closed in {text!r}")
    return _QUOTED.sub(lambda quoted: quoted[1] or quoted[2] or "", match[1]), text[match.end() :].lstrip()
