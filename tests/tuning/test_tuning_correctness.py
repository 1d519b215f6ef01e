"""Only a configuration that is right can win. Wrong ones skip a sleep, so they are many times faster."""

import itertools
import re
import time

import numpy as np
import pytest
from unseen import notes

import perfnb
from perfnb.model.errors import TuningError

X = np.random.default_rng(0).random(2000)
X.flags.writeable = False


def tune(fn, space, **options):
    return perfnb.tune(fn, space, **{"cache": False, "trace": "none", "samples": 3} | options)


def statuses(report):
    frame = report.trials
    return dict(zip(frame.iloc[:, 0], frame["status"], strict=True))


def work():
    time.sleep(0.001)


def doubling_into(out, source=X):
    def kernel(mode):
        if mode.startswith("right"):
            work()
            out[:] = 2 * source if isinstance(out, np.ndarray) else [2 * item for item in source]
        elif mode == "no tail":
            out[:-500] = 2 * source[:-500]

    return kernel


@pytest.mark.parametrize("order", list(itertools.permutations(["right", "right too", "nothing"])))
@pytest.mark.parametrize("start", [np.zeros_like(X), 2 * X], ids=["zeros", "the answer"])
def test_a_faster_wrong_configuration_never_wins_in_any_order(order, start):
    out = start.copy()
    report = tune(doubling_into(out), {"mode": order})
    assert report.best is None or report.best["mode"].startswith("right")
    if order[0] != "nothing" or start.any():
        assert statuses(report) == {"right": "ok", "right too": "ok", "nothing": "wrong"}
        assert np.array_equal(out, 2 * X)


@pytest.mark.parametrize("order", [("no tail", "right"), ("no tail", "right", "right too")])
def test_a_first_configuration_that_skips_work_is_not_taken_on_trust(order):
    report = tune(doubling_into(np.zeros_like(X)), {"mode": order})
    assert (report.best, report.status) == (None, "unmeasured")
    assert "may be the wrong one" in report.findings["message"][0]


@pytest.mark.parametrize("start", [np.zeros_like(X), 2 * X], ids=["zeros", "the answer"])
@pytest.mark.parametrize("how", ["parameters", "function", "validator"])
def test_the_user_says_what_is_right(how, start):
    out = start.copy()
    options = {
        "parameters": {"reference": {"mode": "right"}},
        "function": {"reference": lambda: X + X},
        "validator": {"validate": lambda: np.testing.assert_allclose(out, 2 * X)},
    }[how]
    report = tune(doubling_into(out), {"mode": ["nothing", "no tail", "right"]}, **options)
    assert statuses(report) == {"nothing": "wrong", "no tail": "wrong", "right": "ok"}
    assert (report.best, report.status) == ({"mode": "right"}, "pass")


@pytest.mark.parametrize(
    "source", [X, np.arange(2000), list(range(1, 100)), X.tolist()], ids=["f8", "i8", "ints", "floats"]
)
def test_no_kind_of_buffer_hands_on_the_answer(source):
    out = 2 * source if isinstance(source, np.ndarray) else [2 * item for item in source]
    kernel = doubling_into(out, source)
    report = tune(lambda mode: (kernel(mode), sum(out))[1], {"mode": ["right", "nothing"]})
    assert statuses(report) == {"right": "ok", "nothing": "wrong"}


def test_a_buffer_of_which_only_the_inside_is_written():
    out = np.ones(100)
    out[1:-1] = X[:98]

    def kernel(mode):
        if mode != "nothing":
            out[1:-1] = X[:98]

    right = out.copy()
    report = tune(kernel, {"mode": ["right", "nothing"]}, validate=lambda: (out == right).all())
    assert statuses(report) == {"right": "ok", "nothing": "wrong"}


@pytest.mark.parametrize("in_setup", [False, True])
def test_an_empty_array_does_not_inherit_the_answer_from_the_allocator(in_setup):
    def kernel(out=None, *, mode):
        out = np.empty(8) if out is None else out
        if mode == "right":
            np.multiply(X[:8], 2, out=out)
        return out.tolist()

    setup = (lambda: np.empty(8)) if in_setup else None
    original = np.empty
    report = tune(kernel, {"mode": ["right", "nothing"]}, setup=setup)
    assert statuses(report) == {"right": "ok", "nothing": "wrong"}
    assert np.empty is original


