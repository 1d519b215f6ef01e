"""Giving the real run the memory that perfnb's copies hold, when it turns out to need it."""

import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TypeVar

from perfnb import adapters
from perfnb.collect.headroom import address_room, group_room, resident_room
from perfnb.sandbox.copy_budget import LOW_MEMORY, NEGLIGIBLE_BYTES, has_room
from perfnb.sandbox.sandbox import Sandbox
from perfnb.timing.local_runner import LocalRunner
from perfnb.timing.observe import CodeRaised

T = TypeVar("T")

_WATCHED_BYTES = 2**24
_MAX_RESERVE_BYTES = 2**28
_PARKED_SHARE, _ISOLATED_SHARE = 1 / 32, 1 / 8
"""Above the first share of the free memory, copies go to disk. Above the second, earlier variants fork."""
_FASTEST_GROWTH = 8 * 2**30  # bytes a second
_SHORTEST_PAUSE_SECONDS = 0.005
_RERUN_PEAKS = 1.5  # with the margin that `has_room` leaves, this covers tracemalloc's tables


async def run_with_priority(run: Callable[[], Awaitable[T]], runner: LocalRunner, sandbox: Sandbox) -> T:
    """Make the last real run. Under a limit on memory, large copies wait on disk meanwhile.

    If it lacks memory all the same, and can be undone, it starts again with no copies.
    """
    is_tight = _holds(sandbox, _PARKED_SHARE, lambda: min(group_room(), address_room()))
    try:
        with sandbox.parked() if is_tight else nullcontext(), _releasing_when_short(sandbox):
            return await run()
    except CodeRaised as raised:
        if not (may_lack_our_memory(raised, sandbox) and _can_start_again(runner, sandbox)):
            raise
    sandbox.restore()
    sandbox.release()
    runner.first = None
    return await run()


def could_be_killed(sandbox: Sandbox) -> bool:
    """Whether a run beside the copies may well outgrow its control group, which gives no error."""
    return _holds(sandbox, _ISOLATED_SHARE, group_room)


def may_lack_our_memory(raised: CodeRaised, sandbox: Sandbox) -> bool:
    error = raised.error
    is_short = isinstance(error, MemoryError) or any(
        each.is_out_of_memory(error) for each in adapters.loaded()
    )
    return is_short and sandbox.held_bytes + sandbox.held_device_bytes >= NEGLIGIBLE_BYTES


def check_memory_to_continue(runners: Iterable[LocalRunner], sandbox: Sandbox) -> None:
    """Check for memory to continue: comparing copies the results, and a rerun needs its peak again."""
    peaks = [each.first.memory.bytes for each in runners if each.first and each.first.memory]
    if not has_room(sandbox.grown_bytes()):
        sandbox.release()
    elif not has_room(_RERUN_PEAKS * max(peaks, default=0)):
        sandbox.snapshot_error = LOW_MEMORY


def _holds(sandbox: Sandbox, share: float, room: Callable[[], int]) -> bool:
    return sandbox.held_bytes >= _WATCHED_BYTES and sandbox.held_bytes >= share * room()


def _can_start_again(runner: LocalRunner, sandbox: Sandbox) -> bool:
    if sandbox.snapshot_error or sandbox.rerun_blockers:
        return False
    sandbox.snapshot.differences({})
    return not (sandbox.snapshot.obstacles or runner.side_effects() or not runner.first or runner.first.gap)


@contextmanager
def _releasing_when_short(sandbox: Sandbox) -> Iterator[None]:
    """Release the copies if memory runs short.

    A thread polls, since outgrowing a control group gives no error.
    """
    # Under a tighter limit on addresses there is an error, and a thread would take some of them.
    if sandbox.held_bytes < _WATCHED_BYTES or address_room() < (room := resident_room()):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_watch, args=(sandbox, room, done), name="perfnb-headroom", daemon=True)
    with suppress(RuntimeError):  # no thread can be started
        watcher.start()
    try:
        yield
    finally:
        done.set()
        if watcher.ident:
            watcher.join()


def _watch(sandbox: Sandbox, room: int, done: threading.Event) -> None:
    reserve = min(room / 2, _MAX_RESERVE_BYTES)
    while not done.wait(max(_SHORTEST_PAUSE_SECONDS, (room - reserve) / _FASTEST_GROWTH)):
        if (room := resident_room()) < reserve:
            sandbox.release()
            return
