"""Running a notebook once in a fresh kernel, and putting its profile together."""

import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from msgspec.structs import replace

from perfnb.formats.config.finding import config_for
from perfnb.formats.gate_request import GateRequest
from perfnb.judge.verdict import with_advice
from perfnb.kernels.kernel import Cell, Kernel, KernelSettings
from perfnb.kernels.notebooks import cells_of, read_notebook
from perfnb.kernels.signals import terminable
from perfnb.model.cells import NotebookProfile, cell_label
from perfnb.model.check import Evidence
from perfnb.model.errors import UsageError
from perfnb.model.stacks import Profile
from perfnb.profiling.cell_log import CellLog
from perfnb.profiling.messages import Mailbox

_SESSION = "__import__('perfnb.profiling.session', fromlist=['_']).SESSION"


def profile_notebook(path: Path, settings: KernelSettings, *, flamegraph: bool = False) -> Evidence:
    """Run and profile a notebook.

    If the run stops early, the evidence has the cause and the partial profile.
    """
    cells = cells_of(read_notebook(path))
    if not cells:
        raise UsageError(f"{path} has no code to run")
    config = config_for(path.resolve().parent, None)
    with terminable(), tempfile.TemporaryDirectory(prefix="perfnb-") as folder:
        begin = f"{_SESSION}.begin_notebook(get_ipython(), {folder!r}, flamegraph={flamegraph})"
        with closing(
            Kernel(GateRequest(str(path.resolve())), settings._replace(interrupts_first=True))
        ) as kernel:
            kernel.start()
            kernel.queue([Cell(begin, "perfnb's set-up", own=True)])
            kernel.advance()
            kernel.queue([*cells, Cell(f"{_SESSION}.end_notebook()", "perfnb's summing up", own=True)])
            try:
                kernel.advance()
            except KeyboardInterrupt:
                with suppress(KeyboardInterrupt):  # a second one does not wait for the kernel
                    kernel.interrupt()
                    kernel.advance()
        profile = with_advice(_assembled(Mailbox(Path(folder)), cells), config, path.name)
    return Evidence((), path.name, (kernel.problem,) if kernel.problem else (), profile)


def _assembled(mailbox: Mailbox, cells: Sequence[Cell]) -> NotebookProfile:
    """Build the profile, renumbering cells from their execution counts to their positions in the notebook."""
    log, waiting, labels = CellLog(is_live=False), iter(cells), {}
    for run in mailbox.runs():
        if cell := next((cell for cell in waiting if cell.source.startswith(run.cost.source)), None):
            labels[cell_label(run.cost.number, is_live=True)] = cell_label(cell.number, is_live=False)
            lines = tuple(replace(row, file=labels.get(row.file, row.file)) for row in run.lines)
            log.add(replace(run, cost=replace(run.cost, number=cell.number), lines=lines))
    profile, last = log.profile(), mailbox.closing()
    if last is None:
        return profile
    return replace(
        profile,
        variables=last.variables,
        machine=last.machine,
        stacks=last.stacks and _relabelled(last.stacks, labels),
        notes=(*profile.notes, *last.notes),
    )


def _relabelled(stacks: Profile, labels: dict[str, str]) -> Profile:
    frames = tuple(replace(frame, file=labels.get(frame.file, frame.file)) for frame in stacks.frames)
    return replace(stacks, frames=frames)
