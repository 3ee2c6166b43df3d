"""Functions, and the modules that hold them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

from primscript.ir.core import upward
from primscript.ir.core.arrays import untraced
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.dtype import VOID, DType
from primscript.ir.core.errors import TypeMismatchError, UnknownAttributeError, UnknownKeyError, suggest
from primscript.ir.core.expr import Var
from primscript.ir.core.node import Node, Root, data, definition, find, ignored, node, replace, set_field
from primscript.ir.core.span import Comments, Span
from primscript.ir.core.stmt import Attrs, Block, Stmt, make_attrs, tidy_body


@node
class BaseFunc(Root):
    """What kernels and graph functions have in common."""

    name: str = ignored(default="main", kw_only=True)
    private: bool = data(default=False, kw_only=True)
    doc: str | None = ignored(default=None, kw_only=True)
    comments: Comments | None = ignored(default=None, kw_only=True)
    span: Span | None = ignored(default=None, kw_only=True)
    if TYPE_CHECKING:

        @property
        def attrs(self) -> Attrs: ...

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Self:
        """A copy with one attribute set, or with all those of a dict."""
        added = make_attrs({key: value} if isinstance(key, str) else key)
        name = added.get("global_symbol", self.name)
        return replace(self, attrs=make_attrs(self.attrs | added), name=name)

    def with_attrs(self, values: Mapping[str, Any]) -> Self:
        return self.with_attr(values)

    def without_attr(self, key: str) -> Self:
        dropped = make_attrs({key: None})
        return replace(self, attrs={k: v for k, v in self.attrs.items() if k not in dropped})


@node
class PrimFunc(BaseFunc):
    """A kernel. Variables in the shapes and strides of its buffers are bound by each call."""

    params: tuple[Var | Buffer, ...] = definition()
    body: Stmt
    ret_type: DType = data(default=VOID)
    attrs: Attrs = dataclasses.field(default_factory=dict)
    caller: Callable[..., Any] | None = ignored(init=False, default=None)

    def __post_init__(self) -> None:
        set_field(self, "params", tuple(self.params))
        tidy_body(self)
        # A body is its own root block, unless that block has something to say.
        while isinstance(root := self.body, Block) and root.name_hint == "root":
            if root.axes or root.annotations or root.predicate is not None or root.init is not None:
                break
            set_field(self, "body", root.body)

    @property
    def buffers(self) -> list[Buffer]:
        return [param for param in self.params if isinstance(param, Buffer)]

    @property
    def buffer_map(self) -> dict[Buffer, Buffer]:
        """TVM's map from a parameter to its buffer. Here the buffer is the parameter."""
        return {buffer: buffer for buffer in self.buffers}

    @property
    def sizes(self) -> list[Var]:
        """The variables that only the buffers' shapes, strides and offsets bind."""
        given = set(self.params)
        return [var for var in find(tuple(self.buffers), Var) if var not in given]

    @property
    def noalias(self) -> bool:
        return bool(self.attrs.get("tir.noalias"))

    def with_body(self, body: Stmt) -> PrimFunc:
        return self if body is self.body else replace(self, body=body)

    def specialize(self, param_map: Mapping[Any, Any]) -> PrimFunc:
        """A copy with some scalars, sizes or buffer shapes fixed. Keys are parameters or names."""
        special: PrimFunc = upward.specialize(self, param_map)
        return special

    # A property, so that a call reaches native code without passing its arguments through Python.
    @property
    def __call__(self) -> Callable[..., Any]:
        """Schedule for the arrays' device, compile once, and run."""
        return self.caller or untraced(PrimFunc._new_caller)(self)

    def _new_caller(self) -> Callable[..., Any]:
        caller: Callable[..., Any] = upward.direct_caller(self)
        set_field(self, "caller", caller)
        return caller


@node
class GlobalVar(Node):
    """The name of a module's function."""

    name_hint: str = data()

    def __repr__(self) -> str:
        return f"GlobalVar({self.name_hint!r})"


@node
class IRModule(Root):
    """Functions by name. Unlike other nodes it can be changed, as `module[name] = function`."""

    functions: dict[str, BaseFunc] = dataclasses.field(default_factory=dict)
    attrs: Attrs = dataclasses.field(default_factory=dict)
    name: str = ignored(default="Module", kw_only=True)
    doc: str | None = ignored(default=None, kw_only=True)

    def __post_init__(self) -> None:
        given = self.functions or {}
        set_field(self, "attrs", make_attrs(self.attrs))
        set_field(self, "functions", {})
        for name, function in given.items():
            self[name] = function

    @staticmethod
    def from_expr(function: BaseFunc) -> IRModule:
        return IRModule({function.attrs.get("global_symbol", "main"): function})

    def __getitem__(self, key: Any) -> Any:
        name = _key(key)
        if name not in self.functions:
            raise UnknownKeyError(self._lacks(name))
        return self.functions[name]

    def __setitem__(self, key: Any, function: BaseFunc) -> None:
        name = _key(key)
        if not isinstance(function, BaseFunc):
            raise TypeMismatchError(f"a module holds functions, but `{name}` is {type(function).__name__}")
        self.functions[name] = function if function.name == name else replace(function, name=name)

    def __getattr__(self, name: str) -> Any:
        if name == "functions" or (name.startswith("_") and name not in self.functions):
            raise AttributeError(name)
        if name not in self.functions:
            raise UnknownAttributeError(self._lacks(name))
        return self.functions[name]

    def _lacks(self, name: str) -> str:
        hint = suggest(name, self.functions) or f"; it has {', '.join(self.functions) or 'none'}"
        return f"the module has no function `{name}`{hint}"

    def __contains__(self, key: Any) -> bool:
        return _key(key) in self.functions

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def kernels(self) -> dict[str, PrimFunc]:
        return {name: func for name, func in self.functions.items() if isinstance(func, PrimFunc)}

    def map_kernels(self, change: Callable[[PrimFunc], PrimFunc]) -> IRModule:
        changed = {name: change(kernel) for name, kernel in self.kernels().items()}
        return replace(self, functions=self.functions | changed)

    def update(self, other: IRModule | Mapping[str, BaseFunc]) -> None:
        for name in other:
            self[name] = other[name]

    def update_func(self, key: Any, function: BaseFunc) -> None:
        self[key] = function

    def get_global_var(self, name: str) -> GlobalVar:
        return GlobalVar(self[name].name)

    def get_global_vars(self) -> list[GlobalVar]:
        return [GlobalVar(name) for name in self.functions]

    def functions_items(self) -> list[tuple[GlobalVar, BaseFunc]]:
        return [(GlobalVar(name), function) for name, function in self.functions.items()]

    def with_attr(self, key: str, value: Any) -> IRModule:
        return replace(self, attrs=self.attrs | {key: value})


def _key(key: Any) -> str:
    return str(getattr(key, "name_hint", key))


def as_module(program: object) -> IRModule:
    """A module as it is, or a function in a module of its own."""
    if isinstance(program, IRModule):
        return program
    if isinstance(program, BaseFunc):
        return IRModule({program.name: program})
    hint = "; decorate it with @T.prim_func" if callable(program) else ""
    raise TypeMismatchError(f"expected a kernel or a module, but found {type(program).__name__}{hint}")
