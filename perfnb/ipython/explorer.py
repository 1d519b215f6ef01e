"""Opening the explorer from a magic."""

from typing import Any

from perfnb.api.history import latest_runs
from perfnb.api.report import Report
from perfnb.model.check import Evidence
from perfnb.model.errors import UsageError, suggest
from perfnb.report.text import evidence_text

_NO_WIDGETS = "The explorer needs a notebook. Here, report.save('report.html') gives the same detail."
_CLOSED = "this explorer is closed; run %perfreport again to open it"
_MAX_FOLLOWING = 3  # a kernel cannot tell which are still on screen, and each is drawn anew after a check

_following: list[Any] = []


def show_explorer(shell: Any, report: Report) -> None:
    if hasattr(shell, "kernel"):
        _display(report.widget())
    else:
        print(_NO_WIDGETS)


def open_explorer(shell: Any, line: str) -> None:
    """Open the explorer, at the check that ``line`` names, if any."""
    checks = tuple(run.check for run in latest_runs())
    if not checks:
        raise UsageError(
            "no check has run in this kernel yet; start a cell with %%perfcheck, or use %perfwatch on"
        )
    names = [check.name for check in checks]
    name = line.strip() if line.strip() in names else line.partition("#")[0].strip().strip("'\"")
    if name and name not in names:
        hint = suggest(name, names) or f"; the latest are {', '.join(names[-10:])}"
        raise UsageError(f"no check named {name!r} has run{hint}")
    if not hasattr(shell, "kernel"):
        print(evidence_text(Evidence(tuple(check for check in checks if name in ("", check.name)))))
        return
    from perfnb.api.explorer import LiveExplorer

    explorer = LiveExplorer(names.index(name) if name else len(names) - 1)
    if not _following:
        shell.events.register("post_run_cell", _catch_up)
    _following.append(explorer)
    if len(_following) > _MAX_FOLLOWING:
        _following.pop(0).widget.retire(_CLOSED)
    _display(explorer.widget)


def close_explorers(shell: Any) -> None:
    if _following:
        shell.events.unregister("post_run_cell", _catch_up)
    while _following:
        _following.pop().widget.retire(_CLOSED)


def _catch_up(_result: object) -> None:
    for explorer in _following:
        explorer.catch_up()


def _display(widget: object) -> None:
    from IPython.display import display

    display(widget)
