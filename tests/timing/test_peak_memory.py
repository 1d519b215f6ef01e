"""What `memory` sees in a real kernel, and when it is only a lower bound."""

import subprocess
import sys
import textwrap

import pytest
from kernel_driver import Kernel

import perfnb

large = pytest.mark.large_library
QUICK = "%%perfcheck --margin 90%"

# A library that keeps its block from one call to the next.
POOL = """
#include <stdlib.h>
#include <string.h>
static char *spare;
int pooled(size_t size) { return *(char *)memset(spare = spare ? spare : malloc(size), 1, size); }
"""


def memory_of(reply, variant=-1):
    return reply.measurement.variants[variant].memory


def assert_exact(reply, size):
    memory = memory_of(reply)
    assert (memory.bytes, memory.lower_bound) == (pytest.approx(size, rel=0.2), False), memory


def findings(reply):
    return {each.rule: each for each in reply.report.evidence.checks[0].findings}


@large
def test_pandas_strings_in_arrow_fail_a_budget(library, kernel):
    library("pyarrow")
    kernel.ok("s = pd.Series(['some text, 18 long'] * 2_000_000); s.str.upper();")
    reply = kernel.run(f"{QUICK} --budget memory<5MB\nu = s.str.upper()")
    assert reply.report.status == "fail"
    memory, size = memory_of(reply), kernel.value("int(u.nbytes)")
    assert not memory.lower_bound and size <= memory.bytes < 1.5 * size  # Arrow leaves room for text to grow


ARROW = "import pyarrow as pa, pyarrow.compute as pc"
MAKES_20_MB = {
    "polars": ("import polars as pl; s = pl.Series(np.arange(2_500_000))", "s + 1"),
    "pyarrow": (f"{ARROW}; s = pa.array(np.arange(2_500_000))", "pc.add(s, 1)"),
    "pyarrow.acero": (f"{ARROW}; t = pa.table(dict(a=np.arange(2_500_000)))", "t.filter(pc.field('a') >= 0)"),
    "torch": ("import torch; s = torch.ones(5_000_000)", "s + 1"),
    "jax": ("import jax.numpy as jnp; s = jnp.ones(5_000_000)", "s + 1"),
    # An empty database takes about 4 MB.
    "duckdb": (
        "import duckdb",
        "duckdb.connect(':memory:').execute('create table t as from range(2000000)')",
    ),
}


@large
@pytest.mark.parametrize("ending", ["", "del out"], ids=["kept", "temporary"])
@pytest.mark.parametrize("package", MAKES_20_MB)
def test_a_warm_allocator_hides_nothing(library, kernel, package, ending):
    library(package)
    before, makes = MAKES_20_MB[package]
    kernel.ok(f"{before}\nfor _ in range(3): out = {makes}\ndel out")
    assert_exact(kernel.ok(f"{QUICK}\nout = {makes}\n{ending}"), 20e6)
    kernel.ok("out = None")
    once = memory_of(kernel.ok(f"{QUICK} --once\nout = {makes}\n{ending}"))
    assert once.lower_bound and 10e6 < once.bytes < 35e6


@large
@pytest.mark.parametrize(
    ("cell", "size"),
    [
        ("out = pc.add(a, 1), n + 1", 40e6),
        ("out = pc.add(a, 1), s + 1", 40e6),
        ("out = s + 1, n + 1", 40e6),
        ("len(pc.add(a, 1)) + len(pc.add(a, 2))", 20e6),
    ],
)
def test_allocators_add_up_only_while_both_hold_memory(library, kernel, cell, size):
    library("pyarrow"), library("polars")
    kernel.ok(f"{ARROW}, polars as pl; n = np.arange(2_500_000); a, s = pa.array(n), pl.Series(n)")
    assert_exact(kernel.ok(f"{QUICK}\n{cell}"), size)


