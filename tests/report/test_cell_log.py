"""A profile's size does not grow with the number of cells."""

import json
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfnb import Report
from perfnb.model.cells import CellCost, MemoryPoint
from perfnb.model.check import Evidence
from perfnb.model.lines import LineCost
from perfnb.profiling.cell_log import MAX_CELLS, MAX_LINES, CellLog, CellRun
from perfnb.profiling.memory_chart import COLUMNS, memory_chart
from perfnb.profiling.timeline import Timeline


def run(number, seconds=1.0, peak=0):
    row = LineCost(f"In[{number}]", 1, "<module>", "x" * 120, seconds, samples=1, peak_bytes=peak)
    cost = CellCost(number, "x" * 5000, seconds, seconds, peak)
    return CellRun(cost, (row,), 1, (MemoryPoint(seconds, 10**8 + peak, 0),))


def test_of_thousands_of_cells_the_costliest_and_the_total_are_kept():
    log = CellLog(is_live=True)
    for number in range(6000):
        log.add(run(number, 50.0 if number == 7 else 1.0, 10**9 if number == 900 else 0))
    profile = log.profile()
    assert len(profile.cells) <= MAX_CELLS and len(profile.lines.rows) <= MAX_LINES
    assert {7, 900, 5999} <= {cell.number for cell in profile.cells}
    assert (profile.seconds, len(profile.cells) + profile.omitted_cells) == (6049, 6000)
    assert max(profile.timeline, key=lambda point: point.bytes).cell == 900
    shown = Report(Evidence((), "k", profile=profile))._repr_mimebundle_()
    assert len(json.dumps(shown)) < 100_000 and "6,000 cells took" in shown["text/plain"]


def test_a_line_that_ran_in_several_cells_never_leaves_more_than_its_peak():
    log = CellLog(is_live=True)
    for number, size in enumerate((8, 9, 7)):
        row = LineCost("In[1]", 2, "make", "return ones(n)", 1.0, peak_bytes=size, retained_bytes=size)
        log.add(CellRun(CellCost(number, "x = make(n)", 1.0, 1.0, size), (row,)))
    (row,) = log.profile().lines.rows
    assert (row.seconds, row.peak_bytes, row.retained_bytes) == (3.0, 9, 9)


@settings(max_examples=20)
@given(st.integers(), st.integers(1, 2000))
def test_a_timeline_stays_short_and_keeps_its_peak_and_its_end(seed, count):
    timeline, now, sizes = Timeline(), 0.0, []
    random = Random(seed)
    for _ in range(count):
        now += random.choice((1e-4, 0.01, 3.0))
        sizes.append(random.randrange(10**9))
        timeline.add(MemoryPoint(now, sizes[-1], 0))
    assert len(timeline.points) <= 400 and timeline.points[-1].seconds == now
    assert max(point.bytes for point in timeline.points) == max(sizes)


def test_a_long_call_that_allowed_no_reading_stays_in_its_cell():
    log = CellLog(is_live=True)
    for number, seconds, readings in ((1, 3.0, (0, 3.001)), (2, 1.0, (0, 1.0))):
        timeline = tuple(MemoryPoint(each, number * 10**8, 0) for each in readings)
        log.add(CellRun(CellCost(number, "", seconds, seconds), timeline=timeline))
    widths = {each.label: len(each.heights) / COLUMNS for each in memory_chart(log.profile()).stretches}
    assert widths == pytest.approx({"In[1]": 0.75, "In[2]": 0.25}, abs=0.01)
    (axes,) = Report(Evidence((), "k", profile=log.profile())).plot().axes
    assert [text.get_text() for text in axes.texts] == ["In[1]", "In[2]"]
