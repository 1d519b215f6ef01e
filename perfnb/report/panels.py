"""All that a check's panels add to its card."""

from perfnb.model.check import Check
from perfnb.render.panel import Panel
from perfnb.revisions.panel import revisions_panel
from perfnb.tables.panel import cases_panel
from perfnb.tuning.panel import tuning_panel


def panel_of(check: Check) -> Panel:
    panels = [panel for make in (tuning_panel, cases_panel, revisions_panel) if (panel := make(check))]
    return Panel(
        headline=next((panel.headline for panel in panels if panel.headline), None),
        tables=[table for panel in panels for table in panel.tables],
        pictures=[picture for panel in panels for picture in panel.pictures],
        notes=[note for panel in panels for note in panel.notes],
        method=[line for panel in panels for line in panel.method],
        hides_variants=any(panel.hides_variants for panel in panels),
    )
