"""Judging one variant by its budgets, its assertions and the rules."""

from msgspec.structs import replace

from perfnb.judge.budgets import judge_budget, unmeasured_budget
from perfnb.judge.policy.assertions import judge_assertion
from perfnb.judge.policy.budgets import asserted_budgets
from perfnb.judge.policy.built_in import built_in_findings
from perfnb.judge.policy.context import VariantContext
from perfnb.judge.policy.rules import RulePolicy
from perfnb.model.budgets import Budget
from perfnb.model.check import Finding
from perfnb.model.config import Config


def judge_variant(context: VariantContext, config: Config, policy: RulePolicy) -> list[Finding]:
    name = context.measurement.name
    asserted = asserted_budgets(config, name)
    fired = built_in_findings(context, policy.thresholds)
    assertions = config.assertions_for(name)
    limits = [
        _budget(budget, context) for budget in context.measurement.options.budgets if budget not in asserted
    ]
    limits += (judge_assertion(assertion, context, fired) for assertion in assertions)
    if not config.fail_on_budget_exceeded:
        limits = [replace(each, status="warn") if each.status == "fail" else each for each in limits]
    # An assertion on a rule has already said what that rule's warning would.
    said = {each.requirement.targets[0] for each in assertions if each.requirement.subject == "rule"}
    repeats = [finding for finding in fired if finding.rule in said]
    return limits + [finding for finding in policy.findings(context, fired) if finding not in repeats]


def _budget(budget: Budget, context: VariantContext) -> Finding:
    figure = context.figures.get(budget.metric)
    if figure is None:
        return unmeasured_budget(budget, context.variant, context.causes)
    return judge_budget(budget, context.measurement, context.variant, figure, context.lost)
