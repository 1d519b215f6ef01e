"""Results are equal only if each variant's own answer was compared, and was worked out by its run."""

import textwrap

import numpy as np
import pytest
from kernel_driver import Kernel

import perfnb
from perfnb.render import wording

DATA = """
import functools
df = pd.DataFrame({"x": np.arange(3000)}); a = np.arange(1.0, 101.0); words = ["b", "c", "a", "b"]
"""
SLOW, FAST = "df.x.apply(lambda v: v * 2 if v < 500 else 0)", "df.x * 2"
RIGHT = "df.x.apply(lambda v: v * 2)"


def compared(kernel, old, new, before="", flags="", limit="100ms"):
    """The card of a check that takes next to no samples."""
    kernel.ok(DATA + textwrap.dedent(before))
    flags = f"--trace none --max-time {limit} {flags}"
    return kernel.run(f"%%perfcheck {flags}\n# variant: old\n{old}\n# variant: new\n{new}")


def outputs(reply):
    return reply.measurement.variants[-1].outputs


def headline(reply):
    return wording.headline(reply.report.evidence.checks[0])


@pytest.mark.parametrize(
    "preview",
    [
        *("out.head()", "out.shape", "len(out)", "out[:5]", "out.iloc[:3].tolist()", "out.shape, out.dtype"),
        *("print(out.head())", "print(f'{len(out)} rows')", "out.dtype"),
    ],
)
def test_a_preview_stands_for_the_whole_object(kernel, preview):
    reply = compared(kernel, f"out = {SLOW}\n{preview}", f"out = {FAST}\n{preview}", flags="--once")
    assert (outputs(reply).state, reply.error) == ("different", "PerfCheckFailed")
    reply = compared(kernel, f"out = {RIGHT}\n{preview}", f"out = {FAST}\n{preview}", flags="--once")
    assert (outputs(reply).state, outputs(reply).compared[0]) == ("equal", "`out`")


