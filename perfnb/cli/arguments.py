"""The command line's grammar."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn, cast

from perfnb.config.help import argparse_settings
from perfnb.config.options import make_options
from perfnb.config.table import only, options_of
from perfnb.model.errors import UsageError, choose, suggest
from perfnb.model.options import CLAIMS, Claim, Options
from perfnb.model.version import __version__
from perfnb.revisions.options import LOOKS, CompareOptions

_RUN_OPTIONS = options_of("run", Options)
_EXIT_STATUS = "Exit status: 0 passed, 1 a check failed, 2 perfnb could not do the job."
_FLAGS: dict[str, dict[str, Any]] = {
    "-o --output": {
        "action": "append",
        "default": [],
        "type": Path,
        "metavar": "FILE",
        "help": "write a report as .html, .json, .md or .xml (JUnit), or a flamegraph as .svg or "
        ".speedscope.json; repeatable",
    },
    "--config": {
        "type": Path,
        "metavar": "FILE",
        "help": "use this config file instead of searching for one",
    },
    "-k": {
        "dest": "select",
        "metavar": "EXPR",
        "help": "measure only the checks whose names match, as in -k 'load and not csv'",
    },
    "--update": {"action": "store_true", "help": "store the results as the golden traces"},
    "--strict": {"action": "store_true", "help": "also fail on an inconclusive check"},
    "--allow-unmeasured": {"action": "store_true", "help": "do not fail on an unmeasured check"},
    "--kernel": {"metavar": "NAME", "help": "an installed kernel (default: the Python that runs perfnb)"},
    "--timeout": {
        "default": "30min",
        "metavar": "T",
        "help": "the limit for each cell, such as 90s (default: 30min; 0: none)",
    },
    "--against": {
        "metavar": "REF",
        "help": "compare each check with that git revision, in paired kernels",
    },
    "--against-python": {
        "metavar": "EXE",
        "help": "compare with the same code on another Python interpreter",
    },
    "--no-against": {"action": "store_true", "help": "run no comparison, even if the config asks for one"},
    "--build": {
        "metavar": "COMMAND",
        "help": "a shell command that builds each side, in its copy of the tree",
    },
    "--pairs": {
        "type": int,
        "metavar": "N",
        "help": "use exactly N process pairs (default: 3 to 40, as needed)",
    },
    "--expect": {
        "action": "append",
        "default": [],
        "metavar": "[NAME=]CLAIM",
        "help": "what the comparison must show: faster, not-slower or less-memory; repeatable",
    },
    "--flamegraph": {"action": "store_true", "help": "also sample whole stacks with py-spy"},
    "--name": {"help": "the check's name, which selects its budgets and golden trace"},
    **{option.name: argparse_settings(option) for option in _RUN_OPTIONS},
}
_JUDGING = ("-o --output", "--strict", "--allow-unmeasured")
_COMPARING = ("--against", "--against-python", "--no-against", "--build", "--pairs", "--expect")
_COMMANDS = {
    "check": (
        "run notebooks or scripts, or read traces, and judge their checks",
        (*_JUDGING, "-k", "--config", "--update", "--kernel", "--timeout", *_COMPARING),
    ),
    "profile": (
        "run a notebook once, and rank its cells and lines by time and memory",
        ("-o --output", "--flamegraph", "--kernel", "--timeout"),
    ),
    "run": (
        "run any program once under the tracer, and judge it",
        (*_JUDGING, "--config", "--update", "--name", *(option.name for option in _RUN_OPTIONS)),
    ),
    "report": ("show or convert saved evidence, a profile, a golden trace or an imported trace", _JUDGING),
    "doctor": ("test each collector and GPU, and report what works on this machine", ()),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}; see {self.prog} --help")


def command_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """The whole command line's parser, and each command's by name."""
    parser = _Parser(
        prog="perfnb", description="Is it faster, is it still right, and why?", allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"perfnb {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands: dict[str, argparse.ArgumentParser] = {}
    for name, (summary, flags) in _COMMANDS.items():
        command = subparsers.add_parser(
            name, help=summary, description=summary, epilog=_EXIT_STATUS, allow_abbrev=False
        )
        commands[name] = command
        for flag in flags:
            command.add_argument(*flag.split(), **_FLAGS[flag])
    commands["check"].add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="PATH",
        help="a notebook, a folder of them, a script or a trace",
    )
    commands["profile"].add_argument(
        "paths", nargs=1, type=Path, metavar="NOTEBOOK", help="it is run, and never changed"
    )
    commands["run"].add_argument(
        "program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program and its arguments"
    )
    commands["report"].add_argument("paths", nargs=1, type=Path, metavar="FILE", help="the file to open")
    commands["doctor"].add_argument(
        "--gpu-selftest", action="store_true", help="test the CUDA collectors on workloads with known counts"
    )
    commands["doctor"].add_argument(
        "-o", "--output", type=Path, metavar="DIR", help="where the self-test saves its records"
    )
    return parser, commands


def parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    options, unknown = command_parsers()[0].parse_known_args(arguments)
    if unknown:
        known = [word for flag in (*_COMMANDS[options.command][1], "--gpu-selftest") for word in flag.split()]
        raise UsageError(f"unknown argument {unknown[0]!r}{suggest(unknown[0], known)}")
    return options


def run_options(arguments: argparse.Namespace) -> Options:
    return make_options(only(vars(arguments), _RUN_OPTIONS))


def comparison_options(options: argparse.Namespace) -> CompareOptions:
    if (options.against is not None) + (options.against_python is not None) + options.no_against > 1:
        raise UsageError("give only one of --against, --against-python and --no-against")
    min_pairs = LOOKS[options.against_python is not None]
    if options.pairs is not None and options.pairs < min_pairs:
        raise UsageError(f"--pairs: this comparison needs at least {min_pairs} process pairs")
    claims = tuple(
        (name or None, cast(Claim, choose("claim", claim, CLAIMS)))
        for name, _, claim in (text.rpartition("=") for text in options.expect)
    )
    return CompareOptions(
        options.against, options.against_python, options.build, options.pairs, claims, options.no_against
    )
