"""The loops of a contraction, once `products` has chosen its tile.

for each task: some panels of columns, and some or all of the rows     # threads
    for each chunk of the sum                                          # only if the sum is very long
        pack the panels                                                # second cache
        for each strip of rows, for each panel
            sum one tile                                               # registers
"""

import math

from primscript.backend.autoschedule import notes, products
from primscript.backend.autoschedule.nest import Nest
from primscript.backend.autoschedule.tiling import Loops, Tiler
from primscript.backend.autoschedule.units import Unit
from primscript.ir.core.expr import Mul, PrimExpr
from primscript.ir.schedule import BlockRV, LoopRV

_CHUNK_STEPS = 512
_FEW_ROWS = 64
_PARTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)


class ProductTiler:
    def __init__(self, tiler: Tiler, unit: Unit) -> None:
        assert unit.summed is not None and unit.tile is not None
        self.tiler, self.sch, self.unit = tiler, tiler.sch, unit
        self.summed, self.tile = unit.summed, unit.tile
        # Elements, for each use of the cache.
        self.room = tiler.machine.caches[1] // 2 // self.summed.itemsize
        self.threads = tiler.threads if tiler.is_worth_threads(unit.work // 4) else 1

    def schedule(self, loops: Loops, packer: Tiler | None = None) -> None:
        """With a `packer`, the unit is under a loop over rows, and its operand is packed ahead of that."""
        sch, unit, tile = self.sch, self.unit, self.tile
        m, n = unit.axes[tile.m], unit.axes[tile.n]
        wide = set(products.factors_of(self.summed)[tile.wide].axes)
        batch = [unit.axes[own] for own in self.summed.spatial if own is not tile.n and own in wide]
        shared = [loops[axis] for axis in batch if axis in loops]
        rows = self.tiler.arranged(unit.nest, loops, m, n, *batch)
        strips, row = sch.split(loops[m], [None, tile.rows]) if m in loops else (None, None)
        rows += [strips] if strips else []
        chunk = self.chunk() if packer is None else None
        panels, parts = self.tasks(rows, shared, chunk) if packer is None else (1, 1)
        blocks, panel, column = sch.split(loops[n], [None, panels, tile.width])
        if parts > 1:
            at = max(range(len(rows)), key=lambda at: self.tiler.size(rows[at]))
            part, rows[at] = sch.split(rows[at], [parts, None])
            shared.append(part)
        sch.reorder(*shared, blocks, *rows, panel, *([row] if row else []), column)
        sch.vectorize(column)
        if row:
            sch.unroll(row)
        packing = blocks
        if chunk is None:
            self.multiply(self.tiler.attach(self.summed, panel))
        else:
            packing = self.multiply_in_chunks(self.tiler.attach(self.summed, blocks), chunk)
        packed = "".join(f"; `{sch.get(pack).name_hint}` is packed" for pack in unit.packs)
        packed += f"; it sums with {tile.dot.row.intrinsic}" if tile.dot else ""
        shape = f"{tile.rows} x {tile.width} over {self.summed.label(tile.m, tile.n)}"
        notes.chose(self.summed.block, notes.in_user_names(f"register tile of {shape}{packed}"))
        contraction = self.summed.contraction
        if contraction and isinstance(contraction.term, Mul) and len(contraction.operands) > 2:
            advice = "bracket the factors that share an axis, as in `x * (w * scale)`"
            notes.refused(self.summed.block, f"each step of the tile multiplies more than once: {advice}")
        for pack in unit.packs:
            self.pack(pack, packing, packer)
        if self.threads > 1:
            sch.parallel(sch.fuse(*shared, blocks) if shared else blocks)

    def chunk(self) -> int | None:
        """How many values of the first summed axis to take at a time, if one panel would fill the cache."""
        summed, (first, *others) = self.summed, self.summed.reduce
        tile, wide = self.tile, products.factors_of(summed)[self.tile.wide]
        rows = summed.points(summed.spatial) // summed.points(wide.own)
        # With few rows to repay it, packing waits for memory unless it reads long runs of each row.
        has_runs = tile.packs and tile.is_in_order and (summed.fixed_size(tile.n) or 0) >= 8 * tile.width
        is_thin = has_runs and rows <= _FEW_ROWS and summed.fixed_size(tile.m) is not None
        if summed.points(summed.reduce) * tile.width <= (self.room // 8 if is_thin else 2 * self.room):
            return None
        steps = _CHUNK_STEPS // 4 if is_thin else _CHUNK_STEPS
        size, most = summed.size(first), max(steps // summed.points(others), 1)
        even = next((n for n in range(most, most // 2, -1) if (summed.fixed_size(first) or 1) % n == 0), most)
        if self.tile.dot and self.tile.dot.axis is first and even % self.tile.dot.row.k:
            return None
        return even if size >= 2 * even else None

    def tasks(self, rows: list[LoopRV], batch: list[LoopRV], chunk: int | None) -> tuple[int, int]:
        """How many panels a task packs and keeps in the second cache, and how many tasks share their rows."""
        summed, tile, threads, size = self.summed, self.tile, self.threads, self.tiler.size
        total = -(-summed.size(tile.n) // tile.width)
        depth = chunk * summed.points(summed.reduce[1:]) if chunk else summed.points(summed.reduce)
        most = max(self.room // (depth * tile.width), 1) if tile.packs else 1
        own = products.factors_of(summed)[1 - tile.wide].own
        height = -(-summed.size(tile.m) // tile.rows) * summed.points(own) // summed.size(tile.m)
        copies = math.prod(map(size, batch))

        def time(option: tuple[int, int]) -> float:
            panels, parts = option
            tasks, strips = copies * -(-total // panels) * parts, -(-height // parts)
            # Packing costs about as much as a few tiles, and each pass reads the other operand again.
            width = total / -(-total // panels) if threads == 1 else panels
            one = (width + (0.4 if chunk else 0.1)) * strips + 2 * width
            spills = chunk and strips * tile.rows * panels * tile.width > self.room
            return (-(-tasks // threads) + (0.1 if threads > 1 else 0)) * one * (1.1 if spills else 1)

        counts = range(1, min(most, total, 16 if summed.fixed_size(tile.n) or chunk else 4) + 1)
        cuts = [parts for parts in _PARTS if parts <= min(height, max(map(size, rows), default=1))]
        panels, parts = min(((count, cut) for count in counts for cut in cuts), key=time)
        return self.tiler.choices.pick(f"{summed.name}.panels", panels, (1, 2, 4, 8)), parts

    def multiply(self, loops: Loops, *outer: LoopRV, may_unroll: bool = True) -> None:
        """The sum for one tile, with its accumulators in registers."""
        sch, tiler, tile = self.sch, self.tiler, self.tile
        together: list[LoopRV] = []
        if tile.dot:
            loops[tile.dot.axis], *together = sch.split(loops[tile.dot.axis], [None, tile.dot.row.k])
        steps = [loops[axis] for axis in self.summed.reduce]
        depth = tiler.choices.pick(f"{self.summed.name}.unroll", 2, (1, 2, 4, 8)) if may_unroll else 1
        if tiler.size(steps[-1]) > 3 and depth > 1 and (tiler.extent(steps[-1]) or 1) % depth == 0:
            steps[-1:] = sch.split(steps[-1], [None, depth])
        sch.reorder(*outer, *steps, loops[tile.m], loops[tile.n], *together)
        # Where the rows' windows overlap, LLVM keeps the broadcasts that they share, and so spills the sums.
        overlaps = any(tiler.overlaps(self.summed, load, tile.m) for load in self.summed.loads)
        registers = (tile.rows + 2) * tile.width // tiler.lanes(self.summed) + 2
        spills = overlaps and registers > tiler.machine.vector_registers
        tiler.unroll_window(steps, depth if spills else max(depth, 3))
        sch.unroll(loops[tile.m])
        sch.vectorize(loops[tile.n])
        products.lay_out_lanes(self.summed, tile.n)

    def multiply_in_chunks(self, loops: Loops, chunk: int) -> LoopRV:
        """All the tiles of a task, which wait in the cache between chunks. Returns the loop over chunks."""
        sch, tile, first = self.sch, self.tile, self.summed.reduce[0]
        others = [loops[axis] for axis in self.summed.spatial if axis is not tile.m and axis is not tile.n]
        chunks, loops[first] = sch.split(loops[first], [None, chunk])
        strips, loops[tile.m] = sch.split(loops[tile.m], [None, tile.rows])
        panels, loops[tile.n] = sch.split(loops[tile.n], [None, tile.width])
        is_whole = (self.summed.fixed_size(first) or 1) % chunk == 0
        self.multiply(loops, chunks, *others, strips, panels, may_unroll=is_whole)
        return chunks

    def pack(self, handle: BlockRV, loop: LoopRV, packer: Tiler | None) -> None:
        """Copy in the order that suits the source, to panels of columns in the order that the sum reads."""
        sch, summed, tile, pack = self.sch, self.summed, self.tile, Nest(self.sch, handle)
        load = next(load for load in summed.loads if load.buffer is pack.stores[0].buffer)
        places = {index: at for at, index in enumerate(load.indices or ())}  # the dimension of each axis
        if packer is None:
            sch.compute_at(handle, loop, preserve_unit_loops=True)
        loops, across = pack.loops(), pack.block.axes[places[tile.n]].var
        together: list[LoopRV] = []  # over the values of a summed axis that lie in one lane
        if tile.dot:
            depth = pack.block.axes[places[tile.dot.axis]].var
            loops[depth], *together = sch.split(loops[depth], [None, tile.dot.row.k])
        is_in_order = all(abs(pack.stride(source, across)) <= 1 for source in pack.loads)
        width = tile.width if is_in_order else self.tiler.lanes(summed)
        strips, lane = sch.split(loops.pop(across), [None, width])
        outer = [*loops.values(), strips] if is_in_order else [strips, *loops.values()]
        sch.reorder(*outer, lane, *together)
        sch.vectorize(lane)

        def panels(*indices: PrimExpr) -> list[PrimExpr]:
            parts = dict(enumerate(indices))
            column = parts.pop(places[tile.n])
            lanes = [column % tile.width]
            if tile.dot:
                lanes.append(parts[places[tile.dot.axis]] % tile.dot.row.k)
                parts[places[tile.dot.axis]] //= tile.dot.row.k
            steps = [parts.pop(places[axis]) for axis in summed.reduce if axis in places]
            return [*parts.values(), column // tile.width, *steps, *lanes]

        sch.transform_layout(handle, ("write", 0), panels)
        if packer is not None:
            packer.share(outer, 4 * pack.points() * pack.operations)
