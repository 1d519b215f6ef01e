"""Every flag, command, config key, variable and extra that a message names exists where it is shown."""

import ast
import re
import tomllib
from functools import cache
from pathlib import Path

import pytest
from _pytest.config.argparsing import Parser

import perfnb
from perfnb.cli.arguments import parse_arguments
from perfnb.config.options import CHECK_OPTIONS
from perfnb.formats.config.finding import config_for
from perfnb.ipython.extension import PerfMagics
from perfnb.ipython.flags import MAGIC_OPTIONS
from perfnb.pytest_plugin import pytest_addoption
from perfnb.render.reasons import WORDING
from perfnb.tuning.options import SEARCH_OPTIONS

PACKAGE = Path(perfnb.__file__).parent
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z0-9-]*[a-z0-9]")
CHECK, SEARCH, GATE = (
    ("%%perfcheck", "perfnb.check"),
    ("%%perftune", "perfnb.tune"),
    ("perfnb check", "pytest"),
)

# Where a file's messages are shown, by the longest prefix. The default is both checks and searches.
SHOWN_IN = {
    "": (*CHECK, *SEARCH),
    "api/": CHECK,
    "api/tuning.py": SEARCH,
    "checks/": CHECK,
    "cli/": ("perfnb",),
    "config/options.py": CHECK,
    "config/timeout.py": ("perfnb check",),
    "formats/evidence.py": ("%%perfcheck",),
    "gate/": ("perfnb check",),
    "ipython/": ("%%perfcheck",),
    "ipython/perftune.py": ("%%perftune",),
    "judge/goldens/": CHECK,
    "kernels/": GATE,
    "pytest_plugin/": ("pytest",),
    "render/wording.py": ("perfnb check",),
    "report/": CHECK,
    "revisions/": GATE,
    "revisions/manifest.py": CHECK,
    "revisions/results.py": CHECK,
    "timing/stacks.py": CHECK,
    "tuning/": SEARCH,
}
# Other programs' flags, which count only in a message that names the program.
FOREIGN = {
    "pip": ("--no-cache-dir", "--upgrade"),
    "nsys": ("--trace", "--type"),
    "record it with": ("--cuda-graph-trace",),
    "git fetch": ("--unshallow",),
    "build_ext": ("--inplace",),
    "--benchmark-": ("--benchmark",),
    "container": ("--cap-add",),
}
# A flag for another front door follows that door's name.
ELSEWHERE = re.compile(
    r"(pytest|perfnb check or run|perfnb (?:check|run|profile|report|doctor)):? (--[a-z][a-z-]*[a-z])"
)
CONFIG_KEYS = {
    "applies_to": "[[anti_patterns.rules]]\nname = 'row_loop'\napplies_to = 'load'",
    "baseline_branch": "[profiling]\nbaseline_branch = 'trunk'",
    "compare_with_baseline": "[profiling]\ncompare_with_baseline = true",
    "max_time_ms": "[performance.budgets]\nload = { max_time_ms = 2 }",
    "time_threshold_percent": "[regression]\ntime_threshold_percent = 25",
}


def sentences(node):
    """The string literals below a node that have several words. Docstrings and flags' own help are not."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Flag":
        return
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
        if not node.value.startswith(("\n", "--format=")):  # a table of names, or git's argument
            yield node.value
    elif isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                yield from sentences(part)
    else:
        for child in ast.iter_child_nodes(node):
            yield from sentences(child)


@cache
def sources():
    return {path.relative_to(PACKAGE).as_posix(): path.read_text() for path in PACKAGE.rglob("*.py")}


@cache
def messages():
    """Each with its file. A reason's wording counts for every file that makes a reason of its kind."""
    found = []
    for file, source in sources().items():
        if file != "render/reasons.py":
            found += [(file, text) for text in sentences(ast.parse(source))]
            made = set(re.findall(r"(?:Reason|because)\(\s*Kind\.(\w+)", source))
            found += [(file, text) for kind, text in WORDING.items() if kind.name in made]
    made = {text for _, text in found}
    return found + [("tuning/", text) for text in WORDING.values() if text not in made]


def named(pattern, files=("",)):
    return {name for file, text in messages() if file.startswith(files) for name in re.findall(pattern, text)}


