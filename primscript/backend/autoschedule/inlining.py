"""Folding elementwise blocks into their readers, where that saves more than it repeats."""

from primscript.backend.autoschedule.nest import Nest, free_nests, is_costly
from primscript.backend.autoschedule.products import is_contraction
from primscript.backend.autoschedule.steps import attempt
from primscript.ir.core import E, S, walk
from primscript.ir.schedule import BlockRV, Schedule

_CHEAP_OPERATIONS = 6
_MOST_NODES = 400  # so that a long chain does not grow without end


def inline_elementwise(sch: Schedule, scope: BlockRV) -> None:
    """Unless the user has scheduled some block of the scope."""
    if len(free_nests(sch, scope)) < len(sch.get_child_blocks(scope)):
        return
    for handle in sch.get_child_blocks(scope):
        nest = Nest(sch, handle)
        with attempt(sch):
            readers = nest.consumers() if nest.is_elementwise and len(nest.stores) == 1 else []
            if readers and _pays(nest, readers):
                sch.compute_inline(handle)


def only_moves(nest: Nest) -> bool:
    """Whether it copies from evenly spaced places, or fills with a constant."""
    body = nest.block.body
    even = all(not index.height and not index.volatile for load in nest.loads for index in load.polys or ())
    copies = isinstance(body, S.BufferStore) and isinstance(body.value, E.BufferLoad | E.IntImm | E.FloatImm)
    return copies and even


def _pays(nest: Nest, readers: list[Nest]) -> bool:
    if only_moves(nest):
        return True
    buffer = nest.stores[0].buffer
    nodes = list(walk(nest.block.body))
    # A contraction takes each element many times, and so should find it ready.
    if any(is_contraction(reader) or not reader.is_regular for reader in readers) or len(nodes) > _MOST_NODES:
        return False
    reads = [reader.points() for reader in readers for load in reader.loads if load.buffer is buffer]
    if sum(reads) <= nest.points():
        return True
    large = {load.buffer for load in nest.loads if all(nest.stride(load, axis) for axis in nest.spatial)}
    has_costly_part = any(is_costly(item) or isinstance(item, E.Select) for item in nodes)
    cheap = nest.operations <= _CHEAP_OPERATIONS and not has_costly_part
    windows = any(reader.reduce and reader.points() > nest.points() for reader in readers)
    return cheap and len(large) < 2 and len(reads) <= 3 and not windows
