"""Pools of workers, whose own state can be neither put back nor copied by a fork."""

from collections.abc import Callable, Iterator, Set
from typing import Any

from perfnb.model.reasons import Kind, Reason
from perfnb.state.layout import entry_for

_IS_OPEN: dict[str, Callable[[Any], bool]] = {
    "multiprocessing.ThreadPool": lambda pool: False,
    "multiprocessing.Pool": lambda pool: pool._state == "RUN",
    "concurrent.ProcessPoolExecutor": lambda pool: not pool._shutdown_thread,
    **dict.fromkeys(("joblib.ProcessPoolExecutor", "loky.ProcessPoolExecutor"), lambda pool: True),
    "joblib.Parallel": lambda parallel: parallel.n_jobs != 1 and not parallel._backend.uses_threads,
    **dict.fromkeys(("distributed.Client", "distributed.Future", "distributed.Actor"), lambda _: True),
    "distributed.ClientExecutor": lambda _: True,
}
_THREAD_POOLS = ("concurrent.ThreadPoolExecutor", "multiprocessing.ThreadPool")
_ON_THREADS = frozenset({"sharedmem", "threading", "threads"})


def has_workers(cls: type) -> Callable[[Any], bool] | None:
    """For a class of pools, a test of whether one of them can hand work to other processes."""
    return entry_for(cls, _IS_OPEN)


def hidden_state(
    libraries: Set[str], attributes: Set[str], strings: Set[str], classes: Set[str]
) -> Iterator[Reason]:
    """The state in workers to which no object leads, from what a walk has reached."""
    names_parallel = "joblib.parallel.Parallel" in libraries or (
        "Parallel" in attributes and not libraries.isdisjoint(("joblib", "joblib.parallel"))
    )
    if names_parallel and strings.isdisjoint(_ON_THREADS):  # it keeps its workers from one call to the next
        yield Reason(Kind.WORKER_PROCESSES, "joblib")
    if "_thread._local" in classes and not classes.isdisjoint(_THREAD_POOLS):
        yield Reason(Kind.USES_UNSAVABLE, "threading.local", "thread-local data in a pool's threads")
