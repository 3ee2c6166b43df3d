"""The kinds of kernel. Each writes one, with random variations, into a `Draft`."""

import math

import numpy as np

from tests.support.oracle.draft import Draft
from tests.support.oracle.expressions import Expressions
from tests.support.oracle.plain import INTEGERS


def statements(d):
    """Locals, branches and stores of random expressions."""
    d.sizes("n")
    e = Expressions(d)

    def store():
        dtype = e.dtype()
        update = d.pick("=", "=", "=", "+=", "-=")
        d.add(f"{d.output(f'Y_{dtype}', 'n', dtype=dtype)}[i] {update} {e.value(dtype, d.pick(1, 2, 2))}")

    d.loop("i", "n", independent=True)
    for name in "uv"[: d.pick(0, 1, 2)]:
        dtype = e.dtype()
        d.add(f"{name} = {e.value(dtype, 1)}")
        e.locals[name] = dtype
        if d.chance(0.3):
            d.add(f"if {e.condition()}:\n    {name} = {e.value(dtype, 1)}")
    if len(e.locals) == 2 and e.locals["u"] == e.locals["v"]:
        d.add("u, v = v, u + v")
    if d.chance(0.15):
        d.add(f"if {e.condition()}:\n    continue")
    if d.chance(0.5):
        for header in [f"if {e.condition()}:", *d.pick([], ["else:"], [f"elif {e.condition(0)}:", "else:"])]:
            with d.scope(header):
                store()
    else:
        store()


def precision(d):
    """Python floats in a float64 kernel, and the math functions. These alone are rounded."""
    d.sizes("n")
    double = d.chance(0.8)
    d.number, d.tolerance = ("float64", 1e-11) if double else ("float32", 1e-4)
    d.array("X", "n")
    d.output("Y", "n")
    d.helpers += ["RATE = np.float64(0.3)", "def third(x):\n    return x / 3.0"]
    terms = [
        *("i % 50 * 0.1", "1.0 / (n + 2)", "(0.1 if X[i] > 0 else 0.2)", "T.sqrt(2.0)", "float(i % 9) / 7"),
        *("RATE * (i % 7)", "third(i % 5)", "X[i] * 0.1", "math.pi * (i % 3)", "T.sqrt(i % 11)", "step"),
        *("max(0.1, i % 2)", "math.sqrt(i % 6 + 0.1)", "(i % 4 + 0.1) ** 2", "(X[i] > 0) * 0.7"),
        *(f"T.{name}(X[i] * 0.7)" for name in ("exp", "sin", "cos", "tanh", "log", "sqrt")),
        *("T.exp(-0.1 * (i % 30))", "T.log1p(abs(X[i]))", "X[i] / (X[n - 1 - i] + 0.3)"),
    ]
    d.add("step = 0.1")
    if d.chance(0.4):
        d.add(f"if n > 2:\n    step = {d.pick('0.7', 'step / 3', d.scalar('dt', among=(0.1, 1e-3)))}")
    d.rows("i", "n")
    d.add(f"Y[i] = {d.pick(*terms)} {d.pick('+', '-', '*')} {d.pick(*terms)}")


