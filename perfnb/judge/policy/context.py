"""The input of assertions and configured rules: one variant, with its figures."""

from dataclasses import dataclass

from perfnb.model.check import Figure
from perfnb.model.measurement import Measurement, Variant
from perfnb.model.syscalls import SyscallTrace


@dataclass(frozen=True)
class VariantContext:
    measurement: Measurement
    variant: Variant
    figures: dict[str, Figure]
    causes: dict[str, str]
    """Why there is no figure, by metric or by collector."""
    lost: float
    """The share of the typical sample that went to other processes, if it was contended."""

    @property
    def trace(self) -> SyscallTrace | None:
        return self.measurement.trace_of(self.variant)

    @property
    def has_gpu_events(self) -> bool:
        return bool(self.variant.gpu and self.variant.gpu.events)

    def missing(self, collector: str) -> str:
        what = "GPU work was" if collector == "gpu" else f"{collector} were"
        return f"{what} not measured: {self.causes.get(collector, 'nothing recorded it')}"
