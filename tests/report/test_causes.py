"""One cause gives one finding, and figures on one card agree or say why."""

import random
import re

import pytest
from builders import report
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import perfnb
from perfnb.judge.goldens.gating import golden_findings
from perfnb.judge.goldens.making import golden_of
from perfnb.judge.verdict import NO_CONFIG, judge
from perfnb.model.advice import Advice
from perfnb.model.check import Evidence
from perfnb.model.lines import LineCost, LineProfile
from perfnb.model.measurement import Source
from perfnb.model.syscalls import SyscallRow
from perfnb.render.highlight import with_code
from perfnb.render.names import short_names
from perfnb.report.card import build_card
from perfnb.report.causes import by_cause, paragraphs

ONE, FOUR = [0.001] * 12, [0.004] * 12
CODE = "for name in names:\n    with open(name) as file:\n        file.read()\nlog.write(text)\nos.stat(path)"


def run(counts, times=ONE, **options):
    """``counts`` is by line and syscall."""
    calls = [SyscallRow(line, name, count, 0, None, None) for (line, name), count in counts.items()]
    (check,) = report({"a": times}, calls=calls, **options).evidence.checks
    return with_variant(check, source=Source.of(CODE, 2))


def with_variant(check, **fields):
    variants = tuple(replace(each, **fields) for each in check.measurement.variants)
    return judge(replace(check.measurement, variants=variants))


def against(old, new):
    found = golden_findings(new, golden_of(old, "", None), NO_CONFIG, None)
    return replace(new, findings=(*new.findings, *found))


def loop(files):
    return {(3, "openat"): files, (3, "close"): files, (4, "read"): 2 * files + 1, (4, "lseek"): files}


def problems(made):
    return by_cause(made.evidence.checks[0])


def test_a_longer_loop_is_one_finding_in_every_format(tmp_path):
    check = against(run(loop(5)), run(loop(50), FOUR))
    assert len(check.findings) == 5
    (finding,) = by_cause(check)
    assert (finding.rule, finding.status) == ("golden syscalls.read", "fail")
    assert paragraphs(finding)[1:] == [
        "This also fails golden syscalls (openat 5 → 50, close 5 → 50, lseek 5 → 50).",
        "This also gives a warning for golden time (1.00 ms → 4.00 ms)",
    ]
    made = perfnb.Report(Evidence((check,)))
    with pytest.raises(perfnb.PerfCheckFailed) as failure:
        made.raise_for_status()
    markdown = made.save(tmp_path / "r.md").read_text()
    for text in (repr(made), markdown, str(failure.value)):
        assert " ".join(text.split()).count("accept it with") == 1
    assert len(made.findings) == 5


def test_a_broken_budget_leads_since_no_new_golden_trace_would_mend_it():
    check = against(run(loop(5)), run(loop(50), budgets=["syscalls<100", "syscalls.read<20"]))
    (finding,) = by_cause(check)
    assert finding.rule == "budget syscalls<100" and "--update-golden" not in finding.message
    assert "budget syscalls.read<20 (101)" in finding.message


def test_separate_causes_stay_separate():
    old = run(loop(5) | {(5, "write"): 1}, memory={"a": 10**6})
    new = run(loop(50) | {(5, "write"): 300}, memory={"a": 10**8}, budgets="time<1us")
    assert sorted(each.rule for each in by_cause(against(old, new))) == [
        "budget time<1us",
        "golden memory",
        "golden syscalls.read",
        "golden syscalls.write",
    ]


def test_a_rule_on_the_same_line_keeps_its_fix():
    (finding,) = by_cause(run({(6, "newfstatat"): 5000}, budgets="syscalls.newfstatat<9"))
    assert finding.status == "fail" and paragraphs(finding)[1].startswith("tight_syscall_loop: line 6")


@pytest.mark.parametrize(
    ("keywords", "rule"),
    [
        ({"outputs": "different", "expect": ["faster", "less-memory"]}, "outputs"),
        ({"expect": ["faster", "not-slower"], "budgets": ["time<2ms", "cpu<1ms"]}, "budget time<2ms"),
        ({"budgets": ["gpu.launches<1", "gpu.syncs<1", "gpu.h2d_bytes<1MB"]}, "budget gpu.launches<1"),
    ],
)
def test_other_causes_with_several_effects(keywords, rule):
    made = report({"a": ONE, "b": FOUR}, **keywords)
    (finding,) = problems(made)
    assert finding.rule == rule and len(made.findings) > 2
    assert [name for name in made.findings["rule"][1:] if name not in finding.message] in ([], [rule])


