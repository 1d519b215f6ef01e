"""The guard stops a run before unknown code, and lets everything else run."""

import asyncio
import cProfile
import gc
import importlib
import signal
import sys
import textwrap
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from queue import Queue

import pytest

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.guard import TIMED_ALLOWANCE, Guard
from perfnb.sandbox.handover import Stopped
from perfnb.sandbox.interrupts import Shield
from perfnb.sandbox.workload import Step

STOP = Reason(Kind.UNKNOWN_LIBRARY, "stranger")
STRANGER = """
    calls = []
    def touch(*_):
        calls.append("touch")
    def numbers():
        while True:
            yield touch()
    class Cycle:
        def __init__(self):
            self.me = self
        def __del__(self):
            touch()
    class Block:
        __enter__ = int
        def __exit__(self, *_):
            touch()
    touch()
    calls.clear()
"""
both = pytest.mark.parametrize("brief", [False, True])


@pytest.fixture
def installed(tmp_path, monkeypatch):
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "stranger.py").write_text(textwrap.dedent(STRANGER))
    monkeypatch.syspath_prepend(folder)
    yield
    sys.modules.pop("stranger", None)


@pytest.fixture
def stranger(installed):
    return importlib.import_module("stranger")


def guarded(*calls, brief=False):
    guard = Guard(TIMED_ALLOWANCE if brief else None)
    with suppress(Stopped):
        for step in guard.around([Step(call, False) for call in calls]):
            step.call()
    return guard.stopped


def outlast_the_hook():
    for _ in range(200_000):
        pass


@both
def test_it_stops_before_the_function_is_entered(stranger, brief):
    assert guarded(lambda: sorted([1], key=stranger.touch), brief=brief) == STOP
    assert guarded(stranger.numbers().__next__, brief=brief) == STOP
    assert stranger.calls == []
    stranger.touch()
    assert stranger.calls == ["touch"]


@both
def test_it_stops_before_a_compiled_function(library, brief):
    count = library("psutil")._psplatform.cext.proc_cpu_affinity_get
    assert guarded(lambda: count(0), brief=brief) == Reason(Kind.UNKNOWN_LIBRARY, "psutil")


def test_it_stops_what_a_known_library_calls(library):
    pd, fsspec = library("pandas"), library("fsspec")
    frame = pd.DataFrame({"a": [1]})
    assert guarded(lambda: frame.to_csv("memory://guarded.csv")) == Reason(Kind.UNKNOWN_LIBRARY, "fsspec")
    assert not fsspec.filesystem("memory").exists("guarded.csv")


@both
def test_a_first_import_runs(installed, brief):
    assert guarded(lambda: importlib.import_module("stranger"), brief=brief) is None
    assert guarded(lambda: importlib.import_module("stranger").touch(), brief=brief) == STOP


@both
def test_a_swallowed_stop_still_holds(stranger, brief):
    seen = []

    def swallow():
        for _ in range(3):
            with suppress(BaseException):
                stranger.touch()
            outlast_the_hook()

    assert guarded(swallow, lambda: seen.append("next step"), brief=brief) == STOP
    assert stranger.calls == seen == []


@both
def test_no_fallback_or_retry_runs_but_clean_up_does(stranger, brief):
    seen, lock = [], threading.Lock()

    def attempt():
        try:
            try:
                stranger.touch()
            except BaseException:
                seen.append("inner fallback")
        except:  # noqa: E722
            seen.append("fallback")
        finally:
            seen.append("finally")

    def retry():
        with lock:
            for _ in range(3):
                try:
                    try:
                        return attempt()
                    except:
                        seen.append("rollback")
                        raise
                except:  # noqa: E722
                    continue
        return None

    assert guarded(retry, brief=brief) == STOP
    assert seen == ["finally", "rollback"]
    assert not lock.locked()
    assert sys.gettrace() is sys.getprofile() is None


def test_a_block_that_was_entered_is_left(stranger):
    def block():
        with stranger.Block():
            pass

    assert guarded(block) == STOP
    assert stranger.calls == ["touch"]


@both
def test_an_interrupt_never_skips_an_exit(brief):
    lock, entered = threading.Lock(), False

    def spin():
        nonlocal entered
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.001)
        while True:
            entered = False
            with lock:
                entered = True

    with Shield() as shield:
        previous = signal.signal(signal.SIGVTALRM, signal.getsignal(signal.SIGINT))
        try:
            for _ in range(30):
                (step,) = Guard(TIMED_ALLOWANCE if brief else None).around([Step(spin, False)])
                with pytest.raises(KeyboardInterrupt):
                    shield.call_exposed(step.call)
                # In plain code too, Python 3.14 can raise between a native __enter__ and the block.
                if sys.version_info >= (3, 14) and not entered:
                    lock = threading.Lock()
                assert not lock.locked()
        finally:
            signal.signal(signal.SIGVTALRM, previous)


def test_finalisers_signal_handlers_and_other_threads_run(stranger):
    cycles, go = [stranger.Cycle()], threading.Event()
    thread = threading.Thread(target=lambda: (go.wait(), stranger.touch()))
    thread.start()
    previous = signal.signal(signal.SIGUSR1, stranger.touch)
    try:
        steps = cycles.clear, gc.collect, lambda: signal.raise_signal(signal.SIGUSR1)
        assert guarded(*steps, lambda: (go.set(), thread.join())) is None
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert len(stranger.calls) == 3


