"""An interrupt at random moments of every phase. PERFNB_TEST_ROUNDS=20 makes a long run of it."""

import _thread
import json
import os
import random
import weakref
from contextlib import ExitStack
from types import SimpleNamespace

import filelock
import pytest
from interrupter import CHECK_PHASES, COPIED_TUNE_PHASES, TUNE_PHASES
from kernel_driver import SUPPORT, Kernel, wait_until

from perfnb.api.running import without_own_frames
from perfnb.formats.evidence import MIME_TYPE
from perfnb.sandbox.interrupts import Shield
from perfnb.state import patching

pytestmark = pytest.mark.usefixtures("tracing")

ROUNDS = int(os.environ.get("PERFNB_TEST_ROUNDS", 1))
FRESH = """
v = np.arange(50_000)[::-1].copy(); jobs = [1, 2, 3]; same = v, jobs; random.seed(1)
globals().pop('report', None);
"""
STATE = "int(v[0]), jobs, int(v.sum()), same[0] is v and same[1] is jobs, random.random()"
DRAWS = [draw() for draw in [random.Random(1).random] * 2]
TOTAL = sum(range(50_000))
# Whatever one run can leave, from untouched to finished.
STATES = [
    (49_999, [1, 2, 3], TOTAL, True, DRAWS[0]),
    (0, [1, 2, 3], TOTAL, True, DRAWS[0]),
    (0, [1, 2], TOTAL, True, DRAWS[0]),
    (0, [1, 2], TOTAL, True, DRAWS[1]),
]
BEFORE_THE_REAL_RUN_ENDS = ("planning", "saving state", "first runs")
WORK = "v.sort(); {pause}; jobs.pop(); x = random.random(); print('ran')"
CHECK = f"""%%perfcheck fuzz --update-golden --export r.html -o report --margin 50% {{flags}}
# variant: a
{WORK}
# variant: b
{WORK}
"""
TUNE = f"%%perftune fuzz n=[1,2,3] --fresh --export r.html -o report --margin 50%\nn; {WORK}"
PAUSES = {"plain": "time.sleep(0.0005)", "awaiting": "await asyncio.sleep(0.0005)"}
STOPPED = ("KeyboardInterrupt", "CancelledError")


@pytest.fixture
def kernel(kernel, tmp_path):
    kernel.ok(f"""
        os.environ['PERFNB_CACHE_DIR'] = {str(tmp_path / "cache")!r}
        sys.path.append({str(SUPPORT)!r})
        import interrupter; from vitals import vitals
        sys.path.pop();
        """)
    yield kernel
    kernel.ok("interrupter.disarm(); os.environ.pop('PERFNB_FORK', None);")


def interrupted_runs(kernel, folder, cell, phases, seed):
    """Yields the phase, the reply and the state, once it is sure that nothing else was harmed."""
    kernel.ok(f"{FRESH}\ninterrupter.watch({phases!r})")
    kernel.ok(cell), kernel.ok(FRESH), kernel.ok(cell)
    kernel.ok("interrupter.disarm();")
    before, moments = kernel.value("vitals()"), random.Random(seed)
    for phase, target in [*phases.items()] * ROUNDS:
        kernel.ok(f"{FRESH}\ninterrupter.arm({target!r}, {moments.random()})")
        reply = kernel.run(cell)
        fired, state, after = kernel.value(f"interrupter.disarm(), ({STATE}), vitals()")
        assert reply.error in (STOPPED if fired else (None, *STOPPED)), (phase, reply.content)
        assert reply.status == "ok" or "/perfnb/" not in reply.traceback, (phase, reply.traceback)
        assert (phase, after) == (phase, before)
        assert state in STATES and reply.printed.count("ran") <= 1, phase
        shown = [each["data"] for each in reply.of_type("display_data") if MIME_TYPE not in each["data"]]
        progress = [data for data in shown if data["text/plain"] and "r.html" not in data["text/plain"]]
        assert not progress, (phase, shown, reply.content)
        kernel.assert_nothing_left()
        with filelock.FileLock(os.environ["PERFNB_LOCK"], timeout=0):
            pass
        assert list(folder.rglob("*.perfnb-tmp")) == [], phase
        assert all(json.loads(path.read_text()) for path in folder.rglob("*.json"))
        assert (folder / "r.html").read_text().rstrip().endswith("</html>"), phase
        yield phase, reply, state


@pytest.mark.parametrize("pause", PAUSES.values(), ids=PAUSES)
@pytest.mark.parametrize("flags", ["", "--flamegraph --max-time 1s"])
def test_a_check(kernel, tmp_path, flags, pause):
    phases = {name: target for name, target in CHECK_PHASES.items() if (name == "py-spy") == bool(flags)}
    cell = CHECK.format(flags=flags, pause=pause)
    for phase, reply, state in interrupted_runs(kernel, tmp_path, cell, phases, seed=len(cell)):
        if phase not in (*BEFORE_THE_REAL_RUN_ENDS, "progress"):
            assert (phase, state, reply.printed) == (phase, STATES[-1], "ran\n")
            assert kernel.value("'report' in dir() and report.status") == reply.report.status, phase


