"""Random expressions and conditions that mean the same to NumPy scalars and to the kernel language.

An integer expression has the same dtype in both. A float one is exact, so its dtype does not matter,
and nor does a fused multiply-add: one side of every product is a leaf.
"""

import numpy as np

from tests.support.oracle.plain import INTEGERS

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Expressions:
    """Over the elements at index `i` of arrays of `n`, which are declared as they are needed."""

    def __init__(self, draft):
        self.draft, self.pick, self.chance = draft, draft.pick, draft.chance
        self.integers = [self.pick("int32", "int64"), self.pick(*INTEGERS), self.pick(*INTEGERS)]
        self.floats = [draft.float, self.pick("float32", draft.float)]
        self.locals = {}  # dtypes by name

    def dtype(self):
        return self.pick(*self.integers, *self.floats)

    def load(self, dtype):
        name = self.draft.array(f"{self.pick('A', 'B')}_{dtype}", "n", dtype=dtype)
        return f"{name}[{self.pick(*['i'] * 8, 'n - 1 - i', 'i // 2')}]"

    def leaf(self, dtype):
        names = [name for name, its in self.locals.items() if its == dtype]
        if names and self.chance(0.5):
            return self.pick(*names)
        return self.draft.scalar(f"s_{dtype}", dtype) if self.chance(0.1) else self.load(dtype)

    def literal(self, dtype):
        if "float" in dtype:
            return self.pick("0.0", "0.5", "1", "2.0", "-1.5", "3", "0")
        return str(self.pick(0, 1, 2, 3, 7, 100, np.iinfo(dtype).max, 5 if dtype[0] == "u" else -3))

    def value(self, dtype, depth=2):
        if depth <= 0:
            return self.leaf(dtype)
        own = self._float if "float" in dtype else self._integer
        return self.pick(own, own, own, self._common, self._common, self._call)(dtype, depth - 1)

    def _common(self, dtype, depth):
        a = self.value(dtype, depth)
        return self.pick(
            lambda: f"({a} {self.pick('+', '-')} {self.value(dtype, depth)})",
            lambda: f"({a} * {self.leaf(dtype)})",
            lambda: f"({self.literal(dtype)} {self.pick('+', '-', '*')} {a})",
            lambda: f"{self.pick('min', 'max')}({a}, {self.value(dtype, depth)})",
            lambda: f"({a} if {self.condition(depth)} else {self.value(dtype, depth)})",
            lambda: f"T.{dtype}({self.literal(dtype)} if {self.condition(depth)} else {a})",
            lambda: self.pick(f"(-{a})", f"abs({a})"),
        )()

    def _float(self, dtype, depth):
        if self.chance(0.2):
            return self.pick("float({})", "({} * 0.5)", f"T.{dtype}({{}})").format(self.whole(0, small=True))
        a = self.value(dtype, depth)
        return self.pick(
            lambda: f"({a} {self.pick('+', '-', '*')} {self.leaf(self.pick(*self.floats))})",
            lambda: f"({a} {self.pick('+', '*')} {self.whole(0, small=True)})",
            lambda: f"({a} {self.pick('/', '//', '%')} {self.pick('2', '-2.0', '0.5')})",
            lambda: f"T.{self.pick('floor', 'ceil', 'trunc')}({a})",
            lambda: f"{self.pick('min', 'max')}({a}, {self.literal(dtype)})",
            lambda: f"({a} - {a})" if depth == 0 else f"({a} * 0)",
        )()

    def _integer(self, dtype, depth):
        if self.chance(0.35):
            return f"T.{dtype}({self._convertible(depth)})"
        a = self.value(dtype, depth)
        narrower = [other for other in self.integers if np.can_cast(other, dtype)] or [dtype]
        return self.pick(
            lambda: f"({a} {self.pick('+', '-', '*', '&', '|', '^')} {self.leaf(self.pick(*narrower))})",
            lambda: f"({a} {self.pick('//', '%')} {self.pick(self.leaf, self.literal)(dtype)})",
            lambda: f"({a} {self.pick('<<', '>>')} {self.pick(1, 3, 7, self.leaf(dtype))})",
            lambda: self.pick(f"(~{a})", f"({a} ** 2)", f"divmod({a}, 3)[{self.pick(0, 1)}]"),
        )()

    def _convertible(self, depth):
        """Anything, since it goes into a cast."""
        signed_or_not = [dtype for dtype in self.integers if dtype != "uint64"]
        a, b = self.pick(*signed_or_not), self.pick(*signed_or_not)
        return self.pick(
            lambda: self.value(self.dtype(), depth),
            lambda: self.whole(depth + 1),
            lambda: self.condition(depth),
            lambda: f"{self.pick('min', 'max')}({self.leaf(a)}, {self.leaf(b)})",
        )()

    def whole(self, depth, small=False):
        """What is a Python `int` in the plain run. It stays far inside 32 bits."""
        if depth > 0:
            a = self.whole(depth - 1)
            return self.pick(
                lambda: f"({a} {self.pick('+', '-')} {self.whole(depth - 1)})",
                lambda: f"({a} {self.pick('*', '//', '%')} {self.pick(2, 3, -3, 8)})",
                lambda: f"{self.pick('min', 'max')}({a}, {self.whole(depth - 1)})",
            )()
        if small or self.chance(0.4):
            return self.pick("(i % 4)", "((n - i) % 3)", "(i % 5 - 2)") if small else self.pick("i", "i", "n")
        if self.chance(0.3):
            return f"int(min(max({self.leaf(self.draft.float)}, -9), 9))"
        return f"int({self.leaf(self.pick('int8', 'uint8', 'uint8', 'int16', 'uint16'))})"

    def _call(self, dtype, depth):
        """A call of a new helper or macro."""
        name, test, literal = f"f{len(self.draft.helpers)}", self.pick(*COMPARISONS), self.literal(dtype)
        body = self.pick("a + b", "a - b - b", "T.max(a, b)", f"a * {literal} + b")
        condition = self.pick(f"a {test} b", f"a {test} {literal}", "a in (0, 1)", "(a + 0, b + 0) != (0, 0)")
        forms = {
            f"def {name}(a, b):\n    return {body}": 10,
            f"def {name}(a, b):\n    return T.if_then_else(a {test} b, {body}, a)": 10,
            f"def {name}(a, b):\n    return (a {test} {literal}) * b": 5,
            f"def {name}(a, b):\n    return {body} if {condition} else b": 1,  # may be refused
            f"@T.macro\ndef {name}(a, b):\n    return {body} if {condition} else b": 10,
            f"@T.macro\ndef {name}(a, b):\n    if {condition}:\n        a = {body}\n    return a": 10,
        }
        self.draft.helpers += self.draft.rng.choices(list(forms), list(forms.values()))
        return f"{name}({self.value(dtype, depth)}, {self.leaf(dtype)})"

    def condition(self, depth=1):
        if depth > 0 and self.chance(0.3):
            a, b = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick(
                f"({a} and {b})", f"({a} or {b})", f"(not {a})", f"any([{a}, {b}])", f"({a} != {b})"
            )
        dtype, test = self.dtype(), self.pick(*COMPARISONS)
        return self.pick(
            lambda: f"({self.value(dtype, depth)} {test} {self.pick(self.leaf, self.literal)(dtype)})",
            lambda: f"({self._small_or_integer()} {test} {self._small_or_integer()})",
            lambda: f"({self.leaf(self.pick(*self.integers))} {test} {self.pick(-1, 300, 70000, 2**31)})",
            lambda: f"(0 {self.pick('<', '<=', '!=')} {self.leaf(dtype)} {test} {self.leaf(dtype)})",
            lambda: (
                f"({self.leaf(dtype)} {self.pick('in', 'not in')} {self.pick('(0, 2)', '[1, 3, 4]', '(1,)')})"
            ),
            lambda: self._sequences(test),
            lambda: self.pick(f"bool({self.leaf(dtype)})", f"T.isnan({self.load(self.draft.float)})"),
        )()

    def _small_or_integer(self):
        return self.whole(0, small=True) if self.chance(0.3) else self.leaf(self.pick(*self.integers))

    def _sequences(self, test):
        """Of integers only: Python takes a NaN in a tuple to be equal to itself."""
        a, b = self._small_or_integer(), self._small_or_integer()
        return self.pick(
            lambda: f"(({a}, {b}) {test} ({self.pick(0, 1)}, {self.pick(0, 2)}))",
            lambda: f"([{a}, 1] {test} [{b}, {self._small_or_integer()}])",
            lambda: f"(({a}, {b}) {self.pick('in', 'not in')} ((0, 0), (1, 2), (2, 1)))",
            lambda: f"({self.pick(1, a)} in ({b}, {self._small_or_integer()}))",
        )()
