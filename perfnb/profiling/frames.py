"""A profile as pandas frames."""

from collections.abc import Sequence

import pandas as pd

from perfnb.model.cells import NotebookProfile
from perfnb.render.frames import REAL, TEXT, WHOLE, Columns

_CELLS = {
    "cell": WHOLE,
    "source": TEXT,
    **dict.fromkeys(("seconds", "cpu", "memory", "retained", "read_bytes", "write_bytes"), REAL),
    **dict.fromkeys(("h2d_bytes", "d2h_bytes"), REAL),
    "ending": TEXT,
}
_VARIABLES = {"name": TEXT, "type": TEXT, "bytes": WHOLE, "device_bytes": WHOLE, "basis": TEXT}


def cells(profile: NotebookProfile | None) -> pd.DataFrame:
    rows = [
        (
            *(cell.number, cell.source, cell.seconds, cell.cpu_seconds, cell.peak_bytes, cell.retained_bytes),
            *(cell.read_bytes, cell.written_bytes, cell.h2d_bytes, cell.d2h_bytes, cell.ending),
        )
        for cell in sorted(profile.cells if profile else (), key=lambda cell: -cell.seconds)
    ]
    return _frame(rows, _CELLS)


def variables(profile: NotebookProfile | None) -> pd.DataFrame:
    found = (profile and profile.variables) or ()
    return _frame([(", ".join(v.names), v.type, v.bytes, v.device_bytes, v.basis) for v in found], _VARIABLES)


def _frame(rows: Sequence[tuple[object, ...]], columns: Columns) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(columns), dtype=object).astype(columns)