@pytest.mark.parametrize("kind", [ThreadPoolExecutor, ThreadPool])
@both
def test_it_stops_the_work_that_the_run_gives_to_a_pool(stranger, kind, brief):
    def work(_):
        importlib.import_module("stranger").touch()

    with kind(2) as pool:
        assert guarded(lambda: list(pool.map(work, range(9))), brief=brief) == STOP
        assert stranger.calls == []
        list(pool.map(work, range(3)))
    assert len(stranger.calls) == 3


def test_it_stops_a_thread_of_the_runs_and_the_wait_for_it(stranger):
    results = Queue()
    thread = threading.Thread(target=lambda: results.put(stranger.touch()))
    assert guarded(lambda: (thread.start(), results.get())) == STOP
    assert (stranger.calls, signal.getsignal(signal.SIGURG)) == ([], signal.SIG_DFL)


def test_a_pools_earlier_work_runs(stranger):
    with ThreadPoolExecutor(1) as pool:
        go = threading.Event()
        pool.submit(go.wait), pool.submit(stranger.touch)
        assert guarded(lambda: (go.set(), pool.submit(int).result())) is None
    assert stranger.calls == ["touch"]


def test_awaiting_code_is_guarded_and_the_rest_of_the_loop_is_not(stranger):
    guard = Guard()

    async def later(seconds):
        await asyncio.sleep(seconds)
        stranger.touch()

    async def cell():
        await asyncio.gather(later(0.01), later(0.05))

    async def main():
        asyncio.get_running_loop().call_soon(stranger.touch)
        (step,) = guard.around([Step(cell, True)])
        with pytest.raises(Stopped):
            await step.call()
        await asyncio.sleep(0.1)

    asyncio.run(main())
    assert (guard.stopped, stranger.calls) == (STOP, ["touch"])


def test_a_brief_guard_leaves_a_loop_that_makes_no_calls():
    seen = []

    def count():
        n = 0
        while n < 500_000:
            n += 1
        seen.extend((sys.gettrace(), sys.getprofile()))

    assert guarded(count, brief=True) is None
    assert seen == [None, None]


def test_a_brief_guard_stays_through_a_wait_since_that_costs_it_nothing(stranger):
    assert guarded(lambda: (time.sleep(0.2), stranger.touch()), brief=True) == STOP


def test_a_guard_that_does_not_stop_takes_note(stranger):
    guard = Guard(stops=False)
    (step,) = guard.around([Step(lambda: (stranger.touch(), stranger.touch(), "done")[-1], False)])
    assert (step.call(), guard.stopped, stranger.calls) == ("done", STOP, ["touch", "touch"])


@pytest.mark.parametrize("reach", [importlib.import_module, lambda name: __import__(name)])
def test_a_brief_guard_still_hears_of_a_late_import(stranger, reach):
    assert guarded(lambda: (outlast_the_hook(), reach("stranger").touch()), brief=True) == STOP
    assert stranger.calls == []


@both
def test_other_hooks_are_put_back(brief):
    def hook(*_):
        return None

    sys.setprofile(hook), sys.settrace(hook)
    try:
        guarded(int, brief=brief)
        assert sys.getprofile() is sys.gettrace() is hook
    finally:
        sys.setprofile(None), sys.settrace(None)
    with cProfile.Profile() as profile:
        guarded(int, brief=brief)
        textwrap.fill("")
    assert any(getattr(each.code, "co_name", "") == "fill" for each in profile.getstats())


@pytest.mark.parametrize("imported_before", [False, True])
def test_an_adapter_can_stop_the_run(installed, monkeypatch, imported_before):
    def guard(undo, stop):
        patch = undo.enter_context(pytest.MonkeyPatch.context())
        patch.setattr("stranger.touch", lambda: stop("it touched"))

    adapter = adapters.Adapter("stranger")
    adapter.guard = guard
    monkeypatch.setattr(adapters, "packages", lambda: ("stranger",))
    monkeypatch.setattr(adapters, "for_package", lambda _: adapter)
    monkeypatch.setattr(adapters, "loaded", lambda: [adapter] if "stranger" in sys.modules else [])
    if imported_before:
        importlib.import_module("stranger")
    stopped = guarded(lambda: importlib.import_module("stranger").touch())
    assert stopped == Reason(Kind.LIBRARY_EFFECT, "stranger", "it touched")
    sys.modules["stranger"].touch()
    assert sys.modules["stranger"].calls == ["touch"]


@both
def test_in_a_kernel_output_passes_and_no_system_call_is_made(kernel, tracing, brief):
    kernel.ok(f"""
        import perfnb
        from perfnb.sandbox.guard import TIMED_ALLOWANCE, Guard
        from perfnb.sandbox.workload import Step
        frame, guard = pd.DataFrame({{"a": [1, 2]}}), Guard({0.1 if brief else None})
        calls = lambda: (print(1, flush=True), display(frame)), lambda: (frame.sum(), os.getppid())
        show, compute = guard.around([Step(call, False) for call in calls])
        show.call(), frame.sum()
        with perfnb.record() as recording:
            compute.call()
        rows = recording.report.evidence.checks[0].measurement.variants[0].first.syscalls.rows
    """)
    assert kernel.value("guard.stopped") is None
    assert kernel.value("{row.syscall for row in rows} - {'brk', 'futex', 'mmap', 'munmap'}") == {"getppid"}
