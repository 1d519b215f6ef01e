"""The magics, and their installation. All the work is imported on first use."""

from __future__ import annotations

import ast
import importlib
import sys
from functools import partial
from typing import TYPE_CHECKING, Any

from IPython.core.magic import (
    Magics,
    cell_magic,
    line_cell_magic,
    line_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from perfnb.ipython.perfcheck import CheckMagic

_CALLS = (
    "get_ipython().run_cell_magic('perfcheck', ",
    "get_ipython().run_line_magic('perfcheck', ",
    "get_ipython().run_cell_magic('perftune', ",
)


@magics_class
class PerfMagics(Magics):
    _check_magic: CheckMagic | None = None
    _interrupted = False
    """Whether an interrupt came while the cell was being transformed."""

    @property
    def check_magic(self) -> CheckMagic:
        if self._check_magic is None:
            self._check_magic = self._load("perfcheck").CheckMagic(self.shell)
        return self._check_magic

    def _load(self, name: str) -> Any:
        from perfnb.sandbox.interrupts import Shield

        with Shield():  # NumPy, once its import is cut short, can never be imported again
            return importlib.import_module(f"perfnb.ipython.{name}")

    def _stop_if_interrupted(self) -> None:
        if self._interrupted:
            self._interrupted = False
            raise KeyboardInterrupt

    @no_var_expand  # only the flags are expanded: braces in a statement are Python's
    @needs_local_scope
    @line_cell_magic
    def perfcheck(self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        """Is it faster, is it still right, and why?

        Usage::

            %%perfcheck [NAME] [flags]
            %perfcheck [flags] STATEMENT

        The cell runs once for real, under the tracers. Then it is rerun, silently and on fresh
        inputs, until its time is known. A cell with side effects is never rerun.

        Lines that read ``# variant: NAME`` split a cell into variants, which are timed in pairs
        against the first and must give the same results. Code above the first marker is set-up and is
        never timed. Budgets and --expect apply to the variants after the first. The notebook is left
        as the set-up and the last variant would leave it.

        Examples::

            %%perfcheck totals --expect faster --budget time<5ms
            keys = df["key"].to_numpy()
            # variant: groupby
            out = df.groupby("key")["x"].sum().to_numpy()
            # variant: bincount
            out = np.bincount(keys, weights=df["x"])

            %%perfcheck load --budget syscalls.read<=200 --budget memory<50MB -o report
            table = pd.read_csv("sales.csv")

            %%perfcheck load2 --vs load --expect not-slower
            table = pd.read_csv("sales.csv", engine="c")

            %%perfcheck step --budget gpu.scalar_syncs==0 --budget gpu.h2d_bytes<1MB
            loss = ((weights @ x_gpu - y_gpu) ** 2).mean()

            %perfcheck v.sort()
        """
        self._stop_if_interrupted()
        return self.check_magic.run(line, cell, local_ns)

    @no_var_expand  # its values are Python, braces included
    @cell_magic
    def perftune(self, line: str, cell: str) -> None:
        """Find the parameters with which a cell is fastest and still right.

        Usage::

            %%perftune [NAME] PARAMETER=VALUES... [flags]

        Each parameter is a variable of the notebook, and its values are any Python list or range.
        Every configuration first runs on fresh inputs, and must give the results of the first. Those
        that do are raced, and the leader is confirmed against the first on fresh pairs. The notebook is
        left as one run of the winner would leave it.

        Code above a ``# timed`` line is set-up. It runs for each configuration, outside the clock.

        Examples::

            %%perftune scale BLOCK=[1024, 4096, 16384] -o report
            for i in range(0, len(x), BLOCK):
                out[i : i + BLOCK] = np.sqrt(x[i : i + BLOCK]) * 3

            %%perftune saxpy block=[64,128,256] unroll=[1,2,4] --where block * unroll <= 512
            kernel = cp.RawKernel(source, "saxpy", options=(f"-DUNROLL={unroll}",))
            kernel.compile()
            # timed
            kernel((n // (block * unroll),), (block,), (x, y))
        """
        self._stop_if_interrupted()
        self._load("perftune").run_tuning(self.shell, line, cell)

    async def tune_awaiting(self, line: str, cell: str) -> None:
        await self._load("perftune").run_awaiting(self.shell, line, cell)

    @line_magic
    def perfreport(self, line: str) -> None:
        """Show the ranking of the watched cells, and open the explorer over this kernel's checks.

        Usage::

            %perfreport [-o VAR] [--export FILE]
            %perfreport NAME

        The ranking covers the cells that ran under ``%perfwatch on``. With a NAME, only the explorer
        opens, at the check of that name.

        ``--export`` saves the latest run of every check, and the ranking, as one report. ``-o`` stores
        the same as a Report. With either flag the explorer does not open.
        """
        self._load("perfwatch").report(self.shell, line)

    @line_magic
    def perfwatch(self, line: str) -> None:
        """Measure each cell that runs from now on, once and silently.

        Usage::

            %perfwatch on|off

        ``%perfreport`` then ranks the cells and their lines by time and memory.
        """
        self._load("perfwatch").switch(self.shell, line)

    def route(self, lines: list[str]) -> list[str]:
        """An input transformer. A magic cannot await, so an awaiting check becomes a top-level ``await``."""
        try:
            return [self._routed(line) if line.startswith(_CALLS) else line for line in lines]
        except KeyboardInterrupt:  # from a transformer it would escape ipykernel, which then never replies
            self._interrupted = True
            return lines

    def _routed(self, line: str) -> str:
        from perfnb.ipython.unchecked import has_room_to_check, plain_cell

        try:
            call = ast.parse(line, mode="eval").body
            magic, flags, *body = (ast.literal_eval(argument) for argument in getattr(call, "args", ()))
        except (SyntaxError, ValueError):
            return line
        if body == [""]:  # IPython would refuse an empty cell
            return f"get_ipython().run_cell_magic({magic!r}, {flags!r}, '\\n')\n"
        if magic == "perfcheck" and body and not has_room_to_check():
            return plain_cell(self.shell, flags, body[0])
        if not self._interrupted and self.check_magic.awaits(flags, *body):
            magics = f"get_ipython().magics_manager.registry[{type(self).__name__!r}]"
            method = "tune_awaiting" if magic == "perftune" else "check_magic.run_awaiting"
            return f"await {magics}.{method}({flags!r}, {body[0] if body else None!r})\n"
        return line


def _help(magic: str) -> str:
    from perfnb.ipython.help import magic_help

    return magic_help(magic, getattr(PerfMagics, magic).__doc__)


# IPython's `?` calls `getdoc`, so the table of options is not imported until someone asks for help.
for _magic in ("perfcheck", "perftune"):
    getattr(PerfMagics, _magic).getdoc = partial(_help, _magic)


def install(shell: InteractiveShell) -> None:
    uninstall(shell)
    magics = PerfMagics(shell)
    shell.register_magics(magics)
    shell.input_transformers_post.append(magics.route)


def uninstall(shell: InteractiveShell) -> None:
    manager: Any = shell.magics_manager
    if magics := manager.registry.pop(PerfMagics.__name__, None):
        shell.input_transformers_post.remove(magics.route)
        for table in manager.magics.values():
            for name in ("perfcheck", "perftune", "perfreport", "perfwatch"):
                table.pop(name, None)
        if session := sys.modules.get("perfnb.profiling.session"):
            session.SESSION.stop(forget=True)
        if explorer := sys.modules.get("perfnb.ipython.explorer"):
            explorer.close_explorers(shell)
