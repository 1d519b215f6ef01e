"""One process pair: the notebook in two kernels, which meet at each check."""

from __future__ import annotations

import os
import random
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from perfnb.kernels.kernel import Cell, KernelSettings
from perfnb.model.lines import LineProfile
from perfnb.model.options import Options
from perfnb.model.runs import paired_ratio
from perfnb.model.samples import Sample, Samples
from perfnb.render.reasons import explain
from perfnb.revisions import protocol
from perfnb.revisions.interleaving import Abandoned, interleave
from perfnb.revisions.kernel_client import KernelClient, Key
from perfnb.revisions.workspace import Workspace
from perfnb.timing.lock import timing_turn

Match = tuple[str, str]
"""A variant's name on the baseline and on the candidate."""


class CheckRequest(NamedTuple):
    """What the gate wants of a check in this pair."""

    options: Options
    once: bool
    reran: bool
    settled: Collection[Match]
    partner: Key
    """The baseline's matching check."""
    limit: float
    """If the ratio of the times is above this, the lines are sampled too."""


@dataclass
class PairedCheck:
    matches: list[Match]
    unmatched: tuple[list[str], list[str]]
    results: tuple[str, str]
    """The files that hold the two sides' results."""
    first_run_losses: tuple[float | None, float | None]
    samples: dict[Match, list[Sample]] | None = None
    """The timed samples, or ``None`` if a side could not rerun."""
    lines: dict[Match, tuple[LineProfile, LineProfile]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class KernelPair(NamedTuple):
    clients: tuple[KernelClient, KernelClient]
    paired_checks: dict[Key, PairedCheck]


def run_pair(
    workspace: Workspace,
    notebook: Path,
    cells: Sequence[Sequence[Cell]],
    requests: Mapping[Key, CheckRequest],
    usual: KernelSettings,
    hash_seed: int,
) -> KernelPair:
    """Run one process pair to its end. ``cells`` holds each side's cells."""
    generator = random.Random()
    # The same seed within a pair, so that the order of a set is no difference.
    given = os.environ.get("PYTHONHASHSEED", "")
    hashing = {"PYTHONHASHSEED": given if given.isdigit() else str(hash_seed)}
    settings = (side.settings(usual, notebook) for side in workspace.sides)
    old, new = clients = tuple(
        KernelClient(side, notebook, each._replace(environment={**(each.environment or {}), **hashing}))
        for side, each in zip(workspace.sides, settings, strict=True)
    )
    paired_checks: dict[Key, PairedCheck] = {}
    with ExitStack() as stack:
        for index in generator.sample((0, 1), 2):
            stack.enter_context(closing(clients[index])).start(cells[index])
        for client in clients:
            client.wait_until_ready()
        # A check that the candidate has passed already must wait for a later pair.
        keys = {request.partner: key for key, request in requests.items()}
        while partner := old.seek({each for each, key in keys.items() if key not in new.arrivals}):
            key = keys[partner]
            if new.seek({key}) and (
                paired := _compare_check((old, new), requests[key], workspace, usual.progress)
            ):
                paired_checks[key] = paired
        new.seek(())
    return KernelPair((old, new), paired_checks)


def match_variants(old: Sequence[str], new: Sequence[str]) -> list[Match]:
    """Match the sides' variants by name.

    The last is the code that the notebook keeps, so it may be renamed.
    """
    matches = [(name, name) for name in new if name in old]
    return matches + [(old[-1], new[-1])] * (old[-1] not in new and new[-1] not in old)


def _compare_check(
    clients: tuple[KernelClient, KernelClient],
    request: CheckRequest,
    workspace: Workspace,
    progress: Callable[[str], None],
) -> PairedCheck | None:
    """Run and time the check at which both kernels wait. They wait again after it."""
    turns = random.Random().sample((0, 1), 2)
    with ExitStack() as stack:
        waiting = "waiting for another perfnb process to finish timing"
        note = stack.enter_context(timing_turn(lambda: progress(waiting))) if request.once else None
        for side in turns:
            clients[side].tell(protocol.Run(request.once, request.reran))
    old, new = (client.said for client in clients)
    paired = None
    if isinstance(old, protocol.Ran) and isinstance(new, protocol.Ran):
        matches = match_variants(list(old.changed), list(new.changed))
        alone = [
            [name for name in ran.changed if name not in {m[side] for m in matches}]
            for side, ran in enumerate((old, new))
        ]
        folder = tempfile.mkdtemp(dir=workspace.candidate.home.parent)
        files = os.path.join(folder, "baseline"), os.path.join(folder, "candidate")
        paired = PairedCheck(matches, (alone[0], alone[1]), files, (old.lost_share, new.lost_share))
        changed = sorted({name for ran in (old, new) for names in ran.changed.values() for name in names})
        for side in turns:
            collect = protocol.Collect(
                changed, files[side], request.options.compare, request.options.no_compare
            )
            clients[side].tell(collect)
        if all(isinstance(client.said, protocol.Ready) for client in clients):
            with suppress(Abandoned), timing_turn(lambda: progress(waiting)) as note:
                paired.samples = {
                    match: interleave(clients, match, request.options)
                    for match in matches
                    if match not in request.settled
                }
            for match, samples in (paired.samples or {}).items():
                if paired_ratio(Samples.of(samples).pairs(1)) > request.limit:
                    paired.lines |= _lines(clients, match)
        paired.notes += [explain(note)] if note else []
    for client in clients:
        client.finish_check()
    return paired


def _lines(clients: Sequence[KernelClient], match: Match) -> dict[Match, tuple[LineProfile, LineProfile]]:
    if not all(isinstance(client.said, protocol.Timed | protocol.Lines) for client in clients):
        return {}
    answers = (client.tell(protocol.SampleLines(name)) for client, name in zip(clients, match, strict=True))
    old, new = (each.profile if isinstance(each, protocol.Lines) else None for each in answers)
    return {match: (old, new)} if old and new else {}
