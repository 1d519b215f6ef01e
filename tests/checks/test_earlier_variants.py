"""What an earlier variant or a rerun does never stays, wherever the state is and however it is reached."""

import itertools
import textwrap

import pytest

large = pytest.mark.large_library
QUICK = "%%perfcheck --margin 50% --max-time 0.2s"
LOOP = "for _ in range(100_000): pass"
EDGE = "from sklearn.cluster._hierarchical_fast import WeightedEdge; edge = WeightedEdge(100.0, 0, 1)"
_numbers = itertools.count()


def twice(code, other=None, flags=""):
    return f"{QUICK} {flags}\n# variant: old\n{code}\n# variant: new\n{other or code}"


@pytest.fixture(params=["1", "0"], ids=["fork", "no fork"])
def notebook(request, kernel, tracing):
    kernel.ok(f"os.environ['PERFNB_FORK'] = {request.param!r}")
    yield kernel
    kernel.ok("del os.environ['PERFNB_FORK']")


@pytest.fixture
def module(kernel, tmp_path):
    """Writes a module that has never been imported, and returns its name."""
    site, names = tmp_path / "site-packages", []
    site.mkdir()

    def write(source, *, installed=False):
        names.append(f"fresh{next(_numbers)}")
        ((site if installed else tmp_path) / f"{names[-1]}.py").write_text(textwrap.dedent(source))
        kernel.ok("import importlib; importlib.invalidate_caches()")
        return names[-1]

    kernel.ok(f"sys.path.append({str(site)!r})")
    yield write
    kernel.ok(f"sys.path.remove({str(site)!r}); [sys.modules.pop(name, 0) for name in {names}];")


def test_a_module_that_both_variants_import_and_add_ten_to_gains_ten(notebook, module):
    name = module("total = 100\ndef add(n):\n    global total\n    total += n")
    reply = notebook.ok(twice(f"import {name}; {name}.total += 10", f"import {name}; {name}.add(10)"))
    assert notebook.value(f"{name}.total") == 110
    assert (reply.ran_once, reply.measurement.variants[1].outputs.state) == ("", "equal")


def test_a_module_that_only_the_baseline_imports_is_left_as_it_was_imported(notebook, module):
    name = module("rows = []")
    notebook.ok(f"def work():\n    from {name} import rows\n    rows.append(1)")
    notebook.ok(twice("work()", "pass", "--no-compare"))
    assert notebook.value(f"__import__({name!r}).rows") == []


def test_a_generator_in_a_module_that_is_first_imported_moves_on_once(notebook, module):
    name = module("numbers = (n for n in range(9))")
    notebook.ok(twice(f"import {name}; n = next({name}.numbers)"))
    assert notebook.value(f"n, next({name}.numbers)") == (0, 1)


@pytest.mark.parametrize("last_imports_it", [True, False])
def test_what_a_first_import_registers_stays_only_for_the_last_variant(notebook, module, last_imports_it):
    registry = module("names = []")
    plugin = module(f"import {registry}; {registry}.names.append('plugin')")
    notebook.ok(f"import {registry}")
    count = f"n = len({registry}.names)"
    both = f"import {plugin}; {count}"
    notebook.ok(twice(both, both if last_imports_it else count, "--no-compare"))
    assert notebook.value(f"n, {plugin!r} in sys.modules") == (last_imports_it, last_imports_it)


@large
def test_two_variants_that_add_ten_to_a_decision_tree_add_ten(notebook):
    notebook.ok("from sklearn.tree import DecisionTreeRegressor as T; model = T().fit([[0]], [100])")
    reply = notebook.ok(twice("model.tree_.value[:] += 10"))
    assert (notebook.value("model.predict([[0]]).tolist()"), reply.ran_once) == ([110], "")


@large
def test_two_variants_that_change_a_native_object_with_no_rule_change_it_once(notebook):
    notebook.ok(EDGE)
    notebook.ok(twice("edge.weight += 10"))
    assert notebook.value("edge.weight") == 110


@large
def test_two_variants_that_only_read_such_an_object_are_rerun_in_the_kernel(kernel, tracing):
    kernel.ok(EDGE)
    measurement = kernel.ok(twice("weight = edge.weight * 2")).measurement
    assert (measurement.reruns_in, measurement.variants[1].outputs.state) == ("kernel", "equal")


@large
def test_two_variants_that_add_ten_to_a_tensor_in_a_graph_add_ten(notebook):
    notebook.ok("import torch; y = torch.ones(1, requires_grad=True) * 100")
    notebook.ok(twice("y += 10", "y.add_(10);", "--no-compare"))
    assert notebook.value("y.tolist()") == [110]


@large
def test_the_baselines_categories_do_not_stay_in_polars(notebook):
    notebook.ok("import polars as pl; kept = pl.Series(['kept'], dtype=pl.Categorical)")
    old, new = (f"s = pl.Series([{text!r}], dtype=pl.Categorical)" for text in ("baseline's", "last's"))
    notebook.ok(twice(old, new, "--no-compare"))
    assert notebook.value("""[text in pl.Categories() for text in ("baseline's", "last's")]""") == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    "code",
    [
        "vars(math)['mine'] += 10",
        "math.__dict__[key] += 10",
        "setattr(math, key, math.mine + 10)",
        "import math as m; vars(m)[key] += 10",
        "vars(math)['mine'] += 10; vars(math)[key + 's'] = vars(math).get(key + 's', 0) + 1",
    ],
)
def test_a_librarys_global_that_is_set_through_its_namespace_gains_ten(kernel, tracing, code):
    kernel.ok("import math; math.mine, key = 100, 'mine'")
    reply = kernel.ok(twice(code, flags="--no-compare"))
    assert kernel.value("vars(math).pop('mine'), vars(math).pop('mines', 1)") == (110, 1)
    assert reply.measurement.reruns_in == "kernel"


