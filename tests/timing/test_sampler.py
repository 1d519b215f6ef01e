"""The sampler and its verdict, on a simulated machine with a fake clock."""

import collections
import math
import random
import statistics

import pytest
from fake_timing import sampled_by_rule, timing
from hypothesis import given
from hypothesis import strategies as st

from perfnb.config.options import make_options
from perfnb.stats.median import MedianSequence, refuted_ranks
from perfnb.stats.paired import PairedRatio, min_pairs, time_to_decide
from perfnb.timing.driving import finish_without_loop


class Machine:
    """Its speed drifts, it stalls now and then, and whichever variant goes first in a round pays more."""

    def __init__(self, costs, seed=0, noise=0.0, drift=0.0, spikes=0.0, order_bias=0.0):
        self.costs, self.noise, self.drift, self.spikes, self.order_bias = (
            costs,
            noise,
            drift,
            spikes,
            order_bias,
        )
        self.random = random.Random(seed)
        self.clock = self.slowness = 0.0
        self.taken = 0

    async def take(self, variant, runs):
        self.slowness = 0.999 * self.slowness + self.random.gauss(self.drift / 10, self.drift)
        factor = math.exp(self.slowness + self.random.gauss(0, self.noise))
        factor *= 1 + self.order_bias * (self.taken % len(self.costs) == 0)
        seconds = runs * self.costs[variant] * factor
        seconds += self.random.expovariate(1 / 0.004) if self.random.random() < self.spikes else 0
        self.taken += 1
        self.clock += seconds
        return timing(runs, seconds)

    def sample(self, **keywords):
        seed = self.random.getrandbits(32)
        return sampled_by_rule(self.take, self.costs, make_options(keywords), lambda: self.clock, seed)


ROUGH = {"noise": 0.03, "drift": 0.005, "spikes": 0.05, "order_bias": 0.03}


def verdicts(costs, trials, margin="2%", **options):
    samplers = (Machine(costs, seed, **ROUGH).sample(margin=margin, **options) for seed in range(trials))
    return [{ratio.verdict(each.options.margin) for ratio in each.ratios} for each in samplers]


@pytest.mark.parametrize(("variants", "margin"), [(2, "2%"), (2, "0.0001%"), (5, "0.0001%")])
def test_false_alarms_stay_under_one_percent(variants, margin):
    # With next to no margin, nothing but the interval itself stands between noise and an alarm.
    seconds = 0.2 if margin == "2%" else 0.1  # a fine margin takes shorter samples
    found = verdicts([1e-4] * variants, 1000, margin, max_time=seconds)
    assert sum(bool(each & {"faster", "slower"}) for each in found) <= 10


def test_the_simulation_fools_an_unpaired_comparison():
    alarms = 0
    for seed in range(100):
        machine = Machine([1e-4] * 2, seed, **ROUGH)
        old, new = ([finish_without_loop(machine.take(v, 5)).wall_ns for _ in range(50)] for v in (0, 1))
        alarms += abs(statistics.median(new) / statistics.median(old) - 1) > 0.02
    assert alarms > 30


@pytest.mark.parametrize(("ratio", "verdict"), [(1.05, "slower"), (1 / 1.05, "faster"), (1.0, "same")])
def test_a_five_percent_change_is_caught(ratio, verdict):
    assert verdicts([1e-4, 1e-4 * ratio], 100).count({verdict}) >= 95


def test_the_interval_covers_the_median_at_every_look():
    missed = 0
    for seed in range(500):
        draw, sequence = random.Random(seed), MedianSequence()
        for _ in range(200):
            sequence.add(draw.expovariate(1))
            if sequence.interval and not sequence.interval[0] <= math.log(2) <= sequence.interval[1]:
                missed += 1
                break
    assert missed <= 5


@given(st.integers(1, 300), st.sampled_from([0.01, 0.002]))
def test_ranks_agree_with_betting_one_sample_at_a_time(count, alpha):
    def wealth(below):
        total = 1.0
        for seen in range(count):  # the Krichevsky-Trofimov bet on each next sign
            total *= 2 * ((seen if seen < below else seen - below) + 0.5) / (seen + 1)
        return total

    rank = refuted_ranks(count, alpha)
    assert wealth(rank) < 1 / alpha
    assert rank == 0 or wealth(rank - 1) >= 1 / alpha


@given(st.lists(st.tuples(st.floats(1e-9, 1e3), st.floats(1e-9, 1e3)), min_size=10, max_size=60))
def test_swapping_the_sides_inverts_the_verdict(pairs):
    one, other = PairedRatio(2, pairs), PairedRatio(2, [pair[::-1] for pair in pairs])
    assert one.interval[0] <= one.ratio <= one.interval[1]
    assert one.interval[0] * other.interval[1] == pytest.approx(1)
    opposite = {"faster": "slower", "slower": "faster"}
    assert other.verdict(0.021) == opposite.get(one.verdict(0.021), one.verdict(0.021))


def test_a_verdict_needs_ten_or_eleven_pairs():
    assert [min_pairs(variants) for variants in (2, 3, 4)] == [10, 11, 11]
    assert PairedRatio(2, [(1, 9)] * 9).verdict(0.02) == "inconclusive"
    assert PairedRatio(2, [(1, 9)] * 10).verdict(0.02) == "slower"


def test_each_round_has_a_fresh_order():
    samples = Machine([1e-4] * 3, noise=0.5).sample(margin="0.01%").samples
    orders = collections.Counter(
        tuple(s.variant for s in samples[i : i + 3]) for i in range(0, len(samples), 3)
    )
    assert len(orders) == 6
    assert all(sorted(order) == [0, 1, 2] for order in orders)


