"""Kernels, loops, blocks and the other statements."""

# mypy: disable-error-code="overload-overlap"
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Literal, Protocol, TypeAlias, TypeVar, overload

from primscript.ir.core.target import Target
from primscript.script.hints.kernels import Kernel
from primscript.script.hints.scalars import DType, Index, Scalar, Value
from primscript.script.hints.shared import More, Of1, Of2, Of3, Of4, Of5, Of6, Of7, Of8
from primscript.script.ir_builder.tir.blocks import init as init
from primscript.script.ir_builder.tir.blocks import reads as reads
from primscript.script.ir_builder.tir.blocks import sblock as sblock
from primscript.script.ir_builder.tir.blocks import sblock_attr as sblock_attr
from primscript.script.ir_builder.tir.blocks import writes as writes
from primscript.script.ir_builder.tir.function import func_attr as func_attr
from primscript.script.ir_builder.tir.function import func_name as func_name
from primscript.script.ir_builder.tir.function import func_ret as func_ret
from primscript.script.ir_builder.tir.notes import attr as attr
from primscript.script.ir_builder.tir.notes import comm_reducer as comm_reducer
from primscript.script.ir_builder.tir.notes import index_map as index_map
from primscript.script.ir_builder.tir.notes import iter_var as iter_var
from primscript.script.ir_builder.tir.spellings import static_assert as static_assert
from primscript.script.ir_builder.tir.statements import Else as Else
from primscript.script.ir_builder.tir.statements import Then as Then
from primscript.script.ir_builder.tir.statements import break_loop as break_loop
from primscript.script.ir_builder.tir.statements import breakpoint as breakpoint
from primscript.script.ir_builder.tir.statements import continue_loop as continue_loop
from primscript.script.ir_builder.tir.statements import evaluate as evaluate
from primscript.script.ir_builder.tir.statements import print as print
from primscript.script.ir_builder.tir.statements import tvm_storage_sync as tvm_storage_sync

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)
_Function = TypeVar("_Function", bound=_Lambda)
_Attrs: TypeAlias = Mapping[str, object]
_Domain: TypeAlias = Index | tuple[Index, Index] | range
_Extent: TypeAlias = _Domain | _Loop[int]
_Lambda: TypeAlias = Callable[..., object]
_Frame: TypeAlias = AbstractContextManager[None, None]

@overload
def prim_func(func: _Function) -> Kernel[_Function]:
    """Parse a function as a kernel. `name` is for a name that Python cannot spell."""

@overload
def prim_func(
    *, private: bool = False, check_well_formed: bool = True, s_tir: bool = True, name: str = ...
) -> Callable[[_Function], Kernel[_Function]]: ...
@overload
def macro(func: _Function) -> _Function:
    """Make a function whose statements are inserted wherever a kernel calls it.

    With `hygienic` off, its free names are looked up where it is called."""

@overload
def macro(*, hygienic: bool = True) -> Callable[[_Function], _Function]: ...
def meta_var(value: _T) -> _T:
    """Name a value as it is, with no local in the kernel. An expression is evaluated at each use."""

def arg(name: str, obj: _T) -> _T:
    """Add a parameter to the open kernel, and return it."""

def call_tir(global_var: object, *args: object, dtype: DType = ...) -> Value:
    """Call a kernel of the module by its name. `dtype` is what it returns."""

# Loops

class _Loop(Protocol[_T_co]):
    def __iter__(self) -> Iterator[_T_co]: ...
    def __reversed__(self) -> Iterator[_T_co]: ...

class _Thread(int, AbstractContextManager[int, None]):
    def __exit__(self, *error: object) -> None: ...

class _For(Protocol):
    def __call__(
        self,
        start: Index,
        stop: Index = ...,
        step: Index = 1,
        *,
        annotations: _Attrs = ...,
        unroll: bool = False,
        dtype: DType = ...,
    ) -> _Loop[int]: ...

serial: _For
"""A loop whose iterations run in order, like `range`."""
parallel: _For
"""A loop whose iterations are shared among threads."""
vectorized: _For
"""A loop whose iterations are the lanes of vectors."""
unroll: _For
"""A loop whose body is repeated in the generated code."""

