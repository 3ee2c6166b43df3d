"""Small changes to a kernel, of the kinds that users make, none of which should cost much speed.

Each changes a `Draft`, or leaves it as it is if it does not apply. New conditions and bounds let all the
work be done, so that the times can be compared.
"""

import ast
import functools

import numpy as np

from benchmarks.draft import (
    accesses,
    assigned,
    expression,
    indices,
    loops,
    names,
    statement,
    substitute,
    text,
    walk,
    written,
)
from benchmarks.inputs import FILLS

SEGMENTS = 4
BFLOAT16_TOLERANCE = 0.02  # a product may be rounded to 8 bits, or not


def _filled_with(value):
    return lambda random, shape, sizes: value


def _counted_loops(draft):
    return [loop for loop in draft.outer_loops() if draft.extent(loop)]


def _start(loop):
    return text(loop.iter.args[0]) if len(loop.iter.args) > 1 else "0"


def _sums(draft):
    """Each `+=` or `-=` of a main nest whose target stays the same through a loop around it."""
    found = [
        update
        for loop in walk(ast.For, *draft.outer_loops())
        for update in walk(ast.AugAssign, loop)
        if isinstance(update.op, ast.Add | ast.Sub)
        and loop.target.id not in names(update.target)
        and not names(update.target) & assigned(*walk(ast.Assign, loop))
    ]
    return list(dict.fromkeys(found))


def _factors(term):
    if isinstance(term, ast.BinOp) and isinstance(term.op, ast.Mult):
        return [*_factors(term.left), term.right]
    return [term]


def segments(draft):
    """`range(n)` becomes `range(offsets[segment], offsets[segment + 1])`, in a loop over segments."""
    for number, loop in enumerate(_counted_loops(draft)):
        if not _start(loop).isdigit():
            continue
        name, offsets = f"offsets{number}", np.linspace(int(_start(loop)), draft.extent(loop), SEGMENTS + 1)
        draft.add_input(name, f"T.Buffer(({SEGMENTS + 1},), 'int32')", _filled_with(offsets))
        outer, body = statement(f"for segment in range({SEGMENTS}): pass"), draft.body_with(loop)
        loop.iter = expression(f"range({name}[segment], {name}[segment + 1])")
        outer.body, body[body.index(loop)] = [loop], outer


def lengths(draft):
    """Inside the loop over `i`, `range(n)` becomes `range(lengths[i])`."""
    for outer in _counted_loops(draft):
        for loop in filter(draft.extent, loops(outer.body)):
            name = f"lengths{draft.extent(outer)}_{draft.extent(loop)}"
            if name not in draft.parameters:
                annotation = f"T.Buffer(({text(outer.iter.args[-1])},), 'int32')"
                draft.add_input(name, annotation, _filled_with(draft.extent(loop)))
            loop.iter.args[-1] = expression(f"{name}[{outer.target.id}]")


def _conditions(draft):
    """Each outer loop, with an element of a new array that is all true."""
    for number, loop in enumerate(_counted_loops(draft)):
        draft.add_input(
            f"keep{number}", f"T.Buffer(({text(loop.iter.args[-1])},), 'bool')", _filled_with(True)
        )
        yield loop, f"keep{number}[{loop.target.id}]"


def guard(draft):
    """The outer loop's body goes under `if keep[i]`."""
    for loop, keep in _conditions(draft):
        loop.body = [ast.If(expression(keep), loop.body, [])]


def skip(draft):
    """The outer loop's body starts with `if not keep[i]: continue`."""
    for loop, keep in _conditions(draft):
        loop.body.insert(0, ast.If(expression(f"not {keep}"), [ast.Continue()], []))


def _output_elements(draft):
    return {text(access.slice) for access in accesses(draft.output, draft.kernel)}


def _first_line(draft, buffer):
    return min(access.lineno for access in accesses(buffer, draft.kernel))


def _twin_of_output(draft):
    """An input like the output, which is read first, and only at the element that is being computed."""
    for name in draft.inputs:
        elements = {text(access.slice) for access in accesses(name, draft.kernel)}
        alike = text(draft.parameters[name]) == text(draft.parameters[draft.output])
        if not (alike and len(elements) == 1 and elements == _output_elements(draft)):
            continue
        if _first_line(draft, name) <= _first_line(draft, draft.output):
            return name
    return ""


