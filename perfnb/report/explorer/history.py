"""The history tab: a check over this kernel's runs."""

from markupsafe import Markup

from perfnb.model.check import Check
from perfnb.render.panel import Curves, Point
from perfnb.render.table import Column, Table, numbers, words
from perfnb.render.wording import figure_text, short_verdict, utc_text
from perfnb.report.explorer.tab import Tab, joined, sentence
from perfnb.report.templating import inline_charts, part

_METRICS = ("time", "memory", "syscalls")


class HistoryTab(Tab):
    title = "History"

    def content(self) -> Markup:
        runs, name = self.services.history(self.check), self.variant.name
        if not runs:
            return sentence("this kernel has not run a check of that name")
        rows, points, previous = [], [], None
        for number, run in enumerate(runs, start=1):
            variant = next((each for each in run.measurement.variants if each.name == name), None)
            figures, source = run.figures.get(name, {}), variant and variant.source and variant.source.sha256
            if time := figures.get("time"):
                points.append(Point(number - 1, time.value, time.low, time.high, _same(run, self.check)))
            rows.append(
                (
                    f"{'› ' * _same(run, self.check)}{number}",
                    utc_text(run.measurement.created)[11:],
                    run.status,
                    *(figure_text(metric, figures.get(metric)) if variant else "–" for metric in _METRICS),
                    next((short_verdict(each) for each in run.comparisons if each.variant == name), ""),
                    "changed" if previous and source and source != previous else "",
                )
            )
            previous = source or previous
        remark = "Runs are not paired with each other, so a change in time may be the machine's."
        if len(runs) == 1 and self.check.measurement.tuning:
            remark = "Run a search of the same name again to see it change."
        elif len(runs) == 1:
            remark = "Run it again to see it change." if self.check.measurement.named else _UNNAMED
        columns = (
            Column("run"),
            *words("at (UTC)", "status"),
            *numbers(*_METRICS),
            *words("verdict", "source"),
        )
        table = part("table", Table("", columns, rows[::-1], remark))
        if len(points) < 2:
            return table
        from perfnb.render.charts.pictures import picture_chart

        ticks = [str(number) for number in range(1, len(runs) + 1)]
        curves = Curves("Time over this kernel's runs", "run", "time per run", {name: points}, ticks=ticks)
        return joined(inline_charts([picture_chart(curves)]), table)


_UNNAMED = "Name the check, as in %%perfcheck NAME, to follow it from run to run."


def _same(one: Check, other: Check) -> bool:
    return one.measurement.created == other.measurement.created
