"""What perfnb knows of each module of the standard library. One that is not listed is unknown."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SAFE = _names(
    # No state, or only caches and the objects that they hand out.
    "__future__ annotationlib argparse array ast audioop base64 binascii bisect bz2 chunk cmath "
    "collections colorsys compression configparser contextlib contextvars copy crypt dataclasses "
    "datetime difflib dis enum errno fnmatch fractions getopt graphlib gzip hashlib heapq hmac html "
    "imghdr ipaddress itertools json keyword linecache lzma marshal math numbers opcode operator "
    "optparse pickle pickletools plistlib pprint pyexpat queue quopri re reprlib sched secrets shlex "
    "sndhdr sre_compile sre_constants sre_parse stat statistics string stringprep struct symtable "
    "textwrap timeit token tokenize tomllib traceback types typing unicodedata uu uuid weakref xdrlib "
    "zlib "
    # Their state is saved and put back.
    "random warnings "
    # Their effects are system calls, which the tracer judges.
    "aifc dbm filecmp ftplib getpass glob grp http imaplib io mailbox mmap netrc nntplib "
    "pathlib platform poplib pwd select selectors shelve smtplib spwd ssl subprocess sunau sysconfig "
    "tarfile telnetlib wave xmlrpc zipfile"
)

_SAFE_EXCEPT = {
    "abc": "register",
    "asyncio": (
        "add_reader add_signal_handler add_writer remove_signal_handler set_child_watcher set_debug "
        "set_default_executor set_event_loop set_event_loop_policy set_exception_handler set_task_factory"
    ),
    "builtins": "__import__ __subclasses__",
    "calendar": "different_locale setfirstweekday",
    "codecs": "register register_error unregister",
    "concurrent": "InterpreterPoolExecutor interpreters",
    "csv": "field_size_limit register_dialect unregister_dialect",
    "decimal": "BasicContext DefaultContext Emax Emin ExtendedContext capitals clamp setcontext traps",
    "email": "add_alias add_charset add_codec",
    "functools": "register",
    "gc": "freeze get_objects get_referents get_referrers set_debug set_threshold unfreeze",
    "gettext": "bindtextdomain install textdomain",
    "inspect": "currentframe getmodule getouterframes stack trace",
    "logging": (
        "addLevelName captureWarnings dictConfig disable fileConfig listen propagate setFormatter "
        "setLogRecordFactory setLoggerClass setStream shutdown"
    ),
    "mimetypes": "add_type init",
    "multiprocessing": (
        "ShareableList SharedMemory log_to_stderr set_executable set_forkserver_preload set_start_method"
    ),
    "os": (
        "add_dll_directory environb putenv register_at_fork sched_setaffinity set_blocking set_inheritable "
        "setegid seteuid setgid setgroups setpgid setpgrp setregid setresgid setresuid setreuid setsid "
        "setuid umask unsetenv"
    ),
    "resource": "prlimit setrlimit",
    "shutil": (
        "register_archive_format register_unpack_format unregister_archive_format unregister_unpack_format"
    ),
    "socket": "setdefaulttimeout",
    "sys": (
        "_current_frames _getframe activate_stack_trampoline addaudithook deactivate_stack_trampoline "
        "monitoring reconfigure remote_exec set_asyncgen_hooks set_coroutine_origin_tracking_depth "
        "set_int_max_str_digits setdlopenflags setprofile setrecursionlimit setswitchinterval settrace"
    ),
    "tempfile": "tempdir",
    "threading": "setprofile setprofile_all_threads settrace settrace_all_threads stack_size",
    "time": "tzset",
    "tracemalloc": "clear_traces reset_peak start stop",
    "urllib": "install_opener",
    "xml": "register_namespace registerDOMImplementation",
    "zoneinfo": "clear_cache reset_tzpath",
}
SAFE_EXCEPT = {module: _names(names) for module, names in _SAFE_EXCEPT.items()}
"""By module, the functions and attributes that change something irreversibly, or that reach any object."""

UNKNOWN = _names(
    # They keep registries or process-wide settings.
    "atexit copyreg encodings faulthandler fcntl fileinput locale mailcap signal site syslog webbrowser "
    # They load or run any code.
    "code codeop compileall ctypes distutils doctest ensurepip imp importlib lib2to3 modulefinder "
    "pkgutil py_compile pyclbr pydoc pydoc_data runpy unittest venv zipapp zipimport "
    # They hook into the interpreter.
    "bdb cProfile cgitb pdb profile pstats trace "
    # They drive terminals, windows, devices and servers.
    "antigravity asynchat asyncore cgi cmd curses idlelib msilib msvcrt nis ossaudiodev pipes pty "
    "readline rlcompleter smtpd socketserver tabnanny termios this tkinter tty turtle turtledemo winreg "
    "winsound wsgiref "
    # The interpreter's own.
    "_aix_support _android_support _apple_support _bootsubprocess _colorize _frozen_importlib "
    "_frozen_importlib_external _interpchannels _interpqueues _interpreters _ios_support _lsprof _msi "
    "_osx_support _overlapped _pyrepl _remote_debugging _scproxy _sitebuiltins _suggestions _winapi _wmi "
    "_curses_panel _posixshmem"
)

WITH_ADAPTER = frozenset({"sqlite3"})

_PARTS = {
    "abc": "_py_abc",
    "ast": "_ast_unparse",
    "codecs": "_codecs_cn _codecs_hk _codecs_iso2022 _codecs_jp _codecs_kr _codecs_tw _multibytecodec",
    "collections": "_collections_abc",
    "compression": "_zstd",
    "datetime": "_pydatetime _strptime",
    "dbm": "_gdbm",
    "decimal": "_pydecimal",
    "hashlib": "_blake2 _md5 _sha1 _sha2 _sha256 _sha3 _sha512",
    "html": "_markupbase",
    "io": "_pyio",
    "math": "_pylong",
    "opcode": "_opcode_metadata",
    "os": "genericpath nt ntpath posix posixpath",
    "pickle": "_compat_pickle",
    "re": "_sre",
    "subprocess": "_posixsubprocess",
    "threading": "_thread _threading_local",
    "urllib": "nturl2path",
    "warnings": "_py_warnings",
    "weakref": "_weakrefset",
    "xml": "_elementtree",
}
_PUBLIC = {part: module for module, parts in _PARTS.items() for part in parts.split()}


def public_name(package: str) -> str:
    """The package that a private or platform-specific one implements: ``csv`` for ``_csv``."""
    if package in SAFE or package in UNKNOWN:
        return package
    return _PUBLIC.get(package) or package.removeprefix("_")
