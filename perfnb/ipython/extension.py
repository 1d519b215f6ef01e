"""The magics, and their installation. All the work is imported on first use."""

from __future__ import annotations

import ast
import importlib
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

    from perfnb.ipython.perfcheck import CellRunner

_CALLS = (
    "get_ipython().run_cell_magic('perfcheck', ",
    "get_ipython().run_line_magic('perfcheck', ",
    "get_ipython().run_cell_magic('perftune', ",
)


@magics_class
class PerfMagics(Magics):
    _runner: CellRunner | None = None
    _stopped = False
    """Whether an interrupt came while the cell was being transformed."""

    @property
    def runner(self) -> CellRunner:
        if self._runner is None:
            self._runner = self._load("perfcheck").CellRunner(self.shell)
        return self._runner

    def _load(self, name: str) -> Any:
        from perfnb.sandbox.interrupts import Shield

        with Shield():  # NumPy, once its import is cut short, can never be imported again
            return importlib.import_module(f"perfnb.ipython.{name}")

    def _stop_if_interrupted(self) -> None:
        if self._stopped:
            self._stopped = False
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

        Flags::

            --budget EXPR     a limit, repeatable: time<2ms, memory<50MB, syscalls.mmap<=30
                              metrics: time, cpu, memory, syscalls, syscalls.NAME,
                              first.time, first.syscalls, gpu.h2d_bytes, gpu.d2h_bytes,
                              gpu.launches, gpu.submissions, gpu.readbacks, gpu.scalar_syncs,
                              gpu.syncs, gpu.kernel_time, gpu.transfer_time, gpu.memory
            --expect CLAIM    faster, not-slower or less-memory
            --vs NAME         use an earlier named cell as the baseline
            --once            run exactly once
            --repeat          rerun even though the cell has side effects
            --max-time T      a cap on the time for reruns (default: about 2s)
            --margin 2%       the smallest difference that matters
            --trace LIST      any of syscalls,gpu,memory, or none (default: all that work here)
            --trace-limit N   stop tracing after N syscalls (default: 100000)
            --copy-limit SIZE the most memory to spend on saved inputs (default: up to 4GiB)
            --flush-l2        evict a CUDA device's L2 cache before each timed run
            --rtol X          relative tolerance for results (default: by dtype)
            --atol X          absolute tolerance for results
            --compare NAME    compare this variable and nothing else; repeatable
            --no-compare      do not compare results
            --update-golden   store this result as the check's golden trace
            --flamegraph      sample the call stacks, in a pass of its own
            --native          the same, with the frames of compiled code
            --flops N         the floating-point operations of one run, to show GFLOP/s
            --bytes SIZE      the bytes that one run moves, to show GB/s
            --widget          open the explorer below the card
            --name NAME       the check's name, for %perfcheck
            --export FILE     save the report as .json, .html, .md or .xml; repeatable
            -o VAR            store the Report in a variable
            --quiet           show no card
            --warn            show a failure without raising PerfCheckFailed
        """
        self._stop_if_interrupted()
        return self.runner.run(line, cell, local_ns)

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

        Flags::

            --where EXPR      try only the configurations for which it holds; repeatable
            --reference X     the configuration that is right, as block=64,unroll=1,
                              or a function that gives the right answer (default: the first)
            --validate X      an expression that must hold after a run, or a function of its value
            --rtol X          relative tolerance for results (default: by dtype)
            --atol X          absolute tolerance for results
            --compare NAME    compare this variable and nothing else; repeatable
            --no-strict       name a winner even where the results cannot be checked
            --no-compare      do not check results at all
            --read-limit SIZE the most to read back from a GPU for one check (default: 1GiB)
            --warmups N       untimed runs of each configuration (default: 3)
            --samples N       the fewest samples of each contender (default: 10)
            --max-time T      the time for the whole search (default: 5min)
            --max-configs N   sample a space that has more (default: 4096)
            --seed N          chooses that sample
            --margin 2%       the smallest gain that matters
            --fresh           search anew, whatever the cache holds
            --no-cache        neither read nor write the cache
            --executor X      a Dask client or concurrent.futures executor for the first rounds
            --repeat          rerun even though the cell has side effects

        These work as in %%perfcheck, on the winner: --budget, --trace, --trace-limit, --copy-limit,
        --flush-l2, --flops, --bytes, --widget, --name, --export, -o, --quiet and --warn.
        """
        self._stop_if_interrupted()
        self._load("perftune").run_tuning(self.shell, line, cell)

    async def tune_awaiting(self, line: str, cell: str) -> None:
        await self._load("perftune").run_awaiting(self.shell, line, cell)

    @line_magic
    def perfreport(self, line: str) -> None:
        """Open the explorer over this kernel's checks.

        Usage::

            %perfreport [NAME]

        It starts at the check called NAME, or at the latest.
        """
        from perfnb.ipython.explorer import open_explorer

        open_explorer(self.shell, line)

    def route(self, lines: list[str]) -> list[str]:
        """An input transformer. A magic cannot await, so an awaiting check becomes a top-level ``await``."""
        try:
            return [self._routed(line) if line.startswith(_CALLS) else line for line in lines]
        except KeyboardInterrupt:  # from a transformer it would escape ipykernel, which then never replies
            self._stopped = True
            return lines

    def _routed(self, line: str) -> str:
        try:
            call = ast.parse(line, mode="eval").body
            magic, flags, *body = (ast.literal_eval(argument) for argument in getattr(call, "args", ()))
        except (SyntaxError, ValueError):
            return line
        if body == [""]:  # IPython would refuse an empty cell
            return f"get_ipython().run_cell_magic({magic!r}, {flags!r}, '\\n')\n"
        if not self._stopped and self.runner.awaits(flags, *body):
            magics = f"get_ipython().magics_manager.registry[{type(self).__name__!r}]"
            method = "tune_awaiting" if magic == "perftune" else "runner.run_awaiting"
            return f"await {magics}.{method}({flags!r}, {body[0] if body else None!r})\n"
        return line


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
            for name in ("perfcheck", "perftune", "perfreport"):
                table.pop(name, None)
