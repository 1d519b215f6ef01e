"""The tuner's cache: one versioned JSON file for each search, named after its key."""

import json
import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from perfnb.formats.evidence import parse_json
from perfnb.formats.files import read_text, write_atomically
from perfnb.formats.migration import migrate_trial
from perfnb.model.errors import FormatError
from perfnb.model.record import Record, printable
from perfnb.model.tuning import Trial

FORMAT = "perfnb-tuning-cache-v1"
MAX_ENTRIES = 200


class Entry(Record, frozen=True):
    key: str
    complete: bool
    """False for a search that was cut short, which the next one resumes."""
    trials: dict[str, Trial]
    """By the configuration's position in its space."""
    may_quote_data: bool = True
    """True in an entry from version 0.1.0, whose reasons hold exceptions' messages and differing values."""
    clock: str = ""
    why_wall: str = ""
    """As in ``Tuning``."""
    files: dict[str, str] = {}  # noqa: RUF012 (msgspec copies it)
    """The files that the code read, as ``InputFiles.stamps`` has them."""


def cache_folder() -> Path:
    import platformdirs

    return (
        Path(os.environ.get("PERFNB_CACHE_DIR") or platformdirs.user_cache_dir("perfnb")).expanduser()
        / "tuning"
    )


def read_entry(path: Path) -> Entry | None:
    """``None`` if there is none. Raises ``FormatError`` for one that cannot be used."""
    if not os.path.lexists(path):
        return None
    try:
        data = parse_json(read_text(path))
    except FormatError as error:
        raise FormatError(str(error).removeprefix(f"{path}: ")) from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(f'it has no "format": "{FORMAT}"')
    try:
        entry = msgspec.convert(data, Entry)
        msgspec.json.encode(entry)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise FormatError(str(error)) from None
    if entry.key != path.stem:
        raise FormatError("it belongs to another search")
    return replace(entry, trials={position: migrate_trial(each) for position, each in entry.trials.items()})


def write_entry(path: Path, entry: Entry) -> None:
    is_new = not os.path.lexists(path)
    write_atomically(path, json.dumps({"format": FORMAT, **msgspec.to_builtins(printable(entry))}) + "\n")
    if is_new:
        with suppress(OSError):  # another process is pruning too
            entries = sorted(path.parent.glob("?" * len(entry.key) + ".json"), key=os.path.getmtime)
            for old in entries[:-MAX_ENTRIES]:
                old.unlink()


def remove_entry(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
