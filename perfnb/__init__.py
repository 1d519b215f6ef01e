"""Is it faster, is it still right, and why?

In a notebook, run ``%load_ext perfnb`` and put ``%%perfcheck`` on a cell. From Python, use
:func:`check`, :func:`compare`, :func:`tune`, :func:`bench`, :func:`sweep`, :func:`record` and
:func:`load`. Each gives a :class:`Report`.
"""

# Next to nothing is imported until it is used: `%load_ext perfnb` should be instant, and the tracer's
# helper process imports this package without site-packages on its path.
from __future__ import annotations

import sys as _sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from perfnb.adapters import Adapter
    from perfnb.api.bench import bench
    from perfnb.api.functions import check, compare
    from perfnb.api.loading import load
    from perfnb.api.probing import probe
    from perfnb.api.recording import Recording, record
    from perfnb.api.report import Report
    from perfnb.api.rules import rule
    from perfnb.api.sweep import sweep
    from perfnb.api.tuning import tune
    from perfnb.interop.assessment import assess_pairs
    from perfnb.interop.identity import validate_identity
    from perfnb.model.errors import FormatError, PerfCheckFailed, PerfnbError, TuningError, UsageError
    from perfnb.model.version import __version__

__all__ = [
    "Adapter",
    "FormatError",
    "PerfCheckFailed",
    "PerfnbError",
    "Recording",
    "Report",
    "TuningError",
    "UsageError",
    "__version__",
    "assess_pairs",
    "bench",
    "check",
    "compare",
    "load",
    "probe",
    "record",
    "rule",
    "sweep",
    "tune",
    "validate_identity",
]

_HOMES = {
    "adapters": ("Adapter",),
    "api.bench": ("bench",),
    "api.functions": ("check", "compare"),
    "api.loading": ("load",),
    "api.probing": ("probe",),
    "api.recording": ("Recording", "record"),
    "api.report": ("Report",),
    "api.rules": ("rule",),
    "api.sweep": ("sweep",),
    "api.tuning": ("tune",),
    "interop.assessment": ("assess_pairs",),
    "interop.identity": ("validate_identity",),
    "model.errors": ("FormatError", "PerfCheckFailed", "PerfnbError", "TuningError", "UsageError"),
    "model.version": ("__version__",),
}

if "_pytest" not in _sys.modules:  # pytest imports the plugin even where no test uses it
    from perfnb.state import wgpu_notes as _wgpu_notes

    _wgpu_notes.start()


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"perfnb.{module}"), name)
    raise AttributeError(f"module 'perfnb' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


def load_ipython_extension(shell: InteractiveShell) -> None:
    """Called by ``%load_ext perfnb``."""
    from perfnb.ipython.extension import install

    install(shell)


def unload_ipython_extension(shell: InteractiveShell) -> None:
    """Called by ``%unload_ext perfnb``."""
    from perfnb.ipython.extension import uninstall

    uninstall(shell)