def test_samples_are_short_and_few():
    machines = [Machine([1e-6, 1e-4], seed, noise=2) for seed in range(30)]
    counts = [len(each.sample(budgets="time==100us").samples) for each in machines]
    assert 1.5 < statistics.median(each.clock for each in machines) < 2.5  # one sample may take seconds
    assert max(counts) < 2000
    assert [sample.runs for sample in sorted(Machine([1e-6, 1e-4]).sample().samples[:2])] == [500, 5]


@pytest.mark.parametrize(
    ("costs", "options", "rounds"),
    [
        ([1.0, 2.0], {}, 10),  # stretched past 2 s, and stopped by the verdict
        ([1.0, 1.0], {"margin": "0.0001%"}, 12),  # stretched as far as it goes
        ([5.0, 5.0], {}, 1),  # twelve rounds would not fit in 60 s
        ([1.0, 1.0], {"max_time": "7s"}, 3),  # a cap is never stretched
        ([1.0], {}, 1),  # a lone variant has 0.3 s
        ([1.0], {"budgets": "time<9s"}, 10),  # unless a budget needs an interval
    ],
)
def test_how_long_slow_code_is_sampled(costs, options, rounds):
    assert Machine(costs, noise=0.001).sample(**options).rounds == rounds


def test_a_claim_waits_out_a_passing_disturbance():
    class Disturbed(Machine):
        async def take(self, variant, runs):
            taken = await super().take(variant, runs)
            return taken._replace(delay_ns=taken.wall_ns // 2 * (self.clock < 0.3))

    rounds = [Disturbed([0.01, 0.005]).sample(**claim).rounds for claim in ({}, {"expect": "faster"})]
    assert rounds[0] == 10
    assert 35 < rounds[1] < 45


def test_a_gain_beyond_contention_does_not_wait_for_quiet():
    class Busy(Machine):
        async def take(self, variant, runs):
            taken = await super().take(variant, runs)
            return taken._replace(delay_ns=taken.wall_ns // 2, cpu_ns=taken.wall_ns // 2)

    assert Busy([0.02, 0.02 / 114]).sample(expect="faster").rounds == 10
    assert Busy([0.02, 0.02 / 3]).sample(expect="faster").rounds > 50


def test_a_lone_variant_stops_within_its_time():
    steady, noisy = Machine([1e-5]), Machine([1e-5], noise=0.5)
    steady.sample(), noisy.sample()
    assert steady.clock < 0.03
    assert 0.2 < noisy.clock < 0.3


class Restoring(Machine):
    """One variant's inputs take 3 ms a run to put back. After each 0.4 ms on the clock, others get a turn."""

    def __init__(self, costs, restored):
        super().__init__(costs)
        self.restored = restored

    async def take(self, variant, runs):
        taken = await super().take(variant, runs)
        waited = int(taken.wall_ns / 4e5 + self.random.random()) * 1_200_000
        restoring = 3_000_000 * runs * (variant == self.restored)
        return taken._replace(
            wall_ns=taken.wall_ns + waited, delay_ns=waited, spent_ns=taken.spent_ns + restoring
        )


@pytest.mark.parametrize(
    ("costs", "restored", "runs"),
    [
        ([2e-5, 2.32e-5], 1, [1, 1]),
        ([2.32e-5, 2e-5], 0, [1, 1]),
        ([1e-5, 5e-5], 1, [5, 1]),
        ([1e-7, 2e-7], 1, [200, 1]),  # too short to be preempted, and a single run is too short to time
    ],
)
def test_putting_inputs_back_leaves_the_sides_equally_exposed(costs, restored, runs):
    rule = Restoring(costs, restored).sample()
    assert [sample.runs for sample in sorted(rule.samples[:2])] == pytest.approx(runs, rel=0.01)
    assert rule.ratios[0].ratio == pytest.approx(costs[1] / costs[0], rel=0.01)


def test_a_known_difference_is_sampled_until_its_size_is_known():
    for seed in range(20):
        machine = Machine([3e-3, 8e-4], seed, **ROUGH | {"noise": 0.06})
        low, high = machine.sample().ratios[0].interval
        assert high / low <= 1.1
        assert machine.clock < 1


def test_a_size_that_stays_vague_is_given_up_within_a_second():
    machine = Machine([1e-2, 1e-4], noise=0.8)
    assert machine.sample().ratios[0].verdict(0.02) == "faster"
    assert 0.7 < machine.clock < 1.1


def test_the_time_said_to_be_needed_mostly_gives_a_verdict():
    decided = []
    for seed in range(60):
        ratio = Machine([1e-2, 1.04e-2], seed, noise=0.05).sample(max_time=0.6).ratios[0]
        if ratio.verdict(0.02) == "inconclusive":
            seconds = 0.6 * time_to_decide(ratio.ratio, *ratio.interval, 0.02)
            again = Machine([1e-2, 1.04e-2], 100 + seed, noise=0.05).sample(max_time=seconds)
            decided.append(again.ratios[0].verdict(0.02) == "slower")
    assert len(decided) > 40
    assert statistics.fmean(decided) > 0.7


def test_a_fine_margin_catches_one_percent_within_three_seconds():
    machines = [Machine([1e-4, 1.01e-4], seed, **ROUGH | {"order_bias": 0.01}) for seed in range(30)]
    rules = [each.sample(margin="0.5%") for each in machines]
    assert sum(each.ratios[0].verdict(0.005) == "slower" for each in rules) >= 27
    assert max(each.clock for each in machines) < 2.7
    assert max(len(each.samples) for each in rules) < 10_000
