"""Real Triton kernels, which can be defined only where their source can be read."""

import triton
import triton.language as tl


@triton.jit
def add(x, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, tl.load(x + i, mask=i < n) + 1, mask=i < n)


tuned = triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64)], key=["n"])(add)
