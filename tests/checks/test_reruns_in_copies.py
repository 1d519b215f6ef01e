"""Where reruns happen, and that the notebook ends as the plain cell would leave it wherever that is."""

import os
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

pytestmark = pytest.mark.usefixtures("tracing")

LIBRARY = """
import threading, queue
count, jobs = 0, queue.SimpleQueue()
def add(amount):
    global count
    count += amount + 0 * sum(range(50_000))
    return count
def double(x): return 2 * x
def is_parent(pid): return __import__('os').getpid() == pid
class Money:
    def __init__(self, cents, memo): self.cents, self.memo = cents, memo
    def __eq__(self, other): return self.cents == other.cents
def _serve():
    while True:
        turns, done = jobs.get()
        sum(range(turns)); done.set()
def start(): threading.Thread(target=_serve, daemon=True).start()
def on_worker(turns):
    jobs.put((turns, done := threading.Event())); done.wait()
    return turns
"""
QUICK = "--margin 50%"


@pytest.fixture
def kernel(kernel, tmp_path):
    """With `stranger`, an installed package that perfnb knows nothing of."""
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "stranger.py").write_text(LIBRARY)
    kernel.ok(f"sys.path.insert(0, {str(folder)!r}); import stranger; del sys.path[0]")
    yield kernel
    kernel.ok("del sys.modules['stranger']; os.environ.pop('PERFNB_FORK', None)")


def versus(first, second, flags=QUICK):
    return f"%%perfcheck {flags}\n# variant: a\n{first}\n# variant: b\n{second}"


def children(kernel):
    return psutil.Process(kernel.value("os.getpid()")).children(recursive=True)


def test_known_code_is_rerun_in_the_kernel_and_the_card_says_so(kernel):
    reply = kernel.ok(f"%%perfcheck {QUICK}\nout = np.arange(9).sum()")
    assert reply.measurement.reruns_in == "kernel" and "Rerun in the kernel" in repr(reply.report)


def test_an_unknown_library_is_rerun_in_one_copy_with_all_its_figures(kernel):
    reply = kernel.ok(
        versus("out = stranger.double(4)", "os.getppid(); out = len(bytes(stranger.double(4)))")
    )
    report = reply.report
    assert reply.measurement.reruns_in == "copy" and "because it uses stranger" in repr(report)
    assert report.comparisons.loc["b", "outputs"] == "equal" and report.comparisons.loc["b", "pairs"] >= 10
    assert report.metrics["syscalls"].tolist() == [0, 1] and report.metrics["memory"].notna().all()
    assert children(kernel) == []


def test_a_library_whose_state_moves_on_gets_a_fresh_copy_for_each_run(kernel):
    reply = kernel.ok(versus("out = stranger.add(10)", "out = stranger.add(5 + 5)"))
    assert reply.measurement.reruns_in == "fresh copies"
    assert reply.report.comparisons.loc["b", "outputs"] == "equal"
    assert kernel.value("stranger.count, out") == (10, 10)


def test_a_generator_is_whole_in_every_timed_run(kernel):
    kernel.ok("slow = (time.sleep(0.01) or i for i in range(3))")
    reply = kernel.ok(f"%%perfcheck {QUICK}\nout = sum(slow)")
    assert reply.measurement.reruns_in == "fresh copies" and reply.report.samples["seconds"].min() > 0.03
    assert kernel.value("out, list(slow)") == (3, [])


def test_a_wrong_rewrite_is_caught_across_processes(kernel):
    kernel.ok("data = np.arange(5.0)")
    reply = kernel.run(versus("data[:] = stranger.double(data)", "data[:4] = stranger.double(data[:4])"))
    assert reply.report.status == "fail" and "data[4]" in reply.measurement.variants[1].outputs.detail
    assert kernel.value("data.tolist()") == [0, 2, 4, 6, 4]


@pytest.mark.parametrize(
    ("memos", "cents", "state"),
    [("1 2", 5, "equal"), ("1 2", 6, "different"), ("lambda:1 lambda:1", 5, "equal")],
)
def test_objects_keep_their_own_equality_across_processes(kernel, memos, cents, state):
    old, new = memos.split()
    reply = kernel.run(versus(f"out = stranger.Money(5, {old})", f"out = stranger.Money({cents}, {new})"))
    assert reply.measurement.variants[1].outputs.state == state


def test_without_fork_only_the_last_variant_runs_and_only_once(kernel):
    kernel.ok("os.environ['PERFNB_FORK'] = '0'")
    reply = kernel.ok(versus("stranger.add(10)", "stranger.add(10)", "--expect faster"))
    assert kernel.value("stranger.count") == 10 and reply.report.status == "unmeasured"
    assert "only the last variant ran" in reply.measurement.unmeasured["baseline"]
    assert "stranger" in reply.measurement.ran_once[0] and "--repeat" in reply.measurement.ran_once[0]


