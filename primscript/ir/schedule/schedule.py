"""The steps of a schedule, with TVM's signatures. Each resolves its handles and calls one rewrite."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from primscript.ir.core import SCALAR, E, S, substitute
from primscript.ir.core.errors import ScheduleError
from primscript.ir.schedule import caching, factoring, inline, layout, loops, placement, tensorize
from primscript.ir.schedule.dataflow import Dataflow, uses
from primscript.ir.schedule.handles import INLINE, ROOT, BlockRV, LoopRV
from primscript.ir.schedule.infer_blocks import infer_blocks
from primscript.ir.schedule.layout import IndexMap
from primscript.ir.schedule.loops import fuse as fuse_loops
from primscript.ir.schedule.site import Site
from primscript.ir.schedule.state import State, step

T = TypeVar("T")
Block = BlockRV | str
Place = Block | LoopRV
Consumers = Sequence[Block] | None
Factor = int | E.PrimExpr | None


def _listed(items: Sequence[T]) -> Sequence[T]:
    if not isinstance(items, Sequence) or isinstance(items, str):
        raise ScheduleError(f"expected a list, but found {items!r}")
    return items


def _scope(name: object) -> str:
    if not isinstance(name, str) or name in ("", SCALAR):
        raise ScheduleError(f'expected a scope such as "global", "shared" or "local", but found {name!r}')
    return name


def _blocks(sites: Sequence[Site[S.Stmt]]) -> list[BlockRV]:
    """Handles for those of the sites that are blocks."""
    blocks = ((site.kernel.header.name, site.stmt) for site in sites)
    return [BlockRV(name, b.token, b.name_hint) for name, b in blocks if isinstance(b, S.Block)]


def _loop_handle(site: Site[S.For]) -> LoopRV:
    return LoopRV(site.kernel.header.name, site.stmt.loop_var, site.stmt.loop_var.name)


class Schedule(State):
    """Rewrites a kernel or a module step by step. `mod` is the result, and `trace` the steps."""

    # Looking things up

    @step
    def work_on(self, func_name: str) -> None:
        """Choose the kernel that `get_sblock` looks in."""
        self._working_on = self._function(func_name)

    @step
    def get_sblock(self, name: str, func_name: str | None = None) -> BlockRV:
        """The block with this name. "root" is the kernel's whole body."""
        return _blocks([self._find_block(name, func_name)])[0]

    get_block = get_sblock

    @step
    def get_loops(self, block: Block) -> list[LoopRV]:
        """The loops around a block, outermost first."""
        return list(map(_loop_handle, self._block(block).loops))

    @step
    def get_child_blocks(self, block_or_loop: Place) -> list[BlockRV]:
        """The outermost blocks under a block or a loop."""
        return _blocks(self._either(block_or_loop).blocks)

    @step
    def get_producers(self, block: Block) -> list[BlockRV]:
        """The earlier blocks that write what this one reads."""
        site = self._inner_block(block)
        return _blocks(Dataflow(site.scope).producers(site))

    @step
    def get_consumers(self, block: Block) -> list[BlockRV]:
        """The later blocks that read what this one writes."""
        site = self._inner_block(block)
        return _blocks(Dataflow(site.scope).consumers(site))

    @step
    def get_output_blocks(self, scope_block: Block) -> list[BlockRV]:
        """The blocks in a scope that write a buffer from outside it."""
        scope = self._block(scope_block)
        flow = Dataflow(scope)
        return _blocks([b for b in scope.blocks if not all(map(flow.allocation, uses(b.stmt).writes))])

    def _inner_block(self, block: Block) -> Site[S.Block]:
        site = self._block(block)
        if site.parent is None:
            raise ScheduleError("this does not apply to the root block")
        return site

    @step
    def infer_blocks(self, func_name: str | None = None, serial: bool = False) -> None:
        """Turn plain loops into blocks, one to a nest where that is possible, so that they can be scheduled.

        Loops that are already parallel, vectorized or unrolled are left alone, unless `serial` is set.
        """
        self._commit(infer_blocks(self._kernels[self._function(func_name)], serial))

    # Loops

    def _factors(self, factors: Sequence[Factor]) -> list[E.PrimExpr | None]:
        values = [None if factor is None else self._value(factor) for factor in _listed(factors)]
        return [None if E.int_value(value) == -1 else value for value in values]

    @step
    def split(
        self,
        loop: LoopRV,
        factors: Sequence[Factor],
        preserve_unit_iters: bool = True,
        disable_predication: bool = False,
    ) -> list[LoopRV]:
        """Split a loop into nested ones, of which one may be None. A ragged end is always guarded."""
        return self._commit_loops(*loops.split(self._loop(loop), self._factors(factors)))

    @step
    def fuse(self, *loops: LoopRV, preserve_unit_iters: bool = True) -> LoopRV:
        """Make one loop of directly nested ones."""
        return self._commit_loops(*fuse_loops([self._loop(loop) for loop in loops]))[0]

    @step
    def reorder(self, *ordered_loops: LoopRV) -> None:
        """Put these loops in this order, among the places that they hold."""
        if ordered_loops:
            self._commit(loops.reorder([self._loop(loop) for loop in ordered_loops]))

    @step
    def skew(self, outer: LoopRV, inner: LoopRV, factor: int = 1) -> None:
        """Count `inner` from `factor` times `outer`, so that after a `reorder` it runs over wavefronts."""
        self._commit(loops.skew(self._loop(outer), self._loop(inner), factor))

    @step
    def add_unit_loop(self, block_or_loop: Place) -> LoopRV:
        """Put a loop that runs once around a block or a loop."""
        return self._commit_loops(*loops.add_unit_loop(self._either(block_or_loop)))[0]

    @step
    def loop_partition(
        self, loop: LoopRV, factors: Sequence[Factor], preserve_unit_iters: bool = True
    ) -> list[LoopRV]:
        """Cut a loop into consecutive ones of these lengths, each with a copy of the body."""
        return self._commit_loops(*loops.partition(self._loop(loop), self._factors(factors)))

    @step
    def parallel(self, loop: LoopRV) -> None:
        """Share a loop's iterations among threads."""
        self._commit(loops.run_as(self._loop(loop), S.ForKind.PARALLEL))

    @step
    def vectorize(self, loop: LoopRV) -> None:
        """Run a loop's iterations as the lanes of vectors."""
        self._commit(loops.run_as(self._loop(loop), S.ForKind.VECTORIZED))

    @step
    def unroll(self, loop: LoopRV) -> None:
        """Repeat a loop's body in the generated code."""
        self._commit(loops.run_as(self._loop(loop), S.ForKind.UNROLLED))

    @step
    def bind(self, loop: LoopRV, thread_axis: str) -> None:
        """Run a loop's iterations as GPU threads or blocks, such as "threadIdx.x"."""
        self._commit(loops.run_as(self._loop(loop), S.ForKind.THREAD_BINDING, str(thread_axis)))

    # Placement

    @step
    def compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a producer under a loop of its consumers, to make just what one iteration reads."""
        site = self._inner_block(block)
        if getattr(loop, "key", None) is INLINE:
            self._commit(inline.compute_inline(site))
        elif getattr(loop, "key", None) is not ROOT:
            target, index = self._loop(loop), self._number(index)
            self._commit(placement.compute_at(site, target, preserve_unit_loops, index))

    @step
    def reverse_compute_at(
        self, block: Block, loop: LoopRV, preserve_unit_loops: bool = False, index: int = -1
    ) -> None:
        """Move a consumer under a loop of its producers, to use just what one iteration makes."""
        site, target = self._inner_block(block), self._loop(loop)
        self._commit(placement.reverse_compute_at(site, target, preserve_unit_loops, index))

    @step
    def compute_inline(self, block: Block) -> None:
        """Replace each read of an elementwise block's output by its expression."""
        self._commit(inline.compute_inline(self._block(block)))

    @step
    def reverse_compute_inline(self, block: Block) -> None:
        """Fold an elementwise block into its elementwise producer."""
        self._commit(inline.reverse_compute_inline(self._block(block)))

    # Memory

    @step
    def cache_read(
        self, block: Block, read_buffer_index: Any, storage_scope: str, consumer_blocks: Consumers = None
    ) -> BlockRV:
        """Copy a buffer that the block reads, and have its consumers read the copy."""
        site, consumers = self._inner_block(block), list(map(self._block, _listed(consumer_blocks or ())))
        buffer, _, self._arguments["read_buffer_index"] = self._buffer(site, read_buffer_index, "read")
        return self._commit_block(*caching.cache_read(site, buffer, _scope(storage_scope), consumers))

    @step
    def cache_write(
        self, block: Block, write_buffer_index: Any, storage_scope: str, consumer_blocks: Consumers = None
    ) -> BlockRV:
        """Have the block write a new buffer, and return the block that copies it out."""
        site, consumers = self._inner_block(block), list(map(self._block, _listed(consumer_blocks or ())))
        buffer, _, self._arguments["write_buffer_index"] = self._buffer(site, write_buffer_index, "write")
        return self._commit_block(*caching.cache_write(site, buffer, _scope(storage_scope), consumers))

    @step
    def reindex(self, block: Block, buffer: Any) -> BlockRV:
        """Stage a buffer, such as ("read", 0), so that the block indexes it by plain axes."""
        site = self._inner_block(block)
        found, *self._arguments["buffer"] = self._buffer(site, buffer)
        return self._commit_block(*caching.reindex(site, found, found in uses(site.stmt).writes))

    @step
    def stage_factor(self, block: Block, index: int, operand: bool = False, dtype: str = "") -> BlockRV:
        """Compute factor 0 or 1 of a sum of products in a new block, indexed by the axes that it uses.

        With `operand`, the block may be any contraction, and `index` counts its operands.
        An integer factor can be kept in another `dtype`, which must hold all its values.
        """
        site = self._inner_block(block)
        return self._commit_block(*caching.stage_factor(site, self._number(index), bool(operand), dtype))

    def _fuse_axes(self, block: Block, outer: E.Var, inner: E.Var) -> None:
        self._commit(caching.fuse_axes(self._inner_block(block), outer, inner))

    @step
    def pad_einsum(self, block: Block, padding: Sequence[int]) -> None:
        """Round each axis up to a multiple. New blocks named `X_pad` copy buffers in and out."""
        self._commit(caching.pad_einsum(self._inner_block(block), list(map(self._number, _listed(padding)))))

    @step
    def set_scope(self, block: Block, buffer_index: Any, storage_scope: str) -> None:
        """Change the scope of an intermediate buffer that the block writes."""
        site = self._block(block)
        buffer, _, self._arguments["buffer_index"] = self._buffer(site, buffer_index, "write")
        self._commit(layout.set_scope(site, buffer, _scope(storage_scope)))

    @step
    def storage_align(self, block: Block, buffer_index: Any, axis: int, factor: int, offset: int) -> None:
        """Pad a buffer that the block writes, so that `stride[axis] % factor == offset`."""
        site = self._block(block)
        buffer, _, index = self._buffer(site, buffer_index, "write")
        self._arguments["buffer_index"] = index
        self._commit(layout.storage_align(site, index, buffer, *map(self._number, (axis, factor, offset))))

    @step
    def transform_layout(
        self,
        block: Block,
        buffer: Any,
        index_map: IndexMap | Callable[..., Any],
        pad_value: Any = None,
        *,
        assume_injective_transform: bool = False,
    ) -> None:
        """Store a buffer's elements where `index_map` sends them. A parameter changes its shape."""
        site = self._block(block)
        found, *self._arguments["buffer"] = self._buffer(site, buffer)
        if not isinstance(index_map, IndexMap):
            index_map = self._arguments["index_map"] = IndexMap.from_func(index_map, len(found.shape))
        if callable(pad_value):
            rank = len(index_map.final_indices)
            pad_value = self._arguments["pad_value"] = IndexMap.from_func(pad_value, rank)
        sampled = tuple(substitute(index, self._samples) for index in index_map.final_indices)
        index_map = IndexMap(index_map.initial_indices, sampled)
        self._commit(layout.transform_layout(site, found, index_map, pad_value))

    # Reductions and intrinsics

    @step
    def decompose_reduction(self, block: Block, loop: LoopRV) -> BlockRV:
        """Move a reduction's init into a block of its own, just above `loop`, and return that."""
        return self._commit_block(*factoring.decompose_reduction(self._block(block), self._loop(loop)))

    @step
    def rfactor(self, loop: LoopRV, factor_axis: int) -> BlockRV:
        """Give each iteration of a reduce loop its own accumulator, and return the block that fills them."""
        return self._commit_block(*factoring.rfactor(self._loop(loop), self._number(factor_axis)))

    @step
    def blockize(self, target: LoopRV | Sequence[Block], preserve_unit_iters: bool = True) -> BlockRV:
        """Make one block of a loop and what it holds, or of neighbouring blocks."""
        if isinstance(target, list | tuple):
            return self._commit_block(*tensorize.group([self._block(block) for block in target]))
        return self._commit_block(*tensorize.blockize(self._loop(target)))  # type: ignore[arg-type]

    @step
    def tensorize(self, block_or_loop: Place, tensor_intrin: str, preserve_unit_iters: bool = True) -> None:
        """Replace a tile by the intrinsic that is registered under this name."""
        site = self._either(block_or_loop)
        if isinstance(block_or_loop, LoopRV):
            kernel, block = tensorize.blockize(site)
            site = kernel.block(block)
        self._commit(tensorize.tensorize(site, str(tensor_intrin)))

    # Annotations and sampling

    def _plain(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [self._plain(item) for item in value]
        return self._value(value) if isinstance(value, E.PrimExpr) and value.dtype.is_int else value

    @step
    def annotate(self, block_or_loop: Place, ann_key: str, ann_val: Any) -> None:
        """Add a note, such as "pragma_auto_unroll_max_step", to a block or a loop."""
        site = self._either(block_or_loop)
        self._commit(site.replace(S.with_annotations(site.stmt, {ann_key: self._plain(ann_val)})))

    @step
    def unannotate(self, block_or_loop: Place, ann_key: str) -> None:
        """Take a note away."""
        site = self._either(block_or_loop)
        if ann_key not in site.stmt.annotations:
            raise ScheduleError(f"{site} has no annotation {ann_key!r}")
        self._commit(site.replace(S.without_annotations(site.stmt, ann_key)))

    @step
    def sample_categorical(
        self, candidates: Sequence[int], probs: Sequence[float], decision: int | None = None
    ) -> E.Var:
        """One of the candidates. `decision` is its position."""
        is_wrong = len(_listed(candidates)) != len(_listed(probs)) or sum(probs) <= 0 or min(probs) < 0
        if is_wrong or not 0 <= (decision or 0) < len(candidates):
            raise ScheduleError(
                "give a probability for each candidate, and a decision that is the position of one"
            )
        if decision is None:
            decision = self._arguments["decision"] = self._random.choices(range(len(candidates)), probs)[0]
        return self._sample(self._number(candidates[decision]))

    @step
    def sample_perfect_tile(
        self, loop: LoopRV, n: int, max_innermost_factor: int = 16, decision: Sequence[int] | None = None
    ) -> list[E.Var]:
        """`n` factors that multiply to the loop's extent."""
        site, count, most = self._loop(loop), self._number(n), self._number(max_innermost_factor)
        chosen = decision and list(map(self._number, _listed(decision)))
        factors = self._arguments["decision"] = loops.perfect_tile(self._random, site, count, most, chosen)
        return [self._sample(factor) for factor in factors]

    @step
    def sample_compute_location(self, block: Block, decision: int | None = None) -> LoopRV:
        """A place for `compute_at`: -2 inlines, -1 leaves the block where it is, others count loops."""
        site = self._inner_block(block)
        places = placement.compute_locations(site)
        if decision is None:
            decision = self._random.randrange(-1, len(places))
        decision = self._arguments["decision"] = min(decision, len(places) - 1)
        if decision < 0:
            key = ROOT if decision == -1 else INLINE
            return LoopRV(site.kernel.header.name, key, key)
        return _loop_handle(places[decision])

    @step
    def enter_postproc(self) -> None:
        """Mark where a search's own steps end."""
