"""A signature's checks, as the steps that entry.ll follows.

The steps may refuse a call that `Signature.bind` would accept, but never the other way round.
"""

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.shapes import Condition, Equation
from primscript.ir.core import Buffer, E, Node
from primscript.ir.core.dtype import VOID, DType, dlpack_word
from primscript.ir.core.node import children, post_order

_CONTIGUOUS, _ALIGNED, _WRITABLE = 0x1, 0x100, 0x400  # NumPy's flags
_LARGEST = 2**63 - 1
_MOST_REGISTERS = 2048  # they are on the caller's stack


class Op(enum.IntEnum):
    RUN = 0
    ARRAY = 1
    INTEGER = 2
    FLOAT = 3
    CONSTANT = 4
    WITHIN = 5
    EQUAL = 6
    APART = 7
    ADD = 8
    SUBTRACT = 9
    MULTIPLY = 10
    DIVIDE = 11  # refuses negative numbers, so it both floors and truncates
    LEAST = 12
    GREATEST = 13
    REFUSE = 14
    ALLOCATE = 15


_ARITHMETIC: dict[type[Node], Op] = {
    E.Add: Op.ADD,
    E.Sub: Op.SUBTRACT,
    E.Mul: Op.MULTIPLY,
    E.Div: Op.DIVIDE,
    E.FloorDiv: Op.DIVIDE,
    E.Min: Op.LEAST,
    E.Max: Op.GREATEST,
}