@pytest.mark.parametrize(
    ("old", "new", "state"),
    [
        (f"{SLOW}.head()", f"({FAST}).head()", "different"),
        (f"slow = {SLOW}; slow.shape", f"fast = {FAST}; fast.shape", "different"),
        (f"{SLOW}[:5]", f"({FAST})[:5]", "unchecked"),
        (f"out = {SLOW}; out[3]", f"out = {FAST}; out[3]", "unchecked"),
        (f"out = {SLOW}; len(a)", f"out = {FAST}; len(a)", "different"),
        (f"out = {SLOW}; df.head()", f"out = {FAST}; df.head()", "different"),
        (f"out = {SLOW}; top = out.head(); top", f"out = {FAST}; top = out.head(); top", "different"),
        (f"out = {SLOW}; out.head().sum()", f"out = {FAST}; out.head().sum()", "unchecked"),
        ("out = a[::-1].copy(); out.sum()", "out = a.copy(); out.sum()", "unchecked"),
        ("out = a[::-1].copy(); np.mean(out)", "out = a.copy(); out.mean()", "unchecked"),
        ("out = a[1:] * 2; out.max()", "out = a * 2; out.max()", "unchecked"),
        ("out = a[::-1] * 2; s = out.sum(); s / 3", "out = a * 2; s = out.sum(); s / 3", "unchecked"),
        (
            "out = {w: words.count(w) for w in words}; sorted(out)[:2]",
            "out = dict.fromkeys(words, 1); sorted(out)[:2]",
            "unchecked",
        ),
        *(
            (f"r1 = a * 2; {check.format('r1')}", f"r2 = a[::-1] * 2; {check.format('r2')}", "unchecked")
            for check in (
                *("ok = len({}) == 100", "ok = len({}) == 100; ok", "len({}) == 100", "print(len({}) > 9)"),
                *("n = len({})", "n = {}.shape", "ok = all(v > 0 for v in {})", "top = float({}.max())"),
                *("chk = {}.sum()", "np.mean({})", "n, top = len({0}), max({0})", "{}.sum() / 3"),
                *("n{0} = len({0}); ok = n{0} == 100", "facts = dict(rows=len({}))"),
                *("ok = looks_right({})", "n = 0; n += len({})", "words.append(len({}))"),
                *("size = sys.getsizeof({})", "ok = False\nif len({}) == 100: ok = True"),
            )
        ),
        ("r1 = a * 2; ok = len(r1) == 100", "r2 = a * 3; ok = r2.shape[0] == 100", "unchecked"),
        ("r1 = a * 2; m = max(a)", "r2 = a * 3; m = a.max()", "unchecked"),
        ("r = a * 2; ok = len(r) == 100", "r = a * 3; ok = len(r) == 100", "different"),
        ("r = a * 2; m = max(a); print(r)", "r = a * 3; m = a.max(); print(r)", "different"),
        ("r1 = a * 2; top = max(r1)", "r2 = a[9:] * 2; top = r2.max()", "unchecked"),
        ("out = a * 2; ok = len(out) == 100; ok", "out = a * 3; ok = len(out) == 100; ok", "unchecked"),
        ("s = sorted(a); s[:10]", "s = np.sort(a); s[:9]", "different"),
        ("n = len(a); total = sum(a)", "n = len(a); tot = a.mean()", "unchecked"),
        ("total = sum(a); m = max(a)", "tot = a.mean(); m = a.max()", "unchecked"),
        ("n = len(a); total = sum(a)", "n = a.size", "unchecked"),
        ("low = min(a); high = max(a)", "low = a.min()", "unchecked"),
        ("n = len(a); tell(np.arange(5000))", "n = len(a); tell(np.r_[:99, 0, 100:5000])", "unchecked"),
        ("n = len(a); delay(sum(a) / n)", "n = len(a); delay(max(a))", "different"),
        ("n = len(a); sum(a)", "n = len(a); tot = a.mean()", "unchecked"),
        ("n = len(a); print(sum(a) / n)", "n = len(a); print(max(a) / n)", "different"),
        ("m = max(a); print(f'sum {sum(a):.1f}')", "m = a.max(); print(f'sum {a.mean():.1f}')", "different"),
        ("n = len(a); print(max(words))", "n = len(a); print(min(words))", "different"),
        ("n = len(a); display(sum(a))", "n = len(a); display(max(a))", "different"),
        ("n = len(a)\ndef f(v): return v + 1", "n = len(a)\ndef f(v): return v + 2", "unchecked"),
        (
            "n = 3\nfor k in range(n): print(k, sum(a))",
            "n = 3\nfor k in range(n): print(k, max(a))",
            "different",
        ),
        ("n = len(a); tell(sum(a))", "n = len(a); tell(max(a))", "different"),
        (
            "n = 7\nif n % 2: print('odd')\nelse: print('even')",
            "n = 7\nif n % 7: print('odd')\nelse: print('even')",
            "unchecked",
        ),
    ],
)
def test_agreement_on_something_incidental_is_not_enough(kernel, old, new, state):
    printers = "def tell(v): print('it is', v)\ndef delay(v): print(f'delay {v} ms')\n"
    printers += "def looks_right(v): return len(v) == 100"
    reply = compared(kernel, old, new, printers, "--once")
    assert outputs(reply).state == state
    assert reply.report.status != "pass"


TIMED = "t = time.perf_counter()\nout = {}\ntook = time.perf_counter() - t\nprint(f'{{took:.9f}}', len(out))"


