"""Targets' own intrinsics. They parse and print, and a back end that lacks one refuses it by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from primscript.ir.core import E, ops
from primscript.ir.core.dtype import VOID, DType, dtype_of
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.functions import argument
from primscript.script.ir_builder.base import IRBuilder

FIRST, LAST = "first", "last"
# Where a call's dtype comes from: its first or last argument names it, it is fixed, or it is that
# of the operand at a position. A `dtype=` overrides them all.
_RESULTS: dict[str | int, str] = {
    FIRST: """type_annotation get_active_lane_mask mma_fill mma_store ptx_cp_async ptx_cp_async_bulk
        ptx_ldmatrix ptx_mma ptx_mma_sp""",
    LAST: "tvm_struct_get",
    0: "tvm_thread_invariant",
    1: "tvm_warp_shuffle tvm_warp_shuffle_down tvm_warp_shuffle_up tvm_warp_shuffle_xor",
    "bool": "isnullptr ignore_loop_partition",
    "uint32": "tvm_warp_activemask",
    "int32": """vscale undef dp4a call_packed call_cpacked call_packed_lowered call_cpacked_lowered
        call_ffi_kernel TVMBackendFreeWorkspace""",
    "handle": """tvm_access_ptr tvm_stack_alloca tvm_stack_make_array tvm_stack_make_shape tvm_tuple
        handle_add_byte_offset lookup_param TVMBackendAllocWorkspace""",
    "void": """tvm_struct_set tvm_throw_last_error tvm_thread_allreduce tvm_global_barrier_kinit
        tvm_bmma_sync tvm_fill_fragment tvm_load_matrix_sync tvm_mma_sync tvm_store_matrix_sync
        ptx_arrive_barrier ptx_arrive_barrier_expect_tx ptx_commit_group ptx_cp_async_barrier
        ptx_init_barrier_thread_count ptx_wait_barrier ptx_wait_group create_barriers
        make_filled_simdgroup_matrix simdgroup_load simdgroup_multiply_accumulate simdgroup_store
        start_profile_intrinsic end_profile_intrinsic""",
}
RESULTS = {name: result for result, names in _RESULTS.items() for name in names.split()}
# These stand in a namespace, as `T.cuda.__activemask()`.
NAMESPACES = ("cuda", "metal", "ptx", "webgpu")
_SHUFFLES = ("__shfl_sync", "__shfl_down_sync", "__shfl_up_sync", "__shfl_xor_sync")
_MEMBERS: dict[str, str | int] = {"cuda.__activemask": "uint32", **{f"cuda.{name}": 1 for name in _SHUFFLES}}


def result_rule(name: str) -> str | int | None:
    """A foreign intrinsic's row. Any other with a target's prefix gives nothing unless told a dtype."""
    prefixes = ("tvm_", "ptx_", "anylist_", *(f"{space}." for space in NAMESPACES))
    return RESULTS.get(name, _MEMBERS.get(name, "void" if name.startswith(prefixes) else None))


def implied_dtype(name: str, args: Sequence[E.PrimExpr]) -> DType:
    """The dtype of a call that does not name one."""
    rule = result_rule(name)
    if isinstance(rule, int):
        return args[rule].dtype if rule < len(args) else VOID
    return dtype_of(rule)


def _call(name: str, args: Sequence[Any], dtype: object) -> E.PrimExpr:
    rule = result_rule(name)
    if dtype is None and rule in (FIRST, LAST):
        if not args:
            raise TypeMismatchError(f"T.{name} takes a dtype as its {rule} argument")
        dtype, args = (args[0], args[1:]) if rule == FIRST else (args[-1], args[:-1])
    if isinstance(dtype, str):
        dtype = dtype.partition("xvscale")[0]  # a scalable vector is typed as one lane
    operands = tuple(map(argument, args))
    kind = implied_dtype(name, operands) if dtype is None else dtype_of(dtype)
    span = IRBuilder.current().span if IRBuilder.is_in_scope() else None
    pointer = _known_pointer(*operands[:3]) if name == "tvm_access_ptr" and len(args) == 5 else None
    return E.Call(kind, name, operands, span) if pointer is None else pointer


def _known_pointer(element: E.PrimExpr, data: E.PrimExpr, offset: E.PrimExpr) -> E.Address | None:
    """`A.access_ptr(...)` as TVM prints it, which every target can compile."""
    if not isinstance(data, E.Address) or data.indices or element.dtype != data.buffer.dtype:
        return None
    if data.buffer.strides or not data.buffer.shape:
        return None
    return data.buffer.access_ptr(offset=ops.distance(*ops.unify(data.buffer.elem_offset, offset)))


def function(name: str) -> Callable[..., E.PrimExpr]:
    def call(*args: Any, dtype: object = None, **options: Any) -> E.PrimExpr:
        # TVM prints these two on the launch of a GPU kernel.
        launch, dtype = options.pop("launch_params", ()), options.pop("ret_ty", dtype)
        if options:
            raise TypeMismatchError(f"T.{name} has no option `{next(iter(options))}`")
        return _call(name, (*args, *launch), dtype)

    call.__name__ = call.__qualname__ = name
    call.__doc__ = "A target's own intrinsic. It parses and prints, but does not compile."
    return call


class Namespace:
    """A target's own intrinsics. They parse and print, but do not compile."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Namespace:
        if name.endswith("__"):
            raise AttributeError(name)
        return Namespace(f"{self._path}.{name}")

    def __call__(self, *args: Any, dtype: object = None) -> E.PrimExpr:
        return _call(self._path, args, dtype)


NAMES: dict[str, Any] = {name: function(name) for name in RESULTS} | {s: Namespace(s) for s in NAMESPACES}
