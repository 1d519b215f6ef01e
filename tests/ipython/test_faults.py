"""Cells that misbehave, and processes that die. The user's state survives, and the card says why."""

import signal
import subprocess
import sys

import psutil
import pytest
from kernel_driver import Kernel, wait_until

from perfnb.formats.evidence import MIME_TYPE

pytestmark = pytest.mark.usefixtures("tracing")

FORK = "pid = os.fork()\nif not pid: os._exit(0)\nos.waitpid(pid, 0);"
POOL = "import multiprocessing\nwith multiprocessing.Pool(2) as pool: log += pool.map(abs, [-2])"
# the cell, why it runs once, and what it adds to `log`
UNRULY = {
    "fork": (FORK, "started a process", []),
    "multiprocessing": (POOL, "started a process", [2]),
    "shell command": ("said = !echo 2\nlog += said", "started the program", ["2"]),
    "replaced stdout": (
        "import io; screen = sys.stdout; sys.stdout = caught = io.StringIO()",
        "closed or replaced standard output",
        [],
    ),
}


@pytest.mark.parametrize(("cell", "reason", "added"), UNRULY.values(), ids=UNRULY)
def test_an_unruly_cell_runs_once(kernel, cell, reason, added):
    kernel.ok("log = []")
    reply = kernel.ok(f"%%perfcheck\nlog.append(1)\n{cell}")
    kernel.ok("if 'screen' in dir(): sys.stdout, left = screen, sys.stdout; assert left is caught")
    assert reason in reply.ran_once
    assert kernel.value("log") == [1, *added]
    kernel.assert_nothing_left()


@pytest.mark.parametrize(("magic", "added"), [("%time", [2]), ("%timeit -n2 -r1", [2, 2])])
def test_a_magic_is_never_rerun_in_the_kernel(kernel, magic, added):
    kernel.ok("log = []")
    reply = kernel.ok(f"%%perfcheck --margin 50%\nlog.append(1)\n{magic} log.append(2)")
    assert reply.measurement.reruns_in != "kernel" and "a magic or a ! command" in repr(reply.measurement)
    assert kernel.value("log") == [1, *added]
    kernel.assert_nothing_left()


@pytest.mark.parametrize(
    ("cell", "cards"),
    [
        ("%%perfcheck\n%%time\n", 1),
        ("%%time\n%%perfcheck\n", 1),
        ("%%perfcheck\n%%perfcheck\n", 2),
        ("%%perfcheck\n%perfcheck ", 2),
    ],
)
def test_nested_magics_leave_one_run(kernel, cell, cards):
    kernel.ok("log = []")
    reply = kernel.ok(f"{cell}log.append(1)")
    assert sum(MIME_TYPE in each["data"] for each in reply.of_type("display_data")) == cards
    assert kernel.value("log") == [1]
    kernel.assert_nothing_left()


@pytest.mark.parametrize("magic", ["%%perfcheck\n", "%%perfcheck\n# variant: a\n0\n# variant: b\n"])
@pytest.mark.parametrize(
    ("call", "error"), [("sys.exit(3)", "SystemExit"), ("input()", "StdinNotImplementedError")]
)
def test_a_cell_that_ends_early_ends_as_a_plain_one(kernel, magic, call, error):
    kernel.ok("log = []")
    reply = kernel.wait(kernel.send(f"{magic}log.append(1); {call}; log.append(2)", allow_stdin=False))
    assert (reply.error, kernel.value("log")) == (error, [1])
    assert "/perfnb/" not in reply.traceback
    kernel.assert_nothing_left()


def test_a_rerun_that_exits_costs_only_the_reruns(kernel):
    kernel.ok("log = []")
    cell = "%%perfcheck --repeat\nlog.append(1)\nif os.path.exists('ran'): sys.exit(3)\nos.mkdir('ran')"
    assert "a rerun raised SystemExit" in kernel.ok(cell).ran_once
    assert kernel.value("log") == [1]


def test_a_cell_that_moves_leaves_its_files_where_they_were_asked_for(kernel, tmp_path):
    (tmp_path / "away").mkdir()
    reply = kernel.ok("%%perfcheck moving --update-golden --export r.json\nos.chdir('away')")
    assert "working directory" in reply.ran_once
    assert (tmp_path / "r.json").exists() and (tmp_path / "golden_traces/moving.json").exists()
    assert kernel.value("os.getcwd(), os.listdir()") == (str(tmp_path / "away"), [])


def test_a_deleted_working_directory(kernel, tmp_path):
    kernel.ok("os.mkdir('gone'); os.chdir('gone')")
    assert "deleted" in kernel.ok("%%perfcheck\nos.rmdir(os.getcwd())").ran_once
    assert not kernel.ok("%%perfcheck named --margin 50%\nx = 1").ran_once
    reply = kernel.run("%%perfcheck --export r.json\nx = 2")
    assert (reply.error, kernel.value(f"os.chdir({str(tmp_path)!r}) or x")) == ("UsageError", 1)
    assert "working directory has been deleted" in reply.traceback


