"""A line of progress in a notebook or a terminal, which then becomes the card, or nothing."""

from __future__ import annotations

import html
import shutil
import sys
import uuid
from typing import TYPE_CHECKING, Any

from perfnb.api.report import Report
from perfnb.render.escaping import escape_controls

if TYPE_CHECKING:
    from perfnb.tuning.job import Progress

_BAR_CHARACTERS = 20


class LiveLine:
    """A progress line.

    It is one ordinary output, replaced in place, so it needs no widget and is never saved.
    """

    def __init__(self, shell: Any, name: str, *, quiet: bool) -> None:
        self._shell, self._name, self._quiet = shell, name, quiet
        self._in_kernel = hasattr(shell, "kernel")
        self._display_id: str | None = None
        self._line_shown = False

    def show(self, line: str, markup: str) -> None:
        if self._quiet:
            return
        line, markup = escape_controls(line), escape_controls(markup)
        if self._in_kernel:
            styled = f'<div class="tex2jax_ignore mathjax_ignore" style="opacity:.7">{markup}</div>'
            self._publish({"text/plain": line, "text/html": styled}, live=True)
        elif sys.stderr.isatty():
            self._line_shown = True
            width = shutil.get_terminal_size().columns - 1
            print(f"\r\x1b[K{line[:width]}", end="", file=sys.stderr, flush=True)

    def finish(self, report: Report | None) -> None:
        """Replace the progress line with the card, or with nothing if there is no report."""
        if self._line_shown:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        if report is None:
            if self._display_id:
                self._publish({"text/plain": ""})
        elif not self._quiet:
            self._publish(report._repr_mimebundle_())

    def _publish(self, bundle: dict[str, Any], *, live: bool = False) -> None:
        update = self._display_id is not None
        if live and not update:
            self._display_id = uuid.uuid4().hex
        transient = {"display_id": self._display_id} if self._display_id else None
        self._shell.display_pub.publish(bundle, {}, transient=transient, update=update)


class ProgressBar(LiveLine):
    def update(self, progress: Progress) -> None:
        text, done, total, _, share = progress
        filled = int(_BAR_CHARACTERS * share)
        words = f"perftune {self._name}: {done:,}/{total:,} checked; {text}…"
        self.show(
            f"[{'#' * filled:-<{_BAR_CHARACTERS}}] {words}",
            f'<progress value="{share:.3f}"></progress> {html.escape(words)}',
        )
