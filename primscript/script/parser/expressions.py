"""Evaluating expressions. Python values act as in Python; anything with an operand builds IR."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import operator
import unicodedata
from collections import ChainMap
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any, TypeVar

import libcst as cst
import numpy as np

from primscript.ir.core import Buffer, BufferRegion, E, ops
from primscript.ir.core.dtype import HANDLE
from primscript.ir.core.errors import COMPLEX_ADVICE, ScriptError, TypeMismatchError
from primscript.ir.core.node import descend, set_field
from primscript.ir.core.operators import Operand
from primscript.ir.core.span import Span
from primscript.ir.core.tracing import call_as_user
from primscript.script.ir_builder.tir.annotations import chosen, is_dtype_variable
from primscript.script.ir_builder.tir.function import open_function
from primscript.script.ir_builder.tir.loops import LoopFrame
from primscript.script.ir_builder.tir.spellings import BUFFER_METHODS, sliced
from primscript.script.parser import arrays, builtins
from primscript.script.parser.comparisons import compare, has_operand
from primscript.script.parser.failures import located
from primscript.script.parser.syntax import Text

Steps = Generator[Any, Any, Any]

BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": operator.mul,
    "Divide": operator.truediv,
    "FloorDivide": operator.floordiv,
    "Modulo": operator.mod,
    "Power": operator.pow,
    "LeftShift": operator.lshift,
    "RightShift": operator.rshift,
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "BitXor": operator.xor,
    "MatrixMultiply": operator.matmul,
}
_UNARY: dict[type, Any] = {cst.Minus: operator.neg, cst.Plus: operator.pos, cst.BitInvert: operator.invert}


def combine(operation: str, left: Any, right: Any) -> Any:
    """Apply a binary operator, by libcst's name for it."""
    if left is None or right is None:  # as in an annotation
        return BINARY[operation](left, right)
    return builtins.elementwise(BINARY[operation], left, right)


def is_runtime(value: object) -> bool:
    """Whether the value is an expression that Python cannot test or count with."""
    return isinstance(value, Operand) and not isinstance(value, E.IntImm)


def _meaning(symbol: Any) -> Any:
    """What a `TypeVar` or a class stands for: a dtype, a size, or else itself."""
    if is_dtype_variable(symbol):
        return chosen(symbol)
    return ops.as_expr(symbol) if isinstance(symbol, TypeVar | Operand) else symbol


def identifier(node: cst.Name) -> str:
    return node.value if node.value.isascii() else unicodedata.normalize("NFKC", node.value)


