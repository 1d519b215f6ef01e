"""The verdict over process pairs, the claims' refusals, and results that cross between processes."""

import dataclasses
import datetime
import decimal
import enum
import math
import pickle
import pickletools
import random
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from builders import report
from fake_timing import timing
from msgspec.structs import replace
from scipy import stats

import perfnb
from perfnb.equivalence.portable import Packer
from perfnb.equivalence.shapes import freeze
from perfnb.judge.verdict import NO_CONFIG, judge
from perfnb.model.check import Evidence
from perfnb.model.config import Config
from perfnb.model.lines import LineCost, LineProfile
from perfnb.model.options import Options
from perfnb.model.revisions import ARM_FIELDS, SHARED_FIELDS, Process, ProcessPair, Revisions
from perfnb.model.samples import Samples
from perfnb.revisions.interleaving import interleave
from perfnb.revisions.panel import revisions_panel
from perfnb.revisions.protocol import Timed
from perfnb.revisions.results import PackedResults, compare_labels
from perfnb.revisions.slowdowns import find_slowdowns
from perfnb.revisions.verdict import is_settled, judge_revisions
from perfnb.stats.processes import ProcessRatio, student_quantile

ROUNDS = 40
NATIVE = {"python": "aa"}
ARM = dict.fromkeys(ARM_FIELDS, "x") | {"native_hashes": NATIVE, "build_environment": {}}
MANIFEST = dict.fromkeys(SHARED_FIELDS, "x") | {
    "comparison_kind": "application",
    "baseline": ARM,
    "candidate": ARM,
}


def compared(ratios, manifest=MANIFEST, config=None, **keywords):
    """Within a pair, every round gives the same ratio."""
    times = {"main": [1e-3] * ROUNDS * len(ratios), "now": [1e-3 * r for r in ratios for _ in range(ROUNDS)]}
    (check,) = report(times, **keywords).evidence.checks
    process = Process(1000, "x", NATIVE)
    revisions = Revisions(manifest, (ProcessPair(ROUNDS, process, process),) * len(ratios), (3, 5, 10))
    return judge_revisions(replace(check.measurement, revisions=revisions), config or NO_CONFIG)


@pytest.mark.parametrize("freedom", [1, 2, 3, 4, 9, 30, 99])
def test_student_s_quantiles(freedom):
    for alpha in (0.2, 0.01, 0.01 / 3):
        assert student_quantile(alpha, freedom) == pytest.approx(stats.t.isf(alpha / 2, freedom))


def test_the_interval_holds_the_truth_at_every_look():
    generator, missed = random.Random(1), 0
    for _ in range(1500):
        ratios = [1.2 * math.exp(generator.gauss(0, 0.03)) for _ in range(10)]
        intervals = [ProcessRatio(ratios[:pairs], 3).interval for pairs in (3, 5, 10)]
        missed += any(not low < 1.2 < high for low, high in intervals)
    assert 3 <= missed <= 25  # 15 are expected


