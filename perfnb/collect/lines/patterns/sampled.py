"""A run's samples and variable snapshots, mapped onto the syntax of the user's code."""

from __future__ import annotations

import ast
import builtins
import linecache
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from perfnb import adapters
from perfnb.collect.lines.patterns.outlines import Look, look, role_of
from perfnb.collect.lines.patterns.syntax import (
    FUNCTIONS,
    LOOPS,
    Located,
    Syntax,
    instruction_at,
    iterables,
    parsed,
)
from perfnb.collect.lines.patterns.watch import Callee, PatternWatch, is_at_start
from perfnb.collect.lines.places import Place
from perfnb.model.advice import Pattern, PatternKind
from perfnb.state.outline import Outline, Role

_QUICK_BUILTINS = ("abs", "bool", "divmod", "float", "int", "max", "min", "pow", "range", "round", "str")
_QUICK_METHODS = ("add", "append", "get", "setdefault")
_MAX_SUBJECT = 60
_MIN_SECONDS_PER_LINE = 50e-6
"""A file that ran for less than this per line is not parsed, since parsing would take about as long."""

Found = tuple[Place, Pattern]


class Sample(NamedTuple):
    """The samples with one stack, as one of its frames saw them."""

    stack: int
    node: Located
    instruction: str
    callee: Callee | None
    """What the innermost of the user's frames had called."""
    depth: int
    """How many of the user's frames are further in. One that is only just starting does not count."""
    is_starting: bool
    """Whether the innermost frame had only just been entered."""
    is_exact: bool
    is_repeated: bool
    """Whether a loop further out, or a library, had called this frame."""
    seconds: float
    hits: int

    @property
    def role(self) -> Role | None:
        return self.callee.role if self.callee else None


class SampledFile:
    def __init__(self, file: str, syntax: Syntax, watch: PatternWatch) -> None:
        self.file, self.syntax = file, syntax
        self.samples: list[Sample] = []
        self._looks = {line: looks for (name, line), looks in watch.looks.items() if name == file}
        self._last: dict[str, Outline] = {}
        for code, namespace in watch.module_code.values():
            if code.co_filename == file:
                self._last |= look(code, namespace, vars(builtins))

    def blocks(self) -> dict[Located, list[Sample]]:
        """The loops and functions, each with the samples that it ran itself."""
        found = defaultdict(list)
        for sample in self.samples:
            if block := self.syntax.block(sample.node):
                found[block].append(sample)
        return found

    def statements(self) -> dict[ast.stmt, list[Sample]]:
        found = defaultdict(list)
        for sample in self.samples:
            found[self.syntax.statement(sample.node)].append(sample)
        return found

    def within(self, node: ast.AST) -> list[Sample]:
        return [sample for sample in self.samples if node in self.syntax.outwards(sample.node)]

    def held(self, node: ast.expr) -> list[Outline]:
        """What an expression was seen to hold while its statement or its loop ran."""
        return [found for each in self.looks(node) if (found := resolve(node, each))]

    def largest(self, node: ast.expr) -> Outline | None:
        """The longest value that an expression held. ``None`` if it was not seen, or was of several kinds."""
        held = self.held(node)
        return max(held, key=lambda each: each.length) if len({each.kind for each in held}) == 1 else None

    def left(self, node: ast.expr) -> Outline | None:
        """What an expression at the top level held when the run ended."""
        is_global = not any(isinstance(each, FUNCTIONS) for each in self.syntax.outwards(node))
        return resolve(node, self._last) if is_global else None

    def looks(self, node: Located) -> list[Look]:
        around = self.syntax.statement(self.syntax.block(node) or node)
        lines = range(around.lineno, (around.end_lineno or around.lineno) + 1)
        return [each for line, looks in self._looks.items() if line in lines for each in looks]

    def callee(self, call: ast.Call) -> tuple[str, Role | None]:
        """The package and the role of what a call calls."""
        if (function := self.largest(call.func)) and function.kind == "function":
            return function.package, role_of(function.package, function.name)
        if isinstance(call.func, ast.Attribute) and (owner := self.largest(call.func.value)):
            return owner.package, role_of(owner.package, call.func.attr)
        return "", None

    def is_interpreting(self, sample: Sample) -> bool:
        """Whether the time went to the frame's own instructions.

        The interpreter lets another thread in only at a jump back, after a call, or as a function starts.
        So that is where a tick finds the time of the instructions before.
        """
        if sample.depth or sample.is_starting or sample.callee:
            return not sample.depth and sample.is_starting
        if "CALL" in sample.instruction and isinstance(sample.node, ast.Call):
            return self.is_quick(sample.node)
        return sample.is_exact or "JUMP" in sample.instruction or sample.instruction == "RESUME"

    def is_at(self, sample: Sample, node: ast.AST) -> bool:
        """Whether a sample is of an operation that holds the GIL, and that a tick finds only afterwards."""
        return sample.node is node or (not sample.is_exact and self.is_interpreting(sample))

    def is_quick(self, call: ast.Call) -> bool:
        match call.func:
            case ast.Name("len"):
                return True
            case ast.Attribute(owner, name) if name in _QUICK_METHODS:
                return any(each.kind in ("sequence", "container") for each in self.held(owner))
        function = self.largest(call.func)
        is_builtin = function and function.package == "builtins" and function.name in _QUICK_BUILTINS
        return bool(is_builtin or self.callee(call)[1] == "elementwise") and all(
            map(self.is_scalar, call.args)
        )

    def is_scalar(self, node: ast.expr) -> bool:
        match node:
            case ast.Constant():
                return True
            case ast.Name() if self.syntax.is_counter(node):
                return True
            case ast.BinOp(left, _, right):
                return self.is_scalar(left) and self.is_scalar(right)
            case ast.UnaryOp(_, operand):
                return self.is_scalar(operand)
            case ast.Call():
                return self.is_quick(node)
            case ast.Subscript(value, index) if (array := self.largest(value)) and array.items == "numbers":
                parts = index.elts if isinstance(index, ast.Tuple) else [index]
                return len(parts) == len(array.shape) and all(map(self.is_scalar, parts))
        return {each.kind for each in self.held(node)} == {"scalar"}

    def pattern(
        self,
        kind: PatternKind,
        at: Located,
        subject: ast.expr,
        samples: Iterable[Sample],
        held: Outline | None,
        package: str = "",
    ) -> Found:
        distinct = {sample.stack: sample for sample in samples}.values()
        package = package or (held.package if held else "")
        text = ast.unparse(subject)
        return Place(self.file, at.lineno, self.syntax.function(at)), Pattern(
            kind,
            text if len(text) <= _MAX_SUBJECT else text[: _MAX_SUBJECT - 1] + "…",
            sum(sample.seconds for sample in distinct),
            sum(sample.hits for sample in distinct),
            length=held.length if held and held.shape else None,
            bytes=held.nbytes if held else None,
            more_lines=(at.end_lineno or at.lineno) - at.lineno,
            remedy=adapters.for_package(package).remedies.get(kind, "")
            if adapters.has_adapter(package)
            else "",
        )


