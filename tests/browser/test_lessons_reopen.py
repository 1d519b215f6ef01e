"""A lesson that is run and saved in JupyterLab opens again without its kernel's widgets."""

import shutil
from pathlib import Path

import nbformat
from lab_driver import command, running_lab
from playwright.sync_api import expect

LESSON = Path(__file__).parents[2] / "notebooks/quickstart.ipynb"
WAIT = {"timeout": 120_000}


def test_the_quickstart_reopens_without_a_broken_widget(tmp_path, browser, tracing):
    with running_lab(tmp_path) as lab:
        saved = Path(shutil.copy(LESSON, lab.folder))
        page = browser.new_page()
        lab.open(page, saved.name)
        command(page, "notebook:run-all-cells")
        command(page, "docmanager:save")
        page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
        page.close()
        cells = [cell for cell in nbformat.read(saved, as_version=4).cells if cell.cell_type == "code"]
        assert saved.read_bytes() != LESSON.read_bytes() and all(cell.execution_count for cell in cells)
        assert "jupyter.widget" not in saved.read_text()

        page = browser.new_page()
        lab.open(page, saved.name)
        expect(page.locator(".perfnb-card").first).to_be_visible(**WAIT)
        expect(page.get_by_text("Error displaying widget")).to_have_count(0)
