"""Cells that write files: single runs side by side, with their variables still compared."""

import re

import pytest

from perfnb.model.units import format_bytes

pytestmark = pytest.mark.usefixtures("tracing")

SERIES = "s = pd.Series([' a ', ' b '] * 500); p = 'out.csv'"
STRIP, UPPER = (f"out = s.str.{method}(); out.to_csv(p)" for method in ("strip", "upper"))
WRITE = "Path('f').write_text('abc')"


def compared(kernel, first, second, flags=""):
    return kernel.run(f"%%perfcheck {flags}\n# variant: a\n{first}\n# variant: b\n{second}")


def text(reply):
    return " ".join(reply.card["text/plain"].split())


@pytest.mark.parametrize("flags", ["", "--compare out", "--repeat --compare out --margin 50%"])
@pytest.mark.parametrize(("second", "state"), [(UPPER, "different"), (STRIP, "equal")])
def test_variants_that_write_a_file_have_their_variables_compared(kernel, flags, second, state):
    kernel.ok(SERIES)
    reply = compared(kernel, STRIP, second, flags)
    assert reply.measurement.variants[1].outputs.state == state
    assert "undone" not in text(reply) and "pick a result" not in text(reply)
    assert bool(reply.ran_once) != ("--repeat" in flags)
    assert (reply.report.evidence.checks[0].comparisons[0].ratio is None) == bool(reply.ran_once)


def test_the_card_sets_single_runs_side_by_side_with_the_bytes_written(kernel, tmp_path):
    kernel.ok("from pathlib import Path")
    reply = compared(kernel, "print('x' * 99); n = Path('a').write_bytes(bytes(7000))", "n = 7000")
    assert [each.first_syscalls.written_bytes for each in reply.measurement.variants] == [7000, 0]
    markdown = reply.report.save(tmp_path / "report.md").read_text()
    for form in (text(reply), reply.card["text/html"], markdown.replace("\\", "")):
        for words in ("Single runs", "no verdict on speed", "written to files", format_bytes(7000)):
            assert words in form
        assert "For a verdict add --repeat" in form


@pytest.mark.parametrize(
    ("flags", "code"),
    [("--trace none", "np.save('m', [1])"), ("", "np.memmap('m', mode='w+', shape=9)[:] = 1")],
)
def test_bytes_that_were_not_measured_are_not_shown_as_zero(kernel, flags, code):
    row = next(
        line
        for line in compared(kernel, code, code, flags).card["text/plain"].splitlines()
        if line.startswith("  b ")
    )
    assert re.search("(unchecked|equal) +(not measured|≥ 1 B) ", row)


DEPENDENT = {
    "reads it": (f"{WRITE}; n = 3", "n = len(Path('f').read_text())"),
    "reads it by a link": (f"{WRITE}; n = 3", "n = len(Path('link').read_text())"),
    "appends and reads": ("with open('f', 'a') as f: f.write('x')\nn = Path('f').read_text()",) * 2,
    "asks whether it exists": (f"n = os.path.exists('f'); {WRITE}",) * 2,
    "lists its folder": (f"n = len(os.listdir()); {WRITE}",) * 2,
    "reads its new name": (f"{WRITE}; os.rename('f', 'g'); n = 3", "n = len(Path('g').read_text())"),
    "moves it, then reads": (f"{WRITE}; n = 3", "os.rename('f', 'g'); n = len(Path('g').read_text())"),
    "reads the last of many": (
        "for i in range(9): Path(str(i)).touch()\nn = ''",
        "n = Path('8').read_text()",
    ),
    "has it open": ("Path('held').write_text('x'); n = b'x'", "n = os.pread(held, 1, 0)"),
}