@pytest.mark.parametrize(
    ("ratios", "keywords", "status", "settled"),
    [
        ([1.0, 1.001, 0.999], {}, "pass", True),
        ([1.0, 1.001, 0.999], {"lost": 0.4}, "pass", True),
        ([1.05, 1.051, 1.049], {}, "pass", True),
        ([1.2, 1.201, 1.199], {}, "fail", True),
        ([1.2, 1.201, 1.199], {"lost": 0.4}, "fail", True),
        ([1.2, 1.201, 1.199], {"config": Config("", "", fail_on_regression=False)}, "warn", True),
        # Every one of the 120 rounds is slower, and that is still only three processes' word.
        ([1.3, 1.15, 1.02], {}, "unmeasured", False),
        ([1.3, 1.15, 1.02], {"config": Config("", "", fail_on_regression=False)}, "warn", False),
        ([1.2, 1.05, 0.95], {}, "inconclusive", False),
        ([1.10, 1.14] * 5, {}, "fail", False),
        ([1.2, 1.21, 1.19] * 3 + [0.3], {}, "fail", True),
        ([1.0, 1.01, 0.99] * 3 + [3.0], {}, "pass", True),
        ([1.07, 1.11] * 5, {}, "inconclusive", False),
        ([0.5] * 3, {"outputs": "different"}, "fail", True),
        ([0.5] * 3, {"outputs": "unchecked"}, "inconclusive", True),
        ([0.5] * 3, {"outputs": "unchecked", "no_compare": True}, "pass", True),
        ([0.5] * 3, {"expect": "faster"}, "pass", True),
        ([0.5] * 3, {"expect": "faster", "lost": 0.4}, "inconclusive", False),
        ([0.01] * 3, {"expect": "faster", "lost": 0.4}, "pass", True),
        ([1.0] * 3, {"expect": "faster"}, "fail", True),
        ([0.5] * 2, {}, "unmeasured", True),
    ],
)
def test_the_verdict(ratios, keywords, status, settled):
    check = compared(ratios, **keywords)
    assert (check.status, is_settled(check), check.comparisons[0].pairs) == (status, settled, len(ratios))
    assert check.figures["now"]["time"].low is None


def test_rare_slow_runs_are_pointed_out():
    measurement = compared([1.0, 1.001, 0.999]).measurement
    slowed = (
        one._replace(wall_ns=one.wall_ns * 20) if one.variant and one.round % 10 == 0 else one
        for one in measurement.samples.rows()
    )
    check = judge_revisions(replace(measurement, samples=Samples.of(slowed)))
    (finding,) = (each for each in check.findings if each.status != "pass")
    assert (finding.rule, finding.status) == ("rare_slow_runs", "warn")
    assert finding.observed == pytest.approx(2.77, abs=0.01)


def first_samples(*run_ns):
    def client(each_ns):
        def tell(order):
            time.sleep(0.003)  # as when each message waits for a core
            cold_ns = 20_000 + order.runs * each_ns
            return Timed(timing(order.runs, cold_ns / 1e9), None)

        return SimpleNamespace(estimates={"v": 0.06}, tell=tell)  # the estimate met a stall too

    return sorted(interleave(list(map(client, run_ns)), ("v", "v"), Options(max_seconds=0.01))[:2])


def test_slow_messages_do_not_shrink_the_samples():
    old, new = first_samples(1000, 1200)
    assert new.seconds / old.seconds == pytest.approx(1.2, abs=0.01)


def test_quick_and_slow_code_are_as_exposed_to_contention():
    old, new = first_samples(100_000, 3_000_000)
    assert (old.runs, new.runs) == (30, 1)


def test_a_side_idles_for_as_long_as_the_other_puts_its_inputs_back():
    orders = {}

    def client(restoring_ns):
        def tell(order):
            orders[restoring_ns] = order
            taken = timing(order.runs, order.runs * 1e-4)
            return Timed(taken._replace(spent_ns=taken.spent_ns + order.runs * restoring_ns), None)

        return SimpleNamespace(estimates={"v": 1e-4}, tell=tell)

    interleave([client(0), client(3_000_000)], ("v", "v"), Options(max_seconds=0.01))
    assert [orders[side].runs for side in (0, 3_000_000)] == [1, 1]
    assert [orders[side].idle_seconds for side in (0, 3_000_000)] == pytest.approx([0.003, 0])
    assert all(order.warm_ups for order in orders.values())


@pytest.mark.parametrize("field", ["arm", "binary_sha256", "runtime_sha256"])
def test_a_gap_in_a_frame_is_named(field):
    first, *rest = perfnb.Report(Evidence((compared([1.0] * 3),))).runs.to_dict("records")
    runs = [first | {field: pd.NA}, *rest]
    with pytest.raises(ValueError, match=field):
        perfnb.validate_identity(MANIFEST, runs)
    assert perfnb.assess_pairs(runs, 3)["accepted"] == (field != "arm")


