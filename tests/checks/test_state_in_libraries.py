"""State that only a library holds ends as one plain run leaves it, and such cells still get a verdict."""

import sys
import textwrap

import pytest
from kernel_driver import SUPPORT, Kernel

large = pytest.mark.large_library
QUICK = "%%perfcheck --margin 50%"
"""For tests of the state left behind. The wide margin only ends the timing sooner."""

SYSTEMS = {
    "default": {},
    "no fork": {"env": {"PERFNB_FORK": "0"}},
    "no tracer": {"prefix": [sys.executable, str(SUPPORT / "deny_ptrace.py"), "errno"]},
}
PACKAGE = """
import random

_stream, calls = random.Random(), 0
seed = _stream.seed

def draw():
    return _stream.random()

def count():
    global calls
    calls += 1
    return calls
"""
MILLION = "rows = [{'p': 100} for _ in range(1_000_001)]"


@pytest.fixture(scope="module", params=SYSTEMS)
def system(request, tracing):
    with Kernel(**SYSTEMS[request.param]) as kernel:
        yield kernel


@pytest.fixture
def notebook(system, tmp_path):
    """A kernel on each kind of system in turn. The final state must be the same on all."""
    system.reset(tmp_path)
    return system


@pytest.fixture
def package(notebook, tmp_path):
    """The name of an installed package that has no adapter, with a random stream and a counter."""
    site = tmp_path / "lib" / "site-packages"
    (site / "tally").mkdir(parents=True)
    (site / "tally" / "__init__.py").write_text(PACKAGE)
    notebook.ok(f"sys.path.append({str(site)!r})")
    yield "tally"
    notebook.ok(f"sys.path.remove({str(site)!r}); sys.modules.pop('tally', None);")


def variants(old, new, magic=QUICK):
    return f"{magic}\n# variant: old\n{textwrap.dedent(old)}\n# variant: new\n{textwrap.dedent(new)}"


@large
def test_an_update_on_duckdbs_default_connection_is_applied_once(notebook):
    notebook.ok("import duckdb; duckdb.sql('create or replace table t as select 100.0::double p')")
    notebook.ok(f"{QUICK}\nduckdb.sql('update t set p = p * 1.1')")
    assert notebook.value("duckdb.sql('from t').fetchall()") == [(pytest.approx(110),)]


@large
def test_an_insert_in_duckdbs_open_transaction_reaches_the_disk_once(notebook):
    notebook.ok("""
        import duckdb
        duckdb.sql("attach 'shop.duckdb' as shop")
        duckdb.sql("create table shop.t (x int)")
        duckdb.sql("begin")
        """)
    notebook.ok(f"{QUICK}\nduckdb.sql('insert into shop.t values (1)')")
    notebook.ok("duckdb.sql('commit'); duckdb.sql('detach shop')")
    assert notebook.value("duckdb.connect('shop.duckdb').sql('from t').fetchall()") == [(1,)]


def test_an_insert_into_a_shared_database_in_memory_happens_once(notebook):
    notebook.ok("""
        import sqlite3
        U = "file:m?mode=memory&cache=shared"
        keeper = sqlite3.connect(U, uri=True)
        keeper.execute("create table t (x)")
        """)
    notebook.ok(f"""
        {QUICK}
        con = sqlite3.connect(U, uri=True)
        con.execute("insert into t values (1)")
        con.commit()
        con.close()
        """)
    assert notebook.value("keeper.execute('select * from t').fetchall(), keeper.close()") == ([(1,)], None)


def test_an_append_that_reaches_a_file_system_in_memory_through_pandas_happens_once(notebook, library):
    library("fsspec")
    notebook.ok("df = pd.DataFrame({'x': range(1000)}); df.to_csv('memory://a.csv')")
    notebook.ok(f"{QUICK}\ndf.to_csv('memory://a.csv', mode='a', header=False)")
    assert notebook.value("len(pd.read_csv('memory://a.csv'))") == 2000


@large
def test_mpmaths_precision_is_raised_once(notebook):
    notebook.ok("import mpmath; mpmath.mp.dps = 15")
    notebook.ok(f"{QUICK}\nmpmath.mp.dps += 5")
    assert notebook.value("mpmath.mp.dps") == 20


def test_a_packages_setting_is_raised_once(notebook, package):
    notebook.ok(f"import {package}")
    notebook.ok(f"{QUICK}\n{package}.calls += 5")
    assert notebook.value(f"{package}.calls") == 5


def test_a_packages_own_random_stream_moves_on_by_one_run(notebook, package):
    notebook.ok(f"import {package}; {package}.seed(7); expected = {package}.draw(), {package}.draw()")
    notebook.ok(f"{package}.seed(7)")
    notebook.ok(f"{QUICK}\nfirst = {package}.draw()")
    assert notebook.value(f"first, {package}.draw()") == notebook.value("expected")


@pytest.mark.parametrize(
    "pool", ["ProcessPoolExecutor(1, multiprocessing.get_context('fork'))", "ThreadPoolExecutor(1)"]
)
def test_a_counter_in_a_pools_worker_counts_one_run(notebook, pool):
    notebook.ok(f"""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
        local = threading.local()
        def count():
            local.calls = getattr(local, "calls", 0) + 1
            return local.calls
        pool = {pool}
        pool.submit(count).result()
        """)
    notebook.ok(f"{QUICK}\nn = pool.submit(count).result()")
    assert notebook.value("n, pool.submit(count).result(), pool.shutdown()") == (2, 3, None)


