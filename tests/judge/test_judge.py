"""Budgets and claims, on measurements with known numbers."""

import math

import pytest
from builders import report, trace

STEADY = [0.001] * 30
SPREAD = [0.0005, 0.0015] * 15


def scaled(factor, times=STEADY):
    return [factor * seconds for seconds in times]


@pytest.mark.parametrize(
    ("budget", "keywords", "status"),
    [
        ("time<2ms", {}, "pass"),
        ("time<1ms", {}, "fail"),
        ("time<=1ms", {}, "pass"),
        ("time>=3ms", {}, "fail"),
        ("cpu<0.6ms", {}, "pass"),
        ("time<0.9ms", {"lost": 0.5}, "inconclusive"),
        ("time<0.4ms", {"lost": 0.5}, "fail"),
        ("syscalls==101", {}, "pass"),
        ("syscalls.futex==7", {}, "pass"),
        ("syscalls.mmap==0", {}, "pass"),
        ("first.syscalls.read<100", {}, "fail"),
        ("syscalls.mmap==0", {"calls": None}, "unmeasured"),
        ("first.syscalls<9", {"calls": None}, "unmeasured"),
        ("syscalls<500", {"calls": trace(gap="limit")}, "unmeasured"),
        ("syscalls<50", {"calls": trace(gap="limit")}, "fail"),
        ("syscalls>50", {"calls": trace(gap="limit")}, "pass"),
        ("first.time<0.45s", {"calls": trace(overhead=0.1)}, "inconclusive"),
        ("first.time<0.2s", {"calls": trace(overhead=0.1)}, "fail"),
        ("first.time<0.6s", {"calls": trace(overhead=0.1)}, "pass"),
        ("memory<=1kB", {}, "pass"),
        ("memory<2kB", {"once": "it wrote"}, "inconclusive"),
        ("memory<1kB", {"once": "it wrote"}, "fail"),
        ("gpu.scalar_syncs==0", {}, "unmeasured"),
    ],
)
def test_budgets(budget, keywords, status):
    assert report({"a": [] if "once" in keywords else STEADY}, budgets=budget, **keywords).status == status


@pytest.mark.parametrize("budget", ["time<1.1ms", "time>0.9ms", "time==1ms"])
def test_an_interval_that_straddles_the_limit_is_inconclusive(budget):
    assert report({"a": SPREAD}, budgets=budget).status == "inconclusive"


def test_a_broken_budget_names_the_line():
    finding = report({"a": STEADY}, budgets="syscalls<=10").findings.iloc[0]
    assert (finding["observed"], finding["limit"], finding["line"]) == (101, 10, 3)
    assert "line 3 made 100 read calls" in finding["message"]


def test_a_budget_on_a_call_that_libc_no_longer_makes_says_so():
    assert "1 openat call" in report({"a": STEADY}, budgets="syscalls.open<1").findings["message"][0]


def test_budgets_spare_the_baseline():
    assert report({"old": scaled(9), "new": STEADY}, budgets="time<2ms").status == "pass"


@pytest.mark.parametrize(
    ("claim", "new", "keywords", "status"),
    [
        ("faster", scaled(0.5), {}, "pass"),
        ("faster", scaled(2), {}, "fail"),
        ("faster", STEADY, {}, "fail"),
        ("faster", SPREAD, {}, "inconclusive"),
        ("faster", scaled(0.5)[:9], {}, "unmeasured"),
        ("faster", [], {"once": "it wrote"}, "unmeasured"),
        ("faster", scaled(0.5), {"outputs": "different"}, "fail"),
        ("faster", scaled(0.5), {"outputs": "unchecked"}, "unmeasured"),
        ("faster", scaled(0.5), {"outputs": "unchecked", "no_compare": True}, "pass"),
        ("faster", scaled(0.5), {"lost": 0.1}, "inconclusive"),
        ("faster", scaled(0.3), {"lost": 0.1}, "pass"),
        ("faster", scaled(0.3), {"lost": 0.5}, "inconclusive"),
        ("faster", scaled(1 / 114), {"lost": 0.5}, "pass"),
        ("faster", scaled(1 / 114), {"lost": 0.85}, "pass"),
        ("faster", scaled(1 / 114), {"lost": 1.0}, "inconclusive"),
        ("faster", scaled(0.1), {"lost": 0.7}, "inconclusive"),  # its CPU time shows other threads
        ("faster", scaled(1 / 114), {"lost": 0.5, "outputs": "unchecked"}, "unmeasured"),
        ("not-slower", scaled(1 / 114), {"lost": 0.5}, "pass"),
        ("not-slower", STEADY, {"lost": 0.5}, "inconclusive"),
        ("faster", scaled(0.95), {"margin": "20%"}, "fail"),
        ("not-slower", STEADY, {}, "pass"),
        ("not-slower", scaled(0.5), {}, "pass"),
        ("not-slower", [0.0005, 0.001] * 15, {}, "pass"),
        ("not-slower", SPREAD, {}, "inconclusive"),
        ("not-slower", scaled(1.05), {"lost": 0.1}, "fail"),
        ("less-memory", STEADY, {"memory": {"old": 9000}}, "pass"),
        ("less-memory", STEADY, {}, "fail"),
        ("less-memory", [], {"memory": {"old": 9000}, "once": "it wrote"}, "unmeasured"),
    ],
)
def test_claims(claim, new, keywords, status):
    assert report({"old": STEADY[: len(new)], "new": new}, expect=claim, **keywords).status == status


