"""Letting the gate clear up after itself, however it is told to stop."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_FATAL_SIGNALS = tuple(getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name))


def terminable() -> AbstractContextManager[None]:
    """Within this context, treat termination signals like Ctrl-C, so that clean-up runs."""
    fatal = [number for number in _FATAL_SIGNALS if signal.getsignal(number) == signal.SIG_DFL]
    return _handled(fatal, signal.default_int_handler)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Within this context, defer termination signals and Ctrl-C."""
    held: list[int] = []
    try:
        caught = [number for number in (signal.SIGINT, *_FATAL_SIGNALS) if callable(signal.getsignal(number))]
        with _handled(caught, lambda number, _: held.append(number)):
            yield
    finally:
        for number in held[:1]:
            signal.raise_signal(number)


@contextmanager
def _handled(numbers: list[Any], handler: Callable[[int, Any], Any]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in previous.items():
            signal.signal(number, old)
