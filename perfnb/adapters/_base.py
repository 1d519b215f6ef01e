"""The questions that perfnb asks about a library."""

import sys
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Mapping, Set
from contextlib import ExitStack
from typing import Any, BinaryIO, ClassVar

from perfnb.model.reasons import Reason
from perfnb.state.allocator import Allocator
from perfnb.state.buffers import Access, CudaCall
from perfnb.state.freezer import Converter
from perfnb.state.outline import Outliner, Role
from perfnb.state.sizes import Size
from perfnb.state.slots import Slot
from perfnb.state.visitor import Rule


class Adapter:
    """All that perfnb knows of one library. A subclass states what applies, and leaves out the rest.

    An adapter never imports its library: it is used only once something else has, and finds it as
    ``self.library``. That import may still be under way. One instance serves the whole process, so it
    keeps nothing about a run.

    Tables name a class as ``package.Class``, whichever submodule defines it. An entry also covers the
    subclasses, and the nearest base's entry wins.
    """

    def __init__(self, package: str) -> None:
        self.package = package

    @property
    def library(self) -> Any:
        """The library's top-level module."""
        return sys.modules[self.package]

    def owns(self, cls: type) -> bool:
        """Whether the library defines this class."""
        return str(cls.__module__).partition(".")[0] == self.package

    # Saving objects. Without a rule, an object's attributes are saved, and a native one's pickle is watched.

    rules: ClassVar[Mapping[str, Rule]] = {}
    """By class, how to save an object, or why it cannot be saved."""
    resized_only_if_unshared: ClassVar[Collection[str]] = ()
    """The classes whose ``resize`` fails while a saved state refers to the object."""
    finalizers_are_harmless: ClassVar[bool] = False
    """Whether its objects' ``__del__`` only frees memory, so that a saved state may delay it."""

    def variables_in(self, text: str) -> Iterable[str]:
        """The names in a string that it would look up among its caller's variables, as SQL engines do."""
        return ()

    def default_rule(self, cls: type) -> Rule | None:
        """The rule for one of its classes that no table names. Each walk asks once for each class."""
        return None

    def attributes_rule(self, cls: type) -> Rule | None:
        """How to save the attributes of a class that has no rule, where some of them are caches."""
        return None

    # Global state. An item is a slot, or an object that is saved by its rule.

    def random_streams(self, attributes: Set[str]) -> Iterable[object]:
        """The global generators. ``attributes`` are the attribute names that the code mentions."""
        return ()

    def redirect_entropy(self, undo: ExitStack, draw: Callable[[int], int]) -> None:
        """Until ``undo`` closes, seed the generators that are made without a seed from ``draw(bits)``."""

    def settings(self) -> Iterable[object]:
        """The global options. What a first import changes in them is kept."""
        return ()

    def open_objects(self) -> Slot | None:
        """A slot for a global list that starts empty, so that it can be reset even after a late import."""
        return None

    # What cannot be undone. A reason is a clause: "it drew on a pyplot figure".

    file_writers: ClassVar[Collection[str]] = ()
    """The names of its functions and methods that write files, for when no tracer can show that."""

    irreversible: ClassVar[Mapping[str, str]] = {}
    """A noun for each thing that cannot be put back, and the names of the calls that change it, with spaces.

    Code that uses the library and mentions one of them is not rerun in the kernel.
    """

    only_grows: ClassVar[Mapping[str, str]] = {}
    """The same for what gains nothing from a second run, such as a pool of strings.

    The last variant may mention these names and be rerun in the kernel. An earlier one may not.
    """

    def hazards(self, used: Set[str], imported_before: Container[str]) -> Iterable[str]:
        """Why code that refers to the ``used`` modules and functions cannot be rerun.

        ``imported_before`` are the modules that were there when the check began.
        """
        return ()

    def uses_workers(self, used: Set[str]) -> bool:
        """Whether such code hands work to other processes, which not even a forked copy can stand in for."""
        return False

    def before_run(self, undo: ExitStack) -> Any:
        """Note what ``effects`` needs to know. ``undo`` closes after the run."""
        return None

    def effects(self, before: Any) -> Iterable[str]:
        """What a run did for good. ``before`` is ``None`` if the run itself imported the library."""
        return ()

    def draws_later(self, before: Any) -> bool:
        """Whether a run left a picture to be drawn after the cell ends. ``before`` is as for ``effects``."""
        return False

    def guard(self, undo: ExitStack, stop: Callable[[str], None]) -> None:
        """Until ``undo`` closes, call ``stop`` with a reason just before anything is changed for good.

        It is on during runs that must leave nothing behind, and never during timed ones.
        ``stop`` raises, unless this run may stand.
        """

    def make_guard(self, stop: Callable[[str], None]) -> Callable[[ExitStack], None]:
        """One run's guard, which is put on for each part of a cell. Override it to remember across them."""
        return lambda undo: self.guard(undo, stop)

    is_often_stopped: ClassVar[bool] = False
    """Whether to fork before every real run that uses it, so that code that its guard stops can be timed."""
    dependencies: ClassVar[Collection[str]] = ()
    """The packages that it calls, and in which that changes nothing. Any other package is unknown code."""
    companions: ClassVar[Collection[str]] = ()
    """The other top-level packages that are part of it, and that the user's code may name as freely."""
    survives_fork: ClassVar[bool] = True
    """False if it works on threads of its own, so that a forked copy would hang or give untrue times."""

    # Work that is the library's own, and not the cell's.

    worker_modules: ClassVar[tuple[str, ...]] = ()
    """Prefixes of the modules whose threads only do what they are handed."""

    def late_initialisers(self) -> Iterable[object]:
        """The functions that finish its import on first use. Their system calls are no side effects."""
        return ()

    compilers: ClassVar[Collection[str]] = ()
    """The Python functions in which it compiles, as ``module:function`` or ``module:Class.method``.

    Their time is reported apart, and the files and programs that they use are no side effects.
    """
    compiler_threads: ClassVar[Collection[str]] = ()
    """Prefixes of the modules whose threads look after its compiler, and never run the user's code."""

    def watch_compiling(self, undo: ExitStack) -> Callable[[], float] | None:
        """Until ``undo`` closes, time a compiler by its own events. The call gives the seconds so far."""
        return None

    def excuses(self, effect: Reason) -> bool:
        """Whether something that the syscall tracer saw is its own affair, and leaves nothing behind."""
        return False

    # Measuring memory. tracemalloc and malloc are watched whichever library uses them.

    def allocator(self) -> Allocator | None:
        """What its native code takes memory from, if that keeps freed memory for reuse and is not malloc."""
        return None

    sizes: ClassVar[Mapping[str, Callable[[Any], Size]]] = {}
    """By class, what an object holds where Python cannot see it. It must not compute a lazy value."""

    # Advice on slow lines. Without these, its objects and functions get none.

    outlines: ClassVar[Mapping[str, Outliner]] = {}
    """By class, how to read an object's kind and size while the code that holds it runs."""
    roles: ClassVar[Mapping[str, Role]] = {}
    """By a function's name, with or without its class, what it does."""
    remedies: ClassVar[Mapping[str, str]] = {}
    """By the kind of a pattern, the usual fix in this library."""

    # Comparing results. Without a converter, an object is compared by its attributes or its own ==.

    converters: ClassVar[Mapping[str, Converter]] = {}
    """By class, how to freeze a value for comparing."""
    file_readers: ClassVar[Mapping[str, Callable[[BinaryIO], Any]]] = {}
    """By the characters that a binary format begins with, how to read what a variant wrote in it."""
    bookkeeping: ClassVar[Mapping[str, Collection[str]]] = {}
    """By class, the attributes that hold caches, links and clock readings. Every base's entry counts."""
    is_result: ClassVar[Mapping[str, bool]] = {}
    """By class, false for handles such as kernels and queues, which each variant makes for itself."""
    random_generators: ClassVar[Collection[str]] = ()
    """The classes of its generators. What was drawn is a result; how far a generator has moved is not."""

    # Devices. CUDA's work is waited for through the driver, whichever library queued it.

    def waiters(self) -> Iterable[Callable[[], None]]:
        """For each device, a call that returns once it is idle. A run's time ends only then."""
        return ()

    def watch_work(self, undo: ExitStack) -> Callable[[], bool]:
        """Until ``undo`` closes, look out for work that it queues. The returned call tells if it did any.

        Only the timings of code that did are made to call the ``waiters``.
        """
        return lambda: True

    def track_work(self, undo: ExitStack) -> None:
        """Until ``undo`` closes, keep hold of work that the ``waiters`` could not find otherwise.

        It is on during timed runs, so it must cost next to nothing.
        """

    def cuda_calls(self) -> Collection[CudaCall]:
        """The calls to wrap in a traced run, so that copies and waits get a line and a buffer."""
        return ()

    def is_out_of_memory(self, error: BaseException) -> bool:
        """Whether this is its error for a full device, where that is no ``MemoryError``."""
        return False

    def is_profiling(self) -> bool:
        """Whether a profiler of its own is recording, whose records perfnb would take by attaching CUPTI."""
        return False

    def watch_pool(self, undo: ExitStack) -> Callable[[], int | str] | None:
        """Follow its pool of CUDA memory until ``undo`` closes.

        The returned call gives the peak above the start in bytes, or why that is not known.
        """
        return None

    # Outputs that hold the answer from an earlier run, and tuning.

    buffers: ClassVar[Mapping[str, Callable[[Any], Access | None]]] = {}
    """By class, how to read and overwrite an array that code may write its answer to."""
    tables: ClassVar[Mapping[str, Callable[[Any], Mapping[Hashable, Access]]]] = {}
    """By class, the same for each column of a table. The arrays inside its objects are then left alone."""
    checksums: ClassVar[Mapping[str, Callable[[Any], Mapping[str, Hashable]]]] = {}
    """By class of connection, a checksum of each table's rows, in any order. Only a forked copy asks.

    A table's name follows its database's and a dot. Temporary ones are in "temp".
    """
    allocators: ClassVar[Collection[str]] = ()
    """What returns uninitialised arrays, as paths from the package. Each is wrapped, to call ``fill``."""
    freezes_globals: ClassVar[Collection[str]] = ()
    """The classes of its compiled functions that keep their globals' values from the first call."""
    compiles_calls_to: ClassVar[Collection[str]] = ()
    """The packages whose functions it knows by identity, so that they must not be wrapped."""
    compiled_entries: ClassVar[Collection[str]] = ()
    """The functions that enter code which it compiles, named as ``compilers`` are.

    That code would be compiled anew for wrapped ``allocators``, so the wrapping ends at such a call.
    """

    def default_connection(self) -> object:
        """The connection that its module-level functions use, if there is one."""
        return None

    def fill(self, array: Any, number: int) -> None:
        """Set each element of what one of the ``allocators`` returned."""
        raise NotImplementedError

    def dirty_free_blocks(self, number: int) -> None:
        """Fill the freed memory that it keeps for reuse, where its ``allocators`` cannot be wrapped."""

    def traits(self, value: Any) -> Iterable[object]:
        """What else of an object, besides its shape and type, a cached search depends on."""
        return ()

    def describe_devices(self) -> Iterable[str]:
        """What a cached search depends on of its devices, where they are not CUDA's."""
        return ()

    def made_from_now(self) -> Callable[[Any], bool] | None:
        """Where its rules ``reveal`` objects, a test for those that are made after this call."""
        return None
