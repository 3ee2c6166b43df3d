"""Other spellings of the kernel language, from TVM 0.10 to 0.27, in terms of today's calls."""

from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import E, buffer, find, ops
from primscript.ir.core.dtype import dtype_of
from primscript.ir.core.errors import ProgramError, ScriptError
from primscript.ir.core.functions import CONSTRUCTORS, call_intrin
from primscript.script.ir_builder.tir import buffers, statements

# Each means exactly what the name on its right does. `primscript migrate` rewrites them.
RENAMED = {
    "block": "sblock",
    "block_attr": "sblock_attr",
    "sblock_alloc_buffer": "alloc_buffer",
    "buffer": "Buffer",
    "buffer_decl": "Buffer",
    "LetStmt": "bind",
    "Bind": "bind",
    "Break": "break_loop",
    "Continue": "continue_loop",
    "Return": "ret",
    "SizeVar": "Var",
    "Ptr": "handle",
    "ptr": "handle",
    "buffer_var": "handle",
    "boolean": "bool",
    "bf16": "bfloat16",
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
    "BitwiseNot": "bitwise_not",
    "LShift": "shift_left",
    "RShift": "shift_right",
    **{
        f"tvm_call_{kind}": f"call_{kind}"
        for kind in ("packed", "packed_lowered", "cpacked", "cpacked_lowered")
    },
}
# What to write in place of the names that TVM has had and we lack.
_SCOPES = ("cta", "cta_id", "device_entry", "thread", "thread_id", "warp", "warp_id")
ABSENT = dict.fromkeys(("load", "store"), "index a buffer, or a view of the pointer from T.decl_buffer")
ABSENT |= dict.fromkeys(_SCOPES, "in place of an execution scope, use T.thread_binding or T.launch_thread")


def Var(name: str, dtype: object = "int32") -> E.Var:
    """A new variable."""
    return E.Var(name, dtype_of(dtype))


def Range(begin: Any, end: Any) -> buffer.Range:
    """The integers from `begin` up to `end`, as the domain of an axis."""
    return buffer.Range(*ops.unify(ops.index(begin), ops.index(end)))


def BufferLoad(buffer: buffer.Buffer, indices: Sequence[Any], predicate: Any = None) -> E.BufferLoad:
    """`buffer[indices]`. Lanes where `predicate` fails read as 0."""
    mask = None if predicate is None else ops.truth(predicate)
    return E.BufferLoad(buffer, tuple(map(ops.index, indices)), mask)


def Call(dtype: object, op: str, args: Sequence[Any]) -> E.PrimExpr:
    """A call of an intrinsic by name."""
    return call_intrin(dtype, op, *args)


def masked_load(dtype: object, buffer: buffer.Buffer, *indices_and_mask: Any) -> E.BufferLoad:
    """Load a vector. Lanes where the mask, the last argument, fails read as 0."""
    return BufferLoad(buffer, indices_and_mask[:-1], indices_and_mask[-1])


def masked_store(buffer: buffer.Buffer, value: Any, *indices_and_mask: Any) -> None:
    """Store the lanes of a vector where the mask, the last argument, holds."""
    statements.buffer_store(buffer, value, indices_and_mask[:-1], indices_and_mask[-1])


def alloc_local(shape: Any, dtype: object = "float32", **options: Any) -> buffer.Buffer:
    """New memory that is private to a thread."""
    return buffers.alloc_buffer(shape, dtype, scope="local", **options)


def alloc_shared(shape: Any, dtype: object = "float32", **options: Any) -> buffer.Buffer:
    """New memory that the threads of a GPU block share."""
    return buffers.alloc_buffer(shape, dtype, scope="shared", **options)


def preflattened_buffer(postflattened: buffer.Buffer, *layout: Any, **options: Any) -> None:
    """Does nothing. It recorded a parameter's shape before flattening."""


def prefetch(buffer: buffer.Buffer, bounds: Sequence[Any]) -> None:
    """Does nothing. It was a hint to load a region into the cache."""


def alloc_scalar(dtype: object = "float32", scope: str = "local") -> buffer.Buffer:
    """A mutable local, which is always private to a thread."""
    if scope.startswith("shared"):
        raise ProgramError('a local cannot be shared; use T.alloc_buffer((), scope="shared")')
    return statements.local_scalar(dtype)


def realize(buffer_slice: Any, storage_scope: str = "", condition: Any = True) -> None:
    """Give memory to a buffer that `T.Buffer(...)` only described. A parameter has it already."""
    buffers.ensure_allocated(buffer.region_of(buffer_slice).buffer)


def static_assert(condition: Any, message: str = "") -> None:
    """Refuse the kernel now unless the condition, a Python value, holds."""
    if not condition:
        raise ScriptError(f"this assertion is false{': ' if message else ''}{message}")


def let(var: E.Var, value: Any, body: Any = None) -> Any:
    """`with T.let(x, value):` binds `x`. With a `body` it is an expression."""
    return statements.bind(value, var=var) if body is None else CONSTRUCTORS["Let"](body, {var: value})


def sliced(start: Any, stop: Any, step: Any) -> Any:
    """A slice. One whose length depends on `T.vscale()` is how TVM prints a scalable vector."""
    if not any(call.op == "vscale" for call in find(stop, E.Call)):
        return slice(start, stop, step)
    first, stride = ops.index(0 if start is None else start), 1 if step is None else step
    return CONSTRUCTORS["Ramp"](first, stride, (stop - first) // stride)


def _view(source: buffer.Buffer, *shape: Any) -> buffer.Buffer:
    """The same memory in another shape, where one extent may be -1, or as another dtype."""
    if source.strides:
        raise ProgramError(f"`{source.name}` has strides, so it cannot be viewed in another shape")
    dtype = source.dtype
    if len(shape) == 1 and not ops.is_operand(shape[0]) and source.shape:
        dtype = dtype_of(shape[0])
        shape = (*source.shape[:-1], source.shape[-1] * source.dtype.itemsize // dtype.itemsize)
    known = [extent for extent in shape if not (isinstance(extent, int) and extent == -1)]
    if len(known) == len(shape) - 1:
        rest = source.size // ops.product(ops.shape(known))
        shape = tuple(rest if isinstance(extent, int) and extent == -1 else extent for extent in shape)
    return buffers.decl_buffer(
        shape, dtype, source.data, elem_offset=source.elem_offset, scope=source.scope()
    )


def _vstore(target: buffer.Buffer, begin: Any, value: Any, predicate: Any = None) -> None:
    place = target.vload(begin, ops.as_expr(value, target.dtype).dtype)
    statements.buffer_store(target, value, place.indices, predicate)


# Methods of a buffer that add a statement, and so exist only in a script.
BUFFER_METHODS: dict[str, Callable[..., Any]] = {"view": _view, "vstore": _vstore}
