"""What a search advises works when it is followed."""

import os
import time

import numpy as np
import pytest

import perfnb


def tune(fn, **options):
    return perfnb.tune(fn, {"n": [1, 2]}, **{"trace": "none", "samples": 3, "cache": False} | options)


def said(report):
    return " ".join(report.findings["message"])


def jittery(n):
    return 1 + 1e-4 * (time.perf_counter_ns() % 9973) / 9973


def writes_a_file(folder):
    return lambda n: (folder / "log").write_text("x")


@pytest.mark.parametrize(
    ("fn", "given", "flag", "followed"),
    [
        (lambda n: None, {}, "--no-strict", {"strict": False}),
        (jittery, {}, "--rtol", {"rtol": 0.01}),
        (jittery, {}, "--validate", {"validate": lambda value: value < 1.01}),
        (jittery, {}, "--no-strict", {"strict": False}),
        (lambda n: None, {"validate": lambda: True}, "--no-strict", {"strict": False}),
        (lambda n: (os.getpid for _ in "a"), {}, "--no-strict", {"strict": False}),
    ],
)
def test_advice_on_a_search_without_a_winner(fn, given, flag, followed):
    refused = tune(fn, **given)
    assert refused.best is None and flag in said(refused)
    assert tune(fn, **given | followed).best


def test_a_refusal_that_no_strict_cannot_lift_does_not_advise_it(tmp_path):
    data = np.ones(100_000)
    refused = tune(lambda n: data.sum(), copy_limit="1kB")
    assert refused.best is None and "--no-strict" not in said(refused) and "--copy-limit" in said(refused)
    assert tune(lambda n: data.sum(), copy_limit="10MB").best
    refused = tune(writes_a_file(tmp_path))
    assert refused.best is None and "--no-strict" not in said(refused) and "--repeat" in said(refused)
    assert tune(writes_a_file(tmp_path), repeat=True).best


def test_advice_on_results_that_differ_from_the_first():
    def rounded(n):
        return 1 + n * 1e-4

    assert "--rtol" in said(tune(rounded)) and "--reference" in said(tune(rounded))
    assert list(tune(rounded, rtol=0.01).trials["status"]) == ["ok", "ok"]
    assert tune(rounded, reference={"n": 2}).best == {"n": 2}


def test_more_samples_also_lengthen_the_confirmation():
    report = tune(lambda n: time.sleep(0.006 if n == 1 else 0) or 1, samples=45)
    assert report.evidence.checks[0].measurement.tuning.challenge.pairs >= 45