def test_joblib_and_a_closed_stdout(tmp_path):
    """In a kernel of their own, since both leave it changed."""
    pytest.importorskip("joblib")
    with Kernel() as kernel:
        kernel.reset(tmp_path)
        kernel.ok("from joblib import Parallel, delayed; log = []")
        cell = "%%perfcheck --margin 50%\nlog += Parallel(2)(delayed(abs)(i) for i in (-1, -2))"
        assert "started" in kernel.ok(cell).ran_once
        kernel.ok(cell)  # now on the workers that the first left running
        assert kernel.value("log") == [1, 2, 1, 2]
        workers = [child for child in kernel.process.children() if "Loky" in " ".join(child.cmdline())]
        assert len(workers) == 2 and all(map(is_free, workers))

        reply = kernel.ok("%%perfcheck\nlog = [0]; os.close(1); mine = open('mine', 'wb', buffering=0)")
        assert "closed or replaced standard output" in reply.ran_once
        assert kernel.value("log, mine.fileno()") == ([0], 1)
        # The user's file now has stdout's number, and must not be muted with it.
        kernel.ok("%%perfcheck --repeat --margin 50%\nmine.write(b'x');")
        assert len((tmp_path / "mine").read_bytes()) > 1
        kernel.ok("mine.close()")
        reply = kernel.ok("%%perfcheck --margin 50%\nprint('said')")
        assert (reply.printed, reply.ran_once) == ("said\n", "")


FORKING_PROGRAM = """
import os, perfnb
parent = os.getpid()
def work():
    if pid := os.fork(): os.waitpid(pid, 0)
report = perfnb.compare({"a": work, "b": work}, "forks", repeat=True, margin=0.9, update_golden=True)
measurement = report.evidence.checks[0].measurement
print(os.getpid() == parent, measurement.ran_once, os.path.exists("golden_traces"), flush=True)
"""


def test_children_that_come_back_into_perfnb_do_not_multiply(tmp_path):
    """One plain call would leave one child to run the rest of the program, and so does a check."""
    done = subprocess.run(
        [sys.executable, "-c", FORKING_PROGRAM], cwd=tmp_path, capture_output=True, text=True, timeout=120
    )
    child, parent = done.stdout.splitlines()
    assert child == "False ('this is a child process that the code forked',) False"
    assert parent.startswith("True ") and parent.endswith(" True")


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_free(process):
    with open(f"/proc/{process.pid}/status") as status:
        return "TracerPid:\t0\n" in status.read() and "stop" not in process.status()


def test_a_killed_kernel_leaves_nothing_stopped_or_running(tmp_path):
    with Kernel() as kernel:
        kernel.reset(tmp_path)
        kernel.send("""
            %%perfcheck --trace-limit 1e9
            import subprocess
            child = subprocess.Popen(['sh', '-c', 'until [ -e go ]; do :; done; : > finished'])
            os.mkdir('started')
            while True: os.getppid()
            """)
        wait_until((tmp_path / "started").exists)
        (helper,) = map(psutil.Process, kernel.tracers())
        others = kernel.process.children()  # the helper, and a forked copy if one was made
        (child,) = (each for each in others if each.name() == "sh")
        try:
            kernel.process.kill()
            wait_until(lambda: is_gone(helper) and all(is_gone(each) for each in others if each != child))
            assert is_free(child)
        finally:
            (tmp_path / "go").touch()
        wait_until((tmp_path / "finished").exists)


@pytest.mark.parametrize("magic", ["%%perfcheck", "%%perftune n=[1,2] --no-cache"])
def test_a_helper_that_is_killed_in_a_rerun(kernel, tmp_path, magic):
    kernel.ok("log, n = [], 1")
    cores = kernel.process.cpu_affinity()
    (tmp_path / "hold").touch()
    request = kernel.send(f"""
        {magic} --repeat --trace-limit 1e9 --max-time 30s --margin 50%
        log.append(1); n
        if os.path.exists('ran'):
            os.makedirs('rerun', exist_ok=True)
            while os.path.exists('hold'): pass
        os.makedirs('ran', exist_ok=True)
        """)
    wait_until((tmp_path / "rerun").exists)
    # A search runs in a copy, which has a helper of its own.
    helpers = [
        each for each in kernel.process.children(recursive=True) if "perfnb" in " ".join(each.cmdline())
    ]
    helpers[-1].send_signal(signal.SIGKILL)
    (tmp_path / "hold").unlink()
    reply = kernel.wait(request)
    assert "helper died" in reply.measurement.unmeasured["syscalls"]
    assert (reply.status, kernel.value("log"), kernel.process.cpu_affinity()) == ("ok", [1], cores)
    kernel.assert_nothing_left()
