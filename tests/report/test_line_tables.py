"""Time by line on the card, in the frame and in the report page."""

import pytest
from builders import report
from msgspec.structs import replace

import perfnb
from perfnb.formats.notebook_copy import for_notebook, stored_bytes
from perfnb.judge.verdict import judge
from perfnb.model.check import Evidence
from perfnb.model.lines import LineCost, LineProfile
from perfnb.report.card import build_card
from perfnb.report.html import cards
from perfnb.report.text import evidence_text

ROWS = (
    LineCost("In[2]", 7, "clean", "x = a <b> c", python_seconds=0.45, gc_seconds=0.25, samples=70),
    LineCost("In[3]", 3, "<module>", "f.read()", waiting_seconds=0.28, samples=28, checked=True),
    LineCost(
        "In[3]", 2, "<module>", "big = zeros(n)", native_seconds=0.01, peak_bytes=80_000_000, checked=True
    ),
    LineCost("steps.py", 9, "tidy", "pass", python_seconds=0.01, samples=1),
)


def with_lines(rows=ROWS, samples=100, **options):
    measurement = report({"a": [1.0] * 12}, **options).evidence.checks[0].measurement
    variant = replace(measurement.variants[0], lines=LineProfile(rows, 1.0, samples))
    return Evidence((judge(replace(measurement, variants=(variant,))),))


def test_the_card_shows_the_lines_that_take_time_or_memory():
    expected = """
  a: time and memory by line
  line           share              time  in           memory
  In[2]:7 clean    70%  ███████   700 ms  Python, GC           x = a <b> c
  3                28%  ███       280 ms  waiting              f.read()
  2                 1%           10.0 ms  native      80.0 MB  big = zeros(n)
  100 samples; 1 more line in report.lines took 1%."""
    assert expected in evidence_text(with_lines())
    html = cards(with_lines(), 90_000)
    assert html.index("x = a &lt;b&gt; c") < html.index("<details")


def test_the_report_page_has_every_line_and_loads_whole(tmp_path):
    made = perfnb.Report(with_lines())
    path = made.save(tmp_path / "r.html")
    assert "steps.py:9 tidy" in path.read_text()
    assert perfnb.load(path).lines.equals(made.lines)
    assert made.lines.share.tolist() == pytest.approx([0.7, 0.28, 0.01, 0.01])


def test_too_few_samples_give_memory_and_no_share():
    evidence = with_lines(samples=5)
    (table,) = build_card(evidence.checks[0]).lines
    assert [(row.where, row.share, row.memory) for row in table.rows] == [("2", "", "80.0 MB")]
    assert table.remark.startswith("Too few samples")
    assert perfnb.Report(evidence).lines.share.isna().all()


@pytest.mark.parametrize(("budget", "shown"), [("time<2s", False), ("syscalls.read<900", True)])
def test_syscall_rows_are_folded_unless_a_budget_concerns_them(budget, shown):
    evidence = with_lines(budgets=budget)
    assert ("openat" in evidence_text(evidence)) == shown
    assert ("<details open" in cards(evidence, 90_000)) == shown


def test_many_lines_keep_a_notebook_small():
    rows = tuple(replace(ROWS[0], line=line, source="x" * 120) for line in range(500))
    assert stored_bytes(for_notebook(with_lines(rows))) <= 60_000
