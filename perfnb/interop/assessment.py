"""Whether paired runs count as evidence, by fixed thresholds. The records are those of hrx-rs's scripts."""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any

from perfnb.model.errors import UsageError

ARMS = ("baseline", "candidate")
MIN_PAIRS, MIN_RUNTIME_PAIRS = 3, 5
_CONTROL_LIMIT, _RUNTIME_LIMIT, _PRIMARY_LIMIT = 1.03, 1.05, 0.95
_MAX_NAMED = 3

RunRecord = Mapping[str, Any]


def assess_pairs(
    runs: Iterable[RunRecord],
    pairs: int,
    *,
    primary: bool = False,
    runtime: bool = False,
    memory: bool = False,
) -> dict[str, Any]:
    """Judge pairs of runs by fixed thresholds, wherever they were measured.

    >>> perfnb.assess_pairs(report.runs, 5, primary=True)["accepted"]

    A ratio is the candidate's over the baseline's. By default the median time ratio may be up to 1.03.

    Args:
        runs: Run records, as dicts or as a frame such as ``Report.runs``.
        pairs: How many pairs there should be. They are numbered from 0.
        primary: The candidate must win two thirds of the pairs, with a median ratio of at most 0.95.
        runtime: The interpreter or runtime changed: it takes five pairs, and a control may reach 1.05.
        memory: The median peak must be lower, and the time limit is 1.03 whatever else is set.

    Returns:
        A dict with ``accepted`` and ``reasons``. Unless the runs were refused outright, it also has
        ``paired_time_ratios``, ``median_time_ratio`` and ``time_ratio_limit``, and for a memory claim
        ``paired_peak_ratios`` and ``median_peak_ratio``.

    Raises:
        UsageError: ``runs`` is neither dicts nor a frame, or ``pairs`` is no whole number.
    """
    if not _is_whole(pairs):
        raise UsageError(f"pairs must be a whole number, not {pairs!r}")
    records = records_of(runs)
    reasons = [*_count_problems(records, pairs, runtime), *_run_problems(records, memory)]
    if reasons:
        return {"accepted": False, "reasons": reasons}
    must_win = primary and not memory
    limit = _PRIMARY_LIMIT if must_win else _RUNTIME_LIMIT if runtime and not memory else _CONTROL_LIMIT
    times = _ratios(records, "milliseconds")
    typical, wins = statistics.median(times), sum(ratio < 1 for ratio in times)
    figures = {"paired_time_ratios": times, "median_time_ratio": typical, "time_ratio_limit": limit}
    if typical > limit:
        reasons.append(f"the median time ratio is {typical:.4g}, over the limit of {limit}")
    if must_win and 3 * wins < 2 * pairs:
        reasons.append(f"the candidate won {wins} of {pairs} pairs, and a primary claim needs two thirds")
    if memory:
        peaks = _ratios(records, "peak_bytes")
        peak = statistics.median(peaks)
        figures |= {"paired_peak_ratios": peaks, "median_peak_ratio": peak}
        if peak >= 1:
            reasons.append(f"the median peak ratio is {peak:.4g}, which is not below 1")
    return {"accepted": not reasons, "reasons": reasons, **figures}


def records_of(runs: Any) -> list[RunRecord]:
    """Accept any iterable of dicts, or a frame such as ``Report.runs``."""
    if hasattr(runs, "columns") and hasattr(runs, "to_dict"):
        runs = runs.to_dict("records")
    if not isinstance(runs, Iterable) or isinstance(runs, str | bytes | Mapping):
        raise UsageError(f"runs must be a list of run records or a frame, not {type(runs).__name__}")
    records = list(runs)
    for index, record in enumerate(records):
        if not isinstance(record, Mapping):
            raise UsageError(f"runs[{index}] must be a dict, not {type(record).__name__}")
    return records


def is_arm(value: object) -> bool:
    return isinstance(value, str) and value in ARMS


def _count_problems(records: list[RunRecord], pairs: int, runtime: bool) -> Iterator[str]:
    min_pairs = MIN_RUNTIME_PAIRS if runtime else MIN_PAIRS
    if pairs < min_pairs:
        subject = "a runtime comparison" if runtime else "it"
        yield f"{subject} needs at least {min_pairs} pairs, and has {pairs}"
    belongs = [
        _is_whole(run.get("pair")) and 0 <= run["pair"] < pairs and is_arm(run.get("arm")) for run in records
    ]
    seen = Counter((run["pair"], run["arm"]) for run, good in zip(records, belongs, strict=True) if good)
    if unexpected := [_label(run) for run, good in zip(records, belongs, strict=True) if not good]:
        yield f"unexpected run (pairs count from 0, arms are baseline and candidate): {_abridged(unexpected)}"
    if twice := [f"pair {pair} {arm}" for (pair, arm), count in seen.items() if count > 1]:
        yield f"duplicate run: {_abridged(twice)}"
    # Enough of them to name a few, however large `pairs` is.
    wanted = ((pair, arm) for pair in range(min(pairs, len(records) + _MAX_NAMED)) for arm in ARMS)
    if absent := [f"pair {pair} {arm}" for pair, arm in wanted if (pair, arm) not in seen]:
        yield f"missing run: {_abridged(absent, 2 * pairs - len(seen))}"


def _run_problems(records: list[RunRecord], memory: bool) -> Iterator[str]:
    tests = {
        "milliseconds": (_is_positive, "is not a finite positive time"),
        "exit_code": (lambda code: _is_number(code) and code == 0, "is not 0"),
        "quality_passed": (is_true, "is not true"),
        "uncontended": (is_true, "is not true"),
    }
    if memory:
        tests["peak_bytes"] = (_is_positive, "is missing or not positive")
    for field, (test, problem) in tests.items():
        if bad := [_label(run) for run in records if not test(run.get(field))]:
            yield f"{field} {problem} ({'all runs' if len(bad) == len(records) else _abridged(bad)})"


def _ratios(records: list[RunRecord], field: str) -> list[float]:
    ordered = sorted(records, key=lambda run: (run["pair"], run["arm"]))
    return [float(new[field] / old[field]) for old, new in zip(ordered[::2], ordered[1::2], strict=True)]


def _label(run: RunRecord) -> str:
    pair = run.get("pair")
    return f"pair {pair if _is_whole(pair) else repr(pair)} {run.get('arm')}"


def _abridged(labels: list[str], total: int | None = None) -> str:
    more = (total or len(labels)) - _MAX_NAMED
    return ", ".join(labels[:_MAX_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _is_whole(value: Any) -> bool:
    return _is_number(value) and isinstance(value, Integral)


def _is_positive(value: Any) -> bool:
    try:
        return _is_number(value) and math.isfinite(value) and bool(value > 0)
    except OverflowError:
        return False


def is_true(value: Any) -> bool:
    """Whether a value is Python's or NumPy's ``True``. Truthy values such as 1 and "yes" do not count."""
    return type(value).__name__ in ("bool", "bool_") and bool(value)
