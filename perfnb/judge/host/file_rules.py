"""The rules about files. They rest on counts alone, so the machine's load cannot change them."""

from perfnb.judge.host.context import RuleContext, or_default
from perfnb.judge.rule_hit import RuleHit, subject
from perfnb.model.syscalls import LOOKUPS, READS, SMALL_TRANSFER_BYTES, WRITES, Repeat
from perfnb.model.units import format_bytes

MAX_SMALL_TRANSFERS = 500
CHANNEL_FACTOR = 10
"""Pools and protocols send short messages by design, so a pipe or socket gets this many times more."""
MAX_OPENS = 50
MAX_FAILED_LOOKUPS = 200

_CHANNELS = ("pipe", "socket")
_AROUND_A_FILE = frozenset(("lseek", "fstat", "newfstatat", "statx", "fcntl", "ioctl", "flock", "getdents64"))


def small_io(context: RuleContext, threshold: float | None) -> RuleHit | None:
    hits = []
    for verb, repeats in _small_transfers(context).items():
        for each in repeats:
            is_channel = each.subject in _CHANNELS
            limit = or_default(threshold, MAX_SMALL_TRANSFERS * (CHANNEL_FACTOR if is_channel else 1))
            if each.count <= limit or not context.is_unexplained(each.line):
                continue
            where = f" on {'a ' * is_channel}{each.subject}" if each.subject else ""
            evidence = (
                f"{subject(each.line)} made {context.number(each.count)} {verb}s of "
                f"{format_bytes(each.amount / each.count)} on average{where}"
            )
            if is_channel:
                fix = "send fewer, larger messages: buffer the stream, or give a pool's map a chunksize"
            else:
                cause = "buffering=0 and os.read" if verb == "read" else "buffering=0, os.write and flush()"
                fix = f"{verb} in large blocks, or leave it to open()'s buffer ({cause} bypass that)"
            hits.append(RuleHit(evidence, fix, each.count, limit, each.line, READS | WRITES | {"lseek"}))
    return max(hits, key=lambda hit: hit.observed, default=None)


def repeated_open(context: RuleContext, threshold: float | None) -> RuleHit | None:
    limit = or_default(threshold, MAX_OPENS)
    worst = context.largest(context.trace.io_patterns.opens if context.trace.io_patterns else ())
    if worst is None or worst.count <= limit:
        return None
    writes = 2 * worst.amount > worst.count
    return RuleHit(
        f"{subject(worst.line)} opened {worst.subject} {context.number(worst.count)} times",
        f"open it once, outside the loop, and {'keep it open' if writes else 'keep what you read'}",
        worst.count,
        limit,
        worst.line,
        _AROUND_A_FILE,
    )


def failed_lookups(context: RuleContext, threshold: float | None) -> RuleHit | None:
    limit = or_default(threshold, MAX_FAILED_LOOKUPS)
    if context.trace.io_patterns:
        worst, what = context.largest(context.trace.io_patterns.missing), "that found no file"
    else:
        # Without paths, a program's start-up cannot be left out; but most of its lookups succeed.
        rows = context.rows(LOOKUPS)
        failed = sum(row.errors or 0 for row in rows)
        mostly = 2 * failed > sum(row.calls for row in rows)
        worst, what = Repeat(None, failed, "", 0) if mostly else None, "that failed"
    if worst is None or worst.count <= limit:
        return None
    evidence = f"{subject(worst.line)} made {context.number(worst.count)} lookups {what}"
    if 2 * worst.amount > worst.count:
        evidence += f", {'all' if worst.amount == worst.count else 'mostly'} for {worst.subject}"
        fix = "look once and remember the answer; to wait for a file, sleep between tries"
    else:
        evidence += f", such as {worst.subject}" if worst.subject else ""
        fix = "list the folder once (os.scandir) and test names against that set"
    return RuleHit(evidence, fix, worst.count, limit, worst.line, LOOKUPS.keys())


def _small_transfers(context: RuleContext) -> dict[str, tuple[Repeat, ...]]:
    if io_patterns := context.trace.io_patterns:
        return {"read": io_patterns.small_reads, "write": io_patterns.small_writes}
    return {
        verb: tuple(
            Repeat(row.line, done, "", row.bytes)
            for row in context.rows(calls)
            if row.bytes and row.bytes < SMALL_TRANSFER_BYTES * (done := row.calls - (row.errors or 0))
        )
        for verb, calls in (("read", READS), ("write", WRITES))
    }
