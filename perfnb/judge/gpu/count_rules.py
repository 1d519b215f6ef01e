"""The rules that need only the order, size and line of events, and so hold on any adapter."""

from collections import Counter

from perfnb.judge.gpu.activity import Activity, is_scalar_sync
from perfnb.judge.rule_hit import RuleHit, heaviest_line, subject
from perfnb.model.gpu import SCALAR_BYTES, GpuEvent
from perfnb.model.units import counted, format_bytes

MIN_SCALAR_SYNCS = 10
MIN_SMALL_TRANSFERS = 32
SMALL_TRANSFER_BYTES = 64_000
"""At 10 GB/s, a smaller copy takes less time than the call that starts it."""
MIN_ROUND_TRIP_BYTES = 4_000


def scalar_sync_loop(activity: Activity, threshold: float = MIN_SCALAR_SYNCS) -> RuleHit | None:
    by_line = Counter(copy.line for copy in activity.copied("d2h") if is_scalar_sync(copy))
    loops = _at_least(threshold, by_line)
    if not loops:
        return None
    line = heaviest_line(loops)
    return RuleHit(
        f"{subject(line)} read back a value of at most {SCALAR_BYTES} bytes {loops[line]:,} times"
        f"{_elsewhere(by_line.total() - loops[line])}, and each read waits for the device",
        "keep the values on the device and fetch them once, after the loop "
        "(float(x), x.item() and `if x` each hide such a read)",
        loops[line],
        threshold,
        line,
    )


def many_small_transfers(activity: Activity, threshold: float = MIN_SMALL_TRANSFERS) -> RuleHit | None:
    counts: Counter[int | None] = Counter()
    sizes: Counter[int | None] = Counter()
    for copy in activity.transfers:
        # Scalar syncs have a rule, and a fix, of their own.
        if copy.bytes is not None and copy.bytes < SMALL_TRANSFER_BYTES and not is_scalar_sync(copy):
            counts[copy.line] += 1
            sizes[copy.line] += copy.bytes
    loops = _at_least(threshold, counts)
    if not loops:
        return None
    line = heaviest_line(loops)
    return RuleHit(
        f"{subject(line)} made {loops[line]:,} host-device copies of "
        f"{format_bytes(sizes[line] / loops[line])} on average{_elsewhere(counts.total() - loops[line])}, "
        "and each pays the fixed cost of a transfer",
        "gather the pieces into one array and copy that once",
        loops[line],
        threshold,
        line,
    )


def transfer_round_trip(activity: Activity, threshold: float = MIN_ROUND_TRIP_BYTES) -> RuleHit | None:
    trips = _round_trips(activity.work, set(activity.trace.new_uploads), threshold)
    if not trips:
        return None
    sizes: Counter[int | None] = Counter()
    for _, upload in trips:
        sizes[upload.line] += upload.bytes or 0
    line = heaviest_line(sizes)
    here = [trip for trip in trips if trip[1].line == line]
    readback, upload = max(here, key=lambda trip: trip[1].bytes or 0)
    same_place = upload.buffer is not None and _place(readback) == _place(upload)
    uploader = "then" if readback.line == line or line is None else f"line {line} then"
    return RuleHit(
        f"{subject(readback.line)} read back {format_bytes(upload.bytes or 0)} and {uploader} uploaded "
        f"as many bytes{' to the same place' * same_place} ({counted(len(here), 'round trip')}, "
        f"{format_bytes(sizes[line])} each way)",
        # Where contents are not seen, the next batch of a stream can look just like this.
        "if the uploaded data is computed from the readback, do that step on the device and leave the data "
        "there",
        sizes[line],
        threshold,
        line,
    )


_Place = tuple[int | None, str | None, int | None, int | None]


def _place(copy: GpuEvent) -> _Place:
    return copy.device, copy.buffer, copy.offset, copy.bytes


def _round_trips(
    work: list[GpuEvent], new_uploads: set[int], min_bytes: float
) -> list[tuple[GpuEvent, GpuEvent]]:
    """Pair uploads with earlier readbacks: of the same place, or of the same size with no kernel between."""
    trips = []
    unpaired: dict[int, GpuEvent] = {}  # by position, since equal events are still separate copies
    by_place: dict[_Place, int] = {}
    by_size: dict[int, list[int]] = {}
    for position, event in enumerate(work):
        if event.kind == "kernel":
            by_size.clear()
        elif event.kind != "copy" or event.bytes is None or event.bytes < min_bytes:
            continue
        elif event.direction == "d2h":
            unpaired[position] = event
            by_size.setdefault(event.bytes, []).append(position)
            if event.buffer is not None:
                by_place[_place(event)] = position
        elif event.direction == "h2d" and event.start_ns not in new_uploads:
            readback = unpaired.pop(by_place.pop(_place(event), -1), None)
            candidates = by_size.get(event.bytes)
            while readback is None and candidates:
                readback = unpaired.pop(candidates.pop(), None)
            if readback is not None:
                trips.append((readback, event))
    return trips


def _at_least(fewest: float, by_line: Counter[int | None]) -> Counter[int | None]:
    """The lines that repeat something often enough to be a loop."""
    return Counter({line: count for line, count in by_line.items() if count >= fewest})


def _elsewhere(count: int) -> str:
    return f" ({count:,} more came from elsewhere)" if count else ""
