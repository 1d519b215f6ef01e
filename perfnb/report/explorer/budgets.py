"""The budgets tab: figures against their limits, and what other limits would say."""

from typing import Any

import ipywidgets as widgets
from markupsafe import Markup
from msgspec.structs import replace

from perfnb.model.errors import UsageError
from perfnb.render.budget_bars import bars, budget_bars, has_budgets, own_budgets
from perfnb.report.explorer.tab import Tab, joined, labelled, sentence
from perfnb.report.templating import detail, part


class BudgetsTab(Tab):
    title = "Budgets"

    def controls(self) -> list[Any]:
        self.scale = labelled(
            widgets.IntSlider, "what if the limits were (%)", "400px", value=100, min=5, max=300, step=5
        )
        self.trial = labelled(widgets.Text, "try a budget", "280px", placeholder="time<2ms")
        return [self.watched(self.scale), self.watched(self.trial)]

    def prepare(self) -> None:
        self.scale.value = 100
        self.scale.layout.display = None if own_budgets(self.check) else "none"

    def content(self) -> Markup:
        applies = has_budgets(self.check, self.variant)
        self.show_controls(applies)
        if not applies:
            return sentence(f"budgets do not apply to the baseline, {self.variant.name}")
        return joined(self._stated(), self._tried())

    def _stated(self) -> Markup:
        budgets, name = own_budgets(self.check), self.variant.name
        if not budgets:
            return sentence("this check has no budget; try one above")
        if self.scale.value == 100:
            return joined(
                detail("budget_bars", budget_bars(self.check, name)), part("remark", "The line is the limit.")
            )
        scaled = [replace(budget, limit=budget.limit * self.scale.value / 100) for budget in budgets]
        title = part("title", f"With each limit at {self.scale.value}%")
        remark = part("remark", "Judged on the samples already taken. The check itself is unchanged.")
        return joined(title, self._judged(scaled), remark)

    def _tried(self) -> Markup:
        text = self.trial.value.strip()
        if not text:
            return Markup()
        try:
            judged = self._judged([text])
        except UsageError as error:
            return sentence(str(error))
        return joined(
            part("title", "What if"),
            judged,
            part("remark", f"To keep it, add --budget {''.join(text.split())}"),
        )

    def _judged(self, budgets: list[Any]) -> Markup:
        judged = self.services.what_if(self.check, budgets)
        return detail(
            "budget_bars", bars(self.check, (pair for pair in judged if pair[1].variant == self.variant.name))
        )
