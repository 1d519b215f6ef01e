"""Checks and searches over Triton's kernels, device arrays, and the types that NumPy lacks."""

from importlib.util import find_spec
from pathlib import Path

import pytest
from kernel_driver import Kernel

pytestmark = pytest.mark.large_library

QUICK = "--max-time 600s --margin 90%"
SETUP = f"""
import sys
sys.path.append({str(Path(__file__).parents[1] / "gpu")!r})
import ml_dtypes, numpy as np, torch, triton, triton.language as tl
from numba import cuda
from doubles import host_cupy, host_numba
host_numba.install(setattr)
cp = host_cupy.install(setattr)
host_cupy.install_copying(setattr)
host_cupy.Device.mem_info = (10**9, 10**9)

@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, mask=i < n) * 2, mask=i < n)
"""


@pytest.fixture(scope="module")
def kernel(missing, tmp_path_factory):
    for name in ("cupy", "ml_dtypes", "numba", "torch", "triton"):
        if not find_spec(name):
            missing(f"{name} is not installed")
    with Kernel(env={"TRITON_INTERPRET": "1"}) as kernel:
        kernel.reset(tmp_path_factory.mktemp("work"))
        kernel.ok(SETUP)
        yield kernel


def statuses(kernel, axes, cell):
    tuning = kernel.ok(f"%%perftune {axes} --no-cache {QUICK}\n{cell}").measurement.tuning
    assert tuning.best and not tuning.doubt, tuning.doubt
    return ["ok" if trial.status == "ok" else "refused" for trial in tuning.trials]


def test_a_triton_kernel_is_rerun_from_the_same_state(kernel):
    kernel.ok("x = torch.ones(64)")
    assert not kernel.ok(f"%%perfcheck {QUICK}\ndouble[(1,)](x, x, 64, 64)").ran_once
    assert kernel.value("x.tolist()") == [2] * 64


def test_triton_kernels_are_compared_by_what_they_write(kernel):
    kernel.ok("x = torch.rand(64); out = x * 2")
    cell = "# variant: whole\ndouble[(1,)](x, out, 64, 64)\n# variant: halves\ndouble[({},)](x, out, 64, 32)"
    right, short = (kernel.run(f"%%perfcheck {QUICK}\n{cell.format(programs)}") for programs in (2, 1))
    assert right.measurement.variants[1].outputs.state == "equal"
    assert short.error == "PerfCheckFailed" and "32 of 64 values differ" in short.traceback


@pytest.mark.parametrize("flags", ["", "--repeat"])
def test_a_triton_kernel_that_leaves_a_tail_undone_does_not_win(kernel, flags):
    kernel.ok("x = torch.rand(96); out = x * 2")
    found = statuses(kernel, f"block=[32,16,64] {flags}", "double[(96 // block,)](x, out, 96, block)")
    assert found == ["ok", "ok", "refused"]


def test_a_kernel_may_be_defined_in_the_cell(kernel):
    cell = """
@triton.jit
def clear(x, BLOCK: tl.constexpr):
    tl.store(x + tl.arange(0, BLOCK), 1.0)
# timed
clear[(1,)](x, block)"""
    kernel.ok("x = torch.zeros(32)")
    assert statuses(kernel, "block=[32,16]", cell) == ["ok", "refused"]


def test_a_cached_search_ends_when_a_launchers_kernel_is_edited(kernel, tmp_path):
    source = "@triton.jit\ndef put(x, BLOCK: tl.constexpr):\n    tl.store(x + tl.arange(0, 32), {})"
    kernel.ok(f"import os; os.environ['PERFNB_CACHE_DIR'] = {str(tmp_path)!r}; x = torch.zeros(32)")
    cached = []
    for number in (1.0, 1.0, 2.0):
        kernel.ok(f"{source.format(number)}\nlaunch = put[(1,)]")
        reply = kernel.ok(f"%%perftune put block=[32,16] {QUICK}\nlaunch(x, block)")
        cached.append("cache" in " ".join(reply.measurement.notes))
    assert cached == [False, True, False]


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
@pytest.mark.parametrize(
    ("make", "write"),
    [
        ("torch.from_numpy(x * 2).to(torch.{})", "out[:n] = torch.from_numpy(x[:n] * 2)"),
        ("(x * 2).astype(ml_dtypes.{})", "out[:n] = x[:n] * 2"),
        ("host_cupy.on_device((x * 2).astype(ml_dtypes.{}))", "out[:n].set((x[:n] * 2).astype(out.dtype))"),
    ],
)
def test_a_narrow_output_that_already_holds_the_answer_is_spoilt(kernel, dtype, make, write):
    kernel.ok(f"x = np.random.default_rng(0).random(4096, 'f4') * 200; out = {make.format(dtype)}")
    assert statuses(kernel, "n=[4096,3000]", write) == ["ok", "refused"]


@pytest.mark.parametrize("make", ["x.new_empty(64)", "torch.empty_strided((64,), (1,), dtype=x.dtype)"])
def test_an_empty_tensor_never_holds_the_answer(kernel, make):
    kernel.ok("x = torch.ones(64, dtype=torch.bfloat16)")
    reply = kernel.ok(f"%%perftune n=[64,48] --no-cache {QUICK}\nout = {make}\nout[:n] = x[:n]")
    assert "out[48] is 107" in reply.card["text/plain"]


def test_a_numba_device_array_is_restored_and_spoilt(kernel):
    kernel.ok("d = cuda.to_device(np.ones(64))")
    assert not kernel.ok(f"%%perfcheck {QUICK}\nd.copy_to_device(d.copy_to_host() + 1)").ran_once
    assert kernel.value("d.copy_to_host().tolist()") == [2] * 64
    assert statuses(kernel, "n=[64,48]", "d[:n].copy_to_device(np.full(n, 2.0))") == ["ok", "refused"]


def test_only_code_that_draws_from_cupy_runs_once(kernel):
    kernel.ok("drawn = host_cupy.install_random(setattr)")
    assert not kernel.ok(f"%%perfcheck {QUICK}\nr = np.random.rand(10).astype(cp.float32)").ran_once
    assert "CuPy's global random state" in kernel.ok(f"%%perfcheck {QUICK}\ncp.random.rand()").ran_once
    assert kernel.value("len(drawn)") == 1
