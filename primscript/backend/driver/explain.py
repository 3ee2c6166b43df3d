"""`explain`: what became of each loop nest, and why not more.

The facts are read from the lowered code. The reasons are the notes that the rules took on the way there.
"""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from primscript.backend.autoschedule import notes
from primscript.backend.driver.compile import TargetLike, module_of
from primscript.backend.driver.request import Request
from primscript.backend.driver.versions import Version, Versions
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.tensor import as_arguments
from primscript.backend.system.lock import COMPILING
from primscript.ir.analysis.bounds import MOST_ELEMENTS
from primscript.ir.analysis.symbols import header
from primscript.ir.analysis.witness import plain
from primscript.ir.arith import Analyzer
from primscript.ir.core import E, IRModule, PrimFunc, S, find, replace, walk
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.span import Span
from primscript.ir.core.target import Target

_REGISTER_BYTES = 1024  # a buffer up to this size is taken to stay in registers


class Report(str):
    """Text, which a prompt shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def explain(program: Any, target: TargetLike = "llvm", *, args: Sequence[Any] | None = None) -> Report:
    """How a direct call would run each loop nest of a kernel, a module or a graph, and why not faster.

    With `args`, it is the version that a call with those arguments gets.
    """
    module, chosen = module_of(program), Target(target or "llvm")
    if len(module.kernels()) < len(module.functions):
        from primscript.backend.driver.graph import planned_graph

        module = planned_graph(module)
    if args is not None and len(module.functions) != 1:
        raise TypeMismatchError("`args` are for one kernel; pass that kernel, and not its module")
    with COMPILING:
        sections = ["\n".join(_kernel(module, name, chosen, args)) for name in module.kernels()]
    return Report("\n\n".join(sections))


def _kernel(module: IRModule, name: str, target: Target, args: Sequence[Any] | None) -> Iterator[str]:
    written, version = replace(module[name], private=False), Version()
    versions = Versions(written, Signature(written, module), target)
    if args is not None and Request(module, target).record.device == "cpu":
        version = versions.choose(as_arguments(args, ()))
    yield f"`{name}` on {target}" + (f", {versions.describe(version)}" if args is not None else "")
    callable_kernels = module.kernels() if find(written, E.FuncCall) else {}
    callees = {key: replace(func, private=True) for key, func in callable_kernels.items()}
    kernel = written if target.is_gpu else versions.kernel_of(version)
    with notes.listening() as taken:
        lowered = Request(IRModule(callees | {name: kernel}), target, scheduled=version.scheduled).lowered()
    nests = _nests(written)
    own = [func for key, func in lowered.kernels().items() if key == name or key not in module]
    for func in own:
        _observe(func.body, nests, ())
    for note in taken:
        if note.span is None or note.span.line in _lines(written) or not _lines(written):
            _nest_at(note.span, nests).notes.setdefault((_place(note.span), note.text))
    for nest in nests:
        yield from nest.describe()
    yield f"  scratch memory: {_scratch(own) or 'none'}"


@dataclass
class _Nest:
    """An outermost loop as the user wrote it."""

    span: Span | None
    last_line: float
    launches: dict[str, None] = field(default_factory=dict)
    threads: bool = False
    lanes: int = 1
    checks: dict[str, bool] = field(default_factory=dict)  # whether each is tested ahead of its loop
    notes: dict[tuple[str, str], None] = field(default_factory=dict)

    def describe(self) -> Iterator[str]:
        facts = [*self.launches] or ["threads" if self.threads else "one thread"]
        facts.append(f"vectors of {self.lanes}" if self.lanes > 1 else "no vectors")
        for is_ahead, where in ((False, "at each access"), (True, "ahead of the loop")):
            if checked := [text for text, ahead in self.checks.items() if ahead == is_ahead]:
                facts.append(f"bounds of {', '.join(checked)} checked {where}")
        facts += [] if self.checks else ["no checks left"]
        yield f"{_place(self.span) or 'the loops:'} {'; '.join(facts)}"
        yield from (f"  {place} {text}" if place else f"  {text}" for place, text in self.notes)


def _place(span: Span | None) -> str:
    return f"{os.path.basename(span.filename)}:{span.line}:" if span else ""


def _lines(root: object) -> range:
    lines = [span.line for span in notes.spans(root)]
    return range(min(lines), max(lines) + 1) if lines else range(0)


def _nests(func: PrimFunc) -> list[_Nest]:
    """A kernel with no text of its own, as one from TE, is one nest."""
    outermost = walk(func.body, lambda item: not isinstance(item, S.For | S.While))
    loops = [item for item in outermost if isinstance(item, S.For | S.While) and item.span]
    return [_Nest(loop.span, _lines(loop).stop - 1) for loop in loops] or [_Nest(func.span, math.inf)]


def _nest_at(span: Span | None, nests: list[_Nest]) -> _Nest:
    return next((nest for nest in nests if span and span.line <= nest.last_line), nests[-1 if span else 0])


def _observe(stmt: S.Stmt, nests: list[_Nest], around: tuple[S.Stmt, ...], is_fallback: bool = False) -> None:
    """Note the threads, vectors and checks of each access, with the nest in which it was written."""
    threads = [loop for loop in around if isinstance(loop, S.For) and loop.thread]
    accesses = walk(header(stmt) if S.bodies(stmt) else stmt) if not isinstance(stmt, S.SeqStmt) else ()
    for item in accesses:
        if not isinstance(item, E.BufferLoad | S.BufferStore | E.Call):
            continue
        if (span := item.span) is None and len(nests) > 1:
            continue
        nest = _nest_at(span, nests)
        nest.threads |= any(getattr(loop, "kind", None) == S.ForKind.PARALLEL for loop in around)
        nest.lanes = max(nest.lanes, (item.value if isinstance(item, S.BufferStore) else item).dtype.lanes)
        if threads:
            nest.launches.setdefault(_launch(threads))
        if isinstance(item, E.Call) and item.op == "check_index":
            text = f"`{span.snippet if span else item.args[0]}`"
            text = "a scratch array" if text.endswith(":`") else text  # it has only its loop's line
            nest.checks[text] = nest.checks.get(text, True) and is_fallback
    bodies = S.bodies(stmt)
    if isinstance(stmt, S.IfThenElse) and stmt.span is None and S.find_statements(stmt, S.Return):
        return  # the loops as written, which run only if a loaded bound is out of range
    # A test ahead of a loop leaves the checks only in its `else`.
    is_versioned = isinstance(stmt, S.IfThenElse) and len(bodies) == 2 and stmt.span is None
    for at, body in enumerate(bodies):
        _observe(body, nests, (*around, stmt), is_fallback or (is_versioned and at == 1))


def _launch(loops: list[S.For]) -> str:
    def count(kind: str, noun: str) -> str:
        extents = (Analyzer().poly(loop.extent) for loop in loops if loop.thread.startswith(kind))
        text = plain(math.prod(extents, start=Analyzer().poly(E.IntImm(loops[0].stop.dtype, 1))))
        return f"`{text}` {noun}s" if " " in text else f"{text} {noun}" + "s" * (text != "1")

    return f"{count('blockIdx', 'block')} of {count('threadIdx', 'thread')}"


def _scratch(kernels: list[PrimFunc]) -> str:
    sizes: dict[str, None] = {}
    for func in kernels:
        concurrent = [loop for loop in S.find_statements(func.body, S.For) if loop.is_concurrent]
        threaded = {inner for loop in concurrent for inner in S.walk_statements(loop)}
        for stmt in S.find_statements(func.body, S.Allocate):
            size = Analyzer().poly(stmt.buffer.size) * stmt.buffer.dtype.itemsize
            # An allocation of the most elements is how lowered code reports a size that overflows.
            if size.constant is None or _REGISTER_BYTES < size.constant < MOST_ELEMENTS:
                is_shared = "shared" in stmt.buffer.storage_scope
                each = " for each block" if is_shared else " for each thread" * (stmt in threaded)
                sizes[f"{plain(size)} bytes{each} (`{notes.in_user_names(stmt.buffer.name)}`)"] = None
    return ", ".join(sizes)
