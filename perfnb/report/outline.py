"""A gate run in brief: each check once, together with its comparisons."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from perfnb.model.check import STATUSES, Check, Evidence, Finding, Status, worst
from perfnb.model.units import counted
from perfnb.render import wording
from perfnb.report.panels import panel_of
from perfnb.report.text import finding_text
from perfnb.revisions.verdict import TIME_RULE


class Entry(NamedTuple):
    check: Check
    comparisons: list[Check]

    @property
    def name(self) -> str:
        return self.check.name

    @property
    def checks(self) -> list[Check]:
        return [*self.comparisons, self.check]

    @property
    def status(self) -> Status:
        return worst(check.status for check in self.checks)

    @property
    def is_gain(self) -> bool:
        """Whether it is quicker than at the baseline, and nothing speaks against that."""
        verdicts = {each.verdict for check in self.comparisons for each in check.comparisons}
        return "faster" in verdicts and "slower" not in verdicts and self.status in ("pass", "warn")

    @property
    def problems(self) -> list[tuple[Check, Finding]]:
        """The findings that did not pass, worst first."""
        found = [(check, each) for check in self.checks for each in check.findings if each.status != "pass"]
        return sorted(found, key=lambda pair: -STATUSES.index(pair[1].status))

    @property
    def headlines(self) -> Iterator[str]:
        """The headline of each comparison that was made, or else the check's own."""
        made = [check for check in self.comparisons if check.measurement.revisions]
        for check in made or [self.check]:
            headline = panel_of(check).headline or wording.headline(check)
            if made:
                headline = headline.removeprefix(f"{check.measurement.variants[-1].name} ").removeprefix(
                    "is "
                )
            yield f"{self.label_of(check)}: {headline}" if len(made) > 1 else headline

    @property
    def sentence(self) -> str:
        """The reason for its status, or its headlines where all is well."""
        is_well = self.status in ("pass", "warn")
        return "; ".join(self.headlines) if is_well else reason(*self.problems[0])

    def label_of(self, check: Check) -> str:
        """What a comparison's name adds to the check's, such as "[loop] vs main"."""
        return check.name.removeprefix(self.name).strip()


def outline(evidence: Evidence) -> list[Entry]:
    """An entry for each check, the worst first. Gains come before others of their status."""
    entries: list[Entry] = []
    latest: dict[tuple[str | None, str | None], Entry] = {}
    for check in evidence.checks:
        measurement = check.measurement
        if entry := latest.get((measurement.notebook, measurement.compares)):
            entry.comparisons.append(check)
        else:
            entries.append(entry := Entry(check, []))
            latest[measurement.notebook, check.name] = entry
    return sorted(entries, key=lambda entry: (-STATUSES.index(entry.status), not entry.is_gain))


def tally(entries: Sequence[Entry]) -> str:
    """Count the entries by status, as in "3 checks: 1 fail, 2 pass; 1 is faster"."""
    counts, gains = Counter(entry.status for entry in entries), sum(entry.is_gain for entry in entries)
    statuses = ", ".join(f"{count} {status}" for status, count in counts.items())
    faster = f"; {gains} {'is' if gains == 1 else 'are'} faster" * bool(gains)
    return counted(len(entries), "check") + f": {statuses}" * bool(entries) + faster


def reason(check: Check, finding: Finding) -> str:
    """A finding in one line that begins with what matters, since a terminal may cut it short."""
    if finding.rule in ("against", TIME_RULE):
        is_edited = check.measurement.revisions and check.measurement.revisions.own_benchmarks
        return "with the changes to the benchmark's own code, " * bool(is_edited) + finding.message
    return finding_text(finding, several=len(check.figures) > 1 and not check.measurement.revisions)
