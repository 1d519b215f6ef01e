"""One gate run: notebooks and traces in, one body of evidence out."""

import re
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from perfnb.api.project import Project
from perfnb.api.reporting import make_report
from perfnb.formats.gate_request import GateRequest
from perfnb.gate.inputs import files_in, is_hidden, read_input
from perfnb.judge.goldens.gating import regression
from perfnb.judge.verdict import judge
from perfnb.kernels.kernel import KernelSettings
from perfnb.kernels.notebooks import Notebook, is_runnable, run_notebook
from perfnb.kernels.signals import terminable
from perfnb.model.check import Check, Evidence, Finding
from perfnb.model.errors import PerfnbError, UsageError, suggest
from perfnb.model.measurement import Measurement, external_measurement
from perfnb.model.selection import is_selected
from perfnb.revisions.comparisons import Baseline, Comparisons
from perfnb.revisions.options import CompareOptions, NoBaseline


@dataclass
class GateRun:
    config: Path | None = None
    update: bool = False
    kernel: KernelSettings = field(default_factory=KernelSettings)
    on_check: Callable[[Check], None] = lambda check: None
    say: Callable[[str], None] = lambda text: None
    comparison: CompareOptions = field(default_factory=CompareOptions)

    def __post_init__(self) -> None:
        self.projects: dict[str, Project] = {}
        """Each project that was met, by its root."""
        self._checks: dict[str, Check] = {}
        self._listed_as: dict[tuple[str | None, str], str] = {}
        """Each check's unique name in the evidence, keyed by its notebook and its own name."""
        self._problems: list[str] = []
        self._fresh: list[tuple[Project, Check]] = []
        self._stale: list[Path] = []
        self._ran: set[str] = set()
        """The names of the checks that notebooks made."""

    def run(self, paths: Sequence[Path]) -> Evidence:
        self._comparisons = Comparisons(self.comparison, self.kernel, self.say)
        with terminable(), closing(self._comparisons):
            return self._run(paths)

    def _run(self, paths: Sequence[Path]) -> Evidence:
        files = list({file.resolve(): file for path in paths for file in files_in(path)}.values())
        # Read every input first, so that a bad file is reported before any notebook runs.
        inputs = [(file, read_input(file), self.project_at(file.resolve().parent)) for file in files]
        baselines = {
            file: self._baseline_of(file, project) for file, content, project in inputs if is_runnable(file)
        }
        self._check_comparison_options(baselines)
        finished: dict[Path, str] = {}  # the source of each notebook that ran to its end
        for file, content, project in inputs:
            if isinstance(content, Evidence):
                if self.config or self.update:
                    raise UsageError(
                        f"{file} was already judged when it was saved, so --config and --update do not apply"
                    )
                if project.config.path:
                    self.say(f"note: {file} was already judged when it was saved; the config is not applied.")
                self._problems += content.problems
                for check in (each for each in content.checks if self._selects(each.name)):
                    self._add(check)
            elif isinstance(content, Measurement):
                if not self._selects(content.name):
                    continue
                is_own_golden = project.path_of(content.name).resolve() == file.resolve()
                self.add_measurement(project, structs.replace(content, named=not is_own_golden))
            elif self._run_notebook(file, content, project, baselines[file]):
                finished[file.resolve()] = "\n".join(cell.source for cell in content.cells)
        folders = [path.resolve() for path in paths if path.is_dir()]
        self._find_vanished(finished, folders)
        for check in self._comparisons.vanished(folders) if self.kernel.select is None else ():
            self._add(check)
        self._check_compared(is_asked=any(baselines.values()))
        return self.finish(", ".join(path.resolve().name for path in paths))

    def project_at(self, folder: Path) -> Project:
        project = replace(Project.around(folder, self.config), updating=self.update, gated=True)
        if project.config.root not in self.projects:
            for note in project.config.notes:
                self.say(f"note: {note}")
        return self.projects.setdefault(project.config.root, project)

    def add_measurement(
        self, project: Project, measurement: Measurement, extra: tuple[Finding, ...] = ()
    ) -> None:
        options = project.options_for(measurement.name, measurement.options, named=measurement.named)
        (check,) = make_report(project, structs.replace(measurement, options=options), extra).evidence.checks
        self._add(check, project)

    def finish(self, title: str) -> Evidence:
        if not self._checks and not self._problems and self.kernel.select is not None:
            self._problems.append(f"No check's name matches -k {self.kernel.select!r}, which is not a pass.")
        if not self._checks and not self._problems:
            self._problems.append(
                "No check ran, which is not a pass. Put %%perfcheck on a cell; "
                "perfnb profile NOTEBOOK finds the slow ones."
            )
        for project in self.projects.values():
            config = project.config
            used = {key for name in self._checks for key in config.threshold_keys_for(name)}
            unused = [("budget", name) for name in sorted(config.budgets.keys() - self._checks.keys())]
            unused += (("threshold", name) for name in config.thresholds if name not in used)
            for what, name in unused if self.kernel.select is None else ():
                self.say(
                    f"note: the config has a {what} for {name!r}, and no such check "
                    f"ran{suggest(name, self._checks) or '.'}"
                )
        if self.update:
            self._update_goldens()
        return Evidence(tuple(self._checks.values()), title, tuple(self._problems))

    def _selects(self, name: str) -> bool:
        return is_selected(name, self.kernel.select)

    def _baseline_of(self, file: Path, project: Project) -> Baseline | Finding | None:
        """The baseline to compare a notebook with, or a finding that says why the config's cannot be used."""
        asked = self.comparison
        configured = project.config.profiling.compare_with_baseline and not (asked.never or self.update)
        if not (asked.is_explicit or configured):
            return None
        try:
            return self._comparisons.baseline_of(file.resolve(), project.config)
        except NoBaseline as error:
            if asked.is_explicit or asked.claims:
                raise
            return Finding("against", "unmeasured", f"compare_with_baseline could not compare: {error}")

    def _check_comparison_options(self, baselines: dict[Path, Baseline | Finding | None]) -> None:
        asked = self.comparison
        if asked.is_explicit and not baselines:
            raise UsageError("a comparison needs a notebook or script to run again, and none was given")
        if (asked.build or asked.pairs or asked.claims) and not any(baselines.values()):
            raise UsageError("--build, --pairs and --expect need --against or --against-python")

    def _check_compared(self, *, is_asked: bool) -> None:
        names, checks = self._ran, self._checks.values()
        if self._problems:
            return
        is_answered = any(each.measurement.revisions or each.status == "unmeasured" for each in checks)
        if is_asked and checks and not is_answered:
            self._problems.append(
                "No check could be compared, which is not a pass. Put %%perfcheck on a cell."
            )
        for name in sorted({name for name, _ in self.comparison.claims if name} - names):
            self._problems.append(
                f"--expect names {name!r}, and no such check ran{suggest(name, names) or '.'}"
            )

    def _run_notebook(
        self, file: Path, notebook: Notebook, project: Project, baseline: Baseline | Finding | None
    ) -> bool:
        self.say(f"Running {file}")
        settings, own = self.kernel, []
        if isinstance(baseline, Finding):
            self.say(f"note: {baseline.message}")
        elif baseline:
            self._comparisons.announce(baseline)
            try:
                settings = self._comparisons.prepare(baseline, file.resolve())
            except PerfnbError as error:
                self._problems.append(f"{file.name}: {error.for_record}")
                if baseline.build:  # the notebook cannot run without it
                    return False
                baseline = None

        def add(check: Check) -> None:
            own.append(check)
            self._ran.add(check.name)
            if isinstance(baseline, Finding):
                check = structs.replace(check, findings=(*check.findings, baseline))
            self._add(check, project)

        request = GateRequest(
            str(file.resolve()), str(self.config.resolve()) if self.config else None, self.update
        )
        problem = run_notebook(notebook, request, settings, add)
        self._problems += [f"{file.name}: {problem}"] if problem else []
        if isinstance(baseline, Baseline) and problem is None:
            try:
                for check in self._comparisons.compare(
                    baseline, file.resolve(), notebook, project.config, own
                ):
                    self._add(check)
            except PerfnbError as error:
                self._problems.append(f"{file.name} was not fully compared: {error.for_record}")
        return problem is None

    def _add(self, check: Check, project: Project | None = None) -> None:
        if project and check.measurement.named:
            self._fresh.append((project, check))
        name, copies = check.name, 1
        while name in self._checks:
            copies += 1
            name = f"{check.name} ({copies})"
        notebook, own = check.measurement.notebook, check.measurement.compares
        self._listed_as.setdefault((notebook, check.name), name)
        compares = own and self._listed_as.get((notebook, own), own)
        measurement = structs.replace(check.measurement, name=name, compares=compares)
        self._checks[name] = structs.replace(check, measurement=measurement)
        self.on_check(self._checks[name])

    def _find_vanished(self, finished: dict[Path, str], folders: list[Path]) -> None:
        """Report golden traces whose check no longer runs, which would otherwise silently guard nothing."""
        for folder in folders:  # a project whose last notebook has gone is known by its goldens only
            for goldens in folder.rglob("golden_traces") if self.config is None else ():
                if not any(map(is_hidden, goldens.relative_to(folder).parts)):
                    self.project_at(goldens.parent)
        ran = {project.path_of(check.name) for project, check in self._fresh}
        for project in self.projects.values():
            for path, golden in project.goldens():
                notebook = golden.notebook and (Path(project.config.root) / golden.notebook).resolve()
                if not notebook or path in ran or not self._selects(golden.name):
                    continue
                deleted = not notebook.exists() and any(notebook.is_relative_to(folder) for folder in folders)
                name = re.escape(golden.name)
                still_there = re.search(
                    rf"perfcheck\b.*\b{name}\b|\bname\s*=\s*['\"]{name}['\"]", finished.get(notebook, "")
                )
                if (notebook in finished or deleted) and self.update and not still_there:
                    self._stale.append(path)
                elif notebook in finished or deleted:
                    message = (
                        f"{golden.notebook} no longer runs this check; restore the check, or remove "
                        f"{path.name} with perfnb check --update"
                    )
                    finding = regression(Finding("golden", "fail", message), project.config)
                    check = judge(
                        structs.replace(
                            external_measurement(golden.name, "the check did not run"),
                            notebook=golden.notebook,
                        )
                    )
                    self._add(structs.replace(check, findings=(finding,)))

    def _update_goldens(self) -> None:
        paths = [project.path_of(check.name) for project, check in self._fresh]
        for name in {
            check.name for (_, check), path in zip(self._fresh, paths, strict=True) if paths.count(path) > 1
        }:
            self._problems.append(
                f"Several checks are named {name!r}, and would share one golden trace; rename them."
            )
        if self._problems:
            self.say("No golden trace was written, because the run did not finish cleanly.")
            return
        if not self._fresh:
            self._problems.append("No check has a name, so there is no golden trace to write.")
            return
        for project, check in self._fresh:
            try:
                self.say(f"Wrote {project.store(check)}")
            except PerfnbError as error:
                if check.status == "fail":  # which the exit status already says
                    self.say(f"{check.name}: {error}")
                else:
                    self._problems.append(f"{check.name}: {error}.")
        # A check that failed or raised may be the old one under a new name.
        unsure = self._problems or any(check.status == "fail" for check in self._checks.values())
        for path in () if unsure else self._stale:
            path.unlink(missing_ok=True)
            self.say(f"Removed {path}, whose check is gone")
