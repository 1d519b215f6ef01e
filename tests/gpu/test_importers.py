import decimal
import gzip
import json
import os
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trace_builders import chrome_event, chrome_text, write_sqlite

from perfnb.formats.gpu import detect, nsight
from perfnb.formats.gpu.detect import read_gpu_trace
from perfnb.judge.gpu.activity import intervals_of
from perfnb.judge.gpu.analysis import analyse
from perfnb.judge.gpu.intervals import covered
from perfnb.judge.gpu.rules import gpu_findings
from perfnb.model.errors import FormatError
from perfnb.model.gpu import GpuDevice, GpuEvent, GpuTrace

SAMPLES = Path(__file__).parents[3] / "shared" / "samples" / "gpu"
FIRING = {
    "a100_alexnet_transfer_bound.json.gz": {"pageable_transfer", "gpu_idle"},
    "a100_event_sync.json.gz": set(),
    "a100_multi_stream.json.gz": set(),
    "h100_2gpu_nsys.sqlite": {"pcie_bottleneck", "many_small_transfers"},
    "h100_qwen_compute_bound.json.gz": set(),
    "mi250_rocm_no_bytes.json.gz": set(),
    "v100_resnet50_old_schema.json.gz": set(),
}
DIRECTIONS = {"h2d": "HtoD", "d2h": "DtoH", "d2d": "DtoD"}


@pytest.fixture(scope="module", params=FIRING)
def sample(request):
    if not SAMPLES.is_dir():
        pytest.skip("the recorded traces are not here")
    expected = json.loads((SAMPLES / "expected.json").read_text())
    assert set(expected) == set(FIRING)
    return request.param, read_gpu_trace(SAMPLES / request.param), expected[request.param]


def totals(events):
    intervals = intervals_of(events)
    return {"count": len(events), "sum_ns": sum(b - a for a, b in intervals), "union_ns": covered(intervals)}


def check_device_figures(trace, expected):
    """To the nanosecond."""
    figures, summary = analyse(trace)
    by_kind = {kind: [e for e in trace.events if e.kind == kind] for kind in ("kernel", "copy", "memset")}
    by_direction = {}
    for flow in summary.flows:
        copies = [copy for copy in by_kind["copy"] if copy.direction == flow.direction]
        by_direction[DIRECTIONS[flow.direction]] = totals(copies) | {
            "count": flow.copies,
            "union_ns": round(flow.seconds * 1e9),
            "bytes": flow.bytes,
            "bytes_missing": sum(copy.bytes is None for copy in copies),
            "named_pageable": sum(copy.memory == "pageable" for copy in copies),
            "at_most_16_bytes": sum(copy.bytes is not None and copy.bytes <= 16 for copy in copies),
        }
    transfer_ns = round(figures["gpu.transfer_time"].value * 1e9)
    found = {
        "kernels": totals(by_kind["kernel"])
        | {"count": figures["gpu.launches"].value, "union_ns": round(figures["gpu.kernel_time"].value * 1e9)},
        "copies": totals(by_kind["copy"]),
        "copies_by_direction": by_direction,
        "host_device_copies": totals([copy for copy in by_kind["copy"] if copy.direction != "d2d"])
        | {"union_ns": transfer_ns},
        "memsets": totals(by_kind["memset"]),
        "host_device_not_overlapped_by_kernels_ns": transfer_ns - round(summary.overlap_seconds * 1e9),
        "busy_union_ns": round(summary.busy_seconds * 1e9),
        "gpu_span_ns": round(summary.span_seconds * 1e9),
        "streams": len(summary.lanes),
    }
    elsewhere = {"sync_calls", "devices", "per_device", "launched_in_trace"}
    assert found == {key: value for key, value in expected.items() if key not in elsewhere}


def test_a_samples_device_work(sample):
    _, trace, expected = sample
    check_device_figures(trace, expected)
    assert [device.index for device in trace.devices] == expected["devices"]
    for index, of_device in expected.get("per_device", {}).items():
        events = tuple(event for event in trace.events if event.device == int(index))
        check_device_figures(GpuTrace(trace.collector, events, ()), of_device)


