"""A large array's elements are kept once, however many states and results hold them."""

import tracemalloc

import numpy as np
import pytest

import perfnb
from perfnb.checks import stale_answers
from perfnb.equivalence import numbers
from perfnb.equivalence.numbers import Tolerance, mismatches
from perfnb.state.array_copies import lasting_copy, same_bits

QUICK = {"trace": "none", "margin": 0.9, "max_time": 0.5}
ITEMS = 2**18 + 3
LAYOUTS = {
    "flat": lambda x: x,
    "bytes": lambda x: x.view("u1")[:-5],
    "columns": lambda x: np.asfortranarray(x[3:].reshape(512, -1)),
    "reversed": lambda x: x[::-1],
    "dates": lambda x: x.view("M8[ns]"),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
@pytest.mark.parametrize("place", [0, 70_001, -1])
def test_a_copy_is_shared_only_while_every_bit_is_the_same(layout, place):
    array = layout(np.zeros(ITEMS))
    first = lasting_copy(array)
    assert lasting_copy(array) is first and not first.flags.writeable
    assert not np.shares_memory(array, first)
    array.flat[place] = -0.0 if array.dtype.kind == "f" else 1
    second = lasting_copy(array)
    assert second is not first and second.tobytes() == array.tobytes()
    assert same_bits(array, second) and not same_bits(array, first)


@pytest.mark.parametrize("shape", [(6000,), (2000, 3), (3, 2000)])
@pytest.mark.parametrize("kind", ["f8", "f4"])
def test_comparing_in_pieces_changes_no_answer(monkeypatch, shape, kind):
    rng = np.random.default_rng(0)
    old = (rng.normal(size=shape) * 10.0 ** rng.integers(-3, 6, shape[-1])).astype(kind)
    new = (old * (1 + 10.0 ** rng.integers(-16, -2, shape))).astype(kind)
    arguments = old, new, (old.dtype.name,) * 2, Tolerance()
    whole = mismatches(*arguments)
    monkeypatch.setattr(numbers, "_PIECE", 100)
    assert 0 < whole.sum() < whole.size and (mismatches(*arguments) == whole).all()


def test_two_variants_that_change_an_array_alike_take_two_copies_and_no_fork(monkeypatch):
    monkeypatch.setattr(stale_answers, "ForkedCopy", None)
    x = np.ones(4_000_000)
    perfnb.compare({"a": lambda: 1, "b": lambda: 1}, **QUICK)  # for its imports
    variants = {"add": lambda: np.add(x, x, out=x)[0], "multiply": lambda: np.multiply(x, 2, out=x)[0]}
    tracemalloc.start()
    try:
        report = perfnb.compare(variants, **QUICK)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert report.comparisons.loc["multiply", "outputs"] == "equal" and (x == 2).all()
    assert x.nbytes < peak < 2.5 * x.nbytes


@pytest.fixture
def large(kernel):
    """In the kernel, `x` counts as very large."""
    kernel.ok("import numpy as np\nfrom perfnb.sandbox import uncopied\nx = np.arange(200_000.0)")
    kernel.ok("usual, uncopied.MIN_BYTES = uncopied.MIN_BYTES, 2**20\nseen = []")
    yield lambda code: kernel.ok(f"%%perfcheck --max-time 1s --margin 50%\nseen.append(0)\n{code}")
    assert kernel.value("seen") == [0]
    kernel.ok("uncopied.MIN_BYTES = usual")


def test_a_very_large_input_that_is_only_read_is_not_copied(kernel, large):
    reply = large("x[:1000].sum()")
    assert reply.measurement.reruns_in == "copy" and "spares a copy of `x`" in reply.measurement.notes[0]


@pytest.mark.parametrize(
    ("code", "place", "after"),
    [
        ("x += 1", "kernel", 2),
        ("np.add(x, 1, x);", "fresh copies", 2),
        ("np.negative(x, x);", "fresh copies", -1),
    ],
)
def test_one_that_is_changed_is_changed_once(kernel, large, code, place, after):
    assert large(code).measurement.reruns_in == place and kernel.value("float(x[1])") == after


def test_a_rerun_that_alone_changes_it_does_no_harm(kernel, large):
    kernel.ok("import os; pid = os.getpid()")
    large("if os.getpid() != pid: np.add(x, 1, x)")
    assert kernel.value("float(x[1])") == 1


def test_it_is_copied_after_all_for_code_that_uses_threads(kernel, large):
    kernel.ok("from concurrent.futures import ThreadPoolExecutor\npool = ThreadPoolExecutor(1)")
    kernel.ok("pool.submit(int).result()")
    reply = large("pool.submit(lambda: sum(range(500_000)) + x.sum()).result()")
    kernel.ok("pool.shutdown()")
    assert reply.measurement.reruns_in == "kernel"
