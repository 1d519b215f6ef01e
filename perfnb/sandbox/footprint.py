"""Side effects of a run on its own process, which no syscall shows and which cannot be undone."""

import os
import sys
from contextlib import ExitStack, suppress
from typing import Any

from perfnb import adapters
from perfnb.collect.threads import independent_threads, other_frames, user_threads
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.origin import is_users_namespace


class Footprint:
    """Detects a run's effects on its own process. Create it before the run, and query it afterwards."""

    def __init__(self) -> None:
        self._undo = ExitStack()
        # First, so that loading an adapter is not taken for an import by the run.
        self._libraries = {adapter: adapter.before_run(self._undo) for adapter in adapters.loaded()}
        self._modules = set(sys.modules)
        self._folder = _working_folder()
        self._threads = set(independent_threads())
        self._busy = busy_workers()
        self._tasks = user_tasks()
        self._comms = _comms()

    @property
    def imported(self) -> bool:
        return not self._modules.issuperset(sys.modules)

    @property
    def fresh_modules(self) -> set[str]:
        return set(sys.modules) - self._modules

    @property
    def draws_later(self) -> bool:
        return any(each.draws_later(self._libraries.get(each)) for each in adapters.loaded())

    def left(self) -> list[Reason]:
        self._undo.close()
        fresh = self.fresh_modules
        threads = [
            thread
            for thread in set(independent_threads()) - self._threads
            if fresh.isdisjoint((type(thread).__module__, _target_module(thread)))  # or an import started it
        ]
        found = {
            Reason(Kind.CHANGED_FOLDER): _working_folder() != self._folder,
            Reason(Kind.LEFT_THREAD): bool(threads or busy_workers() - self._busy),
            Reason(Kind.LEFT_TASK): bool(user_tasks() - self._tasks),
            **{
                Reason(Kind.LIBRARY_EFFECT, each.package, clause): True
                for each in adapters.loaded()
                for clause in each.effects(self._libraries.get(each))
            },
            Reason(Kind.MADE_WIDGET): _comms() > self._comms,
        }
        return [reason for reason, happened in found.items() if happened]


def _target_module(thread: object) -> str | None:
    return getattr(getattr(thread, "_target", None), "__module__", None)


def _working_folder() -> str | None:
    with suppress(OSError):
        return os.getcwd()
    return None


def descriptor_count() -> int:
    with suppress(OSError):
        return len(os.listdir("/dev/fd"))
    return 0


def busy_workers() -> set[int | None]:
    """The pool threads that are inside the user's code right now."""
    frames, busy = other_frames(), set()
    for thread in set(user_threads()) - set(independent_threads()):
        frame = frames.get(thread.ident or 0)
        while frame is not None and not is_users_namespace(frame.f_globals):
            frame = frame.f_back
        if frame is not None:
            busy.add(thread.ident)
    return busy


def user_tasks() -> set[Any]:
    """The unfinished asyncio tasks, other than the current one, that run the user's coroutines."""
    asyncio = sys.modules.get("asyncio")
    if asyncio is None or asyncio._get_running_loop() is None:
        return set()
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    frames = {task: getattr(task.get_coro(), "cr_frame", None) for task in tasks}
    return {
        task
        for task, frame in frames.items()
        if frame is not None and not str(frame.f_globals.get("__name__")).startswith(("ipykernel", "tornado"))
    }


def _comms() -> int:
    ipython = sys.modules.get("IPython")
    kernel = getattr(ipython and ipython.get_ipython(), "kernel", None)
    return len(getattr(getattr(kernel, "comm_manager", None), "comms", ()))