@pytest.mark.parametrize("pause", PAUSES.values(), ids=PAUSES)
@pytest.mark.parametrize("in_copy", [False, True], ids=["in the kernel", "in a copy"])
def test_a_search(kernel, tmp_path, pause, in_copy):
    cell, phases = TUNE.format(pause=pause), COPIED_TUNE_PHASES if in_copy else TUNE_PHASES
    kernel.ok(f"os.environ['PERFNB_FORK'] = '{int(in_copy)}'")
    for phase, reply, state in interrupted_runs(kernel, tmp_path, cell, phases, seed=len(cell)):
        if phase in ("judging", "display", "export"):
            assert (phase, state, reply.printed) == (phase, STATES[-1], "ran\n")
            assert kernel.value("'report' in dir() and report.best") == reply.report.best, phase


@pytest.mark.parametrize("pause", PAUSES.values(), ids=PAUSES)
@pytest.mark.parametrize("magic", ["%%perfcheck\n", "%%perftune n=[1,2] --no-cache\nn; "])
def test_waiting_for_the_lock(kernel, magic, pause):
    kernel.ok(FRESH)
    before = kernel.value("vitals()")
    with filelock.FileLock(os.environ["PERFNB_LOCK"]):
        request = kernel.send(magic + WORK.format(pause=pause))
        while "waiting for another" not in str(
            kernel.client.get_iopub_msg(timeout=60)["content"].get("data")
        ):
            pass
        kernel.manager.interrupt_kernel()
        reply = kernel.client.get_shell_msg(timeout=20)  # well before it would stop waiting
    assert (reply["parent_header"]["msg_id"], reply["content"]["ename"] in STOPPED) == (request, True)
    assert kernel.value(STATE) in (STATES[0], STATES[-1])
    assert kernel.value("vitals()") == before


STUCK = """
def stick(*_):
    open('stuck', 'w').close()
    while True: time.sleep(0.01)
"""
STUCK_IN = {
    "repr": "class Item: __repr__ = stick",
    "==": "class Item:\n __eq__ = stick\n def __init__(self): self.by = log[-1]",
}


@pytest.mark.parametrize("definition", STUCK_IN.values(), ids=STUCK_IN)
def test_the_users_own_methods_can_be_stopped(kernel, tmp_path, definition):
    kernel.ok(f"{STUCK}\n{definition}\nlog = []")
    request = kernel.send("%%perfcheck\n# variant: a\nlog += 'a'; Item()\n# variant: b\nlog += 'b'; Item()")
    wait_until((tmp_path / "stuck").exists)
    kernel.manager.interrupt_kernel()
    assert (kernel.wait(request).error, kernel.value("log")) == ("KeyboardInterrupt", ["b"])


def test_a_second_interrupt_ends_a_report_that_is_stuck(kernel, tmp_path):
    kernel.ok(f"""{STUCK}
from perfnb import Report; import signal
save, Report.save = Report.save, lambda *_: (signal.raise_signal(signal.SIGINT), stick())""")
    request = kernel.send("%%perfcheck --once --export r.json\nx = 1")
    wait_until((tmp_path / "stuck").exists)
    kernel.manager.interrupt_kernel()
    reply = kernel.wait(request)
    kernel.ok("Report.save = save")
    assert (reply.error, reply.report.status) == ("KeyboardInterrupt", "pass")


def test_while_the_first_check_imports_perfnb():
    with Kernel() as kernel:
        kernel.ok("""
            import signal
            class Finder:
                def find_spec(name, *_):
                    if name == 'perfnb.checks.engine': signal.raise_signal(signal.SIGINT)
            sys.meta_path.insert(0, Finder); log = []
            """)
        assert kernel.run("%%perfcheck --once\nlog.append(1)").error == "KeyboardInterrupt"
        assert kernel.ok("%%perfcheck --once\nlog.append(2)").report.status == "pass"
        assert kernel.value("log") == [2]


def test_only_an_exception_that_the_user_was_handling_stays_as_context(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(patching, "gc", SimpleNamespace(get_referents=interrupt))
    with pytest.raises(KeyboardInterrupt) as own:
        patching.override(ExitStack(), int, "bit_length", lambda method: method)
    with pytest.raises(KeyboardInterrupt) as users:
        try:
            int(None)
        except TypeError:
            interrupt()
    assert [type(each.value.__context__) for each in (own, users)] == [TypeError, TypeError]
    contexts = [without_own_frames(each.value).__context__ for each in (own, users)]
    assert contexts[0] is None and isinstance(contexts[1], TypeError)


def test_an_interrupt_in_a_weak_sets_callback_is_not_lost():
    class Interrupting:
        __del__ = _thread.interrupt_main  # the next Python code to run is the set's callback

    def work():
        weak = weakref.WeakSet(held := [Interrupting()])
        held.clear()
        for _ in range(10):
            len(weak)

    with Shield() as shield, pytest.raises(KeyboardInterrupt):
        shield.call_exposed(work)