class Steps:
    """`words` has six numbers for each step. The first registers are the kernel's slots.

    If it `allocates`, a call gives only the inputs.
    """

    def __init__(self, whole: Signature, conditions: Iterable[Condition], allocates: bool) -> None:
        self.signature = signature = whole.inputs if allocates else whole
        self.words: list[int] = []
        self.slots = {symbol: at for at, symbol in enumerate(whole.symbols)}
        self.registers = len(self.slots) + 1
        self.layouts: dict[int, tuple[int, int, int]] = {}  # an array's extents, strides and last element
        for position, param in enumerate(signature.params):
            if isinstance(param, Buffer):
                self.take_array(position, param)
            else:
                self.take_scalar(position, param)
        self.find_sizes()
        self.check_shapes()
        for value, least, most in conditions:
            self.add(Op.WITHIN, self.evaluate(value, {}), least, most)
        for a, b in signature.same:
            self.add(Op.EQUAL, 0, a, b)
        for a, b in signature.apart:
            width = max(signature.params[at].dtype.scalar.itemsize for at in (a, b))
            self.add(Op.APART, width, a, b, self.layouts[a][2], self.layouts[b][2])
        self.allocate(whole.params[len(signature.params) :])
        self.add(Op.RUN, 0, signature.ret_type != VOID)
        if self.registers > _MOST_REGISTERS:
            self.words, self.registers = [], 1
            self.add(Op.REFUSE)

    def add(self, op: Op, *operands: int) -> None:
        self.words += [op, *operands, *[0] * (5 - len(operands))]

    def compute(self, op: Op, *operands: int) -> int:
        self.add(op, self.registers, *operands)
        self.registers += 1
        return self.registers - 1

    def require_fit(self, register: int, dtype: DType) -> None:
        if dtype != "int64":
            low, high = dtype.int_range
            self.add(Op.WITHIN, register, low, min(high, _LARGEST))

    def allocate(self, results: Sequence[Any]) -> None:
        """These steps come last, since a call cannot be refused once it owns arrays."""
        bases = []
        for buffer in results:
            extents = [self.evaluate(extent, {}) for extent in buffer.shape]
            bases.append(self.registers)
            for extent in extents:
                self.add(Op.WITHIN, self.compute(Op.LEAST, extent, extent), 0, _LARGEST)
            self.registers += len(extents) + 1
        for buffer, base in zip(results, bases, strict=True):
            self.add(Op.ALLOCATE, self.slots[buffer], id(buffer.dtype.numpy().type), buffer.ndim, 0, base)

    def take_scalar(self, position: int, param: E.Var) -> None:
        dtype, default = param.dtype, id(self.signature.defaults.get(param.name))
        if dtype in ("float32", "float64"):
            self.add(Op.FLOAT, position, dtype.bits, default)
        elif (dtype.is_int or dtype.is_bool) and dtype.lanes == 1:
            self.add(Op.INTEGER, position, 0, default)
            self.require_fit(position, dtype)
        else:
            self.add(Op.REFUSE)

    def take_array(self, position: int, buffer: Buffer) -> None:
        lanes, written = buffer.dtype.lanes, position in self.signature.written
        rank, base = len(buffer.shape) + (lanes > 1), self.registers
        self.layouts[position] = base, base + rank, base + 2 * rank
        self.registers += 2 * rank + 1
        flags = _ALIGNED | (_WRITABLE if written else 0) | (0 if buffer.strides else _CONTIGUOUS)
        wanted = flags | dlpack_word(buffer.dtype) << 32
        self.add(Op.ARRAY, position, id(buffer.dtype.numpy().type), rank, wanted, base)
        for axis in range(len(buffer.strides)):
            self.add(Op.WITHIN, base + rank + axis, written, _LARGEST)
        if written:
            self.require_nested(base, base + rank, len(buffer.strides))
        if lanes > 1:
            self.add(Op.WITHIN, base + rank - 1, lanes, lanes)
            self.add(Op.WITHIN, base + 2 * rank - 1, *[buffer.dtype.scalar.itemsize] * 2)

    def require_nested(self, extents: int, strides: int, rank: int) -> None:
        """Each stride must exceed the span of the axes with no greater one, so that no elements meet."""
        if rank < 2:
            return
        zero, one = self.compute(Op.CONSTANT, 0), self.compute(Op.CONSTANT, 1)
        lasts = [self.compute(Op.SUBTRACT, extents + axis, one) for axis in range(rank)]
        spans = [self.compute(Op.MULTIPLY, last, strides + axis) for axis, last in enumerate(lasts)]
        for axis, last in enumerate(lasts):
            room, moves = strides + axis, self.compute(Op.LEAST, last, one)
            above = self.compute(Op.ADD, room, one)
            for other in set(range(rank)) - {axis}:
                margin = self.compute(Op.GREATEST, self.compute(Op.SUBTRACT, above, strides + other), zero)
                is_inner = self.compute(Op.LEAST, margin, moves)
                room = self.compute(Op.SUBTRACT, room, self.compute(Op.MULTIPLY, is_inner, spans[other]))
            self.add(Op.WITHIN, room, 1, _LARGEST)

    def actual(self, equation: Equation) -> int:
        register = self.layouts[equation.position][equation.is_stride] + equation.axis
        if not equation.is_stride:
            return register
        unit = self.compute(Op.CONSTANT, self.signature.params[equation.position].dtype.itemsize)
        elements = self.compute(Op.DIVIDE, register, unit)
        self.add(Op.EQUAL, 0, register, self.compute(Op.MULTIPLY, elements, unit))
        return elements

    def find_sizes(self) -> None:
        for offset in self.signature.offsets:
            self.add(Op.CONSTANT, self.slots[offset], 0)
        for var, equation in self.signature.solutions.items():
            found = self.actual(equation)
            if equation.expr is not var:
                trials = ({var: self.compute(Op.CONSTANT, value)} for value in (0, 1))
                base, following = (self.evaluate(equation.expr, trial) for trial in trials)
                scale = self.compute(Op.SUBTRACT, following, base)
                found = self.compute(Op.DIVIDE, self.compute(Op.SUBTRACT, found, base), scale)
            self.add(Op.LEAST, self.slots[var], found, found)  # a move
            self.require_fit(found, var.dtype)
        if len({*self.signature.offsets, *self.signature.solutions}) < len(self.signature.sizes):
            self.add(Op.REFUSE)

    def check_shapes(self) -> None:
        solutions = self.signature.solutions
        for equation in self.signature.equations:
            expr = equation.expr
            if isinstance(expr, E.Var) and solutions.get(expr) is equation:
                continue
            actual = self.actual(equation)
            if isinstance(expr, E.IntImm) and expr.value <= _LARGEST:
                self.add(Op.WITHIN, actual, expr.value, expr.value)
                continue
            self.add(Op.EQUAL, 0, actual, self.evaluate(expr, {}))
            if not isinstance(expr, E.Var):
                self.require_fit(actual, expr.dtype)
        for param in self.signature.params:
            if isinstance(param, Buffer) and E.int_value(param.elem_offset) != 0:
                self.add(Op.WITHIN, self.evaluate(param.elem_offset, {}), 0, 0)

    def evaluate(self, expr: E.PrimExpr, trial: Mapping[E.Var, int]) -> int:
        places: dict[int, int] = {}
        for item in post_order(expr):
            places[id(item)] = self.apply(item, [places[id(child)] for child in children(item)], trial)
        return places[id(expr)]

    def apply(self, item: Node, parts: list[int], trial: Mapping[E.Var, int]) -> int:
        if isinstance(item, E.PrimExpr) and item.dtype.is_int:
            if isinstance(item, E.Var):
                return trial.get(item, self.slots[item])
            if isinstance(item, E.IntImm) and item.value <= _LARGEST:
                return self.compute(Op.CONSTANT, item.value)
            if isinstance(item, E.Cast):
                return parts[0]
            if type(item) in _ARITHMETIC:
                return self.compute(_ARITHMETIC[type(item)], *parts)
        return self.compute(Op.REFUSE)
