"""What the process pairs have shown of one variant of one check, as a measurement of two sides."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from perfnb.model.check import Check
from perfnb.model.config import Config
from perfnb.model.lines import LineProfile
from perfnb.model.measurement import Measurement, Variant, timestamp
from perfnb.model.options import Options
from perfnb.model.revisions import ProcessPair, Revisions
from perfnb.model.runs import paired_ratio, rounds_by_pair
from perfnb.model.samples import Sample, Samples
from perfnb.revisions.agreement import Agreement
from perfnb.revisions.kernel_pair import Match
from perfnb.revisions.manifest import Identities
from perfnb.revisions.options import USUAL_PAIRS
from perfnb.revisions.provenance import LoadedFiles
from perfnb.revisions.slowdowns import find_slowdowns
from perfnb.revisions.verdict import is_settled, judge_revisions, needs_more_pairs
from perfnb.revisions.workspace import Workspace
from perfnb.stats.processes import ProcessRatio

DEFAULT_THRESHOLD = 0.10

Both = tuple[Measurement, Measurement]


class Context(NamedTuple):
    """What all the comparisons of one notebook share."""

    workspace: Workspace
    config: Config
    looks: tuple[int, ...]
    own_benchmarks: bool = False
    """Whether the baseline runs its own notebook and benchmark files, and not the working tree's."""

    def threshold_for(self, name: str) -> float:
        threshold = self.config.for_check(name).time_threshold
        return DEFAULT_THRESHOLD if threshold is None else threshold

    def name_of(self, title: str) -> str:
        return f"{title} vs {self.workspace.baseline.name}" + "'s benchmark" * self.own_benchmarks


class _Pair(NamedTuple):
    samples: Sequence[Sample]
    peaks: list[int | None]
    used: tuple[LoadedFiles, LoadedFiles]


