"""Timing one variant in two kernels, which take turns."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from perfnb.checks.stopping import DEFAULT_SECONDS
from perfnb.model.options import Options
from perfnb.model.samples import Sample
from perfnb.revisions import protocol
from perfnb.revisions.kernel_client import KernelClient
from perfnb.stats.paired import PairedRatio
from perfnb.timing.driving import finish_without_loop
from perfnb.timing.runner import Timing
from perfnb.timing.sampler import SAMPLE_SECONDS, Round, Sampler

_MIN_ROUNDS, _USUAL_ROUNDS, _MAX_ROUNDS = 5, 30, 300
_STRETCH_SECONDS = 20.0
_MAX_SPARE_SECONDS = 0.02


class Abandoned(Exception):
    """A kernel gave up its reruns, or died."""


@dataclass
class _Shared:
    """The state that both sides' runners share, to keep their samples comparable."""

    core: int | None = None
    """The core that the round's first sample ran on. Cores differ in speed, so the second uses the same."""
    restoring: dict[RemoteRunner, float] = field(default_factory=dict)
    """The seconds that each side takes to put back the inputs of one run."""


class RemoteRunner:
    """Times a variant in another kernel, by that kernel's clock."""

    def __init__(self, client: KernelClient, variant: str, shared: _Shared) -> None:
        self.estimate = client.estimates[variant]
        self._client, self._variant, self._shared = client, variant, shared
        self._timed = self._spent = math.inf

    async def time(self, runs: int) -> Timing:
        # A kernel wakes with cold caches, whether or not it has inputs to put back.
        is_short = self._timed < SAMPLE_SECONDS and self._spent < _MAX_SPARE_SECONDS
        warm_ups = math.ceil(SAMPLE_SECONDS / self._spent / 4) if is_short else 0
        order = protocol.Take(self._variant, runs, warm_ups, self._shared.core, self._idle_seconds())
        timed = self._client.tell(order)
        if not isinstance(timed, protocol.Timed):
            raise Abandoned
        self._timed = min(self._timed, timed.timing.own_seconds)
        self._spent = min(self._spent, timed.timing.spent_ns / runs / 1e9)
        self._shared.core, self._shared.restoring[self] = timed.core, self._spent - self._timed
        return timed.timing

    def _idle_seconds(self) -> float:
        """How long to idle before a sample, so that both sides go equally cold while inputs are restored."""
        restoring = self._shared.restoring
        lead = max(restoring.values()) - restoring[self] if self in restoring else 0.0
        return min(lead, _MAX_SPARE_SECONDS) if lead > SAMPLE_SECONDS else 0.0


def interleave(clients: Sequence[KernelClient], variants: Sequence[str], options: Options) -> list[Sample]:
    """Take alternating samples in two kernels that are ``Ready``. A sample's ``variant`` is its side."""
    shared = _Shared()
    runners = [RemoteRunner(*side, shared) for side in zip(clients, variants, strict=True)]
    samples: list[Sample] = []
    ratio = PairedRatio(2)

    def should_stop(taken: Round[RemoteRunner]) -> bool:
        pair = [
            timing.as_sample(runners.index(each), len(ratio))
            for each, timing in taken.timings.items()
            if timing
        ]
        samples.extend(pair)
        ratio.add(*(sample.seconds for sample in sorted(pair)))
        shared.core = None
        return _is_enough(ratio, taken.elapsed, options)

    sampler = Sampler[RemoteRunner](equal_lengths=True, batches_grow=False)
    finish_without_loop(sampler.run(runners, should_stop))
    return samples


def _is_enough(ratio: PairedRatio, elapsed: float, options: Options) -> bool:
    """Whether this pair has enough rounds. Each process has its own bias, so more pairs soon help more."""
    rounds, interval = len(ratio), ratio.interval
    if rounds >= _MAX_ROUNDS or (
        rounds >= _USUAL_ROUNDS and interval and interval[1] / interval[0] <= 1 + options.margin
    ):
        return True
    cap = options.max_seconds
    if rounds < _MIN_ROUNDS:  # one stall must not leave a pair with a single, disturbed round
        cap = _STRETCH_SECONDS if cap is None else max(cap, DEFAULT_SECONDS)
    return elapsed + elapsed / rounds > (DEFAULT_SECONDS if cap is None else cap)
