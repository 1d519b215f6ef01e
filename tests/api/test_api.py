"""The Python functions, with no IPython shell."""

import asyncio
import ctypes
import functools
import inspect
import mmap
import multiprocessing
import os
import subprocess
import sys
import threading
import time
import traceback
import tracemalloc

import filelock
import numpy as np
import psutil
import pytest

import perfnb
from perfnb.timing import lock


def measurement(report):
    return report.evidence.checks[0].measurement


def test_a_failure_is_returned_and_raised_on_request():
    report = perfnb.check(lambda: sum(range(99)), name="sum", budgets=["time<1ns"])
    assert (report.status, list(report.metrics.index)) == ("fail", ["sum"])
    with pytest.raises(AssertionError, match="budget time<1ns") as error:
        report.raise_for_status()
    assert error.value.report is report


def test_compare():
    data = list(range(50_000))
    report = perfnb.compare(
        {"sum": lambda: sum(data), "formula": lambda: 49_999 * 25_000, "wrong": lambda: 0}
    )
    assert report.comparisons[["verdict", "outputs"]].to_numpy().tolist() == [
        ["faster", "equal"],
        ["faster", "different"],
    ]
    assert report.samples.groupby("round")["variant"].nunique().eq(3).all()


def test_what_functions_change_is_a_result():
    rows = [3, 1, 2]

    def outputs(old, new):
        return perfnb.compare({"old": old, "new": new}, once=True).comparisons.loc["new", "outputs"]

    assert outputs(lambda: rows.sort(), lambda: rows.reverse()) == "different"
    assert rows == [2, 1, 3]
    assert outputs(rows.sort, functools.partial(list.sort, rows)) == "equal"
    assert outputs(lambda: 1, lambda: None) == "different"
    assert outputs(lambda: None, lambda: None) == "unchecked"


def test_the_functions_exception_is_raised_as_it_is():
    def broken():
        raise KeyError("mine")

    children = psutil.Process().children()
    with pytest.raises(KeyError, match="mine") as error:
        perfnb.check(broken)
    assert error.value.__context__ is None
    assert not any("measure" in frame.filename for frame in traceback.extract_tb(error.tb))
    assert psutil.Process().children() == children


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: perfnb.check(42), "must be a function"),
        (lambda: perfnb.check(lambda x: x), "no arguments"),
        (lambda: perfnb.check(list, budget="time<1s"), "did you mean 'budgets'"),
        (lambda: perfnb.check(list, budgets=[3]), "list of strings"),
        (lambda: perfnb.check(list, max_time=float("nan")), "finite"),
        (lambda: perfnb.check(list, expect="faster"), "baseline"),
        (lambda: perfnb.check(list, name="a\nb"), "one line"),
        (lambda: perfnb.compare({"a": list}), "two or more"),
        (lambda: perfnb.compare({"a": list, "b": list}, compare="zz"), "no variable 'zz'"),
        (lambda: perfnb.check(lambda: (yield)), "generator function"),
        (lambda: perfnb.load(3), "a path is needed"),
        (lambda: perfnb.record(repeat=True), "one run"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(perfnb.UsageError, match=message):
        call()


def test_async_functions_are_awaited():
    async def nap():
        await asyncio.sleep(0.01)

    assert perfnb.check(nap).metrics.loc["nap", "time"] > 0.009


def test_a_function_that_only_starts_a_coroutine_is_refused():
    with pytest.raises(perfnb.UsageError, match="never awaited"):
        perfnb.check(lambda: asyncio.sleep(1))


def test_waiting_is_time_and_not_cpu():
    metrics = perfnb.check(lambda: time.sleep(0.05)).metrics.iloc[0]
    assert metrics["time"] >= 0.049 > 2 * metrics["cpu"]


def test_cpu_includes_the_workers_of_a_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(int)
        alone = perfnb.check(lambda: sum(range(3_000_000))).metrics["cpu"].iloc[0]
        report = perfnb.check(lambda: pool.apply(sum, [range(3_000_000)]), repeat=True)
        assert len(report.samples) > 0
        assert report.metrics["cpu"].iloc[0] > alone / 4


def test_timed_runs_are_never_traced(tracing):
    def untraced():
        with open("/proc/thread-self/status") as status:
            if "TracerPid:\t0\n" not in status.read() or tracemalloc.is_tracing():
                time.sleep(0.2)

    metrics = perfnb.check(untraced, max_time="60s", margin="90%").metrics.iloc[0]
    assert metrics["first.time"] > 0.19 > 2 * metrics["time"]


def test_reruns_are_silent(capfd):
    def chatter():
        print("python")
        os.write(1, b"native\n")

    report = perfnb.compare({"a": chatter, "b": chatter}, margin="90%", repeat=True)
    assert len(report.samples) > 0
    assert sorted(capfd.readouterr().out.split()) == ["native", "python"]


def test_another_thread_keeps_its_voice(capsys):
    done, said = threading.Event(), []

    def talk():
        while not done.wait(0.001):
            said.append(print("mine"))

    thread = threading.Thread(target=talk)
    thread.start()
    report = perfnb.check(lambda: time.sleep(0.01), repeat=True)
    done.set(), thread.join()
    assert len(report.samples) > 0
    assert capsys.readouterr().out.count("mine") == len(said)


def native_allocation(size=40_000_000):
    with mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) as pages:
        ctypes.memset(ctypes.addressof(ctypes.c_char.from_buffer(pages)), 1, size)


