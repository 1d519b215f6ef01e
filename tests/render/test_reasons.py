"""Reasons are records, and their wording decides nothing."""

import itertools
import os
import time

import numpy as np
import pytest

import perfnb
from perfnb.model.reasons import Kind, Reason, because, quoted
from perfnb.render.reasons import WORDING, explain


@pytest.mark.parametrize("kind", Kind)
def test_every_kind_has_its_words(kind):
    text = explain(Reason(kind, "x", "y", 3, 2000, 1000, (quoted("z"),)))
    assert text and "{" not in text


def test_users_text_stays_text():
    cause = Reason(Kind.RESTORE_FAILED, "{subject}", "{0} %s")
    assert explain(because(Kind.NEEDS_REPEAT, cause, Reason(Kind.FORKED))) == (
        "it changed `{subject}` irreversibly: {0} %s; it forked; --repeat reruns it anyway"
    )


def test_amounts_get_their_units():
    assert "would take 2.00 MB, over the limit of 500 kB" in explain(
        Reason(Kind.INPUTS_TOO_LARGE, amount=2e6, limit=5e5)
    )


def outcome(report):
    """All that perfnb decided, without its words."""
    (check,) = report.evidence.checks
    measurement, tuning = check.measurement, check.measurement.tuning
    return {
        "statuses": [(each.rule, each.status) for each in check.findings],
        "reran": bool(measurement.samples.runs),
        "outputs": [variant.outputs and variant.outputs.state for variant in measurement.variants],
        "winner": tuning and tuning.best,
        "trials": tuning and [(each.status, each.tried, each.transient) for each in tuning.trials],
    }


def appending(path):
    def append(n=0):
        with open(path, "a") as file:
            return file.write("x")

    return append


def tuned(function, **options):
    return perfnb.tune(function, {"n": range(5)}, **{"cache": False, "trace": "none", "samples": 3} | options)


def spending_a_generator(folder):
    numbers = (n for n in itertools.count())
    return perfnb.compare({"a": lambda: next(numbers), "b": lambda: next(numbers)})


def searching_among_failures(folder):
    def function(n):
        if n in (1, 2):
            raise (MemoryError if n == 1 else ValueError)
        time.sleep(0.02 * (n == 0))
        return n == 3

    return tuned(function)


def searching_into_a_memory_map(folder):
    out = np.memmap(folder / "out", "f8", "w+", shape=4)
    return tuned(lambda n: out.fill(1), repeat=True)


SCENARIOS = {
    "harmless": (lambda folder: perfnb.check(os.getppid, max_time="5s"), {"reran": True}),
    "side effect": (lambda folder: perfnb.check(appending(folder / "log")), {"reran": False}),
    "repeated": (lambda folder: perfnb.check(appending(folder / "log"), repeat=True), {"reran": True}),
    "in a copy": (spending_a_generator, {"outputs": [None, "equal"]}),
    "search": (searching_among_failures, {"winner": {"n": 4}}),
    "search with a side effect": (lambda folder: tuned(appending(folder / "log")), {"winner": None}),
    "search that cannot restore": (searching_into_a_memory_map, {"winner": None}),
    "search with no result": (lambda folder: tuned(lambda n: None), {"winner": None}),
}


@pytest.mark.parametrize(("run", "expected"), SCENARIOS.values(), ids=SCENARIOS)
def test_nonsense_in_place_of_every_template_changes_no_decision(run, expected, tmp_path, monkeypatch):
    usual = outcome(run(tmp_path))
    assert {key: usual[key] for key in expected} == expected
    for kind in Kind:
        monkeypatch.setitem(WORDING, kind, "slithy toves")
    assert outcome(run(tmp_path)) == usual
