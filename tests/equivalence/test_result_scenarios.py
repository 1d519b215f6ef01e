"""What a card says of results that differ subtly, or only seem to, in a real kernel."""

import json

import pytest

SALES = "df = pd.DataFrame({'shop': list('abcabc'), 'units': range(6)})"


def check(kernel, old, new, flags=""):
    reply = kernel.run(
        f"%%perfcheck --once --trace none {flags}\n# variant: old\n{old}\n# variant: new\n{new}"
    )
    return reply.report.comparisons.loc["new", "outputs"], " ".join(reply.card["text/plain"].split())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("n + 20_000_000", "(n + 20_000_000).astype('f4')"),
        ("n + 10**12 + 500", "(n + 10**12) / 1"),
        ("n + 1.7e9 + 3600", "(n + 1.7e9).astype('f4') + 3600"),
    ],
)
def test_tolerance_does_not_hide_what_a_cast_loses(kernel, old, new):
    kernel.ok("n = np.arange(1000)")
    state, card = check(kernel, f"out = {old}", f"out = {new}")
    assert state == "different"
    assert "of 1,000 values differ: out[" in card


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("t.tz_convert('Asia/Tokyo')", "t.tz_convert('UTC')", "out is in the time zone UTC, not Asia/Tokyo"),
        (
            "pd.Categorical(d, list(d), True)",
            "pd.Categorical(d, list(d)[::-1], True)",
            "orders its categories",
        ),
        ("dict(sorted(d.items(), key=lambda p: p[1]))", "dict(d)", "only the order differs"),
    ],
)
def test_time_zones_and_meant_orders_count(kernel, old, new, words):
    kernel.ok("t = pd.date_range('2024', periods=3, tz='UTC'); d = {'a': 2, 'b': 3, 'c': 1}")
    state, card = check(kernel, f"out = {old}", f"out = {new}")
    assert state == "different"
    assert words in card


@pytest.mark.large_library
@pytest.mark.parametrize(
    ("package", "before", "old", "new"),
    [
        ("jax", "import jax.numpy as jnp; x = np.linspace(0, 1, 50)", "x * 2", "jnp.asarray(x) * 2"),
        ("jax", "import jax.numpy as jnp; x = jnp.linspace(1, 2, 50)", "x / 3", "jnp.nextafter(x / 3, 9)"),
        ("xarray", "import xarray as xr; a = xr.DataArray(np.arange(4.0))", "a + a", "a * 2"),
        ("polars", f"import polars as pl; {SALES}", "df.copy()", "pl.DataFrame(df.to_dict('list'))"),
    ],
)
def test_values_are_equal_whichever_library_holds_them(kernel, library, package, before, old, new):
    library(package)
    kernel.ok(before)
    assert check(kernel, f"out = {old}", f"out = {new}")[0] == "equal"


@pytest.mark.large_library
def test_groups_in_another_order_name_the_flag(kernel, library):
    library("polars")
    kernel.ok(
        "import polars as pl; df = pl.DataFrame({'k': np.arange(9000) % 300, 'v': np.arange(9000) / 7})"
    )
    code = "out = df.group_by('k').agg(pl.col('v').sum())"
    state, card = check(kernel, code, code)
    assert state == "different"
    assert "out has the same rows in another order. --ignore order accepts that" in card
    assert "--rtol" not in card
    assert check(kernel, code, code, "--ignore order")[0] == "equal"


@pytest.mark.large_library
@pytest.mark.parametrize(
    ("package", "code", "remedy"),
    [("dask.array", "dask.array.ones(4) * 2", ".compute()"), ("duckdb", "duckdb.sql('select 1')", ".df()")],
)
def test_a_lazy_result_is_unchecked_and_says_how_to_compute_it(kernel, library, package, code, remedy):
    library(package)
    kernel.ok(f"import {package}")
    state, card = check(kernel, f"out = {code}", f"out = {code}")
    assert state == "unchecked"
    assert f"call {remedy}" in card


def test_the_card_mentions_what_differs_and_does_not_count(kernel):
    kernel.ok(SALES)
    pair = "out = df.copy()", "out = df.astype({'units': 'int8'})"
    state, card = check(kernel, *pair)
    assert state == "equal"
    assert "The values of new agree, though out['units'] holds int8, not int64." in card
    assert "though" not in check(kernel, *pair, "--ignore dtype")[1]


def test_a_forest_is_the_same_on_two_threads(kernel):
    kernel.ok(
        "from sklearn.ensemble import RandomForestRegressor as Forest; X = np.arange(40.0).reshape(20, 2)"
    )
    fit = "model = Forest(3, random_state={}).fit(X, X[:, 0])".format
    assert check(kernel, fit("0"), fit("0, n_jobs=2"))[0] == "equal"
    assert check(kernel, fit("0"), fit("1, n_jobs=2"))[0] == "different"


