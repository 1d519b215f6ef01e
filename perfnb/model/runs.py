"""A measurement's pairs as run records: rounds within one process, or pairs of processes."""

import math
import statistics
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from perfnb.model.measurement import Measurement
from perfnb.model.samples import Sample

Round = tuple[Sample, Sample]
"""The baseline's sample and the candidate's."""


def rounds_by_pair(measurement: Measurement, index: int = 1) -> list[list[Round]]:
    """Group the rounds by process pair. Within a single process, each round counts as its own pair."""
    rounds = measurement.samples.pairs(index)
    if measurement.revisions is None:
        return [[one] for one in rounds]
    left = iter(rounds)
    return [taken for pair in measurement.revisions.pairs if (taken := list(islice(left, pair.rounds)))]


def paired_ratio(rounds: Sequence[Round]) -> float:
    return math.exp(statistics.median(math.log(new.seconds / old.seconds) for old, new in rounds))


def typical_loss(samples: Sequence[Sample]) -> float | None:
    shares = [share for sample in samples if (share := sample.lost_share) is not None]
    return statistics.median(shares) if shares else None


def run_records(measurement: Measurement, index: int) -> Iterator[dict[str, Any]]:
    """Build the run records of variant ``index`` and the baseline, for ``assess_pairs``."""
    variants = measurement.variants[0], measurement.variants[index]
    outputs, revisions = variants[1].outputs, measurement.revisions
    quality = {"equal": True, "different": False}.get(outputs.state) if outputs else None
    # Contention belongs to a process's typical sample: any single one may lose a time slice.
    overall = [typical_loss(measurement.samples.of_variant(which)) for which in (0, index)]
    for number, rounds in enumerate(rounds_by_pair(measurement, index)):
        for side, arm in enumerate(("baseline", "candidate")):
            samples, memory = [one[side] for one in rounds], variants[side].memory
            process = getattr(revisions.pairs[number], arm) if revisions else None
            lost = typical_loss(samples) if process else overall[side]
            peak = memory.bytes if memory and not memory.lower_bound else None
            yield {
                "pair": number,
                "arm": arm,
                "milliseconds": 1e3 * statistics.median(sample.seconds for sample in samples),
                "exit_code": 0,  # code that raises gives no sample
                "quality_passed": quality,
                "uncontended": None if lost is None else lost <= measurement.options.margin,
                "peak_bytes": process.peak_bytes if process else peak,
                "binary_sha256": process and process.binary_sha256,
                "runtime_sha256": process and dict(process.runtime_sha256),
            }