@pytest.mark.parametrize(
    ("work", "low", "high"),
    [
        (lambda: np.ones(5_000_000).sum(), 40e6, 43e6),
        (lambda: np.ones(1000).sum(), 8000, 20_000),
        (lambda: len([float(i) for i in range(200_000)]), 6e6, 10e6),
        (native_allocation, 37e6, 45e6),
        (lambda: native_allocation(900_000), 0.5e6, 1.5e6),
    ],
    ids=["numpy", "small", "objects", "native", "small native"],
)
def test_peak_memory(work, low, high):
    assert low <= perfnb.check(work).metrics["memory"].iloc[0] <= high
    assert not tracemalloc.is_tracing()


def test_one_run_gives_memory_as_a_lower_bound():
    report = perfnb.check(native_allocation, once=True)
    assert 30e6 < report.metrics["memory"].iloc[0] < 50e6
    assert "≥" in repr(report)


def test_slow_code_runs_once_and_a_cap_holds():
    assert "--max-time" in measurement(perfnb.check(lambda: time.sleep(2.1))).ran_once[0]
    slow = {"a": lambda: time.sleep(0.05), "b": lambda: time.sleep(0.05)}
    report = perfnb.compare(slow, max_time=0.6, expect="not-slower", no_compare=True)
    assert report.comparisons.loc["b", "pairs"] <= 6
    assert report.status == "unmeasured"


def test_lines_are_those_of_the_functions_file(tracing):
    def work():
        os.getppid()

    report = perfnb.check(work)
    assert report.syscalls[["line", "syscall"]].to_numpy().tolist() == [
        [work.__code__.co_firstlineno + 1, "getppid"]
    ]
    assert perfnb.check(os.getppid).metrics["syscalls"].iloc[0] == 1


def test_record(tracing):
    with perfnb.record("load", budgets="syscalls<5") as recording:
        line = inspect.currentframe().f_lineno + 2
        for _ in range(10):
            os.getppid()
    report = recording.report
    assert report.syscalls[["variant", "line", "syscall", "calls"]].to_numpy().tolist() == [
        ["load", line, "getppid", 10]
    ]
    assert (report.status, len(report.samples)) == ("fail", 0)
    assert "os.getppid()" in repr(report)


def test_a_recording_that_raises_has_no_report_and_no_helper():
    children = psutil.Process().children()
    with pytest.raises(ZeroDivisionError), perfnb.record() as recording:
        print(1 / 0)
    assert psutil.Process().children() == children
    with pytest.raises(perfnb.PerfnbError, match="no report"):
        print(recording.report)


def test_a_check_in_a_thread_and_within_a_recording(tracing):
    reports = []
    thread = threading.Thread(target=lambda: reports.append(perfnb.check(os.getppid)))
    thread.start(), thread.join()
    assert reports[0].metrics["syscalls"].iloc[0] == 1
    with perfnb.record():
        inner = perfnb.check(list, once=True)
    assert "another tracer" in measurement(inner).unmeasured["syscalls"]


@pytest.mark.parametrize(("platform", "name"), [("darwin", "macOS"), ("win32", "Windows")])
def test_other_systems_lose_only_the_tracer(monkeypatch, platform, name):
    perfnb.check(list, margin="90%")  # so that every library has seen the real platform
    monkeypatch.setattr(sys, "platform", platform)
    report = perfnb.check(lambda: bytes(1_000_000), budgets=["syscalls<1", "memory<9MB", "time<9s"])
    assert list(report.findings["status"]) == ["unmeasured", "pass", "pass"]
    assert f"needs Linux, and this is {name}" in report.findings["message"][0]


def test_the_timing_lock_is_waited_for_but_not_forever(monkeypatch):
    monkeypatch.setattr(lock, "MAX_WAIT_SECONDS", 0.2)
    hold = "import filelock, sys\nwith filelock.FileLock(sys.argv[1]): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", hold, lock.lock_path()], stdin=-1, stdout=-1) as holder:
        holder.stdout.readline()
        report = perfnb.check(list)
        holder.communicate(b"\n")
    assert "kept the timing lock" in measurement(report).notes[0]
    assert len(report.samples) > 0
    assert measurement(perfnb.check(list)).notes == ()
    filelock.FileLock(lock.lock_path()).acquire(timeout=0)


def test_a_lock_that_cannot_be_opened_is_a_note(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PERFNB_LOCK", str(tmp_path / "file" / "lock"))
    assert "without the machine-wide lock" in measurement(perfnb.check(list)).notes[0]


def test_heavy_libraries_are_imported_only_on_use():
    code = (
        "import perfnb, sys; perfnb.compare({'a': list, 'b': list}, margin=0.9)._repr_mimebundle_()\n"
        "print(sorted({'pandas', 'numpy', 'matplotlib', 'IPython'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
