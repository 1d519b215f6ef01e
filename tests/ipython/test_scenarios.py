"""Faults that people have reported against other profilers."""

import math
import sys
import time

import pytest
from kernel_driver import SUPPORT, Kernel, wait_until


def test_names_survive(kernel):
    kernel.ok("%%perfcheck\nw = 3\nh = 4\narea = w * h")
    assert kernel.value("area") == 12


def test_read_then_rebind(kernel):
    kernel.ok("rows = [1, None, 2]")
    reply = kernel.ok("%%perfcheck\nassert len(rows) == 3\nrows = [r for r in rows if r]")
    assert reply.report.samples["runs"].sum() > 10
    assert kernel.value("rows") == [1, 2]


def test_every_sample_sorts_unsorted_data(kernel):
    kernel.ok("v = np.random.default_rng(1).random(200_000); same = v; first = v[0]")
    reply = kernel.ok("%%perfcheck\nassert v[0] == first\nv.sort(kind='stable')")
    assert len(reply.report.samples) > 0
    assert kernel.value("v is same, bool((np.diff(v) >= 0).all())") == (True, True)


def test_in_place_sort_takes_as_long_as_a_sorted_copy(kernel):
    kernel.ok("v = np.random.default_rng(1).random(200_000)")
    reply = kernel.ok("""
        %%perfcheck --no-compare --margin 30%
        # variant: copy
        np.sort(v, kind='stable');
        # variant: in place
        v.sort(kind='stable')
        """)
    assert reply.report.comparisons.loc["in place", "ratio"] > 1 / 5  # sorted input would give 1/70


def test_top_level_await(kernel):
    kernel.ok("loop = asyncio.get_running_loop()")
    reply = kernel.ok("%%perfcheck\nawait asyncio.sleep(0.02)\nready = asyncio.get_running_loop() is loop")
    assert kernel.value("ready") is True
    assert 0.019 < reply.report.metrics["time"].iloc[0] < 1
    assert not reply.ran_once


@pytest.mark.parametrize(
    ("cell", "error"),
    [
        ("%%perfcheck\nassert 2 + 2 == 5", "AssertionError"),
        ("%%perfcheck --budget time<1ns\nsum(range(99))", "PerfCheckFailed"),
    ],
)
def test_a_failure_stops_the_queue(kernel, tmp_path, cell, error):
    blocker = kernel.send("time.sleep(0.5)")  # so that both cells are queued before the first fails
    failing = kernel.send(cell, stop_on_error=True)
    queued = kernel.send("open('reached.txt', 'w').close()")
    kernel.wait(blocker)
    reply = kernel.wait(failing)
    assert (reply.status, reply.error) == ("error", error)
    assert kernel.wait(queued).status == "aborted"
    assert not (tmp_path / "reached.txt").exists()


def test_the_stop_button(kernel, tmp_path, tracing):
    collector = "__import__('gc').isenabled(), __import__('gc').get_threshold()"
    before = kernel.value(collector)
    sleeping = kernel.send("%%perfcheck\nopen('started', 'w').close()\ntime.sleep(30)", stop_on_error=True)
    queued = kernel.send("overwritten = True")
    wait_until((tmp_path / "started").exists)
    time.sleep(0.5)
    assert kernel.tracers()
    kernel.manager.interrupt_kernel()
    reply = kernel.wait(sleeping)
    assert reply.error == "KeyboardInterrupt"
    assert "perfnb" not in reply.traceback
    assert kernel.wait(queued).status == "aborted"
    kernel.assert_nothing_left()
    assert kernel.value(collector) == before
    assert [path.name for path in tmp_path.iterdir()] == ["started"]


def test_comment_on_the_magic_line(kernel):
    reply = kernel.ok("%%perfcheck # second try, isn't it --once\nsum(range(99))")
    assert reply.values == ["4851"]
    assert not reply.ran_once
    assert kernel.run("%%perfcheck --onec # second try\nsum(range(99))").error == "UsageError"