def thread_binding(
    start: Index, stop: Index | str = ..., thread: str = ..., *, annotations: _Attrs = ...
) -> _Loop[int]:
    """A loop whose iterations are GPU threads or blocks, such as `thread="threadIdx.x"`."""

@overload  # first, so that `grid(*shape)` finds it
def grid(*extents: *tuple[*Of8[_Extent], _Extent, *More], dtype: DType = ...) -> _Loop[tuple[int, ...]]:
    """Nested loops, outermost first. Each is an extent, a pair (start, extent) or a loop."""

@overload
def grid(*extents: *Of1[_Extent], dtype: DType = ...) -> _Loop[int]: ...
@overload
def grid(*extents: *Of2[_Extent], dtype: DType = ...) -> _Loop[Of2[int]]: ...
@overload
def grid(*extents: *Of3[_Extent], dtype: DType = ...) -> _Loop[Of3[int]]: ...
@overload
def grid(*extents: *Of4[_Extent], dtype: DType = ...) -> _Loop[Of4[int]]: ...
@overload
def grid(*extents: *Of5[_Extent], dtype: DType = ...) -> _Loop[Of5[int]]: ...
@overload
def grid(*extents: *Of6[_Extent], dtype: DType = ...) -> _Loop[Of6[int]]: ...
@overload
def grid(*extents: *Of7[_Extent], dtype: DType = ...) -> _Loop[Of7[int]]: ...
@overload
def grid(*extents: *Of8[_Extent], dtype: DType = ...) -> _Loop[Of8[int]]: ...
def env_thread(thread_tag: str, dtype: DType = "int32") -> int:
    """A GPU thread's index, to be given an extent by `launch_thread`."""

def launch_thread(thread: Index | str, extent: Index) -> _Thread:
    """Run the body, or the rest of the enclosing one, once for each index of a GPU thread."""

# Blocks

def where(predicate: Scalar) -> None:
    """Run the block only where the predicate holds."""

def Range(begin: Index, end: Index) -> range:
    """The integers from `begin` up to `end`, as the domain of an axis."""

class _Axis(Protocol):
    def __call__(self, dom: _Domain, binding: Index, dtype: DType = ...) -> int: ...

class axis:
    """Declare a block's variables."""

    spatial: _Axis
    """A spatial axis of the block, with extent `dom` and the value `binding`."""
    reduce: _Axis
    """A reduce axis of the block, with extent `dom` and the value `binding`."""
    scan: _Axis
    """A scan axis of the block, with extent `dom` and the value `binding`."""
    opaque: _Axis
    """A opaque axis of the block, with extent `dom` and the value `binding`."""
    S: _Axis
    """A spatial axis of the block, with extent `dom` and the value `binding`."""
    R: _Axis
    """A reduce axis of the block, with extent `dom` and the value `binding`."""
    @overload
    @staticmethod
    def remap(kinds: Literal["S", "R"], bindings: Sequence[Index], dtype: DType = ...) -> int:
        """An axis for each loop variable, over that loop's range: "S" is spatial and "R" reduce."""
    @overload
    @staticmethod
    def remap(kinds: str, bindings: Sequence[Index], dtype: DType = ...) -> tuple[int, ...]: ...

# Other statements

def bind(value: _T, type_annotation: DType = ..., *, var: _T = ...) -> _T:
    """Evaluate the value now, and name it for the rest of the enclosing body."""

def var(dtype: DType, name: str = "") -> Value:
    """A new variable."""

def Var(name: str, dtype: DType = "int32") -> Value:
    """A new variable."""

def Call(dtype: DType, op: str, args: Sequence[object]) -> Value:
    """A call of an intrinsic by name."""

def assume(cond: Scalar) -> None:
    """Note that a condition holds. Nothing checks it or relies on it."""

def Assert(condition: Scalar, message: str = "") -> None:
    """Stop the kernel with an error unless the condition holds."""

def ret(value: Scalar = ...) -> None:
    """Return from the kernel."""

def While(condition: Scalar) -> _Frame:
    """Open a loop that runs while the condition holds."""

def If(condition: Scalar) -> _Frame:
    """Open an `if`, to be filled by `Then` and `Else`."""

def target(target_config: str | _Attrs, host: object = None) -> Target:
    """A target, for use as an attribute."""

let: TypeAlias = Annotated[_T, "let"]
"""`x: T.let[T.int32] = ...` declares a local that is never assigned again."""
