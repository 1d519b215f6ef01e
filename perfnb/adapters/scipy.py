"""SciPy: sparse matrices. Most of its other objects are plain attributes and NumPy arrays."""

import sys
from collections.abc import Iterator
from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer
from perfnb.state.layout import entries
from perfnb.state.nodes import SPARSE
from perfnb.state.slots import Setting, Slot
from perfnb.state.visitor import shared, through


def _freeze_sparse(value: Any, freezer: Freezer) -> Any:
    """Freeze a sparse matrix by value, whatever its format."""
    rows = (value.reshape(-1, value.shape[-1]) if value.ndim > 2 else value).tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    cells, shape = rows.tocoo(), tuple(map(int, value.shape))
    positions = cells.row.astype("i8") * shape[-1] + cells.col
    return freezer.parts(SPARSE, shape=shape, positions=positions, values=cells.data)


class SciPy(Adapter):
    rules = {
        # A factorisation never changes. Older releases give its class no module.
        **dict.fromkeys(("scipy.SuperLU", "builtins.SuperLU"), shared),
        "scipy.cKDTree": through("data", "indices", "maxes", "mins"),
    }
    converters = entries("scipy", "_spbase spmatrix", _freeze_sparse)
    irreversible = {"SciPy's choice of back ends": "register_backend set_global_backend use_solver"}
    survives_fork = True

    def settings(self) -> Iterator[Slot]:
        yield Setting(
            sys.modules.get("scipy.special"), lambda sc: sc.geterr(), lambda sc, old: sc.seterr(**old)
        )
