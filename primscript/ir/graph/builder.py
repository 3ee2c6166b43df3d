"""BlockBuilder: the one place where values are named and nested calls are flattened."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from primscript.ir.core import E, limits, replace
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import LimitError, ProgramError, TypeMismatchError
from primscript.ir.core.module import BaseFunc, IRModule
from primscript.ir.core.node import descend, set_field
from primscript.ir.core.span import Comments, Span
from primscript.ir.graph import expr as G
from primscript.ir.graph.compare import Fit, erase, fits, join
from primscript.ir.graph.info import OBJECT, PrimStructInfo, StructInfo, as_info, bound_sizes
from primscript.ir.graph.kernels import Functions, call_te
from primscript.ir.graph.verify import verify

Steps = Generator[G.Expr, G.Expr, G.Expr]
_current: ContextVar[BlockBuilder | None] = ContextVar("block_builder", default=None)


@dataclass
class _Scope:
    """A function's body, or a branch of an `if`, as far as it has been built."""

    sizes: set[E.Var]
    blocks: list[G.BindingBlock] = field(default_factory=list)
    bindings: list[G.Binding] = field(default_factory=list)
    in_dataflow: bool = False
    # What each nested value was named, so that one used twice is computed once.
    leaves: dict[G.Expr, G.Expr] = field(default_factory=dict)

    def end_block(self, comments: Comments | None = None) -> None:
        kind = G.DataflowBlock if self.in_dataflow else G.BindingBlock
        self.blocks.append(kind(tuple(self.bindings), comments=comments))
        self.bindings = []

    def end(self, result: G.Expr, comments: Comments | None) -> G.SeqExpr:
        self.end_block()
        return G.SeqExpr(tuple(self.blocks), result, comments=comments)


@dataclass
class Draft:
    """A function that is being built."""

    name: str
    params: list[G.Var] | None
    attrs: dict[str, Any]
    pure: bool
    private: bool
    returns: StructInfo = OBJECT
    scopes: list[_Scope] = field(default_factory=list)
    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    built: G.Function | None = None


