"""Rewrite the manual's generated parts from the docstrings, the options and the adapters.

A part stands between ``<!-- generated: NAME -->`` and ``<!-- end -->``. The pages are committed with their
parts, so that they can be read on a git host.
"""

import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import perfnb
from perfnb import adapters
from perfnb.cli.arguments import command_parsers
from perfnb.config.help import meaning_of
from perfnb.ipython.extension import PerfMagics
from perfnb.ipython.flags import MAGIC_OPTIONS

PAGES = sorted(Path(__file__).parent.glob("*/*.md"))
_PART = re.compile(r"(<!-- generated: (.+?) -->\n).*?(<!-- end -->)", re.DOTALL)
_HEADINGS = {"Args": "parameter", "Keyword Args": "keyword", "Raises": "raises"}
_FUNCTIONS = ("check", "compare", "tune", "bench", "sweep", "record", "load", "probe", "rule")
_ABILITIES = {
    "restores objects": ("rules",),
    "restores global state": ("settings", "random_streams"),
    "compares values": ("converters", "bookkeeping"),
    "times compiling apart": ("compilers", "watch_compiling"),
    "gives advice": ("remedies",),
}


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _markdown(text: str) -> str:
    """A docstring's or a help's prose. Flags and names with special characters become code."""
    parts = re.split(r"(`[^`]+`)", re.sub(r":\w+:`", "`", text).replace("``", "`"))
    parts[::2] = (
        re.sub(r"(?<![\w-])(--[a-z][\w-]*|%+perf\w+)", r"`\1`", part).replace("<", r"\<")
        for part in parts[::2]
    )
    return "".join(parts)


def _paragraph(text: str) -> str:
    title, _, body = text.partition(":\n")
    if title in _HEADINGS:
        entries = (entry.split(":", 1) for entry in re.split(r"\n(?=\S)", inspect.cleandoc(f"\n{body}")))
        rows = ((f"`{name}`".replace(" or ", "` or `"), _markdown(meaning)) for name, meaning in entries)
        return _table((_HEADINGS[title], "when" if title == "Raises" else "meaning"), rows)
    if title == "Returns":
        return f"**Returns:** {_markdown(' '.join(body.split()))}"
    if text.startswith(">>>"):
        return f"```pycon\n{text}\n```"
    return text if text.startswith("    ") else _markdown(re.sub("::$", ":", text))


def _docstring(item: object) -> str:
    return "\n\n".join(map(_paragraph, (inspect.getdoc(item) or "").split("\n\n")))


def _entry(name: str, item: Any, level: int = 2) -> str:
    """Keywords that come from the option table are left out of the signature. Its docstring lists them."""
    own = inspect.signature(inspect.unwrap(item)).parameters if callable(item) else {}
    if code := getattr(item, "__code__", None):
        own = {key: each for key, each in own.items() if key in code.co_varnames and key != "self"}
    plain = inspect.Signature([each.replace(annotation=each.empty) for each in own.values()])
    text = str(plain)[:-1] + (", **options)" if "Keyword Args:" in item.__doc__ else ")")
    return f"{'#' * level} `{name}`\n\n`{name}{text}`\n\n{_docstring(item)}"


def _class(cls: Any, name: str) -> str:
    members = {key: item for key, item in vars(cls).items() if not key.startswith("_")}
    properties = (
        (f"`{key}`", _markdown(inspect.getdoc(item).partition("Raises:")[0]))
        for key, item in members.items()
        if isinstance(item, property | cached_property)
    )
    methods = (_entry(f"{name}.{key}", item, 3) for key, item in members.items() if inspect.isfunction(item))
    return "\n\n".join(
        (f"## `{name}`", _docstring(cls), _table(("attribute", "holds"), properties), *methods)
    )


def _api() -> str:
    public = {name: getattr(perfnb, name) for name in perfnb.__all__}
    others = [name for name, item in public.items() if inspect.isfunction(item) and name not in _FUNCTIONS]
    errors = (
        (f"`{name}`", ", ".join(f"`{base.__name__}`" for base in item.__bases__), _docstring(item))
        for name, item in public.items()
        if isinstance(item, type) and issubclass(item, Exception)
    )
    return "\n\n".join(
        (
            *(_entry(f"perfnb.{name}", public[name]) for name in _FUNCTIONS),
            *(_entry(f"perfnb.rule.{name}", getattr(perfnb.rule, name), 3) for name in ("remove", "names")),
            *(_class(public[name], name) for name in ("Report", "Recording")),
            *(_entry(f"perfnb.{name}", public[name]) for name in others),
            "## Exceptions",
            _table(("class", "derives from", "meaning"), errors),
        )
    )


def _magic(name: str) -> str:
    rows = [
        (f"`{option.flag.usage}`", _markdown(meaning_of(option, "repeatable", tuning=name == "perftune")))
        for option in MAGIC_OPTIONS.get(name, ())
    ]
    return _docstring(getattr(PerfMagics, name)) + (
        f"\n\n{_table(('flag', 'meaning'), rows)}" if rows else ""
    )


def _command(name: str) -> str:
    parser = command_parsers()[1][name]
    rows = (
        (
            f"`{' '.join(filter(None, (*action.option_strings[:1], _placeholder(action))))}`",
            _markdown(action.help % ()),
        )
        for action in parser._actions
        if action.help and action.dest != "help"
    )
    summary = f"{parser.description[0].upper()}{parser.description[1:]}."
    return f"{_markdown(summary)}\n\n{_table(('argument', 'meaning'), rows)}"


def _placeholder(action: Any) -> str:
    return "" if action.nargs == 0 else action.metavar or action.dest.upper()


def _libraries() -> str:
    def states(adapter: adapters.Adapter, members: Sequence[str]) -> bool:
        return any(getattr(type(adapter), each) != getattr(adapters.Adapter, each) for each in members)

    packages = sorted(filter(adapters.is_built_in, adapters.packages()), key=str.lower)
    rows = (
        (
            f"`{adapter.package}`",
            *("yes" if states(adapter, members) else "" for members in _ABILITIES.values()),
            "yes" if adapter.survives_fork else "",
        )
        for adapter in map(adapters.for_package, packages)
    )
    return _table(("package", *_ABILITIES, "survives a fork"), rows)


def _part(name: str) -> str:
    kind, *arguments = name.split()
    makers: dict[str, Callable[..., str]] = {
        "api": _api,
        "magic": _magic,
        "command": _command,
        "libraries": _libraries,
    }
    return makers[kind](*arguments)


def refreshed(text: str) -> str:
    return _PART.sub(lambda found: f"{found[1]}\n{_part(found[2])}\n\n{found[3]}", text)


if __name__ == "__main__":
    for page in PAGES:
        if (text := refreshed(page.read_text())) != page.read_text():
            page.write_text(text)
            print(f"rewrote {page}")
