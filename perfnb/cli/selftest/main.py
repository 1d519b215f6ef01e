"""Running the self-test's steps, and reporting on them."""

import platform
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import msgspec

from perfnb.cli.selftest.outcome import Outcome, differences, judged
from perfnb.cli.selftest.workloads import WORKLOADS
from perfnb.collect.gpu.cuda.children import ChildFailed, ask_child
from perfnb.collect.gpu.cuda.collector import obstacle
from perfnb.model.record import printable_json
from perfnb.model.version import __version__

_STEP_TIMEOUT_SECONDS = 300


def run_selftest(folder: Path) -> int:
    """Return 0 if every check that ran passed, 1 if one failed, and 2 if the test could not run."""
    cause = obstacle()
    machine = Outcome("not run", cause) if cause else _step("devices", folder)
    if machine.status != "measured":
        return _cannot_run(machine.detail)
    outcomes: dict[str, Outcome] = {}
    results = {"perfnb": __version__, "python": platform.python_version(), "steps": outcomes}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, outcome in _steps(folder, machine):
            outcomes[name] = outcome
            # After each step, so that a hung or interrupted test still leaves what it had found.
            (folder / "selftest.json").write_bytes(msgspec.json.format(printable_json(results)))
            print(f"{outcome.status:<9} {name}: {outcome.detail}", flush=True)
    except OSError as error:
        return _cannot_run(f"{folder} cannot be written ({error.strerror})")
    tally = Counter(outcome.status for outcome in outcomes.values())
    print(f"{tally['passed']} passed, {tally['FAILED']} failed, {tally['not run']} not run; see {folder}")
    return 1 if tally["FAILED"] else 0


def _cannot_run(cause: str) -> int:
    print(f"The GPU self-test cannot run: {cause}")
    return 2


def _steps(folder: Path, machine: Outcome) -> Iterator[tuple[str, Outcome]]:
    yield "devices", machine
    yield "no context", _step("untouched", folder)
    for name in WORKLOADS:
        ours = _step("counts", folder, name)
        yield f"{name} workload", ours
        yield f"{name} against torch.profiler", _profiler_step(ours, folder, name)
    yield "report", _step("report", folder)
    yield "attach and detach", _step("reattach", folder)
    yield "overhead", _step("overhead", folder)


def _profiler_step(ours: Outcome, folder: Path, name: str) -> Outcome:
    if not ours.figures:
        return Outcome("not run", "perfnb has no counts to compare")
    theirs = _step("torch_profiler", folder, name)
    if theirs.status != "measured":
        return theirs
    problems = [
        f"{problem}, according to torch.profiler" for problem in differences(ours.figures, theirs.figures)
    ]
    return judged(problems, "the same bytes, launches and readbacks", theirs.figures)


def _step(step: str, folder: Path, *arguments: str) -> Outcome:
    try:
        return ask_child(
            "perfnb.cli.selftest.steps", [step, str(folder), *arguments], Outcome, _STEP_TIMEOUT_SECONDS
        )
    except ChildFailed as error:
        return Outcome("FAILED", f"its process {error}")
