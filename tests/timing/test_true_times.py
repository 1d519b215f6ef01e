"""A time includes all the work, and says so when reruns do other work than the real run did."""

import shutil
import subprocess

import pytest

from perfnb.render.wording import headline

large = pytest.mark.large_library
SLOW = "time.sleep(0.2)"


def compare(kernel, old, new, flags=""):
    return kernel.ok(f"%%perfcheck {flags}\n# variant: a\n{old}\n# variant: b\n{new}")


def check_of(reply):
    return reply.report.evidence.checks[0]


def findings(reply):
    return {each.rule: each for each in check_of(reply).findings}


def install(kernel, tmp_path, name, source):
    """A package in a folder that counts as installed, so that it is an unknown library."""
    (folder := tmp_path / "site-packages").mkdir(exist_ok=True)
    (folder / f"{name}.py").write_text(source)
    kernel.ok(f"sys.path.append({str(folder)!r})")


# Work that perfnb cannot wait for.

WORKER = """
import queue
jobs = queue.{kind}()
def serve():
    while job := jobs.get():
        job()
server = threading.Thread(target=serve, daemon=True); server.start()
"""
STOP = "jobs.put(None); server.join()"
POOL = "from concurrent.futures import *; pool = {}PoolExecutor(1); pool.submit(int).result()"
LEFT_RUNNING = {
    "a future": (POOL.format("Thread"), "pool.submit(time.sleep, 0.3);", "pool.shutdown()"),
    "a lazy map": (POOL.format("Thread"), "out = pool.map(time.sleep, [0.1] * 3)", "pool.shutdown()"),
    "a process pool": (POOL.format("Process"), "pool.submit(time.sleep, 0.3);", "pool.shutdown()"),
    "apply_async": (
        "from multiprocessing.pool import ThreadPool; pool = ThreadPool(1)",
        "pool.apply_async(time.sleep, [0.3]);",
        "pool.close(); pool.join()",
    ),
    "a new thread": ("", "t = threading.Timer(0.3, int); t.start()", "t.join()"),
    "a queue": (WORKER.format(kind="Queue"), "jobs.put(lambda: time.sleep(1))", STOP),
    "a simple queue": (
        WORKER.format(kind="SimpleQueue"),
        "jobs.put(lambda: time.sleep(1))",
        STOP,
    ),
    "a program": ("import subprocess", "p = subprocess.Popen(['sleep', '9'])", "p.kill(); p.wait()"),
    "a task": ("", "t = asyncio.ensure_future(asyncio.sleep(9))", "t.cancel()"),
}


@pytest.mark.parametrize("kind", LEFT_RUNNING)
def test_work_that_is_left_running_makes_the_time_unmeasured(kernel, kind):
    setup, cell, cleanup = LEFT_RUNNING[kind]
    kernel.ok(setup)
    reply = kernel.ok(f"%%perfcheck --repeat --budget time<9min\n{cell}")
    kernel.ok(cleanup)
    assert check_of(reply).status == "unmeasured"
    assert headline(check_of(reply)).endswith("its time is not measured")
    assert "time" not in next(iter(check_of(reply).figures.values()))
    assert "wait for it" in reply.card["text/plain"] and not reply.measurement.samples.runs


def test_handing_work_to_a_pool_is_no_faster_than_doing_it(kernel):
    kernel.ok(POOL.format("Thread"))
    reply = compare(kernel, SLOW, "pool.submit(time.sleep, 0.2);", "--expect faster --no-compare")
    assert findings(reply)["expect faster"].status == "unmeasured"
    assert kernel.value("pool._work_queue.qsize()") == 0
    kernel.ok("pool.shutdown()")


def test_a_rerun_that_leaves_work_is_the_last_and_is_waited_for(kernel):
    kernel.ok(POOL.format("Thread"))
    kernel.ok("import functools\n@functools.cache\ndef once(): return 1")
    cell = "if once.cache_info().misses: pool.submit(time.sleep, 0.3); pool.submit(int)\nonce();"
    reply = kernel.ok(f"%%perfcheck --repeat\n{cell}")
    assert "wait for it" in reply.ran_once
    assert kernel.value("pool._work_queue.qsize()") == 0
    kernel.ok("pool.shutdown()")


