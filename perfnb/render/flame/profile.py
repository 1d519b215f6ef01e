"""One variant's flamegraph."""

from __future__ import annotations

from dataclasses import dataclass, field

from perfnb.model.check import Check, Evidence
from perfnb.model.measurement import Variant
from perfnb.model.stacks import Frame, Profile
from perfnb.model.units import counted, format_number, format_seconds
from perfnb.render.flame import boxes
from perfnb.render.flame.boxes import Box, Flame, frame_words, one_line, percent

_FEW_SAMPLES = 100


@dataclass
class _Node:
    running: int = 0
    waiting: int = 0
    children: dict[Frame, _Node] = field(default_factory=dict)

    @property
    def samples(self) -> int:
        return self.running + self.waiting


def seconds_per_run(check: Check, variant: Variant, profile: Profile) -> float:
    """The timed figure, since sampling may have slowed the runs that it saw.

    A traced time holds the tracer's cost, which the sampled run did not pay.
    """
    timed = check.figures[variant.name].get("time")
    undisturbed = profile.runs and profile.seconds and not (profile.native or profile.gap)
    if timed is None or (timed.basis == "traced" and undisturbed):
        return profile.seconds / max(1, profile.runs)
    return timed.value


def sampling_text(check: Check, variant: Variant, profile: Profile) -> str:
    """How many samples there are, and what taking them cost."""
    runs = "one run" if profile.runs == 1 else counted(profile.runs, "run")
    workers = profile.samples - profile.own_samples
    text = f"{counted(profile.samples, 'sample')} of {runs}"
    text += f", {workers:,} of them in worker threads. " if workers else ". "
    cpu = f"py-spy used {profile.sampler_cores:.0%} of a core"
    timed = check.figures[variant.name].get("time")
    if timed and timed.basis == "samples" and timed.value > 0 and profile.runs:
        ratio = format_number(profile.seconds / profile.runs / timed.value)
        text += f"Overhead: {cpu}, and a sampled run took {ratio}× the timed median."
    else:
        text += f"Overhead: {cpu}; there is no timed rerun to compare with."
    if profile.own_samples < _FEW_SAMPLES:
        text += " With so few samples, the shares are rough."
    if profile.gap:
        text += f" They cover only the start: {profile.gap}."
    return one_line(text)


def sampling_lines(check: Check) -> list[str]:
    """For outputs that hold no picture: a sentence for each variant that was sampled."""
    return [
        f"Flamegraph of {one_line(variant.name)}: {sampling_text(check, variant, variant.profile)}"
        for variant in check.measurement.variants
        if variant.profile
    ]


def profile_flame(check: Check, variant: Variant, profile: Profile) -> Flame:
    seconds, remark = seconds_per_run(check, variant, profile), sampling_text(check, variant, profile)
    return _flame(variant.name, profile, seconds, remark)


def notebook_flame(evidence: Evidence) -> Flame | None:
    """The flamegraph of a profiled notebook, if it has one."""
    if not (profile := evidence.profile and evidence.profile.stacks) or not profile.samples:
        return None
    remark = f"{counted(profile.samples, 'sample')}. py-spy used {profile.sampler_cores:.0%} of a core."
    return _flame(evidence.title or "", profile, profile.seconds, remark)


def _flame(name: str, profile: Profile, seconds: float, remark: str) -> Flame:
    top = _Node()
    for path, running, waiting in profile.stacks():
        nodes = [top]
        for frame in path[: boxes.MAX_ROWS]:
            nodes.append(nodes[-1].children.setdefault(frame, _Node()))
        for node in nodes:
            node.running += running
            node.waiting += waiting
    own = profile.own_samples
    whole = own or top.samples  # threads work side by side, so theirs may pass 100%

    def detail(node: _Node) -> str:
        each = f", about {format_seconds(seconds * node.samples / own)} a run" if own else ""
        return f"{counted(node.samples, 'sample')}{each}: {node.running:,} running, {node.waiting:,} waiting"

    def below(parent: _Node) -> list[Box]:
        return [
            Box(
                *frame_words(frame),
                percent(node.samples / whole),
                f"{percent(node.samples / whole)} of the time; {detail(node)}",
                node.samples,
                boxes.NEUTRAL
                if frame.kind == "thread"
                else boxes.RUNNING.get(frame.kind, boxes.RUNNING["library"]),
                0.0 if frame.kind == "thread" else node.waiting / node.samples,
                boxes.WAITING.get(frame.kind, boxes.WAITING_ELSEWHERE),
                below(node),
            )
            for frame, node in sorted(parent.children.items(), key=lambda item: _order(*item))
        ]

    waited = sum(node.waiting for frame, node in top.children.items() if frame.kind != "thread" or not own)
    states = f"{percent(1 - waited / whole)} running, {percent(waited / whole)} waiting"
    root = Box(
        one_line(name),
        f"{format_seconds(seconds)} a run; {states}",
        "",
        detail(top),
        top.samples,
        boxes.NEUTRAL,
    )
    root.children = below(top)
    kinds = {frame.kind for frame in profile.frames}
    legend = [(boxes.RUNNING["user"], "running: your code")]
    legend += [(boxes.RUNNING["library"], "libraries")] * ("library" in kinds)
    legend += [(boxes.RUNNING["native"], "native code")] * ("native" in kinds)
    legend.append((boxes.WAITING["user"], "waiting"))
    if profile.folded:
        remark += f" {counted(profile.folded, 'small frame')} went into their callers."
    return Flame(name, f"Where {one_line(name)} spends its time", root, tuple(legend), remark)


def _order(frame: Frame, node: _Node) -> tuple[object, ...]:
    """The checked lines as written, then the widest first, with worker threads last."""
    line = frame.line if frame.kind == "checked" else None
    return frame.kind == "thread", line is None, line or 0, -node.samples, frame.function