@pytest.mark.parametrize(
    ("change", "path"),
    [
        ("pass", None),
        ("r['t'].index = [7]", "result['t'].index[0] is 7, not 0"),
        ("r['t'] = r['t'].iloc[:0]", "the number of rows in result['t'] is 0, not 1"),
        ("r['t'].loc[0, 'x'] = 2.0", "result['t']['x'][0] is 2.0, not nan"),
        ("r['n'] = (1, 'no')", "result['n'][1] is 'no', not 'ok'"),
    ],
)
def test_equality_by_structure(kernel, change, path):
    kernel.ok("def result():\n    return {'t': pd.DataFrame({'s': ['a'], 'x': [np.nan]}), 'n': (1, 'ok')}")
    reply = kernel.run(
        f"%%perfcheck --once\n# variant: old\nresult()\n# variant: new\nr = result()\n{change}\nr"
    )
    assert reply.report.comparisons.loc["new", "outputs"] == ("different" if path else "equal")
    assert reply.error == ("PerfCheckFailed" if path else None)
    if path:
        assert path in reply.traceback


@pytest.fixture(scope="module", params=["errno", "kill"])
def kernel_without_ptrace(request, tracing):
    with Kernel([sys.executable, str(SUPPORT / "deny_ptrace.py"), request.param]) as kernel:
        yield kernel


def test_ptrace_refused(kernel_without_ptrace, tmp_path):
    kernel = kernel_without_ptrace
    kernel.reset(tmp_path)
    report = kernel.ok("%%perfcheck --budget syscalls<100 --budget time<10s\nos.stat('.')").report
    assert len(report.samples) > 0
    assert math.isnan(report.metrics["syscalls"].iloc[0])
    assert (report.status, list(report.findings["status"])) == ("unmeasured", ["unmeasured", "pass"])
    assert "seccomp" in report.findings["message"][0]
    assert "SYS_PTRACE" in report.findings["message"][0]
    assert "only partly checked" in " ".join(repr(report).split())
    kernel.assert_nothing_left()


def test_side_effects_happen_once_without_ptrace(kernel_without_ptrace, tmp_path):
    kernel = kernel_without_ptrace
    kernel.reset(tmp_path)
    kernel.ok("%%perfcheck\npd.Series([1]).to_csv('log', **dict(mode=chr(97)), header=False)")
    assert (tmp_path / "log").read_text() == "0,1\n"
    assert "mkdir" in kernel.ok("%%perfcheck\nos.mkdir('made')").ran_once
    chatty = kernel.ok("%%perfcheck\nprint('hello', flush=True)\ndisplay(1)")
    assert (chatty.printed, chatty.ran_once) == ("hello\n", "")


def test_another_tracer_is_named(program, tracing):
    with Kernel([program("strace"), "-o", "/dev/null", "-e", "trace=none", "-D"]) as kernel:
        reply = kernel.ok("%%perfcheck\nos.getppid()")
    assert "another tracer (strace" in reply.measurement.unmeasured["syscalls"]
    assert (reply.report.status, reply.ran_once) == ("pass", "")


def test_another_tracer_that_arrives_between_two_runs_is_named(program, tracing):
    with Kernel() as kernel:
        kernel.ok(f"""
            import ctypes, os, subprocess, time
            from perfnb.collect.syscalls.diagnosis import status_field
            from perfnb.collect.syscalls.protocol import PR_SET_PTRACER
            from perfnb.tuning.tracing import SearchTracer

            tracer, codes = SearchTracer(100), [compile("pass", "cell", "exec")]
            assert tracer.attach(codes, [], [])
            tracer.begin()
            assert tracer.collect()
            ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), 0, 0, 0)
            other = subprocess.Popen([{program("strace")!r}, "-qq", "-etrace=none", f"-p{{os.getpid()}}"])
            try:
                while status_field("TracerPid") != str(other.pid):
                    assert other.poll() is None
                    time.sleep(0.01)
                attached = tracer.attach(codes, [], [])
            finally:
                other.terminate()
                other.wait()
            """)
        assert kernel.value("attached") is False
        assert "another tracer (strace" in kernel.value("tracer.obstacle")
