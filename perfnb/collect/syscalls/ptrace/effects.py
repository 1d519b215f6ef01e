"""Deciding which syscalls are side effects: things that a rerun would do to the world again."""

from __future__ import annotations

import os
import stat

from perfnb.collect.syscalls.ptrace import effect_kinds as kinds
from perfnb.collect.syscalls.ptrace.tasks import Process, Task, read_link

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from perfnb.collect.syscalls.protocol import Effect, Request

    Inspector = Callable[[Task, Sequence[int]], Effect | None]

NETWORK = kinds.USED_NETWORK, ""
NEW_PROCESS = kinds.STARTED_PROCESS, ""
UNTRACED_WORKERS = kinds.USED_UNTRACED_WORKERS, ""
CLOSES = {"close": 0, "dup2": 1, "dup3": 1}
"""For each call that closes a descriptor, the index of that argument."""

AT_FDCWD = -100
_AF_UNIX, _AF_NETLINK = 1, 16
_PROT_WRITE, _MAP_SHARED, _MAP_ANONYMOUS = 2, 1, 0x20
_LOCAL_LOOKUPS = ("nscd", "/userdb/", "/sss/", "nvidia", "cuda-uvm")

# call: (kind, argument with the folder's descriptor or None, argument with the path)
PATH_CALLS: dict[str, tuple[str, int | None, int]] = {
    **dict.fromkeys(("unlink", "rmdir"), (kinds.DELETED, None, 0)),
    **dict.fromkeys(("mkdir", "mknod", "creat"), (kinds.CREATED, None, 0)),
    **dict.fromkeys(("link", "symlink"), (kinds.CREATED, None, 1)),
    **dict.fromkeys(("mkdirat", "mknodat"), (kinds.CREATED, 0, 1)),
    **dict.fromkeys(("renameat", "renameat2"), (kinds.RENAMED, 0, 1)),
    **dict.fromkeys(
        ("chmod", "chown", "lchown", "truncate", "utime", "utimes"), (kinds.CHANGED_FILE, None, 0)
    ),
    **dict.fromkeys(("setxattr", "lsetxattr", "removexattr", "lremovexattr"), (kinds.CHANGED_FILE, None, 0)),
    **dict.fromkeys(
        ("fchmodat", "fchmodat2", "fchownat", "futimesat", "utimensat"), (kinds.CHANGED_FILE, 0, 1)
    ),
    "unlinkat": (kinds.DELETED, 0, 1),
    "rename": (kinds.RENAMED, None, 0),
    "linkat": (kinds.CREATED, 2, 3),
    "symlinkat": (kinds.CREATED, 1, 2),
}
# call: argument with the descriptor
WRITES = {
    **dict.fromkeys(("write", "writev", "pwrite64", "pwritev", "pwritev2", "sendfile", "vmsplice"), 0),
    **dict.fromkeys(("sendto", "sendmsg", "sendmmsg", "shutdown", "ftruncate", "fallocate"), 0),
    **dict.fromkeys(("fchmod", "fchown", "fsetxattr", "fremovexattr"), 0),
    **dict.fromkeys(("splice", "copy_file_range"), 2),
}
_READS = ("read", "readv", "recvfrom", "recvmsg", "recvmmsg", "accept", "accept4", "getdents64")
_ALWAYS = {
    **dict.fromkeys(("io_uring_enter", "io_submit"), kinds.USED_ASYNC_IO),
    **dict.fromkeys(("mount", "umount2", "chroot", "unshare", "setns"), kinds.CHANGED_SYSTEM_VIEW),
    **dict.fromkeys(("msgsnd", "msgrcv", "mq_timedsend", "mq_timedreceive"), kinds.USED_MESSAGE_QUEUE),
    "setpriority": kinds.CHANGED_PRIORITY,
    "pidfd_send_signal": kinds.SENT_SIGNAL,
}


