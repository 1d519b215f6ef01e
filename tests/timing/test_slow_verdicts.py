"""Verdicts on slow code from a few runs, on a simulated machine with a fake clock."""

import math
import random

import pytest
from fake_timing import FakeRunner, timing
from hypothesis import given
from hypothesis import strategies as st

from perfnb.checks.slow_stopping import UntilSeparated
from perfnb.config.options import make_options
from perfnb.model.samples import Span, TracedRuns
from perfnb.stats.separation import Runs, bound, runs_in_turns
from perfnb.timing.driving import finish_without_loop
from perfnb.timing.sampler import Sampler


class Check:
    """A real and a traced run of each variant, in the order written, and then the rule's rounds.

    The machine's speed wanders by ``drift`` in a second. A run may be stalled to many times its length, and
    the first of a round pays ``order_bias``. None of that shows as waiting for a core.
    """

    def __init__(self, costs, seed=0, noise=0.0, drift=0.0, spikes=0.0, order_bias=0.0, stall=None, **flags):
        self.costs, self.noise, self.drift, self.spikes = costs, noise, drift, spikes
        self.order_bias, self.stall, self.random = order_bias, stall, random.Random(seed)
        self.clock, self.slowness, self.taken, self.runs = 0.0, 0.0, 0, [0] * len(costs)
        self.options, everyone = make_options(flags), range(len(costs))
        real, rerun = ([self._seconds(each, 1) for each in everyone] for _ in range(2))
        self.traced = [TracedRuns(Span(a, a), Span(b, b)) for a, b in zip(real, rerun, strict=True)]
        runners = [FakeRunner(self._take, index, seconds) for index, seconds in enumerate(rerun)]
        self.rule = UntilSeparated(runners, self.options, self.traced)
        self.promised = self.clock + self.rule.seconds_left(0)
        finish_without_loop(Sampler(now=lambda: self.clock, seed=seed).run(self.rule.wanted, self.rule))

    def _seconds(self, variant, runs):
        seconds = runs * self.costs[variant]
        self.slowness = 0.9**seconds * self.slowness + self.random.gauss(0, self.drift * math.sqrt(seconds))
        seconds *= math.exp(self.slowness + self.random.gauss(0, self.noise))
        seconds *= 1 + self.order_bias * (self.taken % len(self.costs) == 0)
        if self.random.random() < self.spikes:
            seconds *= self.stall or 1 + self.random.expovariate(1 / 3)
        self.taken, self.clock = self.taken + 1, self.clock + seconds
        self.runs[variant] += runs
        return seconds

    async def _take(self, variant, runs):
        return timing(runs, self._seconds(variant, runs))

    def bound(self, index=1):
        spans = ([one.span for one in self.rule.samples if one.variant == each] for each in (0, index))
        old, new = map(Runs, (self.traced[0], self.traced[index]), spans)
        return bound(old, new, len(self.costs), self.options.margin)

    def verdict(self, index=1):
        ratio = self.rule.ratios[index - 1]
        found = None if ratio.interval else self.bound(index)
        return found.verdict if found else ratio.verdict(self.options.margin)


ROUGH = {"noise": 0.05, "drift": 0.05, "spikes": 0.05, "order_bias": 0.05}
WILD = {"noise": 0.3, "drift": 0.2, "spikes": 0.2, "order_bias": 0.3}
# The worst case for two slow runs against ten quick ones: one run in six takes ten times as long.
TWO_SPEEDS = {"noise": 0.01, "spikes": 1 / 6, "stall": 10}


@pytest.mark.parametrize(
    ("costs", "machine"),
    [([9] * 2, ROUGH), ([1.5] * 2, WILD), ([9] * 2, WILD), ([9] * 4, WILD), ([1.5] * 2, TWO_SPEEDS)],
)
def test_false_alarms_stay_under_one_percent(costs, machine):
    checks = (Check(costs, seed, **machine, margin="0.0001%") for seed in range(1000))
    verdicts = ({each.verdict(index) for index in range(1, len(costs))} for each in checks)
    assert sum(bool(each & {"faster", "slower"}) for each in verdicts) <= 10


@pytest.mark.parametrize("costs", [[2, 0.2], [2, 0.002], [2, 1], [1, 2], [0.1, 2]])
def test_the_bound_holds_the_true_ratio(costs):
    found = [each for seed in range(200) if (each := Check(costs, seed, **ROUGH).bound())]
    assert len(found) >= 100
    assert sum(not each.low <= costs[1] / costs[0] <= each.high for each in found) <= 2


