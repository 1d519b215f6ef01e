"""How often does a slow cell and a right rewrite of it get a verdict, with no flag?

The pairs are the `rewrites` in `cells/`. None writes a file. Each library's pairs share a kernel.
"""

import argparse
import itertools
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import corpus
from corpus import Case
from harness import Targets, evidence_in, fresh_kernel, run

VERDICTS = ("faster", "slower", "same")


class Outcome(NamedTuple):
    verdict: str
    """One of ``VERDICTS``, or what came in place of one."""
    cause: str = ""
    reruns_in: str | None = None
    results: str = "not compared"
    results_detail: str = ""


def outcome_of(client: Any, case: Case) -> Outcome:
    messages: list[dict[str, Any]] = []
    # Not through `run`: results that differ raise, and still have a card.
    reply = client.execute_interactive(case.checked(), output_hook=messages.append, timeout=600)["content"]
    if not (check := evidence_in(messages)):
        return Outcome("no card", f"{reply.get('ename')}: {reply.get('evalue')}")
    measurement = check["measurement"]
    outputs = measurement["variants"][-1]["outputs"] or {"state": "not compared", "detail": ""}
    cause = "; ".join(measurement.get("ran_once", ()))
    verdict = "ran once" if cause else check["comparisons"][0]["verdict"]
    return Outcome(verdict, cause, measurement.get("reruns_in"), outputs["state"], outputs["detail"])


def outcomes_of(cases: list[Case]) -> Iterator[tuple[Case, Outcome]]:
    for _, (first, *rest) in itertools.groupby(cases, lambda case: case.library):
        with tempfile.TemporaryDirectory() as folder, fresh_kernel(cwd=folder) as client:
            for case in (first, *rest):
                run(client, f"%reset -f\n%cd -q {tempfile.mkdtemp(dir=folder)}\n{case.imports}")
                run(client, case.before)
                yield case, outcome_of(client, case)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    corpus.add_selection(parser)
    options, targets, outcomes = parser.parse_args(), Targets(), []
    for case, outcome in outcomes_of(corpus.selected(options, ("rewrites",))):
        outcomes.append(outcome)
        details = (outcome.cause, outcome.results != "equal" and outcome.results_detail)
        heading = (
            f"{outcome.verdict:<13}{case.label} (reruns: {outcome.reruns_in}; results: {outcome.results})"
        )
        print(heading, *filter(None, details), sep="\n" + " " * 15, flush=True)
    print()
    for field in ("verdict", "reruns_in", "results"):
        print(f"{field}: {dict(Counter(getattr(each, field) for each in outcomes).most_common())}")
    if not options.k and not options.sample:
        targets.show("at least 50 pairs", len(outcomes) >= 50, str(len(outcomes)))
    decided = sum(each.verdict in VERDICTS for each in outcomes)
    share = decided / max(1, len(outcomes))
    targets.show("at least 90% get a verdict", share >= 0.9, f"{share:.0%}: {decided} of {len(outcomes)}")
    accused = sum(each.results == "different" for each in outcomes)
    targets.show("no right rewrite is said to differ", not accused, f"{accused} of {len(outcomes)}")
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
