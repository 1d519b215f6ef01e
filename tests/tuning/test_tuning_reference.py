"""What counts as the right answer: the names that are results, the validator, and a doubtful reference."""

import ast
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from unseen import notes

import perfnb
from perfnb.collect.gpu.cuda.driver import Context, CudaError
from perfnb.poisoning.uninitialised import dirty_memory
from perfnb.tuning import faults
from perfnb.tuning.panel import tuning_panel
from perfnb.tuning.subjects import Temporaries
from perfnb.tuning.validation import Validator

X = np.random.default_rng(0).random(4096) + 1
X.flags.writeable = False


def tune(fn, space, **options):
    return perfnb.tune(fn, space, **{"cache": False, "trace": "none", "samples": 3} | options)


def doubling_into(out):
    """A block that does not divide 4096 leaves a tail undone."""

    def kernel(block):
        end = len(X) // block * block
        out[:end] = 2 * X[:end]

    return kernel


@pytest.mark.parametrize("blocks", [[1000, 64], [1000, 2000, 4000, 64]])
def test_a_reference_that_leaves_a_tail_undone_is_doubted_whatever_the_votes_and_times(blocks):
    report = tune(doubling_into(np.zeros_like(X)), {"block": blocks})
    assert (
        report.best is None
        and "block=64 writes everything that it writes, and 96 more" in report.findings["message"][0]
    )
    assert "one run of block=1000" in " ".join(report.evidence.checks[0].measurement.notes)


@pytest.mark.parametrize("options", [{}, {"reference": lambda: X + X}], ids=["first", "function"])
def test_a_tail_that_holds_the_answer_is_not_inherited_by_the_first(options):
    out = 2 * X
    report = tune(doubling_into(out), {"block": [1000, 64, 3000]}, **options)
    assert list(report.trials["status"]) == ["wrong", "ok", "wrong"] and np.array_equal(out, 2 * X)


def test_a_second_output_that_holds_the_answer_is_not_inherited_by_the_first():
    doubles, triples = 2 * X, 3 * X

    def kernel(both):
        doubles[:] = 2 * X
        if both:
            triples[:] = 3 * X

    assert list(tune(kernel, {"both": [False, True]}).trials["status"]) == ["wrong", "ok"]
    assert list(tune(kernel, {"both": [False, True]}, compare="doubles").trials["status"]) == ["ok", "ok"]


def test_records_that_hold_the_answer_are_not_inherited():
    table = np.zeros(len(X), [("a", "f8"), ("b", "i2")])
    table["a"] = X

    def kernel(works):
        if works:
            table["a"] = X
        return table["a"].sum()

    assert list(tune(kernel, {"works": [True, False]}).trials["status"]) == ["ok", "wrong"]


@pytest.mark.parametrize("order", [(True, False), (False, True)])
@pytest.mark.parametrize("options", [{}, {"reference": X.sum}, {"validate": lambda total: total == X.sum()}])
def test_a_name_that_holds_the_answer_is_not_inherited(order, options):
    scope = {"X": X, "time": time, "y": X.copy()}
    exec("def f(works):\n global y\n if works: y = time.sleep(0.002) or X.copy()\n return y.sum()", scope)
    report = tune(scope["f"], {"works": order}, **options)
    assert (report.best, report.status == "inconclusive") == ({"works": True}, False)
    assert np.array_equal(scope["y"], X)
    assert "it never sets `y`" in report.trials.set_index("works").loc[False, "reason"]


def test_an_input_that_one_configuration_copies_is_no_leftover():
    scope = {"y": X}
    exec("def f(copies):\n global y\n if copies: y = y.copy()\n return y.sum()", scope)
    report = tune(scope["f"], {"copies": [False, True]}, validate=lambda total: total == X.sum())
    assert list(report.trials["status"]) == ["ok", "ok"]


def test_those_knocked_out_by_a_leader_that_turns_wrong_race_again():
    def kernel(mode):
        time.sleep({"slow": 0.02, "quick": 0.002, "racy": 0}[mode])
        if mode == "racy":  # the tuner cannot see this mark, and so does not restore it
            return notes().setdefault("first", stamp := object()) is stamp
        return True

    report = tune(kernel, {"mode": ["slow", "quick", "racy"]})
    assert report.best == {"mode": "quick"} and "passed at first" in report.trials["reason"][2]


def test_a_border_that_no_configuration_writes_is_no_fault():
    out = 2 * X
    assert list(tune(doubling_into(out), {"block": [1000, 2000]}).trials["status"]) == ["ok", "ok"]


