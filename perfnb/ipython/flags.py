"""The flags that only the magics have, and turning a magic's line into validated options."""

import keyword
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from perfnb.config.options import check_name, make_options
from perfnb.config.table import only, options_of, read_record
from perfnb.ipython.tokeniser import PARAMETER, MagicLine
from perfnb.model.errors import UsageError
from perfnb.model.flags import Flag, unchanged
from perfnb.model.options import Options
from perfnb.report.export import check_destination
from perfnb.tuning.settings import Settings, UserObjects


def _variable(flag: str, name: str) -> str:
    if not name.isidentifier() or keyword.iskeyword(name):
        raise UsageError(f"{flag} takes a variable's name, not {name!r}; --export saves to a file")
    return name


def _destinations(flag: str, paths: list[str]) -> tuple[Path, ...]:
    return tuple(check_destination(Path(path).expanduser().absolute()) for path in paths)


class Flags(NamedTuple):
    """What a magic's line asks for."""

    options: Options = Options()
    statement: str = ""
    vs: Annotated[
        str | None,
        Flag("--vs NAME", "use an earlier named cell as the baseline", unchanged, commands=("check",)),
    ] = None
    name: Annotated[
        str | None,
        Flag(
            "--name NAME",
            "the check's name (the only way to name a %perfcheck line)",
            unchanged,
            tuning_help="the search's name",
        ),
    ] = None
    widget: Annotated[bool, Flag("--widget", "open the explorer below the card")] = False
    exports: Annotated[
        tuple[Path, ...],
        Flag("--export FILE", "save the report as .json, .html, .md or .xml", _destinations, repeatable=True),
    ] = ()
    variable: Annotated[str | None, Flag("-o VAR", "store the Report in a variable", _variable)] = None
    quiet: Annotated[bool, Flag("--quiet", "show no card")] = False
    warn: Annotated[bool, Flag("--warn", "show a failure without raising PerfCheckFailed")] = False


class TuneFlags(NamedTuple):
    shared: Flags
    """The flags that ``%%perfcheck`` has too."""
    axes: dict[str, Any]
    keywords: dict[str, Any]
    """The other flags, as keywords of ``perfnb.tune``."""


MAGIC_OPTIONS = {
    "perfcheck": options_of("check", Options, Flags),
    "perftune": options_of("tune", UserObjects, Settings, Options, Flags),
}


def parse_flags(text: str, *, has_statement: bool, expand: Callable[[str], str] = str) -> Flags:
    """Parse the line of ``%%perfcheck``. ``expand`` fills in ``$name`` and ``{expression}``."""
    line = MagicLine("perfcheck", MAGIC_OPTIONS["perfcheck"], text, expand)
    line.read(has_statement=has_statement)
    return _flags(line)


def parse_report_flags(text: str, expand: Callable[[str], str] = str) -> Flags:
    shared = (option for option in MAGIC_OPTIONS["perfcheck"] if option.name in ("-o", "--export", "--quiet"))
    line = MagicLine("perfreport", shared, text, expand)
    line.read()
    if line.names:
        raise UsageError(f"%perfreport takes flags or a check's name, and not both: {line.names[0]!r}")
    return read_record(Flags, line.keywords)


def parse_tune_flags(text: str, scope: dict[str, Any], expand: Callable[[str], str] = str) -> TuneFlags:
    """Parse the line of ``%%perftune``.

    Parameter values and Python-valued flags are evaluated in ``scope``.
    """
    line = MagicLine("perftune", MAGIC_OPTIONS["perftune"], text, expand)
    line.read(has_parameters=True)
    shared = _flags(line)
    if not line.parameters:
        raise UsageError("%%perftune needs a parameter and its values, as in %%perftune block=[64,128,256]")
    axes = {name: _evaluate(f"{name}={source}", source, scope) for name, source in line.parameters.items()}
    keywords = only(line.keywords, options_of("tune", UserObjects, Settings))
    for option in options_of("tune", UserObjects):
        # A constraint stays source, since it is evaluated for each configuration.
        if (source := keywords.get(key := option.keywords[0])) is not None and key != "where":
            keywords[key] = _evaluate(f"{option.name} {source}", _as_object(key, source, scope), scope)
    return TuneFlags(shared, axes, keywords)


def _flags(line: MagicLine) -> Flags:
    flags = read_record(Flags, line.keywords)
    names = line.names if flags.name is None else [*line.names, flags.name]
    if len(names) > 1:
        raise UsageError(
            f"a check has one name, not {' and '.join(map(repr, names))}; quote a name with spaces"
        )
    return flags._replace(
        name=check_name("check", names[0]) if names else None,
        options=make_options(only(line.keywords, options_of("check", Options))),
        statement=line.statement,
    )


def _as_object(key: str, source: str, scope: dict[str, Any]) -> str:
    """Expand the shorthand of ``--reference`` and ``--validate`` into a dict or a function."""
    if key == "reference" and PARAMETER.match(source):
        return f"dict({source})"
    is_function = re.match(r"lambda\b", source) or (source.isidentifier() and callable(scope.get(source)))
    return f"lambda: ({source})" if key == "validate" and not is_function else source


def _evaluate(shown: str, source: str, scope: dict[str, Any]) -> Any:
    try:
        # Other magics spell a variable `$name`, and here it is plain Python.
        return eval(compile(source.removeprefix("$"), "<perftune>", "eval"), scope)
    except SyntaxError as error:
        raise UsageError(f"{shown} is not a Python expression ({error.msg})") from None
    except Exception as error:
        hint = "; put text in quotes" if isinstance(error, NameError) else ""
        raise UsageError(f"{shown} raised {type(error).__name__}: {error}{hint}") from None
