"""Records as pandas frames. A frame of several checks has ``check`` as its first column or index level."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd
from msgspec.structs import astuple

from perfnb.model.check import Check, Evidence, Figure
from perfnb.model.lines import LineProfile
from perfnb.model.metrics import GPU_METRICS, HOST_METRICS, METRICS, RATE_METRICS
from perfnb.model.probe import AdapterProbe

Columns = dict[str, str]
Rows = Callable[[Check], Iterable[tuple[Any, ...]]]

TEXT, REAL, WHOLE = "object", "float64", "int64"
# Columns that may be missing are floats, with NaN: a mask made from pandas' NA cannot be used in `if`.


def make_frame(
    checks: Sequence[Check], rows: Rows, columns: Columns, index: str | None = None
) -> pd.DataFrame:
    data = [(check.name, *row) for check in checks for row in rows(check)]
    frame = pd.DataFrame(data, columns=["check", *columns], dtype=object).astype(columns)
    if len(checks) == 1:
        frame = frame.drop(columns="check")
    return frame.set_index([index] if len(checks) == 1 else ["check", index]) if index else frame


def values_of(figures: dict[str, Figure]) -> dict[str, float | None]:
    """A variant's metrics by column. ``memory_is_bound`` is 1 or 0, so that all are numbers."""
    values: dict[str, float | None] = {metric: figure.value for metric, figure in figures.items()}
    if memory := figures.get("memory"):
        values["memory_is_bound"] = float(memory.basis == "lower bound")
    return values


def metrics(checks: Sequence[Check]) -> pd.DataFrame:
    seen = {metric for check in checks for figures in check.figures.values() for metric in figures}
    seen |= {budget.metric for check in checks for budget in check.measurement.options.budgets}
    rates = [metric for metric in RATE_METRICS if metric in seen]
    names = [*HOST_METRICS, *rates, *sorted(seen - METRICS.keys()), *GPU_METRICS]
    names.insert(names.index("memory") + 1, "memory_is_bound")

    def rows(check: Check) -> Iterable[tuple[Any, ...]]:
        for variant in check.measurement.variants:
            values = values_of(check.figures[variant.name])
            trace = check.measurement.trace_of(variant)
            if trace and not trace.gap:  # it has counted none of the calls that only other checks made
                values = {name: 0.0 for name in names if name.startswith("syscalls.")} | values
            yield variant.name, *map(values.get, names)

    return make_frame(checks, rows, {"variant": TEXT} | dict.fromkeys(names, REAL), "variant")


def samples(checks: Sequence[Check]) -> pd.DataFrame:
    def rows(check: Check) -> Iterable[tuple[Any, ...]]:
        for one in check.measurement.samples.rows():
            delay = None if one.delay_ns is None else one.delay_ns / one.runs / 1e9
            name = check.measurement.variants[one.variant].name
            yield name, one.round, one.seconds, one.cpu_seconds, one.runs, delay, one.kernel_seconds

    columns = {
        "variant": TEXT,
        "round": WHOLE,
        "seconds": REAL,
        "cpu": REAL,
        "runs": WHOLE,
        "delay": REAL,
        "kernel_seconds": REAL,
    }
    frame = make_frame(checks, rows, columns)
    has_kernels = any(check.measurement.samples.kernel_ns for check in checks)
    return frame if has_kernels else frame.drop(columns="kernel_seconds")


def comparisons(checks: Sequence[Check]) -> pd.DataFrame:
    columns = {"variant": TEXT, "ratio": REAL, "low": REAL, "high": REAL, "pairs": WHOLE}
    columns |= {"verdict": TEXT, "outputs": TEXT}
    frame = make_frame(checks, lambda check: _fields(check.comparisons, columns), columns, "variant")
    if not any(check.kernel_comparisons for check in checks):
        return frame
    kept = {name: columns[name] for name in ("variant", "ratio", "low", "high", "verdict")}
    kernels = make_frame(checks, lambda check: _fields(check.kernel_comparisons, kept), kept, "variant")
    return frame.join(kernels.add_prefix("kernel_"))


def syscalls(checks: Sequence[Check], *, first: bool = False) -> pd.DataFrame:
    columns = {
        "line": REAL,
        "syscall": TEXT,
        "calls": WHOLE,
        "errors": REAL,
        "seconds": REAL,
        "bytes": REAL,
    }

    def rows(check: Check) -> Iterable[tuple[Any, ...]]:
        for variant in check.measurement.variants:
            trace = variant.first_syscalls if first else check.measurement.trace_of(variant)
            yield from ((variant.name, *row) for row in _fields(trace.rows if trace else (), columns))

    return _whole(_whole(make_frame(checks, rows, {"variant": TEXT} | columns)), "errors")


