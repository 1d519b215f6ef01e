"""Judging by a configuration: assertions, rule settings and the [ci] switches."""

import tomllib
from pathlib import Path

import pytest
from builders import report, trace
from msgspec.structs import replace

from perfnb.config.options import make_options
from perfnb.formats.config.schema import config_of
from perfnb.judge.policy.budgets import with_config
from perfnb.judge.verdict import judge
from perfnb.model.check import Finding
from perfnb.model.gpu import GpuDevice, GpuEvent, GpuTrace
from perfnb.model.measurement import Variant
from perfnb.model.samples import Samples
from perfnb.model.syscalls import SyscallRow

MS = 10**6
CALLS = (
    SyscallRow(2, "openat", 2, 0, 1e-5, None),
    SyscallRow(3, "read", 8, 0, 2e-5, 10**7),
    SyscallRow(4, "write", 1, 0, 7e-5, 10**7),
    SyscallRow(None, "futex", 50, 0, 0.05, None),
)
MMAPS = (SyscallRow(5, "mmap", 40, 0, 0.001, None), SyscallRow(5, "munmap", 40, 0, 0.001, None))
COPY_BOUND = (
    GpuEvent("copy", "upload", "physical", 0, 6 * MS, "h2d", 10**8, line=2),
    GpuEvent("kernel", "gemm_fp32", "physical", 6 * MS, 10 * MS, line=3),
)
PCIE = "name = 'pcie_bottleneck', check = 'ratio', syscalls = ['write', 'read'], min_ratio = {}"


def configured(text):
    return config_of(Path("/project/perfnb.toml"), tomllib.loads(text), "")


def measured(times=(0.001,) * 20, calls=CALLS, **options):
    return report({"demo": times}, calls=calls, **options).evidence.checks[0].measurement


def on_gpu(*events, source="physical", **fields):
    measurement = measured()
    gpu = GpuTrace("test", events, (GpuDevice(0, "card", "CUDA", source),), **fields)
    return replace(measurement, variants=(replace(measurement.variants[0], gpu=gpu),))


def imported(rows=CALLS):
    variant = Variant("demo", None, None, replace(trace(rows), imported=True), None, None)
    return replace(measured(), variants=(variant,), samples=Samples(), machine=None)


def asserted(entry, measurement=None, more=""):
    config = configured(f"assertions = [{{ name = 'a', {entry} }}]\n{more}")
    return [each for each in judge(measurement or measured(), config).findings if each.rule == "assertion a"]


def ruled(entry, measurement=None, more="", extra=()):
    config = configured(f"anti_patterns.rules = [{{ {entry} }}]\n{more}")
    findings = judge(measurement or measured(), config, extra).findings
    return [each for each in findings if each.rule == config.rules[0].name]


def statuses(findings):
    return [finding.status for finding in findings]


@pytest.mark.parametrize(
    ("entry", "status", "observed", "line"),
    [
        # One call in eleven, but 70% of the time. The live trace's futex is left out.
        ("check = 'syscall_percentage', syscall = 'write', max_percentage = 35", "fail", 0.7, 4),
        ("check = 'syscall_percentage', syscall = 'read', max_percentage = 35", "pass", 0.2, 3),
        ("check = 'syscall_percentage', syscall = 'mmap', min_percentage = 1", "fail", 0, None),
        ("check = 'syscall_count', syscall = 'read', max_count = 8", "pass", 8, 3),
        ("check = 'syscall_count', syscall = 'read', max_count = 7", "fail", 8, 3),
        ("check = 'syscall_count', syscall = 'read', max_count = 20, min_count = 9", "fail", 8, 3),
        ("check = 'syscall_count', syscall = 'mmap', max_count = 0", "pass", 0, None),
        ("check = 'syscall_count', syscalls = ['read', 'write'], max_count = 8", "fail", 9, 3),
        ("check = 'total_time', max_time_ms = 2", "pass", 0.001, None),
        ("check = 'min_time', min_time_ms = 3", "fail", 0.001, None),
        ("type = 'critical_path', max_duration_ms = 0.5, fail_on_violation = false", "warn", 0.001, None),
        ("type = 'span_count', max_spans = 11, span_name_pattern = '.*'", "pass", 11, 3),
        ("type = 'span_count', max_spans = 1, span_name_pattern = 'open.*'", "fail", 2, 2),
        ("type = 'span_count', max_spans = 1, span_name_pattern = 'open*'", "fail", 2, 2),
        ("type = 'memory_usage', max_bytes = 999, tracking_mode = 'rss'", "fail", 1000, None),
        ("type = 'metric', metric_name = 'cpu', max_value = 0.0001", "fail", 0.0005, None),
    ],
)
def test_assertions(entry, status, observed, line):
    (finding,) = asserted(entry)
    assert (finding.status, finding.observed, finding.line) == (status, pytest.approx(observed), line)