@pytest.mark.parametrize(
    ("code", "probe"),
    [
        ("os.chdir('d')", "len(os.listdir())"),
        (
            "threading.Thread(target=gate.wait, name='left').start()",
            "repr(threading.enumerate()).count('(left')",
        ),
        ("asyncio.ensure_future(add())", "await asyncio.sleep(0.1) or len(hits)"),
        ("permits.acquire()", "permits._value"),
        ("hits.append(lock.acquire(timeout=1))", "sum(hits)"),
    ],
)
def test_an_earlier_variant_leaves_no_folder_thread_task_or_lock(kernel, tmp_path, code, probe):
    (tmp_path / "d/d").mkdir(parents=True)
    kernel.ok("gate, hits = threading.Event(), []\nasync def add(): hits.append(1)")
    kernel.ok("permits, lock = threading.Semaphore(2), threading.Lock()")
    reply = kernel.ok(versus(code, code))
    left = kernel.value(probe)
    kernel.ok("gate.set()")
    assert left == 1 and len(reply.measurement.variants) == 2


def test_a_short_run_that_a_repeat_does_not_bear_out_is_given_as_a_range(kernel):
    kernel.ok("naps = (time.sleep(0.002) for _ in range(1))")
    reply = kernel.ok("%%perfcheck\nout = next(naps)")
    (figures,) = reply.report.evidence.checks[0].figures.values()
    time = figures["time"]
    assert time.basis == "range" and time.low < time.value - 0.0015 and time.high >= 0.002
    assert "is a range" in reply.card["text/plain"] and kernel.value("list(naps)") == []


def test_a_large_gain_in_fresh_copies_is_given_as_at_least_so_much(kernel):
    kernel.ok("naps = (seconds for seconds in [0.04])")
    reply = kernel.ok(versus("out = [time.sleep(each) for each in naps]", "out = [None for _ in naps]", ""))
    (comparison,) = reply.report.evidence.checks[0].comparisons
    assert (
        comparison.verdict == "faster"
        and comparison.from_range
        and "b is at least" in reply.card["text/plain"]
    )


def test_repeat_reruns_in_the_kernel_as_it_is_told(kernel):
    reply = kernel.ok(versus("stranger.add(0)", "stranger.add(0)", f"{QUICK} --repeat"))
    assert reply.measurement.reruns_in == "kernel" and len(reply.measurement.variants) == 2


def test_work_on_another_thread_is_not_timed_in_a_copy(kernel):
    kernel.ok("stranger.start()")
    reply = kernel.ok("%%perfcheck\nout = stranger.on_worker(2_000_000)")
    assert "used other threads" in reply.measurement.ran_once[0]


def test_the_first_use_of_a_large_temporary_array_is_not_taken_for_waking_threads(new_kernel):
    new_kernel.ok("x = np.ones(500_000); tickets = (n for n in range(9))")
    reply = new_kernel.ok(versus(*["next(tickets); out = (x * x + 1).sum()"] * 2, "--max-time 1s"))
    assert (reply.ran_once, reply.measurement.reruns_in) == ("", "fresh copies")


def test_an_earlier_variant_that_hangs_in_its_copy_is_left_out(kernel):
    kernel.ok("stranger.start()")
    reply = kernel.ok(versus("out = stranger.on_worker(10)", "out = stranger.double(5)"))
    assert [variant.name for variant in reply.measurement.variants] == ["b"]
    assert kernel.value("out") == 10 and children(kernel) == []


def test_each_variant_still_writes_its_file_once(kernel, tmp_path):
    write = "with open('log', 'a') as f: f.write(str(stranger.add(1)))"
    reply = kernel.ok(versus(write, write))
    assert (tmp_path / "log").read_text() == "11" and kernel.value("stranger.count") == 1
    assert reply.measurement.ran_once and len(reply.measurement.variants) == 2


def test_a_rerun_that_would_write_is_stopped_by_its_confinement(kernel, tmp_path):
    kernel.ok("pid = os.getpid()")
    reply = kernel.ok("%%perfcheck\nif not stranger.is_parent(pid): open('log', 'w')\nout = 1")
    assert reply.measurement.ran_once and not (tmp_path / "log").exists()


def test_an_awaiting_cell_is_rerun_in_a_copy(kernel):
    reply = kernel.ok(versus(*["await asyncio.sleep(0); out = stranger.add(1)"] * 2))
    assert reply.measurement.reruns_in and kernel.value("stranger.count") == 1


def test_vs_reruns_the_earlier_cell_and_its_set_up_in_a_copy(kernel):
    kernel.ok("%%perfcheck old --once\nn = stranger.double(2)\n# variant: v\nout = stranger.double(n)")
    reply = kernel.ok(f"%%perfcheck new --vs old {QUICK}\nout = stranger.add(8)")
    assert reply.report.comparisons.loc["new", "outputs"] == "equal" and reply.measurement.reruns_in
    assert kernel.value("stranger.count") == 8


def test_a_table_reads_its_columns_where_each_case_ran(kernel):
    kernel.ok("""
        import perfnb
        cases = {"one": lambda: stranger.add(1), "two": lambda: stranger.add(2)}
        table = perfnb.bench(cases, columns={"total": lambda result: result}, max_time=0.5).cases
        """)
    assert kernel.value("table['total'].tolist(), stranger.count") == ([1, 2], 2)