COUNTER = "calls = 0\ndef show(number):\n    global calls\n    calls += 1\n    return str(number)"


@pytest.fixture
def formatter(kernel, module):
    """An unknown package that only pandas' options lead to."""
    name = module(COUNTER, installed=True)
    kernel.ok(f"pd.set_option('display.float_format', __import__({name!r}).show); s = pd.Series([0.5])")
    yield f"sys.modules[{name!r}].calls"
    kernel.ok("pd.reset_option('display.float_format')")


def test_a_late_call_through_a_librarys_registry_happens_once(notebook, formatter):
    notebook.ok(twice(f"{LOOP}\ntext = s.to_string()"))
    assert notebook.value(formatter) == 1


def test_such_a_call_on_a_pools_thread_happens_once(notebook, formatter):
    notebook.ok("from concurrent.futures import ThreadPoolExecutor; pool = ThreadPoolExecutor(1)")
    notebook.ok("pool.submit(int).result()")
    notebook.ok(twice("text = pool.submit(lambda: s.to_string()).result()"))
    assert notebook.value(f"{formatter}, pool.shutdown()") == (1, None)


def test_a_late_call_of_a_registered_codec_happens_once(notebook, module):
    source = """
        import codecs
        calls = []
        def encode(text, errors="strict"):
            calls.append(text)
            return text.encode(), len(text)
        def find(name):
            return codecs.CodecInfo(encode, None) if name == __name__ else None
        codecs.register(find)
        """
    name = module(source, installed=True)
    notebook.ok(f"__import__({name!r});")
    notebook.ok(twice(f"{LOOP}\ndata = 'x'.encode({name!r})"))
    own = f"sys.modules[{name!r}]"
    assert notebook.value(f"{own}.calls, {own}.codecs.unregister({own}.find)") == (["x"], None)


def test_a_cython_function_that_a_library_holds_is_not_rerun_in_the_kernel(new_kernel, tracing, library):
    library("yaml")  # which is unknown until Dask is imported
    new_kernel.ok("import yaml._yaml; vars(np.lib)['hooks'] = [yaml._yaml.get_version]")
    new_kernel.ok("exec('def call(): return hooks[0]()', vars(np.lib))")
    reply = new_kernel.ok(f"{QUICK}\nversion = np.lib.call()")
    assert reply.measurement.reruns_in == "copy"


@pytest.mark.parametrize("also", ["", "; n = next(numbers)"], ids=["one copy", "fresh copies"])
def test_what_a_packages_import_writes_is_written_once(kernel, tracing, module, tmp_path, also):
    name = module("open('imports', 'a').write('x')", installed=True)
    kernel.ok("numbers = (n for n in range(9))")
    kernel.ok(f"{QUICK}\nimport {name}; x = 1{also}")
    assert (tmp_path / "imports").read_text() == "x"


@pytest.mark.parametrize("also", ["", "; n = next(numbers)"], ids=["kernel", "copy"])
def test_a_named_pipe_is_read_once(kernel, tracing, also):
    kernel.ok("os.mkfifo('pipe'); end = os.open('pipe', os.O_RDWR); os.write(end, b'abc' * 9000)")
    kernel.ok("numbers = (n for n in range(9))")
    reply = kernel.ok(f"{QUICK}\nwith open('pipe', 'rb', 0) as pipe: first = pipe.read(1){also}")
    assert "named pipe" in reply.ran_once
    assert kernel.value("first, len(os.read(end, 10**5)), os.close(end)") == (b"a", 26_999, None)


@pytest.mark.parametrize("cache", ["cache", "lru_cache"])
def test_two_variants_that_add_ten_to_what_a_cache_hands_out_add_ten(kernel, tracing, cache):
    kernel.ok(f"import functools\n@functools.{cache}\ndef table(): return np.zeros(1)")
    reply = kernel.ok(twice("t = table(); t += 10"))
    assert (kernel.value("table().tolist()"), reply.measurement.variants[1].outputs.state) == ([10], "equal")


@large
@pytest.mark.parametrize("edit", ["layer(h)", "torch.nn.functional.relu(h[:2], inplace=True)"])
def test_an_earlier_variant_does_not_edit_a_tensor_in_a_graph(notebook, library, edit):
    library("torch")
    notebook.ok("import torch; w = torch.ones(3, requires_grad=True); h = -w; layer = torch.nn.ReLU(True)")
    notebook.run(twice(f"out = {edit}.sum().item()", "out = h.relu().sum().item()"))
    assert notebook.value("h.tolist(), h.grad_fn.name()") == ([-1, -1, -1], "NegBackward0")
    assert notebook.ok(twice("out = layer(w * 2).sum().item()")).ran_once == ""
