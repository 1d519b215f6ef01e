"""perfnb check on scripts and percent-format notebooks, with -k and with thresholds for single checks."""

from pathlib import Path

import psutil
import pytest
from git_builder import repository, write
from notebook_builder import notebook

import perfnb
from perfnb.cli.main import main

SCRIPT = """import asyncio, atexit, pathlib, pickle, sys
import perfnb, beside

class Point: pass

if __name__ == "__main__":
    assert "IPython" not in sys.modules and sys.argv == [__file__]
    asyncio.run(asyncio.sleep(0))
    pickle.dumps(Point())
    atexit.register(pathlib.Path("ended").touch)
    perfnb.check(lambda: beside.VALUE, name="first")
    sys.exit()
"""
PERCENT = """# ---
# jupyter: {}
# ---

# %% [markdown]
# %%perfcheck prose

# %%
# %load_ext perfnb

# %% a title
# %%perfcheck good
x = 1

# %% tags=["perfnb-skip"]
1 / 0

# %%
%%perfcheck bad --once --budget time<1ns
x += 1
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def statuses(path="r.json"):
    return {check.name: check.status for check in perfnb.load(path).evidence.checks}


def test_a_script_runs_as_python_would_run_it():
    write(".", {"sub/bench.py": SCRIPT, "sub/beside.py": "VALUE = 1"})
    assert main(["check", "sub/bench.py", "-o", "r.json"]) == 0
    assert list(statuses()) == ["first"] and Path("sub/ended").exists()


@pytest.mark.parametrize(
    ("ending", "status", "said"),
    [
        ("{}['key']", 2, "the script raised KeyError: 'key' (line 3)."),
        ("sys.exit(3)", 2, "raised SystemExit: 3"),
        ("os._exit(0)", 2, "died in the script"),
        ("sys.exit(perfnb.check(int, once=True, budgets='time<1ns').status == 'fail')", 1, "FAIL"),
        ("os.wait() if os.fork() else None", 0, "1 check"),
    ],
)
def test_how_a_script_ends(ending, status, said, capsys):
    Path("s.py").write_text(f"import os, sys, perfnb\nperfnb.check(int, name='early', once=True)\n{ending}")
    assert main(["check", "s.py", "-o", "r.json"]) == status
    assert said in capsys.readouterr().out and "early" in statuses()


def test_a_script_that_overruns_is_killed_with_its_children(capsys):
    Path("s.py").write_text(
        "import subprocess\nchild = subprocess.Popen(['sleep', '60'])\n"
        "with open('pid', 'w') as file: file.write(str(child.pid))\nchild.wait()"
    )
    assert main(["check", "s.py", "--timeout", "2s"]) == 2
    assert "the script was still running after 2 s" in capsys.readouterr().out
    try:
        child = psutil.Process(int(Path("pid").read_text()))
        assert child.status() == psutil.STATUS_ZOMBIE or not psutil.wait_procs([child], 10)[1]
    except psutil.NoSuchProcess:
        pass


@pytest.mark.parametrize(
    ("text", "said"),
    [("x = (", "not valid Python (line 1"), ("# %%perfcheck a\n1", "needs cells"), ("", "empty")],
)
def test_a_bad_script_stops_the_run_at_once(text, said, capsys):
    Path("s.py").write_text(text)
    assert main(["check", "s.py"]) == 2
    assert said in capsys.readouterr().err


def test_a_folder_gives_its_percent_notebooks_once_and_no_script():
    danger = "import perfnb\nopen('ran', 'w')"
    write(
        ".",
        {"nb/a.py": PERCENT, "nb/setup.py": danger, "nb/b.py": f"# %%\n{danger}", "nb/c.py": "# %%\n1 / 0"},
    )
    notebook("%%perfcheck paired --once\n1", path="nb/b.ipynb")
    assert main(["check", "nb", "-o", "r.json"]) == 1
    found = statuses()
    assert list(found) == ["good", "bad", "paired"] and found["bad"] == "fail"
    assert not Path("nb/ran").exists()


def test_k_measures_only_its_checks_and_keeps_the_others_goldens(capsys):
    path = notebook(
        "import os\ndef count(): os.write(os.open('runs', os.O_CREAT | os.O_APPEND | os.O_WRONLY), b'x')",
        "%%perfcheck load_csv --repeat\ncount()\ndata = 5",
        "%%perfcheck Load_json\nassert data == 5",
    )
    assert main(["check", path, "--update"]) == 0
    Path("runs").unlink()
    Path("perfnb.toml").write_text('[performance.budgets]\nload_csv = ["time<1ns"]')
    for more in ((), ("--update",)):
        assert main(["check", path, "-k", "load and not CSV", "-o", "r.json", *more]) == 0
        assert list(statuses()) == ["Load_json"]
    assert Path("runs").read_text() == "xx" and Path("golden_traces/load_csv.json").exists()
    assert main(["check", "r.json", "-k", "csv"]) == 2
    assert "No check's name matches -k 'csv'" in capsys.readouterr().out
    assert main(["check", path, "-k", "load and"]) == 2
    assert "expected part of a name" in capsys.readouterr().err


def test_a_script_is_compared_and_one_slowdown_is_accepted(program, capsys):
    program("git")
    library = "def work():\n    return [sum(range(500)) for _ in range({})][0]\n"
    script = "import perfnb, library\n" + "".join(
        f"perfnb.check(library.work, name={name!r}, max_time='1s', trace='none')\n"
        for name in ("parse[small]", "parse[big]", "left out")
    )
    repository("p", {"library.py": library.format(1), "bench.py": script})
    config = '[regression.checks]\n"parse[big]" = { time_threshold_percent = 100000 }'
    write("p", {"library.py": library.format(20), "perfnb.toml": config})
    assert main(["check", "p/bench.py", "--against", "main", "-k", "parse", "-o", "r.json"]) == 1
    found = statuses()
    assert found["parse[small] vs main"] == "fail" and len(found) == 4, capsys.readouterr().out
    assert found["parse[big] vs main"] in ("pass", "warn")


def test_a_check_has_its_own_threshold_against_its_golden(tracing, monkeypatch, capsys):
    Path("s.py").write_text(
        "import os, perfnb\ncalls = range(int(os.environ['CALLS']))\nfor name in 'ab':\n"
        "    perfnb.check(lambda: [os.getppid() for _ in calls][0], name=name)"
    )
    monkeypatch.setenv("CALLS", "100")
    assert main(["check", "s.py", "--update"]) == 0
    monkeypatch.setenv("CALLS", "200")
    Path("perfnb.toml").write_text(
        "[regression.checks]\na.syscall_threshold_percent = 150\nc.syscall_threshold_percent = 1"
    )
    assert main(["check", "s.py", "-o", "r.json"]) == 1
    assert [status == "fail" for status in statuses().values()] == [False, True]
    assert "has a threshold for 'c', and no such check" in capsys.readouterr().out
