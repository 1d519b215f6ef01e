"""The CPU's ceilings, on all the cores that this process may use."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from perfnb.collect.ceilings.rates import best_rate
from perfnb.collect.headroom import available_bytes
from perfnb.collect.host import describe_machine
from perfnb.model.ceilings import Ceilings
from perfnb.model.units import counted

_MIN_BYTES, _BYTES_PER_CORE, _MAX_BYTES = 2**28, 2**25, 2**31  # well beyond the caches
_FEW_CORES = 8


def measure() -> Ceilings:
    machine = describe_machine()
    side = 1024 if machine.cores <= _FEW_CORES else 3072
    flops = {name: _arithmetic(np.ones((side, side), name)) for name in ("float32", "float64")}
    method = f"NumPy's matrix product, and an addition in place on {counted(machine.cores, 'core')}"
    return Ceilings(machine.cpu, flops, _bandwidth(machine.cores), method)


def _arithmetic(matrix: np.ndarray) -> float:
    product = np.empty_like(matrix)

    def multiply(times: int) -> float:
        for _ in range(times):
            np.matmul(matrix, matrix, out=product)
        return times * 2.0 * len(matrix) ** 3

    return best_rate(multiply, 64)


def _bandwidth(cores: int) -> float:
    size = min(max(_MIN_BYTES, _BYTES_PER_CORE * cores), _MAX_BYTES, available_bytes() / 4)
    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(np.ones, [int(size / 8 / cores)] * cores))

        def add(_: int) -> float:
            return 2.0 * sum(pool.map(lambda part: np.add(part, 1, out=part).nbytes, parts))

        return best_rate(add, 1)
