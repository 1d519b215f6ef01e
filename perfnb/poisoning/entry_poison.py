"""Learning which variables, keys and attributes a run fills, by emptying them first."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from perfnb.equivalence.shapes import is_result
from perfnb.poisoning.entries import Entries
from perfnb.poisoning.sameness import Sameness
from perfnb.poisoning.trial import RunFailed, Trial
from perfnb.poisoning.uninitialised import dirty_memory
from perfnb.state.layout import ATOMS
from perfnb.state.slots import MISSING

_MAX_CONTAINERS = 8


class EntryPoison:
    def __init__(self, sameness: Sameness) -> None:
        self.known: list[Entries] = []
        """The entries that held the answer, and that a run refills correctly when they are emptied."""
        self._sameness = sameness
        self._tried: set[Hashable] = set()

    def untried(self, trial: Trial) -> list[Entries]:
        found = [each for each in trial.entries() if each.identity not in self._tried]
        return found[: _MAX_CONTAINERS - len(self._tried)]

    async def learn(self, trial: Trial, value: Any) -> None:
        """Just after a run that gave ``value``: learn which variables, keys and attributes it fills."""
        rights = [(each, self._read(each)) for each in self.untried(trial)]
        self._tried.update(each.identity for each, _ in rights)
        value = rights and self._sameness.frozen(value)
        for entries, right in rights:
            await trial.enter()
            for way in entries.only(self._agreeing(entries, right)).ways():
                if await self._try_emptying(trial, way, right, value):
                    break

    async def _try_emptying(self, trial: Trial, entries: Entries, right: dict[Any, Any], value: Any) -> bool:
        for _ in ("everywhere", "where the run writes") if entries.places else ():
            try:
                now = await trial.run(partial(_poisoned, entries), learn=False)
            except RunFailed:
                return False
            keys = self._agreeing(entries, right)
            if keys == tuple(entries.places) and self._sameness.agree(value, self._sameness.frozen(now)):
                self.known.append(entries)
                return True
            if keys in ((), tuple(entries.places)):
                break
            entries = entries.only(keys)
        return False

    def _read(self, entries: Entries) -> dict[Any, Any]:
        """Freeze the entries' values, leaving out those that could not be an inherited answer."""
        items = ((key, place.get()) for key, place in entries.places.items())
        return {
            key: self._sameness.frozen(item)
            for key, item in items
            if item is not MISSING and item is not None and (type(item) in ATOMS or is_result(item))
        }

    def _agreeing(self, entries: Entries, right: dict[Any, Any]) -> tuple[Any, ...]:
        now = self._read(entries)
        return tuple(
            key for key, item in now.items() if key in right and self._sameness.agree(right[key], item)
        )


@contextmanager
def _poisoned(entries: Entries) -> Iterator[None]:
    entries.poison()
    with dirty_memory():
        yield
