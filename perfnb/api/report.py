"""The result of a check."""

from __future__ import annotations

import os
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfnb.formats.evidence import MIME_TYPE
from perfnb.formats.files import as_path
from perfnb.formats.notebook_copy import for_notebook, stored_bytes
from perfnb.model.check import Evidence, Status
from perfnb.model.errors import PerfCheckFailed, suggest
from perfnb.model.record import printable, printable_live
from perfnb.render.escaping import escape_controls
from perfnb.report import export
from perfnb.report.causes import by_cause
from perfnb.report.text import evidence_text, finding_text
from perfnb.tuning.abridging import with_fewer_trials

if TYPE_CHECKING:
    import pandas as pd
    from ipywidgets import Widget
    from matplotlib.figure import Figure

_OUTPUT_BYTES, _MIN_HTML_BYTES = 98_000, 30_000


class Report:
    """One check, all the checks of a gate run, or the profile of a notebook or a live kernel.

    Frames are in seconds, bytes and counts, with NaN where nothing was measured. Each access builds a
    new frame, so changing one never changes the evidence. In a report of several checks the frames
    start with a ``check`` column or index level, and ``report[name]`` picks one check.
    """

    def __init__(self, evidence: Evidence, chosen: dict[str, Any] | None = None) -> None:
        """``chosen`` holds a winner's values themselves, of which the records may keep only names."""
        self._evidence, self._chosen = evidence, chosen

    @cached_property
    def evidence(self) -> Evidence:
        """The frozen records behind the frames. Like a saved file, they hold no text from your data."""
        return printable(self._evidence)

    @cached_property
    def _live(self) -> Evidence:
        """For the card and the frames, which may show an exception's message or a string that differs."""
        return printable_live(self._evidence)

    @property
    def name(self) -> str:
        """The check's name, or the title of a report of several."""
        checks = self.evidence.checks
        return checks[0].name if len(checks) == 1 else self.evidence.title or ""

    @property
    def status(self) -> Status:
        """The worst finding: pass < warn < inconclusive < unmeasured < fail."""
        return self.evidence.status

    @property
    def checks(self) -> list[Report]:
        """A report for each check."""
        return [Report(Evidence((check,)), self._chosen) for check in self._evidence.checks]

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each variant and a column for each metric."""
        from perfnb.render.frames import metrics

        return metrics(self.evidence.checks)

    @property
    def samples(self) -> pd.DataFrame:
        """Every timed sample, in the order taken. ``seconds``, ``cpu`` and ``delay`` are per run."""
        from perfnb.render.frames import samples

        return samples(self.evidence.checks)

    @property
    def comparisons(self) -> pd.DataFrame:
        """Each later variant against the baseline. ``ratio`` is its time over the baseline's."""
        from perfnb.render.frames import comparisons

        return comparisons(self.evidence.checks)

    @property
    def lines(self) -> pd.DataFrame:
        """Time and memory by line, the slowest first. With too few samples the times are NaN."""
        from perfnb.render.frames import lines

        return lines(self.evidence)

    @property
    def syscalls(self) -> pd.DataFrame:
        """The system calls of a rerun, or of the only run, by variant, line and name."""
        from perfnb.render.frames import syscalls

        return syscalls(self.evidence.checks)

    @property
    def first_syscalls(self) -> pd.DataFrame:
        """The system calls of the first run."""
        from perfnb.render.frames import syscalls

        return syscalls(self.evidence.checks, first=True)

    @property
    def gpu(self) -> pd.DataFrame:
        """A row for each copy, kernel, memset or sync. No rows where the GPU was not measured."""
        from perfnb.render.frames import gpu

        return gpu(self.evidence.checks)

    @property
    def advice(self) -> pd.DataFrame:
        """A row for each costly line that has a usual fix."""
        from perfnb.render.frames import advice

        return advice(self.evidence)

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each budget, claim and warning."""
        from perfnb.render.frames import findings

        return findings(self._live.checks)

    @property
    def best(self) -> dict[str, Any] | None:
        """After tuning, the chosen parameters. ``None`` if nothing was tuned, or no winner was named.

        In a report that was loaded from a file, a value that JSON cannot hold is given by its name.
        """
        if self._chosen is not None:
            return dict(self._chosen)
        tuned = [check.measurement.tuning for check in self.evidence.checks if check.measurement.tuning]
        return dict(tuned[0].best) if len(tuned) == 1 and tuned[0].best is not None else None

    @property
    def trials(self) -> pd.DataFrame:
        """After tuning, a row for each configuration: its parameters, status, time, interval and reason."""
        from perfnb.tuning.frames import trials

        return trials(self._live.checks)

    @property
    def cases(self) -> pd.DataFrame:
        """After :func:`perfnb.bench`, a row for each case."""
        from perfnb.tables.frames import cases

        return cases(self._live.checks)

    @property
    def sweep(self) -> pd.DataFrame:
        """After :func:`perfnb.sweep`, a row for each size and variant."""
        from perfnb.tables.frames import sweep

        return sweep(self.evidence.checks)

    @property
    def crossovers(self) -> pd.DataFrame:
        """After :func:`perfnb.sweep`, the sizes at which one variant overtakes another."""
        from perfnb.tables.frames import crossovers

        return crossovers(self.evidence.checks)

    @property
    def runs(self) -> pd.DataFrame:
        """The run records of a paired comparison, as :func:`perfnb.assess_pairs` reads them."""
        from perfnb.revisions.frames import runs

        return runs(self.evidence.checks)

    @property
    def identity(self) -> dict[str, Any] | None:
        """After ``--against``, the manifest of what was compared. ``None`` for any other report."""
        found = [check.measurement.revisions for check in self.evidence.checks if check.measurement.revisions]
        return deepcopy(found[0].manifest) if len(found) == 1 else None

    @property
    def stacks(self) -> pd.DataFrame:
        """The sampled call stacks behind the flamegraphs."""
        from perfnb.render.flame.frames import stacks

        return stacks(self.evidence)

    @property
    def cells(self) -> pd.DataFrame:
        """In a profile, a row for each cell that ran, the slowest first."""
        from perfnb.profiling.frames import cells

        return cells(self.evidence.profile)

    @property
    def variables(self) -> pd.DataFrame:
        """In a profile, the largest variables at the end of the run."""
        from perfnb.profiling.frames import variables

        return variables(self.evidence.profile)

    def plot(self, kind: str | None = None, variant: str | None = None) -> Figure:
        """Draw a chart of one check, or a profile's timeline of memory.

        Args:
            kind: "paired", "distribution", "order", "syscalls", "gpu", "budgets", "tuning", "sweep"
                or "roofline". Without it, an overview.
            variant: The variant to draw, in a chart that shows only one.

        Returns:
            A matplotlib figure. It is not registered with pyplot, so ``plt.show()`` does not show it.

        Raises:
            UsageError: The report has several checks, no such variant, or no data for that kind.
        """
        from perfnb.report.charts import plot

        return plot(self.evidence, kind, variant)

    def widget(self) -> Widget:
        """Open the explorer: tabs that lead from the verdict down to each sample.

        Returns:
            An ipywidgets widget to display.
        """
        from perfnb.api.explorer import explorer_for

        return explorer_for(self.evidence)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the format that the name asks for, atomically.

        Args:
            path: ``.json`` is the evidence; ``.html``, ``.md`` and ``.xml`` (JUnit) are reports; ``.svg`` and
                ``.speedscope.json`` hold the flamegraphs.

        Returns:
            The path that was written.

        Raises:
            UsageError: The name gives no format, or there is no flamegraph to write.
            PerfnbError: The file cannot be written.
        """
        destination = as_path(path)
        export.save(self.evidence, destination)
        return destination

    def raise_for_status(self) -> None:
        """Turn a failed check into an exception.

        Raises:
            PerfCheckFailed: The status is ``fail``. The message lists the failures.
        """
        failures = [
            f"{check.name}: {finding_text(finding, several=len(check.figures) > 1)}"
            for check in self._live.checks
            for finding in by_cause(check, (each for each in check.findings if each.status == "fail"))
        ]
        if failures:
            raise PerfCheckFailed(escape_controls("\n".join(failures)), self)

    def __getitem__(self, name: str) -> Report:
        """Pick one check of several.

        Args:
            name: The check's name.

        Returns:
            A report of that check alone.

        Raises:
            KeyError: No check has that name, or more than one has.
        """
        names = [check.name for check in self.evidence.checks]
        places = [index for index, each in enumerate(names) if each == name]
        if not places:
            raise KeyError(f"no check is named {name!r}{suggest(str(name), names)}")
        if len(places) > 1:  # every notebook has a "cell 3"
            raise KeyError(
                f"{len(places)} checks are named {name!r}; pick one, as in report.checks[{places[0]}]"
            )
        return self.checks[places[0]]

    def __eq__(self, other: object) -> bool:
        return self.evidence == other.evidence if isinstance(other, Report) else NotImplemented

    def __repr__(self) -> str:
        return evidence_text(self._live)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, Any]:
        from perfnb.report.html import cards

        text, data = evidence_text(self._live, brief=True), for_notebook(with_fewer_trials(self.evidence))
        room = max(_MIN_HTML_BYTES, _OUTPUT_BYTES - stored_bytes(data) - stored_bytes(text.splitlines()))
        return {"text/plain": text, MIME_TYPE: data, "text/html": cards(self._live, room)}
