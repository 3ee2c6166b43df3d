"""The rules that a well-formed graph function keeps, beyond what inference checks."""

from primscript.ir.core import E, Node, walk
from primscript.ir.core.errors import Error, ProgramError, UnknownNameError, reported_at
from primscript.ir.core.module import as_module
from primscript.ir.graph import expr as G
from primscript.ir.graph.info import FuncStructInfo, StructInfo, bound_sizes


def uses(value: object) -> list[G.Var]:
    """The variables that a value mentions."""
    parts = walk(value, lambda item: not isinstance(item, G.Var | StructInfo | E.PrimExpr))
    return [part for part in parts if isinstance(part, G.Var)]


def has_effects(value: G.Expr) -> bool:
    """Whether evaluating a binding's value may do more than give a result."""
    if isinstance(value, G.If):
        return any(has_effects(b.value) for b in value.true_branch.bindings + value.false_branch.bindings)
    return isinstance(value, G.Call) and not value.is_pure


def well_formed(obj: object) -> bool:
    """Whether each graph function uses only what is in scope, and keeps its promise of purity."""
    try:
        for function in as_module(obj).functions.values():
            if isinstance(function, G.Function):
                verify(function)
    except Error:
        return False
    return True


def verify(function: G.Function) -> None:
    verifier = _Verifier(function.is_pure and not function.attrs.get("relax.force_pure"))
    infos = [param.struct_info for param in function.params]
    with reported_at(function.span):
        verifier.scope.update(dict.fromkeys(bound_sizes(infos)))
        verifier.use(*infos, function.ret_struct_info)
        for param in function.params:
            verifier.define(param)
        verifier.sequence(function.body)


class _Verifier:
    def __init__(self, pure: bool) -> None:
        self.pure = pure
        self.scope: dict[Node, None] = {}
        self.defined: set[G.Var] = set()

    def define(self, var: G.Var) -> None:
        if var in self.defined:
            raise ProgramError(f"the variable `{var.name}` is bound twice")
        self.defined.add(var)
        self.scope[var] = None

    def use(self, *parts: object) -> None:
        for part in walk(parts, lambda item: not isinstance(item, G.Var | FuncStructInfo)):
            if isinstance(part, E.Var) and part not in self.scope:
                raise UnknownNameError(
                    f"the size `{part.name}` has no value here: it must stand alone as an extent "
                    "of a parameter, or of an earlier R.match_cast"
                )
            if isinstance(part, G.Var) and part not in self.scope:
                is_local = isinstance(part, G.DataflowVar)
                hint = "; pass it to R.output in its dataflow block" if is_local else ""
                raise UnknownNameError(f"`{part.name}` is not in scope here{hint}")

    def sequence(self, sequence: G.SeqExpr) -> None:
        outer = len(self.scope)
        for block in sequence.blocks:
            for binding in block.bindings:
                with reported_at(binding.span):
                    self.binding(binding, isinstance(block, G.DataflowBlock))
            for binding in block.bindings:
                if isinstance(binding.var, G.DataflowVar):
                    del self.scope[binding.var]
        self.use(sequence.body)
        while len(self.scope) > outer:
            self.scope.popitem()

    def binding(self, binding: G.Binding, in_dataflow: bool) -> None:
        var, value = binding.var, binding.value
        if isinstance(value, G.If):
            if in_dataflow:
                raise ProgramError("a dataflow block cannot hold an `if`; end the block before it")
            self.use(value.cond)
            self.sequence(value.true_branch)
            self.sequence(value.false_branch)
        else:
            self.use(value)
            if has_effects(value) and (in_dataflow or self.pure):
                place = "a dataflow block" if in_dataflow else "a function without `pure=False`"
                hint = "if it has none, use R.call_pure_packed or R.call_tir"
                raise ProgramError(f"this call may have side effects, so it cannot stand in {place}; {hint}")
        if isinstance(binding, G.MatchCast):
            self.scope.update(dict.fromkeys(bound_sizes([binding.struct_info])))
        if isinstance(var, G.DataflowVar) and not in_dataflow:
            raise ProgramError(f"the dataflow variable `{var.name}` is bound outside a dataflow block")
        self.use(var.struct_info)
        self.define(var)
