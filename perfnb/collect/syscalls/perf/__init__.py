"""The opt-in back end: it extends ``ptrace``, and reads bursts of calls from tracepoints without stops.

``backend`` and ``signal_handlers`` run in the traced process, ``line_log`` in both, the rest in the helper.
"""