@pytest.mark.parametrize("case", DEPENDENT)
def test_results_are_unchecked_where_a_later_variant_uses_the_file(kernel, case):
    kernel.ok("from pathlib import Path; os.symlink('f', 'link'); held = os.open('held', os.O_CREAT)")
    reply = compared(kernel, *DEPENDENT[case], "--compare n --expect faster")
    kernel.ok("os.close(held)")
    outputs = reply.measurement.variants[1].outputs
    assert (outputs.state, "a later variant uses" in outputs.detail) == ("unchecked", True)
    assert "--compare" not in text(reply)


@pytest.mark.parametrize(
    "code",
    [
        f"{WRITE}; n = Path('f').read_text(), os.path.getsize('f')",
        f"if os.path.exists('f'): os.remove('f')\nn = {WRITE}",
        "Path('t').write_text('abc'); os.replace('t', 'f'); n = Path('f').read_text()",
        "os.makedirs('d', exist_ok=True); Path('d/f').write_text('abc'); n = Path('d/f').read_text()",
        "with open('f', 'a') as f: n = f.write('x')",
    ],
)
def test_a_variant_may_read_what_it_wrote_itself(kernel, code):
    kernel.ok("from pathlib import Path")
    assert compared(kernel, code, code).measurement.variants[1].outputs.state == "equal"


def test_repeated_variants_leave_the_last_ones_file(kernel, tmp_path):
    for _ in range(6):
        first, last = (f"with open('f', 'w') as f: n = f.write({name!r})" for name in "ab")
        assert not compared(kernel, first, last, "--repeat --margin 90%").ran_once
        assert (tmp_path / "f").read_text() == "b"


def test_many_writes_do_not_hide_another_side_effect(kernel):
    code = "for i in range(9): open(str(i), 'w').close()\nn = os.system('true')"
    assert compared(kernel, code, code).measurement.variants[1].outputs.state == "unchecked"


TABLE = """
import csv, gzip, json, logging
from pathlib import Path
df = pd.DataFrame({"x": np.arange(30), "y": np.arange(30) / 7, "g": ["007", None, "a,b"] * 10})
df["ok"], df["day"] = df.x > 3, pd.date_range("2024-01-01", periods=30, freq="7h")
df["at"] = df.day.dt.tz_localize("Asia/Tokyo")
a = np.arange(1.0, 13.0); Path("old").write_text("earlier")
"""
CSV, ROWS = "df[['x', 'y']].to_csv('f.csv', index=False)", "rows = [*zip(range(30), np.arange(30) / 7)]"
BY_HAND = "with open('f.csv', 'w') as f:\n  w = csv.writer(f); w.writerow('xy'); w.writerows(rows{})"
APPEND = "with open('old', 'a') as f: f.write({!r})"
WRITTEN = [
    ("df.to_csv('f.csv')", "df.head().to_csv('f.csv')", "different"),
    ("df.to_csv('f.csv')", "df.round({'y': 2}).to_csv('g.csv')", "different"),
    ("df.to_csv('f.csv')", "df.to_csv('f.csv', index=False)", "different"),
    ("df.to_csv('f.csv')", "df.replace('007', '7').to_csv('f.csv')", "different"),
    ("df.to_csv('f.csv')", "df.to_csv('f.csv.gz', quoting=1)", "equal"),
    (CSV, f"{ROWS}\n{BY_HAND.format('')}", "equal"),
    (f"{ROWS}\n{BY_HAND.format('')}", CSV, "equal"),
    (CSV, f"{ROWS}\n{BY_HAND.format('[1:]')}", "different"),
    ("np.save('m', a)", "np.save('m', a[::-1])", "different"),
    ("np.save('m', a / 3)", "np.save('m', a * (1 / 3))", "equal"),
    ("np.savez('m', a=a)", "np.savez_compressed('m', a=a)", "equal"),
    ("np.savez('m', a=a)", "np.savez('m', b=a)", "different"),
    ("np.savetxt('m.csv', a)", "np.save('m', a)", "equal"),
    ("np.savetxt('m.txt', a)", "np.save('m', a)", "equal"),
    ("np.savetxt('m.csv', a)", "np.save('m', a + 1)", "unchecked"),
    ("a.tofile('m')", "(a + 1).tofile('m')", "unchecked"),
    ("df.to_pickle('m')", "df.head().to_pickle('m')", "unchecked"),
    ("df.to_pickle('m')", "df.to_pickle('m')", "equal"),
    ("_ = open('t', 'w').write('a b')", "_ = open('t', 'w').write('a c')", "different"),
    ("_ = open('t', 'w').write('a b')", "_ = open('t', 'w').write('a;b')", "unchecked"),
    ("_ = open('t', 'w').write('a\\n')", "_ = open('t', 'w').write('a\\na\\n')", "different"),
    ("f = open('t', 'w'); f.write('a');", "f = open('u', 'w'); f.write('b');", "unchecked"),
    ("df.x.to_json('j.json')", "df.x.to_json('j.json', indent=2)", "equal"),
    ("Path('j.json').write_text('[1]')", "Path('j.json').write_text('[ 1 ]')", "equal"),
    ("os.mkdir('k=1'); np.save('k=1/m', a)", "os.mkdir('k=2'); np.save('k=2/m', a)", "unchecked"),
    ("np.save('m', a); np.save('n', -a)", "np.save('u', -a); np.save('v', a)", "unchecked"),
    ("df.x.to_json('j.json')", "df.y.to_json('j.json')", "different"),
    (APPEND.format("x"), APPEND.format("x"), "equal"),
    (APPEND.format("x"), APPEND.format("y"), "different"),
    ("np.save('m', a); np.save('n', a)", "np.save('m', a)", "unchecked"),
    ("np.save('m', a); np.save('n', -a)", "np.save('n', a); np.save('m', -a)", "different"),
    ("np.save('m', a); os.remove('m.npy')", "pass", "equal"),
]


