"""Process pairs of one notebook, until each of its named checks is settled."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from perfnb.judge.verdict import judge
from perfnb.kernels.kernel import Cell, KernelSettings
from perfnb.model.check import Check, Finding, Status
from perfnb.model.errors import PerfnbError
from perfnb.model.measurement import external_measurement
from perfnb.model.options import Options
from perfnb.model.reasons import Kind, Reason
from perfnb.revisions.kernel_client import KernelClient, Key, by_key
from perfnb.revisions.kernel_pair import (
    CheckRequest,
    KernelPair,
    Match,
    PairedCheck,
    match_variants,
    run_pair,
)
from perfnb.revisions.options import CompareOptions
from perfnb.revisions.provenance import LoadedFiles, verify_built, verify_loaded
from perfnb.revisions.variant_comparison import Both, Context, VariantComparison


@dataclass
class _Target:
    """One named check of the working tree."""

    own: Check
    options: Options
    once: bool = False
    comparisons: dict[Match, VariantComparison] = field(default_factory=dict)
    remarks: list[Check] = field(default_factory=list)
    is_closed: bool = False

    @property
    def is_open(self) -> bool:
        return not self.is_closed and not (
            self.comparisons and all(each.verdict for each in self.comparisons.values())
        )

    @property
    def request(self) -> CheckRequest:
        settled = {match for match, each in self.comparisons.items() if each.verdict}
        return CheckRequest(self.options, self.once, not self.own.measurement.ran_once, settled)

    @property
    def has_different_results(self) -> bool:
        return any(
            not each.verdict and each.agreement.outputs.state == "different"
            for each in self.comparisons.values()
        )


@dataclass
class NotebookComparison:
    notebook: Path
    cells: tuple[Sequence[Cell], Sequence[Cell]]
    is_new_notebook: bool
    """The notebook is new, so the baseline runs today's, which its code may not be able to."""
    context: Context
    asked: CompareOptions
    kernel: KernelSettings
    say: Callable[[str], None]
    _is_reordered: bool = False

    def run(self, own: Sequence[Check]) -> Iterator[Check]:
        """``own`` are the checks of the usual run. What is settled is given before an error is raised."""
        known, self._baseline = by_key(own), self.context.workspace.baseline.name
        self._place = Path(os.path.relpath(self.notebook, self.context.config.root)).as_posix()
        targets = {key: self._target(check) for key, check in known.items()}
        removed: list[Key] | None = None
        trouble, number, seed = None, 0, 0
        try:
            while removed is None or any(target.is_open for target in targets.values()):
                number += 1
                # Under another hash seed, a wrong list(set(...)) would pass for one that varies by itself.
                if not any(each.has_different_results for each in targets.values()):
                    seed = random.Random().randrange(1, 2**32)
                requests = {key: each.request for key, each in targets.items() if each.is_open}
                pair = self._run_pair(number, requests, seed)
                if removed is None:
                    removed = [key for key in by_key(pair.clients[0].kernel.checks) if key not in known]
                self._add_pair(pair, {key: each for key, each in targets.items() if each.is_open})
        except PerfnbError as error:
            trouble = error
        for target in targets.values():
            yield from (
                comparison.verdict for comparison in target.comparisons.values() if comparison.verdict
            )
            yield from target.remarks
        for name, _ in removed or ():
            yield self._uncompared(
                name, f"removed: {self._baseline} has this check, and the working tree does not"
            )
        if trouble:
            raise trouble

    def _target(self, check: Check) -> _Target:
        measurement = check.measurement
        options = replace(
            measurement.options,
            budgets=(),
            expect=self.asked.claims_for(check.name),
            flamegraph=False,
        )
        target = _Target(check, replace(options, update_golden=False))
        if measurement.sweep:
            self._close(
                target,
                "not compared: a sweep chooses its own sizes; check one size in a cell of its own",
            )
        return target

    def _run_pair(self, number: int, requests: dict[Key, CheckRequest], seed: int) -> KernelPair:
        workspace, usual = self.context.workspace, self.kernel
        workspace.reset()
        settings = usual._replace(progress=lambda text: usual.progress(f"process pair {number}: {text}"))
        before = workspace.listing() if number == 1 else None
        pair = run_pair(workspace, self.notebook, self.cells, requests, settings, seed)
        for name in workspace.written_through_links()[:1]:
            raise PerfnbError(
                f"{name} changed during the comparison, which was stopped. It is too large to copy, so the "
                "sides use your own file; tag the cell that writes it perfnb-skip"
            )
        if before and (changed := sorted({name for name, _ in before.items() ^ workspace.listing().items()})):
            self.say(
                f"note: {', '.join(changed[:3])} changed in your own tree meanwhile. If the notebook writes "
                "it by an absolute path, every run does; use a relative path, or tag the cell perfnb-skip."
            )
        return pair

    def _add_pair(self, pair: KernelPair, targets: dict[Key, _Target]) -> None:
        old, new = pair.clients
        used = self._used(old), self._used(new)
        assert old.loaded is not None
        verify_built(old.loaded, used[1], self.context.workspace)
        before, after = (by_key(client.kernel.checks) for client in pair.clients)
        if old.kernel.problem and not targets and not self.is_new_notebook:
            self.say(f"note: removed checks may be missing from the list: {self._stopped(old)}")
        lost, moved_on = None, False
        for key, target in targets.items():
            is_new = (
                key not in before
                and not target.comparisons
                and (self.is_new_notebook or not old.kernel.problem)
            )
            if is_new:
                cause = f" ({self._stopped(old)})" if old.kernel.problem else ""
                self._close(
                    target,
                    f"new: {self._baseline} has no such check, so there is nothing to compare with{cause}",
                )
            elif key not in before or key not in after:
                client = new if key in before else old
                lost = lost or self._stopped(client, f"{key[0]} did not run this time")
            elif key in pair.paired_checks:
                self._add_paired(
                    target, pair.paired_checks[key], (before[key].measurement, after[key].measurement), used
                )
            elif key not in old.arrivals or key not in new.arrivals:
                self._count_only(target, (before[key].measurement, after[key].measurement), used)
            else:
                if not self._is_reordered:
                    self.say(
                        f"note: the checks are in another order in {self._baseline}, which takes more runs."
                    )
                self._is_reordered = True
                continue
            moved_on = True
        if lost or (targets and not moved_on):
            raise PerfnbError(lost or "the two sides never reached the same check")

    def _add_paired(
        self, target: _Target, paired: PairedCheck, measured: Both, used: tuple[LoadedFiles, LoadedFiles]
    ) -> None:
        if not target.comparisons:
            self._open(target, paired.matches, measured, used)
            for name in paired.unmatched[1]:
                message = f"new: {self._baseline} has no such variant"
                target.remarks.append(self._uncompared(f"{target.own.name} [{name}]", message, target))
            for name in paired.unmatched[0]:
                message = f"removed: {self._baseline} has this variant, and the working tree does not"
                target.remarks.append(self._uncompared(f"{target.own.name} [{name}]", message))
            target.is_closed = not paired.matches
        if list(target.comparisons) != paired.matches:
            raise PerfnbError(
                f"the variants of {target.own.name} change from one run of the notebook to the next"
            )
        for match, comparison in target.comparisons.items():
            if comparison.verdict:
                continue
            comparison.agreement.add(paired.results)
            comparison.notes |= dict.fromkeys(paired.notes)
            if target.once:
                comparison.add_only_runs(measured, paired.first_run_losses, used)
            elif paired.samples is None:
                # This pair's only runs were traced, so their times are not used.
                comparison.start_again(measured)
            else:
                comparison.add(paired.samples[match], measured, used)
        target.once = paired.samples is None
        for file in set(paired.results) - {
            comparison.agreement.reference for comparison in target.comparisons.values()
        }:
            with suppress(OSError):
                os.unlink(file)

    def _count_only(self, target: _Target, measured: Both, used: tuple[LoadedFiles, LoadedFiles]) -> None:
        old, new = ([variant.name for variant in each.variants] for each in measured)
        self._open(target, match_variants(old, new), measured, used)
        for comparison in target.comparisons.values():
            comparison.untimed = "a recording or a table of cases cannot be interleaved; use a check for that"
            comparison.agreement.refuse(Reason(Kind.HAS_NO_RESULTS))
            comparison.verdict = comparison.judged()
        target.is_closed = True

    def _open(
        self, target: _Target, matches: list[Match], measured: Both, used: tuple[LoadedFiles, LoadedFiles]
    ) -> None:
        for match in matches:
            title = target.own.name + f" [{match[1]}]" * (len(matches) > 1)
            target.comparisons[match] = VariantComparison(
                title, self._place, match, target.options, self.context, measured, used
            )

    def _used(self, client: KernelClient) -> LoadedFiles:
        if client.loaded is None:
            raise PerfnbError(self._stopped(client, "the kernel did not say what it had imported"))
        return verify_loaded(client.loaded, client.side, self.context.workspace)

    def _stopped(self, client: KernelClient, otherwise: str = "") -> str:
        problem, workspace = client.kernel.problem or otherwise, self.context.workspace
        problem = problem.replace(f"{client.side.folder}{os.sep}", "")
        unbuilt = (
            "ImportError" in problem or "ModuleNotFound" in problem or ".so" in problem
        ) and not workspace.command
        hint = " If the repository has code to compile, give --build." * (
            unbuilt and not client.side.is_working_tree
        )
        return f"in {client.side.name}, {problem}{hint}"

    def _close(self, target: _Target, message: str) -> None:
        target.is_closed = True
        target.remarks.append(self._uncompared(target.own.name, message, target))

    def _uncompared(self, name: str, message: str, target: _Target | None = None) -> Check:
        """A check with nothing to compare is listed like the others, so that every report shows it."""
        status: Status = "unmeasured" if target and target.options.expect else "warn"
        return uncompared(f"{name} vs {self._baseline}", self._place, Finding("against", status, message))


def uncompared(name: str, notebook: str | None, finding: Finding) -> Check:
    measurement = replace(
        external_measurement(name, "there was nothing to compare"), notebook=notebook, named=False
    )
    return replace(judge(measurement), findings=(finding,))