def test_a_samples_bytes_and_syncs(sample):
    _, trace, expected = sample
    values = {metric: figure.value for metric, figure in analyse(trace)[0].items()}
    none = {"count": 0, "bytes": 0, "at_most_16_bytes": 0}
    up, down = (expected["copies_by_direction"].get(each, none) for each in ("HtoD", "DtoH"))
    assert (values.get("gpu.h2d_bytes"), values["gpu.d2h_bytes"]) == (up["bytes"], down["bytes"])
    assert values["gpu.scalar_syncs"] == down["at_most_16_bytes"]
    assert values["gpu.readbacks"] == down["count"] - down["at_most_16_bytes"]
    syncs = [event for event in trace.events if event.kind == "sync"]
    assert expected["sync_calls"] == {
        "count": values["gpu.syncs"],
        "sum_ns": totals(syncs)["sum_ns"],
        "by_name": Counter(sync.name for sync in syncs),
    }


def test_a_samples_findings(sample):
    name, trace, _ = sample
    assert {finding.rule for finding in gpu_findings(trace, name)} == FIRING[name]


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("traces") / "no suffix"

    def load(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_gpu_trace(path)

    return load


def refusal(read, argument):
    with pytest.raises(FormatError) as caught:
        read(argument)
    path, cause = str(caught.value).split(": ", 1)
    assert Path(path).is_absolute()
    assert "\n" not in cause
    return cause


def allocation(at_us, size, device_type=1):
    return {"ph": "i", "name": "[memory]", "ts": at_us, "args": {"Device Type": device_type, "Bytes": size}}


KERNEL = chrome_event("kernel", "add", 120, 2.5, device=1, stream=7, correlation=2)
TORCH = chrome_text(
    chrome_event("cpu_op", "/home/secret/train.py", 1, 500),
    chrome_event("cuda_runtime", "cudaStreamWaitEvent", 130, correlation=3),
    chrome_event("cuda_runtime", "cudaStreamSynchronize", 140, 9, correlation=4),
    chrome_event("cuda_driver", "cuStreamSynchronize", 141, 7, correlation=4),
    chrome_event("cuda_sync", "Stream Sync", 141, 7, correlation=4),
    KERNEL,
    chrome_event("gpu_memset", "Memset (Device)", 125, 1, device=1, stream=7, correlation=2, bytes=8),
    chrome_event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 100, device=1, correlation=1, bytes=64),
    *(allocation(at_us, size) for at_us, size in ((3, 700), (1, -100), (4, -700), (5, 300))),
    allocation(2, 9000, device_type=0),
    deviceProperties=[{"id": 0, "name": "Unused"}, {"id": 1, "name": "Card", "totalGlobalMem": 80}],
    cuda_driver_version=12040,
    traceName="/home/secret/trace.json",
)


def test_a_pytorch_trace(load):
    assert load(TORCH) == GpuTrace(
        "PyTorch profiler",
        (
            GpuEvent(
                "copy", "Memcpy HtoD (Pinned -> Device)", "imported", 0, 5000, "h2d", 64, 1, None, "pinned"
            ),
            GpuEvent("kernel", "add", "imported", 20_000, 22_500, device=1, stream=7),
            GpuEvent("memset", "Memset (Device)", "imported", 25_000, 26_000, bytes=8, device=1, stream=7),
            GpuEvent("sync", "cudaStreamSynchronize", "imported", 40_000, 49_000),
        ),
        (GpuDevice(1, "Card", "CUDA", "imported", "CUDA 12.4", 80),),
        submissions=2,
        peak_bytes=600,
    )


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(TORCH.encode()),
        gzip.compress(TORCH.encode("utf-16")),
        *(TORCH.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32")),
        b"\xfe\xff" + TORCH.encode("utf-16-be"),
        " \r\n" * 3000 + TORCH.replace("\n", "\r\n"),
        TORCH.encode().replace(b"secret", b"\xe9\x01"),
        TORCH.replace("/home/secret", r"C:\users\me"),
        TORCH.replace('"bytes": 64', '"bytes": "64", "memory bandwidth (GB/s)": inf'),
        TORCH.replace('"bytes": 64', '"bytes": 64.0, "memory bandwidth (GB/s)": NaN'),
    ],
    ids=lambda content: str(len(content)),
)
def test_other_spellings_of_the_same_trace(load, content):
    assert load(content) == load(TORCH)


