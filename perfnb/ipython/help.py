"""What ``%%perfcheck?`` and ``%%perftune?`` show."""

import inspect
import textwrap

from perfnb.config.help import flag_list
from perfnb.ipython.flags import MAGIC_OPTIONS
from perfnb.model.metrics import METRICS


def magic_help(magic: str, docstring: str | None) -> str:
    flags = flag_list(MAGIC_OPTIONS[magic], tuning=magic == "perftune")
    metrics = textwrap.fill(f"A budget's metric is one of {', '.join(METRICS)} or syscalls.NAME.", 100)
    return f"{inspect.cleandoc(docstring or '')}\n\nFlags::\n\n{flags}\n\n{metrics}"
