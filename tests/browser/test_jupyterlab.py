"""The card and the explorer in a real JupyterLab."""

import json
import shutil

import pytest
from lab_driver import command, running_lab
from playwright.sync_api import expect

import perfnb

NAME = "<b>x$y$"
CELL = f"""
%%perfcheck '{NAME}' --budget syscalls.read<=10 --flamegraph --widget
# variant: raw
with open("data.bin", "rb", buffering=0) as file:
    size = sum(1 for _ in iter(lambda: file.read(1), b""))
# variant: buffered
with open("data.bin", "rb") as file:
    size = len(file.read())
"""
VERDICT = "faster than raw"
WAIT = {"timeout": 120_000}


@pytest.fixture
def lab(tmp_path, tracing):
    with running_lab(tmp_path) as lab:
        yield lab


def test_run_explore_export_and_reopen(lab, browser):
    (lab.folder / "data.bin").write_bytes(bytes(3000))
    lab.write("work.ipynb", "%load_ext perfnb", CELL)
    page = browser.new_page(viewport={"width": 1200, "height": 1800})
    lab.open(page, "work.ipynb")
    command(page, "notebook:run-all-cells")
    expect(page.locator(".jp-RenderedHTML .perfnb-card")).to_contain_text(VERDICT, **WAIT)

    explorer = page.locator(".perfnb-explorer")
    body = explorer.locator(".widget-tab-contents > :visible")

    def shows(text):
        expect(body).to_contain_text(text, **WAIT)

    def click(title):
        explorer.get_by_role("tab", name=title).click()

    shows(NAME)
    for title, text in [
        ("Source", "size = len(file.read())"),
        ("Timing", "Paired differences"),
        ("GPU", "The GPU was not measured"),
        ("Flamegraph", "buffered"),
        ("History", "Run it again"),
        ("Budgets", "syscalls.read <= 10"),
    ]:
        click(title)
        shows(text)
    body.get_by_label("try a budget").fill("syscalls.openat<1")
    shows("against a budget of < 1")
    click("Golden")
    body.get_by_role("button", name="Accept as the golden trace").click()
    shows("no count has grown")
    assert len(list((lab.folder / "golden_traces").glob("*.json"))) == 1
    click("Syscalls")
    explorer.get_by_label("variant").select_option(label="raw")
    body.get_by_label("filter").fill("read")
    shows("3,001 of ")

    explorer.get_by_label("file", exact=True).fill("shared.html")
    explorer.get_by_role("button", name="Export").click()
    expect(explorer).to_contain_text("Saved", **WAIT)
    assert perfnb.load(lab.folder / "shared.html").name == NAME

    command(page, "docmanager:save")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    page.close()
    saved = json.loads((lab.folder / "work.ipynb").read_text())
    assert "widgets" not in saved["metadata"]
    # As a colleague would get it: changed since it was signed, and so not trusted.
    saved["metadata"]["sent"] = True
    shutil.rmtree(lab.folder / "golden_traces")
    (lab.folder / "sent.ipynb").write_text(json.dumps(saved))
    for name in ("work.ipynb", "sent.ipynb"):
        page = browser.new_page(viewport={"width": 1200, "height": 1800})
        lab.open(page, name, kernel=False)
        card = page.locator(".perfnb-card:visible")
        expect(card).to_contain_text(VERDICT, **WAIT)
        expect(card).to_contain_text(NAME)
        assert (
            card.get_by_text("PASS", exact=True).evaluate("e => getComputedStyle(e).color")
            == "rgb(255, 255, 255)"
        )
        assert lab.kernels(page) == []
        page.close()


def test_an_open_explorer_follows_a_later_run(lab, browser):
    check = "%%perfcheck load\nsize = {}"
    lab.write("work.ipynb", "%load_ext perfnb", check.format("1 + 1"), "%perfreport", check.format("2 + 2"))
    page = browser.new_page(viewport={"width": 1200, "height": 1800})
    lab.open(page, "work.ipynb")
    command(page, "notebook:run-all-cells")
    explorer = page.locator(".perfnb-explorer")
    expect(page.locator(".jp-RenderedHTML .perfnb-card")).to_have_count(2, **WAIT)
    explorer.get_by_role("tab", name="Source").click()
    expect(explorer.locator(".widget-tab-contents > :visible")).to_contain_text("size = 2 + 2", **WAIT)
