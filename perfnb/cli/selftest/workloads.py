"""Small GPU jobs whose copies, kernels and waits are known in advance."""

import ctypes
import importlib
from collections.abc import Callable
from ctypes import c_size_t, c_uint32, c_void_p
from typing import Any, NamedTuple

from perfnb.collect.gpu.cuda.driver import CudaError
from perfnb.collect.gpu.cuda.workbench import Workbench

Job = Callable[[], None]

_MIB = 1 << 20
_LAUNCHES, _SCALARS = 10, 3
# The driver compiles PTX for whichever GPU it finds, so no toolkit is needed.
PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry perfnb_increment(.param .u64 counter)
{
    .reg .b32 %old;
    .reg .b64 %generic, %address;
    ld.param.u64 %generic, [counter];
    cvta.to.global.u64 %address, %generic;
    atom.global.add.u32 %old, [%address], 1;
    ret;
}
"""
_CUPY_KERNEL = 'extern "C" __global__ void perfnb_increment(float *x) { x[threadIdx.x] += 1; }'


class Unavailable(Exception):
    """A library that a step needs is missing or cannot use the GPU. The message says which."""


class Workload(NamedTuple):
    prepare: Callable[[Workbench], Job]
    expected: dict[str, int]
    """The expected counts of a warm run. A library's internal waits vary, so they are not listed."""


def library(name: str) -> Any:
    try:
        module: Any = importlib.import_module(name)
    except ImportError as error:
        raise Unavailable(f"{name} cannot be imported ({error})") from None
    if not module.cuda.is_available():
        raise Unavailable(f"this build of {name} cannot use the GPU")
    return module


def launcher(bench: Workbench) -> tuple[Callable[[c_void_p | None], None], c_void_p]:
    """A call that launches one thread on a stream, and the counter that the thread adds one to."""
    kernel, counter = bench.kernel(PTX, b"perfnb_increment"), bench.allocate(4)
    parameters = (c_void_p * 1)(ctypes.addressof(counter))

    def launch(stream: c_void_p | None) -> None:
        bench.driver.call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, None)

    return launch, counter  # the bench keeps `counter`, which `parameters` points into, alive


def _copies(bench: Workbench) -> Job:
    pageable, pinned = ctypes.create_string_buffer(4 * _MIB), bench.pinned(_MIB)
    first, second = bench.allocate(4 * _MIB), bench.allocate(4 * _MIB)

    def job() -> None:
        bench.upload(first, pageable, 4 * _MIB)
        bench.upload(second, pinned, _MIB)
        bench.driver.call("cuMemcpyDtoD_v2", second, first, c_size_t(2 * _MIB))
        bench.driver.call("cuMemsetD8_v2", first, 1, c_size_t(_MIB))
        bench.download(pageable, second, 2 * _MIB)
        bench.download(pinned, first, _MIB)
        bench.driver.call("cuCtxSynchronize")

    return job


def _kernels(bench: Workbench) -> Job:
    (launch, counter), streams, count = launcher(bench), (bench.stream(), bench.stream()), c_uint32()

    def job() -> None:
        count.value = 0
        bench.upload(counter, ctypes.byref(count), 4)
        for index in range(_LAUNCHES):
            launch(streams[index % 2])
        for stream in streams:
            bench.driver.call("cuStreamSynchronize", stream)
        for _ in range(_SCALARS):
            bench.download(ctypes.byref(count), counter, 4)
        if count.value != _LAUNCHES:
            raise CudaError(f"{_LAUNCHES} launches of the test kernel counted to {count.value}")

    return job


def _cupy(_: Workbench) -> Job:
    import numpy as np

    cupy = library("cupy")
    host, kernel = np.zeros(_MIB, np.float32), cupy.RawKernel(_CUPY_KERNEL, "perfnb_increment")

    def job() -> None:
        array = cupy.asarray(host)
        for _ in range(_LAUNCHES):
            kernel((1,), (32,), (array,))
        for index in range(_SCALARS):
            float(array[index])
        array.get()

    return job


def _torch(_: Workbench) -> Job:
    torch = library("torch")
    host = torch.zeros(_MIB, dtype=torch.float32)

    def job() -> None:
        tensor = host.cuda()
        for _ in range(_LAUNCHES):
            tensor.add_(1)
        for index in range(_SCALARS):
            tensor[index].item()
        tensor.cpu()

    return job


def _counts(h2d: int, d2h: int, launches: int, readbacks: int, scalars: int, **more: int) -> dict[str, int]:
    counts = {"h2d_bytes": h2d, "d2h_bytes": d2h, "launches": launches, "readbacks": readbacks}
    return {f"gpu.{name}": count for name, count in (counts | {"scalar_syncs": scalars} | more).items()}


_ARRAY_COUNTS = _counts(4 * _MIB, 4 * _MIB + 4 * _SCALARS, _LAUNCHES, 1, _SCALARS)
WORKLOADS = {
    "copies": Workload(_copies, _counts(5 * _MIB, 3 * _MIB, 0, 2, 0, syncs=1, submissions=6)),
    "kernels": Workload(
        _kernels,
        _counts(4, 4 * _SCALARS, _LAUNCHES, 0, _SCALARS, syncs=2, submissions=1 + _LAUNCHES + _SCALARS),
    ),
    "cupy": Workload(_cupy, _ARRAY_COUNTS),
    "torch": Workload(_torch, _ARRAY_COUNTS),
}
