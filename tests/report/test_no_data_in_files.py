"""A secret is planted in the data. The live card may show it, and nothing that is stored does."""

import json
import os
from pathlib import Path

import pytest
from git_builder import repository, write

import perfnb
from perfnb.cli.main import main
from perfnb.formats.evidence import MIME_TYPE

SECRET = "hunter2"
SUFFIXES = (".json", ".html", ".md", ".xml")
QUICK = "--margin 90% --max-time 0.3s"
RELEASE = Path(__file__).parents[1] / "fixtures" / "release-0.1.0"
DATA = """
import perfnb, sqlite3, concurrent.futures, types
secret = os.environ['PLANTED']
url, other = f'db://ann:{secret}@host', secret + '!'
class Opaque:
    def __init__(self, text): self.text = text
    def __repr__(self): return self.text
class Touchy(Opaque):
    def __eq__(self, them): raise ValueError(self.text)
"""


@pytest.fixture(autouse=True)
def planted(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PLANTED", SECRET)
    monkeypatch.setenv("PERFNB_CACHE_DIR", str(tmp_path / "cache"))


@pytest.fixture
def kernel(kernel, tmp_path):
    kernel.ok(f"os.environ.update(PLANTED={SECRET!r}, PERFNB_CACHE_DIR={str(tmp_path / 'cache')!r})")
    kernel.ok(DATA)
    return kernel


def assert_clean(text, where=""):
    """A mark that was escaped shows that a sentence left by some other way than the writers'."""
    for unwanted in (SECRET, "udc0"):
        place = text.find(unwanted)
        assert place < 0, f"{where}: {text[max(0, place - 150) : place + 50]}"


def assert_files_clean():
    files = [path for path in Path().rglob("*") if path.is_file() and ".git" not in path.parts]
    assert {path.suffix for path in files} >= set(SUFFIXES)
    for path in files:
        assert_clean(path.read_text("utf-8", "replace"), path)


def stored_card(kernel, cell):
    """Run a cell that leaves a ``report``. Returns its live card, and the card of its exported evidence."""
    reply = kernel.run(cell)
    kernel.ok(f"for suffix in {SUFFIXES}: report.save('r' + suffix)")
    for output in reply.outputs:
        assert_clean(json.dumps(output.get("data", {}).get(MIME_TYPE)), "the notebook's evidence")
    assert "udc0" not in json.dumps(reply.outputs)
    assert_files_clean()
    assert kernel.value("perfnb.load('r.json') == report")
    return (" ".join(text.split()) for text in (kernel.value("repr(report)"), repr(perfnb.load("r.json"))))


SEARCH = "{'n': [0, 1]}, margin=0.9, samples=3, max_time='60s', quiet=True"
RAISING = {
    "a configuration": (
        "%%perftune n=[0, 1] --margin 90% --samples 3 -o report\nout = 1\nif n: int(url)",
        "ValueError (line 3)",
    ),
    "every configuration": ("%%perftune n=[0, 1] -o report\nout = n + int(url)", "ValueError (line 2)"),
    "a search's set-up": (
        f"def prepare(n):\n    return n and int(url)\n"
        f"report = perfnb.tune(lambda n: 1, {SEARCH}, setup=prepare)",
        "the set-up raised ValueError (line 2)",
    ),
    "a validator": (
        "def right(result):\n    assert result == 0, url\n"
        f"report = perfnb.tune(lambda n: n, {SEARCH}, validate=right)",
        "AssertionError (line 2)",
    ),
    "a worker": (
        "with concurrent.futures.ProcessPoolExecutor(1) as pool:\n"
        f"    report = perfnb.tune(lambda n, url=url: n and int(url), {SEARCH}, executor=pool)",
        "ValueError (line 2)",
    ),
    "a rerun that breaks a unique key": (
        "db = sqlite3.connect(':memory:'); db.execute('create table users (mail unique)')\n---\n"
        "%%perfcheck --repeat -o report\n"
        "if not db.execute('insert or ignore into users values (?)', [url]).rowcount:\n"
        "    raise sqlite3.IntegrityError(f'Key (mail)=({url}) already exists')",
        "raised IntegrityError (line 3)",
    ),
    "a rerun in a copy": (
        "home, items = os.getpid(), (n for n in range(9))\n---\n"
        "%%perfcheck -o report\nnext(items)\nif os.getpid() != home: int(url)",
        "raised ValueError (line 3)",
    ),
    "a variant in a copy": (
        "home, items = os.getpid(), (n for n in range(9))\n---\n%%perfcheck -o report\n"
        "# variant: a\nout = next(items) + (os.getpid() != home and int(url))\n"
        "# variant: b\nout = next(items)",
        "raised ValueError (line 3)",
    ),
    "an earlier cell": (
        f"text = '1'\n---\n%%perfcheck old {QUICK}\nout = int(text)\n---\ntext = url\n---\n"
        f"%%perfcheck --vs old {QUICK} -o report\nout = 1",
        "raised ValueError (line 2)",
    ),
    "a rule": (
        "perfnb.rule('strict')(lambda run: int(url))\nreport = perfnb.check(int, once=True)\n"
        "perfnb.judge.host.custom.unregister('strict')",
        "the rule raised ValueError (line 1)",
    ),
    "a table's column": (
        "report = perfnb.bench({'a': lambda: url}, columns={'n': lambda text: int(text)}, once=True)",
        "ValueError (line 1)",
    ),
    "a sweep": (
        "try: perfnb.sweep({'a': lambda n: n > 1 and int(url)}, [1, 2], once=True)\n"
        "except ValueError as error: report = error.report",
        "raised ValueError (line 1)",
    ),
}


@pytest.mark.parametrize(("cells", "kept"), RAISING.values(), ids=RAISING)
def test_an_exception_is_stored_by_type_and_line(kernel, cells, kept):
    *earlier, cell = cells.split("\n---\n")
    for each in earlier:
        kernel.ok(each)
    live, stored = stored_card(kernel, cell)
    assert SECRET in live and kept in stored


DIFFERING = {
    "a string": ("out = secret", "out = other"),
    "bytes": ("out = secret.encode()", "out = other.encode()"),
    "a string against a number": ("out = [secret]", "out = [1]"),
    "a key": ("out = {secret: 1}", "out = {other: 1}"),
    "the value under a key": ("out = {secret: [1]}", "out = {secret: [2]}"),
    "a key that is a tuple": ("out = {(1, secret): 1}", "out = {(1, secret): 2}"),
    "an attribute": (
        "out = types.SimpleNamespace(**{secret: 1})",
        "out = types.SimpleNamespace(**{secret: 2})",
    ),
    "a row's field": (
        "out = list(pd.DataFrame({secret: [1]}).itertuples())",
        "out = list(pd.DataFrame({secret: [2]}).itertuples())",
    ),
    "a set": ("out = {secret}", "out = {other}"),
    "a repr": ("out = Opaque(secret)", "out = 3"),
    "an equality that raises": ("out = Touchy(secret)", "out = Touchy(other)"),
    "an exception as a value": ("out = KeyError(secret)", "out = KeyError(other)"),
    "a path": ("out = __import__('pathlib').Path(secret)", "out = __import__('pathlib').Path(other)"),
    "an array": ("out = np.array([secret])", "out = np.array([other])"),
    "a field": ("out = np.zeros(1, [(secret, 'i4')])", "out = np.zeros(1, [(other, 'i4')])"),
    "a frame": ("out = pd.DataFrame({'a': [secret]})", "out = pd.DataFrame({'a': [other]})"),
    "a row's label": ("out = pd.Series([1], [secret])", "out = pd.Series([2], [secret])"),
    "an index": ("out = pd.Series([1], [secret])", "out = pd.Series([1], [other])"),
    "a pivoted column": ("out = pd.DataFrame({secret: [1]})", "out = pd.DataFrame({other: [1]})"),
    "a value in a pivoted column": ("out = pd.DataFrame({secret: [1]})", "out = pd.DataFrame({secret: [2]})"),
    "categories": (
        "out = pd.Series(pd.Categorical(['a'], ['a', secret], ordered=True))",
        "out = pd.Series(pd.Categorical(['a'], [secret, 'a'], ordered=True))",
    ),
    "an attribute from data": (
        "out = type('Row', (), {})(); setattr(out, secret, 1)",
        "out = type('Row', (), {})(); setattr(out, secret, 2)",
    ),
    "printed output": ("print(secret)", "print(other)"),
}


@pytest.mark.parametrize(("old", "new"), DIFFERING.values(), ids=DIFFERING)
def test_a_difference_is_stored_by_its_place(old, new, kernel):
    reply = kernel.run(f"%%perfcheck --once --trace none\n# variant: a\n{old}\n# variant: b\n{new}")
    assert reply.report.comparisons.loc["b", "outputs"] != "equal"
    assert_clean(json.dumps(reply.card[MIME_TYPE]))
    assert "udc0" not in json.dumps(reply.outputs)


def test_a_wrong_configuration_is_stored_by_its_place(kernel):
    cell = "%%perftune n=[0, 1] --margin 90% --samples 3 -o report\nout = {secret: [secret * (n + 1)] * 90}"
    live, stored = stored_card(kernel, cell)
    assert SECRET in live and "1 unlike the first" in stored
    assert len(os.listdir("cache/tuning")) == 1


def test_the_reasons_in_an_old_cache_go_no_further():
    def search():
        space = {"block": [4, 7, 9, 100, 256]}
        return perfnb.tune(lambda block: 1, space, trace="none", samples=3, max_time="20s", margin="90%")

    search()
    (path,) = Path("cache/tuning").iterdir()
    old = (RELEASE / "tuning-cache.json").read_text().replace("no power of two", SECRET)
    path.write_text(json.dumps(json.loads(old) | {"key": path.stem}))
    report = search()
    assert SECRET in " ".join(report.trials["reason"])
    for suffix in SUFFIXES:
        report.save(f"r{suffix}")
    assert_files_clean()


def test_the_gate_says_more_on_the_terminal_than_in_its_files(tmp_path, capsys):
    check = "%%perfcheck named --once\nout = [os.environ['PLANTED'] * {}]"
    planting = "import os; print(os.environ['PLANTED'])"
    raising = "x = 1\nint(os.environ['PLANTED'])"
    repository(tmp_path, {"n.ipynb": [planting, raising, check.format(1)]})
    outputs = [word for suffix in SUFFIXES for word in ("-o", f"r{suffix}")]
    assert main(["check", "n.ipynb", *outputs]) == 2
    assert SECRET in capsys.readouterr().out
    assert "raised ValueError (line 2)" in perfnb.load("r.json").evidence.problems[0]
    assert_files_clean()

    write(tmp_path, {"n.ipynb": [planting, check.format(2)]})
    assert main(["check", "n.ipynb", "--against", "HEAD", "--pairs", "3", *outputs]) == 1
    assert SECRET in (said := capsys.readouterr().out) and "udc0" not in said
    assert perfnb.load("r.json").findings["message"].str.contains("in HEAD, cell 3 raised ValueError").any()
    assert_files_clean()

    assert main(["check", "n.ipynb", "--update"]) == 0
    assert os.listdir("golden_traces") == ["named.json"]
    assert_files_clean()
