"""Finding out what the machine's GPUs can do, by trying."""

from __future__ import annotations

from typing import TYPE_CHECKING

from perfnb.model.probe import AdapterProbe, ProbeResult
from perfnb.model.record import printable
from perfnb.render.devices import probe_lines

if TYPE_CHECKING:
    import pandas as pd


class Probe:
    """What :func:`probe` found: a record for each adapter, and why an ``unavailable`` API has none."""

    def __init__(self, result: ProbeResult) -> None:
        self.result = printable(result)
        self.adapters: tuple[AdapterProbe, ...] = self.result.adapters
        self.unavailable: dict[str, str] = self.result.unavailable

    @property
    def frame(self) -> pd.DataFrame:
        """A row for each adapter, in seconds and bytes."""
        from perfnb.render import frames

        return frames.adapters(self.adapters)

    def __repr__(self) -> str:
        return "\n".join(probe_lines(self.result))


def probe() -> Probe:
    """Find out what each GPU can do, by testing its limits, allocations, bandwidth and latency.

    The work is done in child processes, so this one gets no CUDA context and survives a faulty driver.

    Returns:
        A ``Probe``, with ``adapters``, their ``frame``, and the reason for each ``unavailable`` API.
    """
    from perfnb.collect.gpu.cuda.probe import probe_cuda
    from perfnb.collect.gpu.webgpu.probe import probe_wgpu

    found = {"CUDA": probe_cuda(), "wgpu": probe_wgpu()}
    adapters = tuple(adapter for each in found.values() if not isinstance(each, str) for adapter in each)
    return Probe(
        ProbeResult(adapters, {api: cause for api, cause in found.items() if isinstance(cause, str)})
    )