@pytest.mark.parametrize(
    ("old", "new", "names"),
    [
        (f"out = {RIGHT}", f"out = {FAST}", "`out`"),
        (f"out = {RIGHT}; out.head()", f"out = {FAST}; out", "`out`"),
        (f"{RIGHT}.sum()", f"({FAST}).sum()", "last values"),
        ("sorted(a)[:3]", "list(np.partition(a, range(3))[:3] + 0)", "last values"),
        (f"out = {RIGHT}; out.sum()", f"out = {FAST}; out.sum()", "last values"),
        ("out = [v * 2 for v in a]; sum(out)", "out = (v * 2 for v in a); sum(out)", "last values"),
        ("out = sorted(words); max(out)", "out = set(words); max(out)", "last values"),
        ("out = a[::-1] * 1; s = out.sum(); s", "out = a * 1; s = out.sum(); s", "`s`"),
        ("r1 = [v * 2 for v in a]; ok = len(r1) == 100", "r2 = a * 2; ok = len(r2) == 100", "`ok`"),
        (
            "each = [v * v for v in a]; total = sum(each)",
            "sq = pd.Series(a * a); total = sq.sum()",
            "`total`",
        ),
        (
            "each = list(a); total = sum(each)",
            "parts = a.reshape(4, -1).sum(1); total = sum(parts)",
            "`total`",
        ),
        ("sq = a * a; mean = sum(sq) / 100", "shares = a * a / 100; mean = shares.sum()", "`mean`"),
        ("seen = set(words); n = len(seen)", "kinds = np.unique(words); n = len(kinds)", "`n`"),
        ("hits = [v for v in a if v > 9]; n = len(hits)", "mask = a > 9; n = mask.sum()", "`n`"),
        ("mask = a > 9; out = a[mask]", "rows = np.flatnonzero(a > 9); out = a[rows]", "`out`"),
        ("l1 = [*dict.fromkeys(words)]; out = sorted(l1)", "l2 = [*set(words)]; out = sorted(l2)", "`out`"),
        ("p1 = np.split(a, 2); out = np.hstack(p1)", "p2 = np.split(a, 4); out = np.hstack(p2)", "`out`"),
        ("len(set(words))", "len(np.unique(words))", "last values"),
        ("n = len(a); total = sum(a)", "n = len(a); tot = a.sum()", "`n` and `total`/`tot`"),
        ("n = len(a); print(sum(a / 7) / n)", "print((a / 7).mean())", "printed values"),
        ("total = sum(a); print('loop:', total)", "total = a.sum(); print(f'numpy: {total}')", "`total`"),
        ("total = sum(a); print('loop done')", "total = a.sum(); check = total > 0", "`total`"),
        ("tell(sum(a / 7))", "tell((a / 7).sum())", "printed text"),
        (TIMED.format(RIGHT), TIMED.format(FAST), "`out` and printed values"),
        (
            "total = 0\nfor i, v in enumerate(a):\n  total += v\n  if i % 25 == 0: print('at', i)",
            "total = a.sum()",
            "`total`",
        ),
        (
            "step = 10; total = sum(sum(a[i:i + step]) for i in range(0, 100, step))",
            "step = 50; total = a.reshape(-1, step).sum()",
            "`total`",
        ),
        (
            "seen, out = [], []\nfor w in words:\n  if w not in seen: seen.append(w); out.append(w)",
            "seen, out = set(), []\nfor w in words:\n  if w not in seen: seen.add(w); out.append(w)",
            "`out`",
        ),
    ],
)
def test_the_headline_names_what_a_right_rewrite_was_compared_by(kernel, old, new, names):
    reply = compared(kernel, old, new, "def tell(v): print('it is', v)", "--once")
    assert headline(reply).endswith(f"; {names} equal")


def test_keeping_what_is_shown_leaves_no_trace(kernel):
    reply = compared(kernel, "print(sum(a)); (a * 2)[:2]", "print(a.sum()); (a + a)[:2]")
    assert (reply.printed, reply.values, outputs(reply).state) == ("5050.0\n", ["array([2., 4.])"], "equal")
    assert kernel.value("[name for name in dir() if 'perf' in name or 'keep' in name]") == []


