"""Slow code gets advice on the right line, and code that only looks like it gets none."""

import gc
import linecache
import sys
import threading
import time
import weakref

import pytest
from advice_cases import HEALTHY, SETUP, SLOW

from perfnb.collect.frame_locals import local_variables
from perfnb.collect.lines.patterns.outlines import outline
from perfnb.collect.lines.sampler import LineSampler
from perfnb.judge.advice.rules import advise
from perfnb.model.advice import Pattern
from perfnb.model.lines import LineCost, LineProfile
from perfnb.sandbox.origin import looks_like_users

MB = 10**6


@pytest.fixture(scope="module")
def names():
    namespace = {"__name__": "__main__"}
    exec(SETUP, namespace)
    return namespace


def sampled(source, names, seconds):
    file = f"<{hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    code = compile(source, file, "exec")
    sampler = LineSampler(looks_like_users, checked=[code], roots=[sampled.__code__])
    runs, deadline = 0, time.thread_time() + seconds
    gc.freeze()  # the test run's own objects are not the code's
    sampler.start()
    try:
        while time.thread_time() < deadline:
            exec(code, dict(names))
            runs += 1
    finally:
        tally = sampler.stop()
        gc.unfreeze()
    tally.runs = runs
    return tally.profile()


def advised(profile):
    return [(each.rule, each.line) for each in advise(profile, {}, ())]


@pytest.mark.parametrize("case", SLOW)
def test_slow_code_gets_advice_on_its_line(case, names):
    rule, source = SLOW[case]
    (line,) = (number for number, text in enumerate(source.split("\n"), 1) if text.endswith("# !"))
    assert advised(sampled(source, names, 0.2)) == [(rule, line)]


@pytest.mark.parametrize("case", HEALTHY)
def test_healthy_code_gets_none(case, names):
    assert advised(sampled(HEALTHY[case], names, 0.1)) == []


@pytest.mark.large_library
def test_a_tensor_that_grows_gets_its_librarys_fix(library):
    source = "t = torch.ones(1)\nfor i in range(3000):\n    t = torch.cat([t, torch.ones(100)])"
    (advice,) = advise(sampled(source, {"__name__": "__main__", "torch": library("torch")}, 0.3), {}, ())
    assert advice.rule == "growth_in_loop" and "torch.cat" in advice.fix


def profile_of(pattern, *, samples=500, other_bytes=0, **figures):
    rows = (
        LineCost("f.py", 1, "f", "code", patterns=(pattern,) if pattern else (), **figures),
        LineCost("f.py", 9, "f", "other", peak_bytes=other_bytes),
    )
    return LineProfile(rows, 1.0, samples)


@pytest.mark.parametrize(
    ("profile", "rule"),
    [
        (profile_of(Pattern("row apply", "df", 0.11, 50)), "row_loop"),
        (profile_of(Pattern("row apply", "df", 0.09, 50)), None),
        (profile_of(Pattern("row apply", "df", 0.9, 1)), None),
        (profile_of(Pattern("row apply", "df", 0.9, 50), samples=5), None),
        (profile_of(None, gc_seconds=0.2), "garbage_collection"),
        (profile_of(None, gc_seconds=0.05, python_seconds=0.9), None),
        (profile_of(Pattern("copy", "a", 0.0, 1, bytes=80 * MB), peak_bytes=80 * MB), "large_copy"),
        (profile_of(Pattern("copy", "a", 0.0, 1, bytes=80 * MB), peak_bytes=MB), None),
        (profile_of(Pattern("copy", "a", 0.0, 1, bytes=80 * MB)), None),
        (profile_of(Pattern("copy", "a", 0.0, 1, bytes=MB), peak_bytes=80 * MB), None),
        (profile_of(Pattern("copy", "a", 0.0, 1), peak_bytes=80 * MB, other_bytes=900 * MB), None),
        (
            profile_of(Pattern("object strings", "s", 0.0, 0, MB, 60 * MB), peak_bytes=70 * MB),
            "object_column",
        ),
    ],
)
def test_only_a_real_share_that_was_measured_gets_advice(profile, rule):
    assert advised(profile) == ([(rule, 1)] if rule else [])


def test_looking_at_values_runs_none_of_their_code(names):
    calls = []

    def note(*_):
        calls.append(1)

    spies = dict.fromkeys(("__len__", "__getattr__", "__iter__", "__getitem__", "__eq__", "__bool__"), note)
    spies |= {"shape": property(note), "x": property(note)}
    values = [type("Spy", (base,), spies)() for base in (object, list, dict)]
    values += [type("Proxy", (), {"__dict__": property(note)})(), [values[0]]]
    values.append(names["arr"].view(type("Array", (names["np"].ndarray,), spies)))
    assert [outline(value, {"x", "shape"}).length for value in values] == [0, 0, 0, 0, 1, 300_000]
    assert calls == []


def test_looking_at_a_running_function_keeps_nothing_alive():
    def look(frame, seen):
        seen.extend(local_variables(frame))

    def function():
        value, seen = set(), []
        watched = weakref.ref(value)
        thread = threading.Thread(target=look, args=(sys._getframe(), seen))
        thread.start()
        thread.join()
        del value
        return "value" in seen, watched()

    assert function() == (True, None)