def test_the_schema_of_2021(load):
    events = [
        chrome_event(category, name) | {"pid": 3, "tid": "stream 7"}
        for category, name in (("Kernel", "k"), ("Memcpy", "Memcpy DtoH"), ("Memset", "Memset"))
    ]
    trace = load(chrome_text(*events, chrome_event("Runtime", "cudaDeviceSynchronize")))
    assert [event.kind for event in trace.events] == ["kernel", "copy", "memset", "sync"]
    assert {(event.device, event.stream) for event in trace.events[:3]} == {(3, 7)}


def test_rocm_without_byte_counts(load):
    copy = chrome_event("gpu_memcpy", "Memcpy HtoD (Host -> Device)", device=2)
    trace = load(chrome_text(copy, chrome_event("cuda_runtime", "hipDeviceSynchronize")))
    assert trace.devices == (GpuDevice(2, "GPU 2", "ROCm", "imported"),)
    assert (trace.events[0].bytes, trace.events[0].memory, trace.submissions) == (None, None, None)
    assert set(analyse(trace)[1].unmeasured) == {"gpu.h2d_bytes", "gpu.submissions", "gpu.memory"}


def test_a_bare_list_without_host_calls_cannot_count_syncs(load):
    figures, summary = analyse(load(json.dumps([KERNEL])))
    assert figures["gpu.launches"].value == 1
    assert "gpu.syncs" in summary.unmeasured


@pytest.mark.parametrize(
    ("name", "direction", "memory"),
    [
        ("Memcpy DtoH (Device -> Pageable)", "d2h", "pageable"),
        ("Memcpy HtoA (Pinned -> Array)", "h2d", "pinned"),
        ("Memcpy PtoP (Device -> Device)", "d2d", None),
        ("Memcpy HtoH (Pageable -> Pinned)", "h2h", None),
        ("CopyDeviceToHost", "d2h", None),
        ("Memcpy <unknown>", None, None),
    ],
)
def test_directions(load, name, direction, memory):
    trace = load(chrome_text(chrome_event("gpu_memcpy", name)))
    assert (trace.events[0].direction, trace.events[0].memory) == (direction, memory)
    assert bool(trace.notes) == (direction is None)


@given(st.integers(10**18, 2 * 10**18), st.integers(0, 10**12), st.integers(0, 10**9))
def test_nanoseconds_survive(load, zero_ns, start_ns, duration_ns):
    text = chrome_text(KERNEL | {"ts": "A"}, KERNEL | {"ts": "B", "dur": "C"})
    for mark, number in (('"A"', zero_ns), ('"B"', zero_ns + start_ns), ('"C"', duration_ns)):
        text = text.replace(mark, f"{number // 1000}.{number % 1000:03}")
    with decimal.localcontext(prec=4):
        event = load(text).events[1]
    assert (event.start_ns, event.end_ns) == (start_ns, start_ns + duration_ns)


@pytest.mark.parametrize("times", [{"dur": -1}, {"ts": None}, {"ts": "1e999999"}, {"ts": 0, "dur": 0}])
def test_an_event_without_valid_times_is_still_counted(load, times):
    figures, _ = analyse(load(chrome_text(KERNEL, KERNEL | times)))
    assert (figures["gpu.launches"].value, figures["gpu.kernel_time"].basis) == (2, "lower bound")


