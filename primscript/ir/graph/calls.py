"""Calls of kernels and of Python functions, and the other operators that the VM runs itself."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I

F = TypeVar("F", bound=Callable[..., Any])
OPERATORS: dict[str, G.Op] = {}


def _declared(call: G.Call) -> I.StructInfo:
    declared = call.sinfo_args
    return declared[0] if len(declared) == 1 else I.TupleStructInfo(declared) if declared else I.OBJECT


def builtin(
    infer: Callable[[G.Call], I.StructInfo] = _declared, pure: bool = True, prefix: str = ""
) -> Callable[[F], F]:
    """Declare an operator that has no kernel. The function makes its calls."""

    def declare(make: F) -> F:
        name = prefix + make.__name__
        OPERATORS[name] = G.Op(name, make, infer, None, pure)
        return make

    return declare


def _call(name: str, *args: Any, declared: tuple[I.StructInfo, ...] = (), **attrs: Any) -> G.Call:
    return G.checked(G.Call(OPERATORS[name], args, attrs, declared))


def _results(old: Any, new: Any) -> tuple[I.StructInfo, ...]:
    """The results to allocate, under either name of the argument."""
    if (old is None) == (new is None):
        raise TypeMismatchError("describe the results once, as `out_sinfo` or as `out_ty`")
    given = new if old is None else old
    info = I.as_info(given[0] if isinstance(given, list | tuple) and len(given) == 1 else given)
    for result in info.fields if isinstance(info, I.TupleStructInfo) else [info]:
        if not isinstance(result, I.TensorStructInfo) or result.shape is None or not result.dtype:
            raise ProgramError(
                f"a result is allocated first, so it needs a shape and a dtype, unlike {result}"
            )
    return (info,)


def _inputs(args: Any) -> G.Tuple:
    value = G.as_value(args)
    if isinstance(value, G.Tuple):
        return value
    return G.Tuple(tuple(value) if isinstance(value.struct_info, I.TupleStructInfo) else (value,))


def _extern(func: Any) -> G.Expr:
    value = G.ExternFunc(func) if isinstance(func, str) else G.as_value(func)
    if not isinstance(value.struct_info, I.FuncStructInfo | I.ObjectStructInfo):
        raise TypeMismatchError(f"expected the name of a registered function, but found {value.struct_info}")
    return value


def _infos(old: Any, new: Any) -> tuple[I.StructInfo, ...]:
    given = new if old is None else old
    if given is None:
        return ()
    return tuple(map(I.as_info, given if isinstance(given, list | tuple) else [given]))


@builtin()
def call_tir(
    gvar: Any, args: Any, out_sinfo: Any = None, tir_vars: Any = None, *, out_ty: Any = None
) -> G.Call:
    """Allocate the results, and call a kernel on `args`, the results and then `tir_vars`."""
    kernel = G.as_value(gvar)
    if not isinstance(kernel, G.GlobalVar) or getattr(kernel.struct_info, "params", None) is not None:
        raise TypeMismatchError("R.call_tir takes a kernel of the module, such as `cls.matmul`")
    sizes = () if tir_vars is None else (G.ShapeExpr(I.ShapeStructInfo(tir_vars).values),)
    return _call("call_tir", kernel, _inputs(args), *sizes, declared=_results(out_sinfo, out_ty))


@builtin()
def call_dps_packed(func: Any, args: Any, out_sinfo: Any = None, *, out_ty: Any = None) -> G.Call:
    """Allocate the results, and call a registered function on `args` and then the results."""
    return _call("call_dps_packed", _extern(func), _inputs(args), declared=_results(out_sinfo, out_ty))


@builtin(pure=False)
def call_packed(func: Any, *args: Any, sinfo_args: Any = None, ty_args: Any = None) -> G.Call:
    """Call a registered function, which may have side effects. `sinfo_args` describes its result."""
    return _call("call_packed", _extern(func), *args, declared=_infos(sinfo_args, ty_args))


@builtin()
def call_pure_packed(func: Any, *args: Any, sinfo_args: Any = None, ty_args: Any = None) -> G.Call:
    """Call a registered function that has no side effects. `sinfo_args` describes its result."""
    return _call("call_pure_packed", _extern(func), *args, declared=_infos(sinfo_args, ty_args))


def _shape_info(call: G.Call) -> I.StructInfo:
    if not isinstance(info := call.args[0].struct_info, I.TensorStructInfo):
        raise TypeMismatchError(f"R.shape_of takes a tensor, but is given {info}")
    return I.ShapeStructInfo(info.shape, info.ndim)


@builtin(_shape_info)
def shape_of(expr: Any) -> G.Call:
    """The shape of a tensor."""
    return _call("shape_of", expr)


def _text(format: Any) -> str:
    return str(format.value if isinstance(format, G.StringImm) else format)


@builtin(lambda call: I.NOTHING, pure=False)
def print(*values: Any, format: Any = "") -> G.Call:
    """Print values as the graph runs, each in place of a `{}` if there is a format."""
    return _call("print", *values, format=_text(format))


@builtin(lambda call: I.NOTHING, pure=False)
def assert_op(condition: Any, format_args: Any = None, format: Any = "") -> G.Call:
    """Raise an AssertionError, whose message is `format` filled in, unless the condition holds."""
    values = _inputs(() if format_args is None else format_args)
    return _call("assert_op", G.as_condition(condition), values, format=_text(format))


@builtin(lambda call: I.OBJECT, prefix="memory.")
def alloc_storage(size: Any) -> G.Call:
    """At least `size` bytes, which last until the function returns."""
    return _call("memory.alloc_storage", G.PrimValue(I.dim(size)))


@builtin(lambda call: I.TensorStructInfo(call.args[1], call.attrs["dtype"]), prefix="memory.")
def alloc_tensor(storage: Any, shape: Any, dtype: object) -> G.Call:
    """A tensor at the start of a storage, with its elements unset."""
    return _call("memory.alloc_tensor", storage, G.ShapeExpr(shape), dtype=I.element_type(dtype))