@pytest.mark.parametrize("options", [{}, {"validate": np.allclose}], ids=["compared", "validator"])
def test_a_majority_that_is_no_quicker_outvotes_the_first(options):
    def total(block):
        time.sleep(0.003 * (block == 64))
        return X[: len(X) // block * block].sum()

    report = tune(total, {"block": [3000, 64, 512, 2048]}, **options)
    assert report.best is None and "may be the wrong one" in report.findings["message"][0]


def test_a_majority_that_does_no_work_does_not_and_is_not_called_slower():
    report = tune(lambda n: 0 if n else time.sleep(0.02) or 1, {"n": range(3)})
    assert report.best == {"n": 0}
    assert "it is the only one of 3 that passed" in tuning_panel(report.evidence.checks[0]).headline


@pytest.mark.parametrize(
    ("answer", "status"),
    [
        *((each, "ok") for each in (True, np.True_, X > 0, [True, np.True_], pd.DataFrame({"a": X > 0}))),
        *((each, "wrong") for each in (False, X > 1.5, (True, False), pd.Series([True, False]))),
        *((each, "unchecked") for each in (0.3, np.float64(0), X, (False, "why"), "no", [], X[:0] > 0, len)),
    ],
)
def test_a_validator_answers_in_bools(answer, status):
    assert Validator(lambda: answer).judge(None, None).status == status


def check_positive(number):
    assert number > 0


def test_an_expression_may_call_a_function_that_asserts():
    rulings = [Validator(lambda number: check_positive(number)).judge(number, None) for number in (1, 0)]
    assert [result.status for result in rulings] == ["ok", "wrong"]


def test_a_validator_that_returns_the_error_crowns_nobody():
    report = tune(lambda n: X[:n].sum(), {"n": [4096, 10]}, validate=lambda total: abs(total - X.sum()))
    assert report.best is None and "return a bool" in report.findings["message"][0]


@pytest.mark.parametrize(
    ("source", "steps", "constants"),
    [
        ("n = len(x) // B\nfor k in range(n):\n  tile = x[k]\n  total += tile.sum()", {"n", "tile"}, set()),
        ("for k in r:\n  a = x[k]\n  b = a * 2\n  if b.any(): out.append(k)", {"a", "b"}, set()),
        ("grid = (N // B,)\nkernel(grid, x)", {"grid"}, set()),
        ("dt = 0.1\nfor _ in range(B):\n  new = u * dt\n  u = new", {"new"}, {"dt"}),
        ("for k in r:\n  y = f(k, B)\n  y.sort()\n  if y[0] > 1: break", set(), set()),
        ("for k in r:\n  if x[k]: place = k * B\nprint(place)", set(), set()),
        ("n = len(x)\nm = n + 1\nt = f(m, B)\nv = t + 1\nprint(v)", set(), {"n", "m"}),
        ("found = False\nif f(B): found = True\nprint(found)", set(), set()),
    ],
)
def test_only_a_step_towards_something_else_is_no_result(source, steps, constants):
    found = Temporaries.of(ast.parse(source).body, ["B"])
    assert ((found.sizes | found.looped) - {"B"}, found.constants) == (steps, constants)


def test_numba_first_imported_in_a_set_up_meets_the_real_empty(tmp_path, monkeypatch):
    if "numba" in sys.modules:
        pytest.skip("the real Numba has been imported")
    (tmp_path / "numba.py").write_text("import numpy\nknown = numpy.empty")
    monkeypatch.syspath_prepend(tmp_path)
    real, finders = np.empty, list(sys.meta_path)
    try:
        with dirty_memory():
            assert np.empty is not real
            known = __import__("numba").known
    finally:
        sys.modules.pop("numba", None)
    assert known is real is np.empty and sys.meta_path == finders


@pytest.mark.parametrize(("capturing", "expected"), [(False, ["fill", "wait"]), (True, [])])
def test_a_cupy_fill_is_waited_for_and_is_never_captured(monkeypatch, capturing, expected):
    done = []
    array = type(
        "ndarray", (), {"__module__": "cupy", "dtype": X.dtype, "fill": lambda *_: done.append("fill")}
    )
    stream = SimpleNamespace(is_capturing=lambda: capturing, synchronize=lambda: done.append("wait"))
    cupy = SimpleNamespace(empty=array, cuda=SimpleNamespace(get_current_stream=lambda: stream))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    with dirty_memory():
        cupy.empty()
    assert done == expected


@pytest.mark.parametrize("ruined", [False, True])
def test_an_error_is_sticky_only_if_the_device_has_stopped_answering(monkeypatch, ruined):
    def wait(contexts):
        if ruined:
            raise CudaError("cuCtxSynchronize failed with CUDA_ERROR_LAUNCH_FAILED")

    driver = SimpleNamespace(contexts=lambda: [Context(0, 1)], wait=wait)
    monkeypatch.setattr(faults, "load_driver", lambda: driver)
    assert faults.is_sticky(RuntimeError("CUDA kernel launch failed")) is ruined
