"""Describing the table of options: in a magic's help, in a function's docstring, and to argparse."""

import inspect
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from perfnb.config.table import Option

_F = TypeVar("_F", bound=Callable[..., Any])
_WIDTH = 100
_UNITS = 'An amount is text with its unit, such as "2ms", or a number of seconds, bytes or a fraction.'


def flag_list(options: Iterable[Option], *, tuning: bool) -> str:
    return "\n".join(
        _entry(f"{option.flag.usage:<17}", meaning_of(option, "repeatable", tuning=tuning), 22)
        for option in options
    )


def argparse_settings(option: Option) -> dict[str, Any]:
    """An option's ``add_argument`` settings. Its value is stored under its keyword; ``None`` if not given."""
    common = {"dest": option.keywords[0], "help": meaning_of(option, "repeatable").replace("%", "%%")}
    if not option.placeholder:
        return common | {"action": "store_const", "const": not option.default}
    return common | {"action": "append" if option.flag.repeatable else "store", "metavar": option.placeholder}


def takes(options: Sequence[Option], *, tuning: bool = False) -> Callable[[_F], _F]:
    """Spell out a function's ``**options``: in its signature, and in its docstring before "Returns:"."""

    def document(function: Any) -> Any:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        keyword_only = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(keyword, keyword_only, default=option.default)
            for option in options
            for keyword in option.keywords[:1]
        ]
        function.__signature__ = signature.replace(parameters=[*own, *added])
        entries = "\n".join(_keyword_entry(option, tuning) for option in options)
        before, returns, after = (inspect.getdoc(function) or "").partition("Returns:")
        function.__doc__ = f"{before}Keyword Args:\n{entries}\n\n{_UNITS}\n\n{returns}{after}"
        return function

    return document


def _keyword_entry(option: Option, tuning: bool) -> str:
    meaning = meaning_of(option, "one, or a list", tuning=tuning)
    return _entry(f"{' or '.join(option.keywords)}:", "if false, " * (option.default is True) + meaning, 8)


def meaning_of(option: Option, repeatable: str, *, tuning: bool = False) -> str:
    text = (tuning and option.flag.tuning_help) or option.flag.help
    if type(option.default) is int:
        text += f" (default: {option.default})"
    return f"{text}; {repeatable}" if option.flag.repeatable else text


def _entry(term: str, meaning: str, indent: int) -> str:
    return textwrap.fill(
        meaning, _WIDTH, initial_indent=f"    {term} ", subsequent_indent=" " * indent, break_on_hyphens=False
    )
