"""Interpreting the events of the PyTorch profiler (Kineto): the current schema, that of 2021, and ROCm's."""

import re
import sys
from collections.abc import Iterator
from decimal import Context, Decimal, DecimalException
from typing import Any, NamedTuple

from perfnb.formats.gpu.assembly import Call, TraceBuilder, launch_of, peak_of, sync_name, times, whole
from perfnb.model.gpu import Direction, GpuDevice, GpuEvent, GpuTrace, HostMemory, Kind, Launch, shaped

_KINDS: dict[str, Kind] = {
    "kernel": "kernel",
    "gpu_memcpy": "copy",
    "memcpy": "copy",
    "gpu_memset": "memset",
    "memset": "memset",
}
_EXACT = Context(prec=40, traps=[])  # the notebook may have set a lower precision for its own numbers
_HOST_CALLS = {"cuda_runtime", "cuda_driver", "runtime"}
_GPU_DEVICE_TYPES = (1, 6)  # CUDA and HIP, as PyTorch numbers them
# Host, device, array or peer, as in "Memcpy HtoD (Pageable -> Device)" and "CopyHostToDevice".
_ENDS = re.compile(r"\b([HDAP])(?:to|2)([HDAP])\b|(Host|Device)To(Host|Device)")
_DIRECTIONS: dict[tuple[bool, bool], Direction] = {
    (True, False): "h2d",
    (False, True): "d2h",
    (False, False): "d2d",
    (True, True): "h2h",
}


class _Work(NamedTuple):
    event: GpuEvent
    call: Call | None


class _HostCall(NamedTuple):
    is_hip: bool
    sync: GpuEvent | None = None
    call: Call | None = None


class _Allocation(NamedTuple):
    at_ns: int
    bytes: int


def condense(fields: dict[str, Any]) -> _Work | _HostCall | _Allocation | None:
    """Reduce an event to the few fields that perfnb needs."""
    name, category = fields.get("name"), str(fields.get("cat")).lower()
    if name == "[memory]":
        return _allocation(fields)
    kind = _KINDS.get(category)
    if fields["ph"] != "X" or not (kind or category in _HOST_CALLS):
        return None
    name = sys.intern(name) if isinstance(name, str) else ""
    args = _args(fields)
    correlation = _whole(args.get("correlation"))
    call = (None, correlation) if correlation else None  # the profiler sees one process
    if kind:
        return _Work(shaped(_work(kind, name, fields), _launch(args) if kind == "kernel" else None), call)
    plain = sync_name(name)
    sync = GpuEvent("sync", plain, "imported", *_times(fields)) if plain else None
    return _HostCall(name.startswith("hip"), sync, call)


def trace_of(entries: list[object], header: dict[str, Any]) -> GpuTrace | None:
    """Build a trace from condensed entries, or return ``None`` if there is no GPU work among them."""
    builder, allocations, api = TraceBuilder(), [], "CUDA"
    for entry in entries:
        if isinstance(entry, _Work):
            builder.add_work(*entry)
        elif isinstance(entry, _Allocation):
            allocations.append(entry)
        elif isinstance(entry, _HostCall):
            builder.saw_host_calls = True
            api = "ROCm" if entry.is_hip else api
            if entry.sync:
                builder.syncs.append((entry.sync, entry.call))
    if not builder.work:
        return None
    devices = _devices(builder.device_indices(), header, api)
    return builder.finish("PyTorch profiler", devices, peak_of(allocations), "profile_memory=True")


def _work(kind: Kind, name: str, fields: dict[str, Any]) -> GpuEvent:
    args = _args(fields)
    start_ns, end_ns = _times(fields)
    direction = _direction(name) if kind == "copy" else None
    return GpuEvent(
        kind,
        name,
        "imported",
        start_ns,
        end_ns,
        direction=direction,
        bytes=None if kind == "kernel" else _whole(args.get("bytes")),
        device=_whole(args.get("device", fields.get("pid"))),
        stream=_whole(args.get("stream", str(fields.get("tid")).removeprefix("stream "))),
        memory=_host_memory(name) if direction in ("h2d", "d2h") else None,
    )


def _launch(args: dict[str, Any]) -> Launch | None:
    grid, block = (
        list(map(_whole, sizes)) if isinstance(sizes, list) else []
        for sizes in map(args.get, ("grid", "block"))
    )
    return launch_of(
        grid, block, _whole(args.get("registers per thread")), [_whole(args.get("shared memory"))]
    )


def _direction(name: str) -> Direction | None:
    match = _ENDS.search(name)
    if not match:
        return None
    source, target = filter(None, match.groups())
    return _DIRECTIONS[source[0] == "H", target[0] == "H"]


def _host_memory(name: str) -> HostMemory | None:
    return "pageable" if "Pageable" in name else "pinned" if "Pinned" in name else None


def _allocation(fields: dict[str, Any]) -> _Allocation | None:
    args = _args(fields)
    if _whole(args.get("Device Type")) not in _GPU_DEVICE_TYPES:
        return None
    at_ns, size = _scaled(fields.get("ts"), 1000), _scaled(args.get("Bytes"), 1)
    return None if at_ns is None or size is None else _Allocation(at_ns, size)


def _devices(indices: list[int], header: dict[str, Any], api: str) -> Iterator[GpuDevice]:
    listed = header.get("deviceProperties")
    entries = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    known = {_whole(entry.get("id")): entry for entry in entries}
    version = _whole(header.get("cuda_driver_version"))
    driver = f"CUDA {version // 1000}.{version % 1000 // 10}" if version and api == "CUDA" else None
    for index in indices:
        entry = known.get(index, {})
        name = entry.get("name")
        name = name if name and isinstance(name, str) else f"GPU {index}"
        yield GpuDevice(index, name, api, "imported", driver, _whole(entry.get("totalGlobalMem")))


def _args(fields: dict[str, Any]) -> dict[str, Any]:
    args = fields.get("args")
    return args if isinstance(args, dict) else {}


def _times(fields: dict[str, Any]) -> tuple[int, int] | tuple[None, None]:
    start, duration = _scaled(fields.get("ts"), 1000), _scaled(fields.get("dur"), 1000)
    return (None, None) if start is None or duration is None else times(start, start + duration)


def _whole(value: object) -> int | None:
    return whole(_scaled(value, 1))


def _scaled(value: object, factor: int) -> int | None:
    """A JSON number, or one written as a string, times ``factor`` without the rounding of a float."""
    if type(value) is int:
        return value * factor if abs(value) < 10**19 else None
    if not isinstance(value, str):
        return None
    try:
        number = Decimal(value)
    except DecimalException:
        return None
    if not number.is_finite() or number.adjusted() >= 19:
        return None
    return round(_EXACT.multiply(number, factor))