def lines(evidence: Evidence) -> pd.DataFrame:
    """The frame of time and memory by line. In a notebook's profile, ``variant`` is empty."""
    columns = {"variant": TEXT, "file": TEXT, "line": WHOLE, "function": TEXT, "source": TEXT}
    columns |= dict.fromkeys(("seconds", "share", "memory", "python", "native", "waiting", "gc"), REAL)
    columns |= {"retained": REAL, "samples": WHOLE, "memory_is_bound": "bool"}
    columns |= {"share_low": REAL, "share_high": REAL}
    if evidence.profile:
        data = [(None, *row) for row in _line_rows(evidence.profile.lines)]
        return pd.DataFrame(data, columns=list(columns), dtype=object).astype(columns)

    def rows(check: Check) -> Iterable[tuple[Any, ...]]:
        for variant in check.measurement.variants:
            yield from ((variant.name, *row) for row in (_line_rows(variant.lines) if variant.lines else ()))

    return make_frame(evidence.checks, rows, columns)


def _line_rows(profile: LineProfile) -> Iterable[tuple[Any, ...]]:
    for row in profile.rows:
        share = profile.share(row)
        times = row.seconds, row.python_seconds, row.native_seconds, row.waiting_seconds, row.gc_seconds
        seconds, *kinds = (None if share is None else each for each in times)
        where = row.file, row.line, row.function, row.source
        rest = row.retained_bytes, row.samples, row.memory_is_lower_bound
        yield (
            *where,
            seconds,
            share,
            row.peak_bytes,
            *kinds,
            *rest,
            *(profile.share_range(row) or (share, share)),
        )


def advice(evidence: Evidence) -> pd.DataFrame:
    columns = {"rule": TEXT, "variant": TEXT, "file": TEXT, "line": WHOLE, "source": TEXT}
    columns |= {"seconds": REAL, "bytes": REAL, "share": REAL, "evidence": TEXT, "fix": TEXT}
    if evidence.profile:
        data = list(_fields(evidence.profile.advice, columns))
        return pd.DataFrame(data, columns=list(columns), dtype=object).astype(columns)
    return make_frame(evidence.checks, lambda check: _fields(check.advice, columns), columns)


def findings(checks: Sequence[Check]) -> pd.DataFrame:
    columns = {"rule": TEXT, "status": TEXT, "variant": TEXT, "observed": REAL, "limit": REAL}
    columns |= {"line": REAL, "message": TEXT}
    return _whole(make_frame(checks, lambda check: _fields(check.findings, columns), columns))


def gpu(checks: Sequence[Check]) -> pd.DataFrame:
    columns = {
        "variant": TEXT,
        "kind": TEXT,
        "direction": TEXT,
        "bytes": REAL,
        "start": REAL,
        "end": REAL,
    }
    columns |= {"device": REAL, "stream": REAL, "memory": TEXT, "name": TEXT, "line": REAL}
    columns |= {"buffer": TEXT, "offset": REAL, "source": TEXT}
    columns |= {"grid": TEXT, "block": TEXT, "registers": REAL, "shared_memory": REAL}

    def rows(check: Check) -> Iterable[tuple[Any, ...]]:
        for variant in check.measurement.variants:
            for e, launch in variant.gpu.with_launches() if variant.gpu else ():
                what = (variant.name, e.kind, e.direction, e.bytes, e.start_ns, e.end_ns)
                where = (e.device, e.stream, e.memory, e.name, e.line, e.buffer, e.offset, e.source)
                yield *what, *where, *(astuple(launch) if launch else (None,) * 4)

    frame = make_frame(checks, rows, columns)
    frame[["start", "end"]] /= 1e9
    return _whole(frame)


def adapters(probes: Sequence[AdapterProbe]) -> pd.DataFrame:
    def row(probe: AdapterProbe) -> dict[str, Any]:
        device, largest = (
            probe.device,
            max((each.bytes for each in probe.allocations if each.succeeded), default=None),
        )
        found: dict[str, Any] = {
            "name": device.name,
            "api": device.api,
            "driver": device.driver,
            "source": device.source,
        }
        found |= {"round_trip": probe.round_trip, "largest_allocation": largest, "error": probe.error}
        for each in probe.transfers:
            found[f"{each.direction}_latency"] = each.latency_seconds
            found[f"{each.direction}_bandwidth"] = each.bytes_per_second
        return found

    return pd.DataFrame(map(row, probes))


def _fields(records: Iterable[object], columns: Columns) -> list[tuple[Any, ...]]:
    return [tuple(getattr(record, column) for column in columns) for record in records]


def _whole(frame: pd.DataFrame, column: str = "line") -> pd.DataFrame:
    return frame.astype({column: WHOLE}) if frame[column].notna().all() else frame
