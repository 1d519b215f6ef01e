"""The floating-point types that NumPy lacks. Their numbers are handled as float32, which holds them all."""

from collections.abc import Callable
from typing import Any, NamedTuple

from perfnb.state.buffers import Access


class NarrowFloat(NamedTuple):
    epsilon: float
    largest: float


NARROW_FLOATS = {
    "bfloat16": NarrowFloat(2.0**-7, 255 * 2.0**120),
    "float8_e3m4": NarrowFloat(2.0**-4, 15.5),
    "float8_e4m3": NarrowFloat(2.0**-3, 240.0),
    "float8_e4m3b11fnuz": NarrowFloat(2.0**-3, 30.0),
    "float8_e4m3fn": NarrowFloat(2.0**-3, 448.0),
    "float8_e4m3fnuz": NarrowFloat(2.0**-3, 240.0),
    "float8_e5m2": NarrowFloat(2.0**-2, 57344.0),
    "float8_e5m2fnuz": NarrowFloat(2.0**-2, 57344.0),
}
"""By the name that PyTorch and ml_dtypes share. CuPy, JAX and NumPy take theirs from ml_dtypes."""


def widened_access(access: Access, name: str) -> Access:
    """Adapt a float32 access to a narrow type, in which a number out of range could become NaN."""
    epsilon, largest = NARROW_FLOATS[name]

    def put(new: Any) -> None:
        kept, is_beyond = new.copy(), (abs(new) > largest) & (abs(new) != float("inf"))
        kept[is_beyond] = new[is_beyond].clip(-largest, largest)
        access.put(kept)

    return access._replace(put=put, epsilon=epsilon)


def numbers_access(
    dtype: Any, get: Callable[[], Any], put: Callable[[Any], object], device_bytes: int = 0
) -> Access | None:
    """The access for an array whose ``get`` and ``put`` work with NumPy arrays of its own ``dtype``."""
    if dtype.name in NARROW_FLOATS:
        wide = Access(lambda: get().astype("f4"), lambda new: put(new.astype(dtype)), device_bytes)
        return widened_access(wide, dtype.name)
    if dtype.kind in "biufc":
        return Access(get, put, device_bytes)
    if dtype.hasobject:
        return None
    return Access(lambda: get().view("u1"), lambda new: put(new.view(dtype)), device_bytes)