def test_a_comparison_that_changed_two_things_is_refused():
    check = compared([2.0] * 3, MANIFEST | {"candidate": ARM | {"compiler_sha256": "other"}})
    assert check.status == "unmeasured" and "compiler_sha256 differs" in check.findings[0].message
    assert revisions_panel(check).headline == "now cannot be compared with main"


def test_the_fixed_thresholds_decide_nothing(tmp_path):
    check = compared([1.05] * 3)
    (assessment,) = check.assessments
    assert (check.status, assessment.kind, assessment.accepted) == ("pass", "control", False)
    assert assessment.reasons == ("the median time ratio is 1.05, over the limit of 1.03",)
    saved = perfnb.Report(Evidence((check,)))
    assert perfnb.load(saved.save(tmp_path / "r.json")) == saved


def test_an_ordinary_claim_has_its_assessment_and_its_runs():
    times = {"old": [1e-3] * 30, "new": [0.96e-3] * 30}
    claimed = report(times, expect="faster")
    (assessment,) = claimed.evidence.checks[0].assessments
    assert (claimed.status, assessment.accepted, assessment.limit) == ("pass", False, 0.95)
    assert perfnb.assess_pairs(claimed.runs, 30, primary=True)["reasons"] == list(assessment.reasons)
    assert "uncontended" in perfnb.assess_pairs(report(times, lost=0.2).runs, 30)["reasons"][0]
    assert revisions_panel(report(times).evidence.checks[0]) is None
    assert report({"alone": [1e-3] * 30}).runs.empty


@pytest.mark.parametrize(
    ("new", "keywords", "status"),
    [
        ([1e-3] * 30, {}, "pass"),
        ([2e-3] * 30, {}, "fail"),
        ([1e-3] * 2, {}, "unmeasured"),
        ([1e-3] * 30, {"lost": 0.2}, "inconclusive"),
        ([1e-3] * 30, {"outputs": "unchecked"}, "unmeasured"),
    ],
)
def test_a_memory_claim_shares_the_refusals(new, keywords, status):
    times = {"old": [1e-3] * len(new), "new": new}
    assert report(times, expect="less-memory", memory={"old": 9000}, **keywords).status == status


def test_contention_that_cannot_be_measured_is_only_noted():
    measurement = (
        report({"old": [2e-3] * 30, "new": [1e-3] * 30}, expect="faster").evidence.checks[0].measurement
    )
    check = judge(replace(measurement, samples=replace(measurement.samples, delay_ns=(None,) * 60)))
    assert check.status == "pass" and "contention cannot be measured" in check.findings[0].message


class Colour(enum.Enum):
    RED, BLUE = 1, 2


@dataclasses.dataclass(frozen=True)
class Point:
    x: float


def across(old, new):
    sides = []
    for value, folder in ((old, "/copies/a"), (new, "/copies/b")):
        data = pickle.dumps(Packer(folder).pack(freeze(value)), 4)
        words = {word for _, word, _ in pickletools.genops(data) if isinstance(word, str)}
        assert not any(word.partition(".")[0] in ("numpy", "pandas", __name__) for word in words)
        sides.append(PackedResults({"`x`": pickle.loads(data)}))
    return compare_labels(*sides, Options())["`x`"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: np.arange(6, dtype=">f4").reshape(2, 3).T * n,
        lambda n: np.float32(n),
        lambda n: np.zeros((0, n)),
        lambda n: np.array(["a" * n, ""]),
        lambda n: np.array([n, "NaT"], "M8[ns]"),
        lambda n: np.array([[1, n], None, Point(n)], object),
        lambda n: pd.DataFrame(
            {"s": ["a", None], "x": [np.nan, n]}, pd.date_range("2020", periods=2, tz="UTC")
        ),
        lambda n: pd.Series(pd.cut([1, 5], [0, n, 9])),
        lambda n: {np.int64(n): 1, (np.str_("a"), Colour.RED): 2, Point(1): 3},
        lambda n: {Colour(n), datetime.date(2020, 1, 1)},
        lambda n: [Colour(n), decimal.Decimal(1)],
        lambda n: Point(n),
        lambda n: Path(str(n)),
        lambda n: pd.Timestamp(n),
        lambda n: 10**30 + n,
    ],
)
def test_results_cross_without_their_libraries(make):
    assert across(make(1), make(1)).state == "equal"
    assert across(make(1), make(2)).state == "different"


