"""Differences that the variants' ordinary variables do not show."""

import pytest

DATA = """
import os, sqlite3
x = np.arange(5000.0); y = x.copy(); y[2500] = -1; a = np.arange(12.0).reshape(3, 4)
df, other = pd.DataFrame({"v": x}), pd.DataFrame({"v": y})
class Rows(list): pass
class Fields(dict): pass
def tell(v): print(v)
"""


def outputs(kernel, old, new, before="", flags="--trace none"):
    kernel.ok(DATA + before)
    reply = kernel.run(f"%%perfcheck --once {flags}\n# variant: old\n{old}\n# variant: new\n{new}")
    return reply.measurement.variants[-1].outputs


@pytest.mark.parametrize(
    "cell",
    [
        *("print(np.array2string({x} * 2))", "s = str({x} * 2)", "s = repr({df} * 2)", "str({x} * 2)"),
        *("s = f'values: {{{x} * 2}}'", "s = [np.array_repr({x} * 2)]", "s = ({df} * 2)._repr_html_()"),
        *(
            "s = {{'v': str({df}.v * 2)}}",
            "s = str({df}.T * 2)",
            "out = {x} * 2; s = str(out)",
            "s = str({x}.reshape(100, 50) * 2)",
        ),
    ],
)
def test_text_that_leaves_values_out_proves_nothing(kernel, cell):
    assert outputs(kernel, cell.format(x="x", df="df"), cell.format(x="y", df="other")).state != "equal"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("s = str(a * 2)", "s = str(a + a)"),
        ("s = 'wait ... %d of 3' % sum(x)", "s = f'wait ... {x.sum():.0f} of 3'"),
        ("s = str([1, 2]) + '...'", "s = '[1, 2]...'"),
        ("out = x * 2; s = str(out)", "out = x + x; s = str(out)"),
        ("out = x * 2; print(np.array2string(out))", "out = x + x; print(np.array2string(out))"),
        ("print(x * 2)", "print(x + x)"),
    ],
)
def test_whole_text_and_text_beside_its_source_are_equal(kernel, old, new):
    assert outputs(kernel, old, new).state == "equal"


@pytest.mark.parametrize("package", ["sqlite3", pytest.param("duckdb", marks=pytest.mark.large_library)])
@pytest.mark.parametrize("place", [":memory:", "data.db"])
@pytest.mark.parametrize(
    ("sql", "kind"),
    [
        *((sql, "tables_differ") for sql in ("update t set y = 9", "delete from t", "drop table u")),
        ("insert into t values (3, 3)", "tables_differ"),
        ("update t set y = y", ""),
        ("create index i on t(x)", ""),
        ("create temp table w as select * from t", ""),
    ],
)
def test_rows_that_only_the_rewrite_changes(kernel, library, tracing, package, place, sql, kind):
    library(package)
    before = f"import {package}; con = {package}.connect({place!r})\n"
    before += "con.execute('create table t(x int, y int)'); con.execute('create table u(x int)')\n"
    before += "con.execute('insert into t values (1, 2), (2, 4)'); con.commit()"
    found = outputs(kernel, "n = sum(x)", f"con.execute({sql!r}); con.commit(); n = x.sum()", before, "")
    kernel.ok("con.close()")
    assert (found.state, found.kind) == ("unchecked" if kind else "equal", kind)


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("os.remove('a.txt')", "pass", "unchecked"),
        ("pass", "os.remove('a.txt')", "unchecked"),
        ("os.rename('a.txt', 'b.txt')", "pass", "unchecked"),
        ("pass", "os.rename('a.txt', 'b.txt')", "unchecked"),
        ("import shutil; shutil.rmtree('d')", "pass", "unchecked"),
        ("np.save('tmp.npy', x); os.remove('tmp.npy')", "pass", "equal"),
        ("np.save('t.npy', x); os.replace('t.npy', 'o.npy')", "np.save('o.npy', x)", "equal"),
        ("import tempfile\nwith tempfile.TemporaryDirectory() as _d: np.save(_d + '/t', x)", "pass", "equal"),
    ],
)
def test_a_file_that_only_one_removes(kernel, tracing, old, new, state):
    before = "os.mkdir('d'); np.savetxt('a.txt', a); np.savetxt('d/c.txt', a)"
    assert outputs(kernel, f"{old}\nn = sum(x)", f"{new}\nn = x.sum()", before, "").state == state


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("os.environ['MODE'] = 'secret'", "os.environ['MODE'] = 'b'", "unchecked"),
        ("os.environ['MODE'] = 'secret'", "pass", "unchecked"),
        ("pass", "os.environ.pop('KEPT')", "unchecked"),
        ("os.environ['MODE'] = 'a'", "os.environ.update(MODE='a')", "equal"),
        ("os.environ.update(MODE='a'); os.environ.pop('MODE')", "pass", "equal"),
        ("pass", "os.environ['OMP_NUM_THREADS'] = '7'", "equal"),
    ],
)
def test_an_environment_that_they_leave_different(kernel, old, new, state):
    kernel.ok("import os; start = dict(os.environ)")
    found = outputs(kernel, f"{old}\nn = sum(x)", f"{new}\nn = x.sum()", "os.environ['KEPT'] = '1'")
    kernel.ok("os.environ.clear(); os.environ.update(start)")
    assert (found.state, "secret" in found.detail) == (state, False)
    assert state == "equal" or found.kind == "environments_differ"


