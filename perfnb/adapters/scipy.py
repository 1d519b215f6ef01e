"""SciPy: sparse matrices. Most of its other objects are plain attributes and NumPy arrays."""

from typing import Any

from perfnb.adapters import Adapter
from perfnb.state.freezer import Freezer
from perfnb.state.layout import entries
from perfnb.state.visitor import shared


def _freeze_sparse(value: Any, freezer: Freezer) -> Any:
    """By value, whatever its format."""
    rows = value.tocsr(copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    return freezer.parts(
        "sparse matrix", shape=rows.shape, indptr=rows.indptr, indices=rows.indices, data=rows.data
    )


class SciPy(Adapter):
    # A factorisation never changes. Older releases give its class no module.
    rules = {"scipy.SuperLU": shared, "builtins.SuperLU": shared}
    converters = entries("scipy", "_spbase spmatrix", _freeze_sparse)
