"""Verdicts, budgets and rates from samples of the device's clock, on known numbers."""

import pytest
from msgspec.structs import replace

from perfnb.judge.verdict import judge
from perfnb.model.budgets import parse_budget
from perfnb.model.gpu import GpuDevice, GpuTrace
from perfnb.model.kernel_time import CUDA_EVENTS, KernelTiming
from perfnb.model.measurement import external_measurement
from perfnb.model.options import Options
from perfnb.model.samples import Sample, Samples


def judged(kernels_ns, *, wall_ns=20_000, delay_ns=0, source="physical", **options):
    trace = GpuTrace("CUPTI", (), (GpuDevice(0, "card", "CUDA", source),))
    measurement = external_measurement("k", "", gpu=trace)
    variant = replace(measurement.variants[0], kernel_timing=KernelTiming(CUDA_EVENTS, only_kernels=True))
    samples = Samples.of(Sample(0, i, 1, wall_ns, 1, delay_ns, ns) for i, ns in enumerate(kernels_ns))
    return judge(replace(measurement, variants=(variant,), samples=samples, options=Options(**options)))


@pytest.mark.parametrize(
    ("kernels_ns", "keywords", "status"),
    [
        ([4000] * 30, {}, "pass"),
        ([6000] * 30, {}, "fail"),
        ([4000, 6000] * 15, {}, "inconclusive"),
        ([6000] * 30, {"delay_ns": 10_000}, "fail"),  # a busy host does not slow a GPU
        ([6000] * 30, {"delay_ns": 10_000, "source": "software"}, "inconclusive"),
    ],
)
def test_a_budget_goes_by_the_interval(kernels_ns, keywords, status):
    check = judged(kernels_ns, budgets=(parse_budget("gpu.kernel_time<5us"),), **keywords)
    assert check.findings[0].status == status


@pytest.mark.parametrize(("wall_ns", "gflops"), [(20_000, 1.0), (500_000, 0.01)])
def test_a_rate_goes_by_kernel_time_only_where_the_rest_is_launching(wall_ns, gflops):
    assert judged([5000] * 30, wall_ns=wall_ns, flops=5000).figures["k"]["gflops"].value == pytest.approx(
        gflops
    )


def test_readings_of_only_a_few_samples_give_no_median():
    assert judged([5000] * 10 + [None] * 20).figures["k"]["gpu.kernel_time"].basis != "samples"