def test_a_cell_that_ran_once_says_why_once():
    made = report({"a": [], "b": [], "c": []}, once="it wrote a file")
    assert [each.variant for each in problems(made)] == ["b, c"]
    assert " ".join(repr(made).split()).count("it wrote a file") == 1


@pytest.mark.parametrize("seed", range(40))
def test_a_verdict_is_the_quotient_of_its_times_or_the_card_says_why(seed):
    draw = random.Random(seed)
    busy = [draw.choice((1, 1, 1 + seed % 8)) for _ in range(40)]
    times = {"a": [2.3e-3 * each for each in busy], "b": [1e-3 * draw.choice((1, each)) for each in busy]}
    table = build_card(report(times).evidence.checks[0]).variants
    old, new, ratio = (
        float(re.match(r"[\d.]+", text)[0]) for text in (*(row[1] for row in table.rows), table.rows[1][2])
    )
    if stated := re.search(r"would make b ([\d.]+)× faster", table.remark):
        assert float(stated[1]) == pytest.approx(old / new, rel=0.015) and float(stated[1]) != ratio
    else:
        assert ratio == pytest.approx(old / new, rel=0.045)


def test_medians_far_from_the_paired_ratio_are_explained():
    times = {"a": [2.27e-3] * 9 + [8.21e-3] * 11, "b": [1e-3] * 9 + [1.11e-3] * 3 + [3.617e-3] * 8}
    text = " ".join(repr(report(times, expect="faster")).split())
    assert "b is 2.27× faster" in text and "it is 2.27× faster" in text
    assert "Dividing these times would make b 7.40× faster" in text


def test_a_line_s_figures_are_reconciled_with_the_run_s_and_the_advice_s():
    row = LineCost("In[1]", 2, "<module>", "f()", 0.9, samples=90, peak_bytes=3_400_000, checked=True)
    check = with_variant(run({}, memory={"a": 3_000_000}), lines=LineProfile((row,), 1.0, 100))
    advice = Advice("row_loop", "In[1]", 2, "f()", "loops: 57% of the time", "stop", 0.57, 0.57, variant="a")
    card = build_card(replace(check, advice=(advice,)))
    assert "can exceed the run's peak of 3.00 MB" in card.lines[0].remark
    assert "57% of the time (the whole line takes 90%)" in card.advice[0].text


@given(
    st.lists(st.text("ab", max_size=3).map(lambda part: f"{'x' * 30}{part}{'y' * 30}") | st.text(max_size=50))
)
def test_short_names_stay_distinct(names):
    short = short_names(names, 16)
    assert len(set(short)) == len(set(names)) and all(len(name) <= 16 for name in short)


def test_long_variant_names_can_be_told_apart_on_the_card_and_in_charts():
    names = [f"numpy_with_preallocated_{size}_output_buffer_and_a_blocked_loop" for size in (32, 64)]
    made = report(dict(zip(names, (FOUR, ONE), strict=True)))
    cells = re.findall(r">([^<>]*…[^<>]*)</td>", made._repr_mimebundle_()["text/html"])
    legend = [text.get_text() for text in made.plot("order").axes[0].get_legend().get_texts()]
    for first, second in (cells[:2], legend):
        assert "32" in first and "64" in second


def test_a_quoted_name_is_set_as_code_and_the_rest_stays_text():
    html = with_code("`out` and `<b>` differ")
    assert re.fullmatch(r"<span [^<>]*>out</span> and `&lt;b&gt;` differ", html)


def test_fixed_thresholds_are_on_neither_the_card_nor_the_markdown(tmp_path):
    made = report({"a": FOUR, "b": ONE}, expect="faster", lost=0.2)
    assert made.evidence.checks[0].assessments
    for text in (repr(made), made._repr_mimebundle_()["text/html"], made.save(tmp_path / "r.md").read_text()):
        assert not re.search("fixed|uncontended", text, re.IGNORECASE)
