"""Memory by line, from the meter alone."""

import os
import random
import subprocess
import sys
import textwrap
import tracemalloc
from importlib.machinery import ExtensionFileLoader, SourceFileLoader

import pytest

from perfnb.collect.lines import memory
from perfnb.collect.lines.memory import MemoryMeter
from perfnb.collect.lines.tally import Tally
from perfnb.sandbox.origin import looks_like_users

MB = 1_000_000
SETUP = "import dataclasses, itertools, mmap, numpy as np"
IMPORTING = """from perfnb.collect.lines import memory, tally
meter, found = memory.MemoryMeter(lambda module: module.get("__name__") == "__main__"), tally.Tally()
meter.start()
{}
{}
meter.stop(found)
print(*(held.peak_bytes for place, held in found.memory.items() if place.line == 5))
"""


def metered(source, before="", file="cell.py"):
    """The tally, and by line the peak and what is left, in MB."""
    namespace, tally, code = {}, Tally(), compile(textwrap.dedent(source).strip(), file, "exec")
    exec(f"{SETUP}\n{textwrap.dedent(before)}", namespace)
    meter = MemoryMeter(looks_like_users, namespaces=[namespace], roots=[metered.__code__])
    meter.start()
    try:
        exec(code, namespace)
    finally:
        meter.stop(tally)
    lines = {}
    for place, held in tally.memory.items():
        key = place.line if place.file == file else (os.path.basename(place.file), place.line)
        lines[key] = tuple(old + new / MB for old, new in zip(lines.get(key, (0, 0)), held[:2], strict=True))
    return tally, lines


def near(peak, left):
    return pytest.approx((peak, left), abs=0.2 * peak)


def test_lines_that_hold_the_gil_each_get_their_own_blocks():
    _, lines = metered("""
        size = 10_000_000
        kept = b"x" * size
        length = len(b"y" * (2 * size))
        small = [1, 2, 3]
        array = np.ones(4_000_000)
    """)
    assert lines == {2: near(10, 10), 3: near(20, 0), 5: near(32, 32)}


def test_small_objects_count_although_they_reuse_old_arenas():
    before = "survivors = [each + 0.5 for each in range(2_000_000)][::5000]"
    assert metered("out = [each + 0.5 for each in itertools.repeat(1, 750_000)]", before)[1] == {
        1: near(24, 24)
    }


def test_small_blocks_add_up_and_their_temporaries_do_not():
    lines = metered("""
        out = []
        for _ in range(10_000):
            scratch = np.ones(1000)
            out.append(np.zeros(500))
    """)[1]
    assert lines == {4: near(41, 41)}


def test_what_a_later_line_frees_is_not_left():
    assert metered("for _ in range(5):\n  a = np.ones(2_000_000)\n  del a")[1] == {2: near(16, 0)}


def test_a_block_that_grows_counts_only_for_its_growth():
    lines = metered(
        """
        old.append(0)
        new = [0] * 5_000_000
        new.append(0)
        del new[1_000_000:2_000_000], new[500_000:]
        """,
        before="old = [0] * 5_000_000",
    )[1]
    assert lines[1] == near(5, 5) and lines[2] == near(40, 4) and lines[3] == near(5, 0.5)


def test_the_innermost_of_the_users_lines_pays_for_libraries_and_generated_code():
    lines = metered("""
        @dataclasses.dataclass
        class Box:
            room: bytes = dataclasses.field(default_factory=bytearray(20_000_000).upper)
        def make():
            return Box()
        box = make()
    """)[1]
    assert lines == {3: near(20, 20), 5: near(20, 20)}


def test_threads_count_for_their_own_line_or_for_the_one_that_waits():
    lines = metered("""
        from concurrent.futures import ThreadPoolExecutor
        def own():
            return np.ones(2_000_000)
        with ThreadPoolExecutor(2) as pool:
            a = pool.submit(own).result()
            b = list(pool.map(np.ones, [2_000_000] * 2))
    """)[1]
    assert lines == {3: near(16, 16), 6: near(32, 32)}


