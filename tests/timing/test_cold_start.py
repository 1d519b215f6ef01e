"""Times from fresh copies that are known only as a range."""

from types import SimpleNamespace

import pytest

from perfnb.checks.stopping import UntilDecided
from perfnb.model.options import Options
from perfnb.stats.paired import PairedRatio
from perfnb.timing import forked_runner
from perfnb.timing.cold_start import is_affected, repeat_ratio, warm_factors
from perfnb.timing.runner import Timing
from perfnb.timing.sampler import Round


def took(milliseconds):
    ns = round(milliseconds * 1e6)
    return Timing(1, ns, ns, 0, ns)


@pytest.mark.parametrize(
    ("first", "repeat", "ratio"),
    [(2, 1, 0.5), (2, 3, 1.5), (20, 0.001, 0.75), (20, None, 0.75), (20, 100, 1.25), (1, None, 0.001)],
)
def test_a_repeat_counts_as_far_as_a_cold_start_explains_it(first, repeat, ratio):
    assert repeat_ratio(took(first), repeat and took(repeat)) == pytest.approx(ratio)


def test_a_time_stands_if_it_is_long_or_its_repeats_agree():
    assert is_affected(took(49)) and not is_affected(took(51))
    assert warm_factors([[], [0.97, 0.2, 1.03], [0.5, 0.4, 1.0]]) == [1, 1, 0.5]


def test_like_factors_on_both_sides_of_the_limit_still_cancel():
    assert warm_factors([[0.93], [0.92]]) == [0.93, 0.92]
    assert warm_factors([[0.99], [0.92]]) == [1, 0.92]


def test_a_verdict_holds_over_both_ranges():
    pairs = [(1.0, 0.7)] * 30
    assert PairedRatio(2, pairs).verdict(0.02) == PairedRatio(2, pairs, (1, 0.5)).verdict(0.02) == "faster"
    assert PairedRatio(2, pairs, (0.5, 1)).interval == pytest.approx((0.7, 1.4))
    assert PairedRatio(2, pairs, (1, 1.5)).verdict(0.02) == "inconclusive"
    assert PairedRatio(2, [(1.0, 1.0)] * 30, (0.5, 0.5)).verdict(0.02) == "inconclusive"


def test_a_cold_start_that_both_sides_share_cancels():
    pairs = [(1.0, 1.05)] * 30
    assert PairedRatio(2, pairs, (0.78, 0.8)).verdict(0.02) == "slower"
    assert PairedRatio(2, pairs, (0.9, 0.8)).verdict(0.02) == "inconclusive"


def test_sampling_goes_on_while_the_ranges_leave_no_verdict():
    factors, runners = [0.9, 0.8], ["old", "new"]
    rule = UntilDecided(runners, Options(), warm_factors=lambda: factors)
    timings = {"old": took(1), "new": took(1.05)}
    assert not any(rule(Round(timings, 0.01, 0.01 * turn)) for turn in range(50))
    factors[0] = 0.81
    assert rule(Round(timings, 0.01, 0.5))


def test_later_copies_seldom_repeat_and_the_others_leave_the_factor_alone(monkeypatch):
    asked = []

    class Template:
        def __init__(self, handler):
            pass

        def call(self, message, watch):
            asked.append(repeats := message[0].arguments[0])
            return took(1), 0.5 if repeats else 1.0

    monkeypatch.setattr(forked_runner, "ForkedCopy", Template)
    copies = forked_runner.FreshCopies([SimpleNamespace(awaits=False)], None)
    for _ in range(216):
        copies.call(forked_runner.Request(0, "time", (1,)), 1.0)
    assert all(asked[:16]) and sum(asked) == 66
    assert copies.warm_factors() == [0.5]


@pytest.mark.parametrize(
    ("change", "noise", "factors", "seconds"),
    [
        (1.03, 1.04, (0.8, 0.8), 30),
        (1.0, 1.4, (0.8, 0.8), 30),
        (1.0, 1.03, (0.8, 0.8), 8),
        (1.05, 1.4, (0.5, 1), 8),
    ],
)
def test_fresh_copies_get_more_time_only_while_a_difference_may_show(change, noise, factors, seconds):
    rule = UntilDecided(["old", "new"], Options(), warm_factors=lambda: factors)
    for turn in range(1, 99):
        timings = {"old": took(1), "new": took(change * (1, 1 / noise, noise)[turn % 3])}
        if rule(Round(timings, 0.5, turn / 2)):
            break
    assert turn / 2 == seconds