@large
def test_arrow_is_seen_in_copies_and_left_as_it_was(library):
    library("pyarrow")
    with Kernel() as kernel:  # one that can still be forked
        kernel.ok(f"{ARROW}; a = pa.array(np.arange(2_500_000)); ticks = (i for i in range(10**9))")
        kernel.ok("pool = pa.default_memory_pool(); pa.allocate_buffer(10**8); peak = pool.max_memory()")
        for line, place in (("", "kernel"), ("next(ticks)", "fresh copies")):
            reply = kernel.ok(f"{QUICK}\n{line}\nout = pc.add(a, 1)")
            assert reply.measurement.reruns_in == place
            assert_exact(reply, 20e6)
        assert kernel.value("pool.max_memory() == peak, out[-1].as_py()") == (True, 2_500_000)


@large
def test_a_small_tensor_is_no_saving_over_an_array(library, kernel):
    library("torch")
    kernel.ok("import torch; a, t = np.ones(10_000), torch.ones(12_000, dtype=torch.float64)")
    reply = kernel.run(f"{QUICK} --no-compare --expect less-memory\n# variant: a\na + 1\n# variant: t\nt + 1")
    assert findings(reply)["expect less-memory"].status == "fail"


@large
def test_a_build_whose_allocator_cannot_be_emptied_gives_a_bound(library, monkeypatch):
    series = library("polars").Series(range(1000))
    monkeypatch.setattr("perfnb.adapters.polars.purge", lambda *_: False)
    variants = {"polars": lambda: series.sum(), "python": lambda: sum(range(1000))}
    of_polars, of_python = perfnb.compare(variants, margin="90%").evidence.checks[0].measurement.variants
    assert "polars" in of_polars.memory.gap and not of_python.memory.lower_bound


TASK = "def task(size):\n    block = np.ones(size // 8); time.sleep(0.2); return block.size\n"


def test_a_warm_pools_workers_count(library):
    library("joblib")
    cell = "sizes = parallel(joblib.delayed(task)(104_000_000) for _ in range(2))"
    with Kernel() as kernel:  # joblib's helpers last as long as it does
        kernel.ok(f"import joblib\n{TASK}parallel = joblib.Parallel(n_jobs=2)\n{cell}")
        reply = kernel.run(f"{QUICK} --budget memory<50MB\n{cell}")
        assert reply.report.status == "fail"
        assert memory_of(reply).lower_bound and 100e6 < memory_of(reply).bytes < 250e6
        reply = kernel.ok(f"{QUICK} --repeat --trace memory --budget memory<1GB\n{cell}")
        assert reply.report.status == "inconclusive" and "other processes" in memory_of(reply).gap
        assert 100e6 < memory_of(reply).bytes < 250e6
        kernel.ok("joblib.externals.loky.get_reusable_executor().shutdown()")


def test_workers_that_the_cell_starts_and_ends_count(kernel):
    kernel.ok(f"import multiprocessing\n{TASK}")
    cell = "with multiprocessing.get_context('fork').Pool(1) as pool:\n    pool.apply(task, [100_000_000])"
    memory = memory_of(kernel.ok(f"{QUICK}\n{cell}"))
    assert memory.lower_bound and 50e6 < memory.bytes < 130e6


def test_what_a_thread_takes_from_its_own_heap_is_seen(kernel):
    """glibc keeps the end of that heap resident. NumPy's sort takes its buffer from plain malloc."""
    kernel.ok("""
        from concurrent.futures import ThreadPoolExecutor
        pool, a = ThreadPoolExecutor(1), np.random.default_rng(0).random(1_000_000)
        def work(): a.copy().sort(kind="stable")
        for _ in range(3): pool.submit(work).result()
    """)
    assert_exact(kernel.ok(f"{QUICK}\npool.submit(work).result()"), 12e6)
    kernel.ok("pool.shutdown()")


def test_a_map_counts_beside_a_larger_array(kernel):
    cell = "a = np.ones(2_500_000)\nwith mmap.mmap(-1, 15_000_000) as m: m[::4096] = bytes(3663)"
    kernel.ok("import mmap")
    assert_exact(kernel.ok(f"{QUICK}\n{cell}"), 35e6)


def test_a_mapped_file_is_not_allocated_memory(kernel):
    kernel.ok("np.save('a.npy', np.ones(2_500_000)); a = np.load('a.npy', mmap_mode='r')")
    assert memory_of(kernel.ok(f"{QUICK} --once\na.sum()")).bytes < 5e6


