"""Holding one variant against its budgets, its assertions and the rules."""

from msgspec.structs import replace

from perfnb.judge.budgets import judge_budget, unmeasured_budget
from perfnb.judge.policy.assertions import judge_assertion
from perfnb.judge.policy.budgets import asserted_budgets
from perfnb.judge.policy.built_in import built_in_findings
from perfnb.judge.policy.case import Case
from perfnb.judge.policy.rules import Rulebook
from perfnb.model.budgets import Budget
from perfnb.model.check import Finding
from perfnb.model.config import Config


def judge_variant(case: Case, config: Config, rulebook: Rulebook) -> list[Finding]:
    name = case.measurement.name
    asserted = asserted_budgets(config, name)
    fired = built_in_findings(case, rulebook.thresholds)
    assertions = config.assertions_for(name)
    limits = [_budget(budget, case) for budget in case.measurement.options.budgets if budget not in asserted]
    limits += (judge_assertion(assertion, case, fired) for assertion in assertions)
    if not config.fail_on_budget_exceeded:
        limits = [replace(each, status="warn") if each.status == "fail" else each for each in limits]
    # An assertion on a rule has already said what that rule's warning would.
    said = {each.requirement.targets[0] for each in assertions if each.requirement.subject == "rule"}
    repeats = [finding for finding in fired if finding.rule in said]
    return limits + [finding for finding in rulebook.findings(case, fired) if finding not in repeats]


def _budget(budget: Budget, case: Case) -> Finding:
    figure = case.figures.get(budget.metric)
    if figure is None:
        return unmeasured_budget(budget, case.variant, case.causes)
    return judge_budget(budget, case.measurement, case.variant, figure, case.lost)
