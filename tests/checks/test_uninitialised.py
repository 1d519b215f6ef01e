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


@pytest.mark.parametrize(
    ("baseline", "rewrite", "expected"),
    [
        ("out = (x * 2).copy()", "out = np.empty(16); out[:] = x + x", "unchecked"),
        (
            "out = (x * 2).copy()",
            "out = 2 * x + [np.empty(1).size - 1 for _ in x]",
            "unchecked",
        ),
        ("out = np.empty(16); out[:] = x + x", "out = x * 2", "equal"),
        ("out = x + x", "out = x if pd.Series(x).empty else x * 2", "equal"),
    ],
    ids=["in the rewrite", "in a comprehension", "in the baseline", "a frame's attribute"],
)
def test_a_rewrite_that_cannot_run_again_is_not_trusted_with_empty(kernel, baseline, rewrite, expected):
    kernel.ok("import pandas as pd; x = np.arange(16.0)")
    reply = kernel.run(f"%%perfcheck --once\n# variant: a\n{baseline}\n# variant: b\n{rewrite}")
    assert reply.report.comparisons.loc["b", "outputs"] == expected


def test_a_function_that_is_also_the_baseline_is_not_trusted_with_empty(kernel):
    kernel.ok("""
        import perfnb
        from functools import partial
        x = np.arange(16.0)
        def double(skips):
            return np.empty(16) if skips else (x * 2).copy()
        report = perfnb.compare({"a": partial(double, False), "b": partial(double, True)}, once=True)
        """)
    assert kernel.value("report.evidence.checks[0].measurement.variants[1].outputs.state") != "equal"
