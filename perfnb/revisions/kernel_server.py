"""A kernel as one side of a comparison: it waits at each check, and samples on the gate's command."""

from __future__ import annotations

import gc
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any

from msgspec import structs

from perfnb.checks.lines import rerun_for_lines
from perfnb.checks.observer import Observer
from perfnb.checks.plan import Plan
from perfnb.checks.stopping import DEFAULT_SECONDS
from perfnb.collect.contention import RunQueueClock
from perfnb.collect.cores import current_core, move_to
from perfnb.collect.loaded import module_files, native_files
from perfnb.equivalence.results import RealRun, Results
from perfnb.model.options import Options
from perfnb.revisions import protocol
from perfnb.revisions.results import pack_results, write_no_results, write_results
from perfnb.sandbox.origin import PACKAGE_DIR
from perfnb.timing.runner import Runner

_NO_TIME = 1e-15  # unlike --once, a cap that nothing meets still shows which inputs the run changes
_LINES_SECONDS = 1.0

_servers: list[KernelServer] = []


def connect(descriptor: int, folder: str, keeps_reports: bool) -> None:
    """Connect this kernel to the gate, before the first cell.

    ``keeps_reports``: the notebook reads its reports.
    """
    os.set_inheritable(descriptor, False)
    _servers.append(KernelServer(protocol.Link(descriptor), folder, keeps_reports))


def connected_server() -> KernelServer | None:
    """The server, if the gate has connected to this very process and thread."""
    return next((each for each in _servers if each.caller == (os.getpid(), threading.get_ident())), None)


def send_loaded() -> None:
    """Tell the gate which files this kernel loaded, after the last cell."""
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
    """The source files of loaded functions.

    ``%run``, ``runpy`` and ``exec`` leave functions but no module.
    """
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
        if not self.keeps_reports and not self._busy:
            plan = replace(plan, options=structs.replace(plan.options, flamegraph=False))
        is_nested = self._busy
        with self._taking_part(plan.name) as order:
            if order is None:
                yield plan if is_nested or plan.observer else replace(plan, observer=_Unwatched(self))
                return
            if order.once:
                plan = replace(plan, options=structs.replace(plan.options, trace=(), max_seconds=_NO_TIME))
            elif order.reran and not self.keeps_reports and (plan.options.max_seconds or 0) < DEFAULT_SECONDS:
                # The gate holds the samples to the cap. Here a stall would only cost the counts.
                plan = replace(plan, options=structs.replace(plan.options, max_seconds=None))
            with RunQueueClock() as queue:
                yield replace(plan, observer=_Watched(self, plan, _lost_share_from_now(queue)))

    @contextmanager
    def recording(self, name: str) -> Iterator[bool]:
        """Wrap a recorded block.

        Yields whether the gate wants its time, in which case it must not be traced.
        """
        with self._taking_part(name) as order, RunQueueClock() as queue:
            lost = _lost_share_from_now(queue)
            yield bool(order and order.once)
            if order and isinstance(collect := self.ask(protocol.Ran({name: []}, lost())), protocol.Collect):
                write_no_results(name, collect)

    @contextmanager
    def _taking_part(self, name: str) -> Iterator[protocol.Run | None]:
        """Wait for the gate at a check. Yields its order, unless it passes this check over."""
        if self._busy:  # a check within a check: the gate follows one at a time
            yield None
            return
        self._busy, order = True, None
        try:
            order = self.ask(protocol.Arrived(name))
            yield order if isinstance(order, protocol.Run) else None
        finally:
            self._busy = False
            if isinstance(order, protocol.Run):
                self.ask(protocol.Finished())

    def ask(self, message: protocol.Message) -> protocol.Message:
        self.link.send(message)
        return self.link.receive()


def _lost_share_from_now(queue: RunQueueClock) -> Callable[[], float | None]:
    before, began = queue.delay_ns(), time.perf_counter_ns()

    def share() -> float | None:
        now = queue.delay_ns()
        return None if before is None or now is None else (now - before) / (time.perf_counter_ns() - began)

    return share


class _Unwatched(Observer):
    """The observer of a check that is not compared.

    Its samples are needed only if the notebook reads them.
    """

    def __init__(self, server: KernelServer) -> None:
        self.needs_samples = server.keeps_reports


class _Watched(_Unwatched):
    """Hands the check's results to the gate, and takes the samples that the gate asks for."""

    def __init__(self, server: KernelServer, plan: Plan, lost_share: Callable[[], float | None]) -> None:
        super().__init__(server)
        self._server, self._lost_share = server, lost_share
        self._inner = plan.observer or Observer()  # a table still reads its columns
        self.needs_samples |= plan.observer is not None and plan.needs_samples
        self._own = {variant.name: variant.source for variant in plan.variants}  # not the cell of --vs

    def after_real_runs(self, results: Results, options: Options) -> Options:
        lost = self._lost_share()
        changed = {
            run.workload.name: sorted({root.label for root in results.changed_inputs(run)})
            for run in results.runs
            if run.workload.name in self._own
        }
        order = self._server.ask(protocol.Ran(changed, lost))
        if isinstance(order, protocol.Collect):
            write_results(results, order)
        return self._inner.after_real_runs(results, options)

    def read(self, results: Results, run: RealRun, request: Any) -> Any:
        if isinstance(request, protocol.Collect):
            return pack_results(results, run, request, self._server.folder)
        return self._inner.read(results, run, request)

    async def after_reruns(self, runners: Mapping[str, Runner]) -> None:
        estimates = {name: runner.estimate for name, runner in runners.items() if name in self._own}
        order = self._server.ask(protocol.Ready(estimates))
        while isinstance(order, protocol.Take | protocol.SampleLines):
            order = self._server.ask(await self._answer(order, runners[order.variant]))
        await self._inner.after_reruns(runners)

    async def _answer(self, order: protocol.Take | protocol.SampleLines, runner: Runner) -> protocol.Message:
        if isinstance(order, protocol.SampleLines):
            tally = await rerun_for_lines(runner, _LINES_SECONDS)
            return protocol.Lines(tally.profile(self._own[order.variant]) if tally else None)
        if order.core is not None:
            move_to(order.core)
        if order.warm_ups:
            await runner.time(order.warm_ups)
        until = time.thread_time() + order.idle_seconds
        while time.thread_time() < until:
            pass
        return protocol.Timed(await runner.time(order.runs), current_core())
