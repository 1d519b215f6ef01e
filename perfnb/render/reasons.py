"""The English for each kind of reason. Nothing reads these sentences back, so reword them freely."""

from string import Formatter
from typing import Any

from perfnb.model.reasons import Kind, Reason
from perfnb.model.units import counted, format_bytes, format_seconds

_REPEAT = "--repeat reruns it anyway"
_OVER_COPY_LIMIT = "would take {amount:bytes}, over the limit of {limit:bytes}"
_OVER_TIME_LIMIT = "takes {amount:time}, over the limit of {limit:time}"
_SUSPECT = "the first configuration, {subject}, may be the wrong one: "
_SAY_WHICH = "; give the right answer with --reference, or a test of it with --validate"

WORDING = {
    Kind.QUOTED: "{detail}",
    Kind.FORKED: "it forked",
    Kind.REPLACED_STREAM: "it closed or replaced {subject}",
    Kind.LEFT_DESCRIPTOR: "it left a file descriptor open",
    Kind.CHANGED_FOLDER: "it changed the working directory",
    Kind.LEFT_THREAD: "it left a thread running",
    Kind.LEFT_TASK: "it left an asyncio task running",
    Kind.LEFT_JOBS: "it left work running in a pool",
    Kind.LEFT_PROCESS: "it left a process running",
    Kind.MADE_WIDGET: "it made a widget",
    Kind.LIBRARY_EFFECT: "{detail}",
    Kind.MENTIONS_EFFECT: (
        "its code mentions {subject}, and there is no syscall trace to rule out a side effect"
    ),
    Kind.TRACER_FAILED: "the tracer failed in mid-run, so its side effects are unknown",
    Kind.TRACE_INCOMPLETE: "side effects may have gone unseen, because {detail}",
    Kind.WROTE: "{who} wrote {subject}",
    Kind.CREATED: "{who} created {subject}",
    Kind.MAY_HAVE_CREATED: "{who} may have created {subject}",
    Kind.DELETED: "{who} deleted {subject}",
    Kind.RENAMED: "{who} renamed {subject}",
    Kind.CHANGED_FILE: "{who} changed {subject}",
    Kind.MAPPED_FOR_WRITING: "{who} mapped {subject} for writing",
    Kind.MOVED_POSITION: "{who} moved the file position of {subject}, which was already open",
    Kind.CLOSED_OPEN_FILE: "{who} closed {subject}, which was already open",
    Kind.READ_STDIN: "{who} read standard input",
    Kind.USED_NETWORK: "{who} used the network",
    Kind.USED_SOCKET: "{who} used the socket {subject}",
    Kind.USED_OPEN_CONNECTION: "{who} used a connection that was already open",
    Kind.USED_OPEN_PIPE: "{who} used a pipe that was already open",
    Kind.USED_NAMED_PIPE: "{who} used the named pipe {subject}",
    Kind.USED_UNTRACED_WORKERS: "{who} sent work to processes that could not be traced",
    Kind.USED_ASYNC_IO: "{who} used asynchronous I/O that a trace cannot see into",
    Kind.USED_MESSAGE_QUEUE: "{who} used a message queue",
    Kind.STARTED_PROCESS: "{who} started a process",
    Kind.STARTED_PROGRAM: "{who} started the program {subject}",
    Kind.STARTED_UNKNOWN_PROGRAM: "{who} started the program",
    Kind.SENT_SIGNAL: "{who} sent a signal",
    Kind.CHANGED_PRIORITY: "{who} changed a process's priority",
    Kind.CHANGED_SYSTEM_VIEW: "{who} changed its namespaces, mounts or root directory",
    Kind.TARGET_WAS_GONE: (
        "{who} may have had a side effect: the target of its {subject} call was gone before the tracer "
        "could identify it"
    ),
    Kind.RAN_SOME_PROGRAM: "it ran another program",
    Kind.WROTE_SOMEWHERE: "it wrote to a file, pipe or device",
    Kind.UNKNOWN_LIBRARY: "it uses {subject}, whose state perfnb cannot put back",
    Kind.WORKER_PROCESSES: "it uses worker processes, whose state perfnb cannot put back",
    Kind.IRREVERSIBLE_CALL: "it uses {subject}, which changes {detail} irreversibly",
    Kind.IS_UNSAVABLE: "{variable} is {detail}",
    Kind.HOLDS_UNSAVABLE: "{variable} holds {detail}",
    Kind.USES_UNSAVABLE: "it uses {detail}",
    Kind.ADDS_CALLBACKS: "it calls {subject}, and its callbacks would pile up",
    Kind.MAY_OUTLAST: "it calls {subject}, whose effect may outlast the run",
    Kind.RESIZES_ARRAY: "it resizes the array `{subject}` in place",
    Kind.RELEASES_OBJECT: "it drops the last reference to `{subject}`, whose finaliser can run only once",
    Kind.SHARED_STATE: "another thread, a task or a callback can change `{subject}`",
    Kind.LATE_STATE: (
        "it was the first to import or cache `{subject}`, so there is no earlier state to restore"
    ),
    Kind.IMPORT_CHANGES_STATE: "its import of {subject} changes the cell's data (import it in the set-up)",
    Kind.MAY_CHANGE_UNSAVABLE: "it could change {detail} in `{subject}` irreversibly",
    Kind.BEING_ITERATED: "an iterator over `{subject}` is still in use, and any change would end it",
    Kind.TOO_MANY_OBJECTS: "it can reach more than {limit:,} objects, too many to save",
    Kind.LARGE_INPUT: "that spares a copy of `{subject}`, which is very large",
    Kind.INPUTS_TOO_LARGE: (
        f"saving its inputs {_OVER_COPY_LIMIT} (raise --copy-limit, or make the arrays read-only)"
    ),
    Kind.CHANGES_TOO_LARGE: f"saving its inputs and its changes {_OVER_COPY_LIMIT} (raise --copy-limit)",
    Kind.LOW_MEMORY: "there is not enough memory to keep copies of its data; free some, or use less data",
    Kind.CHANGED_UNSAVABLE: "it changed {detail} in `{subject}`",
    Kind.RESTORE_FAILED: "it changed `{subject}` irreversibly: {detail}",
    Kind.ONCE_GIVEN: "--once was given",
    Kind.IN_FORKED_CHILD: "this is a child process that the code forked",
    Kind.UNFINISHED: "{causes}, which the timing would miss; wait for it in the checked code",
    Kind.NEEDS_REPEAT: "{causes}; " + _REPEAT,
    Kind.RUN_TOO_SLOW: f"one run {_OVER_TIME_LIMIT}; a larger --max-time allows reruns",
    Kind.ROUND_TOO_SLOW: f"one round {_OVER_TIME_LIMIT}; --max-time {{detail}} gives the time for a verdict",
    Kind.INTERRUPTED_EARLY: "it was interrupted before any rerun was timed",
    Kind.RERUN_ABANDONED: "{causes}; --once skips the reruns",
    Kind.RERUN_RAISED: "a rerun raised {detail}",
    Kind.RESET_RAISED: "preparing a rerun failed with {detail}",
    Kind.RERUN_DIFFERED: "in a rerun, unlike in the first run, {causes}",
    Kind.LEAKS_DESCRIPTORS: "every run leaves a file descriptor open",
    Kind.RECORDING: "perfnb.record measures a single run",
    Kind.COMMAND: "perfnb run measures a single run",
    Kind.NO_WINNER: "no configuration was chosen",
    Kind.FORK_SWITCHED_OFF: "PERFNB_FORK=0 switches forked copies off",
    Kind.FORK_NEEDS_LINUX: "a forked copy needs Linux",
    Kind.CANNOT_CONFINE: "a forked copy cannot be blocked from side effects on this system ({detail})",
    Kind.NO_MEMORY_TO_FORK: "a forked copy needs {amount:bytes} of free memory, and there is {limit:bytes}",
    Kind.COPY_NOT_MADE: "no forked copy could be made ({detail})",
    Kind.COPY_HUNG: "in a forked copy it hung, waiting for threads that a fork does not copy",
    Kind.COPY_TIMED_OUT: "a forked copy gave no answer within {limit:time}",
    Kind.COPY_CONFINED: "in a forked copy it tried to reach a file, a connection or another process",
    Kind.COPY_DIED: "a forked copy died ({detail})",
    Kind.COPY_RAISED: "in a forked copy it raised {detail}",
    Kind.RERUN_IN_COPY: "Rerun in a forked copy of the kernel, because {causes}.",
    Kind.RERUN_IN_FRESH_COPIES: "Each rerun had a fresh forked copy of the kernel, because {causes}.",
    Kind.NO_COPY: "it could not run in a forked copy of the kernel either: {causes}",
    Kind.NEEDS_GPU: "the code uses a GPU",
    Kind.NEEDS_WORKERS: "the code uses worker processes",
    Kind.NEEDS_OWN_THREADS: "{subject} works on threads of its own",
    Kind.USED_THREADS: "the real run used other threads",
    Kind.NOT_REPEATABLE: "the state from before the real run was not saved",
    Kind.STOPPED_AFTER_EFFECT: "before that was known, {causes}, which must not happen twice",
    Kind.ONLY_LAST_RAN: "only the last variant ran, since {subject} could not have been undone: {causes}",
    Kind.SEVERAL: "{causes}",
    Kind.NOT_TRANSFERABLE: (
        "{subject} ran in a forked copy, and the results could not be pickled to compare them"
    ),
    Kind.COPY_LOST_RESULTS: "the results could not be compared in the forked copy, because {causes}",
    Kind.ALLOCATOR_UNSEEN: (
        "{subject} has native code, which may reuse memory that perfnb cannot see; write a "
        "perfnb.Adapter for it to measure that"
    ),
    Kind.ALLOCATOR_NOT_EMPTIED: (
        "{subject} may reuse native memory that perfnb cannot see, since its adapter could not empty its "
        "allocator"
    ),
    Kind.MEMORY_IN_OTHER_PROCESSES: "part of it ran in other processes, whose memory is only partly seen",
    Kind.NATIVE_MEMORY_NEEDS_LINUX: (
        "the native memory of {subject} can be fully seen only on Linux, with /proc and glibc's malloc"
    ),
    Kind.MALLOC_NOT_COUNTED: (
        "{subject} may allocate on other threads, and perfnb was installed without the malloc counter "
        "that sees those; install a C compiler and reinstall perfnb with pip's --no-cache-dir"
    ),
    Kind.BASELINE_NOT_RERUN: "{subject} was not rerun, because {causes}",
    Kind.BASELINE_RAISED: "{subject} raised {detail} on today's variables",
    Kind.HAD_SIDE_EFFECTS: "it had side effects ({causes})",
    Kind.BASELINE_HAS_NO_WORK: (
        "{subject} wrote to `{detail}` in its own cell, but changes nothing on the current variables; "
        "create `{detail}` again first, or put both in one cell as variants"
    ),
    Kind.BASELINE_GIVES_OTHER: (
        "On the current variables, {subject} gives a different {detail} than it did in its own cell."
    ),
    Kind.PRINTS_OTHER_NUMBERS: "it prints different numbers",
    Kind.INHERITS_ANSWER: (
        "`{subject}` held the answer before the run, and once that is overwritten, {detail}"
    ),
    Kind.ONLY_PREVIEWS_AGREE: "only the previews of {subject} agree: {detail}",
    Kind.ONLY_SUMMARIES_AGREE: "what agrees only sums up {subject}, and {detail}",
    Kind.OWN_ANSWERS_DIFFER: (
        "the variants store their answers under different names ({subject}), and {detail}"
    ),
    Kind.OWN_ANSWERS_UNCOMPARED: "some results have nothing to be compared with: {causes}",
    Kind.OWN_ANSWER: "only {subject} computes `{detail}`",
    Kind.FILE_LINE_DIFFERS: "line {amount:,} of {subject} differs",
    Kind.FILES_UNCHECKED: "the files that they write are not known to agree: {causes}",
    Kind.OWN_FILE: "only {subject} writes {detail}",
    Kind.FILE_FORMAT_UNKNOWN: "the bytes of {subject} differ, in a format whose values perfnb cannot read",
    Kind.FILE_LEFT_OPEN: "{subject} was left open, so it may be incomplete",
    Kind.FILE_LEFT_OUT: "the file {subject} is no part of the comparison",
    Kind.FILE_TOO_LARGE: "with {subject} they exceed {limit:bytes}, above which only identical bytes count",
    Kind.FILE_UNREADABLE: "{subject} could not be read",
    Kind.TABLE_HELD_THE_ANSWER: (
        "{subject} writes to the table {detail} but changes nothing, so the answer was already there; "
        "fill the table in the set-up"
    ),
    Kind.TABLES_DIFFER: "they leave different rows in the table {subject}",
    Kind.TEXT_ABRIDGED: (
        "the text in `{subject}` agrees, but it leaves values out; assign the values to a variable in each "
        "variant"
    ),
    Kind.OWN_REMOVAL: "only {subject} deletes or renames {detail}",
    Kind.ENVIRONMENTS_DIFFER: "they leave the environment variable {subject} different",
    Kind.RUN_RAISED: "it raises {subject}",
    Kind.CHANGES_NOTHING: (
        "{subject} writes to `{detail}` but changes nothing, so the answer was already there; create "
        "`{detail}` in the set-up"
    ),
    Kind.BASELINE_INHERITS: (
        "`{subject}` held the answer before the run, and the baseline does not write all of it; create "
        "it in the set-up"
    ),
    Kind.GLOBAL_FROZEN: (
        "`{subject}` was compiled with one value of the global `{detail}`, so it may ignore the value "
        "that a variant sets; pass `{detail}` as an argument"
    ),
    Kind.PRINTS_ABRIDGED: (
        "the printed text agrees, but it leaves values out; assign the answer to a variable in each variant"
    ),
    Kind.PRINTS_OTHER_TEXT: "the variants print different text, which may be their answers",
    Kind.HELD_THE_ANSWER: (
        "`{subject}` may have held the answer before the run, and could not be overwritten to test that; "
        "create it in the set-up"
    ),
    Kind.MAY_INHERIT_MEMORY: (
        "`{subject}` may have returned the memory that held the baseline's answer, and no further run "
        "could rule that out; use `zeros` to check the result"
    ),
    Kind.NO_COMPARE: "--no-compare was given",
    Kind.NOT_UNDONE: "{subject} could not be undone before {detail} ran: {causes}",
    Kind.CHANGED_USED_FILE: "it changed {subject}, which a later variant uses",
    Kind.COMPARISON_INTERRUPTED: "the comparison was interrupted",
    Kind.COMPARISON_RAISED: "the results could not be compared: {detail}",
    Kind.HANDOVER_RAISED: "the results could not be sent to the other kernel: {detail}",
    Kind.LABEL_NOT_COMPARED: "{subject} could not be compared ({detail})",
    Kind.NAME_NOT_SET: "neither variant sets `{subject}`",
    Kind.NO_SHARED_RESULT: "the variants share no result: no last value, common name or changed input",
    Kind.NO_RESULT_ON_BOTH_SIDES: "the sides share no result: no last value, common name or changed input",
    Kind.HAS_NO_RESULTS: "a recording or a table of cases has no results",
    Kind.NOT_COMPARABLE: "{subject} is a {detail}, which cannot be compared",
    Kind.NOT_COMPUTED: "{subject} is a {detail}, which cannot be compared; {causes} in each variant",
    Kind.KEYS_WITHOUT_EQUALITY: "{subject} has keys of type {detail}, which does not define ==",
    Kind.EQUALITY_GAVE_NO_ANSWER: "{subject} is a {detail}, whose == gives neither True nor False",
    Kind.TYPE_UNKNOWN: (
        "{subject} differs by what would be rounding in float32, but the type of its numbers is not known; "
        "if they are floats, give --rtol"
    ),
    Kind.SOURCE_DIFFERS: (
        "the variants leave different private attributes in `{subject}`, which may be only a cache; "
        "if so, name the answer with --compare"
    ),
    Kind.INTERNALS_DIFFER: (
        "{subject} is a {detail} that differs only in attributes that may be internal; end each "
        "variant with the values that matter"
    ),
    Kind.BASELINE_VARIES: (
        "the baseline's own results vary from process to process ({detail}); seed its random generators"
    ),
    Kind.LOCK_UNUSABLE: (
        "Timed without the machine-wide lock, which could not be opened ({detail}); "
        "PERFNB_LOCK sets its path."
    ),
    Kind.LOCK_TIMED_OUT: (
        "Another perfnb process kept the timing lock for {amount:.0f} s, so both were timing at once."
    ),
    Kind.LOCK_STILL_HELD: (
        "Another perfnb process has kept the timing lock since an earlier check, so both were timing at once."
    ),
    Kind.LOCK_WAITED: "Waited {amount:.1f} s for another perfnb process to finish timing.",
    Kind.SEARCH_RAN_ONCE: "{causes}, so it ran only once; " + _REPEAT,
    Kind.REFERENCE_HAS_EFFECT: "in the reference function {causes}; " + _REPEAT,
    Kind.REFERENCE_VARIES: "the reference's result differs from run to run ({causes})",
    Kind.REFERENCE_WRITES_LESS: (
        _SUSPECT + "{detail} writes everything that it writes, and {amount:of more number}" + _SAY_WHICH
    ),
    Kind.REFERENCE_OUTVOTED_BY_SLOWER: (
        _SUSPECT + "{amount:of slower configuration}, such as {detail}, gave another answer" + _SAY_WHICH
    ),
    Kind.REFERENCE_OUTVOTED: (
        _SUSPECT + "{amount:,} configurations, such as {detail}, agree on another answer, and only "
        "{limit:,} on its answer" + _SAY_WHICH
    ),
    Kind.PARAMETER_FROZEN: (
        "`{subject}` was cached or compiled for one value of `{detail}`, and would ignore the others; "
        "pass `{detail}` as an argument, or define `{subject}` in the cell"
    ),
    Kind.REFERENCE_NOT_COPIED: "the reference's result cannot be copied ({detail})",
    Kind.OUTPUT_NOT_RESTORED: (
        "{causes}, which cannot be restored, so a kernel that does nothing would inherit the right answer; "
        "make a fresh output in the set-up"
    ),
    Kind.NOTHING_TO_COMPARE: (
        "there is nothing to compare, since the reference returns no value, sets no result and changes "
        "no input"
    ),
    Kind.OUTPUT_OVER_READ_LIMIT: (
        "`{subject}` may be the output, and is over the --read-limit of {limit:bytes}"
    ),
    Kind.RESULTS_OVER_READ_LIMIT: (
        "checking would read back {amount:bytes} or more, over the --read-limit of {limit:bytes}"
    ),
    Kind.RESULTS_UNREADABLE: "the results could not be read: {detail}",
    Kind.VALIDATOR_ACCEPTS_ANYTHING: "the validator also accepts a run that does nothing",
    Kind.VALIDATOR_RETURNED_NONE: "the validator returned None, and asserts nothing; return a bool",
    Kind.VALIDATOR_RETURNED_OTHER: "the validator returned {detail}; return a bool",
    Kind.RAISED: "{detail}",
    Kind.SETUP_RAISED: "the set-up raised {detail}",
    Kind.VALIDATOR_RAISED: "the validator raised {detail}",
    Kind.VALIDATOR_REFUSED: "the validator refused its result",
    Kind.VALIDATOR_ASSERTED: "the validator refused its result: {detail}",
    Kind.DIFFERS: "{detail}",
    Kind.DIFFERS_WHERE_UNWRITTEN: (
        "it never writes some of `{subject}`, which perfnb had filled with wrong values: {detail}"
    ),
    Kind.CHANGES_OTHER_INPUT: "it changed an input that the reference does not change: {detail}",
    Kind.NEVER_SETS: "it never sets `{subject}`, which held the answer from an earlier run",
    Kind.NEVER_WRITES: "it never writes to `{subject}`, which held the answer already",
    Kind.WRITES_ONLY_PART: "it never writes some of `{subject}`, which held the answer already",
    Kind.LEFT_AS_IT_WAS: "it left `{subject}` as it was, and that held the answer already",
    Kind.FAILED_RECHECK: "it passed at first, and then {causes}",
    Kind.KEPT_FAILING: "its samples kept failing: {causes}",
    Kind.NO_VALID_SAMPLE: "it has no valid sample: {causes}",
    Kind.SOME_SAMPLES_FAILED: "{amount:,} of its samples failed: {causes}",
    Kind.WORKER_LOST: "its worker was lost: {causes}",
    Kind.TRIAL_TIMED_OUT: "it was stopped after {limit:time}; --trial-timeout allows more",
    Kind.TRIAL_CRASHED: "it crashed the forked copy in which it ran ({detail})",
    Kind.TRIAL_DEADLOCKED: "it deadlocked",
    Kind.SEARCH_USES_THREADS: "the code works on other threads, which a forked copy would time wrongly",
    Kind.SEARCHED_IN_KERNEL: (
        "The search ran in this process, with no protection from a crash, because {causes}."
    ),
    Kind.SEARCHED_ON_GPU: (
        "A search on a GPU survives a failed compilation or launch, but not a kernel that never ends or "
        "that uses an illegal address."
    ),
    Kind.NOT_KEPT: "found by an earlier search; --fresh tries it again and shows why",
    Kind.DROPPED_EARLY: "dropped early",
    Kind.SLOWER: "slower",
    Kind.NOT_TRIED: "not tried: {causes}",
    Kind.SEARCH_STOPPED: "the search stopped",
    Kind.SEARCH_INTERRUPTED: "the search was interrupted",
    Kind.OUT_OF_TIME: "the time ran out; raise --max-time",
    Kind.OUT_OF_TIME_RESUMABLE: "the time ran out; run it again to continue, or raise --max-time",
    Kind.MANY_SIDE_EFFECTS: "several configurations had side effects; --repeat continues anyway",
    Kind.EXECUTOR_REFUSED: "the executor stopped accepting work ({detail})",
}
"""A template names a reason's fields, or what ``explain`` derives from them."""


class _Quantities(Formatter):
    """Adds the formats ``bytes``, ``time`` and ``of NOUN``."""

    def format_field(self, value: Any, format_spec: str) -> str:
        if format_spec.startswith("of "):
            return counted(value, format_spec.removeprefix("of "))
        unit = {"bytes": format_bytes, "time": format_seconds}.get(format_spec)
        return unit(value) if unit else format(value, format_spec)


def explain(reason: Reason) -> str:
    """The reason in words, as a clause unless it is a note of its own."""
    return _Quantities().format(
        WORDING[reason.kind],
        subject=reason.subject,
        detail=reason.detail,
        amount=reason.amount,
        limit=reason.limit,
        variable=f"`{reason.subject}`" if reason.subject else "its function",
        who=f"line {reason.line}" if reason.line else "it",
        causes="; ".join(map(explain, reason.causes)),
    )
