"""Run the README's example in JupyterLab, and save its card as docs/card.png. It needs Chromium."""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/browser"))

from lab_driver import command, running_lab  # noqa: E402


def main() -> None:
    cells = re.findall(r"^```python\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with tempfile.TemporaryDirectory() as home, running_lab(Path(home)) as lab, sync_playwright() as driver:
        lab.write("example.ipynb", *cells)
        browser = driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page(viewport={"width": 1100, "height": 2000}, device_scale_factor=1.5)
        lab.open(page, "example.ipynb")
        page.wait_for_timeout(8000)  # the page's start-up would disturb the timing
        command(page, "notebook:run-all-cells")
        card = page.locator(".jp-RenderedHTML .perfnb-card")
        expect(card).to_contain_text("PASS")
        card.screenshot(path=ROOT / "docs/card.png")


if __name__ == "__main__":
    main()
