"""What one step of the self-test found."""

from collections.abc import Iterator, Mapping
from typing import Literal

from perfnb.model.record import Record


class Outcome(Record, frozen=True):
    status: Literal["passed", "FAILED", "measured", "not run"]
    detail: str
    figures: dict[str, float] = {}  # noqa: RUF012 (msgspec copies it)


def judged(problems: list[str], success: str, figures: Mapping[str, float] | None = None) -> Outcome:
    return Outcome("FAILED" if problems else "passed", "; ".join(problems) or success, dict(figures or {}))


def differences(found: Mapping[str, float], expected: Mapping[str, float]) -> Iterator[str]:
    for metric, value in expected.items():
        if found.get(metric) != value:
            got = f"{found[metric]:,.0f}" if metric in found else "not measured"
            yield f"{metric} is {got}, not {value:,.0f}"
