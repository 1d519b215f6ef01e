"""Sampled stacks in speedscope's file format."""

import json
from collections.abc import Iterator
from typing import Any

from perfnb.model.check import Evidence
from perfnb.model.stacks import Frame, Profile
from perfnb.model.version import __version__
from perfnb.render.flame.boxes import frame_words
from perfnb.render.flame.profile import seconds_per_run

_WAITING = Frame("remark", "(waiting)")


def to_speedscope(evidence: Evidence) -> str:
    """Write a speedscope profile for each variant, in seconds per run. Waiting appears as a leaf frame."""
    frames: dict[Frame, int] = {}
    profiles = []
    for name, profile, seconds in _sampled(evidence):
        own = profile.own_samples
        each = seconds / own if own else 1
        weighed = [
            ([frames.setdefault(frame, len(frames)) for frame in stack], count * each)
            for path, running, waiting in profile.stacks()
            for stack, count in ((path, running), ((*path, _WAITING), waiting))
            if count
        ]
        profiles.append(
            {
                "type": "sampled",
                "name": name,
                "unit": "seconds" if own else "none",
                "startValue": 0,
                "endValue": sum(weight for _, weight in weighed),
                "samples": [stack for stack, _ in weighed],
                "weights": [weight for _, weight in weighed],
            }
        )
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": f"perfnb {__version__}",
        "name": ", ".join(check.name for check in evidence.checks) or evidence.title,
        "activeProfileIndex": 0,
        "shared": {"frames": list(map(_frame, frames))},
        "profiles": profiles,
    }
    return json.dumps(document, ensure_ascii=False) + "\n"


def _sampled(evidence: Evidence) -> Iterator[tuple[str, Profile, float]]:
    """Each set of stacks, with its name and the time of one run."""
    if whole := evidence.profile and evidence.profile.stacks:
        yield evidence.title or "", whole, whole.seconds
    for check in evidence.checks:
        for variant in check.measurement.variants:
            if (profile := variant.profile) and profile.samples:
                name = variant.name if variant.name == check.name else f"{check.name}: {variant.name}"
                yield name, profile, seconds_per_run(check, variant, profile)


def _frame(frame: Frame) -> dict[str, Any]:
    fields = {"name": "  ".join(frame_words(frame)).strip(), "file": frame.file, "line": frame.line}
    return {key: value for key, value in fields.items() if value}