@pytest.mark.parametrize(
    ("entry", "measurement", "cause"),
    [
        ("type = 'throughput', min_tok_per_sec = 1", measured(), "no assertion"),
        ("type = 'anti_pattern', pattern = 'GodProcess'", measured(), "among processes"),
        ("type = 'anti_pattern', pattern = 'TightLoop'", measured(calls=None), "ptrace is denied"),
        ("type = 'anti_pattern', pattern = 'PcieBottleneck'", measured(), "there is no GPU"),
        ("type = 'anti_pattern', pattern = 'PcieBottleneck'", on_gpu(*COPY_BOUND, source="software"), "soft"),
        ("type = 'span_count', max_spans = 0, span_name_pattern = 'compute_block:*'", measured(), "names no"),
        ("type = 'span_count', max_spans = 0, span_name_pattern = 'gpu_kernel:*'", measured(), "no GPU"),
        ("type = 'span_count', max_spans = 99, attribute_filter = { a = 1 }", measured(), "attribute"),
        ("type = 'span_count', max_spans = 99", measured(calls=trace(CALLS, gap="cut short")), "cut short"),
        ("check = 'total_time', max_time_ms = 9000", imported(), "not wall time"),
        (
            "check = 'syscall_count', syscalls = ['read', 'write'], max_count = 99",
            measured(calls=trace(CALLS, gap="cut short")),
            "cut short",
        ),
        (
            "check = 'syscall_percentage', syscall = 'read', max_percentage = 100",
            imported([replace(row, seconds=None) for row in CALLS]),
            "how long",
        ),
    ],
)
def test_what_cannot_be_evaluated_is_never_a_pass(entry, measurement, cause):
    (finding,) = asserted(entry, measurement)
    assert finding.status == "unmeasured"
    assert cause in finding.message
    (lenient,) = asserted(f"{entry}, fail_on_violation = false", measurement)
    assert lenient.status == "warn" and cause in lenient.message


def test_an_imported_share_counts_every_call():
    (finding,) = asserted("check = 'syscall_percentage', syscall = 'write', max_percentage = 35", imported())
    assert (finding.status, finding.observed) == ("pass", pytest.approx(0.007 / 5.01))


def test_a_time_assertion_goes_by_the_interval():
    straddling = measured([0.001, 0.003] * 10)
    assert statuses(asserted("check = 'total_time', max_time_ms = 2.5", straddling)) == ["inconclusive"]


@pytest.mark.parametrize(
    ("scope", "applies"),
    [
        ("applies_to = ['gpu_*', 'de*']", True),
        ("applies_to = 'gpu_*'", False),
        ("trace_name_pattern = 'd.*'", True),
        ("trace_name_pattern = 'em.*'", False),
        ("enabled = false", False),
    ],
)
def test_which_checks_an_assertion_covers(scope, applies):
    assert statuses(asserted(f"check = 'min_time', min_time_ms = 3, {scope}")) == ["fail"] * applies


def test_assertions_spare_the_baseline():
    three = report({name: [0.001] * 20 for name in ("old", "new", "newer")}).evidence.checks[0].measurement
    assert [each.variant for each in asserted("check = 'min_time', min_time_ms = 3", three)] == [
        "new",
        "newer",
    ]


@pytest.mark.parametrize(
    ("entry", "status"),
    [
        ("type = 'span_count', span_name_pattern = 'gpu_kernel:gemm*', min_spans = 1", "pass"),
        ("type = 'span_count', span_name_pattern = 'gpu_kernel:soft*', min_spans = 1", "fail"),
        ("type = 'span_count', span_name_pattern = 'gpu_transfer:*', max_spans = 0", "fail"),
        ("type = 'span_duration', span_name_pattern = 'gpu_kernel:*', max_duration_us = 4000", "pass"),
        ("type = 'span_duration', span_name_pattern = 'gpu_kernel:*', max_duration_us = 3999", "fail"),
        ("type = 'span_duration', span_name_pattern = 'gpu_kernel:x', max_duration_us = 9", "unmeasured"),
        ("type = 'anti_pattern', pattern = 'PcieBottleneck'", "fail"),
        ("type = 'anti_pattern', pattern = 'TightLoop'", "pass"),
    ],
)
def test_assertions_on_gpu_events(entry, status):
    assert statuses(asserted(entry, on_gpu(*COPY_BOUND))) == [status]


def test_an_assertion_on_a_rule_stands_in_for_its_warning():
    config = configured("assertion = [{ name = 'a', type = 'anti_pattern', pattern = 'PcieBottleneck' }]")
    assert [each.rule for each in judge(on_gpu(*COPY_BOUND), config).findings] == ["assertion a"]


def test_merged_budgets_are_judged_once_and_time_assertions_guide_the_sampler():
    config = configured(
        "performance.budgets = { demo = { max_time_ms = 2, max_syscalls = 5 }, other = ['cpu<1s'] }\n"
        "assertions = [{ name = 'a', check = 'min_time', min_time_ms = 0.5 }]"
    )
    options = with_config(make_options({"budgets": "time<=0.002s"}), config, "demo")
    assert with_config(options, config, "demo") == options
    assert [budget.limit for budget in options.time_budgets] == [0.002, 0.0005]
    assert [
        (each.rule, each.status) for each in judge(replace(measured(), options=options), config).findings
    ] == [
        ("budget time<=0.002s", "pass"),
        ("budget syscalls<=5", "fail"),
        ("assertion a", "pass"),
    ]


