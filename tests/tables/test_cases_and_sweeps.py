"""Tables of cases, rates and sweeps. The engine is real; where times matter, the stopwatch is not."""

import math
import os
import signal
import time
import weakref
from functools import partial

import numpy as np
import pytest
from builders import report
from fake_timing import sampled_by_rule, timing
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import perfnb
from perfnb.api.explorer import _Services
from perfnb.config.options import make_options
from perfnb.model.cases import Matchup, Reading, Step
from perfnb.render.budget_bars import budget_bars
from perfnb.tables.crossovers import RESOLUTION, find_crossovers, next_size
from perfnb.tables.panel import cases_panel
from perfnb.timing.stopwatch import Stopwatch

bench, sweep = (partial(function, trace="none") for function in (perfnb.bench, perfnb.sweep))
US = 1e-6


@pytest.fixture(autouse=True)
def no_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Clock:
    """Gives each function the cost that a test states, and lists the samples taken."""

    def __init__(self):
        self.costs, self.taken = {}, []

    def costing(self, cost, result=lambda *given: given):
        def function(*given):
            return result(*given)

        self.costs[function] = cost
        return function

    def take(self, call, runs):
        function = getattr(call, "func", call)
        cost = self.costs[function]
        self.taken.append((function, runs))
        return timing(runs, runs * (cost(*getattr(call, "args", ())) if callable(cost) else cost))


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()

    async def take(self, runs):
        return clock.take(self._step.call, runs)

    monkeypatch.setattr(Stopwatch, "take", take)
    return clock


def panel(result):
    return cases_panel(result.evidence.checks[0])


def statuses(result):
    return [tuple(row) for row in result.findings[["rule", "variant", "status"]].to_numpy()]


def survives(result, tmp_path):
    for suffix in ("md", "xml"):
        result.save(tmp_path / f"saved.{suffix}")
    loaded = [perfnb.load(result.save(tmp_path / f"saved.{end}")) for end in ("json", "html")]
    return all((each, repr(each)) == (result, repr(perfnb.Report(result.evidence))) for each in loaded)


# Rates


def test_rates_are_work_over_time_and_their_interval_is_the_times_turned_over():
    times = [0.001 + 1e-5 * i for i in range(21)]
    result = report({"old": [0.004] * 21, "new": times}, flops="2e6", bytes="8MB")
    assert result.metrics[["gflops", "gb_per_s"]].to_numpy() == pytest.approx(
        np.array([[0.5, 2], [2 / 1.1, 8 / 1.1]])
    )
    figures = result.evidence.checks[0].figures["new"]
    assert figures["gflops"].low == pytest.approx(0.002 / figures["time"].high)
    assert figures["gflops"].low < figures["gflops"].value < figures["gflops"].high
    (table,) = panel(result).tables
    assert [(row[0], row[1], row[3]) for row in table.rows] == [
        ("old", "0.500", "2.00"),
        ("new", "1.82", "7.27"),
    ]


def test_without_stated_work_there_is_no_rate():
    result = report({"a": [0.001] * 12})
    assert "gflops" not in result.metrics
    assert panel(result) is None
    result = report({"a": [0.001] * 12}, budgets="gb_per_s>1", flops=1)
    assert result.status == "unmeasured"
    assert "--bytes" in result.findings.message[0]
    assert math.isnan(result.metrics.gb_per_s["a"])


@pytest.mark.parametrize(
    ("budget", "lost", "status"),
    [
        ("gflops>=1.5", 0, "pass"),
        ("gflops>=2.1", 0, "fail"),
        ("gflops>=1.82", 0, "inconclusive"),
        ("gflops<1", 0, "fail"),
        ("gflops>=2.1", 0.5, "inconclusive"),  # with a core to itself it might have made it
    ],
)
def test_a_rate_budget_is_judged_by_the_interval(budget, lost, status):
    times = [0.001 + 1e-5 * i for i in range(21)]
    result = report({"a": times}, flops=2e6, budgets=budget, lost=lost, calls=())
    assert result.status == status
    assert "gflops is 1.82" in result.findings.message[0]


def test_no_work_is_a_rate_of_zero():
    assert report({"a": [0.001] * 12}, bytes_moved=0, budgets="gb_per_s>0", calls=()).status == "fail"


