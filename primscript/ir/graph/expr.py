"""The values of a graph function, the bindings that name them, and the function itself."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from primscript.ir.core import E, Node, S, module, ops
from primscript.ir.core.arrays import is_torch_tensor, plain_array
from primscript.ir.core.errors import BoundsError, ProgramError, TypeMismatchError
from primscript.ir.core.node import data, definition, ignored, node, set_field
from primscript.ir.core.span import Comments, Span
from primscript.ir.graph import info as I
from primscript.ir.graph.compare import Fit, fits, join, result_of_call
from primscript.ir.graph.info import StructInfo


def operator_named(name: str) -> Op:
    # The operators are built on this module, so they load after it.
    found: Op = import_module("primscript.ir.graph.operators").OPERATORS[name]
    return found


def _sugar(name: str, reflected: bool = False) -> Callable[..., Expr]:
    def method(*args: Any) -> Expr:
        return operator_named(name).make(*(reversed(args) if reflected else args))

    return method


class Expr(Node):
    """A graph value."""

    __slots__ = ()
    __array_ufunc__ = None
    if TYPE_CHECKING:

        @property
        def struct_info(self) -> StructInfo: ...

    @property
    def ty(self) -> StructInfo:
        return self.struct_info

    __add__, __radd__ = _sugar("add"), _sugar("add", True)
    __sub__, __rsub__ = _sugar("subtract"), _sugar("subtract", True)
    __mul__, __rmul__ = _sugar("multiply"), _sugar("multiply", True)
    __truediv__, __rtruediv__ = _sugar("divide"), _sugar("divide", True)
    __floordiv__, __rfloordiv__ = _sugar("floor_divide"), _sugar("floor_divide", True)
    __mod__, __rmod__ = _sugar("floor_mod"), _sugar("floor_mod", True)
    __pow__, __rpow__ = _sugar("power"), _sugar("power", True)
    __and__, __or__, __xor__ = _sugar("bitwise_and"), _sugar("bitwise_or"), _sugar("bitwise_xor")
    __lt__, __le__ = _sugar("less"), _sugar("less_equal")
    __gt__, __ge__ = _sugar("greater"), _sugar("greater_equal")
    __neg__, __abs__, __invert__ = _sugar("negative"), _sugar("abs"), _sugar("bitwise_not")
    __matmul__ = _sugar("matmul")

    def astype(self, dtype: object) -> Expr:
        return operator_named("astype").make(self, dtype)

    def __call__(self, *args: Any) -> Call:
        return checked(Call(self, args))

    def __getitem__(self, index: int) -> TupleGetItem:
        return TupleGetItem(self, index)

    def __iter__(self) -> Iterator[Expr]:
        return (self[index] for index in range(len(_fields(self))))

    def __bool__(self) -> bool:
        raise TypeMismatchError(
            "a graph value is only known when the graph runs, so Python cannot test it; "
            "use an `if` statement in an @R.function, or R.where"
        )


_INDEXING_HINTS = {
    I.TensorStructInfo: "; use R.take or R.strided_slice",
    I.ShapeStructInfo: "; its extents are its .struct_info.values",
}


def _fields(value: Expr) -> tuple[StructInfo, ...]:
    if not isinstance(info := value.struct_info, I.TupleStructInfo):
        hint = _INDEXING_HINTS.get(type(info), "")
        raise TypeMismatchError(f"only a tuple can be indexed or unpacked, but this is {info}{hint}")
    return info.fields


@node
class Var(Expr):
    """A parameter, or the name that a binding gives to a value."""

    is_symbol: ClassVar[bool] = True
    name: str = ignored()
    struct_info: StructInfo = I.OBJECT

    def __post_init__(self) -> None:
        set_field(self, "struct_info", I.as_info(I.OBJECT if self.struct_info is None else self.struct_info))

    @property
    def name_hint(self) -> str:
        return self.name


class DataflowVar(Var):
    """A variable that is seen only inside its dataflow block."""

    __slots__ = ()


@node
class Constant(Expr):
    """A tensor whose elements are part of the program."""

    data: np.ndarray[Any, Any] = data()
    struct_info: StructInfo = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "struct_info", I.TensorStructInfo(self.data.shape, self.data.dtype))
        self.data.flags.writeable = False


def const(value: Any, dtype: object = None) -> Constant:
    """A constant tensor that holds a copy of `value`. Python numbers give int32 or float32."""
    try:
        source = _elements(value)
        if dtype is None and source.dtype.kind in "SU":  # with a dtype, "-inf" is how TVM prints one
            raise ValueError(f"{value!r} is not a number")
        if dtype is None and not hasattr(value, "dtype"):
            dtype = {"int64": "int32", "float64": "float32"}.get(source.dtype.name)
        kind = I.element_type(dtype or source.dtype).numpy()
        with np.errstate(over="ignore"):
            return Constant(np.array(source if hasattr(value, "dtype") else value, kind, order="C"))
    except (ValueError, OverflowError) as error:
        raise ProgramError(f"cannot make this constant: {error}") from None


def _elements(value: Any) -> np.ndarray[Any, Any]:
    if isinstance(value, np.ndarray):
        return plain_array(value)
    if not is_torch_tensor(value):
        return np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    kind = I.element_type(str(value.dtype).removeprefix("torch."))
    try:  # PyTorch does not know NumPy's bfloat16
        return np.asarray((value.float() if kind == "bfloat16" else value).numpy(force=True), kind.numpy())
    except (RuntimeError, TypeError) as error:
        raise TypeMismatchError(f"cannot make a constant of this tensor: {error}") from None


@node
class Tuple(Expr):
    fields: tuple[Expr, ...]
    struct_info: StructInfo = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "fields", tuple(map(as_value, self.fields)))
        set_field(self, "struct_info", I.TupleStructInfo(tuple(part.struct_info for part in self.fields)))

    def __len__(self) -> int:
        return len(self.fields)


@node
class TupleGetItem(Expr):
    tuple_value: Expr
    index: int = data()
    struct_info: StructInfo = ignored(init=False)

    def __post_init__(self) -> None:
        fields = _fields(self.tuple_value)
        if not hasattr(self.index, "__index__"):
            raise TypeMismatchError(f"the index of a tuple must be a constant, not {self.index!r}")
        if not -len(fields) <= int(self.index) < len(fields):
            raise BoundsError(f"the tuple has {len(fields)} fields, so it has no field {self.index}")
        set_field(self, "index", int(self.index) % len(fields))
        set_field(self, "struct_info", fields[self.index])


@node
class ShapeExpr(Expr):
    values: Any
    struct_info: StructInfo = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "values", I.dims(self.values))
        set_field(self, "struct_info", I.ShapeStructInfo(self.values))

    def __getitem__(self, index: Any) -> Any:
        return self.values[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self.values

    def __len__(self) -> int:
        return len(self.values)


@node
class PrimValue(Expr):
    """A number. Python's integers are int64 here, and its floats float64."""

    value: Any
    struct_info: StructInfo = ignored(init=False)

    def __post_init__(self) -> None:
        set_field(self, "value", I.scalar(self.value))
        set_field(self, "struct_info", I.PrimStructInfo(value=self.value))