class Evaluator:
    """Each method takes the node of its name, yields the nodes that it needs, and is sent their values."""

    def __init__(self, names: Mapping[str, Any], span: Span, emitted: Callable[[], int] = lambda: 0) -> None:
        self.names, self.span = names, span
        self.emitted = emitted  # how many statements the open frame has

    def __call__(self, node: cst.CSTNode) -> Any:
        return descend(self._step, node)

    def run(self, steps: Steps) -> Any:
        """Run one of the methods below on its own."""
        return descend(lambda node: steps if node is None else self._step(node), None)

    def _step(self, node: Any) -> Steps:
        try:
            if type(node) is cst.Name:
                value = self.names[identifier(node)]
                return _meaning(value) if isinstance(value, TypeVar | type) else value
            if type(node) is cst.Integer:
                return int(node.value, 0)
            if type(node) in (cst.Float, cst.SimpleString, cst.Ellipsis):
                return ast.literal_eval(getattr(node, "value", "..."))
            return (yield from getattr(self, type(node).__name__, self.unsupported)(node))
        except Exception as error:
            raise located(error, self.span.narrow(Text(node)))  # noqa: B904

    def unsupported(self, node: cst.CSTNode) -> Steps:
        raise ScriptError("this kind of expression has no meaning in a script")

    def Imaginary(self, node: cst.Imaginary) -> Steps:
        raise ScriptError(f"a kernel has no complex numbers; {COMPLEX_ADVICE}")

    def ConcatenatedString(self, node: cst.ConcatenatedString) -> Steps:
        return (yield node.left) + (yield node.right)

    def FormattedString(self, node: cst.FormattedString) -> Steps:
        for part in node.parts:
            if isinstance(part, cst.FormattedStringExpression) and is_runtime((yield part.expression)):
                raise ScriptError(
                    f"`{Text(part.expression)}` is only known when the kernel runs, so it cannot be in a "
                    'string; to show it, write print("text", value)'
                )
        return eval(f"({Text(node)})", {}, self.names)

    def Attribute(self, node: cst.Attribute) -> Steps:
        owner, name = (yield node.value), identifier(node.attr)
        if name in BUFFER_METHODS and isinstance(owner, Buffer):
            return functools.partial(BUFFER_METHODS[name], owner)
        if name == "ty" and isinstance(owner, E.PrimExpr):  # TVM prints a type as `T.handle().ty`
            return owner.dtype
        if name in builtins.ARRAY_ATTRIBUTES and isinstance(self.array(owner, name != "dtype"), BufferRegion):
            return builtins.ARRAY_ATTRIBUTES[name](owner)
        return getattr(owner, name)

    def array(self, value: Any, insists: bool = True) -> Any:
        """A value that is about to be used as an array."""
        return value

    def indexed(self, value: Any, node: cst.CSTNode) -> Any:
        """The value of a node that brackets follow."""
        if isinstance(value, E.PrimExpr) and value.dtype == HANDLE:
            raise TypeMismatchError(
                f"`{Text(node)}` is a pointer, which has no shape; "
                f"index a view of it, such as T.decl_buffer(shape, dtype, data={Text(node)})"
            )
        return self.array(value)

    def part(self, array: Any, key: Any) -> Any:
        return arrays.subscript(array, key)

    def following(self, earlier: list[Any], node: cst.CSTNode) -> Steps:
        """Evaluate a node after the `earlier` values, which must not see what it stores."""
        before = self.emitted()
        value = yield node
        if self.emitted() != before:
            earlier[:] = self.held(earlier, before)
        return value

    def elements(self, elements: Any) -> Steps:
        values: list[Any] = []
        for element in elements:
            value = yield from self.following(values, element.value)
            values += value if isinstance(element, cst.StarredElement) else [value]
        return values

    def Tuple(self, node: cst.Tuple) -> Steps:
        return tuple((yield from self.elements(node.elements)))

    def List(self, node: cst.List) -> Steps:
        return (yield from self.elements(node.elements))

    def Set(self, node: cst.Set) -> Steps:
        return call_as_user(set, (yield from self.elements(node.elements)))

    def Dict(self, node: cst.Dict) -> Steps:
        result = {}
        for element in node.elements:
            if isinstance(element, cst.DictElement):
                key = yield element.key
                result[key] = yield element.value
            else:
                result.update((yield element.value))
        return result

    def key(self, node: cst.Subscript) -> Steps:
        """What stands between the brackets."""
        parts: list[Any] = []
        for element in node.slice:
            item: Any = element.slice
            if isinstance(item, cst.Slice):
                bounds = []
                for bound in (item.lower, item.upper, item.step):
                    bounds.append(None if bound is None else (yield bound))
                parts.append(sliced(*bounds))
            else:
                value = yield from self.following(parts, item.value)
                parts += value if item.star else [value]
        is_tuple = len(node.slice) > 1 or isinstance(element.comma, cst.Comma) or getattr(item, "star", None)
        return tuple(parts) if is_tuple else parts[0]

    def Subscript(self, node: cst.Subscript) -> Steps:
        owner = yield node.value
        key = yield from self.key(node)
        parts = key if type(key) is tuple else (key,)
        if isinstance(owner, list | tuple | np.ndarray) and any(map(is_runtime, parts)):
            owner = open_function().table(owner)
        if isinstance(owner, dict) and has_operand(key):
            return call_as_user(operator.getitem, owner, key)
        if isinstance(self.indexed(owner, node.value), E.PrimExpr):
            raise TypeMismatchError(f"`{Text(node.value)}` is a value, not an array; T.Shuffle picks lanes")
        if not arrays.is_array(owner):
            return owner[key]
        result = self.part(owner, key)
        if isinstance(result, E.BufferLoad):
            set_field(result, "span", self.span.narrow(Text(node)))
        return result

    def arguments(self, node: cst.Call) -> Steps:
        args: list[Any] = []
        options: dict[str, Any] = {}
        for arg in node.args:
            value = yield from self.following(args, arg.value)
            if arg.keyword or arg.star == "**":
                options.update({identifier(arg.keyword): value} if arg.keyword else value)
            else:
                args += value if arg.star else [value]
        return args, options

    def Call(self, node: cst.Call) -> Steps:
        function = yield node.func
        args, options = yield from self.arguments(node)
        return self.call(function, args, options)

    def call(self, function: Any, args: list[Any], options: dict[str, Any]) -> Any:
        return builtins.call(function, args, options)

    def held(self, value: Any, since: int) -> Any:
        """The value as it was before the open frame's statements from `since` on, which a macro added."""
        return value

    def BinaryOperation(self, node: cst.BinaryOperation) -> Steps:
        left = yield node.left
        before = self.emitted()
        right = yield node.right
        return combine(type(node.operator).__name__, self.held(left, before), right)

    def UnaryOperation(self, node: cst.UnaryOperation) -> Steps:
        value = yield node.expression
        if isinstance(node.operator, cst.Not):
            return ops.logical_not(value) if isinstance(value, Operand) else not value
        return builtins.elementwise(_UNARY[type(node.operator)], value)

    def conditionally(self, node: cst.CSTNode, test: Any, holds: bool) -> Steps:
        """Evaluate what runs only if the test holds, or fails. Gives the test to use, and the value."""
        return test, (yield node)

    def BooleanOperation(self, node: cst.BooleanOperation) -> Steps:
        left = yield node.left
        is_and = isinstance(node.operator, cst.And)
        if not is_runtime(left):
            return (yield node.right) if bool(left) == is_and else left
        left, right = yield from self.conditionally(node.right, left, is_and)
        if ops.as_expr(left).dtype.is_bool and ops.as_expr(right).dtype.is_bool:
            return ops.logical_and(left, right) if is_and else ops.logical_or(left, right)
        return ops.if_then_else(left, *((right, left) if is_and else (left, right)))

    def Comparison(self, node: cst.Comparison) -> Steps:
        left = [(yield node.left)]
        result: Any = None
        for link in node.comparisons:
            other = link.comparator
            if isinstance(link.operator, cst.In | cst.NotIn) and isinstance(other, cst.Set):
                other = cst.List(other.elements)  # a set could not hold run-time values
            if is_runtime(result):
                result, right = yield from self.conditionally(other, result, True)
            else:
                right = yield from self.following(left, other)
            test = compare(type(link.operator).__name__, left[0], right)
            result = ops.logical_and(result, test) if is_runtime(result) else test
            if len(node.comparisons) > 1 and not is_runtime(result) and not result:
                break
            left = [right]
        return result

    def IfExp(self, node: cst.IfExp) -> Steps:
        test = yield node.test
        if not is_runtime(test):
            return (yield node.body if test else node.orelse)
        test, first = yield from self.conditionally(node.body, test, True)
        test, second = yield from self.conditionally(node.orelse, test, False)
        return ops.if_then_else(test, first, second)

    def inside(self, names: dict[str, Any], around: Mapping[str, Any] | None = None) -> Evaluator:
        inner = copy.copy(self)
        inner.names = ChainMap(names, self.names if around is None else around)  # type: ignore[arg-type]
        return inner

    def Lambda(self, node: cst.Lambda) -> Steps:
        yield from ()
        # Python itself binds the arguments, so defaults and stars mean what they should.
        binder = eval(f"lambda {Text(node.params)}: locals()", {}, self.names)

        def function(*args: Any, **options: Any) -> Any:
            return self.inside(binder(*args, **options))(node.body)

        function.__signature__ = inspect.signature(binder)  # type: ignore[attr-defined]
        return function

    def iterations(self, clause: cst.CompFor, items: Any) -> Iterator[Evaluator]:
        for item in items:
            inner, rest = self.inside(unpack_names(clause.target, item)), clause.inner_for_in
            if all(inner(condition.test) for condition in clause.ifs):
                yield from inner.iterations(rest, inner(rest.iter)) if rest else [inner]

    def ListComp(self, node: cst.ListComp) -> Steps:
        clause, source = node.for_in, (yield node.for_in.iter)
        if not arrays.is_array(source) and not isinstance(source, LoopFrame):
            return [inner(node.elt) for inner in self.iterations(clause, source)]
        if clause.ifs or clause.inner_for_in:
            raise ScriptError("this runs in the kernel, so it takes one `for` and no `if`; write a loop")
        items = arrays.items(source)

        def element(at: E.PrimExpr) -> Any:
            return self.inside(unpack_names(clause.target, items.at(at)))(node.elt)

        return arrays.Computed(items.shape, element, True)

    GeneratorExp = ListComp

    def DictComp(self, node: cst.DictComp) -> Steps:
        scopes = self.iterations(node.for_in, (yield node.for_in.iter))
        return {inner(node.key): inner(node.value) for inner in scopes}