@pytest.mark.parametrize(("first", "second", "state"), WRITTEN)
def test_what_the_variants_write_is_compared(kernel, first, second, state):
    kernel.ok(TABLE)
    reply = compared(kernel, f"out = sum(a)\n{first}", f"out = a.sum()\n{second}")
    assert reply.measurement.variants[1].outputs.state == state, reply.measurement.variants[1].outputs


@pytest.mark.large_library
@pytest.mark.parametrize(
    ("second", "state"),
    [
        ("df.to_parquet('f.parquet')", "equal"),
        ("df.to_feather('f.feather')", "equal"),
        ("pl.from_pandas(df).write_parquet('f.parquet')", "equal"),
        ("df.head().to_parquet('f.parquet')", "unchecked"),
        ("df.assign(y=df.y.round(3)).to_parquet('f.parquet')", "unchecked"),
    ],
)
def test_csv_is_compared_with_a_typed_format(kernel, library, second, state):
    library("pyarrow"), library("polars")
    kernel.ok(f"import polars as pl\n{TABLE}")
    outputs = compared(kernel, "df.to_csv('f.csv')", second).measurement.variants[1].outputs
    assert outputs.state == state, outputs


def test_the_card_names_the_files_that_were_compared_and_one_that_was_not(kernel):
    kernel.ok(TABLE)
    log = "\nPath('run.log').write_text(str(time.time_ns()));"
    words = text(compared(kernel, f"np.savetxt('m.csv', a){log}", f"np.save('m', a){log}"))
    assert "`m.csv`/`m.npy` equal" in words and "run.log is no part of the comparison" in words


def test_files_that_are_too_large_to_keep_are_compared_by_their_bytes(kernel):
    kernel.ok("import perfnb.equivalence.written as w; kept, w.MAX_KEPT_BYTES = w.MAX_KEPT_BYTES, 9")
    replies = [compared(kernel, "np.save('m', [1])", f"np.save('m', [{n}])") for n in (1, 2)]
    kernel.ok("w.MAX_KEPT_BYTES = kept")
    assert [each.measurement.variants[1].outputs.state for each in replies] == ["equal", "unchecked"]
