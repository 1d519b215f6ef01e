"""The run records of paired comparisons, as a frame."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from perfnb.model.check import Check
from perfnb.model.runs import run_records
from perfnb.render.frames import REAL, TEXT, WHOLE, make_frame

_COLUMNS = {
    "pair": WHOLE,
    "arm": TEXT,
    "milliseconds": REAL,
    "exit_code": WHOLE,
    "quality_passed": TEXT,  # True, False, or None where it is not known
    "uncontended": TEXT,
    "peak_bytes": REAL,
    "binary_sha256": TEXT,
    "runtime_sha256": TEXT,
}


def runs(checks: Sequence[Check]) -> pd.DataFrame:
    """The run records as a frame. ``variant`` names the candidate, in the baseline's rows too."""

    def rows(check: Check) -> Iterable[tuple[Any, ...]]:
        for index, comparison in enumerate(check.comparisons, start=1):
            for record in run_records(check.measurement, index):
                yield comparison.variant, *(record[column] for column in _COLUMNS)

    return make_frame(checks, rows, {"variant": TEXT} | _COLUMNS)
