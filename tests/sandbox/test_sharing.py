"""Putting state back never destroys what something else wrote meanwhile."""

import textwrap

import pytest

from perfnb.model.reasons import Kind

PRELUDE = """
import functools, gc, logging.handlers, multiprocessing.pool, queue, sched, signal, weakref, _thread
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from tornado.ioloop import IOLoop, PeriodicCallback
from perfnb.model.options import Options
from perfnb.sandbox.sandbox import Sandbox
from perfnb.sandbox.workload import function_workload

results, other, sent, stop, loop = [], [1], 0, threading.Event(), asyncio.get_running_loop()
def feed(*_):
    global sent
    results.append(1); sent += 1
def start(target, *args):
    thread = threading.Thread(target=target, args=args, daemon=True); thread.start()
    return thread
def blockers(function):
    with Sandbox(Options()) as sandbox:
        sandbox.save([function_workload("f", function)], None, undoes_runs=False)
        return [(each.kind.value, each.subject) for each in sandbox.rerun_blockers]
"""
OTHER_LOOP = "far = asyncio.new_event_loop(); thread = start(far.run_forever)\n"
END_LOOP = "far.call_soon_threadsafe(far.stop); thread.join(); far.close()"
BUSY_POOL = "pool = ThreadPoolExecutor(1); job = pool.submit(stop.wait)\n"
NO_SIGNAL = "signal.signal(signal.SIGUSR1, signal.SIG_DFL)"

