"""Remembering a check's cold timings, since running the cell again would find its caches warm."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from perfnb.checks.reruns import Reruns
from perfnb.checks.warm_caches import is_far
from perfnb.equivalence.results import Results
from perfnb.model.measurement import WarmCache
from perfnb.sandbox.bytecode import mentions
from perfnb.sandbox.caches import with_callees
from perfnb.sandbox.workload import Workload
from perfnb.state.layout import ATOMS

_MAX_REMEMBERED, _MAX_NAMED = 1000, 3

_cold: dict[int, WarmCache] = {}
"""By a variant's fingerprint: its time before it had filled a cache or changed its inputs."""


def recall_caches(setup: Workload | None, results: Results, reruns: Reruns) -> None:
    """Add to ``reruns.caches`` the variants that are quick only because of their own earlier check."""
    for index, run in enumerate(results.runs):
        samples = [each.seconds for each in reruns.samples if each.variant == index]
        if not (samples and run.workload.scopes) or results.lost:
            continue
        key, seconds = _fingerprint([*filter(None, [setup]), run.workload]), statistics.median(samples)
        changed = [] if run.copy else [root.label for root in results.changed_inputs(run)]
        if index in reruns.caches or changed:
            _cold[key] = reruns.caches.get(index) or WarmCache(seconds, tuple(changed[:_MAX_NAMED]))
        elif (earlier := _cold.get(key)) and is_far(earlier.cold_seconds, seconds):
            reruns.caches[index] = replace(earlier, from_earlier_check=True)
    for key in list(_cold)[:-_MAX_REMEMBERED]:
        del _cold[key]


def _fingerprint(workloads: Sequence[Workload]) -> int:
    """A key that is equal for the same code reading the same objects and calling the same functions."""
    used = [mentions(code) for each in workloads for code in each.codes]
    read = {name for each in used for name in each.loads}.difference(*(each.stores for each in used))
    values = [scope[name] for scope in workloads[-1].scopes for name in sorted(read) if name in scope]
    inputs = [hash(value) if type(value) in ATOMS else id(value) for value in values]
    functions = [function.__code__ for value in values for function in with_callees(value, set())]
    sources = [each.source and each.source.text.split() for each in workloads]
    return hash((repr(sources), *inputs, *functions))