@pytest.mark.parametrize(
    ("cell", "one", "other"),
    [
        ("out = Rows([1, 2]); out.unit = {}", "'m'", "'km'"),
        ("out = Fields(k=1); out.unit = {}", "'m'", "'km'"),
        ("n = sum(x); kind = {}", "int", "float"),
        ("n = sum(x); kind = {}", "Rows", "Fields"),
        ("out = (df * 2).rename_axis({})", "'id'", "'key'"),
        ("out = df.set_index('v').rename_axis({})", "'id'", "'key'"),
        ("_out = x * {}", "2", "3"),
        ("n = len(x); _out = x * {}", "2", "3"),
        ("n = len(x); _t = x + 1; _out = _t * {}", "2", "3"),
    ],
)
def test_small_differences_count(kernel, cell, one, other):
    assert outputs(kernel, cell.format(one), cell.format(other)).state == "different"
    assert outputs(kernel, cell.format(one), cell.format(f"[{one}][0]")).state == "equal"


@pytest.mark.parametrize(
    ("old", "new", "flags"),
    [
        ("out = df.rename_axis('id')", "out = df.rename_axis('key')", "--ignore index"),
        ("out = df.set_index('v').rename_axis(None)", "out = df.set_index('v')", ""),
        ("out = Rows([1, 2])", "out = [1, 2]", ""),
        ("_t = x * 2; n = sum(_t)", "_t = x; n = 2 * _t.sum()", ""),
        ("kind = float; n = kind(sum(x))", "kind = np.float64; n = kind(x.sum())", ""),
        ("n = sum(x); _ = x[0]", "n = x.sum(); _ = x[1]", ""),
    ],
)
def test_helpers_and_what_is_ignored_may_differ(kernel, old, new, flags):
    assert outputs(kernel, old, new, flags=f"--trace none {flags}").state == "equal"


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        ("s = a.sum(0); s.sum()", "s = a.sum(1); s.sum()", "unchecked"),
        ("s = a.sum(0); total = s.sum()", "s = a.sum(1); total = s.sum()", "different"),
        ("r1 = a.sum(0); total = r1.sum()", "r2 = a.sum(1); total = r2.sum()", "unchecked"),
        ("r1 = a.sum(0); print(r1.sum())", "r2 = a.sum(1); print(r2.sum())", "unchecked"),
        ("r1 = [sum(row) for row in a]; t = sum(r1)", "r2 = a.sum(0); t = r2.sum()", "unchecked"),
        ("r1 = [sum(row) for row in a]; t = sum(r1)", "r2 = a.sum(1); t = r2.sum()", "equal"),
        ("r1 = a * 2; r1.sum()", "r2 = a.T * 2; r2.sum()", "unchecked"),
        ("s = a.sum(0); print(s.sum())", "s = a.sum(1); print(s.sum())", "different"),
        ("each = list(x); total = sum(each)", "parts = x.reshape(4, -1).sum(1); total = sum(parts)", "equal"),
    ],
)
def test_a_total_of_something_of_another_shape(kernel, old, new, state):
    assert outputs(kernel, old, new).state == state
