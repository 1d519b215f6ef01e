"""Reading py-spy's output, telling waiting from running, and sampling plain functions."""

import asyncio
import ctypes
import itertools
import os
import sys
import time
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfnb
from perfnb.cli import doctor
from perfnb.collect.gpu.watch import GpuWatch
from perfnb.collect.stacks import pyspy, supervisor
from perfnb.collect.stacks.collapsed import Place, RawStack, parse_collapsed
from perfnb.collect.stacks.waiting import is_blocked, only_waits, waiting_shares

words = st.text("ab_.<>é", min_size=1, max_size=8)
places = st.builds(Place, words, st.text("a/ ;(é.", max_size=12).map("/{}.py".format), st.integers(0, 9999))
raw_stacks = st.builds(
    RawStack,
    st.integers(1, 10**6),
    st.text("a;): 1\n", max_size=8),
    st.lists(places).map(tuple),
    st.integers(1, 10**6),
)


def collapsed(stack):
    frames = (
        f"{p.function} ({p.file}:{p.line})" if p.line else f"{p.function} ({p.file})" for p in stack.places
    )
    head = f"thread ({stack.tid}): {stack.thread}" if stack.thread else f"thread ({stack.tid})"
    return f"{';'.join((head, *frames))} {stack.samples}\n"


@given(st.lists(raw_stacks.filter(lambda stack: stack.thread[:1] != ";"), max_size=4))
def test_collapsed_stacks_are_read_back(stacks):
    assert list(parse_collapsed("".join(map(collapsed, stacks)))) == stacks


@given(st.text("thread (1):; \n/a"))
def test_no_text_breaks_the_reader(text):
    assert all(stack.samples >= 0 for stack in parse_collapsed(f"thread (1){text}"))


def test_a_cpp_name_keeps_its_brackets():
    (stack,) = parse_collapsed("thread (7);void (anonymous namespace)::f(int) (/lib/x.so) 3\n")
    assert stack.places == (Place("void (anonymous namespace)::f(int)", "/lib/x.so", 0),)


@pytest.mark.parametrize("has_clock", [True, False])
@pytest.mark.parametrize("truth", [[0, 0, 0, 0], [0, 1, 0, 0], [1, 1, 1, 1], [0.5, 0, 0, 0]])
def test_waiting_is_found_and_chance_is_not(truth, has_clock):
    rng, means, truth = np.random.default_rng(5), np.array([180, 90, 25, 5]), np.array(truth)
    errors = []
    for _ in range(300):
        seen, running = (dict(enumerate(map(int, rng.poisson(m)))) for m in (means, means * (1 - truth)))
        clock = float(means @ truth / means.sum()) if has_clock else None
        shares = waiting_shares({key: count for key, count in seen.items() if count}, running, clock)
        assert all(0 <= share <= 1 for share in shares.values())
        errors.append(sum(abs(shares.get(key, 0) - truth[key]) * means[key] for key in seen) / means.sum())
    assert np.mean(errors) < (0.06 if 0.5 in truth else 0.01)


def test_a_short_sleep_is_not_blurred_into_its_neighbour():
    shares = waiting_shares({"sleep": 150, "sum": 150}, {"sleep": 75, "sum": 75}, 0.5, known={"sleep"})
    assert (shares["sleep"], shares.get("sum", 0)) == (1, 0)
    assert not any(waiting_shares({"sleep": 150}, {"sleep": 150}, 0.0, known={"sleep"}).values())


def test_what_only_waits():
    assert only_waits("", "f", "time.sleep(0.1)  # a pause")
    assert only_waits("threading", "Condition.wait", "")
    assert not only_waits("", "f", "sum(range(9)); time.sleep(1)")
    assert not only_waits("", "f", "time.sleep(sum(x))")
    assert is_blocked(["time_sleep", "clock_nanosleep@GLIBC_2.2.5"])
    assert not is_blocked(["introselect", "select_best"])


def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        sum(range(2000))


def work():
    spin(0.02)
    time.sleep(0.02)


def measurement(report):
    return report.evidence.checks[0].measurement


