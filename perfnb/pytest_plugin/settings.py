"""pytest's command line, as the gate's settings."""

import pytest

from perfnb.config.timeout import timeout_seconds
from perfnb.kernels.kernel import KernelSettings
from perfnb.model.errors import UsageError
from perfnb.pytest_plugin.summary import report_paths
from perfnb.revisions.git import Repository
from perfnb.revisions.options import LOOKS, CompareOptions


def kernel_settings(config: pytest.Config) -> KernelSettings:
    return KernelSettings(timeout_seconds=timeout_seconds(config.getoption("perfnb_timeout")))


def comparison_options(config: pytest.Config) -> CompareOptions:
    revision, build, pairs, never = (
        config.getoption(f"perfnb_{name}") for name in ("against", "build", "pairs", "no_against")
    )
    if revision is not None and never:
        raise UsageError("--perfnb-against and --perfnb-no-against contradict each other; give one")
    if pairs is not None and pairs < LOOKS[0]:
        raise UsageError(f"--perfnb-pairs: a comparison needs at least {LOOKS[0]} process pairs")
    return CompareOptions(revision=revision, build=build, pairs=pairs, never=never)


def check_settings(config: pytest.Config) -> None:
    """Validate the settings before any test runs."""
    kernel_settings(config)
    report_paths(config)
    if (revision := comparison_options(config).revision) is not None:
        folder = config.invocation_params.dir / config.args[0].partition("::")[0] if config.args else None
        inside = next(filter(lambda each: each.is_dir(), (folder, *folder.parents))) if folder else None
        Repository.around(inside or config.rootpath).resolve(revision)
