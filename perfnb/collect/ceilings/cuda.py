"""A CUDA device's ceilings, through the driver alone."""

import ctypes
from ctypes import c_size_t, c_void_p

from perfnb.collect.ceilings.rates import best_rate
from perfnb.collect.gpu.cuda.driver import CudaError
from perfnb.collect.gpu.cuda.workbench import Workbench, started_driver, workbench
from perfnb.model.ceilings import Ceilings

_CHAINS, _UNROLL, _TURNS, _THREADS = 8, 16, 64, 256
_COPY_BYTES = 2**29
TYPES = {"float32": "f32", "float64": "f64"}


def measure(index: str) -> Ceilings:
    driver = started_driver()
    if isinstance(driver, str):
        raise CudaError(driver)
    with workbench(driver, int(index)) as bench:
        flops = {name: _arithmetic(bench, kind) for name, kind in TYPES.items()}
        method = "multiply-adds without tensor cores, and a copy within the device"
        return Ceilings(driver.describe(int(index)).name, flops, _bandwidth(bench), method)


def ptx(kind: str) -> bytes:
    """The PTX of a compute-bound kernel: independent chains of ``x = x * x + 0.1``.

    Their sum is stored only if it is negative, which it never is.
    """
    chains = [f"%x{number}" for number in range(_CHAINS)]
    lines = [
        ".version 6.0\n.target sm_50\n.address_size 64",
        ".visible .entry perfnb_arithmetic(.param .u64 out) {",
        f".reg .{kind} %x<{_CHAINS}>, %seed; .reg .u32 %turn; .reg .u64 %address; .reg .pred %holds;",
        f"mov.u32 %turn, %tid.x; cvt.rn.{kind}.u32 %seed, %turn; mov.u32 %turn, {_TURNS};",
        *(f"mul.{kind} {x}, %seed, {(number + 1) / 10_000:.4f};" for number, x in enumerate(chains)),
        "again:",
        *[f"fma.rn.{kind} {x}, {x}, {x}, 0.1;" for x in chains] * _UNROLL,
        "sub.u32 %turn, %turn, 1; setp.ne.u32 %holds, %turn, 0; @%holds bra again;",
        *(f"add.{kind} %x0, %x0, {x};" for x in chains[1:]),
        "ld.param.u64 %address, [out]; cvta.to.global.u64 %address, %address;",
        f"setp.lt.{kind} %holds, %x0, 0.0; @%holds st.global.{kind} [%address], %x0;",
        "ret; }",
    ]
    return "\n".join(lines).encode()


def _arithmetic(bench: Workbench, kind: str) -> float:
    kernel, out = bench.kernel(ptx(kind), b"perfnb_arithmetic"), bench.allocate(8)
    parameters = (c_void_p * 1)(ctypes.addressof(out))

    def launch(blocks: int) -> float:
        bench.driver.call("cuLaunchKernel", kernel, blocks, 1, 1, _THREADS, 1, 1, 0, None, parameters, None)
        bench.driver.call("cuCtxSynchronize")
        return 2.0 * blocks * _THREADS * _TURNS * _UNROLL * _CHAINS

    return best_rate(launch, 2**22)


def _bandwidth(bench: Workbench) -> float:
    size = min(_COPY_BYTES, bench.memory()[0] // 8)
    source, target = bench.allocate(size), bench.allocate(size)

    def copy(times: int) -> float:
        for _ in range(times):
            bench.driver.call("cuMemcpyDtoD_v2", target, source, c_size_t(size))
        bench.driver.call("cuCtxSynchronize")
        return 2.0 * size * times

    return best_rate(copy, 256)