def test_an_answer_left_in_a_dict_is_not_inherited():
    state = {"total": str(X.sum())}

    def kernel(mode):
        if mode == "right":
            work()
            state["total"] = str(X.sum())

    report = tune(kernel, {"mode": ["right", "nothing"]})
    assert (report.best, statuses(report)["nothing"]) == ({"mode": "right"}, "wrong")


def test_an_index_array_is_never_changed_to_find_the_outputs(calls):
    following = np.array([*range(1, 50), -1])
    right = tuple(following.tolist())

    def walk(step):
        if (following != right).any():
            calls.next()  # a real walk might now go round for ever
        return int(following.sum())

    assert set(statuses(tune(walk, {"step": [1, 2]})).values()) == {"ok"}
    assert calls.next() == 1


def test_spoiling_an_input_is_wrong():
    data = X.copy()

    def total(mode):
        answer = data.sum()
        data[0] += mode == "spoils"
        return answer

    frame = tune(total, {"mode": ["right", "spoils"]}).trials
    assert (
        "it changed an input that the reference does not change: 1 of 2,000 values differs: data[0]"
        in frame["reason"][1]
    )
    assert np.array_equal(data, X)


def test_tolerance_and_validators_of_two_arguments():
    def scaled(error):
        return X * (1 + error)

    space = {"error": [0.0, 1e-4, 0.1]}
    assert list(statuses(tune(scaled, space, rtol=1e-3)).values()) == ["ok", "ok", "wrong"]
    near = lambda result, expected: abs(result - expected).max() < 1e-3  # noqa: E731
    assert list(statuses(tune(scaled, space, validate=near)).values()) == ["ok", "ok", "wrong"]


@pytest.mark.parametrize(
    ("fn", "options", "cause"),
    [
        (lambda n: time.sleep(n / 500), {}, "nothing to compare"),
        (lambda n: (time.sleep(n / 500), time.perf_counter_ns()), {}, "differs from run to run"),
        (lambda n: (time.sleep(n / 500), iter([n]))[1], {}, "cannot be compared"),
        (lambda n: time.sleep(n / 500), {"validate": lambda: True}, "accepts a run that does nothing"),
        (lambda n: (time.sleep(n / 500), 1), {"validate": lambda result: None}, "returned None"),
    ],
)
def test_without_a_check_only_lax_mode_names_a_winner(fn, options, cause):
    strict = tune(fn, {"n": [1, 0]}, **options)
    assert (strict.best, strict.status) == (None, "unmeasured")
    assert set(strict.trials["status"]) == {"unchecked"} and strict.trials["time"].isna().all()
    assert cause in strict.findings["message"][0]
    lax = tune(fn, {"n": [1, 0]}, strict=False, **options)
    assert (
        lax.best == {"n": 0} and lax.status == "inconclusive" and set(lax.trials["status"]) == {"unchecked"}
    )


def test_a_buffer_that_cannot_be_restored_needs_a_set_up(tmp_path):
    mapped = np.memmap(tmp_path / "out", "f8", "w+", shape=X.shape)
    report = tune(doubling_into(mapped), {"mode": ["right", "nothing"]}, repeat=True)
    assert report.best is None and "would inherit" in report.findings["message"][0]
    assert np.array_equal(mapped, 2 * X)

    def fresh():
        return np.memmap(tmp_path / "fresh", "f8", "w+", shape=X.shape)

    def kernel(out, mode):
        doubling_into(out)(mode)
        return float(out.sum())

    report = tune(kernel, {"mode": ["right", "nothing"]}, setup=fresh, repeat=True)
    assert statuses(report) == {"right": "ok", "nothing": "wrong"}


