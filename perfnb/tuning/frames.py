"""A search's trials as a frame."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import pandas as pd

from perfnb.model.check import Check

_COLUMNS = {
    "status": "object",
    "time": "float64",
    "low": "float64",
    "high": "float64",
    "ratio": "float64",
    "samples": "int64",
    "failed": "int64",
    "reference": "bool",
    "best": "bool",
    "tied": "bool",
    "reason": "object",
}


def trials(checks: Sequence[Check]) -> pd.DataFrame:
    """``ratio`` is the time over the reference's. A parameter named like a column gets a ``param_``."""
    rows: list[dict[str, Any]] = []
    leading = dict.fromkeys(["check"] if len(checks) > 1 else [])
    for check in checks:
        if (tuning := check.measurement.tuning) is None:
            continue
        names = [f"param_{name}" if name in (*_COLUMNS, "check") else name for name in tuning.parameters]
        leading |= dict.fromkeys(names)
        base = next((trial.seconds for trial in tuning.trials if trial.reference), None)
        for trial in tuning.trials:
            figures = {
                "check": check.name,
                "time": trial.seconds,
                "ratio": trial.seconds / base if trial.seconds and base else None,
            }
            fields = {name: getattr(trial, name) for name in _COLUMNS if name not in figures}
            rows.append(figures | fields | dict(zip(names, trial.values, strict=True)))
    columns = {name: _parameter([row.get(name) for row in rows]) for name in leading}
    columns |= {name: pd.Series([row[name] for row in rows], dtype=kind) for name, kind in _COLUMNS.items()}
    return pd.DataFrame(columns)


def _parameter(values: list[Any]) -> pd.Series:
    """pandas would turn ``[None, 64]`` into NaN and 64.0."""
    return pd.Series(values, dtype=object if len(set(map(type, values))) != 1 else None)
