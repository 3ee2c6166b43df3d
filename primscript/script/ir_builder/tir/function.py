"""The frame that builds a kernel, and calls between kernels."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from primscript.ir.analysis.verify import verify_well_formed
from primscript.ir.core import Buffer, BufferRegion, E, PrimFunc, Range, ops, replace, substitute
from primscript.ir.core.dtype import FLOAT32, FLOAT64, HANDLE, VOID, DType, dtype_of
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.functions import argument
from primscript.ir.core.module import GlobalVar
from primscript.ir.core.stmt import Allocate, MatchBuffer, attr_value, make_attrs
from primscript.ir.core.tracing import tracing
from primscript.script.ir_builder.base import IRBuilder, enclosing
from primscript.script.ir_builder.ir import deliver
from primscript.script.ir_builder.tir.frames import BodyFrame, emit


class FunctionFrame(BodyFrame):
    def __init__(self, private: bool, check: bool) -> None:
        super().__init__()
        self.private, self.check = private, check
        self.name = "main"
        self.doc: str | None = None
        self.params: list[E.Var | Buffer] = []
        self.attrs: dict[str, Any] = {}
        self.ret_type = VOID
        self.names: Any = None  # the parser's, for the macros that the kernel calls
        self.replacements: dict[E.Var, E.PrimExpr] = {}  # such as a handle, once it is matched
        self.least_float = FLOAT32
        self.choose: Callable[[str, Sequence[Any]], Any] = _no_variants  # a dtype, or an option
        self.tables: dict[int, tuple[object, Allocate]] = {}  # Python's sequences that it indexes, by `id`
        self._tracing = tracing(self.default_float)

    def table(self, numbers: Any) -> Buffer:
        """A constant buffer with the elements of a list, a tuple or a NumPy array."""
        if id(numbers) not in self.tables:
            self.tables[id(numbers)] = numbers, _table(numbers, self.default_float())
        return self.tables[id(numbers)][1].buffer

    def default_float(self) -> DType:
        """The dtype of a Python float that meets no float."""
        dtypes = (self.ret_type, *(param.dtype for param in self.params))
        return FLOAT64 if any(dtype.scalar == FLOAT64 for dtype in dtypes) else self.least_float

    def entered(self) -> Any:
        self._tracing.__enter__()
        return self

    def __exit__(self, kind: object, *error: object) -> None:
        self._tracing.__exit__(None, None, None)
        super().__exit__(kind, *error)

    def finish(self) -> None:
        body = self.take_body()
        about = {key: getattr(self, key) for key in ("name", "private", "doc", "comments", "span")}
        func = PrimFunc(tuple(self.params), body, self.ret_type, make_attrs(self.attrs), **about)
        func = substitute(func, self.replacements)
        if self.check:
            verify_well_formed(func)
        deliver(self.builder, func)


def _no_variants(name: str, choices: Sequence[Any]) -> Any:
    raise TypeMismatchError(
        f"`{name}` makes this kernel generic, which a module's cannot be; define it outside the class, "
        "and call it or assign its `specialize(...)` there"
    )


def _table(numbers: Any, default_float: DType) -> Allocate:
    array = np.asarray(numbers, object)
    if not array.size or not all(isinstance(item, int | float | np.generic) for item in array.flat):
        raise TypeMismatchError(
            "only a sequence of Python numbers, or of equal rows of them, can take an index that the kernel "
            "computes; put other values in a T.alloc_buffer"
        )
    array = np.asarray(numbers)
    dtype = default_float if array.dtype == FLOAT64 and array is not numbers else dtype_of(array.dtype)
    if dtype == "int64" and array is not numbers:
        dtype = ops.promote(*(ops.as_expr(int(end)).dtype for end in (array.min(), array.max())))
    values = tuple(attr_value(ops.const(item, dtype)) for item in array.ravel().tolist())
    return Allocate(Buffer("table", ops.shape(array.shape), dtype), values=values)


def open_function() -> FunctionFrame:
    return enclosing(FunctionFrame, "this call belongs inside a kernel")


def prim_func(
    is_private: bool = False, *, s_tir: bool = True, check_well_formed: bool = True
) -> FunctionFrame:
    """Open a kernel."""
    return FunctionFrame(is_private, check_well_formed)


def arg(name: str, obj: E.Var | Buffer) -> Any:
    """Add a parameter to the open kernel, and return it."""
    if not isinstance(obj, E.Var | Buffer):
        raise TypeMismatchError(f"a parameter is a variable or a buffer, not {obj!r}")
    # One `T.Buffer(...)` may annotate several parameters.
    param = replace(obj, name=name) if isinstance(obj, Buffer) else IRBuilder.name(name, obj)
    open_function().params.append(param)
    return param


def func_name(name: str) -> None:
    """Name the open kernel."""
    open_function().name = name


def func_attr(attrs: Mapping[str, Any]) -> None:
    """Add attributes to the open kernel, such as {"tir.noalias": True}."""
    open_function().attrs.update(make_attrs(attrs))


def named_dtype(annotation: object) -> DType:
    """The dtype that `T.int32`, `"int32"` or `T.int32()` names."""
    return annotation.dtype if isinstance(annotation, E.Var) else dtype_of(annotation)


def func_ret(ret_type: object) -> DType:
    """Set the dtype that the open kernel returns."""
    frame = open_function()
    frame.ret_type = named_dtype(ret_type)
    return frame.ret_type


def call_tir(global_var: str | GlobalVar, *args: Any, dtype: object = VOID) -> E.FuncCall:
    """Call a kernel of the module by its name. `dtype` is what it returns."""
    name = global_var if isinstance(global_var, str) else global_var.name_hint
    return E.FuncCall(dtype_of(dtype), name, tuple(map(argument, args)), IRBuilder.current().span)


@dataclass(frozen=True)
class KernelSignature:
    """A kernel that its module has declared, which the module's other functions can call."""

    name_hint: str
    params: tuple[tuple[str, DType], ...]
    ret_type: DType
    whole: Callable[[], PrimFunc | None]  # the kernel with its body, unless that is being parsed

    @staticmethod
    def of(name: str, func: PrimFunc, whole: Callable[[], PrimFunc | None] | None = None) -> KernelSignature:
        params = tuple((p.name, HANDLE if isinstance(p, Buffer) else p.dtype) for p in func.params)
        return KernelSignature(name, params, func.ret_type, whole or (lambda: func))

    def __call__(self, *args: Any) -> E.FuncCall:
        if len(args) != (count := len(self.params)):
            raise TypeMismatchError(f"`{self.name_hint}` takes {count} arguments, but is given {len(args)}")
        return call_tir(self.name_hint, *map(self._convert, args, self.params), dtype=self.ret_type)

    def _convert(self, value: Any, param: tuple[str, DType]) -> E.PrimExpr:
        name, dtype = param
        if dtype != HANDLE:
            return ops.assignable(value, dtype, f"the parameter `{name}`")
        pointer = argument(_view_of(value) if isinstance(value, BufferRegion) else value)
        if pointer.dtype != HANDLE:
            raise TypeMismatchError(f"the parameter `{name}` takes a buffer, but is given {pointer.dtype}")
        return pointer


def _view_of(region: BufferRegion) -> Buffer:
    """A view with the sliced dimensions, from which the callee gets its sizes."""
    ranges = [part for part in region.region if isinstance(part, Range)]
    shape = tuple(ops.ceildiv(part.extent, part.step) for part in ranges)
    view = Buffer(f"{region.buffer.name}_part", shape, region.buffer.dtype, region.buffer.storage_scope)
    emit(MatchBuffer, region, view)
    return view