@pytest.fixture
def libraries(kernel, tmp_path, program):
    """Installed packages with no adapter: one that is native, one that calls it, and one in pure Python."""
    (folder := tmp_path / "site-packages").mkdir()
    command = [program("gcc"), "-shared", "-fPIC", "-xc", "-", "-o", folder / "libpool.so"]
    subprocess.run(command, input=POOL, text=True, check=True)
    (folder / "pooling.py").write_text(
        f"import ctypes\n_lib = ctypes.CDLL({str(folder / 'libpool.so')!r})\n"
        "def work(size): return _lib.pooled(ctypes.c_size_t(size))"
    )
    (folder / "calling.py").write_text("def work(size):\n    import pooling\n    return pooling.work(size)")
    (folder / "plain.py").write_text("def work(size): return (b'\\1' * size)[0]")
    kernel.ok(f"sys.path.append({str(folder)!r}); import pooling, calling, plain; pooling.work(20_000_000)")
    yield
    kernel.ok("sys.path.pop(); [sys.modules.pop(name) for name in ('pooling', 'calling', 'plain')]")


@pytest.mark.parametrize("flags", ["", "--repeat"])
@pytest.mark.parametrize("package", ["pooling", "calling"])
def test_a_native_library_with_no_adapter_gives_a_bound(kernel, libraries, package, flags):
    reply = kernel.ok(f"{QUICK} {flags} --budget memory<5MB\n{package}.work(20_000_000)")
    assert not reply.ran_once and reply.report.status == "inconclusive"
    assert "pooling" in memory_of(reply).gap
    assert memory_of(reply).gap in findings(reply)["budget memory<5MB"].message


def test_a_bound_shows_as_one_everywhere(kernel, libraries, tmp_path):
    reply = kernel.ok(
        f"{QUICK}\n# variant: plain\nplain.work(20_000_000)\n# variant: b\npooling.work(20_000_000)"
    )
    report = reply.report
    assert (memory_of(reply, 0).bytes, memory_of(reply, 0).lower_bound) == (pytest.approx(20e6, 0.2), False)
    assert report.metrics["memory_is_bound"].tolist() == [0, 1]
    report.save(tmp_path / "r.md")
    for text in (reply.card["text/plain"], reply.card["text/html"], (tmp_path / "r.md").read_text()):
        assert "≥" in text and "lower bound" in text


def test_a_bound_fails_a_claim_and_passes_none(kernel, libraries):
    def status(old, new):
        cell = f"{QUICK} --expect less-memory\n# variant: a\n{old}\n# variant: b\n{new}"
        return findings(kernel.run(cell))["expect less-memory"].status

    assert status("plain.work(20_000_000)", "pooling.work(20_000_000)") == "unmeasured"
    assert status("plain.work(1000)", "plain.work(20_000_000) * pooling.work(1)") == "fail"


@pytest.mark.parametrize(
    "lack",
    [
        "perfnb.collect.memory.reset_file = lambda: pathlib.Path('no/proc')",
        "perfnb.timing.peak_memory.is_glibc = perfnb.collect.malloc.counter.is_glibc = lambda: False",
        "perfnb.collect.malloc.counter._load = lambda: None",
    ],
    ids=["no proc", "another malloc", "no compiler"],
)
def test_where_native_memory_cannot_be_seen_only_pure_python_is_exact(lack):
    code = f"""
        import pathlib, numpy as np, perfnb, perfnb.timing.peak_memory
        from concurrent.futures import ThreadPoolExecutor
        {lack}
        pool = ThreadPoolExecutor(1)
        def memory(work):
            report = perfnb.check(lambda: len(pool.submit(work).result()), trace="memory", margin="90%")
            return report.evidence.checks[0].measurement.variants[0].memory
        python, native = memory(lambda: b"x" * 20_000_000), memory(lambda: np.ones(2_500_000))
        assert not python.lower_bound and 20e6 < python.bytes < 24e6, python
        assert native.lower_bound and "numpy" in native.gap and 20e6 < native.bytes < 24e6, native
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(code)], check=True)
