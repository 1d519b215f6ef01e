"""Which lines of a check the card shows, and the whole list for the explorer and the report page."""

from collections.abc import Iterable, Iterator

from perfnb.model.check import Check
from perfnb.model.lines import LineCost, LineProfile
from perfnb.model.measurement import Variant
from perfnb.render.lines import LineTable, line_table, main_rows, too_few_samples
from perfnb.report.discrepancies import line_memory_remark
from perfnb.report.panels import panel_of


def main_lines(check: Check) -> Iterator[LineTable]:
    """A table of each variant's costly lines. A variant of one line gets none."""
    for variant in () if panel_of(check).hides_variants else check.measurement.variants:
        rows = main_rows(variant.lines) if variant.lines else []
        if variant.lines and rows and not (_is_one_line(variant) and all(row.checked for row in rows)):
            table = line_table(variant.name, variant.lines, rows)
            remark = line_memory_remark(variant) if table.has_memory else ""
            yield table._replace(remark=f"{table.remark} {remark}".strip())


def all_lines(variants: Iterable[Variant]) -> list[LineTable]:
    return [line_table(each.name, each.lines, _rows(each.lines)) for each in variants if each.lines]


def lacking_samples(check: Check) -> Iterator[str]:
    """Say which variants have too few samples for time by line."""
    variants = check.measurement.variants
    for variant in () if panel_of(check).hides_variants else variants:
        if variant.lines and not variant.lines.has_enough_samples:
            yield f"{variant.name}: " * (len(variants) > 1) + too_few_samples(variant.lines)


def _rows(profile: LineProfile) -> list[LineCost]:
    return [row for row in profile.rows if profile.has_enough_samples or row.peak_bytes]


def _is_one_line(variant: Variant) -> bool:
    lines = variant.source.text.split("\n") if variant.source else ()
    return sum(bool(line.partition("#")[0].strip()) for line in lines) == 1
