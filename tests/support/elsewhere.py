"""A stand-in for macOS or Windows: perfnb's own modules, and no others, find Linux's interfaces gone."""

import builtins
import errno
import sys

_LINUX = {
    "os": {"sched_getaffinity", "sched_setaffinity", "memfd_create", "pidfd_open", "pipe2", "O_PATH"},
    "select": {"epoll"},
}
_POSIX = {
    "os": {
        "pread",
        "wait4",
        "killpg",
        "fork",
        "getuid",
        "geteuid",
        "setsid",
        "O_NONBLOCK",
        "O_NOFOLLOW",
        "uname",
    },
    "signal": {
        "SIGKILL",
        "SIGSYS",
        "SIGHUP",
        "SIGQUIT",
        "SIGCHLD",
        "pthread_sigmask",
        "pthread_kill",
        "setitimer",
    },
    "select": {"poll"},
}


class _Lacking:
    def __init__(self, module, gone, changed):
        vars(self).update(changed, _module=module, _gone=gone)

    def __getattr__(self, name):
        if name in self._gone:
            raise AttributeError(f"module {self._module.__name__!r} has no attribute {name!r}")
        return getattr(self._module, name)

    def __setattr__(self, name, value):
        setattr(self._module, name, value)


def pretend(platform):
    assert not any(name.startswith("perfnb.") for name in sys.modules)
    windows, real_import = platform == "win32", builtins.__import__
    changed = {"sys": {"platform": platform}, "os": {"name": "nt" if windows else "posix"}}

    def importing(name, globals=None, locals=None, fromlist=(), level=0):
        module = real_import(name, globals, locals, fromlist, level)
        if not str((globals or {}).get("__name__")).startswith("perfnb."):
            return module
        if windows and name in ("fcntl", "resource", "pwd", "termios"):
            raise ModuleNotFoundError(f"No module named {name!r}")
        gone = _LINUX.get(name, set()) | (_POSIX.get(name, set()) if windows else set())
        return _Lacking(module, gone, changed.get(name, {})) if gone or name in changed else module

    def refuse_proc(event, arguments):
        if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(
            ("/proc/", "/sys/")
        ):
            frame = sys._getframe(1)
            while frame.f_back and frame.f_globals["__name__"].partition(".")[0] in sys.stdlib_module_names:
                frame = frame.f_back
            if frame.f_globals["__name__"].startswith("perfnb."):
                raise FileNotFoundError(errno.ENOENT, "No such file or directory", arguments[0])

    builtins.__import__ = importing
    sys.addaudithook(refuse_proc)
