"""The largest variables of a namespace, sized through the adapters."""

import numpy as np
import pandas as pd
import pytest

from perfnb.profiling.variables import MAX_VARIABLES, largest_variables

MB = 10**6


def size_of(value):
    found = largest_variables({"x": value})
    return found[0].bytes if found else 0


@pytest.mark.parametrize(
    ("make", "megabytes"),
    [
        (lambda: np.ones(MB), 8),
        (lambda: np.ones(MB)[:10], 8),
        (lambda: np.broadcast_to(1.0, (MB, MB)), 0),
        (lambda: np.ma.masked_less(np.arange(MB), 5), 9),
        (lambda: np.array([bytes(967) + b"%4d" % n for n in range(5000)], object), 5),
        (lambda: pd.DataFrame({"a": np.ones(MB), "b": np.ones(MB, "int32")}), 12),
        (lambda: [np.ones(MB)] * 5000, 8),
        (
            lambda: [{"own": np.ones(1000), "all": shared} for shared in [np.ones(MB)] for _ in range(2000)],
            24,
        ),
        (lambda: {str(n).zfill(951): None for n in range(5000)}, 5.1),
        (lambda: [[float(n) for n in range(300)] for _ in range(300)], 2.9),
    ],
)
def test_a_variable_is_as_large_as_what_it_keeps_alive(make, megabytes):
    assert size_of(make()) == pytest.approx(megabytes * MB, rel=0.15)


def test_no_code_of_the_users_runs():
    calls = []

    class Lazy:
        def __init__(self):
            self.data = bytes(MB)

        __sizeof__ = __len__ = __iter__ = __getattr__ = lambda self, *_: calls.append(1)

    assert size_of(Lazy()) == pytest.approx(MB, rel=0.01)
    assert calls == []


def test_names_for_one_object_share_a_row_and_the_largest_come_first():
    data = bytes(9 * MB)
    others = {f"v{n}": bytes(MB + n) for n in range(30)}
    found = largest_variables({"_3": data, "data": data, "np": np, "f": size_of, **others})
    assert [each.names for each in found[:2]] == [("data", "_3"), ("v29",)]
    assert len(found) == MAX_VARIABLES


def test_a_chain_too_long_to_follow_is_a_lower_bound():
    chain = None
    for _ in range(20_000):
        chain = [chain, bytes(100)]
    assert largest_variables({"chain": chain})[0].basis == "lower bound"


@pytest.mark.large_library
@pytest.mark.parametrize(
    ("package", "make", "megabytes"),
    [
        ("polars", lambda pl: pl.DataFrame({"a": np.ones(MB)}), 8),
        ("polars", lambda pl: pl.LazyFrame({"a": [1]}).map_batches(lambda _: pytest.exit("computed")), 0),
        ("pyarrow", lambda pa: pa.table({"a": np.ones(MB)}), 8),
        ("pyarrow", lambda pa: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(np.ones(MB)))), 8),
        ("torch", lambda torch: torch.nn.Linear(1000, 1000), 4),
        ("torch", lambda torch: list(torch.ones(4, MB)), 16),
        ("torch", lambda torch: torch.ones(MB, device="meta"), 0),
        ("jax.numpy", lambda jnp: jnp.ones(MB), 4),
        ("xarray", lambda xr: xr.DataArray(np.ones(MB)), 8),
        ("dask.array", lambda da: da.ones(10**10, chunks=10**9), 0),
        ("PIL.Image", lambda image: image.new("RGB", (1000, 1000)), 4),
        ("scipy.sparse", lambda sparse: sparse.identity(MB, format="csr"), 16),
    ],
)
def test_libraries_state_their_sizes_and_lazy_values_stay_lazy(library, package, make, megabytes):
    assert size_of(make(library(package))) == pytest.approx(megabytes * MB, rel=0.1)
