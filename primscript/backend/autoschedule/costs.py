"""One estimate of cycles, by which loops are ordered, and vectors and threads are placed.

It counts issue slots, lanes that must be loaded one by one, cache lines that are used only in part,
and the latency of a chain that runs through a loop. Only comparisons between its figures mean anything.
"""

import functools
import math
from typing import NamedTuple

from primscript.backend.autoschedule.nest import is_costly
from primscript.backend.autoschedule.privatize import accumulators
from primscript.backend.autoschedule.scope import Scope
from primscript.backend.autoschedule.strides import FAR, stride
from primscript.backend.targets.cpu import LINE_BYTES
from primscript.ir.analysis.access import Access
from primscript.ir.analysis.symbols import header
from primscript.ir.core import E, S, replace, walk
from primscript.ir.passes.vectorize import has_vector_form
from primscript.ir.passes.vectorize.variance import Variance

THREAD_CYCLES = 12_000  # a few microseconds, which is what waking threads costs
_OPERATION, _CONVERSION, _DIVISION, _FUNCTION = 0.4, 2.0, 4.5, 16.0
_LATENCY = 4.0  # of a float addition
_NEW_LINE = 3.0  # for an access that moves to another cache line
_WHILE_TRIPS = 32
_DIVERGENCE = 1.4  # lanes wait for the one that runs longest
_MARGIN = 0.85  # a smaller gain than this is within the error of the estimate
_OUT_OF_ORDER = 12  # a chain of up to this many steps overlaps with the next


class Plan(NamedTuple):
    cycles: float
    vectorizes: bool = False


def lanes(stmt: S.Stmt, scope: Scope) -> int:
    """How many of the statement's widest values a register holds."""
    values = (item.buffer.dtype for item in walk(stmt) if isinstance(item, E.BufferLoad | S.BufferStore))
    floats = [dtype.itemsize for dtype in values if dtype.is_float]
    return scope.record.cpu.vector_bits // 8 // max([*floats, 4])


def cycles(stmt: S.Stmt, scope: Scope) -> float:
    """On one thread, with vectors where they pay."""
    if isinstance(stmt, S.For):
        return plan(stmt, scope).cycles
    if isinstance(stmt, S.Bind):
        scope.bind(stmt)
    inner = [cycles(body, scope) for body in S.bodies(stmt)]
    own = arithmetic(header(stmt)) + (max(inner) if isinstance(stmt, S.IfThenElse) else sum(inner))
    return _WHILE_TRIPS * max(own, 2 * _LATENCY) if isinstance(stmt, S.While) else own


@functools.lru_cache(maxsize=256)
def plan(loop: S.For, scope: Scope) -> Plan:
    """The cheaper of making this loop the lanes of vectors, and leaving it as written."""
    serial = _serial(loop, scope)
    in_lanes = math.inf if why_scalar(loop, scope) else _in_lanes(loop, scope)
    return Plan(in_lanes, True) if in_lanes < _MARGIN * serial else Plan(serial)


def why_scalar(loop: S.For, scope: Scope) -> str:
    """Why the loop cannot be the lanes of vectors; empty if it can."""
    found = scope.iterations(loop)
    private = accumulators(found)
    if private is None or any(each.axes for each in private):  # a lane's own must be single elements
        return found.why_ordered()
    if not scope.record.vectors.masks and S.find_statements(loop.body, S.For):
        return "this target has vectors only for innermost loops"
    own = [S.Allocate(buffer) for buffer in found.conflicts]  # as they will be, once each lane has its own
    has_form = has_vector_form(replace(loop, body=S.seq(*own, loop.body)), scope.known)
    return "" if has_form else "it has a call, or a scattered update, that has no vector form"


def is_slow(item: object) -> bool:
    """Whether it is a function, a division, or a conversion to an integer, which must saturate."""
    return is_costly(item) or (isinstance(item, E.Cast) and item.dtype.is_int and item.value.dtype.is_float)


def arithmetic(roots: object) -> float:
    def cost(item: object) -> float:
        if is_costly(item):
            return _DIVISION if isinstance(item, E.Div) or getattr(item, "op", "") == "sqrt" else _FUNCTION
        if is_slow(item):
            return _CONVERSION
        if isinstance(item, E.BufferLoad):
            return _OPERATION * (not item.buffer.is_scalar)
        return _OPERATION * isinstance(item, E.Binary | E.Call | E.Select | E.Cast)

    return sum(map(cost, walk(roots, lambda item: not isinstance(item, E.BufferLoad))))


def _serial(loop: S.For, scope: Scope) -> float:
    trips, found = scope.trips(loop), scope.iterations(loop)
    each = cycles(loop.body, scope.enter(loop)) + _OPERATION
    if not S.find_statements(loop.body, S.For):
        each += sum(_line_cost(access, loop, scope) for access in found.footprint.accesses)
        if trips > _OUT_OF_ORDER and any(buffer.dtype.is_float for buffer in found.conflicts):
            each = max(each, _LATENCY * (1 if accumulators(found) else 2.5))
    return trips * each


def _line_cost(access: Access, loop: S.For, scope: Scope) -> float:
    """For an innermost loop that walks down a column."""
    step = abs(stride(access, loop.loop_var))
    is_column = step != FAR and step * access.buffer.dtype.itemsize >= LINE_BYTES
    return _NEW_LINE if is_column and scope.trips(loop) > _OUT_OF_ORDER else 0


def _in_lanes(loop: S.For, scope: Scope) -> float:
    width, found, inside = lanes(loop, scope), scope.iterations(loop), scope.enter(loop)
    each, variance = _plain(loop.body, inside), Variance(loop)
    for access in found.footprint.accesses:
        if access.buffer in found.footprint.allocated or access.buffer in found.conflicts:
            continue
        inner = access.context.loops[1:]
        step = abs(stride(access, loop.loop_var))
        indexing = {var for index in access.polys or () for var in index.vars} - {loop.loop_var}
        if any(map(variance.varies, indexing)):
            step = FAR
        writes = sum(other.is_write for other in found.footprint.by_buffer[access.buffer])
        is_shuffled = step <= (min(writes, 4) if access.is_write else 4)  # a store must fill its records
        extra = 0.0 if step <= 1 else 1.5 if is_shuffled else width * (1.2 if access.is_write else 0.6)
        if step:
            extra += _line_cost(access, inner[-1] if inner else loop, scope) * (width if step > 4 else 0.25)
        each += extra * math.prod(map(scope.trips, inner))
    folding = 3 * _LATENCY * len(found.conflicts)
    return math.ceil(scope.trips(loop) / width) * each * (_DIVERGENCE if variance.divergent else 1) + folding


def _plain(stmt: S.Stmt, scope: Scope) -> float:
    """With no vectors of its own, and every arm taken."""
    inside = scope.enter(stmt) if isinstance(stmt, S.For) else scope
    own = arithmetic(header(stmt)) + sum(_plain(body, inside) for body in S.bodies(stmt))
    if isinstance(stmt, S.For | S.While):
        return (scope.trips(stmt) if isinstance(stmt, S.For) else _WHILE_TRIPS) * max(own, _LATENCY / 4)
    return own + _OPERATION * isinstance(stmt, S.BufferStore)