def test_ignore_is_a_flag_a_keyword_and_a_config_key(kernel, tmp_path):
    kernel.ok(f"import perfnb; {SALES}")
    pair = "out = df[1:]", "out = df[:0:-1].reset_index(drop=True)"
    assert check(kernel, *pair, "--ignore order")[0] == "different"
    assert check(kernel, *pair, "--ignore order,index")[0] == "equal"
    call = "perfnb.compare({'a': lambda: [1, 2], 'b': lambda: [2, 1]}, once=True, ignore=['order'])"
    assert kernel.value(f"{call}.comparisons.loc['b', 'outputs']") == "equal"
    (tmp_path / "perfnb.toml").write_text("[results]\nignore = ['index']")
    assert check(kernel, *pair, "--ignore order")[0] == "equal"
    (tmp_path / "perfnb.toml").write_text("[results.ignore]\ntail = ['order', 'index']")
    assert check(kernel, *pair, "tail")[0] == "equal"
    assert check(kernel, *pair, "other")[0] == "different"
    (tmp_path / "perfnb.toml").write_text("[results]\nignore = ['orders']")
    assert "did you mean 'order'" in kernel.run("%%perfcheck\n1").traceback


def test_a_search_and_a_sweep_take_ignore(kernel):
    kernel.ok("import perfnb")
    search = "perfnb.tune(lambda step: [1, 2][::step], {{'step': [1, -1]}}, samples=3, cache=False, {})"
    statuses = f"list({search}.trials.status)".format
    assert kernel.value(statuses("")).count("wrong") == 1
    assert kernel.value(statuses("ignore='order'")) == ["ok", "ok"]
    kernel.ok("variants = {'a': list, 'b': lambda numbers: list(numbers)[::-1]}")
    sweep = "perfnb.sweep(variants, [2, 3], inputs=range, once=True, ignore='order')"
    assert kernel.value(f"set({sweep}.sweep.outputs.dropna())") == {"equal"}


def test_the_card_shows_the_values_and_the_evidence_only_their_place(kernel):
    kernel.ok("users = pd.Series(['hunter2', 'x'], ['ann@example.org', 'bob'])")
    reply = kernel.run(
        "%%perfcheck --once\n# variant: a\nout = users.copy()\n# variant: b\nout = users.str[:6]"
    )
    assert "out.loc['ann@example.org'] is 'hunter', not 'hunter2'" in " ".join(
        reply.card["text/plain"].split()
    )
    stored = json.dumps([each.message for each in reply.report.evidence.checks[0].findings])
    assert "1 of 2 values differs: out.iloc[0]" in stored
    assert "hunter" not in repr(reply.report.evidence) and "ann@" not in repr(reply.report.evidence)


def test_the_hour_that_autumn_repeats_is_another_time(kernel):
    kernel.ok("from datetime import datetime; import zoneinfo; zone = zoneinfo.ZoneInfo('America/New_York')")
    old, new = (f"out = datetime(2020, 11, 1, 1, 30, fold={fold}, tzinfo=zone)" for fold in (0, 1))
    assert check(kernel, old, new, "--ignore dtype")[0] == "different"


LIBRARY = """
class Lazy:
    def __init__(self): self.reads, self._known = 0, {}
    def get(self): return self._known.setdefault('answer', 1)
    def count(self):
        self.reads += 1
        return 1

class Symbol(Lazy):
    def __eq__(self, other): return vars(self) == vars(other)
    def __hash__(self): return 1

class Store(Lazy):
    def __eq__(self, other): return self._known == other._known
    def __hash__(self): return 1
"""


@pytest.mark.parametrize(
    ("kind", "old", "new", "flags", "expected", "said"),
    [
        ("Symbol", "x.get()", "1", "", "equal", "`out` equal"),
        ("Symbol", "x.get()", "2", "", "different", "out is 2, not 1"),
        ("Store", "x.get()", "1", "", "different", "x._known"),
        ("Lazy", "x.count()", "1", "", "different", "x.reads is 0, not 1"),
        ("Lazy", "x.get()", "1", "", "unchecked", "private attributes in `x`"),
        ("Lazy", "x.get()", "1", "--compare out", "equal", "`out` equal"),
    ],
)
def test_a_cache_in_a_librarys_object_is_no_wrong_result(
    kernel, tmp_path, kind, old, new, flags, expected, said
):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "lazy_library.py").write_text(LIBRARY)
    kernel.ok(f"sys.path.append({str(folder)!r}); import lazy_library; x = lazy_library.{kind}()")
    state, card = check(kernel, f"out = {old}", f"out = {new}", flags)
    assert state == expected and said in card
