"""Opening the explorer from a magic."""

from typing import Any

from perfnb.api.report import Report


def show_explorer(shell: Any, report: Report) -> None:
    raise NotImplementedError


def open_explorer(shell: Any, line: str) -> None:
    raise NotImplementedError
