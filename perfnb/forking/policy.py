"""What a confined copy may ask of Linux. Both architectures share the constants here."""

import errno
import platform
from collections.abc import Collection
from functools import cache

from perfnb.forking import libc
from perfnb.forking.bpf import (
    ALLOW,
    ARCHITECTURE,
    ERRNO,
    KILL,
    NUMBER,
    TRAP,
    argument,
    decide,
    on_calls,
    when,
)

AUDIT_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}

_READS = "read readv pread64 preadv preadv2 recvfrom recvmsg recvmmsg"
_WRITES = "write writev pwrite64 pwritev pwritev2 sendto sendfile ftruncate fallocate shutdown"
# These act only on the process itself, or on descriptors, and it has none that lead outside.
_HARMLESS = f"""
    {_READS} {_WRITES.replace("sendto", "")}
    close close_range dup dup2 dup3 lseek pipe pipe2 memfd_create eventfd eventfd2 copy_file_range splice tee
    fsync fdatasync fadvise64 readahead getsockname getpeername getsockopt setsockopt
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat getdents
    getdents64 getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr getcwd chdir fchdir umask
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2
    mmap munmap mremap mprotect brk msync mincore mlock mlock2 munlock mlockall munlockall mbind membarrier
    get_mempolicy set_mempolicy pkey_alloc pkey_free pkey_mprotect map_shadow_stack
    futex futex_waitv futex_wait futex_wake futex_requeue set_robust_list set_tid_address rseq arch_prctl
    exit exit_group wait4 waitid restart_syscall sched_yield
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack signalfd
    signalfd4 pause alarm getitimer setitimer timer_create timer_settime timer_gettime timer_getoverrun
    timer_delete timerfd_create timerfd_settime timerfd_gettime
    nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid getppid gettid getuid geteuid getgid getegid getresuid getresgid getgroups getpgrp getpgid getsid
    capget uname sysinfo getrandom getcpu getrusage getrlimit setrlimit getpriority ioprio_get
    sched_getaffinity sched_getparam sched_getscheduler sched_getattr sched_get_priority_max
    sched_get_priority_min sched_rr_get_interval
"""
_OPEN_TO_CHANGE = 0o3 | 0o100 | 0o1000 | 0o20000000  # the access mode, O_CREAT, O_TRUNC and O_TMPFILE
_CLONE_THREAD, _AF_UNIX, _SOCK_STREAM, _PROT_WRITE, _MAP_SHARED, _MAP_ANONYMOUS = 0x10000, 1, 1, 2, 1, 0x20
_FCNTL_OWN = (0, 1, 2, 3, 4, 5, 36, 1030, 1031, 1032, 1033, 1034)  # dup, flags, lock tests, pipe size, seals
_FCNTL_LOCKS, _LOCK_EX = (6, 7, 37, 38), 2
# TCGETS, TCGETS2, TIOCGPGRP, TIOCGWINSZ, FIONREAD, FIONBIO, FIONCLEX, FIOCLEX
_IOCTLS = (0x5401, 0x802C542A, 0x540F, 0x5413, 0x541B, 0x5421, 0x5450, 0x5451)
# Questions, a thread's or a map's name, timer slack, huge pages, adopting orphans, and who may trace it.
_PRCTLS = (
    2,
    3,
    15,
    16,
    21,
    23,
    29,
    30,
    36,
    37,
    39,
    41,
    42,
    51,
    52,
    56,
    64,
    0x41555856,
    0x53564D41,
    0x59616D61,
)
_ADVICE = (*range(26), 102, 103)  # all but the poisoning of pages
_MAX_LISTED_DESCRIPTORS = 400  # a program's length is limited; the others fail with EBADF

_allow, _kill, _trap = decide(ALLOW), decide(KILL), decide(TRAP)


def program(
    pid: int, children: Collection[int], unusable: Collection[int], unwritable: Collection[int]
) -> bytes:
    """Build a copy's filter. Using a disabled descriptor is fatal, since the code might swallow an error."""
    unusable = sorted(unusable)[:_MAX_LISTED_DESCRIPTORS]
    unwritable = [*unusable, *sorted(unwritable)[:_MAX_LISTED_DESCRIPTORS]]
    of_file = when(
        argument(3), [_MAP_SHARED], when(argument(4), unwritable, _kill), _MAP_SHARED | _MAP_ANONYMOUS
    )
    signalled = [0, pid, -pid, *children, *(-child for child in children)]  # it leads a group of its own
    rules = (
        on_calls(_READS, when(argument(0), unusable, _kill)),
        on_calls(_WRITES, when(argument(0), unwritable, _kill)),
        on_calls("mmap", when(argument(2), [_PROT_WRITE], of_file, _PROT_WRITE)),
        on_calls("kill", when(argument(0), signalled, _allow), when(argument(1), [0], _allow)),
        on_calls(
            "tgkill tkill rt_sigqueueinfo rt_tgsigqueueinfo process_vm_readv",
            when(argument(0), [pid], _allow),
        ),
        on_calls("sched_setaffinity prlimit64", when(argument(0), [0, pid], _allow)),
        fixed_rules(),
    )
    return when(ARCHITECTURE, [AUDIT_ARCHITECTURES[platform.machine()]], b"".join(rules)) + _kill


@cache
def fixed_rules() -> bytes:
    """The rules that are the same for every copy. What is trapped goes to ``emulation``."""
    pretend, missing = decide(ERRNO), decide(ERRNO | errno.ENOSYS)
    newest = max(libc.syscall_numbers().values())
    no_address = when(argument(4), [0], when(argument(4, high_half=True), [0], _allow))
    rules = (
        on_calls("openat", when(argument(2), [0], _allow, _OPEN_TO_CHANGE), _trap),
        on_calls("open", when(argument(1), [0], _allow, _OPEN_TO_CHANGE), _trap),
        on_calls("madvise", when(argument(2), _ADVICE, _allow)),
        on_calls("ioctl", when(argument(1), _IOCTLS, _allow)),
        # A reader's lock is granted without being taken, or a copy could keep the parent from writing.
        on_calls("fcntl", when(argument(1), _FCNTL_OWN, _allow), when(argument(1), _FCNTL_LOCKS, pretend)),
        on_calls("flock", when(argument(1), [0], pretend, _LOCK_EX)),
        on_calls(_HARMLESS, _allow),
        on_calls("clone", when(argument(0), [_CLONE_THREAD], _allow, _CLONE_THREAD)),
        on_calls("prctl", when(argument(0), _PRCTLS, _allow)),
        on_calls("setpriority", when(argument(0), [0], when(argument(1), [0], _allow))),
        on_calls("sched_setscheduler sched_setparam sched_setattr", when(argument(0), [0], _allow)),
        on_calls(
            "socket socketpair", when(argument(0), [_AF_UNIX], when(argument(1), [_SOCK_STREAM], _allow, 0xF))
        ),
        on_calls("sendto", no_address),
        on_calls("connect fchown mkdir mkdirat unlink unlinkat", _trap),
        # A filter cannot read these calls' arguments. Callers fall back on the older ones.
        on_calls("clone3 openat2", missing),
        when(NUMBER, range(newest + 1, 1024), missing),
    )
    return b"".join(rules)
