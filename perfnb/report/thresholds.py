"""The second opinion by fixed thresholds, in plain words, for a report's section on method."""

from collections.abc import Iterator

from perfnb.interop.assessment import MIN_PAIRS, MIN_RUNTIME_PAIRS
from perfnb.model.check import Check
from perfnb.model.revisions import Assessment
from perfnb.model.runs import run_records
from perfnb.model.units import format_percent

EXPLANATION = (
    "Claims also get a second opinion from fixed limits on the median ratio, which perfnb.assess_pairs "
    "applies to report.runs. It takes no account of noise, and never changes a status."
)


def threshold_lines(check: Check) -> Iterator[str]:
    for each in check.assessments:
        if each.limit is None or each.median_ratio is None:
            yield f"Fixed limits give no opinion on {each.variant}, because {_obstacle(check, each)}."
            continue
        wanted = {
            "primary": f"be at least {format_percent(1 - each.limit)} quicker, and win two pairs in three",
            "memory": f"use less memory, and be at most {format_percent(each.limit - 1)} slower",
        }.get(each.kind, f"be at most {format_percent(each.limit - 1)} slower")
        yield (
            f"Fixed limits would {'accept' if each.accepted else 'not accept'} {each.variant}: it must "
            f"{wanted}. It took {each.median_ratio:.3g}× the baseline's time."
        )


def _obstacle(check: Check, assessment: Assessment) -> str:
    names = [variant.name for variant in check.measurement.variants]
    runs = list(run_records(check.measurement, names.index(assessment.variant)))
    revisions = check.measurement.revisions
    least = MIN_RUNTIME_PAIRS if revisions and revisions.is_runtime else MIN_PAIRS
    quality, quiet = ({run[field] for run in runs} for field in ("quality_passed", "uncontended"))
    obstacles = {
        f"there were fewer than {least} timed pairs": len(runs) < 2 * least,
        "its results differ": False in quality,
        "its results were not checked": None in quality,
        "the machine was busy": False in quiet,
        "this system cannot tell whether the machine was busy": None in quiet,
        "its peak memory is not known": assessment.kind == "memory"
        and not all(run["peak_bytes"] for run in runs),
    }
    return " and ".join(text for text, applies in obstacles.items() if applies) or "its runs are incomplete"