@pytest.fixture
def flags(capsys):
    """The flags that each front door accepts."""

    def in_help(*command):
        with pytest.raises(SystemExit):
            parse_arguments([*command, "--help"])
        return set(FLAG.findall(capsys.readouterr().out))

    parser = Parser(_ispytest=True)
    pytest_addoption(parser)
    commands = {f"perfnb {each}": in_help(each) for each in ("check", "run", "profile", "report", "doctor")}
    return commands | {
        "perfnb": set().union(*commands.values()),
        "perfnb check or run": commands["perfnb check"] & commands["perfnb run"],
        "pytest": {name for option in parser.getgroup("perfnb").options for name in option.names()},
        "perfnb.check": {option.name for option in CHECK_OPTIONS},
        "perfnb.tune": {option.name for option in SEARCH_OPTIONS},
        **{f"%%{magic}": {option.name for option in options} for magic, options in MAGIC_OPTIONS.items()},
    }


def missing_flags(file, text, flags):
    doors = SHOWN_IN[max((prefix for prefix in SHOWN_IN if file.startswith(prefix)), key=len)]
    foreign = {flag for program, own in FOREIGN.items() if program in text for flag in own}
    elsewhere = ELSEWHERE.findall(text)
    wanted = [(door, flag) for door in doors for flag in FLAG.findall(ELSEWHERE.sub("", text))]
    for door, flag in (*elsewhere, *wanted):
        has_own_spelling = door == "pytest" and (door, flag.replace("--", "--perfnb-")) in elsewhere
        is_cli_only = door == "pytest" and flag == "--against-python"
        if not (flag in flags[door] or flag in foreign or has_own_spelling or is_cli_only):
            yield f"{file}: {door} has no {flag}: {text}"


def test_every_flag_exists_where_it_is_recommended(flags):
    assert len(named(FLAG)) > 30
    shown = [(file, text) for file, text in messages() if " " in text]
    assert [fault for file, text in shown for fault in missing_flags(file, text, flags)] == []


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("tuning/search.py", "it is slow; add --once"),
        ("checks/engine.py", "it is stale; add --fresh"),
        ("kernels/kernel.py", "it hung; raise --timeout"),
        ("judge/budgets.py", "accept it with perfnb check --accept"),
    ],
)
def test_a_flag_of_another_front_door_is_found(file, text, flags):
    assert list(missing_flags(file, text, flags))


def test_every_subcommand_and_magic_exists(flags):
    assert {f"perfnb {name}" for name in named(r"\bperfnb ([a-z]+) (?:-|[A-Z]{4,}\b)")} - {
        "perfnb reads"
    } <= set(flags)
    magics = PerfMagics.magics
    assert set() < named(r"%%(perf\w+)") <= set(magics["cell"])
    assert set() < named(r"(?<!%)%(perf\w+)") <= set(magics["line"])


def test_every_python_name_exists():
    modules = {path.stem for path in PACKAGE.iterdir()}
    assert set() < named(r"(?<![.\w])perfnb\.(\w+)") - modules - {"toml"} <= set(perfnb.__all__)
    assert set() < named(r"(?<![.\w'])report\.(\w+)") <= set(dir(perfnb.Report))


def test_every_extra_exists():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    extras = named(r"perfnb\[([a-z][\w{}]*)\]") | named(r"`(\w+)` extra")
    spelt = {extra.replace("{}", major) for extra in extras for major in ("12", "13")}
    assert {"dask", "wgpu", "cuda12"} <= spelt <= set(project["optional-dependencies"])


def test_every_environment_variable_is_read():
    variables = named(r"PERFNB_[A-Z_]+")
    assert variables
    assert [name for name in variables if not any(f'"{name}"' in text for text in sources().values())] == []


def test_every_config_key_is_known():
    about_config = ("formats/config/", "judge/policy/", "judge/goldens/", "gate/", "revisions/git.py")
    values = {"syscall_count", "attribute_filter", "gpu_kernel", "gpu_transfer"}  # not offered as keys
    assert named(r"(?<![\w.])[a-z]+(?:_[a-z]+)+\b(?!\()", about_config) - values == set(CONFIG_KEYS)


@pytest.mark.parametrize("key", CONFIG_KEYS)
def test_a_recommended_config_key_has_an_effect(key, tmp_path):
    (path := tmp_path / "perfnb.toml").write_text(CONFIG_KEYS[key])
    with_key = config_for(tmp_path)
    path.write_text(CONFIG_KEYS[key].rpartition("\n")[0])
    assert with_key != config_for(tmp_path) and with_key.notes == ()
