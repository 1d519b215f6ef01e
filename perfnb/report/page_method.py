"""The HTML report's closing sections, which state the method and each machine once."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfnb.model.check import Check, Evidence
from perfnb.model.machine import Machine
from perfnb.model.units import counted, format_bytes
from perfnb.profiling.panel import PROFILE_METHOD
from perfnb.render.devices import device_text
from perfnb.report import thresholds
from perfnb.report.card import RERUN_IN_KERNEL
from perfnb.report.page_section import Section

_SAMPLED = (
    "Where code was rerun, its time is the median of the untraced runs. "
    "An interval holds the true median with 99% confidence."
)
_PAIRED = (
    "Variants are timed in turns, so that a change in the machine's speed affects each alike. "
    "A verdict is given only when the whole interval supports it."
)
_BY_LINE = (
    "Time by line is sampled. A line's time includes the libraries that it calls, "
    "but not the project's own functions, whose lines are listed separately."
)
_MAX_NAMES = 8


class Statement(NamedTuple):
    checks: str
    """The checks that it is true of. Empty if that is all of them."""
    sentences: list[str]
    is_shared: bool


class MachineFacts(NamedTuple):
    checks: str
    facts: dict[str, str]


def overview(evidence: Evidence) -> Iterator[str]:
    """The paragraphs that hold for the whole report."""
    checks = evidence.checks
    if evidence.profile:
        yield PROFILE_METHOD
    if sampled := [check for check in checks if check.measurement.samples.runs]:
        yield _SAMPLED + f" {_PAIRED}" * any(check.comparisons for check in sampled)
    if any(variant.lines for check in checks for variant in check.measurement.variants):
        yield _BY_LINE
    if any(check.assessments for check in checks):
        yield thresholds.EXPLANATION


def statements(sections: Sequence[Section]) -> list[Statement]:
    """Each sentence once, under the checks that it is true of. The most widely true come first."""
    holders: defaultdict[str, list[int]] = defaultdict(list)
    for index, (check, card, *_) in enumerate(sections):
        place = [RERUN_IN_KERNEL] * (check.measurement.reruns_in == "kernel")
        sentences = (*place, *card.method, *thresholds.threshold_lines(check), *card.unmeasured)
        for sentence in dict.fromkeys(sentences):
            holders[sentence].append(index)
    grouped: defaultdict[tuple[int, ...], list[str]] = defaultdict(list)
    for sentence, indices in holders.items():
        grouped[tuple(indices)].append(sentence)
    checks = [section.check for section in sections]
    return [
        Statement(_named(indices, checks), grouped[indices], len(indices) > 1 or len(checks) == 1)
        for indices in sorted(grouped, key=lambda indices: (-len(indices), indices))
    ]


def machines(evidence: Evidence) -> list[MachineFacts]:
    """Describe each machine once, with all the libraries and devices that its checks saw."""
    checks = evidence.checks
    found: defaultdict[tuple[tuple[str, str], ...], list[int]] = defaultdict(list)
    for index, check in enumerate(checks):
        found[_identity(check.measurement.machine)].append(index)
    profiled = evidence.profile.machine if evidence.profile else None
    if profiled:
        found.setdefault(_identity(profiled), [])
    described = []
    for identity, indices in found.items():
        own = [profiled] * (_identity(profiled) == identity) + [
            checks[i].measurement.machine for i in indices
        ]
        libraries = (f"{name} {version}" for each in own if each for name, version in each.libraries.items())
        facts = dict(identity) | {"libraries": ", ".join(sorted(set(libraries)))}
        facts |= _instruments([checks[index] for index in indices])
        if facts := {name: text for name, text in facts.items() if text}:
            described.append(MachineFacts(_named(indices, checks), facts))
    return described


def _identity(machine: Machine | None) -> tuple[tuple[str, str], ...]:
    if machine is None:
        return ()
    return (
        ("processor", f"{machine.cpu}, {counted(machine.cores, 'logical core')}"),
        ("memory", format_bytes(machine.memory_bytes)),
        ("system", f"{machine.system} {machine.release} {machine.architecture}"),
        ("interpreter", machine.interpreter),
        ("environment", ", ".join(f"{name}={value}" for name, value in machine.environment.items())),
    )


def _instruments(checks: Sequence[Check]) -> dict[str, str]:
    variants = [(check.measurement, variant) for check in checks for variant in check.measurement.variants]
    gpus = [variant.gpu for _, variant in variants if variant.gpu]
    traces = [trace for measurement, variant in variants if (trace := measurement.trace_of(variant))]
    collectors = (*(trace.backend for trace in traces), *(gpu.collector for gpu in gpus))
    return {
        "GPU": "; ".join(dict.fromkeys(device_text(device) for gpu in gpus for device in gpu.devices)),
        "collectors": ", ".join(dict.fromkeys(collectors)),
    }


def _named(indices: Sequence[int], checks: Sequence[Check]) -> str:
    if len(indices) == len(checks):
        return ""
    rest = len(indices) - _MAX_NAMES
    return ", ".join(checks[index].name for index in indices[:_MAX_NAMES]) + f" and {rest:,} more" * (
        rest > 0
    )