KERNELS = """
def fill(out, n):
    for i in range(n):
        out[i] = 2 * a[i]
"""
HALF = "df.loc[df.x > 2000, 'y'] = "
STALE = {
    "column": ("df['y'] = df.x * 2", "df['y'] = df.x * 2", HALF + "df.x * 2", "df.loc[:, 'y'] = df.x + df.x"),
    "float column": (
        "df['y'] = df.x / 2",
        "df['y'] = df.x / 2",
        HALF + "df.x / 2",
        "df.iloc[:, 1] = df.x * 0.5",
    ),
    "text column": (
        "df['y'] = df.x.astype(str)",
        "df['y'] = df.x.map(str); df.head()",
        HALF + "df.x.astype(str); df.head()",
        "df.loc[df.x >= 0, 'y'] = df.x.astype(str); df.head()",
    ),
    "new frame": (
        "df['y'] = df.x * 2",
        "df = df.assign(y=df.x * 2)",
        "df = df.assign(y=df.y.mask(df.x > 2000, df.x * 2))",
        "df = df.assign(y=df.x + df.x)",
    ),
    "array": (
        "out = 2 * a",
        "out[:] = 2 * a; out.sum()",
        "out[:60] = 2 * a[:60]; out.sum()",
        "np.add(a, a, out=out).sum()",
    ),
    "argument": (
        "out = 2 * a",
        "fill(out, 100); n = len(out)",
        "fill(out, 60); n = len(out)",
        "np.copyto(out, a + a); n = len(out)",
    ),
    "library call": (
        "out = 2 * a",
        "np.add(a, a, out); out.max()",
        "np.add(a[9:], a[9:], out[9:]); out.max()",
        "np.multiply(a, 2, out); out.max()",
    ),
    "dict": (
        "d = {w: w.upper() for w in words}",
        "for w in words: d[w] = w.upper()\nd",
        "for w in words[:2]: d[w] = w.upper()\nd",
        "d.update(zip(words, map(str.upper, words)))\nd",
    ),
    "records": (
        "d = [{'k': i, 'odd': i % 2} for i in range(50)]",
        "for r in d: r['odd'] = r['k'] % 2",
        "for r in d[:-1]: r['odd'] = r['k'] & 1",
        "for i in range(50): d[i]['odd'] = i & 1",
    ),
    "records by key": (
        "d = {i: {'k': i, 'twice': 2 * i} for i in range(200)}",
        "for i in d: d[i]['twice'] = 2 * i",
        "for i in range(199): d[i]['twice'] = i + i",
        "for r in d.values(): r['twice'] = r['k'] << 1",
    ),
    "objects": (
        "from types import SimpleNamespace as N\nd = [N(k=i, twice=2 * i) for i in range(200)]",
        "for r in d: r.twice = 2 * r.k",
        "for r in d[:-1]: r.twice = r.k + r.k",
        "for r, v in zip(d, range(0, 400, 2)): r.twice = v",
    ),
    "rows": (
        "d = [[i, 2 * i] for i in range(200)]",
        "for r in d: r[1] = 2 * r[0]",
        "for r in d[:-1]: r[1] = r[0] + r[0]",
        "for i in range(200): d[i][1] = i + i",
    ),
    "grid": (
        "d = [[str(i * j) for j in range(9)] for i in range(20)]",
        "for i, j in np.ndindex(20, 9): d[i][j] = str(i * j)",
        "for i, j in np.ndindex(19, 9): d[i][j] = f'{i * j}'",
        "for i, j in np.ndindex(20, 9): d[i][j] = f'{i * j}'",
    ),
    "name": (
        "total = sum(a)",
        "total = sum(a)",
        "if len(a) > 500: total = a.sum()",
        "if len(a) > 5: total = a.sum()",
    ),
    "memo": (
        "memo = {3: 9}\ndef f(k):\n  if k not in memo: memo[k] = helper(k)\n  return memo[k]",
        "def helper(k): return k * k\nout = f(3)",
        "def helper(k): return k + k\nout = f(3)",
        "def helper(k): return k ** 2\nout = f(3)",
    ),
}
"""What ran before, the baseline, a rewrite that leans on the earlier answer, and a right one."""