class EffectWatcher:
    """Finds side effects. Each of its ``inspectors`` names the one that a call will have if it succeeds."""

    def __init__(self, request: Request, target: Process) -> None:
        self.wrote_console = False
        self.pipes_lead_to_workers = False
        self.missed_workers = False
        self._cache_dirs = tuple(request["cache_dirs"])
        self._console = {target.inherited.get(fd) for fd in request["console_fds"]}
        self._event_loop = {target.inherited.get(fd) for fd in request["loop_fds"]}
        self.quiet_targets = self._console | self._event_loop
        """Targets where small writes come from the kernel, and not from the code."""
        self.inspectors: dict[str, Inspector] = {
            **dict.fromkeys(PATH_CALLS, self._path_call),
            **dict.fromkeys(WRITES, self._write),
            **dict.fromkeys(_READS, self._read),
            **dict.fromkeys(_ALWAYS, lambda task, _: (_ALWAYS[task.name], "")),
            **dict.fromkeys(("open", "openat", "openat2"), self._open),
            **dict.fromkeys(("connect", "bind"), self._connect),
            **dict.fromkeys(CLOSES, self._close),
            "lseek": lambda task, args: None if args[1] == 0 and args[2] == 1 else self._read(task, args),
            "mmap": self._map,
            "kill": lambda _, args: (kinds.SENT_SIGNAL, "") if c_int(args[1]) else None,
            "execve": lambda task, args: (kinds.STARTED_PROGRAM, task.process.memory.text(args[0])),
        }

    def _is_users_file(self, path: str) -> bool:
        if path.startswith(("/dev/shm/", "/dev/mqueue/")):
            return not path.startswith(("/dev/shm/sem.", "/dev/shm/joblib_"))  # the pools' own
        if path.startswith(("/dev/", "/proc/", "/memfd:")) or not path.startswith("/"):
            return False
        return "/__pycache__/" not in path + "/" and not (path + "/").startswith(self._cache_dirs)

    def _path_call(self, task: Task, args: Sequence[int]) -> Effect | None:
        kind, folder, name = PATH_CALLS[task.name]
        path = resolve_path(task, AT_FDCWD if folder is None else c_int(args[folder]), args[name])
        return (kind, path) if self._is_users_file(path) else None

    def file_to_create(self, task: Task, args: Sequence[int]) -> tuple[str, int]:
        """The user's file that an open call may create or truncate (or ""), and the call's flags."""
        folder, name, flags = (AT_FDCWD, *args[:2]) if task.name == "open" else args[:3]
        if task.name == "openat2":
            flags = task.process.memory.word(flags)
        path = resolve_path(task, c_int(folder), name) if flags & (os.O_CREAT | os.O_TRUNC) else ""
        return path if self._is_users_file(path) else "", flags

    def _open(self, task: Task, args: Sequence[int]) -> Effect | None:
        path, flags = self.file_to_create(task, args)
        # SQLite opens with O_CREAT even to read, which changes nothing where the file exists.
        if path and (flags & (os.O_TRUNC | os.O_EXCL) or not os.path.exists(path)):
            return kinds.WROTE, path
        folder, name = (AT_FDCWD, args[0]) if task.name == "open" else args[:2]
        path = path or resolve_path(task, c_int(folder), name)
        return (kinds.USED_NAMED_PIPE, path) if self._is_users_file(path) and _is_pipe(path) else None

    def _write(self, task: Task, args: Sequence[int]) -> Effect | None:
        fd = c_int(args[WRITES[task.name]])
        target = task.target_of(fd)
        if target in self._console:
            self.wrote_console = True
            return None
        if self._is_users_file(target):
            return kinds.WROTE, target
        if _inherited(task, fd):
            return self._through_old_channel(target)
        if task.name == "sendto":
            return _addressed(task, args[4])
        if task.name in ("sendmsg", "sendmmsg"):
            return _addressed(task, task.process.memory.word(args[1]))
        return None

    def _read(self, task: Task, args: Sequence[int]) -> Effect | None:
        fd = c_int(args[0])
        target = _inherited(task, fd)
        if target is None:
            return None
        if target.lower().endswith((".otf", ".pfb", ".ttc", ".ttf")):  # FreeType seeks before every read
            return None
        if fd == 0:
            return kinds.READ_STDIN, ""
        if self._is_users_file(target) and target not in self._console:
            return kinds.MOVED_POSITION, target
        return self._through_old_channel(target)

    def _through_old_channel(self, target: str) -> Effect | None:
        if target in self._event_loop or target in self._console:
            return None
        if target.startswith("socket:"):
            return kinds.USED_OPEN_CONNECTION, ""
        if not target.startswith("pipe:"):
            return None
        if self.missed_workers:
            return UNTRACED_WORKERS
        return None if self.pipes_lead_to_workers else (kinds.USED_OPEN_PIPE, "")

    def _connect(self, task: Task, args: Sequence[int]) -> Effect | None:
        return _addressed(task, args[1])

    def _close(self, task: Task, args: Sequence[int]) -> Effect | None:
        fd = c_int(args[CLOSES[task.name]])
        target = _inherited(task, fd)
        task.process.targets.pop(fd, None)
        task.process.inherited.pop(fd, None)
        if target is None or target in self._console or target.startswith("anon_inode:"):
            return None
        return kinds.CLOSED_OPEN_FILE, target

    def _map(self, task: Task, args: Sequence[int]) -> Effect | None:
        if maps_for_writing(args):
            target = task.target_of(c_int(args[4]))
            if self._is_users_file(target):
                return kinds.MAPPED_FOR_WRITING, target
        return None


def open_descriptors(pid: int) -> dict[int, str]:
    try:
        links = {int(fd): read_link(f"/proc/{pid}/fd/{fd}") for fd in os.listdir(f"/proc/{pid}/fd")}
    except OSError:
        return {}
    return {fd: target for fd, target in links.items() if target}


def maps_for_writing(args: Sequence[int]) -> bool:
    return bool(args[2] & _PROT_WRITE and args[3] & _MAP_SHARED and not args[3] & _MAP_ANONYMOUS)


def _is_pipe(path: str) -> bool:
    try:
        return stat.S_ISFIFO(os.stat(path).st_mode)
    except (OSError, ValueError):
        return False


def _inherited(task: Task, fd: int) -> str | None:
    """What the descriptor points to, if it did so before the run. Untraced threads free numbers too."""
    target = task.process.inherited.get(fd)
    return (
        target
        if target and task.target_of(fd).removesuffix(" (deleted)") == target.removesuffix(" (deleted)")
        else None
    )


def _addressed(task: Task, pointer: int) -> Effect | None:
    address = task.process.memory.read(pointer, 110) if pointer else b""
    family = int.from_bytes(address[:2], "little")
    if family in (0, _AF_NETLINK):
        return None
    if family != _AF_UNIX:
        return NETWORK
    name = os.fsdecode(address[2:].lstrip(b"\0").partition(b"\0")[0])
    return None if any(word in name for word in _LOCAL_LOOKUPS) else (kinds.USED_SOCKET, name)


def resolve_path(task: Task, folder: int, pointer: int) -> str:
    path = task.process.memory.text(pointer) if pointer else ""
    if not path.startswith("/"):
        base = read_link(f"/proc/{task.tid}/cwd") if folder == AT_FDCWD else task.target_of(folder)
        path = f"{base}/{path}"
    return os.path.normpath(path)


def c_int(register: int) -> int:
    """A C int: the register's upper half is undefined."""
    return ((register & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000
