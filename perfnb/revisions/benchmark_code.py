"""Telling a benchmark's code from the library's, and matching its checks across an edit."""

import re
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from itertools import product

from perfnb.kernels.kernel import Cell
from perfnb.model.check import Check
from perfnb.revisions.kernel_client import Key

_BENCHMARK_FILE = re.compile(
    r"(^|/)(bench|benches|benchmarks?|asv_bench|tests?)/"
    r"|(^|/)((bench|benchmark|test)_[^/]*|[^/]*_(bench|benchmark|test)|conftest)\.py$"
)
_MIN_LIKENESS = 0.6


def is_benchmark_file(name: str) -> bool:
    """Guess from its name whether a file is benchmark code.

    A wrong guess hides nothing: both ways are compared.
    """
    return bool(_BENCHMARK_FILE.search(name))


def first_edited_cell(old: Sequence[Cell], new: Sequence[Cell]) -> float | None:
    """The number of the first cell that differs from the old notebook's.

    Cells added at the end do not count.
    """
    for position, cell in enumerate(old):
        if position == len(new):
            return float("inf")
        if cell.source.strip() != new[position].source.strip():
            return new[position].number
    return None


def match_checks(old: Mapping[Key, Check], new: Mapping[Key, Check]) -> dict[Key, Key]:
    """Match each new check to an old one: by its name, else its code, else its position."""
    named = (key for key, check in new.items() if check.measurement.named)
    partners = {key: key for key in named if key in old and old[key].measurement.named}

    def unmatched() -> tuple[list[Key], list[Key]]:
        taken = set(partners.values())
        return [key for key in new if key not in partners], [key for key in old if key not in taken]

    likeness = {(key, was): _likeness(new[key], old[was]) for key, was in product(*unmatched())}
    for key, was in sorted(likeness, key=lambda pair: -likeness[pair]):
        if likeness[key, was] >= _MIN_LIKENESS and key not in partners and was not in partners.values():
            partners[key] = was
    # A check that was rewritten follows the same check as before. With two names, it is another check.
    today, before = (
        _places(list(new), partners),
        _places(list(old), {was: was for was in partners.values()}),
    )
    for place in today.keys() & before.keys():
        if len(today[place]) == len(before[place]):
            pairs = zip(today[place], before[place], strict=True)
            partners |= {
                key: was
                for key, was in pairs
                if not (new[key].measurement.named and old[was].measurement.named)
            }
    return partners


def _places(keys: Sequence[Key], matched: Mapping[Key, Key]) -> dict[Key | None, list[Key]]:
    """The unmatched checks, by the old key of the matched check that they follow."""
    places: dict[Key | None, list[Key]] = {}
    last = None
    for key in keys:
        if key in matched:
            last = matched[key]
        else:
            places.setdefault(last, []).append(key)
    return places


def _likeness(one: Check, other: Check) -> float:
    sources = (check.measurement.variants[-1].source for check in (one, other))
    words = [re.findall(r"\w+", source.text if source else "") for source in sources]
    return SequenceMatcher(None, words[0], words[1]).ratio() if all(words) else 0.0
