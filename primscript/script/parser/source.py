"""Finding the text of a decorated function, and guarding libcst against what would crash it."""

import __future__

import ast
import functools
import inspect
import io
import linecache
import marshal
import sys
import warnings
import weakref
import zipimport
from collections.abc import Iterator, Sequence
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType

from primscript.ir.core import limits
from primscript.ir.core.errors import LimitError, ScriptError
from primscript.ir.core.span import Span

Function = ast.FunctionDef | ast.AsyncFunctionDef
# The text that each live code object was first found in, by its `id`: equal code may differ in annotations.
_first_read: dict[int, tuple[str, ...]] = {}


class SourceFile:
    """A file's lines and Python's own tree of them, which has the positions that libcst lacks."""

    def __init__(self, name: str, lines: Sequence[str]) -> None:
        self.name, self.lines = name, [*(line.removeprefix("\ufeff") for line in lines[:1]), *lines[1:]]
        self.tree = _parse(name, self.lines)
        # Each `def` and `class`, with the functions around it, outermost first.
        self.enclosing = dict(_definitions(self.tree))
        self.definitions = {first_line(d): d for d in self.enclosing if isinstance(d, ast.FunctionDef)}

    @functools.cached_property
    def codes(self) -> dict[tuple[int, str], CodeType]:
        """What Python compiles each function to, by its first line and qualified name."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            found = [compile("".join(self.lines), self.name, "exec", dont_inherit=True)]
        for code in found:
            found += [item for item in code.co_consts if isinstance(item, CodeType)]
        return {(code.co_firstlineno, code.co_qualname): code for code in found}

    def span(self, item: ast.stmt, header_only: bool = False) -> Span:
        last = item.end_lineno or item.lineno
        if header_only and (body := getattr(item, "body", None)):
            last = max(first_line(body[0]) - 1, item.lineno)
        text = "".join(self.lines[item.lineno - 1 : last])
        # Python counts columns in bytes.
        offset = item.col_offset if text.isascii() else len(text.encode()[: item.col_offset].decode())
        return Span(self.name, item.lineno, text, offset)

    def text_of(self, item: ast.FunctionDef) -> str:
        """The function's lines, with the comments that end its body."""
        last = item.end_lineno or item.lineno
        for number in range(last, len(self.lines)):
            line = self.lines[number]
            if line.strip().startswith("#") and line.index("#") > item.col_offset:
                last = number + 1
            elif line.strip():
                break
        return "".join(self.lines[first_line(item) - 1 : last])

    def comments_above(self, item: ast.FunctionDef) -> list[str]:
        """The comments that touch the function's first line."""
        start = stop = first_line(item) - 1
        while start and self.lines[start - 1][item.col_offset :].startswith("#"):
            start -= 1
        return [line.strip() for line in self.lines[start:stop] if line.lstrip().startswith("#")]


def first_line(item: ast.stmt) -> int:
    return min([item.lineno, *(decorator.lineno for decorator in getattr(item, "decorator_list", ()))])


def is_decorated(item: ast.AST, *names: str) -> bool:
    """Whether a definition has a decorator such as `@T.name` or `@T.name(...)`."""
    decorators = getattr(item, "decorator_list", ())
    return any(getattr(getattr(part, "func", part), "attr", "") in names for part in decorators)


def _definitions(tree: ast.AST) -> Iterator[tuple[Function | ast.ClassDef, tuple[Function, ...]]]:
    stack: list[tuple[ast.AST, tuple[Function, ...]]] = [(tree, ())]
    while stack:
        item, around = stack.pop()
        if isinstance(item, Function | ast.ClassDef):
            yield item, around
        inside = (*around, item) if isinstance(item, Function) else around
        for field in ("body", "handlers", "cases", "orelse", "finalbody"):
            stack += [(part, inside) for part in getattr(item, field, ())]


def bound_names(*roots: ast.AST) -> set[str]:
    """The names that statements or parameters bind in their own scope."""
    found, stack = set(), list(roots)
    while stack:
        item = stack.pop()
        if isinstance(item, Function | ast.ClassDef):
            found.add(item.name)
        elif isinstance(item, ast.arg):
            found.add(item.arg)
        elif isinstance(item, ast.alias):
            found.add((item.asname or item.name).partition(".")[0])
        elif isinstance(item, ast.Name) and isinstance(item.ctx, ast.Store):
            found.add(item.id)
        elif not isinstance(item, ast.Lambda | ast.comprehension):
            stack += ast.iter_child_nodes(item)
    return found


@functools.lru_cache(maxsize=32)
def local_names(function: Function) -> set[str]:
    shared = {name for part in function.body if isinstance(part, ast.Global) for name in part.names}
    return bound_names(function.args, *function.body) - shared


def _parse(name: str, lines: Sequence[str]) -> ast.Module:
    if sum(map(len, lines)) > limits.SOURCE_BYTES:
        raise LimitError(f"{name} is longer than the limit of {limits.SOURCE_BYTES >> 20} MiB")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse("".join(lines), name)
    except SyntaxError as error:
        raise syntax_error(error, name, lines) from None
    except ValueError as error:
        raise ScriptError(f"{name}: {error}") from None
    except (RecursionError, MemoryError):
        raise _too_deep(None) from None


def syntax_error(error: SyntaxError, name: str, lines: Sequence[str]) -> ScriptError:
    line = min(error.lineno or 1, len(lines))
    text = lines[line - 1] if lines else ""
    return ScriptError(error.msg, Span(name, line, text, min(max((error.offset or 1) - 1, 0), len(text))))


