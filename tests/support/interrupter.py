"""Imported by a test's kernel. It has Linux send a real SIGINT at a chosen moment of a chosen phase."""

import contextlib
import ctypes
import functools
import inspect
import pkgutil
import signal
import time

CHECK_PHASES = {
    "planning": "perfnb.ipython.perfcheck:CheckMagic._plan",
    "saving state": "perfnb.sandbox.sandbox:Sandbox.save",
    "first runs": "perfnb.checks.engine:make_first_runs",
    "comparing": "perfnb.equivalence.comparing:compare_runs",
    "traced rerun": "perfnb.timing.local_runner:LocalRunner.trace",
    "memory": "perfnb.timing.local_runner:LocalRunner.peak_memory",
    "timing": "perfnb.checks.reruns:Reruns._sample",
    "progress": "perfnb.sandbox.silence:Silence._mute_descriptors",
    "py-spy": "perfnb.checks.reruns:Reruns._profile",
    "restoring": "perfnb.sandbox.snapshot:Snapshot.restore",
    "judging": "perfnb.api.reporting:judge",
    "golden": "perfnb.api.project:Project.store",
    "display": "perfnb.api.progress:LiveLine.finish",
    "export": "perfnb.api.report:Report.save",
}
TUNE_PHASES = {
    "planning": "perfnb.ipython.perftune:_plan",
    "first run": "perfnb.tuning.pool:CandidatePool.first_run",
    "reference": "perfnb.tuning.pool:CandidatePool.establish_baseline",
    "heats": "perfnb.tuning.search:Search._heats",
    "confirming": "perfnb.tuning.selection:WinnerSelection.select",
    "caching": "perfnb.tuning.engine:_SearchRun._store",
    "last run": "perfnb.tuning.engine:_SearchRun._leave_result",
    **{name: CHECK_PHASES[name] for name in ("saving state", "restoring", "judging", "display", "export")},
}
COPIED_TUNE_PHASES = {
    "forking": "perfnb.forking.copy:ForkedCopy.__init__",
    "searching": "perfnb.tuning.supervisor:Supervisor._attend",
    "copy's whole life": "perfnb.tuning.supervisor:Supervisor.run",
    "last run": "perfnb.tuning.engine:_SearchRun._run_visibly",
    "judging": CHECK_PHASES["judging"],
}
_ENDS = ("perfnb.ipython.perfcheck:deliver_report", "perfnb.ipython.perftune:deliver_report")

seconds = {}
"""How long each phase took when it was last entered without an interrupt."""
fired = False

_Times = ctypes.c_long * 4  # an itimerspec: the interval, then the first expiry
_timers = ctypes.CDLL("librt.so.1")
_timer = ctypes.c_void_p()
_timers.timer_create(time.CLOCK_MONOTONIC, (ctypes.c_int * 16)(0, 0, signal.SIGINT), ctypes.byref(_timer))
_undo = contextlib.ExitStack()


def watch(phases):
    """Learn how long the phases take, from the next cell."""
    for target in phases.values():
        _around(target, functools.partial(_timed, target))


def arm(target, share):
    """Interrupt the next cell once, after this share of the phase's usual time."""
    global fired
    fired, state = False, []

    @contextlib.contextmanager
    def phase():
        if not state:
            state.append("armed")
            delay = divmod(1 + int(1e9 * share * seconds[target]), 10**9)
            _timers.timer_settime(_timer, 0, _Times(0, 0, *delay), None)
        yield

    @contextlib.contextmanager
    def end():
        try:
            yield
        finally:
            stop()

    def stop():
        global fired
        left = _Times()
        _timers.timer_settime(_timer, 0, _Times(), left)
        if state == ["armed"]:
            state.append("stopped")
            fired = not any(left)

    _undo.callback(stop)
    _around(target, phase)
    for each in _ENDS:  # what comes later is IPython's own
        _around(each, end)


def disarm():
    _undo.close()
    return fired


@contextlib.contextmanager
def _timed(target):
    began = time.perf_counter()
    yield
    seconds[target] = time.perf_counter() - began


def _around(target, context):
    module, _, path = target.partition(":")
    holder, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{holder}")
    original = getattr(owner, name)

    def plain(*args, **kwargs):
        with context():
            return original(*args, **kwargs)

    async def awaited(*args, **kwargs):
        with context():
            return await original(*args, **kwargs)

    _undo.callback(setattr, owner, name, original)
    setattr(owner, name, awaited if inspect.iscoroutinefunction(original) else plain)
