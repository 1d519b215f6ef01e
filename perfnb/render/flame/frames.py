"""Sampled stacks as a pandas frame."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from perfnb.model.check import Check, Evidence
from perfnb.model.stacks import Frame, Profile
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


def stacks(evidence: Evidence) -> pd.DataFrame:
    """A row for each distinct stack, the commonest of each variant first. A notebook has no variants."""
    if whole := evidence.profile and evidence.profile.stacks:
        rows = list(_rows(None, whole, whole.seconds))
        return pd.DataFrame(rows, columns=list(_COLUMNS), dtype=object).astype(_COLUMNS)
    return make_frame(evidence.checks, _check_rows, _COLUMNS)


def _check_rows(check: Check) -> Iterator[tuple[Any, ...]]:
    for variant in check.measurement.variants:
        if variant.profile:
            yield from _rows(variant.name, variant.profile, seconds_per_run(check, variant, variant.profile))


def _rows(variant: str | None, profile: Profile, seconds: float) -> Iterator[tuple[Any, ...]]:
    total, own = profile.samples, profile.own_samples
    for path, running, waiting in sorted(profile.stacks(), key=lambda stack: -stack[1] - stack[2]):
        leaf, count = path[-1], running + waiting
        thread = path[0].function if path[0].kind == "thread" else "main"
        line = next((frame.line for frame in reversed(path) if frame.kind == "checked"), None)
        where = variant, thread, line, leaf.function, _location(leaf), leaf.source
        chain = ";".join(
            f"{frame.function} ({_location(frame)})" if frame.file else frame.function
            for frame in path
            if frame.kind != "thread"
        )
        yield *where, count, running, waiting, count / total, seconds * count / own if own else None, chain


def _location(frame: Frame) -> str:
    return f"{frame.file}:{frame.line}" if frame.line else frame.file