def test_a_counter_in_a_package_reached_by_its_name_counts_one_run(notebook, package):
    notebook.ok(f"import importlib; importlib.import_module({package!r});")
    notebook.ok(f"{QUICK}\nn = importlib.import_module({package!r}).count()")
    assert notebook.value(f"n, sys.modules[{package!r}].calls") == (1, 1)


def test_a_counter_in_the_users_module_reached_by_its_name_counts_one_run(notebook, tmp_path):
    (tmp_path / "plugin.py").write_text(PACKAGE)
    notebook.ok("import importlib; importlib.invalidate_caches(); importlib.import_module('plugin');")
    notebook.ok(f"{QUICK}\nn = importlib.import_module('plugin').count()")
    assert notebook.value("n, sys.modules.pop('plugin').calls") == (1, 1)


@pytest.mark.parametrize(
    "connect",
    [
        "sqlite3.connect(':memory:')",
        "sqlite3.connect('shop.db')",
        pytest.param("duckdb.connect()", marks=large),
    ],
)
def test_two_variants_that_each_add_ten_to_a_table_add_ten(notebook, connect):
    notebook.ok(f"import {connect.partition('.')[0]}; con = {connect}")
    notebook.ok("con.execute('create table t as select 100 p'); con.commit();")
    notebook.ok(
        variants(
            "con.execute('update t set p = p + 5 + 5'); con.commit();",
            "con.execute('update t set p = p + 10'); con.commit();",
        )
    )
    assert notebook.value("con.execute('select p from t').fetchall()") == [(110,)]


def test_two_variants_that_each_add_ten_to_an_image_add_ten(notebook):
    notebook.ok("from PIL import Image; image = Image.new('L', (1, 1), 100)")
    notebook.ok(
        variants(
            "image.putpixel((0, 0), image.getpixel((0, 0)) + 10)",
            "image.paste(image.point(lambda v: v + 10))",
        )
    )
    assert notebook.value("image.getpixel((0, 0))") == 110


def test_two_variants_that_each_add_ten_to_a_million_dicts_add_ten(notebook):
    notebook.ok(MILLION)
    by_index, by_row = "for i in range(len(rows)): rows[i]['p'] += 10", "for row in rows: row['p'] += 10"
    notebook.ok(variants(by_index, by_row, f"{QUICK} --max-time 2s"))
    assert notebook.value("{row['p'] for row in rows}") == {110}


def assert_a_verdict(kernel, slow, quick):
    """The two differ so widely that no load on the machine can hide it."""
    reply = kernel.ok(variants(slow, quick, "%%perfcheck"))
    assert reply.ran_once == ""
    assert list(reply.report.comparisons.loc["new", ["verdict", "outputs"]]) == ["faster", "equal"]


@pytest.mark.parametrize("module", ["sqlite3", pytest.param("duckdb", marks=large)])
def test_two_selects_on_an_open_connection_get_a_verdict(kernel, tracing, module):
    kernel.ok(f"""
        import {module}
        con = {module}.connect(":memory:")
        con.execute('''create table t as
            with recursive r(n) as (select 1 union all select n + 1 from r where n < 2000) select n from r''')
        """)
    assert_a_verdict(
        kernel,
        "total = sum(con.execute('select n from t where n = ?', [i]).fetchone()[0] for i in range(1, 101))",
        "total = con.execute('select sum(n) from t where n <= 100').fetchone()[0]",
    )
    assert kernel.value("total") == 5050


@large
def test_calling_a_jitted_function_gets_a_verdict(kernel, tracing):
    kernel.ok("import jax, jax.numpy as jnp; double = jax.jit(lambda v: v * 2); x = jnp.arange(100.0)")
    assert_a_verdict(kernel, "total = sum(float(double(v)) for v in x)", "total = float(double(x).sum())")
    assert kernel.value("total") == 9900


def test_reading_an_image_gets_a_verdict(kernel, tracing):
    kernel.ok("from PIL import Image; image = Image.new('L', (100, 100), 3)")
    assert_a_verdict(
        kernel,
        "total = sum(image.getpixel((x, y)) for x in range(100) for y in range(100))",
        "total = int(np.asarray(image).sum())",
    )
    assert kernel.value("total") == 30_000


def test_consuming_a_generator_gets_a_verdict(kernel, tracing):
    kernel.ok("import itertools; numbers = (n for n in range(10_000))")
    assert_a_verdict(
        kernel,
        "batch = []\nfor _ in range(5000): batch = batch + [next(numbers)]",
        "batch = list(itertools.islice(numbers, 5000))",
    )
    assert kernel.value("batch == list(range(5000)), next(numbers)") == (True, 5000)


def test_reaching_over_a_million_objects_gets_a_verdict(kernel, tracing):
    kernel.ok(MILLION)
    assert_a_verdict(
        kernel, "found = len([row for row in rows if row['p']]) > 0", "found = any(row['p'] for row in rows)"
    )
    assert kernel.value("found") is True


@large
def test_seeding_pytorch_costs_other_cells_no_forked_copy(new_kernel, library):
    library("torch")
    new_kernel.ok("import torch; torch.manual_seed(0); numbers = (i for i in range(9))")
    assert new_kernel.ok("%%perfcheck\nfirst = next(numbers)").measurement.reruns_in == "fresh copies"
    using = new_kernel.ok("%%perfcheck\ntorch.ones(next(numbers))")
    assert "torch works on threads of its own" in using.ran_once
