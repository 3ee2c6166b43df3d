"""The rules for a CPU, in the order that they apply to the blocks of a scope."""

import dataclasses

from primscript.backend.autoschedule import products
from primscript.backend.autoschedule.inlining import inline_elementwise, only_moves
from primscript.backend.autoschedule.narrow_sums import is_short, layout_of, schedule_narrow_sum
from primscript.backend.autoschedule.nest import Nest, free_nests
from primscript.backend.autoschedule.product_tiling import ProductTiler
from primscript.backend.autoschedule.steps import Unsuitable, attempt, kernel_of, succeeds
from primscript.backend.autoschedule.tiling import Loops, Tiler
from primscript.backend.autoschedule.units import Group, Unit, group_by_rows, plain_axes
from primscript.ir.core import E, ops
from primscript.ir.schedule import BlockRV, LoopRV

_FEW_OUTPUTS = 8192  # below this, threads do better to share a long reduction than its outputs


def schedule_blocks(tiler: Tiler) -> None:
    sch, scope = tiler.sch, tiler.sch.get_sblock("root")
    inline_elementwise(sch, scope)
    for nest in free_nests(sch, scope):
        with attempt(sch):
            _share_reduction(tiler, nest)
    units = _units(tiler, scope)
    for group in group_by_rows(units, 2 * tiler.threads, tiler.machine.caches[1]):
        fused = len(group.units) > 1 and succeeds(sch, _schedule_group, tiler, group)
        for unit in group.units:
            if not fused and unit.nest.is_regular:
                about, aim = unit.nests[-1].block, "register tile" if unit.tile else "vectors"
                succeeds(sch, _tile, tiler, unit, unit.nest.loops(), about=about, aim=aim)


def _share_reduction(tiler: Tiler, nest: Nest) -> None:
    """Cut a long reduction with few outputs into parts, which are more outputs."""
    if not (nest.is_regular and nest.may_regroup) or len(nest.stores) > 1 or products.is_contraction(nest):
        return
    across = nest.vector_axis in set(nest.reduce)
    outputs = nest.points(nest.spatial)
    few = outputs < (_FEW_OUTPUTS if tiler.streams_rows(nest) and not across else 2 * tiler.threads)
    is_long = nest.points(nest.reduce) >= 256
    if not (few and is_long and tiler.is_worth_threads(nest.points() * nest.operations)):
        return
    parts = 4 * tiler.threads
    axis = next((axis for axis in nest.reduce if nest.size(axis) >= 2 * parts), None)
    if axis is not None:
        step = 64 if axis is nest.vector_axis else 4
        # A fixed number of parts keeps the partial results in proportion to the outputs.
        count = nest.extents[axis].to_expr(axis.dtype)
        length = nest.known.simplify(ops.maximum(ops.ceildiv(count, parts * step), 1) * step)
        tiler.sch.rfactor(tiler.sch.split(nest.loops()[axis], [None, length])[0], 0)


def _units(tiler: Tiler, scope: BlockRV) -> list[Unit]:
    """Pair each reduction that is done in registers with the block that takes its result."""
    sch = tiler.sch
    paired: dict[object, Unit] = {}
    for nest in free_nests(sch, scope):
        with attempt(sch, nest.block, "register tile" if nest.contraction else ""):
            unit = _register_unit(tiler, nest, paired)
            if unit is not None:
                paired[unit.nest.block.token] = unit
    sums = [(unit.summed.handle, *unit.packs) for unit in paired.values() if unit.summed]
    inner = {sch.get(handle).token for handles in sums for handle in handles}
    units = []
    for nest in free_nests(sch, scope):
        if nest.block.token not in inner:
            units.append(paired.get(nest.block.token) or Unit(nest))
            units[-1].nest = nest
    return units