@pytest.mark.parametrize(
    ("new", "keywords", "rules", "status"),
    [
        (scaled(0.5), {}, [], "pass"),
        (scaled(2), {}, [], "pass"),
        (STEADY, {}, [], "pass"),
        (SPREAD, {}, ["verdict"], "inconclusive"),
        (scaled(0.5)[:3], {}, ["verdict"], "inconclusive"),
        ([], {"once": "it wrote"}, ["verdict"], "inconclusive"),
        ([], {"once": "it wrote", "no_compare": True, "outputs": "unchecked"}, ["verdict"], "inconclusive"),
        (scaled(0.5), {"outputs": "unchecked"}, ["outputs"], "inconclusive"),
        (scaled(0.5), {"outputs": "unchecked", "no_compare": True}, [], "pass"),
        (SPREAD, {"outputs": "unchecked"}, ["outputs", "verdict"], "inconclusive"),
        (SPREAD, {"outputs": "different"}, ["outputs"], "fail"),
        (SPREAD, {"budgets": "time<1s"}, ["verdict", "budget time<1s"], "inconclusive"),
    ],
)
def test_a_comparison_passes_only_with_a_verdict_and_checked_results(new, keywords, rules, status):
    result = report({"old": STEADY[: len(new)], "new": new}, **keywords)
    assert (list(result.findings["rule"]), result.status) == (rules, status)


def test_one_variant_without_a_verdict_is_enough():
    result = report({"old": STEADY, "quick": scaled(0.5), "noisy": SPREAD})
    assert (list(result.findings["variant"]), result.status) == (["noisy"], "inconclusive")


def test_a_claim_that_holds_without_a_verdict_is_not_called_inconclusive():
    result = report({"old": STEADY, "new": [0.0005, 0.001] * 15}, expect="not-slower")
    assert repr(result).startswith("PASS") and "inconclusive" not in repr(result).partition("\n")[0]


def test_totals_within_a_wide_margin_agree_with_same():
    assert report({"old": STEADY, "new": scaled(1.4)}, margin=0.9).status == "pass"


def test_a_rare_slow_run_is_a_warning():
    rare = scaled(0.5)
    rare[7] = 0.1
    assert report({"old": STEADY, "new": rare}).status == "pass"  # one stall may be the machine's
    rare[20] = 0.1
    result = report({"old": STEADY, "new": rare})
    assert (result.comparisons.loc["new", "verdict"], result.status) == ("faster", "warn")
    assert "a few runs of new are very slow" in result.findings["message"][0]


def test_the_frames_of_the_contract():
    result = report({"old": STEADY, "new": scaled(0.25)})
    assert result.comparisons.loc["new"].to_dict() == {
        "ratio": pytest.approx(0.25),
        "low": pytest.approx(0.25),
        "high": pytest.approx(0.25),
        "pairs": 30,
        "verdict": "faster",
        "outputs": "equal",
    }
    metrics = result.metrics.loc["old"]
    assert metrics[["time", "cpu", "memory", "syscalls", "first.time"]].tolist() == [
        0.001,
        0.0005,
        1000,
        101,
        0.5,
    ]
    assert math.isnan(metrics["gpu.h2d_bytes"])
    assert result.samples[["variant", "round", "seconds"]].iloc[1].tolist() == ["new", 0, 0.00025]
    assert list(result.syscalls) == ["variant", "line", "syscall", "calls", "errors", "seconds", "bytes"]
    assert list(result.findings) == ["rule", "status", "variant", "observed", "limit", "line", "message"]
    assert (len(result.gpu), result.best) == (0, None)


def test_no_tracer_means_nan_and_still_a_pass():
    result = report({"a": STEADY}, calls=None, budgets="time<1s")
    assert result.metrics[["syscalls", "first.syscalls"]].isna().all(axis=None)
    assert (result.status, len(result.syscalls)) == ("pass", 0)
