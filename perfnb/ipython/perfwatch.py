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
    if has_name or (profile := SESSION.profile()) is None:
        if has_flags:
            raise UsageError("no cell has been watched in this kernel yet; start with %perfwatch on")
        open_explorer(shell, line)
        return
    project = with_plain_errors(shell, lambda: project_of(shell))
    profile = with_advice(profile, project.config, project.notebook.name if project.notebook else "")
    ranking = Report(Evidence((), "this kernel", profile=profile))
    LiveLine(shell, "", quiet=flags.quiet).finish(ranking)
    deliver_report(shell, flags, ranking, None)
    if latest_runs() and not has_flags:
        open_explorer(shell, "")
