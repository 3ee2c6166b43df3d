"""Writes random kernels of plain statements. `programs` is the way in."""

import math
from typing import NamedTuple

import numpy as np

from primscript.ir.core.dtype import dtype_of

_INT_OPERATORS = ("+", "-", "*", "//", "%", "&", "|", "^", "<<", ">>")
_INT_FUNCTIONS = ("T.min", "T.max", "T.truncdiv", "T.truncmod")
_NEAR_FUNCTIONS = ("exp", "tanh", "sigmoid", "erf", "sin", "cos", "log", "atan", "rsqrt", "log1p", "exp2")
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")


class Array(NamedTuple):
    name: str
    dtype: str
    shape: tuple  # of constants and names of sizes
    row: str = ""  # inside a concurrent loop, the only first index that may be used


class Scope(NamedTuple):
    outputs: tuple  # arrays that may be read and written
    constants: tuple = ()  # arrays that may only be read
    loops: tuple = ()  # (name, extent)
    values: tuple = ()  # (name, dtype)
    mutable: tuple = ()
    jumps: tuple = ("return",)
    depth: int = 0


class StatementWriter:
    def __init__(self, rng, dtypes, stray):
        self.rng, self.stray = rng, stray
        self.dtypes = [*rng.sample(list(dtypes), min(3, len(dtypes))), "int32", "float32"]
        self.sizes = {"n": rng.randint(1, 19), "m": rng.randint(1, 5)}
        self.extents = [rng.choice((1, 3, 4, 7, 8, 16, 17)), rng.choice((2, 4, 5, "m")), rng.choice((6, "n"))]
        self.inputs = [self.array(f"X{at}", dtype) for at, dtype in enumerate(self.dtypes)]
        self.lines, self.names = [], 0

    def array(self, name, dtype):
        return Array(name, dtype, tuple(self.rng.choices(self.extents, k=self.rng.randint(1, 2))))

    def write(self):
        rng = self.rng
        outputs = [self.array(f"Y{at}", rng.choice(self.dtypes)) for at in range(3)]
        arrays = [*self.inputs, *outputs, Array("Near", "float32", (self.extents[0],))]
        used = [size for size in self.sizes if any(size in array.shape for array in arrays)]
        self.extents = [extent for extent in self.extents if extent in used or isinstance(extent, int)]
        size_type = rng.choice(("int32", "int64"))
        self.lines += [
            "@T.prim_func",
            f"def main({', '.join(f'{a.name.lower()}: T.handle' for a in arrays)}, s: T.int32):",
        ]
        self.lines += [f"    {size} = T.{size_type}()" for size in used]
        self.lines += [
            f'    {a.name} = T.match_buffer({a.name.lower()}, {_shape(a)}, "{a.dtype}")' for a in arrays
        ]
        self.near()
        self.body(Scope(tuple(outputs), values=(("s", "int32"),)), rng.randint(2, 4))
        given = {array.name: self.data(array) for array in arrays}
        return "\n".join(self.lines) + "\n", given | {"s": rng.randint(-3, 9)}

    def data(self, array):
        shape = [self.sizes.get(extent, extent) for extent in array.shape]
        values = [self.number(array.dtype) for _ in range(math.prod(shape))]
        return np.array(values, dtype_of(array.dtype).numpy()).reshape(shape)

    def number(self, dtype):
        kind, rare = dtype_of(dtype), self.rng.random() < 0.12
        if kind.is_float:
            return (
                self.rng.choice((math.nan, math.inf, -math.inf, 1024.0))
                if rare
                else self.rng.randint(-15, 15) / 4
            )
        low, high = kind.int_range
        return (
            self.rng.choice((low, high, high - 1, high // 3))
            if rare
            else self.rng.randint(max(low, -9), min(high, 9))
        )

    def fresh(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    # Expressions

    def index(self, at, extent, depth):
        rng = self.rng
        fitting = [name for name, own in at.loops if own == extent]
        if self.stray and rng.random() < 0.04:
            return (
                f"{self.affine(at)} - {rng.randint(0, 2)}"
                if rng.random() < 0.7
                else self.value(at, "int32", 0)
            )
        if fitting and rng.random() < 0.7:
            name = rng.choice(fitting)
            return rng.choice(
                (name, name, name, f"{extent} - 1 - {name}", f"{name} // 2", f"T.max({name} - 1, 0)")
            )
        loose = self.value(at, "int32", depth - 1) if depth > 0 and rng.random() < 0.3 else self.affine(at)
        return rng.choice((f"({loose}) % {extent}", f"T.min(T.max({loose}, 0), {extent} - 1)", "0"))

    def affine(self, at):
        names = [name for name, _ in at.loops] or ["s"]
        terms = [f"{name} * {self.rng.randint(1, 4)}" for name in self.rng.sample(names, min(len(names), 2))]
        return " + ".join([*terms, str(self.rng.randint(-2, 3))])

    def element(self, at, array, depth=0):
        indices = [self.index(at, extent, depth) for extent in array.shape]
        return f"{array.name}[{', '.join([array.row or indices[0], *indices[1:]])}]"

    def leaf(self, at, dtype, depth):
        rng = self.rng
        arrays = [array for array in (*self.inputs, *at.constants, *at.outputs) if array.dtype == dtype]
        names = [name for name, own in at.values if own == dtype]
        match rng.randrange(8):
            case 0:
                value = self.number(dtype)
                return f'T.{dtype}("{value}")' if isinstance(value, float) else f"T.{dtype}({value})"
            case 1 | 2 if names:
                return rng.choice(names)
            case 3 if at.loops:
                return f"T.{dtype}({rng.choice(at.loops)[0]})"
        return self.element(at, rng.choice(arrays), depth)

    def value(self, at, dtype, depth):
        rng, kind = self.rng, dtype_of(dtype)
        if depth <= 0 or rng.random() < 0.15:
            return self.leaf(at, dtype, depth)
        if rng.random() < 0.2:
            return f'T.Cast("{dtype}", {self.value(at, rng.choice(self.dtypes), depth - 1)})'
        if kind.is_bool:
            return self.condition(at, depth)
        a, b = self.value(at, dtype, depth - 1), self.value(at, dtype, depth - 1)
        if rng.random() < 0.15:
            form = rng.choice(
                ("T.Select({0}, {1}, {2})", "T.if_then_else({0}, {1}, {2})", "({1} if {0} else {2})")
            )
            return form.format(self.condition(at, depth - 1), a, b)
        if kind.is_float:
            source = next(array for array in self.inputs if array.dtype == dtype)
            x, y = self.element(at, source), self.element(at, source)
            forms = [f"({a} + {b})", f"({a} - {b})", f"({x} * {y} + {a})", f"({a} / {x})", f"(-{a})"]
            forms += [
                f"T.min({a}, {b})",
                f"T.max({a}, {b})",
                f"T.{rng.choice(('floor', 'ceil', 'round', 'trunc'))}({a})",
            ]
            return rng.choice([*forms, f"T.abs({a})", f"T.sqrt({a})", f"({x} // {y})", f"({x} % {y})"])
        b = f"T.{dtype}({rng.randint(1, 8)})" if rng.random() < 0.3 else b
        forms = [f"({a} {symbol} {b})" for symbol in _INT_OPERATORS] + [
            f"{f}({a}, {b})" for f in _INT_FUNCTIONS
        ]
        return rng.choice([*forms, f"(~{a})", f"T.abs({a})", f"T.{rng.choice(('popcount', 'clz'))}({a})"])

    def condition(self, at, depth):
        rng = self.rng
        match rng.randrange(7):
            case 0 if depth > 0:
                word = rng.choice(("and", "or", "and not"))
                return f"({self.condition(at, depth - 1)} {word} {self.condition(at, depth - 1)})"
            case 1 | 2:
                return f"({self.affine(at)} {rng.choice(_COMPARISONS)} {rng.choice([*self.extents, 's'])})"
            case 3:
                return f"(({self.affine(at)}) % {rng.randint(2, 4)} == 0)"
        dtype = rng.choice(self.dtypes)
        return f"({self.value(at, dtype, depth - 1)} {rng.choice(_COMPARISONS)} {self.leaf(at, dtype, 0)})"

    # Statements

    def emit(self, at, line):
        self.lines.append("    " * (at.depth + 1) + line)

    def near(self):
        extent, kind = self.extents[0], self.rng.choice(("range", "T.vectorized"))
        x = self.element(Scope((), loops=(("i", extent),)), self.inputs[-1])
        self.lines += [
            f"    for i in {kind}({extent}):",
            f"        Near[i] = T.{self.rng.choice(_NEAR_FUNCTIONS)}({x})",
        ]

    def body(self, at, count):
        simple = (self.store, self.store, self.local, self.assign)
        compound = (
            self.loop,
            self.loop,
            self.concurrent,
            self.concurrent,
            self.branch,
            self.repeat,
            self.scratch,
        )
        for _ in range(count):
            nests = self.rng.random() < 0.85 - 0.25 * at.depth
            at = self.rng.choice(compound if nests else simple)(at) or at
        self.store(at)

    def nested(self, at, header, **changes):
        self.emit(at, header)
        self.body(at._replace(depth=at.depth + 1, **changes), self.rng.randint(0, 2))

    def store(self, at):
        target = self.rng.choice(at.outputs)
        symbol = "+=" if target.dtype != "bool" and self.rng.random() < 0.3 else "="
        self.emit(
            at,
            f"{self.element(at, target, 1)} {symbol} {self.value(at, target.dtype, self.rng.randint(1, 3))}",
        )

    def local(self, at):
        name, dtype = self.fresh("v"), self.rng.choice(self.dtypes)
        self.emit(at, f"{name}: T.{dtype} = {self.value(at, dtype, 2)}")
        return at._replace(values=(*at.values, (name, dtype)), mutable=(*at.mutable, (name, dtype)))

    def assign(self, at):
        if not at.mutable:
            return self.local(at)
        name, dtype = self.rng.choice(at.mutable)
        return self.emit(at, f"{name} = {self.value(at, dtype, 2)}")

    def loop(self, at):
        rng, name, extent = self.rng, self.fresh("i"), self.rng.choice(self.extents)
        forms = [f"range({extent})"] * 3 + [
            f"range({extent} - 1, -1, -{rng.randint(1, 2)})",
            f"range(1, {extent}, 3)",
        ]
        forms += [f"range({self.index(at, extent, 1)}, {extent})", f"range({self.index(at, extent, 1)})"]
        header = rng.choice(forms + [f"T.unroll({extent})"] * (extent in (1, 2, 3, 4)))
        self.nested(
            at,
            f"for {name} in {header}:",
            loops=(*at.loops, (name, extent)),
            jumps=(*at.jumps, "break", "continue"),
        )

    def concurrent(self, at):
        """Each iteration keeps to its own row of the outputs."""
        free = [array for array in at.outputs if not array.row]
        if not free:
            return self.loop(at)
        name, extent = self.fresh("i"), self.rng.choice(free).shape[0]
        owned = tuple(array._replace(row=name) for array in free if array.shape[0] == extent)
        others = tuple(array for array in at.outputs if array.row or array.shape[0] != extent)
        header = f"for {name} in T.{self.rng.choice(('parallel', 'vectorized', 'vectorized'))}({extent}):"
        inside = {"outputs": owned, "constants": at.constants + others, "mutable": (), "jumps": ("continue",)}
        return self.nested(at, header, loops=(*at.loops, (name, extent)), **inside)

    def branch(self, at):
        self.nested(at, f"if {self.condition(at, 2)}:")
        if self.rng.random() < 0.3:
            self.emit(at, f"    {self.rng.choice(at.jumps)}")
        if self.rng.random() < 0.3:
            self.nested(at, f"elif {self.condition(at, 1)}:")
        if self.rng.random() < 0.4:
            self.nested(at, "else:")

    def repeat(self, at):
        name = self.fresh("w")
        self.emit(at, f"{name} = 0")
        self.emit(at, f"while {name} < 3 and {self.condition(at, 1)}:")
        self.nested(
            at,
            f"    {name} += 1",
            values=(*at.values, (name, "int32")),
            jumps=(*at.jumps, "break", "continue"),
        )

    def scratch(self, at):
        """An intermediate buffer, filled at once."""
        name, index, dtype = self.fresh("B"), self.fresh("i"), self.rng.choice(self.dtypes)
        array = Array(name, dtype, (self.rng.choice(self.extents),))
        self.emit(at, f'{name} = T.alloc_buffer({_shape(array)}, "{dtype}")')
        self.emit(at, f"for {index} in {self.rng.choice(('range', 'T.vectorized'))}({array.shape[0]}):")
        inside = at._replace(loops=(*at.loops, (index, array.shape[0])))
        self.emit(at, f"    {name}[{index}] = {self.value(inside, dtype, 2)}")
        return at._replace(outputs=(*at.outputs, array))


class LaneWriter(StatementWriter):
    """One vectorized loop around control flow that depends on the lane."""

    def __init__(self, rng, dtypes, stray):
        super().__init__(rng, dtypes, stray)
        self.sizes["n"] = rng.choice((1, 5, 19, 32, 45))
        self.rows = rng.choice((self.extents[0], self.extents[2]))

    def array(self, name, dtype):
        array = super().array(name, dtype)
        return array._replace(shape=(self.rows, *array.shape[1:])) if name[0] == "Y" else array

    def body(self, at, count):
        if at.depth:
            return super().body(at, count)
        self.emit(at, f"for i in T.vectorized({self.rows}):")
        rows = tuple(array._replace(row="i") for array in at.outputs)
        inside = at._replace(outputs=rows, loops=(("i", self.rows),), jumps=("continue",), depth=1)
        inside = self.local(self.local(inside))
        for _ in range(count):
            inside = self.rng.choice((self.loop, self.repeat, self.branch, self.scratch))(inside) or inside
        for (name, _), row in zip(inside.mutable, rows, strict=False):
            self.emit(inside, f'{self.element(inside, row)} = T.Cast("{row.dtype}", {name})')
        return None

    def concurrent(self, at):
        return self.branch(self.assign(at) or at)

    def element(self, at, array, depth=0):
        """An output's column is fixed, since lanes that update scattered elements stay scalar."""
        if array.row:
            return f"{array.name}[{', '.join([array.row, *'0' * len(array.shape[1:])])}]"
        return super().element(at, array, depth)

    def emit(self, at, line):
        super().emit(at, line.replace("T.vectorized", "range") if at.depth else line)


def _shape(array):
    return f"({', '.join(map(str, array.shape))},)"
