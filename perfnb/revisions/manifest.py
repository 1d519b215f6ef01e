"""Filling in the manifest of what a comparison compared."""

from collections.abc import Sequence
from typing import Any

from perfnb.model.measurement import Measurement
from perfnb.model.revisions import Process
from perfnb.revisions.files import digest
from perfnb.revisions.provenance import LoadedFiles
from perfnb.revisions.workspace import Workspace


class Identities:
    """Hashes of the code that the kernels loaded, for the manifest.

    Which files a kernel loads depends on the path that it takes, and an extra import is not a change of
    runtime. So each hash covers the files that any comparable kernel loaded, preferring a kernel's own
    reading of a file. Two hashes then differ only if some file had different contents.
    """

    def __init__(self, workspace: Workspace, pairs: Sequence[tuple[LoadedFiles, LoadedFiles]]) -> None:
        self._workspace, self._first = workspace, pairs[0]
        self._kind = "runtime" if workspace.baseline.is_working_tree else "application"
        self._own: list[dict[str, str]] = [{}, {}]
        self._native: list[dict[str, str]] = [{}, {}]
        for pair in reversed(pairs):
            for arm, used in enumerate(pair):
                self._own[arm] |= used.own
                self._native[arm] |= used.native
        if self._kind == "application":
            old, new = self._native
            self._native = [new | old, old | new]

    def modules(self) -> dict[str, tuple[str, ...]]:
        return {
            side.arm: tuple(sorted(own)) for side, own in zip(self._workspace.sides, self._own, strict=True)
        }

    def process(self, arm: int, used: LoadedFiles, peak_bytes: int | None = None) -> Process:
        packages: dict[str, dict[str, str]] = {"python": {"interpreter": used.interpreter}}
        for name, sha256 in (self._native[arm] | used.native).items():
            packages.setdefault(name.partition("/")[0], {})[name] = sha256
        hashes = {package: digest(files) for package, files in sorted(packages.items())}
        return Process(peak_bytes, digest(self._own[arm] | used.own), hashes)

    def manifest(
        self, workload: str, measured: tuple[Measurement, Measurement], *, once: bool
    ) -> dict[str, Any]:
        workspace, machine, options = self._workspace, measured[1].machine, measured[1].options
        assert machine is not None
        tolerance = ", ".join(
            f"{name} {value:g}"
            for name, value in (("rtol", options.rtol), ("atol", options.atol))
            if value is not None
        )
        manifest: dict[str, Any] = {
            "comparison_kind": self._kind,
            "workload": workload,
            "model_identity": "whatever the notebook loads; perfnb knows of no model apart from the inputs",
            "input_identity": workspace.input_identity,
            "cache_state": f"a fresh kernel for each run, timed {'on its first run' if once else 'warm'}",
            "allocation_policy": f"PYTHONMALLOC={machine.environment.get('PYTHONMALLOC', 'default')}; "
            "garbage collection as the notebook left it",
            "timed_scope": "the variant's code, untraced, without its set-up or the restoring of its inputs",
            "hardware_identity": f"{machine.cpu}, {machine.cores} cores, {machine.architecture}",
            "oracle_identity": "none: --no-compare"
            if options.no_compare
            else f"the baseline's results, by structure, within {tolerance or 'the tolerance of each type'}"
            + "".join(f", whatever the {aspect}" for aspect in options.ignore),
        }
        for arm, (side, used, measurement) in enumerate(
            zip(workspace.sides, self._first, measured, strict=True)
        ):
            process, host = self.process(arm, used), measurement.machine or machine
            manifest[side.arm] = {
                "source_revision": side.revision,
                "source_tree_sha256": side.tree_sha256,
                "binary_sha256": process.binary_sha256,
                "native_hashes": process.runtime_sha256,
                "compiler_sha256": used.interpreter,
                "toolchain_identity": workspace.toolchain.identity,
                "build_environment": workspace.toolchain.environment,
                "software": ", ".join((host.interpreter, *map(" ".join, host.libraries.items()))),
            }
        return manifest
