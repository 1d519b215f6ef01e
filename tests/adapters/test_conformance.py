"""Every adapter keeps the same contract with its real library, which gets a process of its own."""

from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from multiprocessing import get_context

import adapter_contract
import pytest
from library_cases import CASES

from perfnb import adapters

pytestmark = pytest.mark.conformance

LARGE = ("duckdb", "jax", "numba", "polars", "pyarrow", "torch", "triton", "xarray")


def test_every_adapter_has_cases():
    assert set(CASES) == set(adapters.packages())


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(package, marks=[pytest.mark.large_library] if package in LARGE else [])
        for package in adapters.packages()
    ],
)
def process(request, missing):
    """A call that runs a function beside the library, and what was seen while the library was loaded."""
    package = request.param
    if find_spec(package) is None:
        missing(f"{package} is not installed")
    if package == "wgpu":
        request.getfixturevalue("wgpu_adapter")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:

        def run(function):
            return pool.submit(function, package).result()

        yield run, run(adapter_contract.load)


def test_an_adapter_follows_its_library_and_never_imports_it(process):
    _, seen = process
    assert seen == {"loaded unasked": False, "imports": set(), "loaded with the library": True}


@pytest.mark.parametrize("clause", adapter_contract.CONTRACT)
def test_contract(process, clause):
    run, _ = process
    run(clause)