@pytest.mark.parametrize(
    "text",
    [
        (Path(__file__).parents[1] / "fixtures" / "evidence-v1.json").read_text(encoding="utf-8"),
        json.dumps({"title": TORCH, "format": "perfnb-evidence-v1"}),
        json.dumps({"cells": [{"outputs": [json.loads(TORCH)]}]}),
        f"<!doctype html><script>{TORCH}</script>",
        '[pid 12] write(1, "{}", 2) = 2',
        '[{"a": 1}]',
        '{"a": ',
    ],
    ids=lambda text: text[:12],
)
def test_other_text_is_left_to_other_readers(load, text):
    assert load(text) is None


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \n", "empty"),
        (gzip.compress(b""), "empty"),
        (gzip.compress(TORCH.encode())[:-30], "truncated"),
        (gzip.compress(TORCH.encode())[:-8] + bytes(8), "gzip file is damaged"),
        (gzip.compress(b'{"a": 1}'), "not a trace"),
        (gzip.compress(b"SQLite format 3\0"), "gunzip it"),
        (b"\x89PNG\r\n\x1a\n\0\0", "not a trace"),
        (b"NVIDIA Tegra Profiler Report 2025@1\0", "nsys export --type sqlite"),
        (b"SQLite format 3\0", "truncated"),
        (b"SQLite format 3\0" + bytes(500), "damaged"),
        (chrome_text(), "no GPU events"),
        (chrome_text(chrome_event("cuda_runtime", "cudaDeviceSynchronize")), "no GPU events"),
        ('{"traceEvents": 3}', "not a list"),
        ('{"traceEvents": [1 2]}', "not valid JSON"),
        (TORCH + "more", "not valid JSON"),
        ('{"traceEvents": ' + "[" * 200_000, "nests too deeply"),
        ('{"traceEvents": [' + "9" * 5000 + "]}", "too long"),
    ],
    ids=lambda value: repr(value[:4] if isinstance(value, bytes) else value[:16]),  # less gzip's timestamp
)
def test_a_bad_file_names_the_cause(load, content, cause):
    assert cause in refusal(load, content)


@given(st.integers(len('{\n "schemaVersion":'), len(TORCH) - 1))
def test_a_trace_cut_anywhere_is_called_truncated(load, length):
    assert "truncated" in refusal(load, TORCH[:length])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit(load, monkeypatch, pack):
    monkeypatch.setattr(detect, "MAX_BYTES", 5000)
    assert load(pack(TORCH.encode().ljust(5000))) is not None
    assert "over the limit of 5.00 kB" in refusal(load, pack(TORCH.encode().ljust(5001)))


