"""The source with its costs, and the size of a card."""

from html.parser import HTMLParser

import nbformat
import pytest
from builders import report, trace
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import perfnb
from perfnb.formats.evidence import MIME_TYPE, from_data
from perfnb.judge.verdict import judge
from perfnb.model.check import Evidence
from perfnb.model.gpu import GpuEvent, GpuTrace
from perfnb.model.measurement import Source
from perfnb.model.syscalls import SyscallRow
from perfnb.render.highlight import highlighted
from perfnb.report.annotated import listings
from perfnb.report.gpu_card import build_gpu_card


def changed(made, **fields):
    measurement = made.evidence.checks[0].measurement
    return judge(
        replace(measurement, variants=tuple(replace(each, **fields) for each in measurement.variants))
    )


def saved_bytes(bundle):
    """On disk, which is some three times its compact JSON."""
    cell = nbformat.v4.new_code_cell(outputs=[nbformat.v4.new_output("display_data", bundle)])
    return len(nbformat.v4.writes(nbformat.v4.new_notebook(cells=[cell])).encode())


def test_each_line_has_its_calls_transfers_and_findings():
    events = (
        GpuEvent("copy", "c", "physical", direction="h2d", bytes=2000, line=2),
        *[GpuEvent("kernel", "k", "physical", line=3)] * 2,
        GpuEvent("copy", "c", "physical", direction="d2h", line=3),
    )
    calls = [
        SyscallRow(3, "read", 100, 0, 0, 9),
        SyscallRow(3, "brk", 2, 0, 0, None),
        SyscallRow(None, "brk", 5, 0, 0, None),
    ]
    check = changed(
        report({"a": [0.001] * 12}, calls=calls, budgets="syscalls.read<9"), gpu=GpuTrace("t", events, ())
    )
    (listing,) = listings(check)
    assert [
        (line.number, line.syscalls, line.gpu, [f.rule for f in line.findings]) for line in listing.lines
    ] == [
        (2, "", "↑ 2.00 kB", []),
        (3, "100 read + 2 more", "2 launches, ↓ 1 copy", ["budget syscalls.read<9"]),
    ]
    assert "5 syscalls came from no line" in listing.remark


def test_what_was_not_traced_has_no_column():
    (listing,) = listings(report({"a": [0.001]}, calls=None).evidence.checks[0])
    assert (listing.traced, "Syscalls were not measured" in listing.remark) == (False, True)


def test_a_long_cell_keeps_its_costly_lines():
    made = report({"a": [0.001]}, calls=[SyscallRow(900, "read", 1, 0, 0, 1)])
    (listing,) = listings(changed(made, source=Source.of("x = 1\n" * 1000, 2)), most_lines=3)
    assert [line.number for line in listing.lines] == [2, 3, 900]
    assert listing.remark.startswith("3 of 1,000 lines")


@given(st.text("<>&'\"#\n\t\\{}f$ 1a") | st.text())
def test_highlighting_changes_no_character(text):
    source = Source.of(text, 5)
    for number, html in highlighted(source).items():
        parser, pieces = HTMLParser(), []
        parser.handle_data = pieces.append
        parser.feed(html)
        parser.close()
        assert "".join(pieces) == source.line(number)
    assert len(highlighted(source)) == text.count("\n") + 1


@pytest.mark.parametrize(("variants", "rounds", "lines"), [(2, 20_000, 1), (8, 300, 10), (1, 12, 150)])
def test_a_card_stays_under_100_kb(variants, rounds, lines):
    calls = trace(
        [SyscallRow(2 + line, name, 10**6, 1, 1.0, 1) for line in range(lines) for name in ("read", "brk")]
    )
    times = {f"v{index}": [0.0012345] * rounds for index in range(variants)}
    made = report(times, calls=calls, budgets=["syscalls<1", "time<1us"])
    made = perfnb.Report(Evidence((changed(made, source=Source.of("data = read(file)\n" * lines, 2)),)))
    bundle = made._repr_mimebundle_()
    assert saved_bytes(bundle) < 100_000
    (copy,), (whole,) = from_data(bundle[MIME_TYPE]).checks, made.evidence.checks
    assert (copy.figures, copy.findings) == (whole.figures, whole.findings)
    assert copy.measurement.variants[0].syscalls.by_name() == calls.by_name()
    kept = len(copy.measurement.samples.runs)
    assert kept % variants == 0
    assert (kept < variants * rounds) == any(f"first {kept:,} of" in note for note in copy.measurement.notes)
    assert bundle["text/html"].count("against a budget") >= min(12, 2 * max(1, variants - 1))


def test_a_second_measurement_is_cut_like_the_first():
    (check,) = report({"a": [0.001] * 3000}).evidence.checks
    check = replace(check, measurement=replace(check.measurement, second_samples=check.measurement.samples))
    bundle = perfnb.Report(Evidence((check,)))._repr_mimebundle_()
    assert saved_bytes(bundle) < 100_000
    assert "of 3,000 samples of the second" in from_data(bundle[MIME_TYPE]).checks[0].measurement.notes[1]


def test_gpu_work_on_many_streams_lines_and_buffers_fits_and_shows_the_busiest():
    events = [
        GpuEvent(
            "copy", "c", "physical", 10 * i, 10 * i + 5, "h2d", 8, 0, i, None, 2 + min(i, 79), f"b{i}", 0
        )
        for i in range(2000)
    ]
    made = report({"a": [0.001] * 500, "b": [0.001] * 500})
    check = changed(made, gpu=GpuTrace("test", tuple(events), ()), source=Source.of("up()\n" * 80, 2))
    bundle = perfnb.Report(Evidence((check,)))._repr_mimebundle_()
    assert saved_bytes(bundle) < 100_000
    assert from_data(bundle[MIME_TYPE]).checks[0].figures == check.figures
    detail = build_gpu_card(check).details[0]
    assert detail.lines.rows[-1][:2] == ("81", "1,921")
    assert "on at least 64 streams" in " ".join(detail.facts)
    assert [line.number for line in listings(check, most_lines=1)[0].lines] == [81]


def test_many_checks_show_the_worst_that_fit():
    passing, failing = (
        report({"a": [0.001]}, name=n, budgets=b)
        for n, b in (("fine", "syscalls<999"), ("bad", "syscalls<1"))
    )
    html = perfnb.Report(
        Evidence(passing.evidence.checks * 200 + failing.evidence.checks)
    )._repr_mimebundle_()["text/html"]
    assert len(html) < 50_000
    assert "against a budget" in html
    assert "more are in report.checks" in html
