"""Versions of a kernel, each compiled for what a call knows: its sizes, strides and repeated arrays.

Most programs call a kernel at one shape, so a size is a constant until a call changes it.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from primscript.backend.autoschedule import records
from primscript.backend.autoschedule.sizes import TYPICAL_SIZES
from primscript.backend.runtime.arguments import SAME_ARRAYS, OverlapError, Signature
from primscript.backend.runtime.shapes import Condition, evaluate
from primscript.ir.core import Buffer, E, PrimFunc, S, find, ops, replace, substitute, walk
from primscript.ir.core.dtype import INT64
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.target import Target

MOST_VERSIONS = 12  # of one kernel; after those, one general version serves all other calls
_FEW_ITERATIONS = 256  # take less time as written than a schedule spends on setting up
MOST_CHANGES = 2  # calls that change some size, after which no size is taken to stay
_NARROW_CONSTANT = 64  # arithmetic on a larger int32 size may need the check that only a symbol gets
_SMALL = 4  # a size, a radius or a stride up to this is always a constant
_LARGEST = 2**63 - 1
_ARITHMETIC = (E.IntImm, E.Cast, E.Add, E.Sub, E.Mul, E.FloorDiv, E.Min, E.Max)


class SizeClass(NamedTuple):
    least: int
    most: int
    typical: int


_ANY = SizeClass(-_LARGEST - 1, _LARGEST, 500)
_CLASSES = (
    *(SizeClass(size, size, size) for size in range(_SMALL + 1)),
    SizeClass(5, 8, 8),
    SizeClass(9, 64, 32),
    SizeClass(65, 2048, 500),
    SizeClass(2049, 65536, 8192),
    SizeClass(65537, _LARGEST, 1 << 20),
)


class Version(NamedTuple):
    """With no `sizes` it takes any. `same` pairs a parameter with the one that stands in for it."""

    sizes: tuple[SizeClass, ...] = ()
    same: tuple[tuple[int, int], ...] = ()
    scheduled: bool = True
    is_tiny: bool = False


class Versions:
    def __init__(self, kernel: PrimFunc, signature: Signature, target: Target) -> None:
        self.kernel, self.signature, self.target = kernel, signature, target
        extents = set(find(tuple(buffer.shape for buffer in kernel.buffers), E.Var))
        self.sizes = [var for var in find(tuple(kernel.buffers), E.Var) if var not in set(signature.offsets)]
        self.strides = set(self.sizes) - extents
        self.iterations = _iterations(kernel.body, set(self.sizes), {}) if self.sizes else None
        self.counts = _loop_counts(kernel) - set(self.sizes)
        self.sizes += [param for param in kernel.params if isinstance(param, E.Var) and param in self.counts]
        self.unchanged: dict[E.Var, int] | None = None  # the sizes that every call so far has agreed on
        self.changes = 0

    def choose(self, args: Sequence[Any]) -> Version:
        """The version for some arguments. Wrong ones raise their error here."""
        values = self.signature.bind(args)
        known: dict[Any, Any] = dict(zip(self.signature.symbols, values, strict=True))
        if self.iterations is not None and 0 <= evaluate(self.iterations, known) <= _FEW_ITERATIONS:
            return Version(scheduled=False, is_tiny=True)
        same = self._same_arrays(values)
        try:
            self.signature.assuming_apart(same).check_apart(values)
        except OverlapError:  # a schedule reorders accesses on the belief that buffers do not overlap
            return Version(scheduled=False)
        if not self.sizes or records.lookup(self.kernel, self.target):  # a record is for the general version
            return Version(same=same)
        constants = self._constants({var: int(known[var]) for var in self.sizes})
        return Version(tuple(self._class_of(var, known[var], constants) for var in self.sizes), same)

    def _constants(self, values: dict[E.Var, int]) -> dict[E.Var, int]:
        if self.unchanged is None:
            self.unchanged = {
                var: value
                for var, value in values.items()
                if var.dtype == INT64 or var in self.counts or value <= _NARROW_CONSTANT
            }
        kept = {var: value for var, value in self.unchanged.items() if values[var] == value}
        self.changes += len(kept) < len(self.unchanged)
        self.unchanged = kept if self.changes < MOST_CHANGES else {}
        return self.unchanged

    def _class_of(self, var: E.Var, value: int, constants: dict[E.Var, int]) -> SizeClass:
        if var in constants and value >= 0:
            return SizeClass(constants[var], constants[var], constants[var])
        if var in self.counts:
            return _CLASSES[value] if 1 <= value <= _SMALL else _ANY
        if var in self.strides:
            return _CLASSES[value] if value in (0, 1) else _ANY._replace(least=2)
        return next((each for each in _CLASSES if each.least <= value <= each.most), _ANY)

    def _same_arrays(self, values: Sequence[Any]) -> tuple[tuple[int, int], ...]:
        params, written = self.kernel.params, self.signature.written
        arrays = [at for at, param in enumerate(params) if isinstance(param, Buffer)]
        pairs: dict[int, int] = {}
        for kept in (at for at in arrays if at in written):
            for other in (at for at in arrays if at != kept and not {at, kept} & pairs.keys()):
                is_alike = structural_equal(_layout(params[other]), _layout(params[kept]))
                if is_alike and other not in pairs.values() and _is_same(values[other], values[kept]):
                    pairs[other] = kept
        return tuple(pairs.items())

    def kernel_of(self, version: Version) -> PrimFunc:
        """The kernel with the version's facts built in. It takes the same arguments."""
        if not version.scheduled:
            return self.kernel
        params, classes = self.kernel.params, dict(zip(self.sizes, version.sizes, strict=False))
        stand_ins = {params[a]: params[b] for a, b in version.same}
        func = self.kernel.with_body(substitute(self.kernel.body, stand_ins))
        if fixed := {var: each.least for var, each in classes.items() if each.least == each.most}:
            rest = iter((func := func.specialize(fixed)).params)
            params = tuple(param if param in fixed else next(rest) for param in params)
            func = replace(func, params=params, attrs=self.kernel.attrs)
        attrs: dict[str, Any] = {"tir.noalias": True}
        attrs |= {SAME_ARRAYS: version.same} if version.same else {}
        attrs |= {TYPICAL_SIZES: {var.name: each.typical for var, each in classes.items()}} if classes else {}
        return func.with_attrs(attrs)

    def conditions(self, version: Version, signature: Signature) -> list[Condition]:
        """What a call must meet besides the version's own `signature`, in terms of that one's symbols."""
        if version.is_tiny and self.iterations is not None:
            renamed = dict(zip(self.signature.symbols, signature.symbols, strict=True))
            return [(substitute(self.iterations, renamed), 0, _FEW_ITERATIONS)]
        classes: dict[Any, SizeClass] = dict(zip(self.sizes, version.sizes, strict=False))
        fixed = {var for var, each in classes.items() if each.least == each.most}
        kept = [var for var in self.signature.sizes if var not in fixed]
        theirs = dict(zip((*self.signature.params, *kept), signature.symbols, strict=True))
        classed = [(var, classes[ours]) for ours, var in theirs.items() if ours in classes]
        return [(var, each.least, each.most) for var, each in classed if isinstance(var, E.Var)]

    def describe(self, version: Version) -> str:
        if not version.scheduled:
            reason = "the call is tiny" if version.is_tiny else "some arguments overlap in part"
            return f"as written, since {reason}"
        params, facts = self.kernel.params, []
        for var, (least, most, _) in zip(self.sizes, version.sizes, strict=False):
            span = f"= {least}" if least == most else f"from {least}" + f" to {most}" * (most < _LARGEST)
            facts.append(f"{var.name} {span}" if least >= 0 else f"any {var.name}")
        facts += [f"`{params[a].name}` and `{params[b].name}` the same array" for a, b in version.same]
        return f"for {', '.join(facts)}" if facts else "the general one"