def test_a_side_effect_happens_once(tmp_path, tracing):
    log = str(tmp_path / "log")

    def logged(n):
        with open(log, "a") as file:
            file.write(f"{n}\n")
        return 1

    report = perfnb.tune(logged, {"n": range(100)}, cache=False)
    assert (tmp_path / "log").read_text() == "0\n"
    assert report.best is None and "--repeat" in report.findings["message"][0]

    (tmp_path / "log").write_text("")
    report = perfnb.tune(lambda n: logged(n) if n else 1, {"n": range(100)}, cache=False)
    lines = (tmp_path / "log").read_text().split()
    assert report.best == {"n": 0} and len(lines) == len(set(lines)) == 3


def test_a_generator_is_used_once_unless_the_set_up_makes_it():
    numbers = iter(range(100))
    assert tune(lambda n: next(numbers), {"n": [1, 2]}).best is None
    assert next(numbers) == 1

    def total(items, n):
        assert sum(items) == 45
        return 45

    frame = tune(total, {"n": [1, 2]}, setup=lambda: (i for i in range(10))).trials
    assert list(frame["status"]) == ["ok", "ok"] and not frame["failed"].any()


def test_errors_are_recorded_and_the_search_goes_on():
    def setup(n):
        if n == 3:
            raise SyntaxError("no such opcode")

    report = tune(lambda n: n // n, {"n": [0, 1, 2, 3]}, setup=setup)
    assert statuses(report) == {0: "error", 1: "ok", 2: "ok", 3: "error"}
    assert re.fullmatch(
        r"the set-up raised SyntaxError: no such opcode \(line \d+\)", report.trials["reason"][3]
    )
    assert list(report.trials["reference"]) == [False, True, False, False]


def test_if_all_fail_the_error_gives_the_last_cause_and_nothing_is_changed():
    data = [1]

    def broken(n):
        data.append(n)
        raise ValueError(f"no block of {n}")

    with pytest.raises(TuningError, match="n=2: ValueError: no block of 2") as raised:
        tune(broken, {"n": [1, 2]})
    assert data == [1] and isinstance(raised.value.__cause__, ValueError)
    assert list(raised.value.report.trials["status"]) == ["error", "error"]
    with pytest.raises(TuningError, match="the reference failed"):
        tune(lambda n: 1 // n, {"n": [1, 2]}, reference={"n": 0})


class Calls:
    """A count that the tuner cannot see, and so does not restore."""

    def __init__(self):
        self.key = f"perfnb-test-{id(self)}"

    def next(self):
        counts = notes().setdefault("counts", {})
        counts[self.key] = counts.get(self.key, 0) + 1
        return counts[self.key]


@pytest.fixture
def calls():
    return Calls()


def test_failed_samples_are_dropped_and_counted(calls):
    def flaky(mode):
        time.sleep(0.001 if mode == "flaky" else 0.004)
        if mode == "flaky" and calls.next() % 4 == 0:
            raise OSError("now and then")
        return 1

    report = tune(flaky, {"mode": ["slow", "flaky"]})
    row = report.trials.iloc[1]
    assert row["status"] == "ok" and row["failed"] > 0 and "now and then" in row["reason"]


def test_a_configuration_with_no_valid_sample_is_an_error(calls):
    def once(mode):
        work() if mode == "slow" else 1 // (calls.next() == 1)
        return 1

    report = tune(once, {"mode": ["slow", "once"]})
    assert report.best == {"mode": "slow"} and "no valid sample" in report.trials["reason"][1]


def test_the_winner_is_checked_again_after_timing(calls):
    def racy(mode):
        return work() or 1 if mode == "slow" else min(2, calls.next())

    report = tune(racy, {"mode": ["slow", "racy"]})
    assert report.best == {"mode": "slow"} and "passed at first" in report.trials["reason"][1]


def test_a_sticky_cuda_error_stops_the_search():
    data = [0]

    def launch(block):
        data[0] += 1
        if block == 2:
            raise RuntimeError("cudaErrorInvalidConfiguration: invalid configuration argument")
        if block == 3:
            raise RuntimeError("cudaErrorIllegalAddress: an illegal memory access was encountered")

    with pytest.raises(TuningError, match=r"in block=3.*restart the kernel") as raised:
        tune(launch, {"block": [1, 2, 3, 4]})
    assert list(raised.value.report.trials["status"])[2:] == ["error", "unchecked"]
    assert data == [0]