def _too_deep(span: Span | None) -> LimitError:
    problem = f"an expression or a chain of `elif`s is deeper than the limit of {limits.EXPRESSION_DEPTH}"
    return LimitError(f"{problem}; split it into several statements", span)


def check_depth(file: SourceFile, root: ast.FunctionDef | ast.Module) -> None:
    """Refuse text that would overflow libcst's stack."""
    stack: list[tuple[ast.AST, int]] = [(root, 0)]
    while stack:
        item, depth = stack.pop()
        if depth > limits.EXPRESSION_DEPTH:
            raise _too_deep(None if isinstance(root, ast.Module) else file.span(root, header_only=True))
        # What Python keeps flat nests later: `a and b and c`, `a < b < c`, and adjacent strings.
        depth += len(item.values) if isinstance(item, ast.BoolOp) else max(len(getattr(item, "ops", ())), 1)
        if isinstance(item, ast.Constant | ast.JoinedStr):
            if not _is_short(item):
                stack.append((ast.Load(), depth + _count_strings(file, item)))
        elif not _is_short(item):
            stack += [(child, depth) for child in ast.iter_child_nodes(item)]


def _count_strings(file: SourceFile, item: ast.expr) -> int:
    """At least the number of adjacent strings in a literal."""
    text = "".join(file.lines[item.lineno - 1 : item.end_lineno])
    return (text.count('"') + text.count("'")) // 2


def _is_short(item: ast.AST) -> bool:
    """Whether a statement or an expression has too few characters to be deep."""
    if not isinstance(item, ast.stmt | ast.expr) or item.lineno != item.end_lineno:
        return False
    return (item.end_col_offset or 0) - item.col_offset < 1000


@functools.lru_cache(maxsize=8)
def read_file(name: str, lines: tuple[str, ...]) -> SourceFile:
    return SourceFile(name, lines)


def _lines_of(function: FunctionType) -> list[str]:
    name, module = function.__code__.co_filename, function.__globals__
    loader = module.get("__loader__")
    if isinstance(loader, zipimport.zipimporter) and module.get("__file__") == name:
        # `linecache` would split these lines at form feeds too.
        return io.StringIO(loader.get_source(module["__spec__"].name), newline=None).readlines()
    linecache.checkcache(name)
    try:
        # Only `inspect` finds what was typed into the REPL of Python 3.13, but it is slower.
        return linecache.getlines(name, module) or inspect.findsource(function)[0]
    except OSError:
        return []


def _behaviour(code: CodeType) -> tuple[object, ...]:
    """All of a code object but its positions. Marshalling tells 1 from 1.0, and finds NaN equal to itself."""
    constants = [_behaviour(c) if isinstance(c, CodeType) else marshal.dumps(c, 2) for c in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, code.co_freevars, constants


def _defines(file: SourceFile, function: FunctionType) -> bool:
    """Whether the text is what Python loaded, as far as the function can tell."""
    code = function.__code__
    tree = file.definitions.get(code.co_firstlineno)
    compiled = file.codes.get((code.co_firstlineno, code.co_qualname))
    if compiled is None or _behaviour(compiled) != _behaviour(code):
        return False
    if tree is None or not code.co_flags & __future__.annotations.compiler_flag:
        return True
    # Postponed annotations are not in the code, and the parser reads them from the text.
    written = {arg.arg: arg.annotation for arg in ast.walk(tree.args) if isinstance(arg, ast.arg)}
    return all(
        ast.unparse(ast.parse(loaded, mode="eval")) == ast.unparse(annotation)
        for name, annotation in (written | {"return": tree.returns}).items()
        if annotation and isinstance(loaded := function.__annotations__.get(name), str)
    )


def loaded_source(function: FunctionType) -> SourceFile:
    """The text that the function was compiled from, whatever has happened to its file since."""
    code, module = function.__code__, function.__globals__
    if isinstance(given := module.get("__source_file__"), SourceFile) and given.name == code.co_filename:
        return given
    if code.co_filename == "<string>" and sys.argv[:1] == ["-c"] and len(sys.orig_argv) > len(sys.argv):
        command = read_file("<string>", tuple(io.StringIO(sys.orig_argv[-len(sys.argv)], newline=None)))
        if _defines(command, function):
            return command
    if id(code) in _first_read:
        return read_file(code.co_filename, _first_read[id(code)])
    lines = tuple(_lines_of(function))
    # Notebooks, and import hooks such as pytest's, compile the same text to other code.
    is_plain = type(module.get("__loader__")) is SourceFileLoader
    if lines and is_plain and module.get("__file__") == code.co_filename:
        try:
            is_same = _defines(read_file(code.co_filename, lines), function)
        except (ScriptError, SyntaxError):
            is_same = False
        if not is_same:
            problem = f"{code.co_filename} has changed since Python loaded `{function.__name__}` from it"
            raise ScriptError(f"{problem}; reload the module, or start the program again")
    if lines:
        _first_read[id(code)] = lines
        weakref.finalize(code, _first_read.pop, id(code), None)
    return read_file(code.co_filename, lines)


def locate(function: FunctionType) -> tuple[SourceFile, ast.FunctionDef]:
    """The file that defines a Python function, and its definition there."""
    code, file = function.__code__, loaded_source(function)
    found = file.definitions.get(code.co_firstlineno)
    if found is None or found.name != code.co_name:
        raise ScriptError(
            f"Python kept no source for `{function.__name__}`, as happens under exec() and in an old REPL; "
            "put it in a file, or pass its text to primscript.script.from_source"
        )
    return file, found
