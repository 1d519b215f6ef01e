"""Runners and timings for tests on a fake clock."""

from functools import partial

from perfnb.checks.stopping import UntilDecided
from perfnb.timing.driving import finish_without_loop
from perfnb.timing.runner import Timing
from perfnb.timing.sampler import Sampler


class FakeRunner:
    def __init__(self, take, item, estimate=None):
        """``take(item, runs)`` gives its timings."""
        self.item, self.estimate, self.time = item, estimate, partial(take, item)


def timing(runs, seconds):
    """So many runs that took ``seconds`` in all, undisturbed."""
    ns = round(seconds * 1e9)
    return Timing(runs, ns, ns, 0, ns)


def sampled_by_rule(take, estimates, options, now, seed):
    """Sample as a check does, and return the stopping rule, which holds the samples."""
    runners = [FakeRunner(take, index, estimate) for index, estimate in enumerate(estimates)]
    rule = UntilDecided(runners, options)
    sampler = Sampler(fine=rule.is_fine, now=now, seed=seed)
    finish_without_loop(sampler.warm_up(runners, options.warmup_runs, options.warmup_seconds))
    finish_without_loop(sampler.run(runners, rule))
    return rule