def test_a_flamegraph_comes_from_a_copy(kernel):
    reply = kernel.ok("%%perfcheck --flamegraph\nout = sum(stranger.double(i) for i in range(20_000))")
    assert reply.measurement.reruns_in == "copy" and reply.report.stacks["samples"].sum() > 0


def is_asleep(process, kernel):
    """Whether it is a copy that sleeps. The tracer's helper is a child too, with a command of its own."""
    with suppress(OSError, psutil.Error):
        is_copy = process.cmdline() == kernel.cmdline()
        return is_copy and "nanosleep" in Path(f"/proc/{process.pid}/wchan").read_text()


def test_an_interrupt_ends_the_copies(kernel, tmp_path):
    kernel.ok("pid = os.getpid()")
    before = kernel.value("pid")
    request = kernel.send(
        "%%perfcheck\nout = stranger.add(1) if stranger.is_parent(pid) else time.sleep(600)"
    )
    deadline, parent = time.monotonic() + 60, psutil.Process(before)
    while not any(is_asleep(each, parent) for each in parent.children(True)) and time.monotonic() < deadline:
        time.sleep(0.02)
    os.kill(before, 2)
    assert kernel.wait(request).status == "error"
    assert kernel.value("stranger.count") == 1 and children(kernel) == []


def test_a_search_over_an_unknown_library_leaves_one_run_of_its_winner(kernel):
    reply = kernel.ok("%%perftune n=[1, 2] --no-cache\nout = stranger.add(n) * 0")
    assert kernel.value("stranger.count") == reply.report.best["n"]


def test_a_search_whose_answer_follows_the_librarys_state_has_no_winner(kernel):
    reply = kernel.ok("%%perftune n=[1, 2] --no-cache\nout = stranger.add(n)")
    assert reply.report.best is None and kernel.value("stranger.count") == 1


def test_a_search_keeps_a_library_that_its_code_does_not_name_from_the_kernel(kernel):
    kernel.ok("pd.Series.bump = lambda self, add=stranger.add: add(1); s = pd.Series([1])")
    reply = kernel.run("%%perftune n=[1, 2] --no-cache\ns.bump()\nout = n * 0")
    kernel.ok("del pd.Series.bump")
    assert reply.report.best and kernel.value("stranger.count") == 1


def test_a_search_without_a_copy_refuses_an_unknown_library(kernel):
    kernel.ok("os.environ['PERFNB_FORK'] = '0'")
    reply = kernel.ok("%%perftune n=[1, 2] --no-cache\nout = stranger.add(n) * 0")
    assert reply.report.best is None and kernel.value("stranger.count") == 1
    assert "PERFNB_FORK" in reply.measurement.tuning.doubt


@pytest.mark.parametrize("reached_by", [1, 2])
def test_a_search_without_a_copy_stops_a_library_that_its_code_does_not_name(kernel, reached_by):
    kernel.ok("os.environ['PERFNB_FORK'] = '0'")
    kernel.ok("pd.Series.bump = lambda self, add=stranger.add: add(1); s = pd.Series([1])")
    call = "s.bump()"
    reply = kernel.run(f"%%perftune n=[1, 2] --no-cache\nif n == {reached_by}: {call}\nout = 0")
    kernel.ok("del pd.Series.bump")
    assert kernel.value("stranger.count") == (1 if reached_by == 1 else 0)
    assert "stranger" in repr(reply.report)


def test_comparing_leaves_a_mapping_that_reading_changes(kernel):
    kernel.ok("""
        import collections
        class Counted(collections.UserDict):
            reads = 0
            def __getitem__(self, key): self.reads += 1; return self.data[key]
        table = Counted(a=1)
        """)
    reply = kernel.ok(versus("table['b'] = table['a']", "table['b'] = 1 * table['a']", "--once"))
    assert reply.measurement.variants[1].outputs.state == "equal" and kernel.value("table.reads") == 1


def test_an_earlier_variant_keeps_only_the_settings_that_its_imports_made(kernel, tmp_path):
    (tmp_path / "styling.py").write_text("import os; os.environ['STYLED'] = 'yes'")
    kernel.ok("rows = pd.get_option('display.max_rows')")
    kernel.ok(versus("import styling; pd.set_option('display.max_rows', 3)", "import styling"))
    assert kernel.value("pd.get_option('display.max_rows') - rows, os.environ.pop('STYLED')") == (0, "yes")


def test_a_copy_that_polls_for_a_thread_is_given_up(kernel):
    kernel.ok("from perfnb.forking import watchdog; watchdog._POLLING_SECONDS = 0.5; stranger.start()")
    polling = "stranger.jobs.put((1, done := threading.Event()))\nwhile not done.wait(0.05): pass"
    reply = kernel.ok(versus(polling, "out = 1"))
    kernel.ok("watchdog._POLLING_SECONDS = 10.0")
    assert "waiting for threads" in reply.measurement.unmeasured["baseline"]
