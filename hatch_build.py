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
        root, is_editable = Path(self.root), version == "editable"
        # An editable install moves each library into place, since overwriting one crashes the kernels that
        # have it loaded. A move needs both ends on one file system.
        self._scratch = tempfile.TemporaryDirectory(dir=root if is_editable else None)
        if sys.platform != "linux":
            return
        for name, library in LIBRARIES.items():
            built = Path(self._scratch.name, library.name)
            try:
                _compile(root / library.parent, built)
            except (OSError, subprocess.CalledProcessError) as error:
                self.app.display_warning(f"building perfnb without {name}: {error}")
                continue
            if is_editable:
                built.replace(root / library)
            else:
                platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data.update(pure_python=False, tag=f"py3-none-{platform}")  # it uses no Python ABI
                build_data["force_include"][str(built)] = str(library)

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


def _compile(folder: Path, library: Path) -> None:
    compiler = [*shlex.split(os.environ.get("CC") or "cc"), "-O2", "-shared", "-fPIC", "-pthread"]
    subprocess.run([*compiler, "-o", library, *sorted(folder.glob("*.c")), "-ldl"], check=True)
    library.stat()  # raises if the compiler made nothing
