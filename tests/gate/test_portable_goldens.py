"""A repository's goldens and assertions, where another interpreter or another tool wrote them."""

import json
import os
import sys
from pathlib import Path

import pytest
from git_builder import repository, write

import perfnb
from perfnb.cli.main import main
from perfnb.render.wording import summary

pytestmark = pytest.mark.usefixtures("tracing")

CELL = "%%perfcheck sizes\nfor _ in range({}):\n    os.stat('n.ipynb')"
OTHER = f"CPython 3.{12 if sys.version_info.minor == 13 else 13}.1"
ASSERTION = "[[assertion]]\nname = 'tokens'\n"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch, program):
    program("git")
    monkeypatch.chdir(tmp_path)


def as_written_by(interpreter, change):
    path = Path("golden_traces/sizes.json")
    golden = json.loads(path.read_text())
    golden["machine"]["interpreter"] = interpreter or golden["machine"]["interpreter"]
    change(golden["variants"]["sizes"]["metrics"])
    path.write_text(json.dumps(golden))


def test_another_name_for_a_call_is_no_change_and_the_summary_says_what_was_not_gated(capsys):
    def rename(metrics):
        (name,) = (name for name in metrics if "stat" in name)
        metrics["syscalls.lstat"] = metrics.pop(name)

    repository(".", {"n.ipynb": ["import os", CELL.format(50)]})
    assert main(["check", "n.ipynb", "--update"]) == 0
    as_written_by(OTHER, rename)
    assert main(["check", "n.ipynb"]) == 0
    assert "time was not gated" in capsys.readouterr().out.splitlines()[-1]
    write(".", {"n.ipynb": ["import os", CELL.format(90)]})
    assert main(["check", "n.ipynb"]) == 1
    assert "grew from 50 to 90, mostly on line 3" in " ".join(capsys.readouterr().out.split())


def read_files():
    for _ in range(40):
        with open("data") as file:
            file.read()
        os.getppid()


@pytest.mark.parametrize(
    ("interpreter", "metric", "stored", "status"),
    [
        (None, "syscalls.lseek", 0, "fail"),
        (OTHER, "syscalls.lseek", 0, "pass"),
        (OTHER, "syscalls.getppid", 20, "fail"),
        (OTHER, "syscalls.openat", 20, "fail"),
        (None, "syscalls.read", 1, "fail"),
        ("PyPy 3.11.0", "syscalls.read", 1, "pass"),
    ],
)
def test_under_another_interpreter_only_what_the_code_decides_is_gated(interpreter, metric, stored, status):
    Path("data").write_text("text")
    perfnb.check(read_files, "sizes", update_golden=True)
    as_written_by(interpreter, lambda metrics: metrics.update({metric: stored}))
    findings = perfnb.check(read_files, "sizes").findings
    counts = findings[findings["rule"].str.match("golden( syscalls.*)?$")]
    assert set(counts["status"]) == {status}
    assert status == "fail" or "the golden trace is from " in counts["message"].item()


@pytest.mark.parametrize(
    ("config", "is_gated"),
    [
        ("", False),
        ("[performance.budgets.sizes]\nmax_syscalls = 9000", False),
        ("[performance.budgets.sizes]\nmax_time_ms = 9000", True),
        ("[regression]\ntime_threshold_percent = 100000", True),
        (ASSERTION + "type = 'critical_path'\nmax_duration_ms = 9000", True),
    ],
)
def test_the_summary_knows_whether_anything_gates_time(config, is_gated):
    write(".", {"perfnb.toml": config, "data": "text"})
    perfnb.check(read_files, "sizes", update_golden=True)
    assert ("time was not gated" not in summary(perfnb.check(read_files, "sizes").evidence)) == is_gated


def test_an_assertion_that_only_warns_and_one_without_a_type(capsys):
    config = ASSERTION + "type = 'throughput'\nmin_tok_per_sec = 9\nfail_on_violation = false"
    repository(".", {"n.ipynb": ["%%perfcheck w --once\n1"], "perfnb.toml": config})
    assert main(["check", "n.ipynb"]) == 0
    assert "warn: assertion tokens: not evaluated" in capsys.readouterr().out
    write(".", {"perfnb.toml": ASSERTION + "min_tok_per_sec = 9"})
    assert main(["check", "n.ipynb"]) == 2
    said = capsys.readouterr().err
    assert "'tokens' has no type" in said and "critical_path, span_count" in said