@pytest.mark.parametrize("case", STALE)
def test_an_answer_that_was_there_before_proves_nothing(kernel, case):
    before, old, wrong, right = STALE[case]
    found = outputs(compared(kernel, old, wrong, KERNELS + before, limit="1s"))
    assert (found.state, "held the answer before the run" in found.detail) == ("different", True), found
    assert outputs(compared(kernel, old, right, KERNELS + before)).state == "equal"


@pytest.mark.parametrize("case", ["column", "text column", "array", "argument", "dict", "name", "memo"])
def test_without_a_rerun_an_answer_that_was_there_is_unchecked(kernel, case):
    before, old, wrong, _ = STALE[case]
    assert outputs(compared(kernel, old, wrong, KERNELS + before, "--once")).state == "unchecked"


SLOTS = "class P:\n  __slots__ = ('k', 'y')\n  def __init__(self, k): self.k, self.y = k, {}\n"
UNPOISONED = {
    "slots": (SLOTS + "d = [*map(P, a)]", "for p in d: p.y = 2 * p.k", "for p in d[1:]: p.y = 2 * p.k"),
    "jax": (
        "import jax.numpy as jnp; d = jnp.array({})",
        "d = d.at[:].set(2 * a)",
        "d = d.at[:9].set(2 * a[:9])",
    ),
    "xarray": (
        "import xarray as xr; d = xr.Dataset(dict(y=('t', {})))",
        "d['y'] = ('t', 2 * a)",
        "d['y'][:9] = 2 * a[:9]",
    ),
}


@pytest.mark.parametrize(
    "case", ["slots", *(pytest.param(each, marks=pytest.mark.large_library) for each in ("jax", "xarray"))]
)
def test_an_answer_that_cannot_be_poisoned_is_doubted_while_it_is_there(kernel, library, case):
    before, old, wrong = UNPOISONED[case]
    source = "k" if case == "slots" else library(case) and "a"
    assert outputs(compared(kernel, old, wrong, before.format(f"2 * {source}"))).state == "unchecked"
    assert outputs(compared(kernel, old, wrong, before.format(f"3 * {source}"))).state == "different"


@pytest.mark.large_library
@pytest.mark.parametrize("column", ["pl.col('x') * 2", "pl.col('x').cast(str)", "pl.col('x').shift()"])
def test_a_polars_column_that_was_there_proves_nothing(kernel, library, column):
    library("polars")
    before = f"import polars as pl; d = pl.DataFrame(dict(x=range(99))).with_columns(y={column})"
    old, new = (
        f"d = d.with_columns(y={column})",
        "d = d.with_columns(y=pl.when(pl.col('x') >= {}).then({}).otherwise('y'))",
    )
    for first, state in ((9, "different"), (0, "equal")):
        assert outputs(compared(kernel, old, new.format(first, column), before)).state == state
        assert kernel.value(f"d['y'].equals(d.select({column}).to_series())")


@pytest.mark.parametrize("package", ["sqlite3", pytest.param("duckdb", marks=pytest.mark.large_library)])
def test_rows_that_were_in_a_database_prove_nothing(kernel, library, package):
    library(package)
    before = f"import {package}; con = {package}.connect(':memory:')\n"
    before += "con.execute('create table t(x int, y int)')\n"
    before += "con.execute('insert into t values (1, {}), (2, 4)'); con.commit()"
    update = "con.execute('update t set y = {}'); out = con.execute('select * from t').fetchall()"
    old, wrong, right = map(update.format, ("2 * x", "2 * x where x > 1", "x + x"))
    for first, new, state in ((2, wrong, "unchecked"), (0, wrong, "different"), (0, right, "equal")):
        assert outputs(compared(kernel, old, new, before.format(first))).state == state


