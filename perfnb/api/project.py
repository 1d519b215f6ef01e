"""A project: the configuration and the golden traces that a check is judged by."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from perfnb.checks.plan import Plan
from perfnb.formats.config.finding import config_for
from perfnb.formats.files import read_text
from perfnb.formats.gate_request import gate_request
from perfnb.formats.golden import golden_in, golden_path, read_baseline, write_golden
from perfnb.judge.goldens.gating import golden_findings
from perfnb.judge.goldens.making import golden_of, refusal
from perfnb.judge.policy.budgets import with_config
from perfnb.model.check import Check, Finding
from perfnb.model.config import Baseline, Config
from perfnb.model.errors import FormatError, PerfnbError, UsageError
from perfnb.model.golden import Golden
from perfnb.model.metrics import collector_of
from perfnb.model.options import Options
from perfnb.model.selection import is_selected

if TYPE_CHECKING:
    from perfnb.revisions.kernel_server import KernelServer


@dataclass(frozen=True)
class Project:
    config: Config
    notebook: Path | None = None
    updating: bool = False
    """Whether the gate will rewrite the goldens afterwards, so that nothing is compared with the old ones."""
    gated: bool = False
    channel: str | None = None
    """In a kernel that the gate started, the file that takes each report to it."""
    server: KernelServer | None = None
    """In a kernel that is one side of a comparison, its link to the gate."""
    select: str | None = None
    """The gate's ``-k`` expression."""

    @classmethod
    def around(cls, folder: Path | None = None, config: Path | None = None) -> Project:
        """Find the project that a folder belongs to.

        Under the gate, the default is the gated notebook's project.
        """
        if folder is None and (request := gate_request()):
            notebook = Path(request.notebook)
            if request.paired:
                from perfnb.revisions.kernel_server import connected_server

                return cls(
                    cls.none().config,
                    notebook,
                    updating=True,
                    gated=True,
                    channel=request.evidence,
                    server=connected_server(),
                    select=request.select,
                )
            found = config_for(notebook.parent, Path(request.config) if request.config else None)
            return cls(
                found, notebook, request.update, gated=True, channel=request.evidence, select=request.select
            )
        try:
            return cls(config_for(folder or Path.cwd(), config))
        except FileNotFoundError:  # the working directory has been deleted
            return cls.none()

    @classmethod
    def none(cls) -> Project:
        """A project with no config and no golden traces: only the built-in rules and the user's own apply."""
        return cls(Config(os.path.abspath(os.sep), os.path.abspath(os.devnull)))

    def options_for(self, name: str, options: Options, *, named: bool) -> Options:
        if options.update_golden and not named:
            raise UsageError(
                "--update-golden needs a named check, because the golden trace's file is named after it"
            )
        if not self.selects(name):
            return structs.replace(options, budgets=(), expect=(), update_golden=False, flamegraph=False)
        return with_config(options, self.config, name)

    def selects(self, name: str) -> bool:
        return is_selected(name, self.select)

    def shape(self, plan: Plan) -> Plan:
        """Add the config's budgets, and the times past which a second measurement is wanted."""
        if not self.selects(plan.name):  # later cells may need what it leaves, but none of its figures
            options = self.options_for(plan.name, plan.options, named=plan.named)
            plain = structs.replace(options, once=True, repeat=False, trace=(), compare=(), no_compare=True)
            return replace(plan, options=plain)
        limits, threshold = {}, self.config.for_check(plan.name).time_threshold
        has_memory = False
        if plan.named and not (self.updating or plan.options.update_golden):
            with suppress(FormatError):  # `compare_with_golden` says what is wrong with it
                golden = self.golden_for(plan.name)
                for variant in plan.variants if golden else ():
                    stored = golden and golden.variant_for(variant.name, only=variant is plan.variants[-1])
                    has_memory |= bool(stored and "memory" in stored.metrics)
                    if stored and threshold is not None and "time" in stored.metrics:
                        limits[variant.name] = stored.metrics["time"] * (1 + threshold)
        options = self.options_for(plan.name, plan.options, named=plan.named)
        return replace(plan, options=options, time_limits=limits, has_stored_memory=has_memory)

    def store(self, check: Check) -> Path:
        """Write the check's golden trace, or raise the reason not to."""
        if reason := refusal(check):
            raise PerfnbError(f"the golden trace was not written, because {reason}")
        path, project = self.path_of(check.name), self._project_mark()
        measurement, old = check.measurement, None
        with suppress(FormatError):
            old = read_baseline(path, check.name)
        if path.suffix != ".json":
            raise PerfnbError(f"the golden trace was not written, because {path.name} is another tool's file")
        if old and not self._baseline(check.name) and not self._owns(old):
            raise PerfnbError(f"the golden trace was not written, because {path.name} is another project's")
        held = {
            collector_of(metric) for each in (old.variants.values() if old else ()) for metric in each.metrics
        }
        for collector in sorted(held & measurement.unmeasured.keys() & {"syscalls", "gpu", "memory"}):
            raise PerfnbError(
                f"the golden trace was not written, because it would lose its {collector} figures "
                f"({measurement.unmeasured[collector]}); delete {path.name} first if that is intended"
            )
        # A kernel does not always know its notebook, but the gate did.
        golden = golden_of(check, project, measurement.notebook or (old.notebook if old else None))
        if not any(variant.metrics for variant in golden.variants.values()):
            raise PerfnbError(
                "the golden trace was not written, because none of the figures that it stores was measured"
            )
        renacer = self.config.golden_format == "renacer-json-v1"
        write_golden(
            path, golden, check.measurement.trace_of(check.measurement.variants[-1]) if renacer else None
        )
        return path

    def path_of(self, name: str) -> Path:
        baseline = self._baseline(name)
        return Path(baseline.file) if baseline else golden_path(Path(self.config.golden_dir), name)

    def goldens(self) -> Iterator[tuple[Path, Golden]]:
        """The readable golden traces that perfnb wrote for this project."""
        listed = {Path(baseline.file) for baseline in self.config.baselines}
        for path in sorted(listed | set(Path(self.config.golden_dir).glob("*.json"))):
            with suppress(FormatError):
                golden = golden_in(read_text(path))
                if golden and self._owns(golden):
                    yield path, golden

    def compare_with_golden(self, check: Check) -> list[Finding]:
        """Compare the check with its golden trace, or under --update-golden store it as that."""
        # Under the gate, a flag left in a notebook must not bless every regression.
        if check.measurement.options.update_golden and not (self.gated and self.path_of(check.name).exists()):
            try:
                stored = f"stored in {self.relative(self.store(check))}"
                if self.gated:
                    return [Finding("golden", "warn", f"{stored}; commit it to gate later runs")]
                return [Finding("golden", "pass", stored)]
            except PerfnbError as error:
                return [Finding("golden", "unmeasured", str(error))]
        try:
            golden = self.golden_for(check.name)
        except FormatError as error:
            return [Finding("golden", "unmeasured", f"the baseline cannot be used: {error}")]
        if golden:
            config = self.config.for_check(check.name)
            return golden_findings(check, golden, config, self.deviation_for(check.name))
        beside = golden_path(
            (self.notebook or Path(self.config.golden_dir)).parent / "golden_traces", check.name
        )
        if self.notebook and beside != self.path_of(check.name) and beside.is_file():
            message = (
                f"{self.relative(beside)} is outside the project's golden folder; "
                f"move it to {self.relative(Path(self.config.golden_dir))}"
            )
            return [Finding("golden", "unmeasured", message)]
        if self.config.baselines or any(self.goldens()):
            message = (
                "the project has golden traces, and this check has none; record one with --update-golden "
                "(perfnb check or run: --update; pytest: --perfnb-update)"
            )
            return [Finding("golden", "unmeasured", message)]
        return []

    def golden_for(self, name: str) -> Golden | None:
        """Read a check's golden trace, if it has one. Raises ``FormatError`` if it cannot be read."""
        path = self.path_of(name)
        if self._baseline(name):
            return read_baseline(path, name)
        golden = read_baseline(path, name) if os.path.lexists(path) else None
        return golden if golden and self._owns(golden) else None

    def deviation_for(self, name: str) -> float | None:
        baseline = self._baseline(name)
        return baseline.deviation if baseline else None

    def _baseline(self, name: str) -> Baseline | None:
        return next((baseline for baseline in self.config.baselines if baseline.name == name), None)

    def _owns(self, golden: Golden) -> bool:
        """Whether a golden trace is this project's.

        Without a config, a nearby folder may be another project's.
        """
        return self.config.path is not None or golden.project == self._project_mark()

    def _project_mark(self) -> str:
        return Path(os.path.relpath(self.config.root, self.config.golden_dir)).as_posix()

    def relative(self, path: Path | None) -> str | None:
        if path is None:
            return None
        return Path(os.path.relpath(path.resolve(), Path(self.config.root).resolve())).as_posix()