@node
class StringImm(Expr):
    value: str = data()
    struct_info: StructInfo = ignored(init=False, default=I.OBJECT)


@node
class ExternFunc(Expr):
    """A Python function, by the name that `register_func` gave it."""

    global_symbol: str = data()
    struct_info: StructInfo = ignored(init=False, default=I.FuncStructInfo(purity=False))


@node
class GlobalVar(module.GlobalVar, Expr):
    """A function of the module. A kernel, which writes to its arguments, has the default info."""

    struct_info: StructInfo = ignored(default=I.FuncStructInfo(None, I.NOTHING, False))


@node
class Op(Node):
    """An operator. `make` is the function that users call, and `lower` the one on TE tensors."""

    name: str = data()
    make: Callable[..., Expr] = ignored()
    infer: Callable[[Call], StructInfo] = ignored()
    lower: Callable[[Call, list[Any]], Any] | None = ignored(default=None)
    pure: bool = ignored(default=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator_named, (self.name,)


@node
class Call(Expr):
    """A call of an operator or a function. `sinfo_args` describe results that cannot be inferred."""

    op: Op | Expr
    args: tuple[Expr, ...]
    attrs: S.Attrs = dataclasses.field(default_factory=dict)
    sinfo_args: tuple[StructInfo, ...] = ()
    inferred: StructInfo | None = ignored(init=False, default=None)

    def __post_init__(self) -> None:
        set_field(self, "op", self.op if isinstance(self.op, Op) else as_value(self.op))
        set_field(self, "args", tuple(map(as_value, self.args)))
        set_field(self, "attrs", S.make_attrs(self.attrs))
        set_field(self, "sinfo_args", tuple(map(I.as_info, self.sinfo_args or ())))

    @property
    def struct_info(self) -> StructInfo:
        """Inferred on first use, so that a pass which only renames pays nothing."""
        found = self.inferred
        if found is None:
            found = self.op.infer(self) if isinstance(self.op, Op) else self._result_of(self.op)
            set_field(self, "inferred", found)
        return found

    def _result_of(self, callee: Expr) -> StructInfo:
        if not isinstance(info := callee.struct_info, I.FuncStructInfo):
            raise TypeMismatchError(f"only a function can be called, but this is {info}")
        name = f"`{getattr(callee, 'name_hint', 'the function')}`"
        return result_of_call(info, [arg.struct_info for arg in self.args], name)

    @property
    def is_pure(self) -> bool:
        return self.op.pure if isinstance(self.op, Op) else getattr(self.op.struct_info, "purity", False)


def checked(call: Call) -> Call:
    """The call, once inference has accepted it. So a mismatch is raised where it is written."""
    _ = call.struct_info
    return call


def is_call(value: object, name: str) -> bool:
    return isinstance(value, Call) and isinstance(value.op, Op) and value.op.name == name


@node
class Binding(Node):
    span: Span | None = ignored(default=None, kw_only=True)
    comments: Comments | None = ignored(default=None, kw_only=True)
    if TYPE_CHECKING:

        @property
        def var(self) -> Var: ...
        @property
        def value(self) -> Expr: ...


@node
class VarBinding(Binding):
    var: Var = definition()
    value: Expr


@node
class MatchCast(Binding):
    """Checks the value against `struct_info` as the graph runs, and binds any new sizes in it."""

    var: Var = definition()
    value: Expr
    struct_info: StructInfo = definition()


@node
class BindingBlock(Node):
    bindings: tuple[Binding, ...]
    comments: Comments | None = ignored(default=None, kw_only=True)

    def __post_init__(self) -> None:
        set_field(self, "bindings", tuple(self.bindings))


class DataflowBlock(BindingBlock):
    """Bindings with no side effect and no `if`."""

    __slots__ = ()


@node
class SeqExpr(Expr):
    """Blocks of bindings, and then a result. `comments` are those of the result."""

    blocks: tuple[BindingBlock, ...]
    body: Expr
    comments: Comments | None = ignored(default=None, kw_only=True)

    def __post_init__(self) -> None:
        blocks: list[BindingBlock] = []
        for block in filter(lambda block: block.bindings, self.blocks):
            joins = blocks and type(blocks[-1]) is type(block) is BindingBlock
            blocks.append(BindingBlock(blocks.pop().bindings + block.bindings) if joins else block)
        set_field(self, "blocks", tuple(blocks))
        set_field(self, "body", as_value(self.body))

    @property
    def struct_info(self) -> StructInfo:
        return self.body.struct_info

    @property
    def bindings(self) -> list[Binding]:
        return [binding for block in self.blocks for binding in block.bindings]


def as_sequence(value: Any) -> SeqExpr:
    return value if isinstance(value, SeqExpr) else SeqExpr((), value)


def _as_branch(value: Any) -> SeqExpr:
    """A script names the result in each branch, and that must not count as a binding."""
    branch = as_sequence(value)
    while branch.blocks and type(block := branch.blocks[-1]) is BindingBlock:
        last = block.bindings[-1]
        is_alias = isinstance(last, VarBinding) and not isinstance(last.value, Call | TupleGetItem | If)
        if last.var is not branch.body or not is_alias:
            break
        if fits(last.var.struct_info, last.value.struct_info) is not Fit.ALWAYS:
            break
        blocks = (*branch.blocks[:-1], BindingBlock(block.bindings[:-1]))
        branch = SeqExpr(blocks, last.value, comments=branch.comments or last.comments)
    return branch


def as_condition(value: Any) -> Expr:
    test = as_value(value)
    info = test.struct_info
    if not isinstance(info, I.PrimStructInfo | I.TensorStructInfo) or getattr(info, "ndim", 0) != 0:
        raise TypeMismatchError(f"a condition is a number or a tensor with no dimensions, not {info}")
    return test


@node
class If(Expr):
    cond: Expr
    true_branch: SeqExpr
    false_branch: SeqExpr

    def __post_init__(self) -> None:
        set_field(self, "cond", as_condition(self.cond))
        set_field(self, "true_branch", _as_branch(self.true_branch))
        set_field(self, "false_branch", _as_branch(self.false_branch))

    @property
    def struct_info(self) -> StructInfo:
        return join(self.true_branch.struct_info, self.false_branch.struct_info)


@node
class Function(module.BaseFunc):
    """A graph function. Each call binds the sizes in its parameters."""

    params: tuple[Var, ...] = definition()
    body: SeqExpr
    ret_struct_info: StructInfo = I.OBJECT
    is_pure: bool = data(default=True)
    attrs: S.Attrs = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        set_field(self, "params", tuple(self.params))
        set_field(self, "body", as_sequence(self.body))
        set_field(self, "attrs", S.make_attrs(self.attrs))

    @property
    def struct_info(self) -> I.FuncStructInfo:
        return I.FuncStructInfo(tuple(p.struct_info for p in self.params), self.ret_struct_info, self.is_pure)

    @property
    def ret_ty(self) -> StructInfo:
        return self.ret_struct_info

    def __call__(self, *args: Any) -> NoReturn:
        raise TypeMismatchError(
            f"to run the graph function `{self.name}`, call what primscript.compile gives for it; "
            f"another graph function calls it through their module, as `cls.{self.name}`"
        )


def as_value(value: Any) -> Expr:
    """The graph value that a Python value stands for."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list):
        return Tuple(tuple(value))
    if isinstance(value, str):
        return StringImm(value)
    if isinstance(value, np.ndarray):
        return const(value)
    if isinstance(value, numbers.Real | E.PrimExpr) or ops.is_operand(value):
        return PrimValue(value)
    if isinstance(getattr(value, "name_hint", None), str):  # a module's name for a kernel
        return GlobalVar(value.name_hint)
    hint = "; refer to it through its module, as `cls.name`" if isinstance(value, module.BaseFunc) else ""
    raise TypeMismatchError(f"expected a graph value, but found {type(value).__name__}{hint}")