@pytest.mark.parametrize(
    ("package", "con"),
    [
        ("sqlite3", "con"),
        *(pytest.param("duckdb", con, marks=pytest.mark.large_library) for con in ("con", "duckdb")),
    ],
)
def test_what_the_baseline_writes_to_a_database_is_a_part_of_its_answer(kernel, library, package, con):
    library(package)
    before = f"""
    import {package}; con = {package}.connect(':memory:'); run = lambda sql: {con}.execute(sql).fetchall()
    run('drop table if exists t'); run('create table t(x int, y int)')
    run('insert into t values (1, $), (2, 4)')
    Q, name = '-- double it\\nUPDATE t SET y = 2 * x', 't'
    def update(): run(Q)
    """
    spelt, read = f"{con}.execute('update t set y = 2 * x')", "out = run('select * from t')"
    for write in (spelt, "run(Q)", "update()", "run(f'update {name} set y = 2 * x')"):
        found = outputs(compared(kernel, f"{write}; {read}", read, before.replace("$", "2")))
        assert found.kind == "table_held_the_answer", write
    for new, kind in (("pass", "tables_differ"), ("run('update t set y = x + x')", "")):
        found = outputs(
            compared(kernel, f"{spelt}; n = sum(a)", f"{new}; n = a.sum()", before.replace("$", "0"))
        )
        assert (found.state, found.kind) == ("unchecked" if kind else "equal", kind)


@pytest.mark.large_library
def test_what_a_library_s_memoised_function_notes_is_no_result(kernel, library):
    library("joblib")
    before = "import joblib\ndef slow(n): return n * n\nfast = joblib.Memory('cache', verbose=0).cache(slow)"
    assert outputs(compared(kernel, "out = slow(9)", "out = fast(9)", before)).compared == ("`out`",)


def test_an_input_that_is_too_large_to_save_hands_on_no_answer(kernel):
    before, old, wrong, right = STALE["array"]
    assert outputs(compared(kernel, old, wrong, before, "--copy-limit 1kB")).kind == "held_the_answer"
    assert outputs(compared(kernel, old, right, "out = a + 1", "--copy-limit 1kB")).state == "equal"


def test_without_a_fork_the_poison_is_tried_in_the_kernel_and_taken_out_again(tmp_path):
    with Kernel(env={"PERFNB_FORK": "0"}) as kernel:
        kernel.reset(tmp_path)
        for case, (before, old, wrong, _) in STALE.items():
            found = outputs(compared(kernel, old, wrong, KERNELS + before, limit="1s"))
            assert found.state == "different", (case, found.detail)
            look = "df.to_dict(), [repr(globals().get(name)) for name in ('a', 'out', 'd', 'total', 'memo')]"
            checked = kernel.value(look)
            kernel.ok(f"{DATA}{KERNELS}{before}\n{wrong}")
            assert checked == kernel.value(look), case


@pytest.mark.parametrize(("count", "state"), [(60, "different"), (100, "equal")])
def test_a_function_does_not_inherit_an_answer_either(count, state):
    source = np.arange(1.0, 101.0)
    out = 2 * source

    def whole():
        out[:] = 2 * source
        return out.sum()

    part = lambda: (np.multiply(source[:count], 2, out=out[:count]), out.sum())[1]  # noqa: E731
    report = perfnb.compare({"old": whole, "new": part}, trace="none", max_time="100ms")
    assert (report.comparisons.loc["new", "outputs"], out.tolist()) == (state, (2 * source).tolist())


def test_a_baseline_that_inherits_its_answer_is_no_standard(kernel):
    before, whole, half, _ = STALE["column"]
    assert outputs(compared(kernel, half, whole, before)).kind == "baseline_inherits"


def test_a_column_that_both_assign_in_full_needs_no_further_run(kernel):
    reply = compared(kernel, f"df['y'] = {RIGHT}", f"df['y'] = {FAST}", f"df['y'] = {FAST}", "--once")
    assert headline(reply).endswith("; `df` equal")


