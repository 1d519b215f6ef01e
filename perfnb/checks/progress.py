"""Telling the user what the reruns of a long check are doing, and how long they have left."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from perfnb.checks.slow_stopping import UntilSeparated
from perfnb.checks.stopping import UntilDecided
from perfnb.model.units import counted, format_number, format_wait
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.silence import Silence

_AFTER_SECONDS, _EVERY_SECONDS = 1.0, 0.25


class Progress:
    """A quick check shows nothing."""

    def __init__(self, show: Callable[[str], None], silence: Silence | None, began: float) -> None:
        self._show, self._silence, self._next = show, silence, began + _AFTER_SECONDS

    def report(self, text: str, *, at_once: bool = False) -> None:
        if at_once or time.perf_counter() >= self._next:
            # Half muted by an interrupt, the console would stay so.
            with Shield(), self._silence.lifted() if self._silence else nullcontext():
                self._show(text)
            self._next = time.perf_counter() + _EVERY_SECONDS

    def before_run(self, text: str, seconds: float) -> None:
        """Nothing can be shown during a run, so a long one is announced."""
        is_long = seconds >= _AFTER_SECONDS
        self.report(text + f", which runs for about {format_wait(seconds)}" * is_long, at_once=is_long)

    def before_rounds(self, rule: UntilDecided[Any]) -> None:
        if isinstance(rule, UntilSeparated):
            self.report(f"timing{_time_left(rule, 0.0)}", at_once=True)

    def after_round(self, rule: UntilDecided[Any], names: Sequence[str], elapsed: float) -> None:
        if time.perf_counter() >= self._next:
            so_far = "".join(
                f", {name} takes {format_number(ratio.ratio)}× the time"
                for name, ratio in zip(names[1:], rule.ratios, strict=True)
                if ratio.ratio
            )
            self.report(f"timing: {counted(rule.rounds, 'round')}{so_far}{_time_left(rule, elapsed)}")


def _time_left(rule: UntilDecided[Any], elapsed: float) -> str:
    if (seconds := rule.seconds_left(elapsed)) < 1:
        return ""
    return f"; {'about' if isinstance(rule, UntilSeparated) else 'up to'} {format_wait(seconds)} left"
