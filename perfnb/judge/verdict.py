"""Judging a whole measurement."""

from collections.abc import Iterable

from msgspec.structs import replace

from perfnb.judge.claims import assessed, judge_claim
from perfnb.judge.comparisons import (
    compare_variant,
    judge_no_verdict,
    judge_outputs,
    judge_totals,
    judge_unchecked,
)
from perfnb.judge.figures import figures_of, lost_share
from perfnb.judge.hidden_costs import judge_hidden_costs, judge_printing, qualify_claim
from perfnb.judge.kernel_times import compare_kernels
from perfnb.judge.policy.advice import AdvicePolicy
from perfnb.judge.policy.context import VariantContext
from perfnb.judge.policy.rules import RulePolicy
from perfnb.judge.policy.variant import judge_variant
from perfnb.judge.syscall_times import with_fitting_times
from perfnb.model.cells import NotebookProfile
from perfnb.model.check import Check, Figure, Finding
from perfnb.model.config import Config
from perfnb.model.gpu import GpuSummary
from perfnb.model.measurement import Measurement
from perfnb.model.metrics import collector_of

NO_CONFIG = Config(root="", golden_dir="")  # judging touches no folder


def judge(measurement: Measurement, config: Config | None = None, extra: Iterable[Finding] = ()) -> Check:
    """Turn a measurement into a check, with figures, comparisons and findings.

    ``extra`` holds the findings of users' own rules. ``with_config`` must already have merged the file's
    budgets.
    """
    config, extra = config or NO_CONFIG, tuple(extra)
    measurement = with_fitting_times(measurement)
    policy = RulePolicy(config, measurement.name)
    options, variants = measurement.options, measurement.variants
    figures, summaries = all_figures(measurement)
    compared = () if measurement.cases else range(1, len(variants))
    comparisons = tuple(compare_variant(measurement, index) for index in compared)
    lost = lost_share(measurement)
    contended = lost if lost is not None and lost > options.margin else 0.0
    findings: list[Finding] = []
    advising = AdvicePolicy(config, measurement.name)
    advice = [each for variant in variants for each in advising.advice(variant.lines, variant.name)]
    for index, comparison in enumerate(comparisons, start=1):
        findings += judge_outputs(measurement, index)
        if "baseline" not in measurement.unmeasured:
            claims = (
                judge_claim(each, measurement, comparison, figures, contended) for each in options.expect
            )
            findings += (qualify_claim(claim, measurement, figures) for claim in claims)
        if not measurement.tuning:  # a search's own findings say how far its winner can be trusted
            findings += judge_unchecked(measurement, index)
            findings += () if options.expect else judge_no_verdict(measurement, comparison)
            findings += () if options.expect else judge_printing(measurement, comparison, figures)
        findings += judge_totals(measurement, index, comparison)
    for variant in variants if "baseline" in measurement.unmeasured else measurement.judged:
        causes = measurement.unmeasured | (summaries[variant.name].unmeasured if variant.gpu else {})
        context = VariantContext(measurement, variant, figures[variant.name], causes, contended)
        findings += judge_variant(context, config, policy)
        findings += advising.findings(measurement, variant, advice)
    for variant in variants:
        findings += judge_hidden_costs(variant, figures[variant.name])
    findings += policy.with_severities(extra)
    findings += policy.unknown(finding.rule for finding in extra)
    if cause := measurement.unmeasured.get("baseline"):
        rules = [Finding(f"expect {claim}", "unmeasured", cause) for claim in options.expect]
        findings += rules or [Finding("baseline", "inconclusive", cause)]
    if measurement.interrupted:
        findings.append(
            Finding("interrupted", "inconclusive", "measuring was interrupted, so these results are partial")
        )
    by_kernels = (compare_kernels(measurement, *each) for each in enumerate(comparisons, start=1))
    check = Check(measurement, figures, comparisons, tuple(findings), lost, summaries, advice=tuple(advice))
    return assessed(replace(check, kernel_comparisons=tuple(filter(None, by_kernels))))


def with_advice(profile: NotebookProfile, config: Config, name: str) -> NotebookProfile:
    """Add advice to a notebook's profile. The scopes of the config's rules are matched against ``name``."""
    return replace(profile, advice=tuple(AdvicePolicy(config, name).advice(profile.lines)))


def all_figures(measurement: Measurement) -> tuple[dict[str, dict[str, Figure]], dict[str, GpuSummary]]:
    """By variant: its host and GPU metrics, and the summary of its GPU trace if it has one."""
    figures, summaries = {}, {}
    for index, variant in enumerate(measurement.variants):
        figures[variant.name] = figures_of(measurement, index)
        if variant.first and variant.first.unfinished:
            known = figures[variant.name].items()
            figures[variant.name] = {metric: each for metric, each in known if collector_of(metric) != "time"}
        if variant.gpu:
            from perfnb.judge.gpu.analysis import analyse

            traced, summary = analyse(variant.gpu)
            sampled = figures[variant.name]  # the median of many timed runs is better than one trace
            figures[variant.name] = sampled | {
                key: each for key, each in traced.items() if key not in sampled
            }
            unmeasured = {key: cause for key, cause in summary.unmeasured.items() if key not in sampled}
            summaries[variant.name] = replace(summary, unmeasured=unmeasured)
    return figures, summaries
