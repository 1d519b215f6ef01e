import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trace_builders import CARD, LAVAPIPE, MS, event, kernel, readback, trace, upload

from perfnb.judge.gpu.analysis import analyse
from perfnb.judge.gpu.intervals import covered, merged, overlap
from perfnb.judge.gpu.rules import gpu_findings
from perfnb.judge.gpu.summary import MAX_LANES, MAX_LINES, MAX_RANGES
from perfnb.model.check import Figure
from perfnb.model.gpu import BufferRange, Flow, GpuEvent, GpuLine, GpuSummary, Lane
from perfnb.model.metrics import GPU_METRICS

TIMES = {"gpu.kernel_time", "gpu.transfer_time"}
WORK = (
    upload(4000, 0, 4 * MS, device=0, stream=1, memory="pageable", line=2),
    upload(8000, 2 * MS, 4 * MS, device=1, stream=1, memory="pinned", line=2),
    kernel(5 * MS, 3 * MS, device=0, stream=1, line=3),
    kernel(7 * MS, 3 * MS, device=0, stream=2, line=3),
    event("sync", 8 * MS, 50 * MS, line=4),
    event("memset", 11 * MS, MS, bytes=64, device=0, stream=1, line=4),
    event("copy", 12 * MS, MS, direction="d2d", bytes=500, device=0, stream=1, line=4),
    readback(16, 14 * MS, MS, device=0, stream=1, memory="pinned", line=5),
    readback(17, 15 * MS, MS, device=0, stream=1, memory="pinned", line=5),
)


def test_every_metric():
    figures, summary = analyse(trace(*WORK, submissions=7, peak_bytes=900))
    assert figures == {
        "gpu.h2d_bytes": Figure(12000, "count"),
        "gpu.d2h_bytes": Figure(33, "count"),
        "gpu.launches": Figure(2, "count"),
        "gpu.submissions": Figure(7, "count"),
        "gpu.readbacks": Figure(1, "count"),
        "gpu.scalar_syncs": Figure(1, "count"),
        "gpu.syncs": Figure(1, "count"),
        "gpu.kernel_time": Figure(0.005, "run"),
        "gpu.transfer_time": Figure(0.008, "run"),
        "gpu.memory": Figure(900, "count"),
    }
    assert summary.unmeasured == {}


def test_the_summary():
    _, summary = analyse(trace(*WORK))
    assert (summary.span_seconds, summary.busy_seconds, summary.overlap_seconds) == (0.016, 0.014, 0.001)
    assert summary.flows == (
        Flow("h2d", 2, 12000, 0.006, 1.5e6, 4000, 8000),
        Flow("d2h", 2, 33, 0.002, 16500, 0, 33),
        Flow("d2d", 1, 500, 0.001, 5e5, None, None),
    )
    assert summary.lanes == (Lane(0, 1, 6, 0.011), Lane(0, 2, 1, 0.003), Lane(1, 1, 1, 0.004))
    assert summary.lines == (
        GpuLine(2, 2, 12000, 0, 0, 0, 0, 0),
        GpuLine(3, 0, 0, 0, 0, 0, 2, 0),
        GpuLine(4, 0, 0, 0, 0, 0, 0, 1),
        GpuLine(5, 0, 0, 1, 1, 33, 0, 0),
    )


def test_no_events_is_a_measured_zero_but_untold_totals_are_not():
    figures, summary = analyse(trace())
    assert set(summary.unmeasured) == {"gpu.submissions", "gpu.memory"}
    assert {figure.value for figure in figures.values()} == {0}
    assert summary.span_seconds is None


def test_a_missing_upload_size_leaves_the_other_direction_measured():
    figures, summary = analyse(trace(upload(None, 0, MS), upload(100, MS, MS)))
    assert "1 of 2 host-to-device" in summary.unmeasured["gpu.h2d_bytes"]
    assert figures["gpu.d2h_bytes"] == figures["gpu.readbacks"] == Figure(0, "count")
    assert summary.flows == (Flow("h2d", 2, None, 0.002, None, None, None),)


def test_a_readback_without_a_size_may_be_a_scalar_sync():
    _, summary = analyse(trace(readback(None), readback(4), submissions=2, peak_bytes=0))
    assert set(summary.unmeasured) - TIMES == {"gpu.d2h_bytes", "gpu.readbacks", "gpu.scalar_syncs"}


def test_a_copy_of_unknown_direction_makes_lower_bounds_of_the_copies_alone():
    figures, _ = analyse(trace(event("copy", 0, MS, bytes=100), kernel(MS, MS)))
    exact = {metric for metric, figure in figures.items() if figure.basis != "lower bound"}
    assert exact == {"gpu.launches", "gpu.syncs", "gpu.kernel_time"}


def test_a_gap_makes_every_figure_a_lower_bound():
    figures, _ = analyse(trace(*WORK, gap="records were dropped", submissions=7, peak_bytes=1))
    assert {metric: figure.basis for metric, figure in figures.items()} == dict.fromkeys(
        GPU_METRICS, "lower bound"
    )


