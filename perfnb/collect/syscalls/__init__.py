"""Syscall tracing. These modules run in the traced process; ``ptrace`` and ``perf`` are the back ends."""
