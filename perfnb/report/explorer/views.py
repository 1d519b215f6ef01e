"""The tabs that only show: the summary, the source, the timing, the GPU and the flamegraph."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup

from perfnb.render.flame.graphs import flame_graphs
from perfnb.report.abridging import abridged
from perfnb.report.annotated import listings
from perfnb.report.card import build_card
from perfnb.report.explorer.tab import Tab, joined, labelled, sentence
from perfnb.report.gpu_card import build_gpu_card
from perfnb.report.html import inline_curves
from perfnb.report.line_tables import all_lines
from perfnb.report.templating import detail, inline_charts, macro, part

_ROOM, _MAX_LINES = 200, 1000


class SummaryTab(Tab):
    title = "Summary"

    def content(self) -> Markup:
        card = abridged(build_card(self.check), _ROOM)
        return macro("card.html", "in_explorer", self.check, card, inline_curves(card))


class SourceTab(Tab):
    title = "Source"

    def content(self) -> Markup:
        tables = [part("line_table", each) for each in all_lines([self.variant])]
        if self.variant.source is None:
            return joined(*tables, sentence("the evidence holds no source for this variant"))
        sources = (self.check.measurement.setup, self.variant.source)
        shown = [
            each for each in listings(self.check, _MAX_LINES) if any(each.source is one for one in sources)
        ]
        source = joined(*(part("listing", each, coloured=True) for each in shown))
        return joined(*tables, source) if source else sentence("the cell is empty")


class TimingTab(Tab):
    title = "Timing"

    def content(self) -> Markup:
        from perfnb.report.charts import available, charts

        if found := available(self.check, ("paired", "distribution", "order"), self.variant.name):
            return inline_charts(found)
        return sentence(f"there are no samples to draw: {charts(self.check, 'order')}")


class GpuTab(Tab):
    title = "GPU"

    def content(self) -> Markup:
        from perfnb.report.charts import charts

        timeline, gpu = charts(self.check, "gpu", self.variant.name), build_gpu_card(self.check)
        drawn = sentence(timeline) if isinstance(timeline, str) else inline_charts(timeline)
        if gpu is None or self.variant.gpu is None:
            return drawn
        figures = gpu.figures.unstyled()._replace(title=gpu.figures.subtitle or "", subtitle=None)
        own = gpu._replace(details=[each for each in gpu.details if each.name == self.variant.name])
        notes = (part("note", text) for text in gpu.notes)
        return joined(drawn, part("table", figures), *notes, detail("gpu_detail", own))


class FlamegraphTab(Tab):
    title = "Flamegraph"

    def controls(self) -> list[Any]:
        self.search = self.watched(
            labelled(
                widgets.Text, "search", "300px", placeholder="a function or file", continuous_update=False
            )
        )
        return [self.search]

    def content(self) -> Markup:
        graphs = flame_graphs(self.check, search=self.search.value.strip())
        own = [graph for graph in graphs if graph.variant == self.variant.name]
        self.show_controls(bool(own))
        if own:
            return joined(*(part("flame", graph) for graph in own))
        measurement = self.check.measurement
        if cause := measurement.unmeasured.get("flamegraph"):
            return sentence(f"there is no flamegraph: {cause}")
        if measurement.machine is None:
            return sentence("an imported trace holds no call stacks")
        if measurement.tuning:
            return sentence("a search samples no call stacks; run the winner under %%perfcheck --flamegraph")
        if measurement.options.flamegraph:
            return sentence("no call stack of this variant was sampled")
        return sentence("no call stacks were sampled; run the check with --flamegraph")
