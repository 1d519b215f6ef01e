"""Each variant starts alike, also in its unseeded generators and in the bounded caches that it fills."""

import pytest

DRAWS = {
    "default_rng": "np.random.default_rng().random(9)",
    "RandomState": "np.random.RandomState().rand(9)",
    "two generators": "np.random.default_rng().random(9) - np.random.default_rng().random(9)",
    "Random": "random.Random().random()",
    "seed": "random.seed() or random.random()",
}
TABLE = "import functools\n@functools.lru_cache(maxsize=32)\ndef table(k): return [k]\nfirst = table(0)"


def outputs(kernel, old, new):
    reply = kernel.ok(f"%%perfcheck --warn --margin 90%\n# variant: a\n{old}\n# variant: b\n{new}")
    return reply.measurement.variants[1].outputs


@pytest.mark.parametrize("kind", DRAWS)
def test_variants_draw_the_same_numbers_and_each_check_new_ones(kernel, kind):
    kernel.ok("import random")
    draw = f"out = {DRAWS[kind]}"
    assert outputs(kernel, draw, draw).state == "equal"
    kernel.ok("before = out; assert np.all(out)")
    assert outputs(kernel, draw, f"{draw}\nout = out + 1").state == "different"
    kernel.ok(f"assert not np.allclose(before + 1, out)\nassert np.all(({DRAWS[kind]}) != ({DRAWS[kind]}))")


@pytest.mark.parametrize("size", ["32", "None"])
@pytest.mark.parametrize("edit", ["t += [9]", "heapq.heappush(t, 9)"])
def test_an_earlier_variant_leaves_a_cache_as_it_was(kernel, edit, size):
    kernel.ok(f"import heapq\n{TABLE.replace('32', size)}")
    outputs(kernel, f"t = table(1); {edit}; out = 1", "out = 1")
    kernel.ok("assert table(1) == [1] and table(0) is first")


def test_without_a_copy_the_cache_is_emptied_instead(kernel):
    kernel.ok(f"{TABLE}\nos.environ['PERFNB_FORK'] = '0'")
    try:
        outputs(kernel, "t = table(1); t += [9]; out = 1", "out = 1")
    finally:
        kernel.ok("del os.environ['PERFNB_FORK']")
    kernel.ok("assert table(1) == [1]")
