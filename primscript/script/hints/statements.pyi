"""Kernels, loops, blocks and the other statements."""

# mypy: disable-error-code="overload-overlap"
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Annotated, Literal, Protocol, TypeAlias, TypeVar, overload

from primscript.ir.core.lambdas import IndexMapNote, ReducerNote
from primscript.ir.core.target import Target
from primscript.script.hints.kernels import Kernel
from primscript.script.hints.scalars import DType, Index, Scalar, Value
from primscript.script.hints.shared import Of1, Of2, Of3, Of4, Of5, Of6, Of7, Of8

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

def func_attr(attrs: _Attrs) -> None:
    """Add attributes to the open kernel, such as {"tir.noalias": True}."""

def func_name(name: str) -> None:
    """Name the open kernel."""

def func_ret(ret_type: DType) -> str:
    """Set the dtype that the open kernel returns."""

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

@overload
def grid(*extents: *Of1[_Extent], dtype: DType = ...) -> _Loop[int]:
    """Nested loops, outermost first. Each is an extent, a pair (start, extent) or a loop."""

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
@overload
def grid(first: _Extent, /, *extents: _Extent, dtype: DType = ...) -> _Loop[tuple[int, ...]]: ...
def env_thread(thread_tag: str, dtype: DType = "int32") -> int:
    """A GPU thread's index, to be given an extent by `launch_thread`."""

def launch_thread(thread: Index | str, extent: Index) -> _Thread:
    """Run the body, or the rest of the enclosing one, once for each index of a GPU thread."""

# Blocks

def sblock(name: str = "", no_realize: bool = False) -> _Frame:
    """Open a block, the unit that schedules move and transform."""

def init() -> _Frame:
    """Open the statements that start a reduction."""

def where(predicate: Scalar) -> None:
    """Run the block only where the predicate holds."""

def reads(*buffer_slices: object) -> None:
    """Say what the block reads. It is worked out when left out."""

def writes(*buffer_slices: object) -> None:
    """Say what the block writes. It is worked out when left out."""

def sblock_attr(attrs: _Attrs) -> None:
    """Add attributes to the block."""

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

def evaluate(value: object) -> None:
    """Evaluate an expression for its effect. `T.evaluate(0)` does nothing."""

def print(*values: object) -> None:
    """Print values and strings on one line when the kernel runs."""

def breakpoint() -> None:
    """Stop in the debugger when the kernel is interpreted. Compiled code goes on."""

def assume(cond: Scalar) -> None:
    """Note that a condition holds. Nothing checks it or relies on it."""

def tvm_storage_sync(storage_scope: str = "shared") -> None:
    """Wait for all threads of the GPU block."""

def Assert(condition: Scalar, message: str = "") -> None:
    """Stop the kernel with an error unless the condition holds."""

def static_assert(condition: object, message: str = "") -> None:
    """Refuse the kernel now unless the condition, a Python value, holds."""

def ret(value: Scalar = ...) -> None:
    """Return from the kernel."""

def break_loop() -> None:
    """Leave the innermost loop."""

def continue_loop() -> None:
    """Go on to the innermost loop's next iteration."""

def While(condition: Scalar) -> _Frame:
    """Open a loop that runs while the condition holds."""

def If(condition: Scalar) -> _Frame:
    """Open an `if`, to be filled by `Then` and `Else`."""

def Then() -> _Frame:
    """Open the statements that run if the condition holds."""

def Else() -> _Frame:
    """Open the statements that run if the condition fails."""

def attr(node: object, attr_key: str = ..., value: object = None) -> _Frame:
    """Attach a note to the body, or to the rest of the enclosing one. A dict gives several."""

def iter_var(v: object, dom: object, iter_type: str, thread_tag: str = "") -> object:
    """The subject of a `T.attr`. With the key "thread_extent", that launches the thread."""

def target(target_config: str | _Attrs, host: object = None) -> Target:
    """A target, for use as an attribute."""

def index_map(
    mapping: _Lambda, *, inverse_index_map: _Lambda = ..., index_dtype: DType = "int64"
) -> IndexMapNote:
    """A map from indices to indices, for use as an attribute."""

def comm_reducer(combiner: _Lambda, identity: Sequence[Scalar]) -> ReducerNote:
    """How a reduction combines values and what it starts from, for use as an attribute."""

let: TypeAlias = Annotated[_T, "let"]
"""`x: T.let[T.int32] = ...` declares a local that is never assigned again."""