@pytest.mark.usefixtures("tracing")
class TestFunctions:
    def test_frames_are_named_by_file_line_and_source(self):
        stacks = perfnb.check(work, flamegraph=True, trace="none", max_time=0.6).stacks
        first = work.__code__.co_firstlineno
        sleeping = stacks.set_index("source").loc["time.sleep(0.02)"]
        assert (sleeping["line"], sleeping["function"]) == (first + 2, "work")
        assert sleeping["location"] == f"test_stack_sampling.py:{first + 2}"
        assert stacks["stack"].str.contains(f"py:{first + 1});spin (", regex=False).any()
        assert not stacks["stack"].str.contains("pytest|pluggy|perfnb").any()

    def test_compare_samples_each_function(self):
        variants = {"python": partial(spin, 0.01), "builtin": partial(time.sleep, 0.01)}
        stacks = perfnb.compare(variants, flamegraph=True, trace="none", max_time=0.8).stacks
        commonest = stacks.groupby("variant")["function"].first()
        assert dict(commonest) == {"python": "spin", "builtin": "compiled code"}

    def test_a_recording_holds_only_its_block(self):
        with perfnb.record(flamegraph=True) as recording:
            spin(0.3)
        stacks = recording.report.stacks
        assert stacks["stack"].str.startswith("TestFunctions.test_a_recording_holds_only_its_block").all()
        assert stacks["function"][0] == "spin"
        assert "py-spy" in measurement(recording.report).unmeasured["syscalls"]

    @pytest.mark.parametrize("has_device", [False, True])
    def test_only_a_wait_for_a_device_is_called_one(self, monkeypatch, has_device):
        def waiters(_):
            time.sleep(0.3)  # however long it takes to find out
            return [partial(time.sleep, 0.5)] * has_device

        monkeypatch.setattr(GpuWatch, "_library_waiters", waiters)
        with perfnb.record(flamegraph=True) as recording:
            spin(0.2)
        assert ("waiting for the GPU" in set(recording.report.stacks["stack"])) == has_device

    def test_a_recording_that_awaits(self):
        async def main():
            with perfnb.record(flamegraph=True) as recording:
                await asyncio.sleep(0.3)
            return recording.report.stacks

        stacks = asyncio.run(main())
        assert stacks["waiting"].sum() > stacks["running"].sum()

    def test_the_permission_to_trace_is_given_and_withdrawn(self, monkeypatch):
        asked, real = [], ctypes.CDLL(None).prctl

        class Libc:
            def prctl(self, option, pid, *rest):
                asked.append((option, pid.value))
                return real(option, pid, *rest)

        monkeypatch.setattr(pyspy.ctypes, "CDLL", lambda name: Libc())
        spy = pyspy.PySpy(native=False)
        assert [pid > 0 for _, pid in asked] == [True]
        spy.finish()
        assert asked[1:] == [(0x59616D61, 0)]

    def test_it_is_found_beside_python_and_on_path(self, monkeypatch, tmp_path):
        installed = pyspy.find_py_spy()
        monkeypatch.setenv("PATH", str(tmp_path / "bin"))
        monkeypatch.setattr(pyspy.sysconfig, "get_path", lambda *_: str(tmp_path))
        monkeypatch.setattr(sys, "executable", os.path.join(os.path.dirname(installed), "python"))
        assert pyspy.find_py_spy() == installed
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
        assert pyspy.find_py_spy() is None
        monkeypatch.setenv("PATH", os.path.dirname(installed))
        assert pyspy.find_py_spy() == installed

    def test_without_py_spy_the_only_run_goes_back_to_the_tracer(self, monkeypatch):
        monkeypatch.setattr(pyspy, "find_py_spy", lambda: None)
        report = perfnb.check(lambda: os.getppid(), flamegraph=True, once=True)
        assert "pip install py-spy" in measurement(report).unmeasured["flamegraph"]
        assert (report.status, report.metrics["syscalls"].iloc[0]) == ("pass", 1)
        assert doctor._flamegraph() == (False, measurement(report).unmeasured["flamegraph"])

    def test_py_spys_own_complaint_is_passed_on(self, monkeypatch, tmp_path):
        program = tmp_path / "py-spy"
        program.write_text("#!/bin/sh\necho 'Error: Unsupported version of Python: 3.99' >&2\nexit 1\n")
        program.chmod(0o755)
        monkeypatch.setattr(pyspy, "find_py_spy", lambda: str(program))
        report = perfnb.check(int, flamegraph=True, trace="none", max_time=0.05)
        assert "could not attach: Error: Unsupported version" in measurement(report).unmeasured["flamegraph"]
        assert len(report.samples) > 0

    def run_supervisor_after(self, statement, monkeypatch, tmp_path):
        script = tmp_path / "supervisor.py"
        script.write_text(
            f"import os, runpy\n{statement}\nrunpy.run_path({supervisor.__file__!r}, None, '__main__')"
        )
        monkeypatch.setattr(pyspy, "_SUPERVISOR", script)
        return pyspy.PySpy(native=False).finish()

    def test_it_works_on_a_python_without_memfd_create(self, monkeypatch, tmp_path):
        sampled = self.run_supervisor_after("vars(os).pop('memfd_create', 0)", monkeypatch, tmp_path)
        assert sampled.cores > 0

    @pytest.mark.parametrize(
        ("statement", "cause"),
        [
            ("del os.getppid", "failed with AttributeError: module 'os' has no attribute 'getppid'"),
            ("os._exit(3)", "ended with status 3"),
            ("os.kill(os.getpid(), 9)", "was killed by signal 9"),
        ],
    )
    def test_a_supervisor_that_ends_gives_its_true_cause(self, monkeypatch, tmp_path, statement, cause):
        with pytest.raises(pyspy.SamplingFailed, match=f"its supervisor {cause}"):
            self.run_supervisor_after(statement, monkeypatch, tmp_path)

    def test_a_sampler_that_keeps_the_code_paused_is_stopped(self, monkeypatch):
        monkeypatch.setattr(supervisor, "_read", lambda path: "1 (python) t 1")
        monkeypatch.setattr(supervisor, "_is_asked_to_stop", lambda pid, seconds: next(looks) > 1000)
        monkeypatch.setattr(supervisor, "_say", lambda **message: said.append(message))
        looks, said = itertools.count(), []
        supervisor._sample({"pid": 1, "tid": 1, "commands": []}, [])
        assert said[-1]["stalled"]
        assert next(looks) < 100

    def test_the_doctor_tries_py_spy(self):
        works, detail = doctor._flamegraph()
        assert works, detail
