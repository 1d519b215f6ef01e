"""Comparisons of slow code, in a real kernel. The slow side sleeps, so that a busy machine changes little."""

import re

import pytest

import perfnb
from perfnb.formats.evidence import MIME_TYPE, from_data

SLOW = "# variant: old\ntime.sleep(1.2); out = 1\n# variant: new\nout = 1"


@pytest.fixture
def kernel(kernel, tracing):
    kernel.ok("import functools, time")
    return kernel


def text_of(reply):
    return " ".join(reply.card["text/plain"].split())


def samples_of(reply, index):
    return reply.measurement.samples.of_variant(index)


def test_a_slow_baseline_runs_twice_for_a_verdict(kernel, tmp_path):
    reply = kernel.ok(f"%%perfcheck --expect faster\n{SLOW}")
    old, new = reply.measurement.variants
    assert not samples_of(reply, 0)
    assert reply.report.status == "pass"
    assert re.search(r"new is at least [\d,]+× faster than old", text_of(reply))
    assert "For an interval and exact memory, add --max-time" in text_of(reply)
    assert old.memory.lower_bound
    assert not new.memory.lower_bound
    assert old.syscalls.total == 1
    assert reply.report.lines.iloc[0].source.startswith("time.sleep")
    assert "tracing a warm run of old, which runs for about 2 s" in reply.updates[0]["text/plain"]
    for suffix in ("json", "html", "md"):
        reply.report.save(tmp_path / f"report.{suffix}")
    assert perfnb.load(tmp_path / "report.json").evidence == reply.report.evidence
    assert reply.report.plot().axes
    kernel.assert_nothing_left()


def test_a_baseline_of_nearly_a_second_needs_no_pairs_if_the_rewrite_is_far_quicker(kernel):
    reply = kernel.ok(f"%%perfcheck --expect faster\n{SLOW.replace('1.2', '0.8')}")
    assert reply.report.status == "pass" and len(samples_of(reply, 0)) < 10


def test_a_cold_cache_in_the_first_run_is_no_evidence(kernel):
    kernel.ok("@functools.cache\ndef table():\n    time.sleep(1.2)\n    return 1")
    reply = kernel.ok(
        "%%perfcheck --max-time 2s\n# variant: old\nout = table()\n# variant: new\nout = table()"
    )
    assert not any(each.traced_runs for each in reply.measurement.variants)
    assert reply.report.evidence.checks[0].comparisons[0].ratio > 0.1


def test_a_first_run_that_imports_is_not_counted(kernel, tmp_path):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(0.15)\n")
    kernel.ok("import os, sys; sys.path.insert(0, os.getcwd()); sys.dont_write_bytecode = True")
    try:
        reply = kernel.ok(f"%%perfcheck\n{SLOW.replace('time.sleep', 'import slow_to_import; time.sleep')}")
    finally:
        kernel.ok("del sys.path[0]; sys.dont_write_bytecode = False")
    assert (reply.measurement.variants[0].traced_runs.real, len(samples_of(reply, 0))) == (None, 1)
    assert reply.report.evidence.checks[0].comparisons[0].verdict == "faster"


def test_a_claim_about_memory_still_gets_its_rerun(kernel):
    reply = kernel.ok(f"%%perfcheck --expect less-memory\n{SLOW.replace('1.2);', '1.2); bytes(10**6);')}")
    assert not reply.measurement.variants[0].memory.lower_bound
    assert reply.report.status == "pass"


def test_when_time_runs_out_the_card_says_how_long_a_verdict_takes(kernel):
    reply = kernel.ok(
        "%%perfcheck --max-time 1s\n# variant: a\ntime.sleep(0.1)\n# variant: b\ntime.sleep(0.1)"
    )
    seconds = re.search(r"it would take about (\d+) s, so give --max-time \1s", text_of(reply))[1]
    assert 3 <= int(seconds) <= 10


def test_an_interrupt_keeps_the_samples_and_the_lines(kernel):
    def shown():
        while True:
            yield kernel.client.get_iopub_msg(timeout=180)["content"].get("data", {})

    request = kernel.send(
        "%%perfcheck --no-compare\n# variant: a\ntime.sleep(1.1)\n# variant: b\ntime.sleep(1.09)"
    )
    progress = next(each["text/plain"] for each in shown() if "1 round" in each.get("text/plain", ""))
    kernel.manager.interrupt_kernel()
    (check,) = from_data(next(each[MIME_TYPE] for each in shown() if MIME_TYPE in each)).checks
    assert kernel.wait(request).error == "KeyboardInterrupt"
    assert re.search(r"about \d\d s left", progress)
    assert check.measurement.interrupted
    assert check.comparisons[0].pairs >= 1
    assert all(each.lines.rows for each in check.measurement.variants)