def test_a_module_that_is_imported_and_used_at_once_has_its_own_lines(tmp_path, monkeypatch):
    (tmp_path / "données.py").write_text("def load(size):\n    return b'x' * size\n")
    monkeypatch.syspath_prepend(tmp_path)
    loaders = SourceFileLoader.create_module, ExtensionFileLoader.create_module
    lines = metered("import données\nout = données.load(20_000_000)")[1]
    del sys.modules["données"]
    assert lines == {("données.py", 2): near(20, 20)}
    assert loaders == (SourceFileLoader.create_module, ExtensionFileLoader.create_module)


@pytest.mark.parametrize(
    "making",
    [
        "import numpy as np; out = np.ones(5_000_000)",
        pytest.param(
            "import polars as pl; out = pl.int_range(5_000_000, eager=True)", marks=pytest.mark.large_library
        ),
        pytest.param(
            "import pyarrow as pa; out = pa.allocate_buffer(40_000_000)", marks=pytest.mark.large_library
        ),
    ],
)
def test_a_library_is_seen_in_the_run_that_imports_it(making, tmp_path):
    (script := tmp_path / "script.py").write_text(IMPORTING.format(*making.split("; ")))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert int(done.stdout) == pytest.approx(40 * MB, rel=0.2)


def test_memory_from_an_unknown_allocator_makes_the_figures_bounds():
    tally, lines = metered(
        "pages = mmap.mmap(-1, 40_000_000, flags=mmap.MAP_PRIVATE)\npages[::4096] = bytes(9766)"
    )
    assert tally.memory_is_lower_bound and lines == {}


def test_without_the_counter_there_is_no_figure(monkeypatch):
    monkeypatch.setattr(memory, "load_owners", lambda: None)
    tally, lines = metered("out = np.ones(2_000_000)")
    assert not tally.has_memory and lines == {}


def test_a_meter_within_a_meter_takes_over_and_leaves_the_outer_a_bound():
    tally, lines = metered(
        """
        a = np.ones(2_000_000)
        inner = metered("b = np.ones(3_000_000)")[1]
        assert inner == {1: near(24, 24)}
        c = np.ones(4_000_000)
        """,
        before=f"from {__name__} import metered, near",
    )
    assert tally.memory_is_lower_bound and lines == {1: near(16, 16), 4: near(32, 32)}


def test_tracemalloc_may_start_during_a_run_and_outlive_it():
    try:
        metered("import tracemalloc; tracemalloc.start()")
        tally, lines = metered("out = np.ones(2_000_000)")
        assert tally.memory_is_lower_bound and lines == {1: near(16, 16)}
        assert tracemalloc.get_traced_memory()[1] > 16 * MB
    finally:
        tracemalloc.stop()
    assert metered("out = [each + 0.5 for each in itertools.repeat(1, 750_000)]")[1] == {1: near(24, 24)}


def test_a_forked_child_goes_on_allocating():
    lines = metered("""
        import os
        if not (child := os.fork()):
            os._exit(len([str(each) for each in range(200_000)]) != 200_000)
        assert os.waitpid(child, 0)[1] == 0
        out = np.ones(2_000_000)
    """)[1]
    assert lines == {5: near(16, 16)}


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_taking_and_freeing_gives_each_lines_exact_figures(seed):
    choose, statements, live, expected = random.Random(seed), ["held = {}"], {}, {}
    for line in range(2, 200):
        if live and choose.random() < 0.4:
            statements.append(f"del held[{(freed := choose.choice(sorted(live)))}]")
            expected[freed] = (live.pop(freed), 0)
        else:
            live[line] = choose.randint(2, 9)
            statements.append(f"held[{line}] = np.empty({live[line] * MB}, 'u1')")
            expected[line] = (live[line], live[line])
    lines = metered("\n".join(statements))[1]
    assert lines == {line: pytest.approx(each, abs=0.6) for line, each in expected.items()}
