"""Reading ``%%perftune``'s line, in which values and some flags are Python."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from perfnb.ipython.flags import Flags, parse_flags
from perfnb.model.errors import UsageError, suggest

_EXPRESSIONS = ("--where", "--validate")
_WORDS = ("--reference", "--executor", "--warmups", "--samples", "--max-configs", "--seed", "--read-limit")
_SWITCHES = {"--fresh": ("fresh", True), "--no-cache": ("cache", False), "--no-strict": ("strict", False)}
_SHARED_VALUES = (
    *(
        "--budget",
        "--compare",
        "--export",
        "--trace",
        "--max-time",
        "--margin",
        "--trace-limit",
        "--copy-limit",
    ),
    *("--rtol", "--atol", "--flops", "--bytes", "--name", "-o"),
)
_SHARED_SWITCHES = ("--repeat", "--no-compare", "--flush-l2", "--widget", "--quiet", "--warn")
_FLAGS = (*_EXPRESSIONS, *_WORDS, *_SWITCHES, *_SHARED_VALUES, *_SHARED_SWITCHES)

_PIECE = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|.""", re.DOTALL)
_PARAMETER = re.compile(r"([^\W\d]\w*)=(?!=)(.*)", re.DOTALL)
_FLAG = re.compile(r"--[A-Za-z]|-o(=|$)")
_QUOTED = re.compile(r""""([^"]*)"|'([^']*)'""")


class TuneFlags(NamedTuple):
    shared: Flags
    """Those of ``%%perfcheck``."""
    axes: dict[str, Any]
    keywords: dict[str, Any]


def parse_tune_flags(line: str, scope: dict[str, Any], expand: Callable[[str], str] = str) -> TuneFlags:
    """The expressions are evaluated in ``scope``."""
    words = _words(line)
    texts: dict[str, str] = {}
    given: dict[str, list[str]] = {}
    shared: list[str] = []
    while words:
        word = words.popleft()
        flag, equals, value = word.partition("=")
        if parameter := _PARAMETER.fullmatch(word):
            if parameter[1] in texts:
                raise UsageError(f"the parameter {parameter[1]} is given twice")
            texts[parameter[1]] = parameter[2]
        elif not word.startswith("-"):
            shared.append(word)
        elif flag not in _FLAGS:
            raise UsageError(
                f"unknown flag {flag!r}{suggest(flag, _FLAGS) or '; %%perftune? lists the flags'}"
            )
        elif flag in _SHARED_VALUES or flag in _SHARED_SWITCHES:
            takes_next = flag in _SHARED_VALUES and not equals and words
            shared += [word, words.popleft()] if takes_next else [word]
        elif flag in _SWITCHES and equals:
            raise UsageError(f"{flag} takes no value")
        elif flag in given and flag != "--where":
            raise UsageError(f"{flag} is given twice")
        else:
            given.setdefault(flag, []).append("" if flag in _SWITCHES else _value(flag, value, words))
    flags = parse_flags(" ".join(shared), has_statement=False, expand=expand)
    if not texts:
        raise UsageError("%%perftune needs a parameter and its values, as in %%perftune block=[64,128,256]")
    axes = {name: _evaluate(f"{name}={text}", _unexpanded(text), scope) for name, text in texts.items()}
    return TuneFlags(flags, axes, _keywords(given, scope, expand))


def _keywords(
    given: dict[str, list[str]], scope: dict[str, Any], expand: Callable[[str], str]
) -> dict[str, Any]:
    keywords: dict[str, Any] = {"where": given.pop("--where", None)}
    for flag, (text,) in given.items():
        shown = f"{flag} {text}"
        if flag in _SWITCHES:
            keywords.update([_SWITCHES[flag]])
        elif flag == "--reference":
            keywords["reference"] = _evaluate(
                shown, f"dict({text})" if _PARAMETER.match(text) else text, scope
            )
        elif flag == "--executor":
            keywords["executor"] = _evaluate(shown, _unexpanded(text), scope)
        elif flag == "--validate":
            is_function = re.fullmatch(r"lambda\b.*", text) or (
                text.isidentifier() and callable(scope.get(text))
            )
            keywords["validate"] = _evaluate(shown, text if is_function else f"lambda: ({text})", scope)
        else:
            keywords[flag[2:].replace("-", "_")] = expand(text)
    return keywords


def _words(line: str) -> deque[str]:
    """Split at the spaces outside brackets and quotes, up to a comment. ``a = [1]`` is one word."""
    words, depth = [""], 0
    for piece in _PIECE.findall(line):
        if piece in ("'", '"'):
            raise UsageError(f"a quote is never closed in {line.strip()!r}")
        if piece == "#" and not words[-1]:
            break
        depth += (piece in "([{") - (piece in ")]}")
        if piece.isspace() and depth <= 0:
            words.append("")
        else:
            words[-1] += piece
    if depth:
        raise UsageError(f"the brackets do not match in {line.strip()!r}")
    joined: list[str] = []
    for word in filter(None, words):
        opens = (
            word.startswith("=") and not word.startswith("==") and bool(joined) and joined[-1].isidentifier()
        )
        if opens or (joined and re.fullmatch(r"\w+=", joined[-1]) and not _FLAG.match(word)):
            joined[-1] += word
        else:
            joined.append(word)
    return deque(joined)


def _value(flag: str, attached: str, words: deque[str]) -> str:
    """An expression runs on to the next flag or parameter, so it needs no quotes."""
    if not attached and (not words or _FLAG.match(words[0])):
        raise UsageError(f"{flag} needs a value")
    parts = [attached or words.popleft()]
    if quoted := _QUOTED.fullmatch(parts[0]):
        return quoted[1] or quoted[2] or ""
    runs_on = flag in _EXPRESSIONS or parts[0].startswith("lambda")
    while words and not _FLAG.match(words[0]):
        if not (parts[-1].endswith(",") or (runs_on and not _PARAMETER.match(words[0]))):
            break
        parts.append(words.popleft())
    return " ".join(parts)


def _unexpanded(text: str) -> str:
    """Other magics spell a variable ``$name``, and here it is plain Python."""
    return text.removeprefix("$")


def _evaluate(shown: str, text: str, scope: dict[str, Any]) -> Any:
    try:
        return eval(compile(text, "<perftune>", "eval"), scope)
    except SyntaxError as error:
        raise UsageError(f"{shown} is no Python expression ({error.msg})") from None
    except Exception as error:
        hint = "; put text in quotes" if isinstance(error, NameError) else ""
        raise UsageError(f"{shown} raised {type(error).__name__}: {error}{hint}") from None
