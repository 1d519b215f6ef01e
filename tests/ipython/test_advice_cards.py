"""Advice on the card, in the reports and in the stored evidence, and the config's say in it."""

import nbformat
import pytest

import perfnb
from perfnb.cli.main import main

SETUP = "frame, ids = pd.DataFrame({'<b>': np.arange(9000.0)}), list(range(4000))"
ROWS = "t = [row['<b>'] for _, row in frame.iterrows()]"
SEARCH = "t = [x for x in range(5000) if x in ids]"


def configure(folder, *settings):
    (folder / "perfnb.toml").write_text("[[anti_patterns.rules]]\n" + "\n".join(settings))


def test_a_check_gives_the_line_its_cost_and_the_fix_and_still_passes(kernel, tmp_path):
    kernel.ok(SETUP)
    reply = kernel.ok(f"%%perfcheck rows --once\nn = 0\n{ROWS}")
    report = reply.report
    assert report.status == "pass" and report.findings.empty
    assert report.advice[["rule", "line", "source"]].values.tolist() == [["row_loop", 3, ROWS]]
    assert report.advice["share"][0] > 0.3
    text, html = " ".join(reply.card["text/plain"].split()), reply.card["text/html"]
    assert "advice: row_loop: line 3 loops over `frame` (9,000 rows)" in text and "itertuples" in text
    assert "Advice: row_loop" in html and "&lt;b&gt;&#39;" in html and "<b>&#39;" not in html
    for suffix in ("json", "html", "md"):
        report.save(tmp_path / f"out.{suffix}")
        assert "row by row" in (tmp_path / f"out.{suffix}").read_text()
    assert perfnb.load(tmp_path / "out.json").advice.equals(report.advice)


@pytest.mark.parametrize(
    ("setting", "status", "rules"),
    [
        ("enabled = false", "pass", []),
        ("threshold = 1", "pass", []),
        ("severity = 'error'", "fail", ["row_loop"]),
    ],
)
def test_the_config_turns_advice_off_or_makes_it_fail(kernel, tmp_path, setting, status, rules):
    configure(tmp_path, "name = 'row_loop'", setting)
    kernel.ok(SETUP)
    report = kernel.run(f"%%perfcheck rows --once\n{ROWS}").report
    assert (report.status, sorted({*report.advice["rule"]})) == (status, rules)


def test_a_watched_kernel_adds_up_a_functions_advice_over_cells(kernel):
    kernel.ok(f"{SETUP}\ndef search():\n    {SEARCH}")
    for cell in ("%perfwatch on", "search()", "search()", "%perfwatch off", "%perfreport -o found --quiet"):
        kernel.ok(cell)
    assert kernel.value("found.advice[['rule', 'line']].values.tolist()") == [["list_search", 3]]
    assert kernel.value("float(found.advice['share'][0])") > 0.55


def test_a_notebooks_profile_has_advice_by_cell_and_obeys_the_config(tmp_path, capsys):
    setup = "ids, t = list(range(4000)), []"
    cells = [setup, f"\n\n{SEARCH}", "for i in range(9000):\n    t = t + [i]"]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(each) for each in cells])
    nbformat.write(notebook, tmp_path / "slow.ipynb")
    configure(tmp_path, "name = 'growth_in_loop'", "enabled = false")
    assert main(["profile", str(tmp_path / "slow.ipynb"), "-o", str(tmp_path / "out.json")]) == 0
    assert "advice: list_search: cell 2:3 searches `ids`" in capsys.readouterr().out
    assert list(perfnb.load(tmp_path / "out.json").advice["rule"]) == ["list_search"]


def test_a_copy_and_an_object_column_get_advice_for_their_memory(kernel):
    kernel.ok("big = np.ones(10_000_000)")
    report = kernel.ok("%%perfcheck copying --max-time 2s\nn = 0\nother = big.copy()").report
    assert report.advice[["rule", "line"]].values.tolist() == [["large_copy", 3]]
    assert report.advice["bytes"][0] == pytest.approx(80e6, rel=0.2)
    for cell in ("%perfwatch on", "s = pd.Series(big[:3_000_000]).astype(object)", "%perfwatch off"):
        kernel.ok(cell)
    kernel.ok("%perfreport -o found --quiet")
    assert kernel.value("list(found.advice['rule'])") == ["object_column"]


def test_reading_the_source_repeats_none_of_its_warnings(kernel):
    kernel.ok(f"{SETUP}\ndef search():\n    {SEARCH}\n    return '\\d'")
    kernel.ok("import warnings\nwatch = warnings.catch_warnings(action='always')\nwatch.__enter__()")
    kernel.ok("%perfwatch on")
    printed = kernel.ok("search();").printed
    kernel.ok("%perfwatch off\nwatch.__exit__(None, None, None)")
    assert printed == ""
