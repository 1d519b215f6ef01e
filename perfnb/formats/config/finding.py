"""Finding the configuration that governs a folder."""

import os
from pathlib import Path

from perfnb.model.config import Config
from perfnb.model.errors import FormatError

FILE_NAMES = ("perfnb.toml", "pyproject.toml", "renacer.toml")


def config_for(folder: Path, explicit: Path | None = None) -> Config:
    """Read ``explicit``, or the nearest file at or above ``folder``. Every call reads afresh."""
    if explicit is not None:
        config = _read(os.path.abspath(explicit), discovered=False)
        if config is None:
            raise FormatError(f"{explicit}: it has no [tool.perfnb] table")
        return config
    start = here = os.path.abspath(folder)
    while True:
        for name in FILE_NAMES:
            path = os.path.join(here, name)
            # A broken link is still meant as a config, and skipping it would drop its budgets.
            if os.path.lexists(path) and (config := _read(path, discovered=True)):
                return config
        here, below = os.path.dirname(here), here
        if here == below:
            return Config(start, os.path.join(start, "golden_traces"))


def _read(path: str, *, discovered: bool) -> Config | None:
    # Imported here, so that a notebook with no config file never loads the TOML parser.
    from perfnb.formats.config.document import discovered_settings, settings_in

    file = Path(path)
    settings = discovered_settings(file) if discovered else settings_in(file)
    if settings is None:
        return None
    from perfnb.formats.config.schema import config_of

    return config_of(file, *settings)