def _start_from(draft, twin):
    """The output starts with values that suit the input it stands for."""
    draft.in_place = True
    if fill := FILLS.get(draft.case.kernel, {}).get(twin):
        draft.fills[draft.output] = fill


def aliased(draft):
    """The call passes one array as an input and as the output."""
    if twin := _twin_of_output(draft):
        draft.alias = twin
        _start_from(draft, twin)


def in_place(draft):
    """The kernel reads from its output, and has one parameter fewer."""
    if twin := _twin_of_output(draft):
        del draft.kernel.args.args[draft.inputs.index(twin)]
        substitute(draft.kernel, twin, draft.output)
        _start_from(draft, twin)


def residual(draft):
    """`Y[i] = value` becomes `Y[i] = before[i] + value`, and the call passes one array as both."""
    stores = [store for store in walk(ast.Assign, draft.kernel) if draft.output in written(store)]
    if len(stores) == len(_output_elements(draft)) == 1 and draft.dtype(draft.output).startswith("float"):
        (store,) = stores
        draft.add_input("before", text(draft.parameters[draft.output]))
        store.value = ast.BinOp(expression(f"before[{text(store.targets[0].slice)}]"), ast.Add(), store.value)
        draft.alias, draft.in_place = "before", True


def tiny(draft):
    """One size is 1, 2 or 3, and symbolic. The original has the same size, fixed."""
    shapes = [extent for name in draft.parameters for extent in draft.shape(name)]
    in_arithmetic = names(*(extent for extent in shapes if not isinstance(extent, ast.Name)))
    # Python evaluates a power of a size, which a symbolic one would not survive.
    powers = names(*(node.left for node in walk(ast.BinOp, draft.kernel) if isinstance(node.op, ast.Pow)))
    places = [at for at, size in enumerate(draft.sizes) if size not in in_arithmetic | powers]
    if places and len(draft.sizes) > 1:
        at, case = draft.random.choice(places), draft.case
        sizes = (*case.sizes[:at], draft.random.randint(1, 3), *case.sizes[at + 1 :])
        draft.case = case._replace(sizes=sizes, symbolic=(at,))
        draft.original = case._replace(sizes=sizes, symbolic=())


def _is_offset(index, sizes):
    """Whether it is like `i + 1` or `2 * y + dy`."""
    plain = not walk(ast.Call | ast.Subscript | ast.Mod | ast.FloorDiv, index) and not names(index) & set(
        sizes
    )
    return plain and isinstance(index, ast.BinOp) and isinstance(index.op, ast.Add | ast.Sub)


def _border(draft, pattern):
    """Move each stencil back by one, so that it crosses the border, and wrap its indices in `pattern`."""
    for loop in draft.outer_loops():
        for buffer in sorted({text(access.value) for access in walk(ast.Subscript, loop)} - written(loop)):
            reads = accesses(buffer, loop)
            axes = zip(*map(indices, reads), strict=True)
            moved = [any(_is_offset(index, draft.sizes) for index in axis) for axis in axes]
            for read in reads:
                parts = [
                    pattern.format(index=f"{text(index)} - 1", size=f"{buffer}.shape[{axis}]")
                    if moved[axis]
                    else text(index)
                    for axis, index in enumerate(indices(read))
                ]
                read.slice = expression(", ".join(parts))


def clamped(draft):
    """`X[i + d]` becomes `X[min(max(i + d - 1, 0), n - 1)]`."""
    _border(draft, "min(max({index}, 0), {size} - 1)")


def periodic(draft):
    """`X[i + d]` becomes `X[(i + d - 1) % n]`."""
    _border(draft, "({index}) % {size}")


def parallel(draft):
    """The outer `range` becomes `T.parallel`."""
    for loop in filter(draft.is_independent, draft.outer_loops()):
        loop.iter.func = expression("T.parallel")


def bfloat16(draft):
    """The float32 inputs that are multiplied in a sum become bfloat16, with no casts."""
    for update in _sums(draft):
        operands = [
            text(factor.value) for factor in _factors(update.value) if isinstance(factor, ast.Subscript)
        ]
        for name in operands:
            if len(operands) > 1 and name in draft.inputs and draft.dtype(name) == "float32":
                draft.parameters[name].args[1:] = [ast.Constant("bfloat16")]
                draft.tolerance = BFLOAT16_TOLERANCE


