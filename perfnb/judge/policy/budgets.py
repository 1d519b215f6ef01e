"""The configured limits and switches that must be known before anything is measured."""

from msgspec.structs import replace

from perfnb.model.budgets import Budget
from perfnb.model.config import Config
from perfnb.model.options import Options


def with_config(options: Options, config: Config, name: str) -> Options:
    """Add the budgets of the check called ``name``. A limit that a flag already sets is not repeated."""
    budgets = list(options.budgets)
    for budget in config.budgets.get(name, ()):
        if not any(replace(each, text=budget.text) == budget for each in budgets):
            budgets.append(budget)
    budgets += (budget for budget in asserted_budgets(config, name) if budget not in options.budgets)
    # The config's switch never takes the only run from the syscall tracer, which goldens rely on.
    switched_on = config.profiling.flamegraphs and not (options.once and "syscalls" in options.trace)
    ignore = tuple(dict.fromkeys((*options.ignore, *config.ignore, *config.ignore_by_check.get(name, ()))))
    return replace(
        options, budgets=tuple(budgets), flamegraph=options.flamegraph or switched_on, ignore=ignore
    )


def asserted_budgets(config: Config, name: str) -> list[Budget]:
    """Turn assertions on time and memory into budgets that guide the measurement.

    The sampler continues until its budgets are decided, and reserves time for a memory run if one needs it.
    The judge ignores these budgets, since each assertion has its own finding.
    """
    return [
        replace(limit, text=f"assertion {assertion.name}")
        for assertion in config.assertions_for(name)
        if assertion.requirement.subject == "metric"
        for limit in assertion.requirement.limits
        if limit.metric in ("time", "cpu", "memory")
    ]
