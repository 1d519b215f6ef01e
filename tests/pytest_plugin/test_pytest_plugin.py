"""The pytest plug-in, in real pytest runs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from notebook_builder import notebook

TESTS = """
import os, time

def calls():
    time.sleep(0.02)  # long enough for xdist to talk to this worker in mid-run
    for _ in range(int(os.environ.get("CALLS", 10))): os.getppid()

def test_within(perfcheck):
    report = perfcheck(calls, budgets="syscalls==11")
    assert (report.name, len(report.samples) > 0) == ("test_within", True)

def test_over(perfcheck): perfcheck(calls, budgets="syscalls<5")
def test_unmeasured(perfcheck): perfcheck(calls, budgets="gpu.launches==0")
def test_wrong(perfcheck): perfcheck.compare({"a": lambda: 1, "b": lambda: 2})
def test_no_verdict(perfcheck): perfcheck.compare({"a": lambda: 1, "b": lambda: 1}, once=True)
def test_late(perfcheck): perfcheck(calls, name="late"); assert not calls
def test_named(perfcheck): perfcheck(calls, name="calls")
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_pytest(*arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-rA", "-p", "no:cacheprovider", *arguments]
    out = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment).stdout
    results = (line.split()[:2] for line in out.splitlines() if line.startswith(("PASSED ", "FAILED ")))
    return {test.replace("test_it.py::test_", ""): outcome for outcome, test in results}, out


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_fixture_and_notebooks(tracing, workers):
    Path("test_it.py").write_text(TESTS)
    notebook("%%perfcheck good\nx = 1", path="good.ipynb")
    notebook("%%perfcheck bad --budget time<1ns\nx = 1", path="bad.ipynb")
    notebook("pass", path="none.ipynb")
    outcomes, out = run_pytest("--perfnb", "-n", workers)
    assert outcomes == {
        **dict.fromkeys(("within", "named", "no_verdict", "good.ipynb::perfnb"), "PASSED"),
        **dict.fromkeys(
            ("over", "late", "unmeasured", "wrong", "bad.ipynb::perfnb", "none.ipynb::perfnb"), "FAILED"
        ),
    }, out
    assert "line 6 made 10 getppid calls" in out
    assert "No check ran" in out


def test_goldens(tracing):
    Path("test_it.py").write_text(TESTS)
    assert run_pytest("-k", "named or late", "--perfnb-update")[0] == {"named": "PASSED", "late": "FAILED"}
    assert os.listdir("golden_traces") == ["calls.json"]
    outcomes, out = run_pytest("-k", "named or no_verdict", "--perfnb-strict", CALLS="50")
    assert outcomes == {"named": "FAILED", "no_verdict": "FAILED"}
    assert "FAIL  calls" in out and "INCONCLUSIVE  test_no_verdict" in out


def test_it_costs_nothing_when_unused():
    notebook("1 / 0")
    Path("test_it.py").write_text(
        "import sys\ndef test_light():\n"
        "    loaded = {name for name in sys.modules if name.startswith(('perfnb', 'msgspec', 'nbformat'))}\n"
        "    assert loaded == {'perfnb', 'perfnb.pytest_plugin'}"
    )
    outcomes, out = run_pytest()
    assert outcomes == {"light": "PASSED"}, out
