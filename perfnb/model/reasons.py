"""Why something happened, as data. Code decides by the kind; ``render.reasons`` supplies the words."""

from __future__ import annotations

from collections.abc import Iterator
from enum import StrEnum, auto

from perfnb.model.record import Record


class Kind(StrEnum):
    QUOTED = auto()
    """Text that was worded elsewhere, such as in a stored record."""

    # What a run did to the world.
    FORKED = auto()
    REPLACED_STREAM = auto()
    LEFT_DESCRIPTOR = auto()
    CHANGED_FOLDER = auto()
    LEFT_THREAD = auto()
    LEFT_TASK = auto()
    LEFT_JOBS = auto()
    LEFT_PROCESS = auto()
    MADE_WIDGET = auto()
    LIBRARY_EFFECT = auto()
    MENTIONS_EFFECT = auto()
    TRACER_FAILED = auto()
    TRACE_INCOMPLETE = auto()

    # What the syscall tracer saw a run do. Its helper sends these by value.
    WROTE = auto()
    CREATED = auto()
    MAY_HAVE_CREATED = auto()
    DELETED = auto()
    RENAMED = auto()
    CHANGED_FILE = auto()
    MAPPED_FOR_WRITING = auto()
    MOVED_POSITION = auto()
    CLOSED_OPEN_FILE = auto()
    READ_STDIN = auto()
    USED_NETWORK = auto()
    USED_SOCKET = auto()
    USED_OPEN_CONNECTION = auto()
    USED_OPEN_PIPE = auto()
    USED_NAMED_PIPE = auto()
    USED_UNTRACED_WORKERS = auto()
    USED_ASYNC_IO = auto()
    USED_MESSAGE_QUEUE = auto()
    STARTED_PROCESS = auto()
    STARTED_PROGRAM = auto()
    STARTED_UNKNOWN_PROGRAM = auto()
    SENT_SIGNAL = auto()
    CHANGED_PRIORITY = auto()
    CHANGED_SYSTEM_VIEW = auto()
    TARGET_WAS_GONE = auto()

    # What the I/O counters saw a run do, where there is no tracer.
    RAN_SOME_PROGRAM = auto()
    WROTE_SOMEWHERE = auto()

    # Why state cannot be saved or put back.
    UNKNOWN_LIBRARY = auto()
    WORKER_PROCESSES = auto()
    IRREVERSIBLE_CALL = auto()
    IS_UNSAVABLE = auto()
    HOLDS_UNSAVABLE = auto()
    USES_UNSAVABLE = auto()
    ADDS_CALLBACKS = auto()
    MAY_OUTLAST = auto()
    RESIZES_ARRAY = auto()
    RELEASES_OBJECT = auto()
    SHARED_STATE = auto()
    LATE_STATE = auto()
    IMPORT_CHANGES_STATE = auto()
    MAY_CHANGE_UNSAVABLE = auto()
    BEING_ITERATED = auto()
    TOO_MANY_OBJECTS = auto()
    LARGE_INPUT = auto()
    INPUTS_TOO_LARGE = auto()
    CHANGES_TOO_LARGE = auto()
    LOW_MEMORY = auto()
    CHANGED_UNSAVABLE = auto()
    RESTORE_FAILED = auto()

    # Why there were no reruns.
    ONCE_GIVEN = auto()
    IN_FORKED_CHILD = auto()
    UNFINISHED = auto()
    NEEDS_REPEAT = auto()
    RUN_TOO_SLOW = auto()
    ROUND_TOO_SLOW = auto()
    INTERRUPTED_EARLY = auto()
    RERUN_ABANDONED = auto()
    RERUN_RAISED = auto()
    RESET_RAISED = auto()
    RERUN_DIFFERED = auto()
    LEAKS_DESCRIPTORS = auto()
    RECORDING = auto()
    COMMAND = auto()
    NO_WINNER = auto()

    # Why no forked copy can be made, or what became of one.
    FORK_SWITCHED_OFF = auto()
    FORK_NEEDS_LINUX = auto()
    CANNOT_CONFINE = auto()
    NO_MEMORY_TO_FORK = auto()
    COPY_NOT_MADE = auto()
    COPY_HUNG = auto()
    COPY_TIMED_OUT = auto()
    COPY_CONFINED = auto()
    COPY_DIED = auto()
    COPY_RAISED = auto()

    # Why reruns were not in the kernel.
    RERUN_IN_COPY = auto()
    RERUN_IN_FRESH_COPIES = auto()

    # Why a forked copy cannot be used instead of the kernel.
    NO_COPY = auto()
    NEEDS_GPU = auto()
    NEEDS_WORKERS = auto()
    NEEDS_OWN_THREADS = auto()
    USED_THREADS = auto()
    NOT_REPEATABLE = auto()
    STOPPED_AFTER_EFFECT = auto()
    ONLY_LAST_RAN = auto()
    SEVERAL = auto()

    # Why a rerun's memory is only a lower bound.
    ALLOCATOR_UNSEEN = auto()
    ALLOCATOR_NOT_EMPTIED = auto()
    MEMORY_IN_OTHER_PROCESSES = auto()
    NATIVE_MEMORY_NEEDS_LINUX = auto()
    MALLOC_NOT_COUNTED = auto()

    # Why the cell that --vs names cannot be the baseline.
    BASELINE_NOT_RERUN = auto()
    BASELINE_RAISED = auto()
    HAD_SIDE_EFFECTS = auto()

    # How the cell that --vs names differs from what it was.
    BASELINE_HAS_NO_WORK = auto()
    BASELINE_GIVES_OTHER = auto()

    # How results differ, other than in a value.
    PRINTS_OTHER_NUMBERS = auto()
    FILE_LINE_DIFFERS = auto()
    INHERITS_ANSWER = auto()
    RUN_RAISED = auto()

    # Why results are unchecked.
    NO_COMPARE = auto()
    NOT_UNDONE = auto()
    CHANGED_USED_FILE = auto()
    COMPARISON_INTERRUPTED = auto()
    COMPARISON_RAISED = auto()
    HANDOVER_RAISED = auto()
    LABEL_NOT_COMPARED = auto()
    NOT_TRANSFERABLE = auto()
    COPY_LOST_RESULTS = auto()
    NAME_NOT_SET = auto()
    NO_SHARED_RESULT = auto()
    ONLY_PREVIEWS_AGREE = auto()
    ONLY_SUMMARIES_AGREE = auto()
    OWN_ANSWERS_DIFFER = auto()
    OWN_ANSWERS_UNCOMPARED = auto()
    OWN_ANSWER = auto()
    FILES_UNCHECKED = auto()
    OWN_FILE = auto()
    FILE_FORMAT_UNKNOWN = auto()
    FILE_LEFT_OPEN = auto()
    FILE_LEFT_OUT = auto()
    FILE_TOO_LARGE = auto()
    FILE_UNREADABLE = auto()
    PRINTS_OTHER_TEXT = auto()
    PRINTS_ABRIDGED = auto()
    HELD_THE_ANSWER = auto()
    MAY_INHERIT_MEMORY = auto()
    TABLE_HELD_THE_ANSWER = auto()
    TABLES_DIFFER = auto()
    TEXT_ABRIDGED = auto()
    OWN_REMOVAL = auto()
    ENVIRONMENTS_DIFFER = auto()
    GLOBAL_FROZEN = auto()
    CHANGES_NOTHING = auto()
    BASELINE_INHERITS = auto()
    NO_RESULT_ON_BOTH_SIDES = auto()
    HAS_NO_RESULTS = auto()
    BASELINE_VARIES = auto()
    NOT_COMPARABLE = auto()
    NOT_COMPUTED = auto()
    KEYS_WITHOUT_EQUALITY = auto()
    EQUALITY_GAVE_NO_ANSWER = auto()
    INTERNALS_DIFFER = auto()
    SOURCE_DIFFERS = auto()
    TYPE_UNKNOWN = auto()

    # What happened at the machine-wide timing lock.
    LOCK_UNUSABLE = auto()
    LOCK_TIMED_OUT = auto()
    LOCK_STILL_HELD = auto()
    LOCK_WAITED = auto()

    # Why a search cannot check results, or names no winner.
    SEARCH_RAN_ONCE = auto()
    REFERENCE_HAS_EFFECT = auto()
    REFERENCE_VARIES = auto()
    REFERENCE_WRITES_LESS = auto()
    REFERENCE_OUTVOTED_BY_SLOWER = auto()
    REFERENCE_OUTVOTED = auto()
    REFERENCE_NOT_COPIED = auto()
    PARAMETER_FROZEN = auto()
    OUTPUT_NOT_RESTORED = auto()
    NOTHING_TO_COMPARE = auto()
    OUTPUT_OVER_READ_LIMIT = auto()
    RESULTS_OVER_READ_LIMIT = auto()
    RESULTS_UNREADABLE = auto()
    VALIDATOR_ACCEPTS_ANYTHING = auto()
    VALIDATOR_RETURNED_NONE = auto()
    VALIDATOR_RETURNED_OTHER = auto()

    # What became of one configuration.
    RAISED = auto()
    SETUP_RAISED = auto()
    VALIDATOR_RAISED = auto()
    VALIDATOR_REFUSED = auto()
    VALIDATOR_ASSERTED = auto()
    DIFFERS = auto()
    DIFFERS_WHERE_UNWRITTEN = auto()
    CHANGES_OTHER_INPUT = auto()
    NEVER_SETS = auto()
    NEVER_WRITES = auto()
    WRITES_ONLY_PART = auto()
    LEFT_AS_IT_WAS = auto()
    FAILED_RECHECK = auto()
    KEPT_FAILING = auto()
    NO_VALID_SAMPLE = auto()
    SOME_SAMPLES_FAILED = auto()
    WORKER_LOST = auto()
    TRIAL_TIMED_OUT = auto()
    TRIAL_CRASHED = auto()
    TRIAL_DEADLOCKED = auto()
    SEARCH_USES_THREADS = auto()
    SEARCHED_IN_KERNEL = auto()
    SEARCHED_ON_GPU = auto()
    NOT_KEPT = auto()
    DROPPED_EARLY = auto()
    SLOWER = auto()
    NOT_TRIED = auto()

    # Why a search left configurations untried.
    SEARCH_STOPPED = auto()
    SEARCH_INTERRUPTED = auto()
    OUT_OF_TIME = auto()
    OUT_OF_TIME_RESUMABLE = auto()
    MANY_SIDE_EFFECTS = auto()
    EXECUTOR_REFUSED = auto()


class MemoryKind(StrEnum):
    """The kinds of memory that a kernel may write its answer to, and that cannot always be restored."""

    DEVICE = auto()
    MAPPED = auto()


class Reason(Record, frozen=True):
    """Why something happened. Its template in ``render.reasons`` shows which fields each kind uses."""

    kind: Kind
    subject: str = ""
    """What it is about: a variable, a variant, a path."""
    detail: str = ""
    """Text from outside perfnb, such as an exception's, or a second name."""
    line: int | None = None
    amount: float = 0
    limit: float = 0
    causes: tuple[Reason, ...] = ()
    memory: MemoryKind | None = None
    """For state that cannot be put back, the kind of memory that it is, if it is one of those."""

    def with_causes(self) -> Iterator[Reason]:
        """This reason and all its causes, recursively."""
        yield self
        for cause in self.causes:
            yield from cause.with_causes()


def because(kind: Kind, *causes: Reason, subject: str = "") -> Reason:
    return Reason(kind, subject, causes=causes)


def quoted(text: str) -> Reason:
    return Reason(Kind.QUOTED, detail=text)
