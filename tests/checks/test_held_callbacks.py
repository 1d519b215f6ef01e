"""Functions that only NumPy's compiled part holds, and that it calls with no name in the cell."""

import pytest

HOLDERS = [
    ("apply = np.frompyfunc({}, 0, 1)", "apply()"),
    ("np.set_printoptions(formatter={{'float': {}}})", "str(np.ones(1))"),
    ("np.seterrcall({}); np.seterr(divide='call')", "1 / np.zeros(1)"),
]
FORGET = "np.set_printoptions(formatter=None); np.seterr(divide='warn'); np.seterrcall(None)"


@pytest.mark.parametrize(("holding", "cell"), HOLDERS)
def test_what_the_users_callback_changes_is_put_back(kernel, holding, cell):
    kernel.ok("calls = []\ndef note(*_): return calls.append(1) or 'x'\n" + holding.format("note"))
    reply = kernel.ok(f"%%perfcheck --max-time 1s\nout = {cell}")
    kernel.ok(FORGET)
    assert (reply.ran_once, kernel.value("len(calls)")) == ("", 1)


@pytest.mark.parametrize(("holding", "cell"), HOLDERS)
def test_an_unknown_cython_callback_is_not_rerun_in_the_kernel(new_kernel, tracing, library, holding, cell):
    library("yaml")  # which is unknown until Dask is imported
    new_kernel.ok("import yaml._yaml\n" + holding.format("yaml._yaml.get_version"))
    reply = new_kernel.ok("%%perfcheck --max-time 1s\nout = " + (cell if "apply" in cell else "np.ones(1)"))
    assert reply.measurement.reruns_in != "kernel"
