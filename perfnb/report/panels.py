"""All that a check's panels add to its card."""

from perfnb.model.check import Check
from perfnb.render.devices import load_text
from perfnb.render.panel import Panel
from perfnb.report.roofline import roofline_panel
from perfnb.revisions.panel import revisions_panel
from perfnb.tables.panel import cases_panel
from perfnb.tuning.panel import tuning_panel


def panel_of(check: Check) -> Panel:
    makers = (tuning_panel, cases_panel, revisions_panel, roofline_panel, _load_panel)
    panels = [panel for make in makers if (panel := make(check))]
    return Panel(
        headline=next((panel.headline for panel in panels if panel.headline), None),
        tables=[table for panel in panels for table in panel.tables],
        pictures=[picture for panel in panels for picture in panel.pictures],
        notes=[note for panel in panels for note in panel.notes],
        method=[line for panel in panels for line in panel.method],
        hides_variants=any(panel.hides_variants for panel in panels),
    )


def _load_panel(check: Check) -> Panel | None:
    load = check.measurement.gpu_load
    if load is None:
        return None
    if text := load_text(load):
        return Panel(notes=[f"While it was timed, {text}."])
    if load.gap:
        return Panel(method=[f"Contention on the GPU was not measured: {load.gap}."])
    return Panel(method=["No other process was seen to work on the GPU, and its clock was not throttled."])
