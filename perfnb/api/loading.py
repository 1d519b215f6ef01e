"""Opening saved reports, golden traces, and other tools' traces."""

import os
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from perfnb.api.project import Project
from perfnb.api.report import Report
from perfnb.api.reporting import make_report
from perfnb.config.options import make_options
from perfnb.formats.evidence import from_text, is_evidence
from perfnb.formats.files import as_path, read_text
from perfnb.formats.golden import golden_in
from perfnb.judge.claims import assessed
from perfnb.judge.verdict import judge
from perfnb.model.check import Check, Evidence, Figure
from perfnb.model.errors import FormatError, UsageError
from perfnb.model.golden import Golden, GoldenVariant
from perfnb.model.measurement import Measurement, external_measurement
from perfnb.model.metrics import collector_of, syscall_of
from perfnb.model.syscalls import SyscallRow, SyscallTrace
from perfnb.render.wording import GOLDEN_BACKEND

Content = Evidence | Measurement
"""What a reader returns: evidence that is already judged, or another tool's trace, which is not."""


def load(path: str | os.PathLike[str], budgets: str | list[str] | None = None) -> Report:
    """Read evidence, an HTML report, a golden trace, or a trace from another tool.

    Saved evidence equals the report that was saved. A trace from the PyTorch profiler, Nsight Systems,
    strace or renacer becomes a check named after its file, with the rules and any ``budgets`` applied.

    Args:
        path: The file. Its format is detected from its content.
        budgets: Limits for another tool's trace, such as "syscalls<200"; one, or a list.

    Returns:
        The :class:`Report`.

    Raises:
        FormatError: The file is missing, damaged, or of no format that perfnb reads.
        UsageError: A budget is wrong, or is given for one of perfnb's own files.
    """
    file, options = as_path(path), make_options({"budgets": budgets})
    content = read_any(file)
    if isinstance(content, Measurement):
        return make_report(Project.none(), replace(content, options=options, named=False))
    if options.budgets:
        raise UsageError(f"{file} is not an imported trace, and was already judged when it was saved")
    return Report(content)


def read_any(file: Path) -> Content:
    """Read a file with the first reader that recognises its content."""
    name = Path(file.name.removesuffix(".gz")).stem
    if content := next(filter(None, (read(file, name) for read in FILE_READERS)), None):
        return content
    text = read_text(file)
    try:
        return next(filter(None, (read(text, name) for read in TEXT_READERS)))
    except FormatError as error:
        raise FormatError(f"{file}: {error}") from None


def _gpu_trace(file: Path, name: str) -> Measurement | None:
    from perfnb.formats.gpu.detect import read_gpu_trace

    gpu = read_gpu_trace(file)
    return external_measurement(name, "an imported GPU trace does not hold it", gpu=gpu) if gpu else None


def _evidence(text: str, _name: str) -> Evidence | None:
    if not is_evidence(text):
        return None
    saved = from_text(text)  # which may be from before there were assessments
    return replace(saved, checks=tuple(map(assessed, saved.checks)))


def _golden(text: str, _name: str) -> Evidence | None:
    if not (golden := golden_in(text)):
        return None
    return Evidence(tuple(_golden_as_check(golden, key, variant) for key, variant in golden.variants.items()))


def _syscall_trace(text: str, name: str) -> Measurement:
    from perfnb.formats.syscalls.detect import parse_syscall_trace

    cause = "an imported syscall trace holds only the time spent in syscalls, not wall time"
    return external_measurement(name, cause, syscalls=parse_syscall_trace(text))


FILE_READERS: tuple[Callable[[Path, str], Content | None], ...] = (_gpu_trace,)
"""The readers of formats that may be binary.

Each takes a name for the check, and gives ``None`` for another format.
"""
TEXT_READERS: tuple[Callable[[str, str], Content | None], ...] = (_evidence, _golden, _syscall_trace)
"""The readers of text formats. The last takes whatever is left, and says why that is not a trace."""


def _golden_as_check(golden: Golden, key: str, variant: GoldenVariant) -> Check:
    rows = []
    for metric, calls in variant.metrics.items():
        if syscall := syscall_of(metric):
            lines: dict[int | None, int] = {**variant.lines.get(syscall, {})}  # type: ignore[dict-item]
            lines[None] = int(calls) - sum(lines.values())
            rows += [SyscallRow(line, syscall, n, None, None, None) for line, n in lines.items() if n > 0]
    trace = (
        SyscallTrace(tuple(rows), GOLDEN_BACKEND, 0.0, imported=True)
        if "syscalls" in variant.metrics
        else None
    )
    name = golden.name if len(golden.variants) == 1 else f"{golden.name} [{key}]"
    measurement = external_measurement(name, "the golden trace does not hold it", trace)
    held = set(map(collector_of, variant.metrics))
    check = judge(
        replace(measurement, unmeasured={k: v for k, v in measurement.unmeasured.items() if k not in held})
    )
    figures = {metric: Figure(value, "count") for metric, value in variant.metrics.items()}
    return replace(check, figures={name: figures})
