"""Recognising the modules that a library's compiler generates. They belong to it, wherever its cache lies.

A profiler's thread asks too, which must not load an adapter, so these patterns are not in the adapters.
"""

import re
from functools import lru_cache

_FILES = {
    "torch": re.compile(r"[/\\]([a-z2-7]{2})[/\\]c\1[a-z2-7]{49}(\.\w+)*\.(py|so|pyd)$"),
    "triton": re.compile(r"[/\\][\w-]{32,}[/\\](__triton_launcher|cuda_utils|hip_utils)\.[\w.-]*(so|pyd)$"),
}


@lru_cache(maxsize=4096)
def generated_by(file: str) -> str | None:
    """The package whose compiler wrote this file, if one did."""
    return next((package for package, pattern in _FILES.items() if pattern.search(file)), None)
