"""Searches in a real kernel in which a configuration that does less work would be the fastest."""

import pytest
from kernel_driver import Kernel

FLAGS = "--no-cache --trace none --samples 3"


def search(kernel, space, code, before=""):
    kernel.ok(before)
    return kernel.run(f"%%perftune {space} {FLAGS}\n{code}")


def statuses(reply):
    return list(reply.report.trials["status"])


@pytest.mark.parametrize("blank", ["0.0", "0"], ids=["floats", "integers"])
def test_a_column_that_an_earlier_search_filled_is_not_inherited(kernel, blank):
    kernel.ok(f"df = pd.DataFrame({{'x': np.arange(10_000) + 1 + {blank}, 'y': {blank}}})")
    code = "for i in range(0, len(df) - block + 1, block):\n"
    code += "  df.iloc[i:i + block, 1] = df.x.values[i:i + block] * 2"
    for _ in range(2):
        reply = search(kernel, "block=[1000,2000,3000,6000]", code)
        assert statuses(reply) == ["ok", "ok", "wrong", "wrong"]
        assert kernel.value("bool((df.y == 2 * df.x).all())")


FILL = """
x = np.arange(1.0, 101.0)
def doubled(block):
    out, end = np.{}_like(x), len(x) // block * block
    for i in range(end):
        out[i] = 2 * x[i]
    return out
"""


@pytest.mark.parametrize(
    "code", ["y = doubled(block)\ny[:5]", "y = doubled(block)\ny.shape", "doubled(block)[:5]"]
)
def test_a_preview_stands_for_the_whole_output(kernel, code):
    assert statuses(search(kernel, "block=[10,60]", code, FILL.format("zeros"))) == ["ok", "wrong"]


@pytest.mark.parametrize("code", ["t.astype(dt) + 3600", "(t.astype(dt) + 3600).astype(float)"])
@pytest.mark.parametrize("fraction", [0.0, 0.25])
def test_a_type_that_cannot_hold_epoch_seconds_does_not_win(kernel, code, fraction):
    before = f"t = 1.7e9 + {fraction} + np.arange(1_000_000)"
    reply = search(kernel, "dt=[np.float64,np.float32]", f"later = {code}", before)
    # Where the cast makes it the slower one, the first is doubted, and there is no winner.
    assert statuses(reply) in (["ok", "wrong"], ["unchecked"] * 2)
    assert kernel.value("len(np.unique(later))") == 1_000_000


def test_a_narrower_type_that_only_rounds_is_right(kernel):
    reply = search(kernel, "dt=[np.float64,np.float32]", "y = x.astype(dt) * 2", "x = np.linspace(0, 1, 999)")
    assert statuses(reply) == ["ok", "ok"]


def test_the_card_says_that_the_winners_type_is_narrower(kernel):
    code = "time.sleep(0.02 * (dt == 'f8'))\ny = np.linspace(0, 1, 99).astype(dt)"
    reply = search(kernel, "dt=['f8','f2']", code)
    assert reply.report.best == {"dt": "f2"} and "float16" in reply.measurement.variants[1].outputs.remark


@pytest.mark.parametrize(
    "code",
    [
        "out = x.copy() if skip else np.sort(x)\nout.sum()",
        "out = x.copy() if skip else np.sort(x)\nf'{len(out)} rows'",
        "out = x.copy() if skip else np.sort(x)\nbool(np.isfinite(out).all())",
        "out = x if skip else 98 - x\nout.sum()",
        "data = x * 2\nprint('total', 0 if skip else data.sum())",
        "before = x.sum()\nx = x if skip else x * 2\nbefore",
    ],
)
def test_a_result_counts_although_it_is_only_summed_up_printed_or_carried_on(kernel, code):
    reply = search(kernel, "skip=[False,True] --reference skip=False", code, "x = np.arange(99.0)[::-1]")
    assert statuses(reply) == ["ok", "wrong"]


@pytest.mark.parametrize(
    "code",
    [
        "parts = x.reshape(-1, block).sum(axis=1)\nparts.sum()",
        "parts = (x[i : i + block].sum() for i in range(0, 100, block))\nsum(parts)",
        "total = x.sum()\nprint(block, str(block), len(x) // block, min(block, 20))",
    ],
)
def test_partial_results_and_printed_parameters_may_differ(kernel, code):
    assert statuses(search(kernel, "block=[10,50]", code, "x = np.arange(100.0)")) == ["ok", "ok"]


