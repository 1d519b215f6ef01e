"""The report is inside the notebook, and is an ordinary output."""

import re
import subprocess
import sys

import nbformat


def test_a_moved_notebook_converts_to_html_that_shows_the_verdict(tmp_path, browser):
    cells = [
        "%load_ext perfnb",
        "%%perfcheck total\nsum(range(10**6))",
        "%%perfcheck order\nsorted(range(10**5));",
    ]
    (first := tmp_path / "first").mkdir()
    nbformat.write(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), first / "a.ipynb"
    )
    convert = [sys.executable, "-m", "nbconvert"]
    subprocess.run(
        [*convert, "--execute", "--inplace", "a.ipynb"], cwd=first, check=True, capture_output=True
    )
    assert [path.name for path in first.iterdir()] == ["a.ipynb"]
    moved = (first / "a.ipynb").rename(tmp_path / "moved.ipynb")
    for cell in nbformat.read(moved, as_version=4).cells[1:]:
        (card,) = [output.data for output in cell.outputs if output.output_type == "display_data"]
        assert "takes" in card["text/plain"]
        assert not re.search(
            r"<(script|iframe|link)|\b(src|href)=|url\(|https?:|localhost", card["text/html"]
        )

    subprocess.run([*convert, "--to", "html", "--template", "basic", moved], check=True, capture_output=True)
    page = browser.new_page(java_script_enabled=False, offline=True)
    page.set_content(moved.with_suffix(".html").read_text())
    assert page.get_by_text("total takes").is_visible()
    assert page.get_by_text("order takes").is_visible()
