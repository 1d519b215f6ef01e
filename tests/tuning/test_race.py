"""Successive halving, on a fake clock."""

import math
import random
from functools import partial

import pytest
from fake_timing import FakeRunner, timing

from perfnb.timing.driving import finish_without_loop
from perfnb.timing.sampler import Sampler
from perfnb.tuning.candidate import Candidate
from perfnb.tuning.race import Race
from perfnb.tuning.settings import Settings


def entered(take, item, estimate=None):
    return Candidate(FakeRunner(take, item, estimate))


def frozen_race(**settings):
    return Race(Settings(**settings), 0.02, Sampler(now=lambda: 0.0))


def simulate(costs, seed, noise=0.02, drift=0.0, **settings):
    """Noise is one-sided, and one sample in twenty is disturbed. With ``drift``, the speed swings."""
    generator, clock = random.Random(seed), [0.0]

    async def take(index, runs):
        seconds = costs[index] * runs * (1 + generator.expovariate(1 / noise) + (generator.random() < 0.05))
        seconds *= 1 + drift * math.sin(2 * clock[0] + seed)
        clock[0] += seconds
        return timing(runs, seconds)._replace(cpu_ns=0, delay_ns=None)

    race = Race(Settings(**settings), 0.02, Sampler(now=lambda: clock[0], seed=seed))
    finish_without_loop(race.heat(map(partial(entered, take), range(len(costs))), math.inf))
    return race, finish_without_loop(race.final(math.inf)), clock[0]


def test_racing_finds_the_best_for_a_fraction_of_the_cost():
    costs = [0.01 * 1.015**i for i in range(64)]
    runs = [simulate(costs, seed) for seed in range(20)]
    assert all(costs[ranked[0].runner.item] <= 1.031 * costs[0] for _, ranked, _ in runs)
    assert max(seconds for *_, seconds in runs) < 0.4 * 13 * sum(costs)


def test_contenders_get_their_warm_ups_and_samples_and_ties_are_told():
    race, (leader, *others), _ = simulate([0.01, 0.01, 0.011, 0.03], 1, 0.002, warmups=5, samples=15)
    assert len(leader.early) + 1 == 5 and len(leader.times) >= 15
    assert {leader.runner.item, *(each.runner.item for each in others if race.is_tied(leader, each))} == {
        0,
        1,
    }


@pytest.mark.parametrize(("first", "warmups", "calls"), [(0.03, 3, 1), (0.5, 3, 2), (0.03, 4, 3)])
def test_a_hopeless_one_is_spared_a_warm_up_unless_it_may_be_warming(first, warmups, calls):
    taken = []

    async def take(seconds, runs):
        taken.append(seconds)
        return timing(runs, seconds)._replace(cpu_ns=0, delay_ns=None)

    race = frozen_race(warmups=warmups)
    finish_without_loop(
        race.heat([entered(take, 0.03, first), *(entered(take, 0.01, 0.01) for _ in range(16))], math.inf)
    )
    assert taken.count(0.03) == calls


def test_the_best_so_far_outlasts_a_heat_in_which_it_stalls():
    stalls = []

    async def take(seconds, runs):
        return timing(runs, seconds * (40 if stalls and seconds == 0.01 else 1))

    race = frozen_race()
    finish_without_loop(race.heat(map(partial(entered, take), (0.01, 0.04)), math.inf))
    stalls.append(True)
    finish_without_loop(race.heat([entered(take, 0.04) for _ in range(64)], math.inf))
    stalls.clear()
    finish_without_loop(race.heat([entered(take, 0.04) for _ in range(64)], math.inf))
    assert finish_without_loop(race.final(math.inf))[0].runner.item == 0.01


def test_a_wait_outside_the_clock_makes_no_sample_look_quick():
    async def take(seconds, runs):
        return timing(runs, seconds)._replace(delay_ns=round(seconds * 0.97e9) if seconds > 0.01 else 0)

    race = frozen_race()
    finish_without_loop(race.heat(map(partial(entered, take), (0.02, 0.01)), math.inf))
    assert [each.runner.item for each in race.ranked()] == [0.01]


def test_the_best_is_found_although_the_speed_drifts():
    costs = [0.01, *(0.0105 + 0.0001 * i for i in range(63))]
    runs = [simulate(costs, seed, drift=0.15) for seed in range(20)]
    assert sum(ranked[0].runner.item == 0 for _, ranked, _ in runs) >= 19
    assert max(seconds for *_, seconds in runs) < 0.4 * 13 * sum(costs)


def test_a_spike_in_a_small_race_costs_no_tie():
    for seed in range(50):
        race, (leader, *others), _ = simulate([0.01, 0.01, 0.011], seed, 0.002, samples=15)
        assert len([each for each in others if race.is_tied(leader, each)]) == 1


def test_a_far_slower_one_of_two_is_dropped_after_its_warm_ups():
    race, _, _ = simulate([0.01, 1.0], 0)
    assert [(each.runner.item, each.taken) for each, _ in race.dropped] == [(1, 3)]
