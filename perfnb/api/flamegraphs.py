"""Writing flamegraphs into the folder that the config names."""

import os
from pathlib import Path

from msgspec.structs import replace

from perfnb.formats.golden import golden_path
from perfnb.model.check import Check, Evidence
from perfnb.model.config import Config
from perfnb.model.errors import PerfnbError
from perfnb.report.export import SPEEDSCOPE, save

KEPT_FOR_SYSCALLS = (
    "the config turns flamegraphs on, but the only run was used for syscall tracing; add --flamegraph to "
    "profile that run instead"
)


def store_flamegraphs(check: Check, config: Config) -> Check:
    """Write a check's flamegraphs, and return it with a note of where they went, or why they did not."""
    measurement, profiling = check.measurement, config.profiling
    if not any(variant.profile for variant in measurement.variants):
        options = measurement.options
        if not (profiling.flamegraphs and options.once and not options.flamegraph):
            return check
        unmeasured = {"flamegraph": KEPT_FOR_SYSCALLS} | measurement.unmeasured
        return replace(check, measurement=replace(measurement, unmeasured=unmeasured))
    if profiling.flamegraph_dir is None:
        return check
    # "cell 3" is in every notebook.
    name = check.name
    if not measurement.named and measurement.notebook:
        name = f"{measurement.notebook.removesuffix('.ipynb').removesuffix('.py').replace('/', ' ')} {name}"
    picture = golden_path(Path(profiling.flamegraph_dir), name).with_suffix(".svg")
    try:
        for path in (picture, picture.with_name(picture.stem + SPEEDSCOPE)):
            save(Evidence((check,)), path)
        note = (
            f"The flamegraph is in {os.path.relpath(picture, config.root)}, with a speedscope file beside it."
        )
    except PerfnbError as error:
        note = f"The flamegraph was not stored: {error}."
    return replace(check, measurement=replace(measurement, notes=(*measurement.notes, note)))
