"""Time by line in checks, in a real kernel."""

import pytest

QUICK = "--margin 50%"
HELPERS = """
import os, time, asyncio
def spin(turns):
    for i in range(turns): i * i
def clean():
    spin(600_000)
    time.sleep(0.002)
"""


@pytest.fixture
def kernel(kernel):
    kernel.ok(HELPERS)
    return kernel


def slowest(reply, variant=None):
    lines = reply.report.lines
    return (lines[lines.variant == variant] if variant else lines).iloc[0]


def test_it_goes_down_into_the_notebooks_functions_with_no_flag(kernel):
    reply = kernel.ok(f"%%perfcheck {QUICK}\nclean()")
    lines, top = reply.report.lines, slowest(reply)
    assert list(lines)[:8] == ["variant", "file", "line", "function", "source", "seconds", "share", "memory"]
    assert (top.file[:3], top.function, top.source) == ("In[", "spin", "for i in range(turns): i * i")
    assert 0.5 < top.share <= lines.share.sum() <= 1.0001
    assert top.seconds == pytest.approx(top.share * reply.report.metrics.time.iloc[0], rel=0.5)
    for form in ("text/plain", "text/html"):
        assert "by line" in reply.card[form]
        assert "for i in range(turns): i * i" in reply.card[form]
    assert "█" in reply.card["text/plain"]
    kernel.assert_nothing_left()


def test_a_function_s_line_is_not_taken_for_the_checked_line_of_the_same_number(kernel):
    kernel.ok("def rest():\n    time.sleep(0.05)")
    top = slowest(kernel.ok(f"%%perfcheck {QUICK}\nrest()"))
    assert (top.line, top.source) == (2, "time.sleep(0.05)")


def test_each_variant_has_its_own_lines_in_the_users_module(kernel, tmp_path):
    (tmp_path / "my_steps.py").write_text("import time\ndef rest():\n    time.sleep(0.02)\n")
    kernel.ok("import sys; sys.path.insert(0, os.getcwd()); import my_steps; del sys.path[0]")
    reply = kernel.ok(
        f"%%perfcheck {QUICK} --no-compare\n# variant: a\nspin(400_000)\n# variant: b\nmy_steps.rest()"
    )
    assert slowest(reply, "a").function == "spin"
    rest = slowest(reply, "b")
    assert (rest.file, rest.line, rest.function) == ("my_steps.py", 3, "rest")
    assert rest.waiting > rest.python


def test_a_cell_that_runs_once_has_lines_without_the_tracers_cost(kernel, tracing):
    cell = "open('out', 'w').close()\nfor _ in range(10_000): os.getppid()\nspin(2_500_000)"
    reply = kernel.ok(f"%%perfcheck\n{cell}")
    assert reply.ran_once
    assert slowest(reply).function == "spin"
    assert reply.measurement.variants[0].lines.seconds < reply.measurement.variants[0].first.seconds


def test_sampling_adds_no_syscall_to_a_trace(kernel, tracing):
    reply = kernel.ok("%%perfcheck --once\nspin(4_000_000)")
    assert reply.measurement.variants[0].lines.has_enough_samples
    assert reply.measurement.variants[0].first_syscalls.rows == ()


def test_the_cell_sees_no_thread_and_timed_runs_have_none(kernel):
    kernel.ok("import threading; from perfnb.collect.threads import has_bare_threads")
    kernel.ok("before = threading.active_count()")
    cell = """
assert threading.active_count() == before
spin(50_000)
if has_bare_threads(): time.sleep(0.3)"""
    reply = kernel.ok(f"%%perfcheck {QUICK} --repeat --trace syscalls{cell}")
    assert reply.report.metrics.time.iloc[0] < 0.3
    assert slowest(reply).source.startswith("if has_bare_threads()")


def test_reruns_in_a_forked_copy_have_lines(kernel, tracing, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "adder.py").write_text("def add():\n    return sum(range(500_000))\n")
    kernel.ok(f"import sys; sys.path.insert(0, {str(folder)!r}); import adder; del sys.path[0]")
    reply = kernel.ok(f"%%perfcheck {QUICK}\nx = 1\ny = adder.add()")
    assert reply.measurement.reruns_in != "kernel" and not reply.ran_once
    assert (slowest(reply).source, slowest(reply).share > 0.5) == ("y = adder.add()", True)
    kernel.assert_nothing_left()


def test_an_await_waits_on_its_own_line(kernel):
    reply = kernel.ok("%%perfcheck --once\nx = 1\nawait asyncio.sleep(0.15)\ny = 2")
    assert (slowest(reply).line, slowest(reply).waiting > 0.1) == (3, True)


def test_a_first_import_is_no_part_of_the_warm_lines(kernel, tmp_path):
    (tmp_path / "slow_start.py").write_text("import time\ntime.sleep(0.3)\n")
    kernel.ok("import sys; sys.path.insert(0, os.getcwd())")
    reply = kernel.ok(f"%%perfcheck {QUICK}\nimport slow_start\nspin(200_000)")
    kernel.ok("del sys.path[0]")
    assert slowest(reply).function == "spin"


def test_too_few_samples_show_as_too_few(kernel):
    reply = kernel.ok(f"%%perfcheck {QUICK}\nx = 1\ny = x + 1")
    assert reply.measurement.variants[0].lines.runs == 1
    assert reply.report.lines.share.isna().all() and reply.report.lines.seconds.isna().all()
    assert "Too few samples for time by line" in reply.card["text/html"]


def test_trace_none_leaves_the_run_unobserved(kernel):
    assert kernel.ok("%%perfcheck --once --trace none\nclean()").measurement.variants[0].lines is None
