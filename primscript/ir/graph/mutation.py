"""Alias analysis: which values of a graph function may be written in place, or returned."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from primscript.ir.analysis.writes import written_params
from primscript.ir.core import PrimFunc, find
from primscript.ir.core.module import BaseFunc, IRModule
from primscript.ir.graph import expr as G
from primscript.ir.graph.operators.layout import VIEWS

# A value, and the indices that lead to one of its fields. It stands for every tensor in that field.
Place = tuple[G.Expr, tuple[int, ...]]
_DEEPEST_FIELD = 8  # so that the analysis of a recursive function ends


@dataclass(frozen=True)
class Mutation:
    """The places in a function whose memory, under any name, may be written or returned."""

    written: frozenset[Place] = frozenset()
    returned: frozenset[Place] = frozenset()

    def writes(self, value: G.Expr, path: tuple[int, ...]) -> bool:
        return any((value, path[:depth]) in self.written for depth in range(len(path) + 1))


def find_mutations(functions: Mapping[str, BaseFunc], through_externs: bool = False) -> dict[str, Mutation]:
    """The result for each graph function.

    With `through_externs`, a function that is only known as the graph runs may return any argument
    and, unless it is pure, write to any. Without, it is taken to do neither.
    """
    analysis = _Analysis(functions, through_externs)
    while True:  # functions may be recursive, so grow the sets until they settle
        found = {name: analysis.of(name) for name in analysis.graphs}
        if found == analysis.found:
            return found
        analysis.found = found


class _Analysis:
    def __init__(self, functions: Mapping[str, BaseFunc], through_externs: bool) -> None:
        self.through_externs = through_externs
        self.graphs = {name: f for name, f in functions.items() if isinstance(f, G.Function)}
        self.bindings = {name: find(function.body, G.Binding) for name, function in self.graphs.items()}
        self.found = dict.fromkeys(self.graphs, Mutation())
        self.kernels = IRModule({name: f for name, f in functions.items() if isinstance(f, PrimFunc)})
        self.written_by = functools.cache(lambda name: written_params(self.kernels[name], self.kernels))

    def of(self, name: str) -> Mutation:
        values = {binding.var: binding.value for binding in self.bindings[name]}
        written: list[Place] = []
        shared = {}
        for call in values.values():
            if isinstance(call, G.Call):
                changed, shared[call] = self.effects(call)
                written += changed
        result = self.graphs[name].body, ()
        return Mutation(_origins(written, values, shared), _origins([result], values, shared))

    def effects(self, call: G.Call) -> tuple[list[Place], list[Place]]:
        """What a call may write, and what its result may share memory with."""
        callee, operands = call.op, call.args
        if G.is_call(call, "call_tir"):  # which should write no input, but may through a pointer
            callee, operands = operands[0], getattr(operands[1], "fields", ())
        args: list[Place] = [(arg, ()) for arg in operands]
        if isinstance(callee, G.GlobalVar) and callee.name_hint in self.kernels:
            return [arg for at, arg in enumerate(args) if at in self.written_by(callee.name_hint)], []
        if isinstance(callee, G.GlobalVar) and (inside := self.found.get(callee.name_hint)):
            given = dict(zip(self.graphs[callee.name_hint].params, call.args, strict=False))
            return _outside(inside.written, given), _outside(inside.returned, given)
        if isinstance(callee, G.Op) and callee.name not in ("call_packed", "call_pure_packed"):
            return [], args[:1] if callee.name in VIEWS else []
        if not self.through_externs:
            return [], []
        return [] if call.is_pure else args, args


def _outside(places: Iterable[Place], given: Mapping[G.Var, G.Expr]) -> list[Place]:
    """Those of a callee's places that are in its parameters, as places in the arguments."""
    return [(given[var], path) for var, path in places if isinstance(var, G.Var) and var in given]


def _origins(
    places: Iterable[Place], values: Mapping[G.Var, G.Expr], shared: Mapping[G.Call, list[Place]]
) -> frozenset[Place]:
    """The places, and all that they may take their memory from."""
    waiting, seen = list(places), set()
    while waiting:
        value, path = place = waiting.pop()
        if place in seen:
            continue
        seen.add(place)
        match value:
            case G.Var() if value in values:
                waiting.append((values[value], path))
            case G.Tuple():
                chosen = value.fields[path[0] :][:1] if path else value.fields
                waiting += [(part, path[1:]) for part in chosen]
            case G.TupleGetItem():
                waiting.append((value.tuple_value, (value.index, *path)[:_DEEPEST_FIELD]))
            case G.If():
                waiting += [(value.true_branch, path), (value.false_branch, path)]
            case G.SeqExpr():
                waiting.append((value.body, path))
            case G.Call():
                waiting += shared.get(value, ())
    return frozenset(seen)