def _register_unit(tiler: Tiler, nest: Nest, taken: dict[object, Unit]) -> Unit | None:
    sch = tiler.sch
    if not (nest.is_regular and nest.reduce and nest.block.init is not None and len(nest.stores) == 1):
        return None
    nest = Nest(sch, nest.handle)
    nest = _with_joined_rows(nest, taken) if products.is_contraction(nest) else nest
    layout, tile = layout_of(tiler, nest), None
    if products.is_contraction(nest):
        tile = products.choose_tile(nest, tiler.machine, tiler.choices, tiler.instructions)
    if tile and layout and is_short(nest, layout) and nest.spatial[-1] not in {tile.m, tile.n}:
        return None  # the sums of a row's blocks lie side by side, and a tile would scatter them
    if not tile and (products.turn_small_factor(nest) or layout or nest.vector_axis not in set(nest.spatial)):
        return None
    result = nest.stores[0]
    if not all(isinstance(index, E.Var) and index in nest.extents for index in result.indices or ()):
        sch.reindex(nest.handle, ("write", 0))  # so that the accumulators are indexed by axes alone
    packs = [] if tile is None else products.prepare(nest, tile)
    for source in (source for pack in packs for source in Nest(sch, pack).producers()):
        if source.is_elementwise and len(source.consumers()) == 1 and source.block.token not in taken:
            succeeds(sch, sch.compute_inline, source.handle)
    after = _epilogue(Nest(sch, nest.handle), taken) or Nest(sch, sch.cache_write(nest.handle, 0, "local"))
    while result.buffer not in {load.buffer for load in after.loads} and only_moves(after):
        if (further := _epilogue(after, taken)) is None:
            break
        sch.compute_inline(after.handle)  # a copy out of the padded or reindexed result
        after = Nest(sch, further.handle)
    summed = Nest(sch, nest.handle)
    axes = {own: outer for outer, own in plain_axes(after, summed).items()}
    if not axes.keys() >= set(summed.spatial):
        raise Unsuitable("the result is not stored point for point")
    return Unit(after, summed, tile, packs, axes)


def _with_joined_rows(nest: Nest, taken: dict[object, Unit]) -> Nest:
    sch, reader = nest.sch, _epilogue(nest, taken)
    if not succeeds(sch, products.join_rows, nest):
        return nest
    if reader is not None:
        succeeds(sch, sch.reverse_compute_inline, reader.handle)
    return Nest(sch, nest.handle)


def _epilogue(nest: Nest, taken: dict[object, Unit]) -> Nest | None:
    """The elementwise block that alone reads this one's result, point for point."""
    readers = nest.consumers()
    if len(readers) != 1 or nest.stores[0].buffer in kernel_of(nest.sch).buffers:
        return None
    (reader,) = readers
    alone = len(reader.headers) == len(reader.block.axes) and reader.block.token not in taken
    axes = plain_axes(reader, nest) if reader.is_elementwise and alone else {}
    one_to_one = len(set(axes.values())) == len(axes) == len(nest.spatial) == len(reader.spatial)
    return reader if axes and one_to_one else None


def _tile(tiler: Tiler, unit: Unit, loops: Loops, packer: Tiler | None = None) -> None:
    if unit.tile is not None:
        ProductTiler(tiler, unit).schedule(loops, packer)
    elif unit.summed is not None:
        tiler.window(unit, loops)
    elif unit.nest.reduce:
        if not schedule_narrow_sum(tiler, unit, loops):
            tiler.row_reduction(unit, loops)
    else:
        tiler.elementwise(unit, loops)


def _schedule_group(tiler: Tiler, group: Group) -> None:
    sch, root = tiler.sch, group.root
    loops = root.nest.loops()
    rows = [loops.pop(axis) for axis in group.rows]
    if group.tile > 1:
        height = tiler.choices.pick(f"{root.nest.name}.rows", group.tile, (group.tile * n for n in (2, 4)))
        rows[-1], loops[group.rows[-1]] = sch.split(rows[-1], [None, height])
    sch.reorder(*rows, *loops.values())
    row = sch.fuse(*rows) if len(rows) > 1 else rows[0]
    products_too = any(unit.tile for unit in group.units)
    inside, waiting = dataclasses.replace(tiler, threads=1, beside_products=products_too), []
    one_row: dict[object, LoopRV] = {}  # for each block that goes through a tile row by row, that loop
    for unit in group.units:
        token, axis = unit.nest.block.token, group.row_axes.get(unit)
        if unit is not root:
            readers = {one_row.get(sch.get(reader).token) for reader in sch.get_consumers(unit.nest.handle)}
            if axis is not None and len(readers) == 1 and (shared := readers.pop()):
                one_row[token] = shared
            sch.compute_at(unit.nest.handle, one_row.get(token, row), preserve_unit_loops=True)
            loops = unit.nest.loops()
        if axis is not None and token not in one_row:
            one_row[token] = loops.pop(axis)
            sch.reorder(one_row[token], *loops.values())
        if unit.summed is None:
            waiting.append((unit, loops))  # so that its producers still find it in one piece
        else:
            _tile(inside, unit, loops, packer=tiler)
    for unit, loops in waiting:
        _tile(inside, unit, loops)
    if tiler.is_worth_threads(sum(unit.work for unit in group.units)):
        sch.parallel(row)