def test_check_and_compare_take_work_and_a_config_can_set_a_floor(clock, tmp_path):
    (tmp_path / "perfnb.toml").write_text("[performance.budgets]\nmul = { min_gflops = 3 }\n")
    slow, quick = clock.costing(1000 * US), clock.costing(250 * US)
    assert perfnb.check(slow, "mul", flops=1e6, trace="none").status == "fail"
    result = perfnb.compare({"slow": slow, "quick": quick}, "mul", flops=1e6, bytes_moved=5e5, trace="none")
    assert (result.status, result.metrics.gb_per_s.tolist()) == ("pass", pytest.approx([0.5, 2]))


def sampled(costs, **keywords):
    """The sampler on a fake clock, each variant's times going round its list."""
    state = {"now": 0.0, "turns": [0] * len(costs)}

    async def take(variant, runs):
        state["turns"][variant] += 1
        seconds = runs * costs[variant][state["turns"][variant] % len(costs[variant])]
        state["now"] += seconds
        return timing(runs, seconds)

    own = {key: keywords.pop(key) for key in ("pairing", "warmup_seconds") if key in keywords}
    options = replace(make_options(keywords), **own)
    rule = sampled_by_rule(take, [each[0] for each in costs], options, lambda: state["now"], 1)
    return rule.rounds, state["now"]


def test_sampling_goes_on_for_what_is_undecided():
    steady, rough = [0.001], [0.0008, 0.0012]
    assert sampled([steady, steady], pairing="none")[0] == 30
    assert sampled([rough, steady], pairing="none")[1] == pytest.approx(0.5, abs=0.05)
    assert sampled([rough, steady], pairing="none", budgets="time<1.1ms")[1] > 1.9  # on the first case, too
    assert sampled([rough], flops=1e6, budgets="gflops>1")[1] > 1.9
    assert sampled([rough], flops=1e6, budgets="gflops>0.5")[1] < 0.3
    assert sampled([[0.003], steady, rough])[1] == pytest.approx(0.9, abs=0.05)  # to narrow the interval
    assert sampled([[0.003], steady, rough], pairing="all")[1] > 1.9
    assert sampled([[1.0], [1.0]], pairing="none")[0] >= 10  # slow cases still get an interval


def test_warm_up_by_time_is_for_each_case_and_outside_the_cap():
    rounds, seconds = sampled([[0.001], [0.001]], pairing="none", warmup_seconds=1.0, max_time=0.5)
    assert (rounds, seconds) == (30, pytest.approx(2.07, abs=0.02))


# Tables of cases


def test_cases_differ_without_failing_and_have_their_own_columns(clock, tmp_path):
    cases = {
        "gemm": clock.costing(200 * US, lambda: "a\nb\nc\n"),
        "<b>soft|max": clock.costing(50 * US, lambda: "x\n"),
    }
    columns = {"bytes": len, "lines": lambda text: np.int64(text.count("\n")), "start": lambda text: text[0]}
    result = bench(cases, columns=columns, flops={"gemm": 4e5}, bytes=lambda text: 1e5 * len(text))
    table = result.cases
    assert (result.status, len(result.comparisons), list(table.index)) == ("pass", 0, list(cases))
    assert table.time.tolist() == pytest.approx([200 * US, 50 * US])
    assert table.calls_per_s.tolist() == pytest.approx([5_000, 20_000])
    assert table.gflops.tolist() == pytest.approx([2, math.nan], nan_ok=True)
    assert table.gb_per_s.tolist() == result.metrics.gb_per_s.tolist() == pytest.approx([3, 4])
    assert table[["bytes", "lines", "start"]].to_numpy().tolist() == [[6, 3, "a"], [2, 1, "x"]]
    assert table.lines.dtype == "int64"
    assert panel(result).headline == "2 cases take from 50.0 µs (<b>soft|max) to 200 µs (gemm) a call"
    assert list(panel(result).tables[0].rows[0]) == [
        *("gemm", "200 µs", "200 µs to 200 µs", "5,000", "2.00", "3.00", "6", "3", "a")
    ]
    assert survives(result, tmp_path)
    assert result.sweep.empty
    assert result.crossovers.empty


