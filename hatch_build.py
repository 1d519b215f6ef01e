"""Compile the native helpers where a C compiler is at hand. Without one, the build still succeeds."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Each is built from all the C files in its folder.
LIBRARIES = {
    "its CUPTI callbacks": Path("perfnb/collect/gpu/cuda/libcallbacks.so"),
    "its malloc counter": Path("perfnb/collect/malloc/libcounter.so"),
    "its line peeker": Path("perfnb/collect/lines/libpeeker.so"),
}


class NativeHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if sys.platform != "linux":
            return
        for name, library in LIBRARIES.items():
            try:
                self._compile(library)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"building perfnb without {name}: {error}")
                continue
            if version != "editable":
                platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data.update(pure_python=False, tag=f"py3-none-{platform}")  # it uses no Python ABI
                build_data["artifacts"].append(f"/{library}")

    def _compile(self, library: Path) -> None:
        """Built aside and then moved: overwriting a library crashes the kernels that have it loaded."""
        root = Path(self.root)
        compiler = [*shlex.split(os.environ.get("CC") or "cc"), "-O2", "-shared", "-fPIC", "-pthread"]
        with tempfile.TemporaryDirectory(dir=root) as scratch:
            built = Path(scratch, library.name)
            sources = sorted((root / library.parent).glob("*.c"))
            subprocess.run([*compiler, "-o", built, *sources, "-ldl"], check=True)
            built.replace(root / library)