def test_what_crossing_keeps_and_drops():
    assert across(np.float32([1]), np.float32([1.000001])).state == "equal"
    assert across([Path("/copies/a/x"), "/copies/a/y"], [Path("/copies/b/x"), "/copies/b/y"]).state == "equal"
    assert across(iter([1]), iter([1])).state == across({object(): 1}, {object(): 1}).state == "unchecked"
    assert across([object()], [object()]).state == "unchecked"


def with_cpu(measurement, cpu_ratio, lost):
    """The baseline's samples lose that share to other processes, and the candidate's lose none."""

    def changed(one):
        wall, cpu = 4_000_000, round(4_000_000 * (1 - lost))
        if one.variant:
            return one._replace(wall_ns=3_000_000, cpu_ns=round(cpu * cpu_ratio), delay_ns=0)
        return one._replace(wall_ns=wall, cpu_ns=cpu, delay_ns=wall - cpu)

    return replace(measurement, samples=Samples.of(map(changed, measurement.samples.rows())))


@pytest.mark.parametrize(
    ("cpu_ratio", "lost", "verdict", "status"),
    [
        (1.16, 0.4, "inconclusive", "unmeasured"),
        (1.05, 0.4, "inconclusive", "pass"),  # either clock is within the threshold
        (0.9, 0.4, "faster", "pass"),
        (1.16, 0.0, "faster", "pass"),  # as where threads share the work
    ],
)
def test_there_is_no_verdict_where_a_busy_machine_s_clocks_disagree(cpu_ratio, lost, verdict, status):
    check = judge_revisions(with_cpu(compared([1.0] * 3).measurement, cpu_ratio, lost))
    assert (check.comparisons[0].verdict, check.status) == (verdict, status)
    assert is_settled(check) == (status == "pass")


@pytest.mark.parametrize("claim", [{}, {"expect": "faster"}, {"expect": "not-slower"}])
def test_the_same_holds_within_one_kernel(claim):
    measurement = report({"old": [1e-3] * 30, "new": [1e-3] * 30}, **claim).evidence.checks[0].measurement
    check = judge(with_cpu(measurement, 1.16, 0.4))
    assert (check.comparisons[0].verdict, check.status) == ("inconclusive", "inconclusive")
    said = " ".join(repr(perfnb.Report(Evidence((check,)))).split())
    assert "CPU time points the other way, at 1.16×" in said and "no slower" not in said
    sleeping = replace(
        check.measurement.samples, cpu_ns=tuple(ns // 100 for ns in check.measurement.samples.cpu_ns)
    )
    assert judge(replace(check.measurement, samples=sleeping)).comparisons[0].verdict == "faster"


def lines(seconds, **rows):
    """Each keyword is a function, with the seconds of each of its lines."""
    costs = (
        LineCost("a.py", number, function, source, spent)
        for function, own in rows.items()
        for number, (source, spent) in enumerate(own.items())
    )
    return LineProfile(tuple(costs), seconds, samples=600)


def test_edited_lines_and_renamed_functions_are_blamed_only_for_their_growth():
    old = lines(10, f={"a": 1, "b": 3}, g={"c": 4}, h={"d": 2})
    new = lines(14, f={"a": 1, "b, edited": 3}, renamed={"c": 4}, h={"new": 4, "d": 2})
    functions, found = find_slowdowns([(old, new)], (10, 14))
    assert [(each.function, each.before, each.after) for each in functions] == [("h", 2, 6)]
    assert [(each.source, each.before, each.after) for each in found] == [("new", 0, 4)]
    assert find_slowdowns([(old, replace(new, samples=5))], (10, 14)) == ((), ())
