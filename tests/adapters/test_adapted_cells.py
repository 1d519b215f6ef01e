"""Whole checks of cells that use databases, images and JAX, in a real kernel."""

import pytest

large = pytest.mark.large_library


def compare(kernel, first, second, flags=""):
    return kernel.ok(f"%%perfcheck --margin 90% {flags}\n# variant: a\n{first}\n# variant: b\n{second}")


def assert_rerun_in_kernel(reply, outputs="equal"):
    measurement = reply.measurement
    assert not measurement.ran_once, measurement.ran_once
    assert (measurement.reruns_in, measurement.variants[1].outputs.state) == ("kernel", outputs)


@pytest.fixture(params=["sqlite3", pytest.param("duckdb", marks=large)])
def database(request, library, kernel):
    library(request.param)
    kernel.ok(
        f"import {request.param} as db\n"
        "def table(name):\n"
        "    con = db.connect(name)\n"
        "    con.execute('create table t as select 100 p union all select 200'); con.commit()\n"
        "    return con"
    )
    return request.param


@pytest.mark.parametrize("name", [":memory:", "d.db"])
def test_queries_on_an_open_connection_are_rerun(kernel, database, name):
    kernel.ok(
        f"table('d.db').close(); con = table(':memory:') if {name == ':memory:'} else db.connect('d.db')"
    )
    first, second = "con.execute('select sum(p) x from t')", "con.execute('select sum(p + 0) y from t')"
    assert_rerun_in_kernel(compare(kernel, f"{first}.fetchone()", f"{second}.fetchall()[0]"))


def test_a_query_and_its_fetch_may_be_separate_statements(kernel, database):
    kernel.ok("con = table(':memory:')")
    assert_rerun_in_kernel(compare(kernel, *["rows = con.execute('select * from t')\nrows.fetchall()"] * 2))


def test_queries_on_a_connection_that_the_cell_opens_are_rerun(kernel, database):
    kernel.ok("table('d.db').close()")
    read = "c = db.connect('d.db'); rows = c.execute('select * from t').fetchall(); c.close()"
    assert_rerun_in_kernel(compare(kernel, read, read))
    own = "table(':memory:').execute('select * from t').fetchall()"
    assert_rerun_in_kernel(compare(kernel, own, own))


@pytest.mark.parametrize("name", [":memory:", "d.db"])
def test_two_updates_never_add_up(kernel, database, name):
    kernel.ok(f"con = table({name!r})")
    compare(kernel, *["con.execute('update t set p = p + 10'); con.commit()"] * 2)
    assert kernel.value("con.execute('select min(p) from t').fetchall()") == [(110,)]


def test_rows_that_an_earlier_cell_left_are_fetched_once(kernel, database):
    kernel.ok("con = table(':memory:'); rows = con.execute('select * from t order by p'); rows.fetchone()")
    compare(kernel, "got = rows.fetchall()", "got = rows.fetchall()")
    assert kernel.value("got") == [(200,)]


def test_the_last_variants_rows_are_the_ones_left_to_fetch(kernel, database):
    kernel.ok("con = table(':memory:').cursor()")
    first, second = (f"got = con.execute('select * from (values (1), ({n}))').fetchone()" for n in (2, 3))
    compare(kernel, first, second)
    assert kernel.value("got, con.fetchall()") == ((1,), [(3,)])


@pytest.mark.parametrize("opened", ["before", "inside"])
def test_reading_sqlite_in_wal_mode_is_no_side_effect(kernel, opened):
    kernel.ok(
        "import sqlite3; con = sqlite3.connect('w.db')\n"
        "con.executescript('pragma journal_mode = wal; create table t as select 1 p'); con.close()\n"
        + "con = sqlite3.connect('w.db')"
        * (opened == "before")
    )
    read = "rows = con.execute('select * from t').fetchall()"
    read = f"con = sqlite3.connect('w.db'); {read}; con.close()" if opened == "inside" else read
    assert_rerun_in_kernel(compare(kernel, read, read))


@large
def test_a_frame_that_only_the_sql_names_is_an_input(kernel, library):
    library("duckdb")
    kernel.ok("import duckdb, pandas as pd; df = pd.DataFrame({'p': [100]})")
    reply = kernel.ok("%%perfcheck\ndf = duckdb.sql('select p + 10 as p from df').df()")
    assert not reply.measurement.ran_once
    assert kernel.value("df.p.tolist()") == [110]


@pytest.mark.parametrize("make", ["Image.new('L', (9, 9), 100)", "Image.open('a.png')"])
def test_an_image_ends_as_the_last_variant_left_it(kernel, make):
    kernel.ok(f"from PIL import Image; Image.new('L', (9, 9), 100).save('a.png'); image = {make}")
    assert_rerun_in_kernel(compare(kernel, *["image.paste(image.point(lambda v: v + 10))"] * 2))
    assert kernel.value("image.getpixel((0, 0))") == 110


def test_a_dask_cluster_is_not_covered(kernel):
    kernel.ok(
        "import dask, distributed; client = distributed.Client(processes=False, dashboard_address=None)"
    )
    try:
        reply = compare(kernel, *["dask.delayed(abs)(-1).compute()"] * 2)
        assert "worker processes" in reply.ran_once and len(reply.measurement.variants) == 1
    finally:
        kernel.ok("client.close()")


@large
@pytest.mark.parametrize("lazy", ["f(A)", "out = {'a': [f(A)]}", "f(A); None"])
def test_jax_is_timed_until_its_work_is_done(kernel, library, lazy):
    library("jax")
    kernel.ok("import jax, jax.numpy as jnp; A = jnp.ones((400, 400)); f = jax.jit(lambda a: a @ a @ a)")
    reply = compare(kernel, "f(A).block_until_ready()", lazy, "--no-compare")
    assert_rerun_in_kernel(reply, "unchecked")
    waited, dropped = (
        min(each.seconds for each in reply.measurement.samples.of_variant(index)) for index in (0, 1)
    )
    assert dropped > waited / 5


@large
def test_only_runs_that_use_jax_wait_for_it(kernel, library):
    library("jax")
    kernel.ok(
        "import jax.numpy as jnp; A = jnp.ones(2); A + 1\n"
        "from perfnb.collect.gpu.watch import GpuWatch\n"
        "def waiters(call):\n"
        "    watch = GpuWatch((), trace=False); watch.start(); call()\n"
        "    return len(watch.stop().waiters)"
    )
    assert kernel.value("[waiters(call) for call in (int, lambda: A + 1, lambda: A * A - 3)]") == [0, 1, 1]
