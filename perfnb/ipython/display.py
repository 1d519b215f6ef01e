"""Showing a check in a notebook or a terminal: a progress line, which then becomes the card."""

import html

from perfnb.api.progress import LiveLine


class CheckDisplay(LiveLine):
    def progress(self, text: str) -> None:
        line = f"perfcheck {self._name}: {text}…"
        self.show(line, html.escape(line))
