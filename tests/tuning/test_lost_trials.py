"""Configurations that hang or crash, in a real kernel."""

import os
import textwrap

import pytest
from kernel_driver import wait_until

import perfnb

pytestmark = pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="forked copies need Linux")

FLAGS = "--no-cache --samples 3"
WORK = """
import os, signal, threading, time
x = np.arange(1000.0)
def work(how):
    if how == "segv":
        return np.lib.stride_tricks.as_strided(x, (2,), (2**46,)).sum()
    if how == "abort":
        os.abort()
    if how == "exit":
        os._exit(3)
    if how == "native":
        sum(range(10**15))  # it never looks for a signal
    if how == "stuck":
        threading.Event().wait()
    while how == "loop":
        try:
            x.sum()
        except Exception:
            pass
    return x.sum()
"""


def search(kernel, space, code="y = work(how)", before=""):
    kernel.ok(WORK + textwrap.dedent(before))
    return kernel.run(f"%%perftune {space} {FLAGS}\n{code}")


def outcomes(reply):
    trials = reply.report.trials
    return dict(zip(trials["how"], zip(trials["status"], trials["reason"], strict=True), strict=True))


def statuses(reply):
    return list(reply.report.trials["status"])


def test_each_crash_costs_one_trial(kernel):
    reply = search(kernel, "how=['segv','a','abort','b','exit']")
    assert statuses(reply) == ["error", "ok", "error", "ok", "error"]
    causes = [outcomes(reply)[how][1].rpartition("(")[2] for how in ("segv", "abort", "exit")]
    assert causes == ["SIGSEGV)", "SIGABRT)", "exit status 3)"]
    assert kernel.value("(how, float(y))") == (reply.report.best["how"], 499500.0)
    assert reply.measurement.reruns_in == "copy"
    assert kernel.process.children() == []


def test_each_hang_costs_one_trial(kernel):
    reply = search(kernel, "how=['a','native','loop','b'] --trial-timeout 1s --trace none")
    assert statuses(reply) == ["ok", "error", "error", "ok"]
    assert outcomes(reply)["native"][1].startswith("it was stopped after 1")


def test_the_default_limit_follows_from_the_reference(kernel):
    before = "from perfnb.tuning.in_copy import CopyWatch\nCopyWatch.grace_seconds = 0.0"
    try:
        reply = search(kernel, "how=['a','native'] --trace none", "time.sleep(0.02); y = work(how)", before)
    finally:
        kernel.ok("CopyWatch.grace_seconds = 10.0")
    assert statuses(reply) == ["ok", "error"]
    assert "stopped after" in outcomes(reply)["native"][1]


def test_a_crash_in_the_set_up_or_in_a_late_sample_costs_one_trial(kernel):
    reply = search(kernel, "how=['a','abort']", "work(how)\n# timed\ny = x.sum()")
    assert statuses(reply) == ["ok", "error"]
    # Only a sample runs beneath a stopwatch.
    code = (
        "y = work('abort' if how == 'late' and 'stopwatch' in sys._getframe(1).f_code.co_filename else how)"
    )
    reply = search(kernel, "how=['a','late'] --repeat", code, "import sys")
    assert statuses(reply) == ["ok", "error"]


def test_when_all_crash_the_kernel_runs_none(kernel):
    reply = search(kernel, "how=['segv','abort']")
    assert "every configuration failed" in reply.traceback and "SIGABRT" in reply.traceback
    assert kernel.value("'y' in globals()") is False


def test_a_reference_function_that_crashes_is_named(kernel):
    reply = search(kernel, "how=['a','b'] --reference truth", before="def truth(): return work('abort')")
    assert "the reference failed: it crashed" in reply.traceback


def test_a_set_up_that_writes_files_is_still_kept_from_the_kernel(kernel, tmp_path):
    code = f"open({str(tmp_path / 'built')!r}, 'w').close()\n# timed\ny = work(how)"
    assert statuses(search(kernel, "how=['segv','a','abort','b']", code)) == ["error", "ok", "error", "ok"]


@pytest.mark.parametrize("setup", ["", "open(path + '.built', 'w').close()\n# timed\n"])
def test_a_side_effect_of_the_timed_code_happens_once(kernel, tmp_path, setup):
    code = f"{setup}with open(path, 'a') as log: log.write('x')\ny = work(how)"
    reply = search(kernel, "how=['a','b']", code, f"path = {str(tmp_path / 'log')!r}")
    assert (reply.report.best, (tmp_path / "log").read_text()) == (None, "x")


def test_code_on_other_threads_is_screened_in_a_copy_and_timed_in_the_kernel(kernel):
    reply = search(
        kernel, "how=['a','abort','b']", "y = work(how) + (m @ m).sum()", "m = np.ones((700, 700))"
    )
    assert statuses(reply) == ["ok", "error", "ok"]


def test_a_deadlock_costs_one_trial(kernel):
    assert statuses(search(kernel, "how=['a','stuck'] --trial-timeout 3s")) == ["ok", "error"]


def test_without_a_copy_python_code_is_still_stopped(kernel):
    kernel.ok("import os\nos.environ['PERFNB_FORK'] = '0'")
    try:
        reply = search(kernel, "how=['a','loop','b'] --trial-timeout 1s --trace none")
    finally:
        kernel.ok("del os.environ['PERFNB_FORK']")
    assert (statuses(reply), reply.measurement.reruns_in) == (["ok", "error", "ok"], "kernel")
    assert kernel.value("signal.getitimer(signal.ITIMER_REAL)[0]") == 0


def test_an_interrupt_ends_a_search_that_hangs_in_native_code(kernel):
    kernel.ok(WORK)
    request = kernel.send(f"%%perftune how=['a','native'] {FLAGS} --trace none\ny = work(how)")
    wait_until(lambda: any(each.cpu_times().user > 1 for each in kernel.process.children()))
    kernel.manager.interrupt_kernel()
    assert kernel.wait(request).error == "KeyboardInterrupt"
    assert kernel.value("1 + 1") == 2


def test_a_library_without_an_adapter_is_searched_and_runs_once_in_the_kernel(kernel):
    before = """
        import traitlets
        class Counter(traitlets.HasTraits):
            calls = traitlets.Int(0)
        counter = Counter()
    """
    code = "counter.set_trait('calls', counter.calls + 1)\ny = work(how)"
    reply = search(kernel, "how=['a','abort','b'] --compare y", code, before)
    assert statuses(reply) == ["ok", "error", "ok"]
    assert kernel.value("counter.calls") == 1
    assert "Rerun in a forked copy of the kernel, because it uses traitlets" in reply.card["text/plain"]


def test_the_config_sets_a_limit_and_a_keyword_overrides_it(tmp_path, monkeypatch):
    (tmp_path / "perfnb.toml").write_text('[tuning]\ntrial_timeout = "700 ms"')
    monkeypatch.chdir(tmp_path)
    for keywords, limit in (({}, "700 ms"), ({"trial_timeout": 0.9}, "900 ms")):
        report = perfnb.tune(
            lambda n: sum(range(n)) * 0, {"n": [1, 10**15]}, cache=False, trace="none", **keywords
        )
        assert f"stopped after {limit}" in report.trials["reason"][1]


@pytest.mark.parametrize("limit", [0, -1, "soon", True])
def test_a_limit_that_is_no_time_is_refused(limit):
    with pytest.raises(perfnb.UsageError, match="--trial-timeout"):
        perfnb.tune(lambda n: n, {"n": [1]}, trial_timeout=limit)
