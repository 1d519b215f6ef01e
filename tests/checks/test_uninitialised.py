"""An ``empty`` array may be given the memory that held the baseline's answer."""

import pytest


@pytest.mark.parametrize("size", [16, 5000])
@pytest.mark.parametrize("allocator", ["np.empty", "empty"])
@pytest.mark.parametrize(("work", "expected"), [("pass", "different"), ("out[:] = x + x", "equal")])
def test_only_a_variant_that_writes_its_empty_array_is_equal(kernel, size, allocator, work, expected):
    kernel.ok(f"from numpy import empty; x = np.arange({size}.0)")
    reply = kernel.run(
        f"%%perfcheck --max-time 1s\n# variant: a\nout = (x * 2).copy()\n"
        f"# variant: b\nout = {allocator}({size})\n{work}"
    )
    assert reply.report.comparisons.loc["b", "outputs"] == expected