# How each writer starts, and how it ends. None of them writes while the test looks.
WRITERS = {
    "signal handler": ("signal.signal(signal.SIGUSR1, feed)", NO_SIGNAL),
    "bound signal handler": ("signal.signal(signal.SIGUSR1, results.insert)", NO_SIGNAL),
    "loop's signal handler": (
        "loop.add_signal_handler(signal.SIGUSR1, feed)",
        "loop.remove_signal_handler(signal.SIGUSR1)",
    ),
    "call_later": ("handle = loop.call_later(999, results.append, 1)", "handle.cancel()"),
    "call_soon": (
        "def again(): stop.is_set() or loop.call_soon(again); len(results)\nloop.call_soon(again)",
        "stop.set(); await asyncio.sleep(0.01)",
    ),
    "reader": (
        "r, w = os.pipe(); loop.add_reader(r, feed)",
        "loop.remove_reader(r); os.close(r); os.close(w)",
    ),
    "tornado's timeout": ("handle = IOLoop.current().call_later(999, feed)", "handle.cancel()"),
    "tornado's periodic": ("timer = PeriodicCallback(feed, 1e6); timer.start()", "timer.stop()"),
    "tornado's handler": (
        "r, w = os.pipe(); IOLoop.current().add_handler(r, feed, IOLoop.READ)",
        "IOLoop.current().remove_handler(r); os.close(r); os.close(w)",
    ),
    "task": (
        "async def later(out): await asyncio.sleep(999); out.append(1)\n"
        "task = loop.create_task(later(results))",
        "task.cancel(); await asyncio.sleep(0.01)",
    ),
    "task's callback": (
        "task = loop.create_task(asyncio.sleep(999)); task.add_done_callback(results.append)",
        "task.cancel(); await asyncio.sleep(0.01)",
    ),
    "asyncio future's callback": (
        BUSY_POOL + "asyncio.wrap_future(job).add_done_callback(feed)",
        "stop.set(); pool.shutdown(); await asyncio.sleep(0.01)",
    ),
    "another thread's loop": (OTHER_LOOP + "far.call_soon_threadsafe(far.call_later, 999, feed)", END_LOOP),
    "future's callback": (BUSY_POOL + "job.add_done_callback(results.append)", "stop.set(); pool.shutdown()"),
    "queued work": (BUSY_POOL + "pool.submit(results.append, 1)", "stop.set(); pool.shutdown()"),
    "process pool's callback": (
        "pool = ProcessPoolExecutor(1); pool.submit(time.sleep, 999).add_done_callback(feed)",
        "[each.kill() for each in list(pool._processes.values())]; pool.shutdown(); gc.collect()",
    ),
    "apply_async's callback": (
        "pool = multiprocessing.pool.ThreadPool(1); pool.apply_async(stop.wait, callback=results.append)",
        "stop.set(); pool.close(); pool.join()",
    ),
    "timer": (
        "timer = threading.Timer(999, results.append, [1]); timer.start()",
        "timer.cancel(); timer.join()",
    ),
    "sched": (
        "plan = sched.scheduler(delayfunc=stop.wait); event = plan.enter(999, 1, feed)\n"
        "thread = start(plan.run)",
        "plan.cancel(event); stop.set(); thread.join()",
    ),
    "native target": (
        "inbox = queue.SimpleQueue(); thread = start(results.extend, iter(inbox.get, None))",
        "inbox.put(None); thread.join()",
    ),
    "bare thread": (
        "_thread.start_new_thread(lambda: stop.wait() and feed(), ())",
        "stop.set(); time.sleep(0.1)",
    ),
    "queue listener": (
        "handler = logging.handlers.BufferingHandler(99); handler.buffer = results\n"
        "listener = logging.handlers.QueueListener(queue.Queue(), handler); listener.start()",
        "listener.stop()",
    ),
    "gc callback": ("gc.callbacks.append(feed)", "gc.callbacks.remove(feed)"),
    "finalizer": ("owner = Future(); end = weakref.finalize(owner, results.append, 1)", "end.detach()"),
    "weak reference": ("owner = Future(); ref = weakref.ref(owner, feed)", "del ref"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_what_background_work_can_reach_is_shared_until_it_ends(kernel, writer):
    begin, end = WRITERS[writer]
    kernel.ok(f"{PRELUDE}{begin}\nNone")
    try:
        assert kernel.value("blockers(lambda: len(results))") == [(Kind.SHARED_STATE, "results")]
        assert kernel.value("blockers(lambda: len(other))") == []
    finally:
        kernel.ok(f"{end}\nNone")
    assert kernel.value("blockers(lambda: len(results))") == []


@pytest.mark.parametrize(
    "pool", ["ThreadPoolExecutor(1, '', len, (results,))", "multiprocessing.Pool(1, len, (results,))"]
)
def test_an_idle_pool_shares_nothing(kernel, pool):
    kernel.ok(f"{PRELUDE}pool = {pool}.__enter__(); list(pool.map(len, [results])); time.sleep(0.1)")
    try:
        assert kernel.value("blockers(lambda: len(results))") == []
    finally:
        kernel.ok("pool.__exit__(None, None, None)")


def test_a_view_that_a_thread_holds_shares_its_array(kernel):
    kernel.ok(f"{PRELUDE}grid = np.zeros(9); timer = threading.Timer(999, grid[2:].fill, [1]); timer.start()")
    try:
        assert kernel.value("blockers(lambda: grid.sum())") == [(Kind.SHARED_STATE, "grid")]
    finally:
        kernel.ok("timer.cancel(); timer.join()")


FEEDERS = {
    "signal handler": (
        "signal.signal(signal.SIGALRM, feed); signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)",
        "signal.setitimer(signal.ITIMER_REAL, 0); signal.signal(signal.SIGALRM, signal.SIG_DFL)",
    ),
    "call_later": (
        "def again(): feed(); stop.is_set() or loop.call_later(0.005, again)\nagain()",
        "stop.set()",
    ),
    "future's callback": (
        "pool = ThreadPoolExecutor(1)\n"
        "for _ in range(3000): pool.submit(stop.wait, 0.005).add_done_callback(feed)",
        "stop.set(); pool.shutdown()",
    ),
    "a thread whose code does not show it": (
        textwrap.dedent("""
            def hidden():
                while not stop.wait(0.002):
                    vars(sys.modules["__main__"])["".join(["fe", "ed"])]()
            thread = start(hidden)"""),
        "stop.set(); thread.join()",
    ),
}


@pytest.mark.parametrize("pause", ["", "await asyncio.sleep(0.001); "])
@pytest.mark.parametrize("feeder", FEEDERS)
def test_every_append_from_elsewhere_is_kept(kernel, feeder, pause):
    begin, end = FEEDERS[feeder]
    kernel.ok(f"{PRELUDE}{begin}\nNone")
    try:
        kernel.ok(f"%%perfcheck --margin 50%\n{pause}total = sum(results)")
    finally:
        kernel.ok(f"{end}\nawait asyncio.sleep(0.02)")
    assert kernel.value("len(results) == sent > 0")


def test_garbage_that_is_collected_during_a_check_keeps_its_effect(kernel):
    kernel.ok("""
        import gc
        closed = []
        class Cycle:
            def __del__(self): closed.append(1)
        """)
    kernel.ok("gc.collect(); c = Cycle(); c.me = c; gc.collect(); del c")
    kernel.ok("%%perfcheck --margin 50%\nn = len(closed); closed.append(0)")
    kernel.ok("gc.collect()")
    assert kernel.value("sorted(closed), n") == ([0, 1], 1)