def test_paths_that_are_not_files(tmp_path):
    assert "No such file" in refusal(read_gpu_trace, tmp_path / "absent")
    assert "directory" in refusal(read_gpu_trace, tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert read_gpu_trace(tmp_path / "pipe") is None


JUNK = st.sampled_from(
    [None, True, -1, 0, 1.5, 1e300, 10**30, "", "\ud800", "sNaN", "1e-999999", [], {}, [{}]]
)
FIELDS = [
    "ph",
    "cat",
    "name",
    "ts",
    "dur",
    "pid",
    "tid",
    "args",
    "bytes",
    "device",
    "correlation",
    "Bytes",
    "id",
]


@given(st.dictionaries(st.sampled_from(FIELDS), JUNK, max_size=3), st.integers(0, 14))
def test_junk_in_an_event_still_gives_a_trace_that_can_be_saved(load, junk, position):
    data = json.loads(TORCH)
    fields = [*data["traceEvents"], *data["deviceProperties"]][position]
    fields.get("args", {}).update(junk)
    fields.update(junk)
    trace = load(json.dumps(data))
    assert msgspec.json.decode(msgspec.json.encode(trace), type=GpuTrace) == trace
    assert analyse(trace)[0]["gpu.launches"].value <= 1


def row(start, correlation, process=1, **columns):
    place = {"deviceId": 0, "streamId": 7, "globalPid": process << 24, "globalTid": (process << 24) + 5}
    return {"start": start, "end": start + 10, "correlationId": correlation, **place, **columns}


STRINGS = ["add", "cudaStreamSynchronize_ptsz_v7000", "cudaStreamWaitEvent_v3020", "TOKEN=secret"]
NSIGHT = {
    "StringIds": [{"id": key, "value": text} for key, text in enumerate(STRINGS)],
    "CUPTI_ACTIVITY_KIND_KERNEL": [row(120, 2, shortName=0), row(130, 2, process=2, shortName=0)],
    "CUPTI_ACTIVITY_KIND_MEMCPY": [
        row(100, 1, bytes=64, copyKind=1, srcKind=0, dstKind=2),
        row(150, 3, bytes=4, copyKind=2, srcKind=2, dstKind=1),
    ],
    "CUPTI_ACTIVITY_KIND_MEMSET": [row(140, 2, bytes=8)],
    "CUPTI_ACTIVITY_KIND_RUNTIME": [row(160, 4, nameId=1), row(170, 5, nameId=2)],
    "CUDA_GPU_MEMORY_USAGE_EVENTS": [
        {"start": start, "bytes": size, "memKind": memory, "memoryOperationType": operation}
        for start, size, memory, operation in ((4, 300, 2, 0), (1, 500, 2, 0), (2, 900, 1, 0), (3, 500, 2, 1))
    ],
    "TARGET_INFO_GPU": [
        {"id": 0, "name": "Other", "totalMemory": 8},
        {"id": 1, "name": "Card", "totalMemory": 80},
    ],
    "TARGET_INFO_CUDA_DEVICE": [{"cudaId": 0, "gpuId": 1}],
}


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_nsight_export(tmp_path, journal):
    path = write_sqlite(tmp_path / "run #1?.json", NSIGHT, journal)
    assert read_gpu_trace(path) == GpuTrace(
        "Nsight Systems",
        (
            GpuEvent("copy", "Memcpy HtoD", "imported", 0, 10, "h2d", 64, 0, 7, "pageable"),
            GpuEvent("kernel", "add", "imported", 20, 30, device=0, stream=7),
            GpuEvent("kernel", "add", "imported", 30, 40, device=0, stream=7),
            GpuEvent("memset", "Memset", "imported", 40, 50, bytes=8, device=0, stream=7),
            GpuEvent("copy", "Memcpy DtoH", "imported", 50, 60, "d2h", 4, 0, 7, "pinned"),
            GpuEvent("sync", "cudaStreamSynchronize", "imported", 60, 70),
        ),
        (GpuDevice(0, "Card", "CUDA", "imported", memory_bytes=80),),
        submissions=4,
        peak_bytes=500,
    )
    assert list(tmp_path.iterdir()) == [path]


def test_an_export_with_few_tables_and_columns_claims_little(tmp_path):
    tables = {name: NSIGHT[name] for name in ("StringIds", "TARGET_INFO_GPU")}
    tables["CUPTI_ACTIVITY_KIND_KERNEL"] = [{"start": 5, "end": 9, "deviceId": 0, "demangledName": 0}]
    trace = read_gpu_trace(write_sqlite(tmp_path / "a", tables))
    assert (trace.events[0].name, trace.devices[0].name) == ("add", "GPU 0")
    assert set(analyse(trace)[1].unmeasured) == {"gpu.syncs", "gpu.submissions", "gpu.memory"}


def test_graphs_traced_as_a_whole_make_lower_bounds(tmp_path):
    path = write_sqlite(tmp_path / "a", NSIGHT | {"CUPTI_ACTIVITY_KIND_GRAPH_TRACE": [row(200, 9)]})
    assert "--cuda-graph-trace=node" in read_gpu_trace(path).gap


def test_bad_databases_name_the_cause(tmp_path, load, monkeypatch):
    foreign = write_sqlite(tmp_path / "a", {"people": [{"name": "x"}]})
    assert "not an export of Nsight Systems" in refusal(read_gpu_trace, foreign)
    cpu_only = write_sqlite(tmp_path / "b", {"StringIds": NSIGHT["StringIds"]})
    assert "no GPU events" in refusal(read_gpu_trace, cpu_only)
    whole = write_sqlite(tmp_path / "c", NSIGHT, "wal")
    assert "truncated" in refusal(load, whole.read_bytes()[:-1])
    with closing(sqlite3.connect(whole)) as writer:
        writer.execute("CREATE TABLE more (x)")
        assert "still in c-wal" in refusal(read_gpu_trace, whole)
    monkeypatch.setattr(nsight, "MAX_EVENTS", 4)
    assert "5 GPU events are over the limit of 4" in refusal(read_gpu_trace, whole)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    return write_sqlite(tmp_path_factory.mktemp("nsight") / "export", NSIGHT).read_bytes()


@given(st.data())
def test_a_damaged_export_is_read_or_refused(load, export, data):
    used = [position for position, byte in enumerate(export) if byte and position >= 16]
    damaged = bytearray(export)
    damaged[data.draw(st.sampled_from(used))] = data.draw(st.integers(0, 255))
    try:
        trace = load(bytes(damaged))
    except FormatError as error:
        assert "\n" not in str(error)
    else:
        assert msgspec.json.decode(msgspec.json.encode(trace), type=GpuTrace) == trace