def ranges(d):
    """Bounds at the ends of their dtype, unsigned ones, and spans that do not fit it."""
    dtype = d.pick(*INTEGERS)
    least, most = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    if d.chance(0.3):
        values, stride = (least, least + 1, 0, 5, most // 2, most - 1, most), most // d.pick(2, 3, 7)
    else:
        start = d.pick(least, max(least, -6), max(least, -6), most - 12)
        values, stride = tuple(range(start, start + 13)), d.pick(1, 1, 2, 3, 5)
    d.sizes(n=(8, 19))
    a, b = (f"{d.array(name, 'n', dtype=dtype, among=values)}[i]" for name in ("Start", "Stop"))
    if d.chance(0.25):
        a, b = d.pick((a, d.pick(*values)), (d.pick(*values), b), (a, -1 if values[0] == 0 else b))
    step = d.pick(stride, -stride)
    if d.chance(0.3):
        steps = (stride, stride + 1, -stride if least else stride)
        step = f"{d.array('Step', 'n', dtype=dtype, among=steps)}[i]"
    span = f"range({a}, {b})" if step == 1 else f"range({a}, {b}, {step})"
    d.output("Y", "n", "2", dtype="int64")
    d.add(f"""
        for i in range(n):
            count = 0
            digest = T.int64(0)
            for j in {f"reversed({span})" if d.chance(0.2) else span}:
                count += 1
                digest = digest * {d.pick(1, 31)} + T.int64(j)
            Y[i, 0], Y[i, 1] = count, digest
    """)


def strides(d):
    """Stepped and downward loops over arrays."""
    d.sizes("n")
    d.array("X", "n")
    d.output("Y", "n")
    step = d.pick(2, 3, 4, 7, d.scalar("step", d.pick("int32", "int64", "uint8"), between=(1, 5)))
    spans = [f"range({d.pick(0, 1, 3)}, n, {step})", f"range(n - 1, {d.pick(-1, 0, 2)}, -int({step}))"]
    d.open(f"for i in {d.pick(*spans, f'reversed({d.pick(*spans)})')}:")
    blocked = f"for j in range(i, min(i + int({step}), n)):\n    Y[j] += X[i]"
    d.add(
        d.pick("Y[i] += X[i]", "Y[0] += X[i]", "Y[i // 2] = X[i]", "Y[i] = Y[max(i - 2, 0)] + X[i]", blocked)
    )


_SUMS = (
    "{a} += {x}",
    "{a} -= {x}",
    "{a} = {x} + {a}",
    "{a} = {a} - {x} * {w}",
    "{a} += abs({x} - {w})",
    "{a} = {a} + {x} + {w}",
    "if {x} > 0:\n    {a} += {x}",
    "if {w} != 0:\n    {a} -= {x}",
    "if {x} < {w}:\n    {a} += 1",
    "if {x} >= 1:\n    {a} += {w}\nelse:\n    {a} -= 1",
    "{a} += {x} if {w} > 0 else 0",
    "{a} += {x} == {w}",
)
_EXTREMES = (
    "{a} = max({a}, {x})",
    "{a} = min({x}, {a})",
    "if {x} > {a}:\n    {a} = {x}",
    "if {x} <= {a}:\n    {a} = {x}",
    "if not {x} <= {a}:\n    {a} = {x}",
    "{a} = {a} if {a} > {x} else {x}",
    "{a} = {x} if {x} < {a} else {a}",
    "if {w} > 0 and {x} > {a}:\n    {a} = {x}",
    "if abs({x}) > {a}:\n    {a} = abs({x})",
)
_ORDERED = (  # they look like reductions, but regrouping or reordering changes them
    "{a} = max({a} + {x}, 0)",
    "{a} = min({a} + {x}, 30)",
    "{a} = min(max({a} + {x}, -100), 100)",
    "{a} = {x} - {a}",
    "{a} = abs({a} - {x})",
    "{a} = max({a}, {x}) - 1",
    "if {x} > 0:\n    {a} = {w}",
    "if {a} < 25:\n    {a} += {x}",
    "if {x} > {a}:\n    {a} = {w}",
    "if abs({x}) > abs({a}):\n    {a} = {x}",
    "{a} = {a} + 1 if {x} > -2 else 0",
)
_PRODUCTS = ("{a} *= {x}", "if {x} != 0:\n    {a} *= {x}")
_BITWISE = ("{a} ^= {x}", "{a} |= {x}", "{a} &= {x}", "{a} = {a} * 31 + {x}")


def _fold(d, a, x, w):
    """A step that folds `x` into `a`."""
    forms = d.pick(_SUMS, _SUMS, _EXTREMES, _ORDERED, _SUMS if "float" in d.number else _BITWISE)
    return d.pick(*forms).format(a=a, x=x, w=w)


def reduction(d):
    """Of a vector, or of the rows, the columns or all of a matrix, into a local or the output."""
    layout = d.pick("vector", "vector", "rows", "rows", "columns", "matrix")
    shape, at = (("m",), "j") if layout == "vector" else (("n", "m"), "i, j")
    if layout == "columns":
        shape, at = ("m", "n"), "j, i"
    d.sizes(*shape)
    product, whole = d.chance(0.1), layout in ("vector", "matrix")
    factors = d.pick((1, -1, 1, 2, -1, 1), (0, 2, 4, 4, 4, 4, 4, 4), (1, -1, 3)) if product else ()
    x, w = f"{d.array('X', *shape, among=factors)}[{at}]", f"{d.array('W', 'm')}[j]"
    place = f"{d.output('Y', '1' if whole else 'n')}[{0 if whole else 'i'}]"
    a = d.pick("acc", place)
    step = d.pick(*_PRODUCTS).format(a=a, x=x) if product else _fold(d, a, x, w)
    start = f"T.{d.number}({d.pick(1, -1) if product else d.pick(0, 0, 1, -50, 50)})"
    if a == place and not whole and d.chance(0.4):
        for index, size in d.shuffled([("i", "n"), ("j", "m")]):
            d.loop(index, size)
        d.add(step)
        return
    if not whole:
        d.rows("i", "n")
    if a == "acc" or d.chance(0.7):
        d.add(f"{a} = {d.pick(start, place) if a == 'acc' else start}")
    with d.scope():
        if layout == "matrix":
            d.loop("i", "n")
        d.loop("j", *(("m",) if layout == "vector" else d.span("i", "n", "m")))
        d.guard("j", "m")
        if d.chance(0.05):
            d.add(f"if {x} == 4:\n    break")
        d.add(step)
    if a == "acc" and whole and d.chance(0.5):
        d.returns = d.number
        d.add("return acc")
    elif a == "acc":
        d.add(f"{place} {d.pick('=', '=', '+=')} acc")


def argmax(d):
    """With many ties, and NaN."""
    rows = d.chance(0.6)
    d.sizes(*(("n", "m") if rows else ("m",)), m=(1, float("inf")))
    d.array("X", *(("n", "m") if rows else ("m",)))
    element, row = ("X[i, {}]", "i") if rows else ("X[{}]", "0")
    d.output("Y", "n" if rows else "1")
    d.output("At", "n" if rows else "1", dtype="int64")
    x, test = element.format("j"), d.pick(">", ">=", "<", "<=")
    best, at = d.pick(("best", "at"), ("best", "at"), (f"Y[{row}]", f"At[{row}]"))
    if rows:
        d.rows("i", "n")
    d.add(
        f"{best} = {d.pick(element.format(0), f'T.{d.number}({d.pick(-9, 9, 0)})')}\n{at} = {d.pick(0, -1)}"
    )
    with d.scope():
        d.loop("j", *d.pick(("m",), ("1", "m")))
        d.guard("j", "m")
        updates = d.shuffled([f"{best} = {x}", f"{at} = j"])
        d.add(
            d.pick(
                f"if {x} {test} {best}:\n    {updates[0]}\n    {updates[1]}",
                f"if {x} {test} {best}:\n    {best}, {at} = {x}, j",
                f"{at} = j if {x} {test} {best} else {at}\n{best} = {'max' if '>' in test else 'min'}({best}, {x})",
                f"if {x} {test} {element.format(f'max({at}, 0)')}:\n    {at} = j"
                if at == "at"
                else updates[0],
            )
        )
    if at == "at":
        d.add(f"Y[{row}], At[{row}] = best, at")


def counter(d):
    """Integer locals that start from a Python number, and narrow elements that must be widened."""
    d.sizes("n")
    narrow = d.pick("int8", "uint8", "int16", "uint16", "int32")
    d.array("X", "n", dtype=narrow)
    d.output("Y", "1", dtype="int64")
    steps = ["T.int64(X[i])", "T.int64(X[i]) * T.int64(X[i])", "1_000_000_000"]
    steps += ["X[i] > 0", "int(X[i] % 2 == 0)"] + ["int(X[i]) // 4"] * (narrow != "int32")
    d.add(f"total = {d.pick(0, 0, 2**31 - 5)}")
    with d.scope():
        d.loop("i", "n")
        d.guard("i", "n", 0.3)
        d.add(f"total {d.pick('+=', '+=', '-=')} {d.pick(*steps)}")
    d.add("Y[0] = total")


def _operand(d, name, sizes, indices, **options):
    """An element of a matrix that is stored either way round."""
    order = d.pick((0, 1), (0, 1), (1, 0))
    d.array(name, *(sizes[axis] for axis in order), **options)
    return f"{name}[{indices[order[0]]}, {indices[order[1]]}]"


def _accumulate(d, place, term, loops, spans):
    """Sum `term` over the last of `loops`, in a local or in the output. Only the first may be parallel."""
    (first, first_size), *others, (summed, _) = loops
    update = d.pick("{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0} = {0} + {1}", "{0} = {1} + {0}")
    if d.chance(0.35):
        if d.chance(0.5):
            with d.scope():
                for index, size in loops[:-1]:
                    d.loop(index, size)
                d.add(d.pick(f"{place} = 0", f"{place} *= 2"))
        whole = all(spans[index] == (size,) for index, size in loops[1:])
        order = d.shuffled(loops) if whole else [loops[0], *d.shuffled(loops[1:])]
        if whole and d.chance(0.3):
            indices, sizes = zip(*order, strict=True)
            d.open(f"for {', '.join(indices)} in T.grid({', '.join(sizes)}):")
        else:
            for index, size in order:
                d.loop(index, *spans.get(index, (size,)), independent=index == first and d.depth == 0)
                d.guard(index, size, 0.07)
        d.add(update.format(place, term))
        return
    d.rows(first, first_size)
    for index, _ in others:
        d.loop(index, *spans[index])
    local = d.chance(0.6)
    d.add(f"acc = {d.pick(d.zero(), d.zero(), place)}" if local else f"{place} = {d.pick(0, 0, 1)}")
    with d.scope():
        d.loop(summed, *spans[summed])
        if d.chance(0.1):
            d.add(f"if {summed} == {d.pick(0, 0, 1)}:\n    {'acc' if local else place} = 3")
        d.guard(*loops[-1], probability=0.07)
        d.add(update.format("acc" if local else place, term))
    if local:
        d.add(
            d.pick("{} = acc", "{} = acc", "{} += acc", "{0} = 2 * acc - {0}", "{} = max(acc, 0)").format(
                place
            )
        )


def contraction(d):
    """Matrix products, however they are spelled."""
    form = d.pick("plain", "plain", "plain", "gram", "in place", "batched")
    n, m, p = {"gram": "nnp", "in place": "nmm"}.get(form, "nmp")
    d.sizes(n, m, p, *["b"] * (form == "batched"), **({"b": (1, 3)} if form == "batched" else {}))
    loops, place = [("i", n), ("j", m), ("k", p)], "C[i, j]"
    if form == "batched":
        loops.insert(1, ("h", "b"))
        place, a = f"{d.output('C', 'b', n, m)}[h, i, j]", f"{d.array('A', 'b', n, p)}[h, i, k]"
    elif form == "in place":  # rounding would be the rule with floats
        d.number = d.pick("int32", "int64")
        a = f"{d.output('C', n, m)}[i, k]"
    else:
        d.output("C", n, m)
        a = _operand(d, "A", (n, p), "ik")
    b = a.replace("i", "j") if form == "gram" else _operand(d, "B", (p, m), "kj")
    term = d.pick(
        *[lambda: f"{a} * {b}"] * 4,
        lambda: f"{b} * {a}",
        lambda: f"({a} * {b} if {d.pick(a, b)} > 0 else 0)",
        lambda: f"{d.scalar('alpha', among=(2, -1, 3))} * {a} * {b}",
        lambda: f"{a} * {d.array('D', p)}[k] * {b}",
        lambda: f"({a} - {d.array('Mean', p)}[k]) * ({b} - Mean[k])",
        lambda: d.pick(f"abs({a} - {b})", f"({a} - {b}) * ({a} - {b})", f"min({a}, {b})"),
    )()
    spans = {index: (size,) for index, size in loops[1:]}
    index, size = d.pick(("j", m), ("k", p))
    _accumulate(d, place, term, loops, spans | {index: d.span("i", n, size)})


def matvec(d):
    d.sizes("n", "p")
    term = f"{_operand(d, 'A', 'np', 'ik')} * {d.array('X', 'p')}[k]"
    if d.chance(0.2):
        term = f"abs(X[k] - {d.array('Q', 'n')}[i])"
    _accumulate(d, f"{d.output('Y', 'n')}[i]", term, [("i", "n"), ("k", "p")], {"k": d.span("i", "n", "p")})


def quantised(d):
    """Products of 4-bit, 8-bit and 16-bit operands, summed in 32 bits."""
    matrix, packed = d.chance(0.5), d.chance(0.4)
    loops = [("i", "n"), *[("j", "m")] * matrix, ("k", "p")]
    d.sizes(*(size for _, size in loops))
    d.number = "int32"
    left, right = d.pick(("int8", "int8"), ("int8", "uint8"), ("uint8", "int8"), ("int16", "int16"))
    if d.chance(0.15) and not packed:
        d.number, left, right = "float32", "float16", "float16"
    cast = d.pick(f"T.{d.number}", "int" if left == "int8" and right != "int16" else f"T.{d.number}")
    d.array("X", *["m"] * matrix, "2 * p" if packed else "p", dtype=right)
    x = f"{cast}(X[j, {{}}])" if matrix else f"{cast}(X[{{}}])"
    place = f"{d.output('Y', 'n', *['m'] * matrix)}[{'i, j' if matrix else 'i'}]"
    w = (
        f"{d.array('W', 'n', 'p', dtype='uint8')}[i, k]"
        if packed
        else _operand(d, "W", "np", "ik", dtype=left)
    )
    if not packed:
        term = f"{cast}({w}) * {x.format('k')}"
    elif d.chance(0.5):
        low, high = d.pick(("2 * k", "2 * k + 1"), ("k", "k + p"))
        term = f"(({cast}({w} & 15) - 8) * {x.format(low)} + ({cast}({w} >> 4) - 8) * {x.format(high)})"
    else:
        term = f"((({cast}(W[i, k // 2]) >> (k % 2 * 4)) & 15) - 8) * {x.format('k')}"
        loops[-1] = ("k", "2 * p")
    _accumulate(d, place, term, loops, {index: (size,) for index, size in loops[1:]})


def _neighbour(border, index, offset, size):
    moved = f"{index} {'+' if offset > 0 else '-'} {abs(offset)}"
    if offset == 0:
        return index
    if border == "periodic":
        return f"({moved}) % {size}"
    if border == "clamped":
        return f"min({moved}, {size} - 1)" if offset > 0 else f"max({moved}, 0)"
    if border == "mirrored":
        return f"min(abs({moved}), {size} - 1)"
    return moved


def stencil(d):
    """In one or two dimensions, with each kind of border, and with a time loop."""
    axes = d.pick([("i", "n")], [("i", "n"), ("j", "m")])
    steps = d.chance(0.4)
    shape, here = [size for _, size in axes], ", ".join(index for index, _ in axes)
    d.sizes(*shape)
    border, reach = d.pick("periodic", "clamped", "mirrored", "interior", "guarded", "zero"), d.pick(1, 1, 2)
    d.array("A", *shape, written=steps)
    d.output("B", *shape)

    def element(source):
        offsets = [d.rng.randint(-reach, reach) for _ in axes]
        at = [_neighbour(border, i, offset, size) for (i, size), offset in zip(axes, offsets, strict=True)]
        inside = " and ".join(f"0 <= {i} < {size}" for i, size in zip(at, shape, strict=True))
        load = f"{source}[{', '.join(at)}]"
        return f"({load} if {inside} else 0)" if border == "zero" else load

    def sweep(target, source):
        for index, size in axes:
            bounds = (str(reach), f"{size} - {reach}") if border == "interior" else (size,)
            d.loop(index, *bounds, independent=index == "i" and target != source)
        if border == "guarded":
            d.open(f"if {' and '.join(f'{reach} <= {i} < {size} - {reach}' for i, size in axes)}:")
        a, b, c = (element(source) for _ in range(3))
        sums = [f"{a} + {b} - {c}", f"{a} - 2 * {b}"] * (target != source or "int" in d.number)
        d.add(f"{target}[{here}] = {d.pick(*sums, *sums, f'max({a}, {b}) - 1')}")

    if steps:
        d.open(f"for t in range({d.pick(2, 3, d.scalar('steps', 'int32', between=(0, 3)))}):")
    for target, source in (
        d.pick(["BA", "AB"], ["BA", "AB"], ["AA"]) if steps else d.pick(["BA"], ["BA"], ["BB"])
    ):
        with d.scope():
            sweep(target, source)


def window(d):
    """Reductions over a window of an image, whose pixels may have a few channels."""
    d.sizes("n", "m", n=(0, 9), m=(d.pick(0, 67), math.inf))
    channels, (height, width) = d.pick(0, 0, 0, 2, 3), (d.pick(1, 2, 3, 5), d.pick(2, 3, 5))
    border, last = d.pick("periodic", "clamped", "interior", "interior"), [str(channels)] * bool(channels)
    shape = (f"n + {height}", f"m + {width}") if border == "interior" else ("n", "m")
    dtype = d.pick(d.number, "uint8", "int8")
    d.array("X", *shape, *last, dtype=dtype)
    d.output("Y", "n", "m", *last)
    d.rows("i", "n")
    d.loop("j", *d.span("i", "n", "m"))
    here = ["c"] * bool(channels)
    if channels:
        d.loop("c", str(channels))
    at = [f"{index} + {step}" for index, step in ("ia", "jb")]
    if border != "interior":
        pattern = "({} - 1) % {}" if border == "periodic" else "min(max({} - 1, 0), {} - 1)"
        at = [pattern.format(index, size) for index, size in zip(at, shape, strict=True)]
    d.add(f"s = T.{d.number}(0)\nt = T.{d.number}(0)")
    with d.scope():
        for header in d.shuffled([f"for a in range({height}):", f"for b in range({width}):"]):
            d.open(header)
        d.add(f"v = T.{d.number}(X[{', '.join(at + here)}])")
        d.add(
            d.pick("s += v", "s -= v", "s += v * a", "s += v * b", "s = max(s, v)", "if v > 0:\n    s += v")
        )
        d.add(d.pick("pass", "t += v * v", "t = min(t, v)", "t += s"))
    d.add(f"Y[{', '.join(['i', 'j', *here])}] = s - t")


def flat(d):
    """One loop over the positions of a matrix, which it takes apart with `//` and `%`."""
    rows, columns = d.pick(2, 3, 20), d.pick(3, 16, 19, 32)
    d.sizes("p", p=(0, 37))
    d.array("A", str(rows), "p")
    d.array("B", "p", str(columns))
    d.loop("at", str(rows * columns), independent=True)
    d.add(f"i = at // {columns}\nj = {d.pick(f'at % {columns}', f'at - i * {columns}')}")
    place = d.pick(
        lambda: f"{d.output('C', str(rows * columns))}[at]",
        lambda: f"{d.output('C', str(rows), str(columns))}[i, j]",
    )()
    with d.scope("for k in range(p):"):
        d.add(d.pick("", "if A[i, k] > 0: ", "if B[k, j] != 0: ") + f"{place} += A[i, k] * B[k, j]")


def tabled(d):
    """A costly value that the outer loop does not change, or only seems not to."""
    d.number = d.float
    d.sizes("n", "m", n=(d.pick(0, 8), math.inf), m=(d.pick(0, 8), math.inf))
    d.array("X", "n", "m")
    d.output("Y", "n", "m")
    changes = d.chance(0.2)
    d.array("W", "m", written=changes)
    d.loop("i", "n", independent=not changes)
    d.loop("j", *d.pick(d.span("i", "n", "m"), ("1", "m")))
    d.guard("j", "m")
    d.add(f"u = {d.pick('W[j]', 'W[m - 1 - j]', f'T.{d.float}(j)', 'W[j] + i')}")
    value = d.pick("u / 4", "(u + 1) / 2 - W[j] / 8", "T.floor(u / 2)", f"T.{d.float}(int(j * 0.75))")
    d.add(d.pick("Y[i, j] = X[i, j] + {}", "v = {}\nY[i, j] += v - X[i, j]", "Y[i, 0] += {}").format(value))
    if changes:
        d.add("W[j] += 1")


def convolution(d):
    """A filter over channels, with a stride, a dilation or a border."""
    channels = d.chance(0.4)
    d.sizes("n", "r", *["c", "f"] * channels, r=(1, 9))
    stride, dilation = d.pick((1, 1), (1, 1), (2, 1), (1, 2))
    at, length = f"{stride} * i + {dilation} * k", f"{stride} * n + {dilation} * r"
    if d.chance(0.4):
        at, length = d.pick("(i + k) % n", "min(max(i + k - r // 2, 0), n - 1)", "max(i - k, 0)"), "n"
    if not channels:
        term = f"{d.array('X', length)}[{at}] * {d.array('W', 'r')}[{d.pick('k', 'r - 1 - k')}]"
        _accumulate(d, f"{d.output('Y', 'n')}[i]", term, [("i", "n"), ("k", "r")], {"k": ("r",)})
        return
    place = _operand(d, "Y", "fn", "oi", written=True)
    term = f"{_operand(d, 'X', ('c', length), ('q', at))} * {d.array('W', 'f', 'c', 'r')}[o, q, k]"
    for index, size in d.shuffled([("o", "f"), ("i", "n")]):
        d.loop(index, size)
    d.add(f"{place} = 0")
    for index, size in d.shuffled([("q", "c"), ("k", "r")]):
        d.loop(index, size)
    d.add(f"{place} += {term}")


def bordered(d):
    """A two-dimensional convolution, each of whose window's loops keeps off the border in its own way."""
    d.sizes("n", "m", "f", n=(0, 30), m=(d.pick(0, 20), math.inf), f=(0, 20))
    height, width = d.pick(2, 3, 5), d.pick(1, 3, 4)
    term = f"{d.array('X', 'n', 'm')}[y, x] * {d.array('W', 'f', str(height), str(width))}[o, a, b]"
    for index, size in d.shuffled([("o", "f"), ("i", "n"), ("j", "m")]):
        d.loop(index, size)
    place = f"{d.output('Y', 'f', 'n', 'm')}[o, i, j]"
    total = d.pick("s", place)
    d.add(f"s = T.{d.number}(0)")
    with d.scope():
        for tap, taps, centre, at, size in [("a", height, "i", "y", "n"), ("b", width, "j", "x", "m")]:
            first, way = f"({centre} - {taps // 2})", d.pick("continue", "if", "taps", "places")
            if way == "places":
                d.open(f"for {at} in range(max({first}, 0), min({first} + {taps}, {size})):")
                d.add(f"{tap} = {at} - {first}")
                continue
            d.loop(
                tap,
                *([f"max(0, -{first})", f"min({taps}, {size} - {first})"] if way == "taps" else [str(taps)]),
            )
            d.add(f"{at} = {first} + {tap}")
            if way == "if":
                d.open(f"if 0 <= {at} < {size}:")
            elif way == "continue":
                d.add(f"if {at} < 0 or {at} >= {size}:\n    continue")
        d.add(d.pick(f"{total} += {term}", f"{total} -= {term}", f"{total} = max({total}, {term})"))
    d.add(f"{place} += s")


def spreading(d):
    """A transposed convolution: each input adds a window of terms to the output."""
    d.sizes("n", "c", n=(d.pick(0, 20), math.inf), c=(0, 9))
    stride, dilation = d.pick((1, 1), (1, 1), (2, 1), (3, 1), (1, 2), (2, 4), (2, 3), (1, -1), (2, -2))
    first, taps, start = d.pick(0, 0, -1, 2), d.pick(2, 3, 4, 7), d.pick("0", "0", "1")
    reach = [dilation * first, dilation * (first + taps - 1)]
    is_cut = d.chance(0.35)
    at = f"{stride} * i + {dilation} * k - {min(reach) + is_cut}"
    length = f"{d.pick(1, stride)} * n" if is_cut else f"{stride} * n + {max(reach) - min(reach)}"
    term = f"{d.array('X', 'c', 'n')}[q, i] * {d.array('W', 'c', str(taps))}[q, k - {first}]"
    place = d.pick(
        lambda: f"{d.output('Y', length)}[{at}]", lambda: f"{d.output('Y', 'c', length)}[q, {at}]"
    )()
    for index, *bounds in d.shuffled([("q", "c"), ("i", start, "n"), ("k", str(first), str(first + taps))]):
        d.loop(index, *bounds)
        d.guard(index, {"q": "c", "i": "n"}.get(index), 0.1 * (index != "k"))
    d.add(f"at = {at}\nold = {place if d.chance(0.1) and not is_cut else 0}")
    place = d.pick(place, place.replace(at, "at"))
    tests = [f"0 <= {at} < {length}"] * is_cut + d.pick([], [], ["X[q, i] > 0"], ["k != 1"], ["i > 2"])
    if tests:
        d.open(f"if {' and '.join(tests)}:")
    d.add(
        d.pick(
            *[f"{place} += {term}"] * 3,
            f"{place} = max({place}, {term})",
            f"{place} = {term} - {place}",
            f"{place} += {term} - old",
        )
    )


def scan(d):
    """A value carried along one axis, in a local or through the output."""
    d.sizes("n", "m")
    x = _operand(d, "X", "nm", "ij")
    w, y = f"{d.array('W', 'm', among=(1, -1, 1, 0))}[j]", _operand(d, "Y", "nm", "ij", written=True)
    if d.chance(0.5):
        d.rows("i", "n")
        d.add(f"acc = T.{d.number}(0)")
        d.loop("j", *d.span("i", "n", "m"))
        for line in d.shuffled([d.pick(_fold(d, "acc", x, w), f"acc = acc * {w} + {x}"), f"{y} = acc"]):
            d.add(line)
        return
    lag = d.pick(1, 1, 2, 5)
    before = y.replace("j", f"j - {lag}")
    for index, bounds in d.shuffled([("i", ("n",)), ("j", (str(lag), "m"))]):
        d.loop(index, *bounds, independent=index == "i" and d.depth == 0)
    d.add(
        f"{y} = {d.pick(f'{before} + {x}', f'max({before}, {x})', f'{before} * {w} + {x}', f'{y} - {before}')}"
    )


_RECURRENCES = (
    """
    for i in range(1, n):
        for j in range(1, n - 1):
            A[i, j] = min(A[i - 1, j {sign} 1], A[i, j - 1], A[i - 1, j]) + B[i, j]
    """,
    """
    for i in range(1, n - 1):
        for j in range(1, n - 1):
            A[i, j] = A[i {sign} 1, j - 1] + B[i, j]
            B[i, j] = A[i, j {sign} 1] - B[i - 1, j]
    """,
    """
    for i in range(n):
        for j in range({triangle}):
            A[i, j], A[j, i] = A[j, i], A[i, j] {sign} B[i, j]
    """,
    """
    for i in range(n):
        for j in range({triangle}):
            X[i] {sign}= A[i, j] * X[j]
    """,
    """
    for i in range(n):
        for j in range({triangle}):
            X[i] += A[i, j] * B[0, j]
            X[j] {sign}= A[i, j] * B[0, i]
    """,
    """
    for k in range(n):
        for i in range(n):
            for j in range(n):
                A[i, j] = min(A[i, j], A[i, k] {sign} A[k, j])
    """,
    """
    for k in range(n):
        for i in range(k + 1, n):
            A[i, k] {sign}= A[k, k]
            for j in range(k + 1, n):
                A[i, j] -= A[i, k] * A[k, j]
    """,
    """
    for i in range(n):
        for j in range({triangle}):
            for k in range(j):
                A[i, j] -= A[i, k] * A[j, k]
            A[i, j] {sign}= A[j, j]
    """,
    """
    half = 1
    while half < n:
        for i in range(n):
            for j in range(0, n - 2 * half + 1, 2 * half):
                for k in range(j, j + half):
                    A[i, k], A[i, k + half] = A[i, k] + A[i, k + half], A[i, k] {sign} A[i, k + half] * 3
        half *= 2
    """,
)


def recurrence(d):
    """Wavefronts, solvers, factorisations and butterflies. On integers, which wrap and never round."""
    text = d.pick(*_RECURRENCES)
    d.sizes(*"n" * min(text.count("for "), 3))
    d.number = d.pick("int32", "int64")
    for name, shape in {"A": "nn", "B": "nn", "X": "n"}.items():
        if f"{name}[" in text:
            d.output(name, *shape)
    d.add(text.format(sign=d.pick("+", "-"), triangle=d.pick("i", "i + 1", "i, n", "i + 1, n", "n")))


def scatter(d):
    """Histograms, gathers and compaction."""
    d.sizes("n", m=(1, 37))
    d.array("X", "n")
    d.output("H", "m")
    bins = [
        lambda: f"{d.array('Bin', 'n', dtype=d.pick('int32', 'int64', 'uint8'), between=(0, 'm - 1'))}[i]"
    ]
    bins.append(lambda: f"{d.array('Key', 'n', dtype=d.pick('int32', 'int64'))}[i] % m")
    bins.append(lambda: f"int(min(max({d.array('F', 'n', dtype=d.float)}[i] * 2.5 + 4, 0), m - 1))")
    at = d.pick(*bins)()
    d.add("count = 0")
    with d.scope():
        d.loop("i", "n")
        d.guard("i", "n", 0.3)
        d.add(
            d.pick(
                lambda: f"H[{at}] += 1",
                lambda: f"b = {at}\n" + _fold(d, "H[b]", "X[i]", "X[n - 1 - i]"),
                lambda: f"H[{at}] = X[i]",
                lambda: f"{d.output('Y', 'n')}[i] = H[{at}] + X[i]",
                lambda: f"if X[i] > 0:\n    {d.output('Y', 'n')}[count] = X[i]\n    count += 1",
            )()
        )
    if d.chance(0.5):
        d.returns = "int64"
        d.add("return count")


def segments(d):
    """Loop bounds loaded from an array, as in a sparse matrix or a mixture of experts."""
    wide = d.chance(0.4)
    d.sizes("m", *["p"] * wide, n=(0, 67))
    d.array("Start", "n + 1", dtype=d.pick("int32", "int64", "uint32"), between=(0, "m"), ascending=True)
    d.rows("i", "n")
    if wide:
        d.array("X", "m", "p")
        d.array("W", "n", "p")
        place = d.pick(lambda: f"{d.output('Y', 'm')}[j]", lambda: f"{d.output('Y', 'n', 'p')}[i, k]")()
        for header in d.shuffled(["for j in range(Start[i], Start[i + 1]):", "for k in range(p):"]):
            d.open(header)
        d.add(f"{place} += X[j, k] * W[i, k]")
        return
    d.array("X", "m")
    w = f"X[{d.array('Column', 'm', dtype='int32', between=(0, 'm - 1'))}[j]]"
    a = d.pick("acc", f"{d.output('Y', 'n')}[i]")
    d.add(f"{a} = T.{d.number}(0)")
    with d.scope("for j in range(Start[i], Start[i + 1]):"):
        d.add(d.pick(f"{a} += X[j] * {w}", _fold(d, a, "X[j]", w)))
    d.add(f"Y[i] = {a}")


_WHILE_LOOPS = (
    """
    v = K[i]
    while v > 1 and count < 12:
        v = v // 2 if v % 2 == 0 else 3 * v + 1
        count += 1
    """,
    """
    a, b = K[i], K[n - 1 - i]
    while b != 0:
        a, b = b, a % b
        count += 1
    """,
    """
    x = X[i]
    while abs(x) < 40:
        x = 2 * x + 1
        count += 1
        if count == 6:
            break
    Y[i] = x
    """,
    """
    while i + count < n and X[i + count] < 1:
        count += 1
    """,
    """
    high = T.int64(n)
    while count < high:
        middle = (count + high) // 2
        if X[middle] < X[i]:
            count = middle + 1
        else:
            high = middle
    """,
    """
    x, speed = X[i], Y[i]
    for t in range(K[i] % 7):
        speed -= x
        x += speed
        if x > 2:
            speed = -speed
            count += 1
    Y[i] = x
    """,
)


def iteration(d):
    """Inner loops that end on data."""
    d.sizes("n", "steps", steps=(4, 4))
    d.array("X", "n")
    d.array("K", "n", dtype=d.pick("int32", "int64"), between=(0, 200))
    d.output("Y", "n")
    d.output("Count", "n", dtype="int64")
    d.rows("i", "n")
    d.add("count = 0")
    d.add(d.pick(*_WHILE_LOOPS))
    d.add("Count[i] = count")


def pipeline(d):
    """Stages that tempt fusion: a map, a reduction of each row, and a map that uses both."""
    d.sizes("n", "m")
    d.array("X", "n", "m", written=True)
    d.array("W", "m")
    fused, target = d.chance(0.5), d.pick("X", d.output("Y", "n", "m"))
    mapped = d.pick("X", "M") if not fused else "X"
    total = "total" if fused else "S[i]"
    if not fused:
        d.add(f'S = T.alloc_buffer((n,), "{d.number}")')
    if mapped == "M":
        d.add(f'M = T.alloc_buffer((n, m), "{d.number}")')
        d.add(f"for i, j in T.grid(n, m):\n    M[i, j] = {d.pick('X[i, j] * W[j]', 'max(X[i, j], 0)')}")
    with d.scope():
        (d.rows if fused else d.loop)("i", "n")
        d.add(f"{total} = T.{d.number}(0)")
        with d.scope():
            d.loop("j", *d.span("i", "n", "m"))
            d.add(_fold(d, total, f"{mapped}[i, j]", "W[j]"))
        if not fused:
            d.depth = 0
            d.loop("i", "n")
            total = d.pick(total, total, "S[n - 1 - i]", "S[max(i - 1, 0)]")
        d.loop("j", "m")
        element = f"{mapped}[i, {d.pick('j', 'j', 'j', 'm - 1 - j', '0')}]"
        d.add(f"{target}[i, j] = {element} {d.pick('-', '+')} {total}{d.pick('', ' * W[j]')}")


# Each with its share of the programs, and the share of those with symbolic sizes, which are slow to compile.
FAMILIES = {
    family.__name__: (family, weight, symbolic)
    for family, weight, symbolic in [
        (statements, 22, 0.15),
        (precision, 5, 0.2),
        (ranges, 6, 0.1),
        (strides, 3, 0.5),
        (reduction, 17, 0.3),
        (argmax, 5, 0.3),
        (counter, 2, 0.3),
        (contraction, 7, 0.15),
        (matvec, 3, 0.25),
        (quantised, 3, 0.15),
        (stencil, 5, 0.15),
        (window, 4, 0.15),
        (tabled, 2, 0.15),
        (flat, 2, 0.15),
        (convolution, 3, 0.15),
        (bordered, 2, 0.15),
        (spreading, 3, 0.15),
        (scan, 4, 0.3),
        (recurrence, 3, 0.3),
        (scatter, 3, 0.3),
        (segments, 3, 0.3),
        (iteration, 2, 0.2),
        (pipeline, 3, 0.2),
    ]
}


def generate(seed, family=None):
    draft = Draft(seed)
    (drawn,) = draft.rng.choices(list(FAMILIES), [weight for _, weight, _ in FAMILIES.values()])
    write, _, symbolic = FAMILIES[family or drawn]
    write(draft)
    return draft.finish(family or drawn, symbolic)
