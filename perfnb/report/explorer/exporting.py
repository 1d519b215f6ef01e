"""The explorer's export control."""

import os
import re
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from perfnb.model.check import Check
from perfnb.model.errors import PerfnbError
from perfnb.report.explorer.services import Services
from perfnb.report.explorer.tab import framed, labelled, row
from perfnb.report.export import FORMATS
from perfnb.report.templating import part


class Exporter:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._check: Check | None = None
        self._suggested = ""
        self._replaceable: Path | None = None
        self.file = labelled(widgets.Text, "file", "260px")
        self.everything = labelled(widgets.Checkbox, "all checks", indent=False)
        self.button = widgets.Button(description="Export", layout={"width": "auto"})
        # A button of its own, or a double click on Export would answer the question unseen.
        self.confirm = widgets.Button(description="Replace", layout={"width": "auto", "display": "none"})
        self.outcome = widgets.HTML()
        self.button.on_click(lambda _: self._export(None))
        self.confirm.on_click(lambda _: self._export(self._replaceable))
        self.file.observe(self._forget, "value")
        self.box: Any = row(self.file, self.everything, self.button, self.outcome, self.confirm)

    def offer_all(self, is_offered: bool) -> None:
        self.everything.layout.display = None if is_offered else "none"

    def show(self, check: Check) -> None:
        self._check = check
        self._forget()
        if self.file.value == self._suggested:  # the user has typed no name of their own
            stem = re.sub(r"[^\w-]+", "-", check.name).strip("-")[:50]
            self.file.value = self._suggested = f"{stem or 'report'}{FORMATS[0].suffix}"

    def _forget(self, _change: object = None) -> None:
        self._replaceable, self.confirm.layout.display, self.outcome.value = None, "none", ""

    def _export(self, confirmed: Path | None) -> None:
        self._forget()
        try:
            path = Path(self.file.value.strip()).expanduser().absolute()
            target = Path(os.path.realpath(path))  # the file that would be written
            if target.is_file() and target != confirmed:
                self._replaceable, self.confirm.layout.display = target, None
                outcome = f"{path.name} exists already."
            else:
                self._services.export(None if self.everything.value else self._check, path)
                outcome = f"Saved {path}"
        except (PerfnbError, OSError, ValueError, RuntimeError) as error:
            outcome = f"Not saved: {error}."
        self.outcome.value = framed(part("lines", [outcome]))