def test_budgets_hold_every_case_and_a_failure_names_its_case(clock):
    result = bench({"slow": clock.costing(0.002), "quick": clock.costing(US)}, budgets="time<1ms")
    assert statuses(result) == [("budget time<1ms", "slow", "fail"), ("budget time<1ms", "quick", "pass")]
    with pytest.raises(perfnb.PerfCheckFailed, match=r"\[slow\]"):
        result.raise_for_status()


def test_cases_warm_up_and_then_take_turns_in_changing_order(clock):
    cases = {name: clock.costing(US) for name in "abc"}
    result = bench(cases, warmup=77)
    assert clock.taken[:3] == [(function, 77) for function in cases.values()]
    orders = result.samples.groupby("round").variant.agg("".join)
    assert {"".join(sorted(order)) for order in orders} == {"abc"}
    assert orders.nunique() > 1


def test_columns_see_a_shared_buffer_as_each_case_left_it_and_leave_no_mark():
    buffer = np.zeros(4)

    def total(result):
        value = result.sum()
        result[:] = -1
        return {"total": value}

    cases = {f"add {n}": partial(np.add, buffer, n, out=buffer) for n in (1, 2, 3)}
    assert bench(cases, columns=total, margin="90%").cases.total.tolist() == [4, 8, 12]
    assert buffer.tolist() == [3] * 4


def test_a_column_that_fails_costs_only_its_cell(clock, tmp_path):
    cases = {"text": clock.costing(US, lambda: "abc"), "nothing": clock.costing(US, lambda: None)}
    columns = {
        "bytes": len,
        "odd": lambda _: [1],
        "nan": lambda _: math.nan,
        "long": lambda _: "\udc80" * 999,
    }
    result = bench(cases, columns=columns, bytes=len)
    assert result.status == "warn"
    assert result.cases.bytes.tolist() == pytest.approx([3, math.nan], nan_ok=True)
    assert result.cases[["odd", "nan"]].isna().all(axis=None)
    said = "\n".join(result.findings.message)
    assert "the column 'bytes' is missing for nothing: TypeError" in said
    assert "'odd' is missing for text, nothing: TypeError: a cell holds a number or text, not list" in said
    assert survives(result, tmp_path)
    clash = bench(cases, columns=lambda _: {"time": 1, "mine": 2})
    assert (clash.cases.time["text"], clash.cases.mine["text"], clash.status) == (US, 2, "warn")


def test_a_case_with_a_side_effect_runs_once(tracing, tmp_path):
    def log():
        with open(tmp_path / "log", "a") as file:
            return file.write("x")

    result = perfnb.bench({"log": log, "pure": lambda: 5}, columns={"value": int}, warmup=9)
    assert (tmp_path / "log").read_text() == "x"
    assert result.cases[["samples", "value"]].to_numpy().tolist() == [[0, 1], [0, 5]]
    assert result.cases.low.isna().all()
    assert "each ran once" in panel(result).headline


def test_an_interrupted_table_keeps_its_samples(clock):
    def cost():
        if len(clock.taken) == 18:
            signal.raise_signal(signal.SIGINT)
        return US

    with pytest.raises(KeyboardInterrupt) as caught:
        bench({"a": clock.costing(cost), "b": clock.costing(cost)}, columns={"n": len})
    assert caught.value.report.status == "inconclusive"
    assert caught.value.report.cases.samples.between(2, 9).all()
    assert caught.value.report.cases.n.tolist() == [0, 0]


def test_a_golden_trace_gates_every_case(tracing):
    def calls(count):
        return lambda: [os.getppid() for _ in range(count)]

    run = partial(perfnb.bench, name="table", trace="syscalls", margin="90%")
    run({"first": calls(5), "second": calls(5)}, update_golden=True).raise_for_status()
    failed = run({"first": calls(500), "second": calls(5)}).findings.query("status == 'fail'")
    assert set(failed.variant) == {"first"}


def never(*_):
    raise AssertionError("nothing should have run")