class BlockBuilder:
    """Builds graph functions one binding at a time, and collects them in a module."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self._start = mod or IRModule()
        self.functions = Functions(self._start.functions)
        self._drafts: list[Draft] = []
        self._values: dict[G.Var, G.Expr] = {}
        self._outputs: dict[G.Expr, G.Var] = {}  # by the value that `emit_output` was given
        # Gives the place and the comments of the next binding. The parser knows them.
        self.origin: Callable[[], tuple[Span | None, Comments | None]] = lambda: (None, None)

    @staticmethod
    def current() -> BlockBuilder | None:
        """The builder whose function is open."""
        return _current.get()

    # The module

    def get(self) -> IRModule:
        """The module of every function built or added so far."""
        return replace(self._start, functions=self.functions.by_name)

    finalize = get

    def add_func(self, func: BaseFunc, func_name: str) -> G.GlobalVar:
        """Add a function under a free name, unless the module has an equal one."""
        return self.functions.add(func, func_name)

    def update_func(self, gv: Any, updated_func: BaseFunc) -> None:
        self.functions.put(getattr(gv, "name_hint", gv), updated_func)

    def lookup_binding(self, var: G.Var) -> G.Expr | None:
        """The value that a variable was bound to."""
        return self._values.get(var)

    # Functions and blocks

    @contextlib.contextmanager
    def function(
        self,
        name: str,
        params: G.Var | Sequence[G.Var] | None = None,
        attrs: Mapping[str, Any] | None = None,
        pure: bool = True,
        private: bool = False,
    ) -> Iterator[Draft]:
        """Open a function, even in the middle of another. `emit_func_output` ends it."""
        draft = Draft(name, None, dict(attrs or {}), pure, private, scopes=[_Scope(set())])
        self._drafts.append(draft)
        token = _current.set(self)
        try:
            if params is not None:
                self.add_params(params)
            yield draft
        finally:
            _current.reset(token)
            self._drafts.pop()
        if draft.built is None:
            raise ProgramError(f"the function `{draft.name}` needs a result; call emit_func_output")

    def add_params(self, params: G.Var | Iterable[G.Var]) -> None:
        given = [params] if isinstance(params, G.Var) else list(params)
        if wrong := [param for param in given if type(param) is not G.Var]:
            raise TypeMismatchError(f"a parameter is a relax.Var, not {type(wrong[0]).__name__}")
        self._scope.sizes.update(bound_sizes(param.struct_info for param in given))
        self._drafts[-1].params = [*(self._drafts[-1].params or ()), *given]

    @property
    def _scope(self) -> _Scope:
        if not self._drafts or self._drafts[-1].built:
            raise ProgramError("no function is open; this call belongs under `with bb.function(...):`")
        return self._drafts[-1].scopes[-1]

    def emit_func_output(self, output: Any, params: G.Var | Sequence[G.Var] | None = None) -> G.GlobalVar:
        """End the open function, with `params` if it was opened without them. Gives its name."""
        if self._scope.in_dataflow:
            raise ProgramError("a function's result is given after its dataflow block, not inside it")
        draft = self._drafts[-1]
        if (params is None) == (draft.params is None):
            raise ProgramError("give the parameters once: to `function`, or to `emit_func_output`")
        if params is not None:
            self.add_params(params)
        inputs = tuple(draft.params or ())
        comments = self.origin()[1]
        body = self._scope.end(self.leaf(output), comments)
        known = [size for size in bound_sizes(param.struct_info for param in inputs) if size.dtype == INT64]
        fit = fits(body.struct_info, draft.returns)
        if fit is Fit.NEVER:
            raise TypeMismatchError(f"`{draft.name}` must return {draft.returns}, not {body.struct_info}")
        inferred, declared = erase(body.struct_info, known), erase(draft.returns, known)
        returns = inferred if fits(inferred, declared) is Fit.ALWAYS else declared
        built = G.Function(inputs, body, returns, draft.pure, draft.attrs, private=draft.private)
        verify(built)
        draft.built = built
        return self.functions.put(draft.name, built)

    @contextlib.contextmanager
    def dataflow(self) -> Iterator[None]:
        """Open a block of pure bindings. Only what `emit_output` binds is seen after it."""
        scope = self._scope
        if scope.in_dataflow:
            raise ProgramError("a dataflow block cannot stand inside another")
        scope.end_block()
        comments, count = self.origin()[1], len(scope.leaves)
        scope.in_dataflow = True
        yield
        scope.end_block(comments)
        scope.in_dataflow = False
        while len(scope.leaves) > count:
            scope.leaves.popitem()

    @staticmethod
    def expose(var: G.Var) -> None:
        """Let a variable of the open dataflow block be seen after it, as the object that it is."""
        set_field(var, "__class__", G.Var)

    def open_branch(self, paused: _Scope | None = None) -> None:
        """Begin a branch for an `If`, or go on with one."""
        scope, scopes = self._scope, self._drafts[-1].scopes
        if scope.in_dataflow:
            raise ProgramError("a dataflow block cannot hold an `if`; end the block before it")
        if len(scopes) > limits.NESTING // 2:
            raise LimitError(f"`if`s and `elif`s nest more than {limits.NESTING // 2} deep in this graph")
        scopes.append(paused or _Scope(set(scope.sizes)))

    def pause_branch(self) -> _Scope:
        return self._drafts[-1].scopes.pop()

    def close_branch(self, result: Any = None) -> G.SeqExpr:
        """End a branch with `result`, or else with its last variable."""
        bindings = self._scope.bindings
        leaf = self.leaf(result if result is not None else bindings[-1].var if bindings else ())
        return self._drafts[-1].scopes.pop().end(leaf, None)

    # Bindings

    def emit(self, expr: Any, name_hint: str = "") -> G.Var:
        """Bind a value to a new variable, and each call nested in it to another."""
        return self._bind(self.normalize(expr), name_hint)

    def emit_annotated(self, expr: Any, struct_info: Any) -> G.Var:
        """Like `emit`, with the variable's struct info given. What cannot be proved is checked."""
        value, wanted = self.normalize(expr), as_info(struct_info)
        if fits(self._info(value), wanted) is Fit.ALWAYS and self._scope.sizes >= {*bound_sizes([wanted])}:
            return self._bind(value, "", wanted)
        return self.match_cast(value, wanted)

    def emit_output(self, output: Any, name_hint: str = "") -> G.Var:
        """Bind a value that is seen after the open dataflow block."""
        if not self._scope.in_dataflow:
            raise ProgramError("emit_output belongs under `with bb.dataflow():`")
        value = self.normalize(output)
        var = self._bind(value, name_hint or self._new_name("gv"))
        self.expose(var)
        self._outputs[value] = var
        return var

    def match_cast(self, value: Any, struct_info: Any, name_hint: str = "") -> G.Var:
        """Check a value as the graph runs, and bind the sizes that are new in `struct_info`."""
        leaf, wanted = self.leaf(value), as_info(struct_info)
        var = self._new_var(name_hint, wanted)
        span, comments = self.origin()
        return self.emit_normalized(G.MatchCast(var, leaf, wanted, span=span, comments=comments))

    def emit_normalized(self, binding: G.Binding) -> G.Var:
        """Add a binding that is already made, and whose value has no nested calls."""
        found, wanted = self._info(binding.value), binding.var.struct_info
        if fits(found, wanted) is Fit.NEVER:
            raise TypeMismatchError(f"expected {wanted}, but the value is {found}")
        if isinstance(binding, G.MatchCast):
            self._scope.sizes.update(bound_sizes([binding.struct_info]))
        self._scope.bindings.append(binding)
        self._values[binding.var] = binding.value
        return binding.var

    def call_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> G.Call:
        """Make a kernel of a function on TE tensors, add it to the module, and give its call."""
        name = kwargs.pop("primfunc_name_hint", None) or getattr(func, "__name__", "kernel").strip("<>")
        attrs = kwargs.pop("primfunc_attrs", None)
        sizes = self._scope.sizes if self._drafts else ()
        return call_te(self.functions, name, lambda a, k: func(*a, **k), (args, kwargs), sizes, attrs)

    def emit_te(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> G.Var:
        """Bind the call that `call_te` gives."""
        name_hint = kwargs.pop("name_hint", "")
        return self.emit(self.call_te(func, *args, **kwargs), name_hint)

    def _new_name(self, prefix: str) -> str:
        counts = self._drafts[-1].counts
        counts[prefix] += 1
        return f"{prefix}{counts[prefix] - 1 or ''}"

    def _new_var(self, name: str, info: StructInfo) -> G.Var:
        kind, prefix = (G.DataflowVar, "lv") if self._scope.in_dataflow else (G.Var, "gv")
        return kind(name or self._new_name(prefix), info)

    def _info(self, value: G.Expr) -> StructInfo:
        if not isinstance(value, G.If):
            return value.struct_info
        branches = value.true_branch, value.false_branch
        return join(*(erase(branch.struct_info, self._scope.sizes) for branch in branches))

    def _bind(self, value: G.Expr, name: str, info: StructInfo | None = None) -> G.Var:
        var = self._new_var(name, info or self._info(value))
        span, comments = self.origin()
        return self.emit_normalized(G.VarBinding(var, value, span=span, comments=comments))

    # Normalising

    def normalize(self, expr: Any) -> G.Expr:
        """The value with no call nested in it. Each nested call is emitted."""
        value = G.as_value(expr)
        known = self._scope.leaves.get(value) if self._drafts else None
        if known is not None:
            return known
        return descend(lambda part: self._flatten(part) if part is value else self._name(part), value)

    def leaf(self, expr: Any) -> G.Expr:
        """The value as an argument: a call, too, is emitted."""
        return descend(self._name, G.as_value(expr))

    def _name(self, value: G.Expr) -> Steps:
        if not isinstance(value, G.Call | G.TupleGetItem | G.If):
            return (yield from self._flatten(value))
        if value not in self._scope.leaves:
            flat = yield from self._flatten(value)
            self._scope.leaves[value] = self._bind(flat, "")
        return self._scope.leaves[value]

    def _flatten(self, value: G.Expr) -> Steps:
        match value:
            case G.Var(struct_info=PrimStructInfo(value=E.Var() as size)) if self._is_param(value):
                return G.PrimValue(size)  # a script has one name for the two
            case G.DataflowVar() if value in self._outputs and not self._scope.in_dataflow:
                return self._outputs[value]
            case G.GlobalVar() if value.name_hint in self.functions.by_name:
                return self.functions.reference(value.name_hint)
            case G.Tuple():
                return G.Tuple((yield from _each(value.fields)))
            case G.TupleGetItem():
                return G.TupleGetItem((yield value.tuple_value), value.index)
            case G.Call():
                op = value.op if isinstance(value.op, G.Op) else (yield value.op)
                args = yield from _each(value.args)
                call = replace(value, op=op, args=args)
                if op is value.op and all(a.struct_info is b.struct_info for a, b in zip(args, value.args)):  # noqa: B905
                    set_field(call, "inferred", value.inferred)
                return call
            case G.If():
                cond = yield value.cond
                return G.If(cond, *map(self._flat_branch, (value.true_branch, value.false_branch)))
            case G.SeqExpr():
                raise ProgramError("a sequence is the body of a function or of a branch, not a value")
        return value

    def _is_param(self, var: G.Var) -> bool:
        return any(var in (draft.params or ()) for draft in self._drafts[-1:])

    def _flat_branch(self, branch: G.SeqExpr) -> G.SeqExpr:
        """A branch with bindings is taken as it is, but for a result that needs a name."""
        if branch.blocks and not isinstance(branch.body, G.Call | G.TupleGetItem | G.If):
            return branch
        self.open_branch()
        self._scope.blocks += branch.blocks
        return replace(self.close_branch(branch.body), comments=branch.comments)


def _each(values: Sequence[G.Expr]) -> Generator[G.Expr, G.Expr, tuple[G.Expr, ...]]:
    found = []
    for value in values:
        found.append((yield value))
    return tuple(found)
