"""Each kernel's grid, block, registers and shared memory, from a live trace and from files."""

import pytest
from doubles.machine import machine  # noqa: F401
from trace_builders import chrome_event, chrome_text, kernel, trace, upload, write_sqlite

import perfnb
from perfnb.collect.gpu.merging import merge
from perfnb.model.gpu import Launch

# ruff: noqa: F811 (the fixture is imported)

SHAPE = {"grid": [96, 2, 1], "block": [128, 1, 1], "registers per thread": 40, "shared memory": 2048}


def launches(report):
    return [launch for _, launch in report.evidence.checks[0].measurement.variants[0].gpu.with_launches()]


def kineto(tmp_path, *events):
    (tmp_path / "trace.json").write_text(chrome_text(*events))
    return perfnb.load(tmp_path / "trace.json")


def test_cuptis_record_is_read_as_its_header_lays_it_out(machine):
    cell = 'gpu.call("cuLaunchKernel", kernel, 70_000, 3, 2, 32, 8, 4, 1024, None, None, None)'
    (launch,) = machine.trace(cell, before='kernel = gpu.function("k")').launches
    assert launch == Launch((70_000, 3, 2), (32, 8, 4), 37, 128 + 1024)


def test_the_card_has_a_row_for_each_kernel_and_shape(tmp_path):
    wide = SHAPE | {"block": [16, 1, 4]}
    shapes = [(SHAPE, 5), (wide, 100), (SHAPE, 7)]
    report = kineto(
        tmp_path,
        *(chrome_event("kernel", "<b>", 200 * n, us, **shape) for n, (shape, us) in enumerate(shapes)),
    )
    rows = [line.split() for line in str(report).splitlines() if "96×2" in line]
    assert [(row[0], float(row[1]), *row[3:6]) for row in rows] == [
        ("1", 100, "96×2", "16×1×4", "40"),
        ("2", 12, "96×2", "128", "40"),
    ]
    assert "<b>" not in report._repr_mimebundle_()["text/html"].partition("96×2")[2][:2000]
    assert report.gpu.iloc[0][["grid", "block", "registers", "shared_memory"]].tolist() == [
        (96, 2, 1),
        (128, 1, 1),
        40,
        2048,
    ]
    report.save(tmp_path / "saved.json")
    assert perfnb.load(tmp_path / "saved.json") == report


@pytest.mark.parametrize(
    "grid", [None, "96", [1, 2], [0, 1, 1], [-1, 1, 1], ["x", 1, 1], [[1], 1, 1], [10**30, 1, 1]]
)
def test_a_grid_that_is_none_is_left_out(tmp_path, grid):
    assert launches(kineto(tmp_path, chrome_event("kernel", "k", **SHAPE | {"grid": grid}))) == [None]


def test_sizes_may_be_spelt_as_the_traces_other_numbers_are(tmp_path):
    event = chrome_event("kernel", "k", **SHAPE | {"grid": [96.0, "2", 1], "shared memory": "2048"})
    assert launches(kineto(tmp_path, event)) == [Launch((96, 2, 1), (128, 1, 1), 40, 2048)]


def test_nsight_adds_static_and_dynamic_shared_memory_and_guesses_nothing(tmp_path):
    row = {"start": 1, "end": 9, "gridX": 5, "gridY": 6, "gridZ": 7, "blockX": 2, "blockY": 3, "blockZ": 4}
    whole = row | {"registersPerThread": 16, "staticSharedMemory": 8, "dynamicSharedMemory": 64}
    tables = {
        "StringIds": [{"id": 1, "value": "k"}],
        "CUPTI_ACTIVITY_KIND_KERNEL": [whole, row | {"staticSharedMemory": 8}],
    }
    assert launches(perfnb.load(write_sqlite(tmp_path / "run.sqlite", tables))) == [
        Launch((5, 6, 7), (2, 3, 4), 16, 72),
        Launch((5, 6, 7), (2, 3, 4), None, None),
    ]


def test_a_shape_stays_with_its_kernel_when_traces_are_merged():
    shape = Launch((2, 1, 1), (64, 1, 1), 8, 0)
    cuda = trace(upload(8, 0, 1), kernel(20, 1), launches=(None, shape))
    assert merge([cuda, trace(kernel(10, 1))], None).launches == (None, None, shape)
