"""How code outside the engine takes part in a check."""

from __future__ import annotations

from collections.abc import Sequence

from perfnb.checks.first_runs import FirstRuns
from perfnb.timing.sampler import Take


class Partner:
    """Each method does nothing unless a subclass says otherwise."""

    samples_alone = True
    """Whether the engine takes its own timed samples."""

    async def first_runs_done(self, runs: FirstRuns) -> None:
        """The state is as the last variant left it, and must be so again on return."""

    async def sample(self, take: Take, estimates: Sequence[float]) -> None:
        """Called last among the reruns, without the timing lock. A cell that runs once never gets here."""
