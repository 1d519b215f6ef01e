"""The explorer's export control."""

import re
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from perfnb.model.check import Check
from perfnb.model.errors import PerfnbError
from perfnb.render.explorer.services import Services
from perfnb.render.explorer.tab import framed, labelled, row
from perfnb.render.templating import part


class Exporter:
    def __init__(self, services: Services, *, several: bool) -> None:
        self._services = services
        self._check: Check | None = None
        self._suggested = ""
        self._replaceable: Path | None = None
        self.file = labelled(widgets.Text, "file", "260px")
        self.everything = labelled(widgets.Checkbox, "all checks", indent=False)
        self.button = widgets.Button(description="Export", layout={"width": "auto"})
        self.outcome = widgets.HTML()
        self.button.on_click(self._export)
        self.file.observe(self._forget, "value")
        self.box: Any = row(self.file, *[self.everything] * several, self.button, self.outcome)

    def show(self, check: Check) -> None:
        self._check = check
        if self.file.value == self._suggested:  # the user has typed no name of their own
            stem = re.sub(r"[^\w-]+", "-", check.name).strip("-")[:50]
            self.file.value = self._suggested = f"{stem or 'report'}.html"

    def _forget(self, _change: object = None) -> None:
        self._replaceable, self.button.description, self.outcome.value = None, "Export", ""

    def _export(self, _button: object) -> None:
        confirmed = self._replaceable
        self._forget()
        try:
            path = Path(self.file.value.strip()).expanduser().absolute()
            if path.is_file() and path != confirmed:
                self._replaceable, self.button.description = path, "Replace"
                outcome = f"{path.name} exists already."
            else:
                self._services.export(None if self.everything.value else self._check, path)
                outcome = f"Saved {path}"
        except (PerfnbError, OSError, ValueError, RuntimeError) as error:
            outcome = f"Not saved: {error}."
        self.outcome.value = framed(part("lines", [outcome]))