@pytest.mark.parametrize(
    ("setup", "cell", "cleanup"),
    [
        (POOL.format("Thread"), "list(pool.map(abs, range(9)))", "pool.shutdown()"),
        (WORKER.format(kind="Queue"), "e = threading.Event(); jobs.put(e.set); e.wait()", STOP),
        ("", "t = threading.Thread(target=int); t.start(); t.join()", ""),
    ],
)
def test_work_that_is_waited_for_keeps_its_time(kernel, setup, cell, cleanup):
    kernel.ok(setup)
    reply = kernel.ok(f"%%perfcheck --budget time<9min\n{cell}")
    kernel.ok(cleanup)
    assert findings(reply)["budget time<9min"].status == "pass"


def test_a_sweep_gives_no_time_for_work_that_is_left_running(kernel):
    kernel.ok(POOL.format("Thread"))
    kernel.ok("import perfnb; r = perfnb.sweep({'a': lambda n: pool.submit(time.sleep, 0.2)}, [1, 2]); r")
    assert kernel.value("bool(r.sweep.time.isna().all())")
    kernel.ok("pool.shutdown()")


def test_an_unknown_library_s_native_thread_makes_the_time_unmeasured(kernel, tmp_path):
    source = """
import ctypes
libc, lock, thread = ctypes.CDLL(None), ctypes.c_int(), ctypes.c_ulong()
def start():
    libc.pthread_spin_init(ctypes.byref(lock), 0); libc.pthread_spin_lock(ctypes.byref(lock))
    libc.pthread_create(ctypes.byref(thread), None, libc.pthread_spin_lock, ctypes.byref(lock))
def finish():
    libc.pthread_spin_unlock(ctypes.byref(lock)); libc.pthread_join(thread, None)
"""
    install(kernel, tmp_path, "in_background", source)
    kernel.ok("import in_background")
    reply = kernel.ok("%%perfcheck --budget time<9min\nin_background.start()")
    kernel.ok("in_background.finish()")
    assert "left a thread running" in reply.measurement.unmeasured["time"]


BRIEF_WORK = """
#include <pthread.h>
#include <semaphore.h>
#include <time.h>
static sem_t wanted, done;
static long work_ns;
static void *work(void *stays) {
    do {
        struct timespec began, now;
        sem_wait(&wanted);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &began);
        do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
        while ((now.tv_sec - began.tv_sec) * 1e9 + now.tv_nsec - began.tv_nsec < work_ns);
        sem_post(&done);
    } while (stays);
    return 0;
}
void start(long stays) { pthread_t thread; pthread_create(&thread, 0, work, (void *)stays); }
void submit(long ms) { work_ns = ms * 1000000; sem_post(&wanted); }
void finish(void) { sem_wait(&done); }
"""


@pytest.mark.parametrize("flags", ["", "--once"])
@pytest.mark.parametrize(
    ("name", "setup", "cell", "is_measured"),
    [
        ("brief", "", "lib.start(0); lib.submit(100)", False),
        ("brief", "lib.start(1)", "lib.submit(100)", False),
        ("brief", "lib.start(1)", "lib.submit(100); lib.finish()", True),
        ("brief", "", "lib.start(0); lib.submit(100); lib.finish()", True),
        ("libgomp", "lib.start(1)", "lib.submit(30)", True),  # the same code passes for spinning there
        ("brief", "m = np.ones((400, 400))", "lib.submit; m @ m;", True),
    ],
)
def test_native_work_that_outlives_the_cell_briefly_is_told_from_spinning(
    kernel, tmp_path, name, setup, cell, is_measured, flags
):
    if not shutil.which("gcc"):
        pytest.skip("gcc is not installed")
    path = tmp_path / f"{name}.so"
    subprocess.run(
        ["gcc", "-shared", "-fPIC", "-pthread", "-xc", "-", "-o", path],
        input=BRIEF_WORK,
        text=True,
        check=True,
    )
    kernel.ok(f"import ctypes; lib = ctypes.CDLL({str(path)!r})\n{setup}")
    reply = kernel.ok(f"%%perfcheck {flags} --max-time 0.1s\n{cell}")
    assert ("left a thread running" not in reply.measurement.unmeasured.get("time", "")) is is_measured