@pytest.mark.parametrize(
    ("cases", "keywords", "message"),
    [
        ([never], {}, "dict of functions"),
        ({}, {}, "dict of functions"),
        ({1: never}, {}, "name of a case"),
        ({"a": "source"}, {}, "function to call"),
        ({"a": never}, {"expect": "faster"}, "not compared"),
        ({"a": never}, {"columns": ["bytes"]}, "columns takes functions"),
        ({"a": never}, {"columns": {"time": len}}, "column 'time' of its own"),
        ({"a": never}, {"warmup": -1}, "warmup takes a whole number"),
        ({"a": never}, {"warmup": 0.5}, "50ms"),
        ({"a": never}, {"warmup": "5MB"}, "wrong unit"),
        ({"gemm": never}, {"flops": {"gem": 1}}, "did you mean 'gemm'"),
        ({"a": never}, {"flops": {"a": -1}}, "zero or more"),
        ({"a": never}, {"bytes": 1, "bytes_moved": 1}, "give only one"),
        ({"a": never}, {"budget": "time<1s"}, "did you mean 'budgets'"),
    ],
)
def test_bench_refuses_bad_input(cases, keywords, message):
    with pytest.raises(perfnb.UsageError, match=message):
        bench(cases, **keywords)


# Sweeps

SIZES = [10, 100, 10_000, 100_000]


@pytest.fixture
def rivals(clock):
    """Their times meet at a size of 1,000."""
    return {"cpu": clock.costing(lambda n: n * US), "gpu": clock.costing(lambda n: (900 + n / 10) * US)}


def test_a_crossover_is_bracketed_and_narrowed(rivals, tmp_path):
    result = sweep(rivals, reversed(SIZES), label="n", flops=lambda n: 1000 * n, refine=20)
    ((variant, overtaken, size, low, high),) = result.crossovers.to_numpy()
    assert (variant, overtaken, result.status) == ("gpu", "cpu", "pass")
    assert 900 < low < 1000 < high < 1100
    assert size == pytest.approx(1000, rel=0.01)
    table = result.sweep.set_index(["variant", "size"])
    assert table.loc["gpu"].verdict[[low, 1000, high]].tolist() == ["slower", "same", "faster"]
    assert table.loc["cpu"].query("not refined").index.tolist() == SIZES
    assert table.loc["cpu"].gflops.tolist() == pytest.approx([1] * len(table.loc["cpu"]))
    assert result.metrics.time["cpu"] == pytest.approx(0.1)
    assert panel(result).headline == f"gpu overtakes cpu between n {low:,} and {high:,}; results equal"
    (curves,) = panel(result).pictures
    assert [point.x for point in curves.series["gpu"]] == table.loc["gpu"].index.tolist()
    assert curves.marks == [(size, "gpu overtakes cpu")]
    assert survives(result, tmp_path)
    assert result.cases.empty


def test_refinement_can_be_limited(rivals):
    assert sweep(rivals, SIZES, refine=0).crossovers[["low", "high"]].to_numpy().tolist() == [[100, 10_000]]
    added = sweep(rivals, SIZES, multiple_of=256).sweep.query("refined")["size"]
    assert len(added)
    assert (added % 256 == 0).all()


@pytest.mark.parametrize(
    ("cost", "said"),
    [
        (lambda n: n / 2, "b is faster at every size measured"),
        (lambda n: n * 1.005, "the times are the same, within 2%"),
        (lambda n: n * (2 if n > 100 else 1), "a is faster at 2 of 4 sizes, and the rest have no winner"),
    ],
)
def test_no_crossover_is_made_up(clock, cost, said):
    result = sweep({"a": clock.costing(lambda n: n * US), "b": clock.costing(lambda n: cost(n) * US)}, SIZES)
    assert result.crossovers.empty
    assert not result.sweep.refined.any()
    assert panel(result).headline == f"no crossover found from size 10 to 100,000: {said}; results equal"


def test_every_crossover_of_every_pair_is_found(clock):
    costs = {"slow": 9 * US, "flat": 2 * US, "dip": lambda n: US if 50 <= n < 5_000 else 3 * US}
    result = sweep({name: clock.costing(cost) for name, cost in costs.items()}, SIZES, refine=20)
    first, second = result.crossovers.itertuples()
    assert (first.variant, first.overtakes, second.variant, second.overtakes) == (
        "dip",
        "flat",
        "flat",
        "dip",
    )
    assert 47 <= first.low < 50 <= first.high < 53
    assert 4_700 < second.low < 5_000 <= second.high < 5_300


