"""perfnb profile, on real notebooks in real kernels."""

import hashlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import nbformat
import pytest
from kernel_driver import wait_until
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

import perfnb
from perfnb.cli.main import main

MB = 10**6


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def unedited(*cells):
    """It never loads perfnb. Its own cells are the second and later."""
    nbformat.write(new_notebook(cells=[new_markdown_cell("# Title"), *map(new_code_cell, cells)]), "n.ipynb")
    return "n.ipynb"


def loaded_cells():
    return perfnb.load("p.json").cells.set_index("cell")


def test_an_unedited_notebook_runs_once_and_is_ranked(capsys):
    path = unedited(
        "import sys, time\nassert 'numpy' not in sys.modules\nopen('runs', 'a').write('x')",
        "def slow():\n    time.sleep(1.5)  # <b>",
        "slow()",
        "kept = b'x' * 30_000_000\nlen(b'y' * 200_000_000)",
        "open('data', 'wb').write(kept)\nlen(open('data', 'rb').read(9_000_000))\n"
        "import mmap\nfile = open('data', 'rb')\n"
        "m = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\nm[:7_000_000];",
    )
    before = hashlib.sha256(Path(path).read_bytes()).digest()
    assert main(["profile", path, "-o", "p.json", "-o", "p.html", "-o", "p.md"]) == 0
    assert Path("runs").read_text() == "x"
    assert hashlib.sha256(Path(path).read_bytes()).digest() == before
    report, cells = perfnb.load("p.json"), loaded_cells()
    assert report == perfnb.load("p.html")
    assert sorted(cells.index) == [2, 3, 4, 5, 6]
    assert cells.seconds[4] >= 1.5 > 3 * cells.cpu[4] and cells.source[4] == "slow()"
    assert cells.memory[5] == pytest.approx(230 * MB, rel=0.2)
    assert cells.retained[5] == pytest.approx(30 * MB, rel=0.2)
    assert cells.write_bytes[6] == pytest.approx(30 * MB, rel=0.05)
    assert 14 * MB < cells.read_bytes[6] < 25 * MB
    assert cells.h2d_bytes.isna().all()
    assert list(report.variables.name) == ["kept"]
    profile = report.evidence.profile
    (sleep,) = (row for row in profile.lines.rows if row.function == "slow")
    assert (sleep.file, sleep.line) == ("cell 3", 2) and sleep.seconds > 1
    assert report.lines.set_index("source").memory["len(b'y' * 200_000_000)"] == pytest.approx(
        200 * MB, rel=0.2
    )
    assert max(profile.timeline, key=lambda point: point.bytes).bytes > 230 * MB
    shown, progress = capsys.readouterr()
    assert "Profiling cell 6 of 6" in progress
    assert "cell 3:2" in shown and "cell 3:2" in Path("p.md").read_text()
    assert "# <b>" not in Path("p.html").read_text() + Path("p.md").read_text()
    assert main(["report", "p.json"]) == 0
    assert shown.startswith(capsys.readouterr().out)


def test_a_cell_that_raises_keeps_the_profile_and_stores_no_message(capsys):
    path = unedited("big = bytes(9_000_000)", "raise KeyError('SECRET'.lower())", "open('late', 'w')")
    assert main(["profile", path, "-o", "p.json"]) == 2
    assert "cell 3 raised KeyError: 'secret'" in capsys.readouterr().out
    assert "secret" not in Path("p.json").read_text() and not Path("late").exists()
    assert loaded_cells().ending.to_dict() == {2: "finished", 3: "raised"}
    assert list(perfnb.load("p.json").variables.name) == ["big"]


def test_a_kernel_that_dies_keeps_its_cells_and_the_last_checkpoint(capsys):
    path = unedited("import os, time", "big = b'x' * 200_000_000\ntime.sleep(2)\nos._exit(1)")
    assert main(["profile", path, "-o", "p.json"]) == 2
    assert "the kernel died in cell 3" in capsys.readouterr().out
    cells = loaded_cells()
    assert cells.ending.to_dict() == {2: "finished", 3: "unfinished"}
    assert cells.memory[3] > 150 * MB
    assert "time.sleep(2)" in list(perfnb.load("p.json").lines.source)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_the_running_cell(number):
    path = unedited(
        "import time; big = bytes(9_000_000)", "open('ready', 'w')\ntime.sleep(99)", "open('late', 'w')"
    )
    command = [sys.executable, "-m", "perfnb", "profile", path, "-o", "p.json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        wait_until(Path("ready").exists)
        os.kill(process.pid, number)
        assert "interrupted in cell 3" in process.communicate(timeout=60)[0]
    assert process.returncode == 2 and not Path("late").exists()
    assert loaded_cells().ending.to_dict() == {2: "finished", 3: "interrupted"}
    assert list(perfnb.load("p.json").variables.name) == ["big"]


def test_a_cell_that_overruns_is_interrupted_and_kept(capsys):
    assert main(["profile", unedited("import time\ntime.sleep(99)"), "--timeout", "1s", "-o", "p.json"]) == 2
    assert "--timeout (pytest: --perfnb-timeout) raises the limit" in capsys.readouterr().out
    assert loaded_cells().ending.to_dict() == {2: "interrupted"}


def test_a_flamegraph_covers_the_cells_around_a_check_and_the_notebook_cannot_end_the_watch():
    path = unedited(
        "%load_ext perfnb\n%perfwatch off\nimport time\ndef slow():\n    time.sleep(0.4)\nslow()",
        "%%perfcheck --once --budget time<1ns\nx = 1",
        "%reload_ext perfnb\nimport asyncio\nawait asyncio.sleep(0.4)",
        "%%time\nx = 1\ntime.sleep(0.4)",
    )
    outputs = ["-o", "p.json", "-o", "p.svg", "-o", "p.speedscope.json", "-o", "p.html"]
    assert main(["profile", path, "--flamegraph", *outputs]) == 0
    assert sorted(loaded_cells().index) == [2, 3, 4, 5]
    assert "cell 2:5" in Path("p.svg").read_text() and 'class="perfnb-flame' in Path("p.html").read_text()
    assert {"cell 2:5", "cell 5:3", "<kernel>"} <= set(perfnb.load("p.json").stacks.location)
    frames = json.loads(Path("p.speedscope.json").read_text())["shared"]["frames"]
    assert {"cell 2", "cell 5"} <= {frame.get("file") for frame in frames}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "p.xml"], "a profile has no verdicts"),
        (["-o", "p.svg"], "--flamegraph makes one"),
        (["-o", "n.ipynb"], "cannot tell a format"),
        (["--timeout", "soon"], "soon"),
    ],
)
def test_a_mistake_is_refused_before_the_notebook_runs(capsys, arguments, message):
    assert main(["profile", unedited("open('ran', 'w')"), *arguments]) == 2
    assert message in capsys.readouterr().err and not Path("ran").exists()