def test_the_budget_switch_softens_failures_alone():
    config = configured(
        "ci.fail_on_budget_exceeded = false\n"
        "assertions = [{ name = 'a', check = 'min_time', min_time_ms = 3 }]"
    )
    check = judge(measured(budgets=["syscalls<1", "gpu.launches<1"]), config)
    assert statuses(check.findings) == ["warn", "unmeasured", "warn"]


@pytest.mark.parametrize(
    ("settings", "failing", "expected"),
    [
        ("max_count = 8", "['warning']", []),
        ("max_count = 7", "['error']", ["warn"]),
        ("max_count = 7", "['warning']", ["fail"]),
        ("max_count = 7, severity = 'error'", "['error']", ["fail"]),
        ("max_count = 7, severity = 'error'", "[]", ["warn"]),
        ("max_count = 7, severity = 'error', enabled = false", "['error']", []),
        ("max_count = 7, applies_to = 'other'", "['warning']", []),
    ],
)
def test_a_rule_fails_only_by_its_severity(settings, failing, expected):
    entry = f"name = 'reads', check = 'syscall_count', syscall = 'read', {settings}"
    assert statuses(ruled(entry, more=f"ci.fail_on_anti_patterns = {failing}")) == expected


@pytest.mark.parametrize(
    "entry", ["name = 'mine', check = 'syscall_count', max_count = 9", "name = 'small_io'"]
)
def test_a_rule_without_a_trace_is_unmeasured_only_if_it_could_fail(entry):
    assert statuses(ruled(f"{entry}, severity = 'error'", measured(calls=None))) == ["unmeasured"]
    assert ruled(entry, measured(calls=None)) == []


def test_a_built_in_name_sets_its_threshold_and_gives_one_finding():
    entry = "name='memory_thrashing', check='syscall_count', severity='error', max_count={}, syscalls={}"
    (finding,) = ruled(entry.format(39, ["mmap"]), measured(calls=MMAPS))
    assert (finding.status, finding.observed, finding.limit, finding.line) == ("fail", 40, 39, 5)
    assert ruled(entry.format(40, ["mmap"]), measured(calls=MMAPS)) == []
    (both,) = ruled(entry.format(79, ["mmap", "munmap"]), measured(calls=MMAPS))
    assert both.observed == 80


def test_host_rules_run_without_a_config_and_can_be_disabled():
    tiny_reads = measured(calls=(SyscallRow(3, "read", 50_000, 0, 0.05, 50_000),))
    assert "small_io" in [each.rule for each in judge(tiny_reads).findings]
    assert statuses(ruled("name = 'small_io', severity = 'error'", tiny_reads)) == ["fail"]
    assert ruled("name = 'small_io', enabled = false", tiny_reads) == []


def test_pcie_bottleneck_is_a_proxy_only_without_gpu_events():
    (proxy,) = ruled(PCIE.format(0.5))
    assert (proxy.message.startswith("proxy"), proxy.observed, proxy.line) == (True, pytest.approx(0.9), 4)
    (real,) = ruled(PCIE.format(0.55), on_gpu(*COPY_BOUND))
    assert ("proxy" in real.message, real.observed, real.limit, real.line) == (False, 0.6, 0.55, 2)
    assert ruled(PCIE.format(0.7), on_gpu(*COPY_BOUND)) == []


def test_a_gpu_rule_that_could_fail_needs_times_only_where_the_gpu_worked():
    entry = "name = 'gpu_idle', severity = 'error'"
    assert ruled(entry) == []
    assert statuses(ruled(entry, on_gpu(*COPY_BOUND, source="software"))) == ["unmeasured"]


def test_a_gpu_count_rule_takes_a_threshold():
    reads = on_gpu(*[GpuEvent("copy", "item", "physical", direction="d2h", bytes=4, line=7)] * 3)
    assert ruled("name = 'scalar_sync_loop'", reads) == []
    assert [each.limit for each in ruled("name = 'scalar_sync_loop', threshold = 3", reads)] == [3]


def test_users_own_rules_get_the_same_treatment():
    own = [Finding("mine", "warn", "it fired", "demo")]
    assert judge(measured(), None, own).findings == tuple(own)
    assert statuses(ruled("name = 'mine', severity = 'error'", extra=iter(own))) == ["fail"]
    assert ruled("name = 'mine', enabled = false", extra=own) == []
    failing = [replace(own[0], status="fail")]
    assert statuses(ruled("name = 'mine'", extra=failing)) == ["fail"]
    assert statuses(ruled("name = 'mine', severity = 'info'", extra=failing)) == ["warn"]


def test_a_rule_that_needs_paths_is_unmeasured_on_an_imported_trace():
    assert statuses(ruled("name = 'repeated_open', severity = 'error'", imported())) == ["unmeasured"]
    assert ruled("name = 'failed_lookups', severity = 'error'", imported()) == []


def test_a_setting_for_no_rule_is_reported():
    (finding,) = ruled("name = 'smal_io', severity = 'error'")
    assert finding.status == "unmeasured"
    assert finding.message.endswith("did you mean 'small_io'?")