def test_a_variant_that_is_wrong_at_one_size_overtakes_nothing(clock, rivals):
    rivals["gpu"] = clock.costing(clock.costs[rivals["gpu"]], lambda n: (n + (n == 100),))
    result = sweep(rivals, SIZES)
    assert statuses(result) == [("outputs", "gpu", "fail")]
    assert result.findings.message[0].startswith("at size 100, the results differ")
    assert result.crossovers.empty
    assert panel(result).headline == "results differ for gpu, so no crossover is named"
    (legend,) = (axes.get_legend() for axes in result.plot("sweep").axes)
    assert [text.get_text() for text in legend.get_texts()] == ["cpu", "WRONG: gpu"]


def test_results_that_could_not_be_compared_are_said_to_be(clock):
    silent = {name: clock.costing(cost, lambda n: None) for name, cost in (("a", US), ("b", 2 * US))}
    assert panel(sweep(silent, SIZES)).headline.endswith("results unchecked")


def test_budgets_and_claims_hold_at_each_chosen_size(rivals):
    result = sweep(rivals, SIZES, expect="faster", budgets="time>1.5ms")
    failed = result.findings.query("status == 'fail'")
    assert failed.rule.tolist() == ["expect faster", "budget time>1.5ms"]
    assert failed.message.str.startswith("at size 10 (also at 100), ").all()


@pytest.mark.parametrize("budget", ["time>1.5ms", "time<5ms", "time<1s", "gflops>1"])
def test_the_explorer_s_what_if_agrees_with_a_budget_at_every_size(rivals, budget):
    keywords = {"flops": lambda n: 1000 * n, "refine": 1}
    (real,) = sweep(rivals, SIZES, budgets=budget, **keywords).evidence.checks
    evidence = sweep(rivals, SIZES, **keywords).evidence
    tried = _Services(evidence).what_if(evidence.checks[0], [budget])
    assert [(each.status, each.message) for _, each in tried] == [
        (each.status, each.message) for each in real.findings
    ]


def test_what_is_of_one_size_says_which(rivals):
    result = sweep(rivals, SIZES, budgets="time>1.5ms", label="n", refine=0)
    (check,) = result.evidence.checks
    assert [bar.label for bar in budget_bars(check)] == [
        f"time > 1.50 ms (at {n})" for n in ("10", "100,000")
    ]
    assert result.plot("order").get_suptitle() == "Samples in order at n 100,000"
    tried = _Services(result.evidence).what_if(check, ["cpu<1s"])
    assert [each.status for _, each in tried] == ["unmeasured", "pass"]


def test_a_sweep_that_stopped_short_cannot_become_the_golden_trace(rivals):
    with pytest.raises(ZeroDivisionError) as stopped:
        sweep(rivals, SIZES, lambda n: n if n < 1000 else 1 / 0, name="short")
    tab = stopped.value.report.widget().go_to("Golden")
    assert (tab.accept.disabled, "before its largest size" in tab.body.value) == (True, True)


def test_a_saved_table_keeps_its_order(clock, tmp_path):
    assert survives(bench({name: clock.costing(US) for name in "zam"}), tmp_path)


def test_inputs_are_untimed_fresh_for_each_call_and_let_go():
    made = []

    def inputs(size):
        assert all(each() is None for each in made)
        time.sleep(0.2)
        values = np.arange(size)
        made.append(weakref.ref(values))
        return values, 2

    def scale(values, by):
        assert values[1] == 1
        values *= by

    def add(values, by):
        values += values

    result = sweep({"scale": scale, "add": add}, np.array([4, 8]), inputs, refine=0, margin="90%")
    assert (result.sweep.samples > 0).all()
    assert (result.sweep.time < 0.1).all()
    assert result.sweep.outputs.dropna().tolist() == ["equal"] * 2


def test_one_function_gives_a_curve(clock):
    result = sweep({"only": clock.costing(lambda x: x * US)}, [0.5, 2.5])
    assert panel(result).headline == "only takes 500 ns at size 0.5 and 2.50 µs at size 2.5"


