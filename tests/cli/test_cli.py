"""The perfnb command, on real notebooks in real kernels."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_notebook
from notebook_builder import notebook

import perfnb
from perfnb.cli.main import main

ROOT = Path(__file__).parents[2]
PASSING = "%%perfcheck good --budget time<9s\nx = 1"
FAILING = "%%perfcheck bad --budget time<1ns\nx = 1"


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_passing_notebook(capsys):
    path = notebook("open('beside', 'w').close()", PASSING, path="sub/n.ipynb")
    before = hashlib.sha256(Path(path).read_bytes()).digest()
    assert main(["check", path, "-o", "report.html", "-o", "out/report.json"]) == 0
    assert perfnb.load("report.html") == perfnb.load("out/report.json")
    assert perfnb.load("out/report.json").metrics.loc["good", "time"] > 0
    assert str(Path("report.html").resolve()) in capsys.readouterr().out
    assert hashlib.sha256(Path(path).read_bytes()).digest() == before
    assert Path("sub/beside").exists()


def test_a_comparison_that_shows_nothing_is_inconclusive_and_fails_only_a_strict_gate(capsys):
    once = "%%perfcheck once --once\n# variant: a\nout = 1\n# variant: b\nout = 1"
    unshared = "%%perfcheck unshared --margin 90%\n# variant: a\nx = 1\n# variant: b\ny = 1"
    assert main(["check", notebook(once, unshared), "-o", "r.json", "-o", "r.xml"]) == 0
    found = perfnb.load("r.json").findings
    assert {("once", "verdict"), ("unshared", "outputs")} <= set(
        zip(found["check"], found["rule"], strict=True)
    )
    assert set(found["status"]) == {"inconclusive"} and "PASS" not in capsys.readouterr().out
    assert 'skipped="2"' in Path("r.xml").read_text()
    assert main(["check", "r.json", "--strict"]) == 1


def test_every_check_runs_and_counts_once(capsys):
    cells = (
        FAILING,
        "%%perfcheck quiet --quiet -o kept\nx = 1",
        "kept",
        PASSING,
        PASSING,
        "%%capture\n%perfcheck --name cleared 1",
        f"import perfnb\nperfnb.load({str(ROOT / 'tests/fixtures/evidence-v1.json')!r})",
    )
    assert main(["check", notebook(*cells), "-o", "r.json"]) == 1
    report = perfnb.load("r.json")
    assert [(check.name, check.status) for check in report.checks] == [
        ("bad", "fail"),
        ("quiet", "pass"),
        ("good", "pass"),
        ("good (2)", "pass"),
        ("cleared", "pass"),
    ]
    assert report.metrics.index.names == ["check", "variant"]
    assert report["bad"].findings["status"].tolist() == ["fail"]
    assert "5 checks: 1 fail, 4 pass" in capsys.readouterr().out
    assert main(["check", "r.json"]) == 1


def test_unmeasured_and_inconclusive():
    cells = ("%%perfcheck --budget gpu.launches==0\nx = 1", "%%perfcheck --once --budget memory<1GB\nx = 1")
    assert main(["check", notebook(*cells), "-o", "r.json"]) == 1
    assert main(["check", "r.json", "--allow-unmeasured"]) == 0
    assert main(["check", "r.json", "--allow-unmeasured", "--strict"]) == 1


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%%perfcheck\nassert 2 + 2 == 5", "cell 4 raised AssertionError"),
        ("%%perfcheck --budjet x\n1", "did you mean '--budget'"),
        ("import os; os._exit(1)", "the kernel died in cell 4"),
    ],
)
def test_an_error_stops_the_notebook_and_keeps_its_checks(capsys, cell, message):
    assert main(["check", notebook(PASSING, cell, "open('reached.txt', 'w').close()"), "-o", "r.json"]) == 2
    assert message in capsys.readouterr().out
    assert not Path("reached.txt").exists()
    report = perfnb.load("r.json")
    assert (report.status, report["good"].status) == ("unmeasured", "pass")


def test_a_cell_that_hangs_is_stopped(capsys):
    assert main(["check", notebook("import time; time.sleep(600)"), "--timeout", "8"]) == 2
    assert "was still running after 8 s" in capsys.readouterr().out


def test_a_folder_of_notebooks(capsys):
    notebook(PASSING, path="a/one.ipynb"), notebook(FAILING, path="a/b/two.ipynb")
    notebook("1 / 0", path="a/.ipynb_checkpoints/one.ipynb")
    assert main(["check", "a", "-o", "r.json"]) == 1
    assert [check.name for check in perfnb.load("r.json").checks] == ["bad", "good"]
    assert "Running a/one.ipynb" in capsys.readouterr().out


def test_run_and_report(tracing, capfd):
    program = [
        "--",
        sys.executable,
        "-S",
        "-c",
        "import os, sys; [os.getppid() for _ in 'x' * int(sys.argv[1])]",
    ]
    assert main(["run", "--name", "demo", "--budget", "syscalls.getppid==7", "--update", *program, "7"]) == 0
    assert main(["run", "--name", "demo", "-o", "r.json", *program, "70"]) == 1
    assert "syscalls.getppid grew from 7 to 70" in capfd.readouterr().out
    assert main(["report", "r.json", "-o", "r.xml", "-o", "r.html"]) == 1
    assert perfnb.load("r.html") == perfnb.load("r.json")
    assert 'failures="1"' in Path("r.xml").read_text()
    assert main(["run", "--name", "broken", "--update", *program, "not a number"]) == 1
    assert "exited with status 1" in capfd.readouterr().out
    assert os.listdir("golden_traces") == ["demo.json"]


def test_a_reader_that_leaves_costs_neither_the_report_nor_the_status():
    perfnb.check(lambda: None, "demo", once=True).save("r.json")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as output:
        command = [sys.executable, "-m", "perfnb", "report", "r.json", "-o", "r.xml"]
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr, Path("r.xml").exists()) == (0, "", True)


def test_an_imported_trace_meets_the_config(program):
    subprocess.run([program("strace"), "-c", "-o", "start.txt", "true"], check=True)
    assert main(["check", "start.txt"]) == 0
    Path("renacer.toml").write_text("[performance.budgets]\nstart = { max_time_ms = 9000, max_syscalls = 1 }")
    assert main(["check", "start.txt", "-o", "r.json"]) == 1
    assert list(perfnb.load("r.json").findings["status"]) == ["unmeasured", "fail"]


def test_a_broken_config_stops_the_magic_before_the_cell_runs(capsys):
    write = "open('perfnb.toml', 'w').write('[regresion]')"
    assert main(["check", notebook(write, "%%perfcheck\nopen('reached.txt', 'w').close()")]) == 2
    assert "regression" in capsys.readouterr().out
    assert not Path("reached.txt").exists()


def test_no_check_is_no_pass(capsys):
    path = notebook("pass")
    stale = nbformat.read(path, 4)
    evidence = json.loads((ROOT / "tests/fixtures/evidence-v1.json").read_bytes())
    stale.cells[-1].outputs = [
        nbformat.v4.new_output("display_data", {"application/vnd.perfnb.v1+json": evidence})
    ]
    nbformat.write(stale, path)
    assert main(["check", path, "--allow-unmeasured"]) == 2
    assert "No check ran" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "content", "message"),
    [
        ("check missing.ipynb", "", "missing.ipynb: No such file"),
        ("check n.ipynb", "", "the file is empty"),
        ("check n.ipynb", '{"cells": [', "cut short"),
        ("check n.ipynb", "[]", "not a Jupyter notebook"),
        ("check n.ipynb", '{"nbformat": 4, "cells": [{}]}', "damaged"),
        ("check n.ipynb", '{"nbformat": 99}', "damaged"),
        ("check n.ipynb -o r.pdf", "", "cannot tell a format"),
        ("check n.ipynb --stirct", "", "did you mean '--strict'"),
        ("check n.ipynb --kernel nope", nbformat.writes(new_notebook()), "unknown kernel 'nope'"),
        ("check r.json -o r.json", "", "is also an input"),
        ("check empty", "", "holds no notebook"),
        ("check n.ipynb --timeout 5kB", "", "--timeout"),
        ("check n.ipynb --config missing.toml", nbformat.writes(new_notebook()), "missing.toml"),
        ("check n.ipynb -o n.ipynb/r.md", "", "is not a folder"),
        ("check e.ipynb --config n.ipynb", "[perfnb.regression]\nx = 1", "without the prefix"),
        ("run", "", "give a command"),
        ("run -- no-such-program", "", "no-such-program"),
        ("report n.ipynb", "=== a banner ===", "banner"),
        ("chek", "", "invalid choice"),
    ],
)
def test_bad_input_gets_one_line(capsys, arguments, content, message):
    Path("n.ipynb").write_text(content)
    Path("empty").mkdir()
    notebook(path="e.ipynb")
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_doctor(capsys, tracing):
    assert main(["doctor"]) == 0
    out = capsys.readouterr().out
    assert "ptrace saw 200 of 200 known calls, with their line" in out
    assert "memory      ok" in out
    assert "\ngpu  " in out
    assert "CUDA" in out


def test_the_quickstart_passes_from_a_built_wheel(tmp_path, tracing):
    """The wheel alone is on the path: no editable install, and not the checkout."""
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    (site,) = Path("env").glob("lib/*/site-packages")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(site)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    shutil.copy(ROOT / "notebooks/quickstart.ipynb", ".")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    command = ["env/bin/python", "-m", "perfnb", "check", "quickstart.ipynb", "-o", "r.html"]
    subprocess.run(command, check=True, env=environment)
    report = perfnb.load("r.html")
    assert (site / "perfnb/py.typed").exists()
    assert report.comparisons[["verdict", "outputs"]].to_numpy().tolist() == [["faster", "equal"]] * 2
    reads = report["count_lines"].metrics["syscalls.read"]
    assert reads["unbuffered"] > 10_000 > 10 >= reads["buffered"]


def test_terminal_ipython_shows_plain_text():
    cell = "%%perfcheck demo --budget time<9s\nimport asyncio\nx = await asyncio.sleep(0, 41)\nx + 1"
    script = f"get_ipython().run_line_magic('load_ext', 'perfnb'); get_ipython().run_cell({cell!r}, True);"
    out = subprocess.run(
        [sys.executable, "-m", "IPython", "-c", script], capture_output=True, text=True
    ).stdout
    assert "42" in out
    assert "PASS  demo: demo takes" in out
    assert "<div" not in out