def resolve(node: ast.expr, names: Look) -> Outline | None:
    """What a name, or a plain path from one such as ``self.df["x"].values``, held."""
    match node:
        case ast.Name(name):
            return names.get(name)
        case (
            ast.Attribute(value, word)
            | ast.Subscript(value, ast.Constant(str(word)))
            | ast.Call(ast.Attribute(value, word), [], [])
        ) if owner := resolve(value, names):
            if owner.kind == "column" and role_of(owner.package, word) == "values":
                return owner._replace(kind="array")
            return None if isinstance(node, ast.Call) else owner.parts.get(word)
    return None


def sampled_files(watch: PatternWatch) -> Iterator[SampledFile]:
    spent = defaultdict[str, float](float)
    for stack, seconds in watch.seconds.items():
        for name in {watch.places.codes[frame.code_id].code.co_filename for frame in stack}:
            spent[name] += seconds

    @cache
    def file_named(name: str) -> SampledFile | None:
        lines = linecache.getlines(name)
        syntax = parsed("".join(lines)) if spent[name] >= len(lines) * _MIN_SECONDS_PER_LINE else None
        return SampledFile(name, syntax, watch) if syntax else None

    @cache
    def place(code_id: int, offset: int) -> tuple[SampledFile, Located, str] | None:
        code = watch.places.codes[code_id].code
        instruction, offset = instruction_at(code, offset)
        file = file_named(code.co_filename)
        if not file or not (node := file.syntax.node_at(code, offset)):
            return None
        if "JUMP" in instruction or is_at_start(code, offset):
            node = _owner(file.syntax, node, LOOPS if "JUMP" in instruction else (*FUNCTIONS, *LOOPS))
        return file, node, instruction

    files = {}
    for index, (stack, seconds) in enumerate(watch.seconds.items()):
        top, is_repeated = stack[0], False
        is_entering = not (top.callee or top.is_exact) and is_at_start(
            watch.places.codes[top.code_id].code, top.offset
        )
        is_starting = is_entering or bool(top.callee and top.callee.is_starting)
        for depth, frame in reversed(list(enumerate(stack))):
            if found := place(frame.code_id, frame.offset):
                file, node, instruction = found
                files[file.file] = file
                # A function that a library is entering says nothing of the frame that called the library.
                is_caller = is_entering and depth == 1 and not frame.callee
                callee = top.callee or (frame.callee if is_entering and depth == 1 else None)
                facts = (callee, 0 if is_caller else depth, is_starting, top.is_exact, is_repeated)
                file.samples.append(Sample(index, node, instruction, *facts, seconds, watch.samples[stack]))
                is_repeated = is_repeated or file.syntax.is_in_loop(node) or bool(frame.callee)
    yield from files.values()


def _owner(syntax: Syntax, node: Located, kinds: tuple[type[Located], ...]) -> Located:
    """The loop that a jump belongs to, or the function that is starting."""
    if isinstance(node, kinds) and not isinstance(node, ast.expr):
        return node
    around = [each for each in syntax.outwards(node) if isinstance(each, kinds)]
    is_iterable = bool(around) and any(node is each for each in iterables(around[0]))
    return around[0] if is_iterable else node
