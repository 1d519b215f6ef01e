"""The SQLite export of Nsight Systems. Any of its tables may be absent, and columns vary by version."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from perfnb.formats.gpu.assembly import Call, TraceBuilder, launch_of, peak_of, sync_name, times, whole
from perfnb.formats.gpu.database import Database, open_database
from perfnb.formats.gpu.foreign import about_tables
from perfnb.model.errors import FormatError
from perfnb.model.gpu import Direction, GpuDevice, GpuEvent, GpuTrace, HostMemory, Kind, Launch, shaped
from perfnb.model.units import counted

MAX_EVENTS = 10_000_000

_KERNELS = "CUPTI_ACTIVITY_KIND_KERNEL"
_COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
_MEMSETS = "CUPTI_ACTIVITY_KIND_MEMSET"
_GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_HOST_CALLS = ("CUPTI_ACTIVITY_KIND_RUNTIME", "CUPTI_ACTIVITY_KIND_DRIVER")
_COMMON = ("start", "end", "deviceId", "streamId", "globalPid", "correlationId")
_LAUNCH = (
    *("gridX", "gridY", "gridZ", "blockX", "blockY", "blockZ"),
    *("registersPerThread", "staticSharedMemory", "dynamicSharedMemory"),
)

# As the export's own ENUM_ tables list them. A is a CUDA array, and P a peer device.
_COPY_KINDS: dict[object, tuple[str, Direction]] = {
    1: ("Memcpy HtoD", "h2d"),
    2: ("Memcpy DtoH", "d2h"),
    3: ("Memcpy HtoA", "h2d"),
    4: ("Memcpy AtoH", "d2h"),
    5: ("Memcpy AtoA", "d2d"),
    6: ("Memcpy AtoD", "d2d"),
    7: ("Memcpy DtoA", "d2d"),
    8: ("Memcpy DtoD", "d2d"),
    9: ("Memcpy HtoH", "h2h"),
    10: ("Memcpy PtoP", "d2d"),
    11: ("Unified memory HtoD", "h2d"),
    12: ("Unified memory DtoH", "d2h"),
    13: ("Unified memory DtoD", "d2d"),
}
_HOST_MEMORY: dict[object, HostMemory] = {0: "pageable", 1: "pinned"}  # CUPTI's own numbers are one higher
_DEVICE_MEMORY = (2, 3, 4, 5, 6)  # plain, array and managed, and the static forms
_SIGNS: dict[object, int] = {0: 1, 1: -1}  # allocation, release


def read_nsight(path: Path) -> GpuTrace:
    with open_database(path) as database:
        if "StringIds" not in database.tables:
            raise FormatError(about_tables(database.tables))
        gap = _graph_gap(database)
        count = sum(map(database.count, (_KERNELS, _COPIES, _MEMSETS)))
        if not count:
            cause = gap or "record it with `nsys profile --trace=cuda`"
            raise FormatError(f"this Nsight Systems export has no GPU events; {cause}")
        if count > MAX_EVENTS:
            raise FormatError(f"its {count:,} GPU events are over the limit of {MAX_EVENTS:,}")
        # These also hold paths and the environment. Only the names of kernels and waits get into the trace.
        strings = {
            key: text for key, text in database.rows("StringIds", "id", "value") if isinstance(text, str)
        }
        builder = TraceBuilder()
        for event, call in _work(database, strings):
            builder.add_work(event, call)
        _add_syncs(builder, database, strings)
        devices = _devices(database, builder.device_indices())
        return builder.finish("Nsight Systems", devices, _peak(database), "--cuda-memory-usage=true", gap)


def _graph_gap(database: Database) -> str | None:
    graphs = database.count(_GRAPHS)
    if not graphs:
        return None
    runs = counted(graphs, "CUDA graph run")
    return f"the work inside {runs} is missing; record it with --cuda-graph-trace=node"


def _call(process: object, correlation: object) -> Call | None:
    number = whole(correlation)
    # A thread's id is its process's with the low 24 bits filled in.
    return (process >> 24 if isinstance(process, int) else None, number) if number else None


def _work(database: Database, strings: dict[object, str]) -> Iterator[tuple[GpuEvent, Call | None]]:
    for short, full, *rest in database.rows(_KERNELS, "shortName", "demangledName", *_LAUNCH, *_COMMON):
        name, launch = (
            strings.get(short) or strings.get(full) or "kernel",
            launch_of(rest[:3], rest[3:6], rest[6], rest[7:9]),
        )
        yield _event("kernel", name, rest[len(_LAUNCH) :], launch=launch)
    for *common, size, kind, source, target in database.rows(
        _COPIES, *_COMMON, "bytes", "copyKind", "srcKind", "dstKind"
    ):
        name, direction = _COPY_KINDS.get(kind, ("Memcpy", None))
        memory = _HOST_MEMORY.get(source if direction == "h2d" else target if direction == "d2h" else None)
        yield _event("copy", name, common, size, direction, memory)
    for *common, size in database.rows(_MEMSETS, *_COMMON, "bytes"):
        yield _event("memset", "Memset", common, size)


def _event(
    kind: Kind,
    name: str,
    common: list[object],
    size: object = None,
    direction: Direction | None = None,
    memory: HostMemory | None = None,
    launch: Launch | None = None,
) -> tuple[GpuEvent, Call | None]:
    start, end, device, stream, process, correlation = common
    start_ns, end_ns = times(start, end)
    event = GpuEvent(
        kind,
        name,
        "imported",
        start_ns,
        end_ns,
        direction,
        whole(size),
        whole(device),
        whole(stream),
        memory,
    )
    return shaped(event, launch), _call(process, correlation)


def _add_syncs(builder: TraceBuilder, database: Database, strings: dict[object, str]) -> None:
    """Add the host's waits from its API calls. The SYNCHRONIZATION table would add stream-only waits too."""
    waits = {key: name for key, text in strings.items() if (name := sync_name(text))}
    for table in _HOST_CALLS:
        for start, end, key, *call in database.rows(
            table, "start", "end", "nameId", "globalTid", "correlationId"
        ):
            if key in strings:
                builder.saw_host_calls = True
            if key in waits:
                builder.syncs.append(
                    (GpuEvent("sync", waits[key], "imported", *times(start, end)), _call(*call))
                )


def _peak(database: Database) -> int | None:
    rows = database.rows("CUDA_GPU_MEMORY_USAGE_EVENTS", "start", "bytes", "memKind", "memoryOperationType")
    changes = []
    for start, size, memory, operation in rows:
        if memory in _DEVICE_MEMORY:
            if type(start) is not int or whole(size) is None or operation not in _SIGNS:
                return None
            changes.append((start, _SIGNS[operation] * size))
    return peak_of(changes)


def _devices(database: Database, indices: list[int]) -> Iterator[GpuDevice]:
    cards = {
        key: (name, whole(size))
        for key, name, size in database.rows("TARGET_INFO_GPU", "id", "name", "totalMemory")
        if name and isinstance(name, str)
    }
    # Events give CUDA's number for a device. That differs from the machine's, and may differ by process.
    candidates: defaultdict[object, set[object]] = defaultdict(set)
    for index, key in database.rows("TARGET_INFO_CUDA_DEVICE", "cudaId", "gpuId"):
        candidates[index].add(key)
    for index in indices:
        models = {cards.get(key) for key in candidates.get(index) or cards}
        name, size = (models.pop() if len(models) == 1 else None) or (f"GPU {index}", None)
        yield GpuDevice(index, name, "CUDA", "imported", memory_bytes=size)