def unpack(target: cst.BaseExpression, value: Any) -> Iterator[tuple[cst.BaseExpression, Any]]:
    """Each single target of an assignment, with its part of the value."""
    if not isinstance(target, cst.Tuple | cst.List):
        yield target, value
        return
    # `for (i,) in T.grid(4)` is given the index alone.
    if arrays.is_array(value):
        values = builtins.listed(value, len(target.elements))
    else:
        values = [value] if isinstance(value, Operand) else list(value)
    count = len(target.elements)
    star = next((at for at, part in enumerate(target.elements) if isinstance(part, cst.StarredElement)), None)
    if star is not None and len(values) >= count - 1:
        end = len(values) - (count - 1 - star)
        values[star:end] = [values[star:end]]
    if len(values) != count:
        hint = "; for a loop over a shape, write T.grid(*shape)" if isinstance(value, Operand) else ""
        raise ScriptError(f"there are {count} names to assign, but {len(values)} values{hint}")
    for element, part in zip(target.elements, values, strict=True):
        yield from unpack(element.value, part)


def target_name(target: cst.BaseExpression, complaint: str = "only a name can be assigned here") -> str:
    if not isinstance(target, cst.Name):
        raise ScriptError(complaint)
    return identifier(target)


def unpack_names(target: cst.BaseExpression, value: Any) -> dict[str, Any]:
    """What the target of a `for` or an `as` binds."""
    return {target_name(node): part for node, part in unpack(target, value)}
