"""Sampled stacks as a pandas frame."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from perfnb.model.check import Check
from perfnb.model.stacks import Frame
from perfnb.render.flame.profile import seconds_per_run
from perfnb.render.frames import REAL, TEXT, WHOLE, make_frame

_COLUMNS = {
    "variant": TEXT,
    "thread": TEXT,
    "line": REAL,
    "function": TEXT,
    "location": TEXT,
    "source": TEXT,
    "samples": WHOLE,
    "running": WHOLE,
    "waiting": WHOLE,
    "share": REAL,
    "seconds": REAL,
    "stack": TEXT,
}


def stacks(checks: Sequence[Check]) -> pd.DataFrame:
    """A row for each distinct stack, the commonest of each variant first."""
    return make_frame(checks, _rows, _COLUMNS)


def _rows(check: Check) -> Iterator[tuple[Any, ...]]:
    for variant in check.measurement.variants:
        if (profile := variant.profile) is None:
            continue
        total, own, seconds = profile.samples, profile.own_samples, seconds_per_run(check, variant, profile)
        for path, running, waiting in sorted(profile.stacks(), key=lambda stack: -stack[1] - stack[2]):
            leaf, count = path[-1], running + waiting
            thread = path[0].function if path[0].kind == "thread" else "main"
            line = next((frame.line for frame in reversed(path) if frame.kind == "checked"), None)
            where = variant.name, thread, line, leaf.function, _location(leaf), leaf.source
            chain = ";".join(
                f"{frame.function} ({_location(frame)})" if frame.file else frame.function
                for frame in path
                if frame.kind != "thread"
            )
            yield (
                *where,
                count,
                running,
                waiting,
                count / total,
                seconds * count / own if own else None,
                chain,
            )


def _location(frame: Frame) -> str:
    return f"{frame.file}:{frame.line}" if frame.line else frame.file