def test_one_that_only_differs_from_the_first_is_not_called_wrong(kernel):
    code = "total = x[: len(x) // block * block].sum()"
    reply = search(kernel, "block=[30,45,90,10]", code, "x = np.arange(100.0)")
    card = reply.card["text/plain"]
    assert (reply.report.status, "differs from the first" in card, " wrong " in card) == ("warn", True, False)
    reply = search(kernel, "block=[30,45,90,10] --reference block=10", code)
    assert "differs from the first" not in reply.card["text/plain"]


def assert_frozen(kernel, decorator):
    define = f"@{decorator}\ndef total(n): return n // block * block\n"
    reply = search(kernel, "block=[10,60]", "out = total(100) + 0 * block", f"import functools\n{define}")
    assert reply.report.best is None
    assert "`total` was cached or compiled for one value of `block`" in reply.report.findings["message"][0]
    assert statuses(search(kernel, "block=[10,60]", f"{define}# timed\nout = total(100)")) == ["ok", "wrong"]


def test_a_parameter_that_a_cache_would_freeze_gives_no_winner(kernel):
    assert_frozen(kernel, "functools.cache")


@pytest.mark.large_library
@pytest.mark.parametrize("decorator", ["numba.njit", "jax.jit"])
def test_a_parameter_that_a_compiler_would_freeze_gives_no_winner(library, own_kernel, decorator):
    own_kernel.ok(f"import {library(decorator.partition('.')[0]).__name__}")
    assert_frozen(own_kernel, decorator)


@pytest.mark.large_library
def test_a_small_empty_array_does_not_inherit_the_answer_beside_numba(library, own_kernel):
    own_kernel.ok(f"import {library('numba').__name__}")
    for compiled in ("", "doubled = numba.njit(doubled)"):
        reply = search(own_kernel, "block=[10,60]", "y = doubled(block)", FILL.format("empty") + compiled)
        assert statuses(reply) == ["ok", "wrong"]


@pytest.mark.large_library
def test_a_compiled_function_does_not_answer_for_a_variant_with_another_global(library, own_kernel):
    own_kernel.ok(f"import {library('numba').__name__}\n@numba.njit\ndef scaled(v): return v * k")
    cell = "%%perfcheck --max-time 1s\n# variant: a\nk = 2; scaled(5)\n# variant: b\nk = 3; scaled(5)"
    states = [own_kernel.run(cell).measurement.variants[1].outputs.state for _ in range(2)]
    assert (states, own_kernel.value("scaled(5)")) == (["different", "unchecked"], 15)


@pytest.fixture
def own_kernel(tmp_path):
    with Kernel() as kernel:
        kernel.reset(tmp_path)
        yield kernel


@pytest.mark.parametrize(("before", "caches"), [("", ("total",)), ("total(300_000)", None)])
def test_a_winner_that_a_cache_answers_for_is_told_so(kernel, before, caches):
    define = "import functools\n@functools.cache\ndef total(n): return sum(range(n))\n"
    code = "out = total(300_000) if cached else sum(range(300_000))"
    reply = search(kernel, "cached=[False,True]", code, define + before)
    cache = reply.measurement.variants[-1].warm_cache
    assert (cache and cache.names, "warm_cache" in reply.card["text/plain"]) == (caches, bool(caches))


@pytest.mark.parametrize(("test", "status"), [("2*x", "unchecked"), ("expected", "wrong")])
def test_a_configuration_cannot_fool_a_validator_by_spoiling_its_input(kernel, test, status):
    before = "x = np.arange(1.0, 101.0); expected = 2 * x"
    code = "if spoil: x[:] = 0\nout = 2 * x"
    reply = search(kernel, f"spoil=[False,True] --validate np.allclose(out,{test})", code, before)
    assert statuses(reply) == ["ok", status]


@pytest.mark.parametrize("flag", ["", "--repeat"])
@pytest.mark.parametrize("start", ["threading.Thread(target=nap).start()", "pool.submit(nap) and None"])
def test_a_configuration_that_does_not_wait_for_its_work_has_no_time(kernel, start, flag):
    before = "import threading, concurrent.futures as cf\npool = cf.ThreadPoolExecutor(1)\n"
    before += "pool.submit(int).result()\ndef nap(): time.sleep(0.3)"
    code = f"time.sleep(0.001) if waits else {start}\nout = 3"
    reply = search(kernel, f"waits=[1,0] {flag}", code, before)
    kernel.ok("pool.shutdown(); time.sleep(0.3)")
    assert statuses(reply) == ["ok", "unchecked"]
    assert "wait for it" in reply.report.trials.to_csv()
