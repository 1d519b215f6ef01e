"""Sampling the lines of runs that are too short for a tick to fall within one."""

import sys
from itertools import count
from types import SimpleNamespace

from perfnb.sandbox.workload import Step
from perfnb.timing import lines
from perfnb.timing.driving import finish_without_loop


def inner():
    return 1


def test_the_sampler_is_told_of_the_functions_that_they_call(monkeypatch):
    ticks, told, events = count(), [], []
    monkeypatch.setattr(lines, "time", SimpleNamespace(perf_counter=lambda: next(ticks) / 1e4))
    monkeypatch.setattr(lines, "looks_like_users", lambda namespace: namespace is globals())
    sampler = SimpleNamespace(resume=int, pause=int, expect=lambda code, _: told.append(code))
    step = Step(lambda: events.append(inner()), False)
    runs = finish_without_loop(lines._repeat(sampler, step, lambda: events.append("reset"), 0.001, False))
    assert inner.__code__ in told and sys.getprofile() is None
    assert events == [1, "reset"] * runs + [1]