@large
def test_a_jax_product_is_no_faster_than_itself(kernel, library):
    library("jax")
    kernel.ok("import jax.numpy as jnp; A = jnp.ones((400, 400))")
    reply = compare(kernel, "(A @ A @ A).block_until_ready()", "A @ A @ A")
    assert 1 / 4 < check_of(reply).comparisons[0].ratio < 4
    assert findings(reply).keys().isdisjoint({"warm_cache", "compiles_every_run"})


@large
def test_a_dropped_copy_to_a_jax_device_is_waited_for(kernel, library):
    library("jax")
    kernel.ok("import jax; jax.devices(); a = np.ones(4_000_001, 'f4')[1:]")
    reply = compare(kernel, "jax.device_put(a).block_until_ready();", "jax.device_put(a);", "--no-compare")
    assert check_of(reply).comparisons[0].ratio > 1 / 5


# Caches.


def test_reruns_that_hit_an_index_s_table_are_told_so(kernel):
    kernel.ok("vals = np.random.default_rng(0).permutation(1_000_000); ix = pd.Index(vals)")
    kernel.ok("repr(ix), ix.dtype, ix.hasnans, ix.inferred_type")  # which fill other parts of its cache
    reply = compare(kernel, "pd.Index(vals).is_unique", "ix.is_unique")
    old, new = reply.measurement.variants
    assert old.warm_cache is None and new.warm_cache.names == ("ix",)
    assert "reruns hit a cache in `ix`: the real run took" in reply.card["text/plain"]
    assert check_of(reply).status != "pass" and "with a warm cache" in headline(check_of(reply))


CACHES = {
    "function": (f"import functools\n@functools.cache\ndef f(): {SLOW}; return 1", "f()"),
    "property": (
        f"import functools\nclass C:\n @functools.cached_property\n def x(self): {SLOW}; return 1\nc = C()",
        "c.x",
    ),
}


@pytest.mark.parametrize("kind", CACHES)
def test_nothing_passes_on_a_warm_cache_alone(kernel, kind):
    setup, cell = CACHES[kind]
    kernel.ok(setup)
    flags = "--expect faster --budget time<20ms --budget cpu<9min"
    found = findings(compare(kernel, "time.sleep(0.002); 1", cell, flags))
    assert {rule: each.status for rule, each in found.items() if rule != "mostly_waiting"} == {
        "expect faster": "inconclusive",
        "budget time<20ms": "inconclusive",
        "budget cpu<9min": "pass",
        "warm_cache": "warn",
    }


def test_a_rewrite_does_not_fail_against_a_warm_cache_alone(kernel):
    kernel.ok(CACHES["function"][0])
    reply = compare(kernel, "f()", "time.sleep(0.001); 1", "--expect faster")
    assert findings(reply)["expect faster"].status == "inconclusive"


@pytest.mark.parametrize("cell", ["f()", "ix.is_unique"])
def test_a_cache_that_the_set_up_fills_is_meant_to_be_warm(kernel, cell):
    kernel.ok(CACHES["function"][0] + "\nix = pd.Index(np.random.permutation(10_000))")
    reply = kernel.ok(f"%%perfcheck --budget time<9min\n{cell}\n# variant: a\n{cell}")
    assert check_of(reply).status == "pass"


def test_an_unknown_library_s_cache_is_noticed(kernel, tmp_path):
    source = "import time\n_known = {}\ndef f():\n if not _known: time.sleep(0.6); _known[1] = 1\n return 1"
    install(kernel, tmp_path, "memoising", source)
    kernel.ok("import memoising")
    assert "warm_cache" in findings(kernel.ok("%%perfcheck\nmemoising.f()"))


def test_a_first_import_is_no_cache(kernel, tmp_path):
    install(kernel, tmp_path, "slow_to_import", "import time\ntime.sleep(0.6)\nx = 1")
    reply = kernel.ok("%%perfcheck --max-time 0.5s\nimport slow_to_import\nslow_to_import.x")
    assert reply.measurement.samples.runs and "warm_cache" not in findings(reply)


