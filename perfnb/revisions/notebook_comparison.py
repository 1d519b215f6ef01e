"""Process pairs of one notebook, until each of its checks is settled."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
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
from perfnb.revisions.benchmark_code import match_checks
from perfnb.revisions.generated_data import DataWatch, find_generated, without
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
    """One check of the working tree."""

    own: Check
    options: Options
    limit: float
    partner: Key | None
    """The baseline's matching check. ``None`` until the old notebook has run."""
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
        assert self.partner is not None
        reran = not self.own.measurement.ran_once
        return CheckRequest(self.options, self.once, reran, settled, self.partner, self.limit)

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
    context: Context
    asked: CompareOptions
    kernel: KernelSettings
    say: Callable[[str], None]
    _is_reordered: bool = False
    check_cells: dict[Key, int] = field(default_factory=dict)
    """The number of the cell that made each of today's checks, once a pair has run."""
    modules: set[str] = field(default_factory=set)
    """The files that the sides have imported from their copies."""

    def run(self, known: dict[Key, Check], wanted: Collection[Key]) -> Iterator[Check]:
        """Run process pairs, and yield the comparisons. ``known`` holds the checks of the usual run.

        Comparisons that are already settled are yielded before any error is raised.
        """
        self._baseline = self.context.workspace.baseline.name
        self._place = Path(os.path.relpath(self.notebook, self.context.config.root)).as_posix()
        targets = {key: self._target(key, check) for key, check in known.items() if key in wanted}
        removed: list[Key] | None = None if self.context.own_benchmarks else []
        trouble, number, seed, undo = None, 0, 0, ExitStack()
        try:
            while removed is None or any(target.is_open for target in targets.values()):
                number += 1
                # Under another hash seed, a wrong list(set(...)) would pass for one that varies by itself.
                if not any(each.has_different_results for each in targets.values()):
                    seed = random.Random().randrange(1, 2**32)
                asked = {key: each for key, each in targets.items() if each.is_open and each.partner}
                requests = {key: each.request for key, each in asked.items()}
                if number == 1:
                    pair = self._first_pair(requests, seed, undo)
                else:
                    pair = self._run_pair(number, requests, seed)
                if removed is None:
                    removed = self._match(pair.clients[0], known, targets)
                    asked = {
                        key: each
                        for key, each in asked.items()
                        if each.is_open and each.partner == requests[key].partner
                    }
                self._add_pair(pair, asked)
        except PerfnbError as error:
            trouble = error
        finally:
            undo.close()
        for target in targets.values():
            verdicts = (each.verdict for each in target.comparisons.values() if each.verdict)
            yield from (compared_with(check, target.own.name) for check in (*verdicts, *target.remarks))
        for name, _ in removed or ():
            yield self._removed(name, "check")
        if trouble:
            raise trouble

    def _target(self, key: Key, check: Check) -> _Target:
        measurement, is_edited = check.measurement, self.context.own_benchmarks
        options = replace(
            measurement.options,
            budgets=(),
            expect=self.asked.claims_for(check.name),
            flamegraph=False,
            update_golden=False,
            pairing="baseline",
            variant_work=(),
        )
        partner = key if measurement.named or not is_edited else None  # an edit renumbers the cells
        target = _Target(check, options, 1 + self.context.threshold_for(check.name), partner)
        if is_edited and (measurement.sweep or measurement.tuning) and not options.expect:
            target.is_closed = True
        elif measurement.sweep:
            self._close(
                target,
                "a sweep chooses its own sizes, so it cannot be compared across revisions; check one "
                "size in a separate cell",
            )
        elif measurement.tuning:
            status: Status = "unmeasured" if options.expect else "warn"
            self._close(
                target,
                "a search cannot be compared across revisions; check its winner in a separate cell",
                status,
            )
        return target

    def _match(self, old: KernelClient, known: dict[Key, Check], targets: dict[Key, _Target]) -> list[Key]:
        """Match each check to one in the old notebook, which has run once.

        Returns the checks that only it has.
        """
        before = by_key(old.kernel.checks)
        partners = match_checks(before, known)
        for key, target in targets.items():
            target.partner = partners.get(key)
            if target.partner or not target.is_open:
                continue
            if old.kernel.problem or target.options.expect:
                self._close(target, self._stopped(old, "the notebook has no such check"))
            target.is_closed = True  # a new check has been compared by today's code alone
        if old.kernel.problem and not targets:
            self.say(f"note: removed checks may be missing from the list: {self._stopped(old)}")
        return [key for key in before if key not in partners.values()]

    def _first_pair(self, requests: dict[Key, CheckRequest], seed: int, undo: ExitStack) -> KernelPair:
        """It shows which untracked data is read. The sides go without any cache until ``undo`` closes."""
        workspace = self.context.workspace
        workspace.reset()
        workspace.watch_edited(with_python=any("exec(" in cell.source for cell in self.cells[0]))
        watch, before = DataWatch(workspace), workspace.listing()
        pair = self._run_pair(1, requests, seed)
        read, usual = watch.read(), {client.kernel.problem for client in pair.clients}
        if changed := sorted({name for name, _ in before.items() ^ workspace.listing().items()}):
            self.say(
                f"note: {', '.join(changed[:3])} changed in your working tree during the comparison. If the "
                "notebook writes it by an absolute path, every run overwrites it; use a relative path, or "
                "tag the cell perfnb-skip."
            )
        old, new = workspace.sides
        if not read or (old.tree_sha256 == new.tree_sha256 and not old.python):
            return pair

        def errors() -> str:
            problems = {client.kernel.problem for client in self._run_pair(1, {}, seed).clients}
            return " ".join(filter(None, problems - usual))

        generated, untried = find_generated(workspace, read, errors)
        if untried:
            self.say(
                f"note: both sides read the untracked {', '.join(untried[:3])}. If your code wrote that, "
                "delete it and compare again."
            )
        if not generated:
            return pair
        self.say(
            f"note: the notebook writes the untracked {', '.join(generated[:3])} if it is missing, and the "
            "sides do not write the same. Each run therefore starts without it, and makes its own."
        )
        undo.enter_context(without(workspace, generated))
        return self._run_pair(1, requests, seed)

    def _run_pair(self, number: int, requests: dict[Key, CheckRequest], seed: int) -> KernelPair:
        workspace, usual = self.context.workspace, self.kernel
        workspace.reset()
        settings = usual._replace(progress=lambda text: usual.progress(f"process pair {number}: {text}"))
        pair = run_pair(workspace, self.notebook, self.cells, requests, settings, seed)
        for name in workspace.written_through_links()[:1]:
            raise PerfnbError(
                f"{name} changed during the comparison, which was stopped. It is too large to copy, so the "
                "sides use your own file; tag the cell that writes it perfnb-skip"
            )
        return pair

    def _add_pair(self, pair: KernelPair, targets: dict[Key, _Target]) -> None:
        old, new = pair.clients
        used = self._used(old), self._used(new)
        assert old.loaded is not None
        verify_built(old.loaded, used[1], self.context.workspace)
        before, after = (by_key(client.kernel.checks) for client in pair.clients)
        self.check_cells |= zip(after, new.kernel.check_cells, strict=True)
        self.modules.update(used[0].own, used[1].own)
        lost, moved_on = None, False
        for key, target in targets.items():
            if key not in after:
                lost = lost or self._stopped(new, f"{key[0]} did not run this time")
            elif target.partner is None or target.partner not in before:
                self._close(target, self._stopped(old, f"{key[0]} did not run"))
            elif key in pair.paired_checks:
                measured = before[target.partner].measurement, after[key].measurement
                self._add_paired(target, pair.paired_checks[key], measured, used)
            elif target.partner not in old.arrivals or key not in new.arrivals:
                self._count_only(target, (before[target.partner].measurement, after[key].measurement), used)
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
            # A variant that the old notebook lacks has been compared by today's code.
            for name in (
                () if self.context.own_benchmarks and not target.options.expect else paired.unmatched[1]
            ):
                message = f"not compared: {self._baseline} has no such variant"
                target.remarks.append(self._remark(f"{target.own.name} [{name}]", "unmeasured", message))
            for name in paired.unmatched[0]:
                target.remarks.append(self._removed(f"{target.own.name} [{name}]", "variant"))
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
            comparison.profiles += [paired.lines[match]] if match in paired.lines else []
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
            comparison.untimed = (
                "the check runs inside another check, thread or process, where the two sides cannot be "
                "timed in turn"
            )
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
            raise PerfnbError(
                self._stopped(client, "the kernel did not report which modules it had imported")
            )
        return verify_loaded(client.loaded, client.side, self.context.workspace)

    def _stopped(self, client: KernelClient, otherwise: str = "") -> str:
        problem, workspace = client.kernel.problem or otherwise, self.context.workspace
        problem = problem.replace(f"{client.side.folder}{os.sep}", "")
        unbuilt = (
            "ImportError" in problem or "ModuleNotFound" in problem or ".so" in problem
        ) and not workspace.command
        hint = " If the repository has code to compile, give --build (pytest: --perfnb-build)." * (
            unbuilt and not client.side.is_working_tree
        )
        return f"in {client.side.name}, {problem}{hint}"

    def _close(self, target: _Target, cause: str, status: Status = "unmeasured") -> None:
        target.is_closed = True
        target.remarks.append(self._remark(target.own.name, status, f"not compared: {cause}"))

    def _removed(self, name: str, what: str) -> Check:
        message = f"removed: {self._baseline} has this {what}, and the working tree does not"
        return uncompared(f"{name} vs {self._baseline}", self._place, Finding("against", "warn", message))

    def _remark(self, name: str, status: Status, message: str) -> Check:
        """A placeholder check for something that could not be compared, so that every report lists it."""
        return uncompared(self.context.name_of(name), self._place, Finding("against", status, message))


def compared_with(check: Check, own_name: str) -> Check:
    """Mark a check as the comparison of the notebook's check ``own_name``."""
    return replace(check, measurement=replace(check.measurement, compares=own_name))


def uncompared(name: str, notebook: str | None, finding: Finding) -> Check:
    measurement = replace(
        external_measurement(name, "there was nothing to compare"), notebook=notebook, named=False
    )
    return replace(judge(measurement), findings=(finding,))
