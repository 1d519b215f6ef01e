"""Does "results equal" mean it, and do right rewrites get it?

The right pairs are the `rewrites` in `cells/`, and those in `equality.toml`, which move between libraries.
Each gives up to two wrong ones, by seeded mutations of its answer. Nothing is timed.
"""

import argparse
import ast
import itertools
import random
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import corpus
import mutations
from corpus import Case
from harness import Targets, evidence_in, fresh_kernel, run

MUTANTS_PER_PAIR = 2


class Pair(NamedTuple):
    case: Case
    ignore: str = ""
    fault: str = ""
    """What is wrong with the rewrite, if anything."""
    needs_reruns: bool = False
    """An answer that was there before the run can be told only by running again without it."""


def own_pairs(options: argparse.Namespace) -> list[Pair]:
    data, pairs = tomllib.loads((corpus.FOLDER / "equality.toml").read_text(encoding="utf-8")), []
    for group, cases in data.items():
        imports = cases.pop("imports")
        for name, fields in cases.items():
            ignore, fault = fields.pop("ignore", ""), fields.pop("fault", "")
            pairs.append(
                Pair(Case(group, "rewrites", name, imports, (), **fields), ignore, fault, "before" in fields)
            )
    return [pair for pair in pairs if any(text in pair.case.label for text in options.k or [""])]


def mutants_of(pair: Pair, seed: int) -> Iterator[Pair]:
    """In a seeded order. The answer is what the rewrite assigns last."""
    last = ast.parse(pair.case.cell).body[-1]
    last = last.body[-1] if isinstance(last, ast.With) else last
    if pair.fault or not isinstance(last, ast.Assign):
        return
    answer, chance = ast.unparse(last.targets[0]), random.Random(f"{seed} {pair.case.label}")
    for name in chance.sample(mutations.NAMES, len(mutations.NAMES)):
        cell = f"{pair.case.cell}\n{answer} = mutated({answer}, {name!r}, {chance.randrange(1000)})"
        yield Pair(pair.case._replace(cell=cell), pair.ignore, name)


def outputs_of(client: Any, pair: Pair, folder: str) -> tuple[str, str]:
    """The state and its detail. Without a card, the state is the exception's name."""
    case, messages = pair.case, list[dict[str, Any]]()
    run(client, f"%reset -f\n%cd -q {tempfile.mkdtemp(dir=folder)}\n{case.imports}")
    run(client, f"from mutations import mutated\n{case.before}")
    reruns = "--max-time 0.5s" if pair.needs_reruns else "--once"
    cell = case.checked(reruns + f" --ignore {pair.ignore}" * bool(pair.ignore))
    reply = client.execute_interactive(cell, output_hook=messages.append, timeout=600)["content"]
    if not (check := evidence_in(messages)):
        return reply.get("ename", "no card"), reply.get("evalue", "")
    outputs = check["measurement"]["variants"][-1]["outputs"] or {
        "state": "unchecked",
        "detail": "one variant ran",
    }
    return outputs["state"], outputs["detail"]


def outcomes_of(pairs: list[Pair], seed: int) -> Iterator[tuple[Pair, str, str]]:
    for _, group in itertools.groupby(pairs, lambda pair: pair.case.library):
        with tempfile.TemporaryDirectory() as folder, fresh_kernel(cwd=folder) as client:
            run(client, f"import sys; sys.path.append({str(corpus.FOLDER)!r})")
            for pair in group:
                yield pair, *outputs_of(client, pair, folder)
                tried = ((mutant, *outputs_of(client, mutant, folder)) for mutant in mutants_of(pair, seed))
                applied = (each for each in tried if each[1] != mutations.DoesNotApply.__name__)
                yield from itertools.islice(applied, MUTANTS_PER_PAIR)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    corpus.add_selection(parser)
    options, targets = parser.parse_args(), Targets()
    pairs = [*map(Pair, corpus.selected(options, ("rewrites",))), *own_pairs(options)][: options.sample]
    right, wrong, faults = Counter[str](), Counter[str](), Counter[str]()
    for pair, state, detail in outcomes_of(pairs, options.seed):
        (wrong if pair.fault else right)[state] += 1
        faults[pair.fault] += 1
        if state != ("different" if pair.fault else "equal"):
            print(f"{state:<11}{pair.case.label} ({pair.fault or 'right'})\n{'':<11}{detail}", flush=True)
    del faults[""]
    print(f"\nright: {dict(right)}\nwrong: {dict(wrong)}, from {dict(faults)}")
    if not options.k and not options.sample:
        counts = right.total(), wrong.total()
        targets.show(
            "at least 60 right rewrites and 60 wrong", min(counts) >= 60, "{} and {}".format(*counts)
        )
    caught = wrong["different"] + wrong["unchecked"]
    targets.show("no wrong rewrite is equal", caught == wrong.total(), f"{wrong['equal']} of {wrong.total()}")
    share, rest = right["equal"] / max(1, right.total()), right.total() - right["equal"]
    targets.show("at least 95% of the right are equal", share >= 0.95, f"{right['equal']} of {right.total()}")
    targets.show("the rest are unchecked", rest == right["unchecked"], f"{right['unchecked']} of {rest}")
    return targets.exit_status


if __name__ == "__main__":
    sys.exit(main())
