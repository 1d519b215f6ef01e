"""Signs of side effects in the code itself, for when no tracer can show them, or not early enough."""

from perfnb import adapters
from perfnb.model.reasons import Kind, Reason
from perfnb.sandbox.walk import Walk

_LIBRARIES = (
    *("aiohttp", "ftplib", "http", "httpx", "requests", "smtplib", "socket", "urllib.request", "urllib3"),
    *("multiprocessing", "shutil", "subprocess", "tempfile", "webbrowser"),
)
_RAW_OPENERS = frozenset(("dup", "eventfd", "memfd_create", "open", "openpty", "pipe", "pipe2"))
_OS_CALLS = frozenset(
    ("chmod", "close", "fork", "kill", "link", "lseek", "makedirs", "popen", "read", "remove", "removedirs")
) | {"rename", "renames", "replace", "symlink", "system", "truncate", "utime", "write", *_RAW_OPENERS}
_METHODS = frozenset(("hardlink_to", "mkdir", "rmdir", "symlink_to", "touch", "unlink", "urlopen"))
_PATH_METHODS = frozenset(("chmod", "rename", "replace"))
_WRITERS = frozenset(("dump", "save", "to_json", "writerow", "writerows")) | {
    "write",
    "write_bytes",
    "write_text",
    "writelines",
}


def likely_side_effects(walk: Walk, *, writes_were_seen: bool) -> list[Reason]:
    """Why the code may have side effects. ``writes_were_seen`` if I/O counters already cover writing."""
    modules = {name.partition(".")[0] for name in walk.libraries}
    direct = {name.partition(".")[2] for name in walk.libraries if name.startswith(("os.", "posix.", "nt."))}
    found = {
        library
        for library in _LIBRARIES
        if any(name == library or name.startswith(f"{library}.") for name in walk.libraries)
    }
    found |= direct & (_OS_CALLS | _METHODS) | walk.attributes & _METHODS
    if "os" in walk.libraries:
        found |= walk.attributes & _OS_CALLS
    if "pathlib" in modules:
        found |= walk.attributes & _PATH_METHODS
    if not writes_were_seen:
        found |= walk.attributes & _WRITERS.union(*(adapter.file_writers for adapter in adapters.loaded()))
    if "open" in walk.attributes or any(name.endswith(".open") for name in walk.libraries):
        found |= {f"open(..., {mode!r})" for mode in walk.strings if _is_write_mode(mode)}
    return [Reason(Kind.MENTIONS_EFFECT, ", ".join(sorted(found)[:3]))] if found else []


def outlasting_calls(walk: Walk) -> list[Reason]:
    """The calls that may leave the process changed. Running the code would show that too late to undo it."""
    modules = {name.partition(".")[0] for name in walk.libraries}
    names = walk.attributes | {name.rpartition(".")[2] for name in walk.libraries}
    found = names & {"chdir", "fchdir"} if modules & {"os", "posix", "nt"} else set()
    if modules & {"threading", "_thread"} and "start" in names and "join" not in names:
        found |= names & {"Thread", "Timer"}
    return [Reason(Kind.MAY_OUTLAST, name) for name in sorted(found | names & {"start_new_thread"})]


def opens_raw_descriptors(walk: Walk) -> bool:
    """Whether the code can open a descriptor that no object will close."""
    through_os = "os" in walk.libraries and not _RAW_OPENERS.isdisjoint(walk.attributes)
    return through_os or any(f"posix.{name}" in walk.libraries for name in _RAW_OPENERS)


def _is_write_mode(text: str) -> bool:
    return text.replace("b", "", 1).replace("t", "", 1) in ("w", "a", "x", "w+", "a+", "x+", "r+")
