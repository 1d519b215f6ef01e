"""What reruns copy, how often, and the cap on it."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import perfnb
from perfnb.adapters.numpy import _Array
from perfnb.api.project import Project
from perfnb.checks.observer import Observer
from perfnb.model.reasons import Kind
from perfnb.render.reasons import explain
from perfnb.revisions.protocol import Collect
from perfnb.revisions.results import pack_results, read_results, write_results
from perfnb.sandbox import copy_budget

MB = 10**6
QUICK = {"trace": "none", "margin": 0.5}


def measurement(report):
    return report.evidence.checks[0].measurement


@pytest.fixture
def copies(monkeypatch):
    """The names of the methods that have gone through the elements of an array of 8 MB."""
    calls = []

    def count(name):
        original = getattr(_Array, name)

        def counted(slot, *arguments):
            calls.extend([name] * (slot.nbytes == 8 * MB))
            return original(slot, *arguments)

        monkeypatch.setattr(_Array, name, counted)

    for name in ("read", "write", "holds"):
        count(name)
    return calls


@pytest.mark.parametrize("writeable", [True, False])
def test_an_input_that_is_only_read_is_not_copied_for_each_sample(copies, writeable):
    data = np.ones(MB)
    data.flags.writeable = writeable
    report = perfnb.compare(
        {"a": lambda: data[0], "b": lambda: data[1]}, trace="none", margin=0.5, no_compare=True
    )
    assert len(report.samples) >= 20
    assert (copies.count("read"), copies.count("write")) == (writeable, 0)
    assert copies.count("holds") <= 6


def test_an_input_that_is_changed_is_written_back_for_each_sample(copies):
    data = np.ones(MB)
    report = perfnb.check(lambda: data.__iadd__(1), trace="none", max_time="2s", margin=0.5)
    assert copies.count("read") == 2 and copies.count("write") >= len(report.samples) > 0


@pytest.mark.parametrize(
    ("variants", "limit", "fits"), [(1, 7, 0), (1, 12, 0), (1, 17, 1), (3, 20, 0), (3, 28, 0), (3, 33, 1)]
)
def test_all_the_copies_together_stay_under_the_cap(variants, limit, fits):
    data, seen = np.zeros(MB), np.zeros(1)

    def add():
        seen[0] = data[0]
        data.__iadd__(1)

    options = QUICK | {"copy_limit": limit * MB}
    perfnb.check(list, **QUICK)  # its imports are no copies
    tracemalloc.start()
    try:
        if variants == 1:
            report = perfnb.check(add, **options)
        else:
            report = perfnb.compare(dict.fromkeys("abc", add), no_compare=True, **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (data.min(), data.max(), seen[0]) == (1, 1, 0)
    assert peak < (limit + 6) * MB
    assert bool(len(report.samples)) == fits
    assert (f"over the limit of {limit}" in " ".join(measurement(report).ran_once)) != fits


def test_results_that_were_not_kept_are_not_called_equal():
    data = np.zeros(MB)
    report = perfnb.compare(
        {"a": lambda: data.fill(1), "b": lambda: data.fill(2)}, copy_limit=20 * MB, **QUICK
    )
    outputs = measurement(report).variants[1].outputs
    assert (outputs.state, "--copy-limit" in outputs.detail, data[0]) == ("unchecked", True, 2)


def test_results_that_were_not_kept_are_not_handed_to_another_revision(monkeypatch, tmp_path):
    data, path = np.zeros(MB), str(tmp_path / "results")

    class Handing(Observer):
        def after_real_runs(self, results, options):
            write_results(results, Collect([], path, (), False))
            return options

        def read(self, results, run, request):
            return pack_results(results, run, request, str(tmp_path))

    monkeypatch.setattr(Project, "shape", lambda project, plan: replace(plan, observer=Handing()))
    perfnb.compare({"a": lambda: data.fill(1), "b": lambda: data.fill(2)}, copy_limit=20 * MB, **QUICK)
    first, last = (read_results(path, name) for name in "ab")
    assert (first.values, "--copy-limit" in explain(first.obstacle), last.obstacle) == ({}, True, None)


def test_a_result_that_memory_cannot_hold_is_not_called_equal(monkeypatch):
    data, read = np.zeros(MB), _Array.read

    def failing(slot):
        if slot.target is data and data[0] == 2:
            raise MemoryError
        return read(slot)

    monkeypatch.setattr(_Array, "read", failing)
    report = perfnb.compare({"a": lambda: data.fill(1), "b": lambda: data.fill(2)}, **QUICK)
    outputs = measurement(report).variants[1].outputs
    assert (outputs.state, "not enough memory" in outputs.detail, data[0]) == ("unchecked", True, 2)


@pytest.mark.parametrize(("free", "limit"), [(400 * MB, 100 * MB), (10**12, 4 * 2**30)])
def test_the_default_cap(monkeypatch, free, limit):
    monkeypatch.setattr(copy_budget, "available_bytes", lambda: free)
    budget = copy_budget.CopyBudget(None)
    fits, excess = (budget.excess(nbytes, Kind.INPUTS_TOO_LARGE) for nbytes in (limit, limit + 1))
    assert fits is None and "over the limit" in explain(excess)
