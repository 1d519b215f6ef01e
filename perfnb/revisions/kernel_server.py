"""A kernel as one side of a comparison: it waits at each named check, and samples on the gate's command."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType

from msgspec import structs

from perfnb.checks.observer import Observer
from perfnb.checks.plan import Plan
from perfnb.checks.stopping import DEFAULT_SECONDS
from perfnb.collect.contention import RunQueueClock
from perfnb.collect.cores import current_core, move_to
from perfnb.collect.loaded import module_files, native_files
from perfnb.equivalence.results import RealRun, Results
from perfnb.model.options import Options
from perfnb.revisions import protocol
from perfnb.revisions.results import pack_results, write_results
from perfnb.sandbox.origin import PACKAGE_DIR
from perfnb.timing.runner import Runner

_NO_TIME = 1e-15  # unlike --once, a cap that nothing meets still shows which inputs the run changes

_servers: list[KernelServer] = []


def connect(descriptor: int, folder: str, keeps_reports: bool) -> None:
    """The gate runs this before the first cell. ``keeps_reports``: the notebook reads its own reports."""
    os.set_inheritable(descriptor, False)
    _servers.append(KernelServer(protocol.Link(descriptor), folder, keeps_reports))


def connected_server() -> KernelServer | None:
    """``None`` unless the gate has connected to this very process and thread."""
    return next((each for each in _servers if each.caller == (os.getpid(), threading.get_ident())), None)


def send_loaded() -> None:
    """The gate runs this after the last cell."""
    redirect, modules = sys.modules["perfnb_redirect"], module_files()
    environments = (*redirect.environments(), PACKAGE_DIR)
    _servers[0].link.send(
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


class KernelServer:
    """The kernel's end of the link to the gate."""

    def __init__(self, link: protocol.Link, folder: str, keeps_reports: bool) -> None:
        self.link, self.folder, self.keeps_reports = link, folder, keeps_reports
        self.caller = os.getpid(), threading.get_ident()
        self._busy = False

    @contextmanager
    def serving(self, plan: Plan) -> Iterator[Plan]:
        """Yields the plan to run in place of this one, so that the gate can take part."""
        if self._busy:  # a check within a check: the gate follows one at a time
            yield plan
            return
        if not self.keeps_reports:
            plan = replace(plan, options=structs.replace(plan.options, flamegraph=False))
        self._busy = True
        try:
            order = self.ask(protocol.Arrived(plan.name)) if plan.named else None
            if not isinstance(order, protocol.Run):
                yield replace(plan, observer=_Unwatched(self))
                return
            if order.once:
                plan = replace(plan, options=structs.replace(plan.options, trace=(), max_seconds=_NO_TIME))
            elif order.reran and not self.keeps_reports and (plan.options.max_seconds or 0) < DEFAULT_SECONDS:
                # The gate holds the samples to the cap. Here a stall would only cost the counts.
                plan = replace(plan, options=structs.replace(plan.options, max_seconds=None))
            try:
                with RunQueueClock() as queue:
                    yield replace(plan, observer=_Watched(self, plan, queue))
            finally:
                self.ask(protocol.Finished())
        finally:
            self._busy = False

    def ask(self, message: protocol.Message) -> protocol.Message:
        self.link.send(message)
        return self.link.receive()


class _Unwatched(Observer):
    """Nobody reads this check's samples, unless the notebook does."""

    def __init__(self, server: KernelServer) -> None:
        self.needs_samples = server.keeps_reports


class _Watched(_Unwatched):
    """Hands the check's results to the gate, and takes the samples that the gate asks for."""

    def __init__(self, server: KernelServer, plan: Plan, queue: RunQueueClock) -> None:
        super().__init__(server)
        self._server, self._queue = server, queue
        self._own = {variant.name for variant in plan.variants}  # and not the cell that --vs names
        self._began = queue.delay_ns(), time.perf_counter_ns()

    def after_real_runs(self, results: Results, options: Options) -> Options:
        (before, began), now = self._began, self._queue.delay_ns()
        lost = None if before is None or now is None else (now - before) / (time.perf_counter_ns() - began)
        changed = {
            run.workload.name: sorted({root.label for root in results.changed_inputs(run)})
            for run in results.runs
            if run.workload.name in self._own
        }
        order = self._server.ask(protocol.Ran(changed, lost))
        if isinstance(order, protocol.Collect):
            write_results(results, order)
        return options

    def read(self, results: Results, run: RealRun, request: protocol.Collect) -> bytes:
        return pack_results(results, run, request, self._server.folder)

    async def after_reruns(self, runners: Mapping[str, Runner]) -> None:
        estimates = {name: runner.estimate for name, runner in runners.items() if name in self._own}
        order = self._server.ask(protocol.Ready(estimates))
        while isinstance(order, protocol.Take):
            runner = runners[order.variant]
            if order.core is not None:
                move_to(order.core)
            if order.warm_ups:
                await runner.time(order.warm_ups)
            order = self._server.ask(protocol.Timed(await runner.time(order.runs), current_core()))
