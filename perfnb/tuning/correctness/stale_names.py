"""Names that hold the answer from an earlier run, and that only some configurations assign.

In ``if fast: y = f(x)`` followed by ``y.sum()``, ``y`` reads like an input. It is an output if some
configuration is right without it, and from then on it is unset during every check.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from perfnb.state.slots import MISSING, Binding
from perfnb.tuning.runner import ConfigurationRunner

_MAX_TRIED = 8


class StaleNames:
    def __init__(self) -> None:
        self._tried: set[int] = set()
        self.hidden: list[Binding] = []

    def suspects(self, runner: ConfigurationRunner) -> list[Binding]:
        """After a run: the inputs that it bound anew. Each is returned only once."""
        snapshot, found = runner.sandbox.snapshot, []
        for index in sorted(runner.changed - runner.start.keys() - self._tried):
            slot = snapshot.slot(index)
            if isinstance(slot, Binding) and slot.is_input and len(self._tried) < _MAX_TRIED:
                self._tried.add(index)
                found.append(slot)
        return found

    @contextmanager
    def unset(self) -> Iterator[None]:
        held = [(slot, slot.read()) for slot in self.hidden]
        for slot, _ in held:
            slot.write(MISSING)
        try:
            yield
        finally:
            for slot, value in held:
                if slot.read() is MISSING:
                    slot.write(value)

    def missed(self, error: BaseException) -> str | None:
        """The name for lack of which a run failed."""
        name = error.name if isinstance(error, NameError) else None
        return name if any(slot.name == name for slot in self.hidden) else None
