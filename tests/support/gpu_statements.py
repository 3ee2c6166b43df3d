"""Writes random kernels whose threads pass values through memory, under branches and in loops.

No barrier is needed for them to be right: the interpreter runs a block's threads in step, and each
statement writes only elements that no other thread touches during it.
"""

import random

import numpy as np

from tests.support.programs import Case

_WIDTH = 8
_BUFFERS = ("P", "Q", "R")


class _Writer:
    def __init__(self, rng):
        self.rng, self.lines, self.serial = rng, [], 0
        self.rows = rng.choice((1, 1, 2))
        self.row_thread = rng.choice(("threadIdx.y", "threadIdx.y", "vthread.x"))

    def write(self):
        rng, shape = self.rng, f"({self.rows}, {_WIDTH})"
        tensor = f'T.Buffer((2, {self.rows}, {_WIDTH}), "int32")'
        self.lines += ["@T.prim_func", f"def main(A: {tensor}, B: {tensor}, n: T.int32):"]
        self.line(1, 'for b in T.thread_binding(2, "blockIdx.x"):')
        for name in _BUFFERS:
            scope = rng.choice(("shared", "shared", "shared.dyn", "global", "warp"))
            self.line(2, f'{name} = T.alloc_buffer({shape}, "int32", scope="{scope}")')
        self.threads(2, _WIDTH)
        for number, name in enumerate(_BUFFERS):
            self.line(4, f"{name}[y, t] = A[b, y, t] + {number}")
        for _ in range(rng.randint(1, 2)):
            self.phase(2, ["b", "n"])
        self.threads(2, _WIDTH)
        self.line(4, f"B[b, y, t] += P[y, t] + 3 * Q[y, {_WIDTH - 1} - t] + 5 * R[0, t]")
        return "\n".join(self.lines) + "\n"

    def line(self, depth, text):
        self.lines.append("    " * depth + text)

    def fresh(self, prefix):
        self.serial += 1
        return f"{prefix}{self.serial}"

    def threads(self, depth, extent):
        self.line(depth, f'for y in T.thread_binding({self.rows}, "{self.row_thread}"):')
        self.line(depth + 1, f'for t in T.thread_binding({extent}, "threadIdx.x"):')

    def phase(self, depth, common):
        """Code of the block as a whole. `common` names the values that all its threads agree on."""
        rng, kind = self.rng, self.rng.random()
        if kind < 0.2 and depth < 4:
            self.line(depth, f"for {(k := self.fresh('k'))} in range({rng.choice(('2', 'n', 'b + 1'))}):")
            for _ in range(2):
                self.phase(depth + 1, [*common, k])
        elif kind < 0.3 and depth < 4:
            self.line(depth, f"if ({self.common_value(common)}) % 2 == 0:")
            self.phase(depth + 1, common)
        elif kind < 0.4:
            self.line(
                depth, f"{rng.choice(_BUFFERS)}[0, {rng.randrange(_WIDTH)}] += {self.common_value(common)}"
            )
        else:
            self.threads(depth, rng.choice((_WIDTH, _WIDTH, 5, 1, "T.min(n + 2, 8)")))
            self.line(depth + 2, f"{(own := self.fresh('x'))} = t + y")
            self.block(depth + 2, common, own, False)
            self.line(depth + 2, f"B[b, y, t] += {own}")

    def common_value(self, common):
        element = f"{self.rng.choice(_BUFFERS)}[0, {self.rng.randrange(_WIDTH)}]"
        return self.rng.choice((*common, "A[b, 0, 1]", *[element] * 2))

    def place(self, common):
        """An index that differs for each thread."""
        shift = self.rng.choice((*common, "1", "3"))
        column = self.rng.choice(("t", "t", f"{_WIDTH - 1} - t", f"(t + {shift}) % {_WIDTH}", "t ^ 1"))
        return f"{self.row(f'{self.rows - 1} - y')}, {column}"

    def row(self, other):
        return self.rng.choice(("y", other))

    def value(self, common, own, sources=_BUFFERS):
        name = self.rng.choice(sources)
        loads = (
            f"{name}[{self.place(common)}]",
            f"{name}[y, t // 2]",
            f"{name}[{self.row(0)}, {own} % {_WIDTH}]",
        )
        return f"{self.rng.choice((loads[0], *loads))} + {self.rng.choice((*common, own, 't'))}"

    def block(self, depth, common, own, in_loop):
        for _ in range(self.rng.randint(1, 3)):
            self.statement(depth, common, own, in_loop)

    def statement(self, depth, common, own, in_loop):
        rng, kind = self.rng, self.rng.random() * (1 if depth < 7 else 0.6)
        target, *others = rng.sample(_BUFFERS, len(_BUFFERS))
        if kind < 0.35:
            store = f"{target}[{self.place(common)}] {rng.choice(('=', '+='))}"
            self.line(depth, f"{store} {self.value(common, own, others)}")
        elif kind < 0.5:
            self.line(depth, f"{own} = {self.value(common, own)}")
        elif kind < 0.55:
            self.line(
                depth, f"T.atomic_add({target}[{self.row(0)}, t // 3], {self.value(common, own, others)})"
            )
        elif kind < 0.6:
            self.line(depth, f"if ({self.common_value(common) if in_loop else own}) % 3 == 0:")
            self.line(depth + 1, rng.choice(("break", "continue")) if in_loop else "continue")
        elif kind < 0.82:
            tests = (
                "t < 3",
                "t == 0",
                "y == 0",
                f"({self.value(common, own)}) % 2 == 0",
                f"{self.common_value(common)} > 0",
            )
            second = rng.choice((f"elif {rng.choice(tests)}:", "else:"))
            for opening in (f"if {rng.choice(tests)}:", second)[: rng.randint(1, 2)]:
                self.line(depth, opening)
                self.block(depth + 1, common, own, in_loop)
        else:
            kind, extent = rng.choice((("range", "2"), ("range", "n"), ("T.unroll", "2"), ("range", "b + 1")))
            self.line(depth, f"for {(k := self.fresh('k'))} in {kind}({extent}):")
            self.block(depth + 1, [*common, k], own, True)


def random_thread_program(seed):
    writer = _Writer(random.Random(seed))
    a, b = np.random.default_rng(seed).integers(-9, 10, (2, 2, writer.rows, _WIDTH), "int32")
    return Case(writer.write(), {"A": a, "B": b, "n": seed % 4})
