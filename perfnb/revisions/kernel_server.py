"""A kernel as one side of a comparison: it waits at each named check, and samples on the gate's command."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType

from msgspec import structs

from perfnb.api import running
from perfnb.checks.engine import Plan
from perfnb.checks.first_runs import FirstRuns
from perfnb.checks.partner import Partner
from perfnb.collect.contention import RunQueueClock
from perfnb.collect.cores import current_core, move_to
from perfnb.collect.loaded import module_files, native_files
from perfnb.revisions import protocol
from perfnb.revisions.results import changed_inputs, write_results
from perfnb.sandbox.origin import PACKAGE_DIR
from perfnb.timing.sampler import DEFAULT_SECONDS, Take

_NO_TIME = 1e-15  # unlike --once, a cap that nothing meets still shows which inputs the run changes


def join(descriptor: int, folder: str, keeps_reports: bool) -> None:
    """The gate runs this before the first cell. ``keeps_reports``: the notebook reads its own reports."""
    os.set_inheritable(descriptor, False)
    running.attendant = _Side(protocol.Link(descriptor), folder, keeps_reports)


def leave() -> None:
    """The gate runs this after the last cell."""
    assert isinstance(running.attendant, _Side)
    redirect, modules = sys.modules["perfnb_redirect"], module_files()
    environments = (*redirect.environments(), PACKAGE_DIR)
    running.attendant.link.send(
        protocol.Loaded(
            modules=list(map(os.fsencode, {*modules.values(), *redirect.SOURCES_READ, *_function_files()})),
            libraries=list(map(os.fsencode, native_files())),
            executable=os.fsencode(sys.executable),
            environments=list(map(os.fsencode, environments)),
            installed=[
                os.fsencode(file) for name, file in modules.items() if redirect.is_installed_copy(name, file)
            ],
        )
    )


def _function_files() -> set[str]:
    """``%run``, ``runpy`` and ``exec`` leave functions, and no module."""
    files = {each.__code__.co_filename for each in gc.get_objects() if type(each) is FunctionType}
    return {file for file in files if os.path.isabs(file) and os.path.isfile(file)}


class _Side:
    def __init__(self, link: protocol.Link, folder: str, keeps_reports: bool) -> None:
        self.link, self.folder, self.keeps_reports = link, folder, keeps_reports
        self._caller = os.getpid(), threading.get_ident()
        self._busy = False

    @contextmanager
    def __call__(self, plan: Plan) -> Iterator[Plan]:
        # The gate follows one check at a time, and a check that has a partner has plans of its own.
        if (
            self._busy
            or self._caller != (os.getpid(), threading.get_ident())
            or type(plan.partner) is not Partner
        ):
            yield plan
            return
        if not self.keeps_reports:
            plan = replace(plan, options=structs.replace(plan.options, flamegraph=False))
        self._busy = True
        try:
            order = self.ask(protocol.Arrived(plan.name)) if plan.named else None
            if not isinstance(order, protocol.Run):
                yield replace(plan, partner=_Unwatched(self))
                return
            if order.once:
                plan = replace(plan, options=structs.replace(plan.options, trace=(), max_seconds=_NO_TIME))
            elif order.reran and not self.keeps_reports and (plan.options.max_seconds or 0) < DEFAULT_SECONDS:
                # The gate holds the samples to the cap. Here a stall would only cost the counts.
                plan = replace(plan, options=structs.replace(plan.options, max_seconds=None))
            try:
                with RunQueueClock() as queue:
                    yield replace(plan, partner=_Watched(self, plan, queue))
            finally:
                self.ask(protocol.Finished())
        finally:
            self._busy = False

    def ask(self, message: protocol.Message) -> protocol.Message:
        self.link.send(message)
        return self.link.receive()


class _Unwatched(Partner):
    """Nobody reads this check's samples, unless the notebook does."""

    def __init__(self, side: _Side) -> None:
        self.samples_alone = side.keeps_reports


class _Watched(_Unwatched):
    def __init__(self, side: _Side, plan: Plan, queue: RunQueueClock) -> None:
        super().__init__(side)
        self._side, self._queue = side, queue
        self._own = {variant.name for variant in plan.variants}  # and not the cell that --vs names
        self._began = queue.delay_ns(), time.perf_counter_ns()
        self._indices: dict[str, int] = {}

    async def first_runs_done(self, runs: FirstRuns) -> None:
        (before, began), now = self._began, self._queue.delay_ns()
        lost = None if before is None or now is None else (now - before) / (time.perf_counter_ns() - began)
        names = (ran.workload.name for ran in runs.variants)
        self._indices = {name: index for index, name in enumerate(names) if name in self._own}
        changed = {name: changed_inputs(runs, runs.variants[index]) for name, index in self._indices.items()}
        order = self._side.ask(protocol.Ran(changed, lost))
        if isinstance(order, protocol.Collect):
            own = runs.options
            runs.options = structs.replace(own, compare=order.compare, no_compare=order.no_compare)
            try:
                write_results(runs, order.changed, self._side.folder, order.path)
            finally:
                runs.options = own

    async def sample(self, take: Take, estimates: Sequence[float]) -> None:
        order = self._side.ask(
            protocol.Ready({name: estimates[index] for name, index in self._indices.items()})
        )
        while isinstance(order, protocol.Take):
            if order.core is not None:
                move_to(order.core)
            if order.warm_ups:
                await take(self._indices[order.variant], order.warm_ups)
            began = self._own_ns()
            timing = await take(self._indices[order.variant], order.runs)
            order = self._side.ask(protocol.Timed(*timing, current_core(), max(1, self._own_ns() - began)))

    def _own_ns(self) -> int:
        return time.perf_counter_ns() - (self._queue.delay_ns() or 0)