@pytest.mark.parametrize(
    ("new", "state"),
    [
        ("r['y'] = r['k'] << 1", "equal"),
        ("r['y'] = r.get('y')", "unchecked"),
        ("r['y'] = [*r.values()][1]", "unchecked"),
        ("\n  if r['k']: continue\n  r['y'] = 0", "unchecked"),
    ],
)
def test_a_field_that_both_assign_in_every_record_needs_no_further_run(kernel, new, state):
    before, loop = "d = [{'k': i, 'y': 2 * i} for i in range(200)]", "for r in d: "
    assert (
        outputs(compared(kernel, loop + "r['y'] = 2 * r['k']", loop + new, before, "--once")).state == state
    )


def test_code_with_a_side_effect_is_not_run_again_to_try_it(kernel, tmp_path):
    log = "\nwith open('{}.log', 'a') as f: f.write('ran')"
    before, old, wrong, _ = STALE["column"]
    reply = compared(kernel, old + log.format("old"), wrong + log.format("new"), before)
    assert outputs(reply).state == "unchecked"
    assert [(tmp_path / name).read_text() for name in ("old.log", "new.log")] == ["ran", "ran"]


def test_cleaning_that_finds_nothing_to_do_counts_only_where_the_variants_differ_in_it(kernel):
    fill = "a[np.isnan(a)] = {}\ntotal = {}"
    assert outputs(compared(kernel, fill.format(0, "sum(a)"), fill.format(0, "a.sum()"))).state == "equal"
    assert (
        outputs(compared(kernel, fill.format(0, "sum(a)"), fill.format(-9, "a.sum()"))).state == "unchecked"
    )


@pytest.mark.parametrize("cache", ["functools.cache", "functools.lru_cache(8)"])
def test_a_cache_does_not_answer_for_a_variant_with_another_helper(kernel, cache):
    kernel.ok(f"import functools\n@{cache}\ndef f(k): return helper(k)")
    _, old, wrong, right = STALE["memo"]
    assert outputs(compared(kernel, old, wrong)).state == "different"
    assert kernel.value("out, tuple(f.cache_info())[:2]") == (6, (0, 1))
    assert outputs(compared(kernel, old, wrong)).state == "different"  # now the cache holds an answer
    assert outputs(compared(kernel, old, right)).state == "equal"
    assert kernel.value("out") == 6  # as the plain cell gives


@pytest.mark.parametrize(
    "fill",
    [
        "df['v'] = df.v.fillna({})",
        "df = df.fillna({})",
        "df.fillna({}, inplace=True); df.v.sum()",
        "v[np.isnan(v)] = {}; v.mean()",
        "np.nan_to_num(v, copy=False, nan={}); v.mean()",
    ],
)
def test_vs_says_when_the_earlier_cell_has_nothing_left_to_do(kernel, fill):
    make, flags = (
        "v = np.array([1, np.nan, 3]); df = pd.DataFrame({'v': v.copy()})",
        "--trace none --max-time 100ms",
    )
    kernel.ok(make)
    kernel.ok(f"%%perfcheck zero {flags}\n{fill.format(0)}")
    found = outputs(kernel.ok(f"%%perfcheck --vs zero {flags}\n{fill.format(-999)}"))
    assert (found.state, "changes nothing on the current variables" in found.detail) == (
        "unchecked",
        True,
    )
    kernel.ok(make)
    assert outputs(kernel.run(f"%%perfcheck --vs zero {flags}\n{fill.format(-999)}")).state == "different"


def test_vs_says_when_the_earlier_cell_gives_another_answer_today(kernel):
    kernel.ok("a = np.arange(9.0)")
    kernel.ok("%%perfcheck loop --once\ntotal = sum(a)")
    for change, says in (("", False), ("a = a + 1", True)):
        kernel.ok(change)
        reply = kernel.ok("%%perfcheck --vs loop --once\ntotal = a.sum()")
        assert outputs(reply).state == "equal"
        assert ("loop gives a different `total` than it did" in " ".join(reply.measurement.notes)) is says
