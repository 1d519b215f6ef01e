"""Running ``%perfwatch`` and ``%perfreport`` in one shell."""

from typing import Any

from perfnb.model.check import Evidence
from perfnb.profiling.session import SESSION


def switch(shell: Any, line: str) -> None:
    word = line.partition("#")[0].strip()
    if word == "on":
        SESSION.watch(shell)
    elif word == "off":
        SESSION.stop()
    else:
        from perfnb.ipython.lifecycle import UsageError

        raise UsageError("write %perfwatch on, or %perfwatch off")


def report(shell: Any, line: str) -> None:
    from perfnb.api.history import latest_runs
    from perfnb.api.progress import LiveLine
    from perfnb.api.report import Report
    from perfnb.ipython.explorer import open_explorer
    from perfnb.ipython.flags import parse_report_flags
    from perfnb.ipython.lifecycle import UsageError, deliver_report, with_plain_errors
    from perfnb.ipython.location import project_of
    from perfnb.judge.verdict import with_advice

    has_flags, has_name = line.lstrip().startswith("-"), line.strip()[:1] not in ("", "-", "#")
    flags = with_plain_errors(shell, lambda: parse_report_flags(line if has_flags else "", shell.var_expand))
    checks, profile = tuple(run.check for run in latest_runs()), None if has_name else SESSION.profile()
    if has_flags and not (checks or profile):
        raise UsageError(
            "nothing was saved, because no check has run in this kernel and no cell has been watched; "
            "start a cell with %%perfcheck, or use %perfwatch on"
        )
    if profile:
        project = with_plain_errors(shell, lambda: project_of(shell))
        profile = with_advice(profile, project.config, project.notebook.name if project.notebook else "")
        LiveLine(shell, "", quiet=flags.quiet).finish(Report(Evidence((), "this kernel", profile=profile)))
    if has_flags:  # a failed check has raised already, in its own cell
        whole = Report(Evidence(checks, "this kernel", profile=profile))
        deliver_report(shell, flags._replace(warn=True), whole, None)
    elif checks or not profile:
        open_explorer(shell, line)