@dataclass
class VariantComparison:
    title: str
    notebook: str | None
    match: Match
    options: Options
    context: Context
    traced: Both
    """The runs that the counts come from."""
    used: tuple[LoadedFiles, LoadedFiles]

    def __post_init__(self) -> None:
        self.agreement = Agreement(self.match, self.options)
        self.notes: dict[str, None] = {}
        self.untimed: str | None = None
        """Why no pair can time it, if none can."""
        self.verdict: Check | None = None
        self.profiles: list[tuple[LineProfile, LineProfile]] = []
        """The sides' time by line, from the pairs in which it was too slow."""
        self._pairs: list[_Pair] = []

    def start_again(self, traced: Both) -> None:
        """Restart with one timed run for each kernel, because a side cannot rerun."""
        self.traced, self._pairs = traced, []
        old, new = (variant.lines for variant in self._variants(traced))
        self.profiles = [(old, new)] if old and new and all(each.ran_once for each in traced) else []

    def add(self, samples: Sequence[Sample], measured: Both, used: tuple[LoadedFiles, LoadedFiles]) -> None:
        memories = (variant.memory for variant in self._variants(measured))
        peaks = [memory.bytes if memory and not memory.lower_bound else None for memory in memories]
        self._pairs.append(_Pair(samples, peaks, used))
        if len(self._pairs) in self.context.looks:
            check = self.judged()
            is_last = len(self._pairs) >= USUAL_PAIRS and not needs_more_pairs(check)
            if is_settled(check) or is_last or len(self._pairs) == self.context.looks[-1]:
                self.verdict = check

    def add_only_runs(
        self, measured: Both, losses: Sequence[float | None], used: tuple[LoadedFiles, LoadedFiles]
    ) -> None:
        samples = []
        for side, (variant, lost) in enumerate(zip(self._variants(measured), losses, strict=True)):
            assert variant.first is not None
            wall, cpu = max(1, round(variant.first.seconds * 1e9)), round(variant.first.cpu_seconds * 1e9)
            samples.append(Sample(side, 0, 1, wall, cpu, None if lost is None else round(wall * lost)))
        self.add(samples, measured, used)

    def judged(self) -> Check:
        workspace, config, looks, own_benchmarks = self.context
        name = self.traced[1].name
        identities = Identities(workspace, [pair.used for pair in self._pairs] or [self.used])
        samples: list[Sample] = []
        pairs = []
        for pair in self._pairs:
            first = len(samples) // 2
            samples += (sample._replace(round=first + sample.round) for sample in pair.samples)
            processes = map(identities.process, (0, 1), pair.used, pair.peaks)
            pairs.append(ProcessPair(len(pair.samples) // 2, *processes))
        once = self._reasons_to_run_once()
        workload = f"{self.title}, in {self.notebook}" if self.notebook else self.title
        revisions = Revisions(
            identities.manifest(workload, self.traced, once=bool(once)),
            tuple(pairs),
            looks,
            self.context.threshold_for(name),
            identities.modules(),
            own_benchmarks,
        )
        missing = {key: cause for each in self.traced for key, cause in each.unmeasured.items()}
        measurement = Measurement(
            name=self.context.name_of(self.title),
            created=timestamp(),
            machine=self.traced[1].machine,
            options=self.options,
            setup=self.traced[1].setup,
            variants=self._sides(bool(once)),
            samples=Samples.of(samples),
            ran_once=once,
            unmeasured={key: missing[key] for key in ("syscalls", "memory", "gpu") if key in missing}
            | ({"time": self.untimed} if self.untimed else {}),
            notes=(*self.notes, *self._remarks(revisions)),
            named=False,
            notebook=self.notebook,
            revisions=revisions,
        )
        return judge_revisions(self._with_slowdowns(measurement, revisions), config.for_check(name))

    def _with_slowdowns(self, measurement: Measurement, revisions: Revisions) -> Measurement:
        ratio = ProcessRatio(list(map(paired_ratio, rounds_by_pair(measurement))), 1).ratio
        if ratio is None or ratio <= 1 + revisions.time_threshold:
            return measurement
        seconds = statistics.median(sample.seconds for sample in measurement.samples.of_variant(0))
        functions, lines = find_slowdowns(self.profiles, (seconds, seconds * ratio))
        return replace(
            measurement, revisions=replace(revisions, slower_functions=functions, slower_lines=lines)
        )

    def _reasons_to_run_once(self) -> tuple[str, ...]:
        old, new = (
            tuple(reason.replace(f"{side.folder}/", "") for reason in measured.ran_once)
            for side, measured in zip(self.context.workspace.sides, self.traced, strict=True)
        )
        if old and new:
            return new
        return tuple(f"in {self.context.workspace.sides[not old].name}, {reason}" for reason in old or new)

    def _variants(self, measured: Both) -> list[Variant]:
        return [
            next(variant for variant in measurement.variants if variant.name == name)
            for measurement, name in zip(measured, self.match, strict=True)
        ]

    def _sides(self, once: bool) -> tuple[Variant, ...]:
        sides = []
        for index, (side, variant) in enumerate(
            zip(self.context.workspace.sides, self._variants(self.traced), strict=True)
        ):
            if once and not self.traced[index].ran_once:  # a warm run's figures are not like an only run's
                variant = replace(variant, syscalls=None, memory=None, gpu=None)
            if once and self._pairs and (first := variant.first):
                # The only run that is shown has its counts from a traced kernel, and its time from another.
                sample, trace = self._pairs[0].samples[index], first.syscalls
                trace = trace and replace(trace, overhead_seconds=0.0)
                first = replace(first, seconds=sample.seconds, cpu_seconds=sample.cpu_seconds, syscalls=trace)
                variant = replace(variant, first=first)
            outputs = self.agreement.outputs if index else None
            sides.append(replace(variant, name=side.name, outputs=outputs, profile=None))
        return tuple(sides)

    def _remarks(self, revisions: Revisions) -> list[str]:
        workspace = self.context.workspace
        remarks: list[str] = []
        if revisions.is_runtime:
            return remarks
        edited = [name for name in revisions.modules["baseline"] if name in workspace.edited_benchmarks]
        if edited and not revisions.own_benchmarks:
            remarks.append(
                f"Both sides ran the working tree's {', '.join(edited[:3])}, as part of the benchmark."
            )
        old, new = (revisions.manifest[side.arm] for side in workspace.sides)
        if old["source_tree_sha256"] == new["source_tree_sha256"]:
            at = f"{workspace.baseline.name} ({workspace.baseline.revision[:10]})"
            remarks.append(f"The working tree has no change from {at}.")
        elif not any(revisions.modules.values()):
            remarks.append("Neither side imported anything from the repository.")
        elif old["binary_sha256"] == new["binary_sha256"]:
            remarks.append("None of the repository's modules that the notebook imported has changed.")
        if shared := [name for name in revisions.modules["baseline"] if workspace.is_shared(name)]:
            remarks.append(
                f"Git ignores {', '.join(shared[:3])}, so {workspace.baseline.name} used the working tree's "
                "copy."
            )
        return remarks
