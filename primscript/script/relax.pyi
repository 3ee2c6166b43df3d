"""The `R` namespace: graph functions, their operators, and the calls that are not operators."""

# ruff: noqa: F403
# mypy: disable-error-code="overload-overlap, overload-cannot-match"
import builtins
from collections.abc import Callable as _Callable
from collections.abc import Sequence
from typing import TypeAlias, TypeVar, TypeVarTuple, overload

from primscript.ir.graph.expr import Function
from primscript.script.hints.operators import *
from primscript.script.hints.scalars import DType, Scalar
from primscript.script.hints.tensors import Array, Extents, Of
from primscript.script.hints.tensors import Object as Object
from primscript.script.hints.tensors import Shape as Shape
from primscript.script.hints.tensors import Tensor as Tensor
from primscript.script.ir_builder.relax.ir import dataflow as dataflow
from primscript.script.ir_builder.relax.ir import func_attr as func_attr
from primscript.script.ir_builder.relax.ir import output as output

_E = TypeVar("_E")
_S = TypeVarTuple("_S")
_T = TypeVar("_T", bound=Array)
_Text: TypeAlias = builtins.str
_Extern: TypeAlias = _Text | ExternFunc
_Function: TypeAlias = _Callable[..., object]
Any = Object

class Tuple:
    """A tuple of the given types. For type checkers, write `tuple[...]`."""

    def __init__(self, *fields: object) -> None: ...

class Prim:
    """A number: `R.Prim("int64")`, or `R.Prim(value="n")` for one that is a size."""

    def __init__(self, dtype: DType | None = None, value: Scalar | _Text | None = None) -> None: ...

class Callable:
    """A function that takes `params` and gives `ret`."""

    def __init__(self, params: object = None, ret: object = None, purity: bool | None = None) -> None: ...

class ExternFunc:
    """A Python function, by the name that `register_func` gave it."""

    def __init__(self, global_symbol: _Text) -> None: ...
    def __call__(self, *args: object) -> Object: ...

class _Graph(Function):
    """A parsed graph function. Another of its module may call it, with any sizes."""

    def __call__(self, *args: object) -> Object: ...

@overload
def function(f: _Function) -> _Graph:
    """Parse a function as a graph. Without `pure=False` it may have no side effects."""

@overload
def function(
    *, pure: bool = True, private: bool = False, check_well_formed: bool = True, name: _Text | None = None
) -> _Callable[[_Function], _Graph]: ...
def emit(value: _E, annotate_struct_info: object = None) -> _E:
    """Bind a value to a new variable."""

def emit_te(func: _Function, *args: object, **kwargs: object) -> Object:
    """Add to the module the kernel that a function on TE tensors describes, and give its call."""

@overload
def match_cast(value: object, struct_info: type[_T]) -> _T:
    """Check a value as the graph runs, and bind the sizes that are new in `struct_info`."""

@overload
def match_cast(value: object, struct_info: object = None, *, ty: object = None) -> Object: ...
@overload
def call_tir(gvar: object, args: object, out_sinfo: type[_T], tir_vars: Extents | None = None) -> _T:
    """Allocate the results, and call a kernel on `args`, the results and then `tir_vars`."""

@overload
def call_tir(gvar: object, args: object, *, tir_vars: Extents | None = None, out_ty: type[_T]) -> _T: ...
@overload
def call_tir(
    gvar: object,
    args: object,
    out_sinfo: object = None,
    tir_vars: Extents | None = None,
    *,
    out_ty: object = None,
) -> Object: ...
@overload
def call_dps_packed(func: _Extern, args: object, out_sinfo: type[_T]) -> _T:
    """Allocate the results, and call a registered function on `args` and then the results."""

@overload
def call_dps_packed(
    func: _Extern, args: object, out_sinfo: object = None, *, out_ty: object = None
) -> Object: ...
def call_packed(func: _Extern, *args: object, sinfo_args: object = None, ty_args: object = None) -> Object:
    """Call a registered function, which may have side effects. `sinfo_args` describes its result."""

def call_pure_packed(
    func: _Extern, *args: object, sinfo_args: object = None, ty_args: object = None
) -> Object:
    """Call a registered function that has no side effects. `sinfo_args` describes its result."""

def const(value: object, dtype: DType | None = None) -> Array:
    """A constant tensor that holds a copy of `value`. Python numbers give int32 or float32."""

def const_from_base64(text: _Text, shape: Sequence[int], dtype: DType) -> Array:
    """A constant from its little-endian bytes. Large constants are printed so."""

def shape(value: Extents) -> Object:
    """A shape, as a value."""

def shape_of(expr: Array) -> Object:
    """The shape of a tensor."""

def prim_value(value: Scalar) -> Object:
    """A number, as a value. Python's integers are int64, and its floats float64."""

def str(value: _Text) -> Object:
    """A string, as a value."""

def tuple(*fields: *_S) -> builtins.tuple[*_S]:
    """A tuple, as a value."""

def print(*values: object, format: _Text = "") -> builtins.tuple[()]:
    """Print values as the graph runs, each in place of a `{}` if there is a format."""

def assert_op(
    condition: Of[bool] | bool, format_args: object = None, format: _Text = ""
) -> builtins.tuple[()]:
    """Raise an AssertionError, whose message is `format` filled in, unless the condition holds."""
