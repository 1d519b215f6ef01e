"""One declaration gives an option its flag, its keyword and its help."""

import argparse
import inspect
import re
import subprocess
import sys
from pathlib import Path
from typing import Annotated, NamedTuple

import pytest

from perfnb import UsageError
from perfnb.config.help import argparse_settings, flag_list, takes
from perfnb.config.options import make_options
from perfnb.config.table import options_of, read_record
from perfnb.ipython.flags import MAGIC_OPTIONS, parse_flags, parse_tune_flags
from perfnb.ipython.tokeniser import MagicLine
from perfnb.model import flags
from perfnb.model.flags import Flag

DOCS = Path(__file__).parents[2] / "docs"


class Example(NamedTuple):
    pause_seconds: Annotated[float, Flag("--pause T", "wait 100% of this long", flags.seconds)] = 0.0
    tidy: Annotated[bool, Flag("--no-tidy", "leave a mess", keywords=("tidy",))] = True
    plain: int = 0


OPTIONS = options_of("check", Example)


def test_a_declaration_serves_the_magic_the_command_line_and_python():
    line = MagicLine("example", OPTIONS, "--pause 2ms --no-tidy", str)
    line.read()
    parser = argparse.ArgumentParser()
    for option in OPTIONS:
        parser.add_argument(option.name, **argparse_settings(option))
    typed = vars(parser.parse_args(["--pause", "2ms", "--no-tidy"]))
    for keywords in (line.keywords, typed, {"pause": 0.002, "tidy": False}):
        assert read_record(Example, keywords) == Example(0.002, False)
    assert read_record(Example, vars(parser.parse_args([]))) == Example()
    assert "wait 100% of this long" in parser.format_help()


def test_a_declaration_serves_the_help():
    @takes(OPTIONS)
    def example(name, **options):
        """Do it.

        Returns:
            Nothing.
        """

    assert str(inspect.signature(example)) == "(name, *, pause=0.0, tidy=True)"
    assert re.search(r"pause: wait.*tidy: if false, leave a mess.*Returns:", example.__doc__, re.S)
    assert flag_list(OPTIONS, tuning=False).splitlines()[1].split() == ["--no-tidy", "leave", "a", "mess"]


@pytest.mark.parametrize("magic", MAGIC_OPTIONS)
def test_the_manual_lists_exactly_the_flags(magic):
    page = (DOCS / "reference/magics.md").read_text()
    section = page.partition(f"generated: magic {magic}")[2].partition("<!-- end")[0]
    listed = re.findall(r"^\| `(--?[a-z][\w-]*)", section, re.MULTILINE)
    assert listed == [option.name for option in MAGIC_OPTIONS[magic]], "run make docs"


@pytest.mark.parametrize("magic", MAGIC_OPTIONS)
def test_no_two_options_share_a_name(magic):
    names = [name for option in MAGIC_OPTIONS[magic] for name in (option.name, *option.keywords)]
    assert len(names) == len(set(names))


@pytest.mark.parametrize(
    "line",
    [
        "--budget time < 2 ms",
        "--budget='time < 2 ms' --trace=none",
        r"--export C:\out\r.json --export 'C:\my files\r.html'",
        "--flops {2 * 3} --max-time $limit",
        "'a name' --quiet -o=r",
    ],
)
def test_both_magics_read_a_shared_flag_alike(line):
    def expand(text):
        return text.replace("{2 * 3}", "6").replace("$limit", "2s")

    alone = parse_flags(line, has_statement=False, expand=expand)
    assert alone != parse_flags("", has_statement=False)
    for text in (f"{line} n=[1]", f"n = [1] {line}  # it's --once"):
        assert parse_tune_flags(text, {}, expand)[:2] == (alone, {"n": [1]})


def test_a_flag_is_never_abbreviated():
    with pytest.raises(UsageError, match="unknown flag '--flamegr'; did you mean '--flamegraph'"):
        parse_flags("--flamegr", has_statement=False)


def test_an_option_may_have_two_keywords():
    assert make_options({"bytes": "1kB"}) == make_options({"bytes_moved": 1000})
    with pytest.raises(UsageError, match="bytes and bytes_moved mean the same"):
        make_options({"bytes": 1, "bytes_moved": 1})


def test_loading_the_extension_imports_no_library():
    code = (
        "import sys, IPython; shell = IPython.InteractiveShell.instance(); before = set(sys.modules)\n"
        "shell.run_line_magic('load_ext', 'perfnb')\n"
        "print(*{name.partition('.')[0] for name in sys.modules.keys() - before})"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert set(done.stdout.split()) - sys.stdlib_module_names <= {"IPython", "perfnb"}