@pytest.mark.parametrize("seconds", [1.5, 60, 3600])
@pytest.mark.parametrize("gain", [10, 1000])
def test_a_far_quicker_rewrite_takes_two_runs_of_the_baseline(seconds, gain):
    check = Check([seconds, seconds / gain], noise=0.01)
    assert (check.verdict(), check.runs[0]) == ("faster", 2)
    assert check.clock <= 3.1 * seconds
    assert gain / 2.2 < 1 / check.bound().high < gain


@pytest.mark.parametrize(("costs", "verdict"), [([2, 1], "faster"), ([100, 200], "slower")])
def test_twice_the_time_takes_five_runs_of_each(costs, verdict):
    check = Check(costs, noise=0.02)
    assert (check.verdict(), check.runs) == (verdict, [5, 5])
    assert check.promised == pytest.approx(check.clock, rel=0.1)


def test_close_variants_go_on_to_pairs_only_where_those_fit_in_a_minute():
    assert Check([1.1, 1], noise=0.001).rule.rounds == 10
    assert Check([1.1, 1], noise=0.001).verdict() == "faster"
    assert Check([11, 10], noise=0.001).rule.rounds == 1


def test_a_third_variant_does_not_cost_the_quick_ones_their_pairs():
    check = Check([0.001, 0.0011, 5], noise=0.01)
    assert [check.verdict(1), check.verdict(2), check.runs[2]] == ["slower", "slower", 2]
    assert check.rule.ratios[0].interval


def test_a_budget_gets_its_interval_without_the_baseline():
    check = Check([5, 0.4], noise=0.01, budgets="time<1s")
    assert check.runs == [2, 12]


def test_a_cap_is_kept():
    check = Check([2, 1], max_time="7s")
    assert (check.rule.rounds, check.verdict()) == (2, "inconclusive")


def test_one_slow_run_is_no_evidence():
    quick, slow = Runs(None, [Span(0.01, 0.01)] * 100), [Span(9, 9)]
    assert bound(Runs(None, slow), quick, 2, 0.02) is None
    assert bound(Runs(TracedRuns(*slow), slow), quick, 2, 0.02).verdict == "faster"


def test_a_real_run_counts_only_where_a_warm_run_bears_it_out():
    quick, cold, warm = Runs(None, [Span(0.01, 0.01)] * 100), Span(9, 9), Span(2, 2)
    assert bound(Runs(TracedRuns(cold), []), quick, 2, 0.02) is None
    assert bound(Runs(TracedRuns(cold, warm), []), quick, 2, 0.02) is None
    assert bound(Runs(TracedRuns(cold, warm), [warm]), quick, 2, 0.02).high == 0.01


@pytest.mark.parametrize(
    ("slow", "quick", "verdict"),
    [
        (Span.of(9, 0.6, 8.4), Span.of(0.5, 0.5, 0), None),  # it only waited for a core
        (Span.of(9, 3, 6), Span.of(0.9, 0.3, 0.6), "faster"),  # both did
        (Span.of(2, 2, 0), Span.of(2, 4, 1.9), None),  # it waited for its own threads
    ],
)
def test_waiting_for_a_core_is_no_evidence(slow, quick, verdict):
    found = bound(Runs(None, [slow] * 2), Runs(None, [quick] * 10), 2, 0.02)
    assert (found and found.verdict) == verdict


def test_more_variants_need_more_runs():
    assert [runs_in_turns(variants) for variants in (2, 3, 5, 6)] == [5, 6, 6, 7]


SPANS = st.lists(st.floats(0.01, 100).map(lambda each: Span(each, each)), max_size=12)


@given(SPANS, SPANS, st.floats(1, 1e4))
def test_swapping_the_sides_inverts_the_bound(old, new, scale):
    old, new = Runs(None, [Span(a * scale, b * scale) for a, b in old]), Runs(None, new)
    one, other = bound(old, new, 2, 0.02), bound(new, old, 2, 0.02)
    assert (one is None) == (other is None)
    if one:
        assert {one.verdict, other.verdict} == {"faster", "slower"}
        assert one.low < one.high == pytest.approx(1 / other.low)
