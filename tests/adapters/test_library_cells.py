"""Variants that draw, or make their own helpers, leave what the last one alone would."""

import pytest


@pytest.mark.parametrize("end", ["", "plt.show()"])
def test_only_the_last_variants_figure_is_shown(kernel, end):
    kernel.ok("import matplotlib.pyplot as plt")
    reply = kernel.ok(
        f"%%perfcheck --trace none\n# variant: a\nplt.figure(figsize=(1, 1)).text(0, 0, 'a'); {end}\n"
        f"# variant: b\nopen_before = plt.get_fignums(); plt.figure(figsize=(2, 1)).add_subplot(); {end}"
    )
    shown = [output["data"] for output in reply.of_type("display_data") if "image/png" in output["data"]]
    assert [data["text/plain"] for data in shown] == ["<Figure size 200x100 with 1 Axes>"]
    assert kernel.value("open_before") == []


def test_a_figure_from_the_set_up_stays_open(kernel):
    reply = kernel.ok(
        "%%perfcheck --trace none\nimport matplotlib.pyplot as plt\nplt.figure(7)\n"
        "# variant: a\nplt.figure(8);\n# variant: b\nseen = plt.get_fignums(), plt.gcf().number"
    )
    assert reply.measurement.reruns_in != "kernel"
    assert kernel.value("seen") == ([7], 7)


def test_generators_and_ufuncs_are_not_results(kernel):
    variant = "rng = np.random.default_rng(); f = np.frompyfunc(abs, 1, 1); n = f(rng.permutation(4)).sum()"
    reply = kernel.ok(f"%%perfcheck --once --trace none\n# variant: a\n{variant}\n# variant: b\n{variant}")
    outputs = reply.measurement.variants[1].outputs
    assert (outputs.state, outputs.detail) == ("equal", "`n`")


@pytest.mark.large_library
def test_a_library_that_is_only_imported_keeps_no_cell_from_a_copy(kernel):
    pytest.importorskip("torch")
    kernel.ok("import torch; numbers = (n for n in range(9))")
    assert kernel.ok("%%perfcheck\ntotal = sum(numbers)").measurement.reruns_in == "fresh copies"
