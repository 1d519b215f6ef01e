"""What a syscall tracer saw during one run."""

from collections import Counter

from msgspec import field

from perfnb.model.record import Record

# Handing over the GIL makes a varying number of these, so live totals leave them out.
SCHEDULER_CALLS = frozenset({"futex", "sched_yield"})

SMALL_TRANSFER_BYTES = 512
"""Below this, entering the kernel costs more than copying the data."""

READS = frozenset(("read", "pread64", "recvfrom", "readv", "preadv", "preadv2", "recvmsg"))
WRITES = frozenset(("write", "writev", "pwrite64", "pwritev", "pwritev2", "sendto", "sendmsg"))
OPENS = frozenset(("open", "openat", "openat2"))
LOOKUPS = {
    **dict.fromkeys(("open", "stat", "lstat", "access", "readlink"), 0),
    **dict.fromkeys(("openat", "openat2", "newfstatat", "statx", "faccessat", "faccessat2", "readlinkat"), 1),
}
"""For each lookup syscall, the index of its path argument. If that is 1, argument 0 is a directory's fd."""
SLEEPS = frozenset(("nanosleep", "clock_nanosleep"))


class SyscallRow(Record, frozen=True):
    """All calls of one kind from one line. ``bytes`` is ``None`` for calls that move no data."""

    line: int | None
    syscall: str
    calls: int
    errors: int | None
    seconds: float | None
    """An imported file may lack errors or times."""
    bytes: int | None
    importing: int | None = None
    """How many of the calls were made inside a first import."""
    unsteady: int | None = None
    """How many of the others depend on timing: a kernel's output, and reads of pipes and sockets."""


class Repeat(Record, frozen=True):
    """Something that one line did ``count`` times, outside any first import."""

    line: int | None
    count: int
    subject: str
    """The path, program or call concerned."""
    amount: int
    """A quantity whose meaning depends on the list that holds this record: see ``IoPatterns``."""


class Cores(Record, frozen=True):
    """What the scheduler counted for the traced threads and processes."""

    seconds: float
    """The length of the traced run."""
    runnable_seconds: float
    """The time spent on a core or waiting for one, summed over all threads and the tracer."""
    busy_threads: int
    """The most threads alive at once that wanted a core for most of their life."""
    busy_cpu_seconds: float
    busy_delay_seconds: float
    """How long the busy threads waited for a core, in sum."""
    line: int | None
    """The line that started most of the busy threads, or else the one that waited longest."""


class IoPatterns(Record, frozen=True):
    """Repeated I/O that the host rules need and that the rows do not show.

    Each list holds its largest few entries, largest first.
    """

    small_reads: tuple[Repeat, ...] = ()
    small_writes: tuple[Repeat, ...] = ()
    """Runs of tiny transfers on a file, or on a "pipe" or "socket". ``amount`` is their bytes."""
    opens: tuple[Repeat, ...] = ()
    """Repeated opens of one path. ``amount`` is how many of them were for writing."""
    missing: tuple[Repeat, ...] = ()
    """Lookups that found no file. ``subject`` is the commonest path, and ``amount`` its share of them."""
    processes: tuple[Repeat, ...] = ()
    """Children started. ``subject`` is the latest program, and ``amount`` the most alive at once."""
    mappings: tuple[Repeat, ...] = ()
    """Fresh memory from mmap, excluding stacks and Python's own arenas. ``amount`` is its bytes."""
    waits: tuple[Repeat, ...] = ()
    """Calls in which the main thread blocked. ``amount`` is their nanoseconds."""
    cores: Cores | None = None


class FileUse(Record, frozen=True):
    """The absolute paths that a run used. They are never stored, since they name the user's folders."""

    changed: tuple[str, ...]
    appended: dict[str, int]
    """The bytes that it wrote to each file which it did not begin anew."""
    read: tuple[str, ...]
    """Files and folders that it opened to read, or tried to, except those that it had first overwritten."""
    looked_up: tuple[str, ...]
    """The same for calls such as ``stat``."""
    already_open: tuple[str, ...]
    is_complete: bool
    removed: tuple[str, ...] = ()
    """What it deleted or renamed, and had not made itself."""


class OthersStops(Record, frozen=True):
    """The calls of other threads and of child processes, and about how long the tracer held those up."""

    calls: int
    seconds: float


class SyscallTrace(Record, frozen=True):
    rows: tuple[SyscallRow, ...]
    backend: str
    """The source of the trace: "ptrace" or "perf" for a live one, or the name of the importing tool."""
    overhead_seconds: float
    """The estimated time that tracing added to the run, also by holding up its threads and children."""
    gap: str | None = None
    """Why calls are missing, if any are. The counts are then lower bounds."""
    imported: bool = False
    io_patterns: IoPatterns | None = field(default=None, name="habits")
    """``None`` in an imported trace."""
    streamed: int = 0
    """How many of the calls were read from the tracepoints, with no stop."""
    lost_events: int = 0
    """Syscall entries and exits that overflowed the tracepoints' buffer. Any loss sets ``gap``."""
    import_seconds: float = 0.0
    """Roughly how much of the traced run went on first imports, which no rerun repeats."""
    written_bytes: int | None = None
    """What the run wrote to the user's files."""
    has_uncounted_writes: bool = False
    """Whether it also wrote where no call shows the size, as through a memory map."""

    def counts(self, syscall: str) -> bool:
        """Whether the call is in the total. An imported total stays as its tool gave it."""
        return self.imported or syscall not in SCHEDULER_CALLS

    @property
    def total(self) -> int:
        return sum(row.calls for row in self.rows if self.counts(row.syscall))

    def by_name(self) -> Counter[str]:
        calls: Counter[str] = Counter()
        for row in self.rows:
            calls[row.syscall] += row.calls
        return calls
