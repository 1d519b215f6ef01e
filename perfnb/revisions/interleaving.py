"""Timing one variant in two kernels: short samples in rounds, in a fresh random order each round."""

import math
import random
import statistics
import time
from collections.abc import Sequence

from perfnb.model.options import Options
from perfnb.model.samples import Sample
from perfnb.revisions import protocol
from perfnb.revisions.kernel_client import Player
from perfnb.stats.paired import PairedRatio
from perfnb.timing.sampler import DEFAULT_SECONDS

_SAMPLE_SECONDS = 0.0005  # shorter than a time slice, so that most samples are never preempted
_MIN_ROUNDS, _USUAL_ROUNDS, _MAX_ROUNDS = 5, 30, 300
_STRETCH_SECONDS = 20.0
_LONGEST_BATCH_SECONDS = 0.05
_NEVER_BATCHED_SECONDS = 0.5  # no stall makes quick code look so slow


class Abandoned(Exception):
    """A kernel gave up its reruns, or died."""


def interleave(players: Sequence[Player], variants: Sequence[str], options: Options) -> list[Sample]:
    """Both players have said ``Ready``. A sample's ``variant`` is its side."""
    costs = [_cost(player, variant) for player, variant in zip(players, variants, strict=True)]
    if max(costs) < 3 * min(costs):  # the same batch, so that a sample's fixed cost cannot tilt the ratio
        costs = [statistics.geometric_mean(costs)] * 2
    # Samples of one length, since a busy machine interrupts a long one and spares a short one.
    length = min(max(_SAMPLE_SECONDS, *costs), _LONGEST_BATCH_SECONDS)
    batches = [max(1, round(length / cost)) for cost in costs]
    began, chance = time.perf_counter(), random.Random()
    samples: list[Sample] = []
    ratio, order = PairedRatio(2), [0, 1]
    while not _is_enough(ratio, time.perf_counter() - began, options):
        chance.shuffle(order)
        core, taken = None, {}
        for side in order:
            # A kernel wakes with cold caches. And cores differ in speed, so both samples use the same one.
            warm_ups = math.ceil(_SAMPLE_SECONDS / costs[side] / 4) if costs[side] < _SAMPLE_SECONDS else 0
            timed = _take(players[side], protocol.Take(variants[side], batches[side], warm_ups, core))
            taken[side] = Sample(side, len(ratio), batches[side], timed.wall_ns, timed.cpu_ns, timed.delay_ns)
            core = timed.core
        samples += taken.values()
        ratio.add(taken[0].seconds, taken[1].seconds)
    return samples


def _take(player: Player, order: protocol.Take) -> protocol.Timed:
    timed = player.tell(order)
    if not isinstance(timed, protocol.Timed):
        raise Abandoned
    return timed


def _cost(player: Player, variant: str) -> float:
    """Warm up, and return the seconds that a run takes, with the restoring of its inputs.

    The kernel's clock says it. On a busy machine the gate's own would show milliseconds for any run, and
    samples of one cold run each would hide a change in quick code.
    """
    cost = player.estimates[variant]
    if cost < _NEVER_BATCHED_SECONDS:
        cost, runs = math.inf, 1
        for _ in range(6):
            timed = _take(player, protocol.Take(variant, runs, 0, None))
            cost = min(cost, max(timed.spent_ns, timed.wall_ns - (timed.delay_ns or 0)) / runs / 1e9)
            if cost > _LONGEST_BATCH_SECONDS:
                break
            runs = max(1, min(30 * runs, round(4 * _SAMPLE_SECONDS / cost)))
    return cost


def _is_enough(ratio: PairedRatio, elapsed: float, options: Options) -> bool:
    """Past the processes' own bias, more rounds buy nothing that another pair would not buy better."""
    rounds, interval = len(ratio), ratio.interval
    if not rounds:
        return False
    if rounds >= _MAX_ROUNDS or (
        rounds >= _USUAL_ROUNDS and interval and interval[1] / interval[0] <= 1 + options.margin
    ):
        return True
    cap = options.max_seconds
    if rounds < _MIN_ROUNDS:  # one stall must not leave a pair with a single, spoilt round
        cap = _STRETCH_SECONDS if cap is None else max(cap, DEFAULT_SECONDS)
    return elapsed + elapsed / rounds > (DEFAULT_SECONDS if cap is None else cap)
