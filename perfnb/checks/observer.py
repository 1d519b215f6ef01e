"""How a feature outside the engine takes part in a check."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from perfnb.equivalence.results import RealRun, Results
from perfnb.model.options import Options
from perfnb.timing.runner import Runner


class Observer:
    """Hooks through which a feature joins a check.

    Each does nothing by default, and all are interruptible.
    """

    needs_samples = True
    """Whether the engine takes its own timed samples."""

    def after_real_runs(self, results: Results, options: Options) -> Options:
        """Look at the results, and return the options for the reruns."""
        return options

    def read(self, results: Results, run: RealRun, request: Any) -> Any:
        """What ``Results.read`` calls. That may be in a forked copy, so only the return value lasts."""

    async def after_reruns(self, runners: Mapping[str, Runner]) -> None:
        """Rerun the variants further, without the timing lock. A cell that runs once never gets here."""