def _loop_counts(kernel: PrimFunc) -> set[E.Var]:
    """The signed integer parameters that bound a loop or scale an index, such as a radius or a stride."""
    bounds = tuple((loop.start, loop.stop) for loop in S.find_statements(kernel.body, S.For))
    accesses = (item for item in walk(kernel.body) if isinstance(item, E.BufferLoad | S.BufferStore))
    steps = find(tuple(access.indices for access in accesses), E.Mul)
    return {var for var in find((bounds, *steps), E.Var) if var.dtype.kind == "int"} & set(kernel.params)


def _layout(buffer: Any) -> tuple[Any, ...]:
    return buffer.shape, buffer.strides, buffer.elem_offset, str(buffer.dtype)


def _is_same(a: Any, b: Any) -> bool:
    is_array = isinstance(a, np.ndarray)
    return is_array and a.ctypes.data == b.ctypes.data and a.shape == b.shape and a.strides == b.strides


def _iterations(stmt: S.Stmt, sizes: set[E.Var], stops: dict[E.Var, E.PrimExpr]) -> E.PrimExpr | None:
    """Roughly how many statements run, if the sizes alone decide that."""
    count: E.PrimExpr = ops.const(1, INT64)
    if isinstance(stmt, S.For):
        ends = substitute(ops.cast(stmt.stop, INT64), stops)
        parts = walk((ends, substitute(stmt.start, stops)))
        if not all(isinstance(part, _ARITHMETIC) or part in sizes for part in parts):
            return None
        count, stops = ops.maximum(ends, 1), stops | {stmt.loop_var: ops.cast(ends // 2, stmt.loop_var.dtype)}
    inner = [_iterations(body, sizes, stops) for body in S.bodies(stmt)]
    if isinstance(stmt, S.While) or any(each is None for each in inner):
        return None
    return count * functools.reduce(ops.maximum, inner) if inner else count