@pytest.mark.parametrize("where", ["inputs", "sampling"])
def test_an_interrupt_keeps_what_was_found(clock, rivals, where):
    def stop(place, size):
        if (place, size) == (where, 100_000):
            signal.raise_signal(signal.SIGINT)
        return size

    clock.costs[rivals["cpu"]] = lambda n: stop("sampling", n) * US
    with pytest.raises(KeyboardInterrupt) as caught:
        sweep(rivals, SIZES, lambda n: stop("inputs", n), name="cut", update_golden=True)
    kept = caught.value.report
    assert statuses(kept) == [("interrupted", None, "inconclusive")]
    assert kept.crossovers[["low", "high"]].to_numpy().tolist() == [[100, 10_000]]
    assert "Not measured: size 100,000." in panel(kept).notes
    assert "stopped at size 100,000" in caught.value.__notes__[0]


def test_an_exception_is_the_users_own_unless_perfnb_chose_the_size(rivals):
    def only(*sizes):
        return lambda n: dict(zip(sizes, sizes, strict=True))[n]

    with pytest.raises(KeyError) as caught:
        sweep(rivals, SIZES, only(10, 100))
    assert (caught.value.report.status, set(caught.value.report.sweep["size"])) == ("unmeasured", {10, 100})
    with pytest.raises(KeyError) as caught:
        sweep(rivals, SIZES, only())
    assert not hasattr(caught.value, "report")
    result = sweep(rivals, SIZES, only(*SIZES))
    assert (result.status, len(result.crossovers)) == ("warn", 1)
    assert "stopped at size 1,000, which raised KeyError" in result.findings.message[0]


def test_sizes_that_ran_once_have_no_verdict(rivals):
    result = sweep(rivals, SIZES, once=True)
    assert set(result.sweep.verdict.dropna()) == {"inconclusive"}
    assert "no size has a clear winner" in panel(result).headline
    assert "(one run)" in panel(result).tables[0].rows[0][1]


def test_async_functions_are_awaited():
    async def double(n):
        return 2 * n

    assert (sweep({"double": double}, [1, 2], margin="90%").sweep.samples > 0).all()


@pytest.mark.parametrize(
    ("sizes", "keywords", "message"),
    [
        (100, {}, "list of numbers"),
        ([5, 5.0], {}, "two or more different"),
        ([0, 1], {}, "above zero"),
        ([1, math.nan], {}, "above zero"),
        ([(2, 2), (4, 4)], {}, "must be a number"),
        ([1, 2], {"inputs": [1]}, "inputs takes a function"),
        ([1, 2], {"refine": -1}, "refine takes"),
        ([1, 2], {"multiple_of": 0}, "multiple_of takes"),
        ([1, 2], {"expect": "faster"}, "needs a baseline"),
        ([1, 2], {"flops": lambda n: 1 - n}, "zero or more"),
        ([1, 2], {"update_golden": True}, "needs a named check"),
        ([1, 2], {"inputs": lambda n: (n, n)}, "cannot take 2 arguments"),
    ],
)
def test_sweep_refuses_bad_input(sizes, keywords, message):
    with pytest.raises(perfnb.UsageError, match=message):
        sweep({"a": lambda n: never()}, sizes, **keywords)


@given(st.floats(3, 1e8), st.floats(0, 0.5), st.sampled_from([None, 1, 64]))
def test_narrowing_ends_and_never_loses_the_true_size(true, blind, multiple):
    def step(size):
        log = math.log(true / size) / 2
        verdict = "inconclusive" if abs(log) <= blind else "slower" if log > 0 else "faster"
        readings = tuple(Reading(name, 1.0, 30) for name in "ab")
        return Step(size, readings, (Matchup("b", "a", verdict, math.exp(log), None, None),))

    steps = [step(1), step(10**9)]
    while (size := next_size(steps, multiple)) is not None:
        assert size not in [each.size for each in steps]
        assert multiple is None or size % multiple == 0
        steps.append(step(size))
        assert len(steps) < 30
    (found,) = find_crossovers(steps)
    assert found.low < true < found.high
    assert found.size == pytest.approx(true)
    if multiple is None:
        assert found.high / found.low <= math.exp(4 * blind) * RESOLUTION**2 * 1.001