@pytest.mark.parametrize(
    "cell", ["df['x'].sum()", "df.groupby('k').x.sum()", "old = len(df)", "for i in range(300): os.stat('.')"]
)
def test_a_slow_real_run_alone_shows_no_cache(kernel, cell):
    kernel.ok("df = pd.DataFrame({'k': [1, 2] * 50, 'x': 1.0}); old = [[] for _ in range(200_000)]")
    reply = kernel.ok(f"%%perfcheck\n{cell}")
    assert reply.measurement.samples.runs and "warm_cache" not in findings(reply)


@large
def test_sympy_s_cache_wins_no_claim(kernel, library):
    library("sympy")
    kernel.ok("from sympy import Poly, expand, symbols; x, y = symbols('x y')")
    old, new = "(Poly(x + y + 1) ** 30).as_expr()", "expand((x + y + 1) ** 30)"
    found = findings(reply := compare(kernel, old, new, "--expect faster"))
    assert reply.measurement.reruns_in == "copy", reply.card["text/plain"]
    assert found["warm_cache"].variant == "b" and found["expect faster"].status != "pass"


# Compiling.

COMPILERS = {
    "numba": ("import numba; a = np.ones(9)", "numba.njit"),
    "jax": ("import jax; a = jax.numpy.ones(9)", "jax.jit"),
    "torch": ("import torch; a = torch.ones(9)", "torch.compile(backend='eager')"),
}


@large
@pytest.mark.parametrize("package", COMPILERS)
def test_a_variant_that_compiles_in_every_run_is_told_so(kernel, library, package):
    library(package)
    setup, decorator = COMPILERS[package]
    kernel.ok(setup)
    reply = compare(kernel, "a + 1", f"@{decorator}\ndef f(a): return a + 1\nf(a)")
    finding = findings(reply)["compiles_every_run"]
    assert finding.variant == "b" and f"every run compiles: {package} takes" in finding.message


@large
@pytest.mark.parametrize("package", COMPILERS)
def test_compiling_once_is_neither_a_cache_nor_the_cost_of_a_round(kernel, library, package):
    library(package)
    setup, decorator = COMPILERS[package]
    kernel.ok(f"{setup}\n@{decorator}\ndef f(a): return {' + '.join(f'a * {n}' for n in range(20))}")
    reply = kernel.ok("%%perfcheck\nf(a)")
    (variant,) = reply.measurement.variants
    assert variant.first.compiling.package == package and reply.measurement.samples.runs
    assert variant.warm_cache is None and variant.compiling is None


@large
def test_a_slow_compilation_leaves_time_for_reruns(kernel, library):
    library("jax")
    kernel.ok("import jax; a = jax.numpy.ones(9)\n@jax.jit\ndef f(a): time.sleep(2.2); return a + 1")
    assert kernel.ok("%%perfcheck\nf(a)").measurement.samples.runs


# Syscalls and plots.


def test_the_times_of_syscalls_fit_in_the_run(kernel, tracing, tmp_path):
    (tmp_path / "data").write_bytes(bytes(254))
    reply = kernel.ok("%%perfcheck\nwith open('data', 'rb', 0) as f:\n    while f.read(1): pass")
    (variant,), (figures,) = reply.measurement.variants, check_of(reply).figures.values()
    assert variant.syscalls.by_name()["read"] == 255
    for trace, metric in ((variant.syscalls, "time"), (variant.first_syscalls, "first.time")):
        assert sum(row.seconds or 0 for row in trace.rows) <= figures[metric].value


@pytest.mark.parametrize(("end", "status"), [("", "inconclusive"), ("plt.show()", "pass")])
def test_a_plot_that_is_drawn_after_the_cell_is_said_not_to_count(kernel, end, status):
    kernel.ok("import matplotlib.pyplot as plt")
    reply = kernel.ok(f"%%perfcheck --once --trace none --budget time<9min\nplt.plot([1, 2]); {end}")
    assert findings(reply)["budget time<9min"].status == status
    assert ("drawn after the cell ends" in reply.card["text/plain"]) == (not end)