def strides(draft):
    """Every parameter declares symbolic strides. The arrays stay contiguous."""
    for name, annotation in draft.parameters.items():
        symbols = tuple(f"{name}_stride{axis}" for axis in range(len(draft.shape(name))))
        annotation.keywords.append(ast.keyword("strides", expression(repr(symbols))))


def triangular(draft):
    """Inside `for i in range(n)`, `range(n)` becomes `range(i, n)`, which is half the work."""
    for outer in _counted_loops(draft):
        # A scratch buffer would be left half unset.
        if written(outer) <= {draft.output}:
            for loop in loops(outer.body):
                if len(loop.iter.args) == 1 and draft.extent(loop) == draft.extent(outer):
                    loop.iter.args.insert(0, expression(outer.target.id))


def masked(draft):
    """`total += X[i] * w` goes under `if X[i] > 0`."""
    for update in _sums(draft):
        # A computed value could round to either side of 0.
        if reads := [read for read in walk(ast.Subscript, update.value) if text(read.value) in draft.inputs]:
            body = draft.body_with(update)
            body[body.index(update)] = ast.If(expression(f"{text(reads[0])} > 0"), [update], [])


def interchange(draft):
    """The two outermost loops change places."""
    for outer in draft.outer_loops():
        inner = outer.body[0]
        rectangular = outer.body == loops([inner]) and outer.target.id not in names(inner.iter)
        if rectangular and (draft.is_independent(outer) or draft.is_independent(inner)):
            outer.target, inner.target = inner.target, outer.target
            outer.iter, inner.iter = inner.iter, outer.iter


def _started_sums(draft):
    """Each assignment, with the loop after it that adds to its target, and the body that holds both."""
    for start in walk(ast.Assign, *draft.outer_loops()):
        body = draft.body_with(start)
        for loop in loops(body[body.index(start) + 1 :][:1]):
            if text(start.targets[0]) in {text(update.target) for update in walk(ast.AugAssign, loop)}:
                yield start, loop, body


def sum_in_output(draft):
    """A sum that is kept in a local, and stored at the end, is kept in the output."""
    for start, _, body in list(_started_sums(draft)):
        local, store = start.targets[0], body[-1]
        kind = "float" if text(start.value) == "0.0" else "int"
        stored = isinstance(store, ast.Assign) and written(store) == {draft.output}
        if not (stored and isinstance(local, ast.Name) and draft.dtype(draft.output).startswith(kind)):
            continue
        if len(accesses(draft.output, *body)) == 1 and start is body[0]:
            for item in body:
                substitute(item, local.id, text(store.targets[0]))
            if text(store.value) == text(store.targets[0]):
                body.pop()


def sum_in_local(draft):
    """A sum that is kept in a buffer is kept in a local, and stored at the end."""
    for start, loop, body in list(_started_sums(draft)):
        if isinstance(element := start.targets[0], ast.Subscript):
            for item in (start, loop):
                substitute(item, text(element), "running")
            body.insert(body.index(loop) + 1, statement(f"{text(element)} = running"))


def sum_outside(draft):
    """The loop of a sum goes outside the loop over its results, as when i, j, k becomes i, k, j."""
    before = draft.source
    sum_in_output(draft)
    changed = False
    for outer in walk(ast.For, *draft.outer_loops()):
        for start, loop, body in list(_started_sums(draft)):
            movable = body is outer.body and body == [start, loop] and outer.target.id not in names(loop.iter)
            if movable and written(start) and draft.is_independent(outer):
                inner = statement(f"for {outer.target.id} in {text(outer.iter)}: pass")
                inner.body, loop.body, outer.body, changed = loop.body, [inner], [start], True
                around = draft.body_with(outer)
                around.insert(around.index(outer) + 1, loop)
    if not changed:
        draft.tree = ast.parse(before)


def factor_order(draft):
    """In a sum, `a * b * c` becomes `c * b * a`."""
    for update in _sums(draft):
        factors = reversed(_factors(update.value))
        update.value = functools.reduce(lambda left, right: ast.BinOp(left, ast.Mult(), right), factors)


# These compute what the original does.
EQUIVALENT = [
    segments,
    lengths,
    guard,
    skip,
    parallel,
    strides,
    interchange,
    sum_in_output,
    sum_in_local,
    sum_outside,
    factor_order,
]
CHANGES = [*EQUIVALENT, aliased, in_place, residual, tiny, clamped, periodic, bfloat16, triangular, masked]
