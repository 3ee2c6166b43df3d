"""A kernel's source as a tree that can be changed, and the questions that a change asks of it."""

import ast
import functools
import inspect
import linecache
import random
from collections.abc import Callable

from benchmarks.cases import Case
from benchmarks.problem import maker

text = ast.unparse
_source_of = functools.cache(inspect.getsource)


def expression(source: str) -> ast.expr:
    return ast.parse(source, mode="eval").body


def statement(source: str) -> ast.stmt:
    return ast.parse(source).body[0]


def walk(kind, *roots) -> list:
    return [node for root in roots for node in ast.walk(root) if isinstance(node, kind)]


def names(*roots) -> set[str]:
    return {node.id for node in walk(ast.Name, *roots)}


def loops(body) -> list[ast.For]:
    return [item for item in body if isinstance(item, ast.For)]


def accesses(buffer: str, *roots) -> list[ast.Subscript]:
    return [node for node in walk(ast.Subscript, *roots) if text(node.value) == buffer]


def indices(access: ast.Subscript) -> list[ast.expr]:
    return list(access.slice.elts) if isinstance(access.slice, ast.Tuple) else [access.slice]


def written(*roots) -> set[str]:
    """The buffers that are stored to."""
    return {text(node.value) for node in walk(ast.Subscript, *roots) if isinstance(node.ctx, ast.Store)}


def assigned(*roots) -> set[str]:
    return {node.id for node in walk(ast.Name, *roots) if isinstance(node.ctx, ast.Store)}


def depth(loop: ast.For) -> int:
    return 1 + max(map(depth, walk(ast.For, *loop.body)), default=0)


def substitute(root: ast.AST, old: str, new: str) -> None:
    """Replace each name or element that is spelled `old`."""

    class Substitute(ast.NodeTransformer):
        def visit(self, node):
            if isinstance(node, ast.Name | ast.Subscript) and text(node) == old:
                replacement = expression(new)
                replacement.ctx = node.ctx
                return replacement
            return self.generic_visit(node)

    Substitute().visit(root)


class _ExpandGrids(ast.NodeTransformer):
    def visit_For(self, loop):
        self.generic_visit(loop)
        if text(loop.iter.func) != "T.grid":
            return loop
        body = loop.body
        for index, extent in reversed(list(zip(loop.target.elts, loop.iter.args, strict=True))):
            nest = statement(f"for {index.id} in range({text(extent)}): pass")
            nest.body, body = body, [nest]
        return nest


class Draft:
    """The function that makes a case's kernel, with each `T.grid` as nested loops, and how to call it."""

    def __init__(self, case: Case, seed: str = "") -> None:
        make = maker(case)
        self.case = case
        self.random = random.Random(seed)
        self.globals = make.__globals__
        self.tree = _ExpandGrids().visit(ast.parse(_source_of(make)))
        (function,) = self.tree.body
        (self.kernel,) = walk(ast.FunctionDef, *function.body)
        self.sizes = dict(zip((arg.arg for arg in function.args.args), case.sizes, strict=False))
        self.fills: dict[str, Callable] = {}  # for new parameters
        self.alias = ""  # the input for which a call passes its output
        self.in_place = False  # whether a call reads what its output held before
        self.tolerance = 0.0  # where the dtype's own is too strict
        self.original = case  # what it is timed against

    @property
    def source(self) -> str:
        return text(self.tree) + "\n"

    def maker(self):
        """The changed function. `linecache` is where primscript finds its kernel's text."""
        source = self.source
        file = f"<{self.case.kernel} {hash(source):x}>"
        linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
        scope = dict(self.globals)
        exec(compile(source, file, "exec"), scope)
        return scope[self.case.kernel]

    @property
    def parameters(self) -> dict[str, ast.Call]:
        """Each parameter's `T.Buffer(...)`."""
        return {arg.arg: arg.annotation for arg in self.kernel.args.args}

    @property
    def inputs(self) -> list[str]:
        return list(self.parameters)[:-1]

    @property
    def output(self) -> str:
        return list(self.parameters)[-1]

    def shape(self, parameter: str) -> list[ast.expr]:
        return self.parameters[parameter].args[0].elts

    def dtype(self, parameter: str) -> str:
        given = self.parameters[parameter].args[1:]
        if not given:
            return "float32"
        return given[0].value if isinstance(given[0], ast.Constant) else self.case.dtype

    def add_input(self, name: str, annotation: str, fill: Callable | None = None) -> None:
        self.kernel.args.args.insert(-1, ast.arg(name, expression(annotation)))
        if fill:
            self.fills[name] = fill

    def extent(self, loop: ast.For) -> int | None:
        """The stop of a loop that counts up by one, if the sizes alone give it."""
        if len(loop.iter.args) > 2 or not names(loop.iter.args[-1]) <= self.sizes.keys():
            return None
        return eval(text(loop.iter.args[-1]), dict(self.sizes))

    def outer_loops(self) -> list[ast.For]:
        """The outermost loop of each of the deepest nests, not counting one that only repeats its body."""
        deepest = max(map(depth, loops(self.kernel.body)))
        nests = [loop for loop in loops(self.kernel.body) if depth(loop) == deepest]
        return [outer for loop in nests for outer in (loops(loop.body) if loop.target.id == "_" else [loop])]

    def body_with(self, item: ast.stmt) -> list[ast.stmt]:
        bodies = [
            getattr(node, part, []) for node in walk(ast.stmt, self.kernel) for part in ("body", "orelse")
        ]
        return next(body for body in bodies if item in body)

    def is_independent(self, loop: ast.For) -> bool:
        """Whether it is plain from the text that no iteration touches what another writes."""
        private = assigned(*loop.body)
        if private & self._assigned_before(loop):
            return False
        return all(_is_partitioned(buffer, loop) for buffer in written(loop) - private)

    def _assigned_before(self, loop: ast.For) -> set[str]:
        around = [node for node in walk(ast.stmt, self.kernel) if loop in walk(ast.For, node)]
        bodies = [self.body_with(node)[: self.body_with(node).index(node)] for node in around[1:]]
        return assigned(*(item for body in bodies for item in body if isinstance(item, ast.Assign)))


def _is_partitioned(buffer: str, loop: ast.For) -> bool:
    """Whether the buffer has an axis whose index is the loop's variable in every access."""
    axes = zip(*map(indices, accesses(buffer, loop)), strict=True)
    return any({text(index) for index in axis} == {loop.target.id} for axis in axes)