def test_unseen_kernels_did_not_take_zero_seconds():
    figures, summary = analyse(trace(upload(100, 0, MS), blind={"gpu.launches": "needs CUPTI"}))
    assert summary.unmeasured["gpu.launches"] == summary.unmeasured["gpu.kernel_time"] == "needs CUPTI"
    assert figures["gpu.transfer_time"] == Figure(0.001, "run")
    assert summary.busy_seconds is summary.overlap_seconds is None


@pytest.mark.parametrize("untimed", [kernel(), kernel(5), kernel(5, -1)])
def test_untimed_events(untimed):
    figures, summary = analyse(trace(kernel(0, MS), untimed))
    assert figures["gpu.kernel_time"] == Figure(0.001, "lower bound")
    assert figures["gpu.launches"] == Figure(2, "count")
    assert summary.span_seconds is summary.busy_seconds is summary.lanes[0].busy_seconds is None
    assert "no times" in analyse(trace(untimed))[1].unmeasured["gpu.kernel_time"]


@pytest.mark.parametrize(
    "software", [trace(*WORK, devices=(CARD, LAVAPIPE)), trace(*WORK, event("sync", source="software"))]
)
def test_a_software_adapter_has_counts_but_no_times(software):
    figures, summary = analyse(software)
    assert all("software adapter" in summary.unmeasured[metric] for metric in TIMES)
    assert figures["gpu.h2d_bytes"] == Figure(12000, "count")
    times = [summary.span_seconds, summary.busy_seconds, summary.overlap_seconds]
    times += [lane.busy_seconds for lane in summary.lanes]
    times += [each for flow in summary.flows for each in (flow.seconds, flow.bytes_per_second)]
    assert set(times) == {None}


def test_ranges_merge_within_one_buffer_and_direction():
    copies = [
        upload(size, buffer="a", offset=offset) for offset, size in ((40, 10), (0, 10), (10, 5), (8, 4))
    ]
    others = [readback(20, buffer="a", offset=10), upload(5, buffer="b", offset=15), upload(5, buffer="c")]
    assert analyse(trace(*copies, *others))[1].ranges == (
        BufferRange("a", "d2h", 10, 30),
        BufferRange("a", "h2d", 0, 15),
        BufferRange("a", "h2d", 40, 50),
        BufferRange("b", "h2d", 15, 20),
    )


def test_the_summary_is_capped_and_keeps_what_matters_most():
    events = [upload(1, stream=n, line=n, buffer=str(n), offset=0) for n in range(500)]
    figures, summary = analyse(trace(*events, upload(9, stream=499, line=499, buffer="z", offset=0)))
    assert [len(each) for each in (summary.lanes, summary.lines, summary.ranges)] == [
        MAX_LANES,
        MAX_LINES,
        MAX_RANGES,
    ]
    assert (summary.lanes[-1].stream, summary.lines[-1].line, summary.ranges[-1].buffer) == (499, 499, "z")
    assert figures["gpu.h2d_bytes"].value == 509


INTERVALS = st.lists(
    st.builds(lambda start, length: (start, start + length), st.integers(-20, 60), st.integers(0, 15)),
    max_size=12,
)


def points(intervals):
    return {point for start, end in intervals for point in range(start, end)}


@given(INTERVALS, INTERVALS)
def test_interval_arithmetic_agrees_with_sets(first, second):
    assert covered(first) == len(points(first))
    assert overlap(first, second) == len(points(first) & points(second))
    union = list(merged(first))
    edges = [edge for interval in union for edge in interval]
    assert points(union) == points(first)
    assert edges == sorted(set(edges))


NUMBERS = st.sampled_from([None, 0, 4, 5000, 2 * MS, 100 * MS])
IDS = st.sampled_from([None, 0, 1])
EVENTS = st.builds(
    GpuEvent,
    st.sampled_from(["copy", "kernel", "memset", "sync"]),
    st.just("name"),
    st.just("physical"),
    NUMBERS,
    NUMBERS,
    st.sampled_from([None, "h2d", "d2h", "d2d"]),
    NUMBERS,
    IDS,
    IDS,
    st.sampled_from([None, "pageable", "pinned"]),
    IDS,
    st.sampled_from([None, "a"]),
    IDS,
)


@given(st.lists(EVENTS, max_size=5), NUMBERS)
def test_any_trace_gets_a_figure_or_a_reason_for_each_metric(events, run_ns):
    any_trace = trace(*events, run_ns=run_ns)
    figures, summary = analyse(any_trace)
    assert sorted([*figures, *summary.unmeasured]) == sorted(GPU_METRICS)
    assert msgspec.json.decode(msgspec.json.encode(summary), type=GpuSummary) == summary
    assert all(finding.observed >= finding.limit for finding in gpu_findings(any_trace, "cell"))
