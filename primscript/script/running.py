"""Running a script's text, whether it was written for this package or for TVM."""

from __future__ import annotations
import __future__

import ast
import builtins
import copy
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from primscript._tvm_names import RENAMED, own_module
from primscript.ir.core.errors import Error, ScriptError, TypeMismatchError
from primscript.ir.core.module import BaseFunc, IRModule
from primscript.ir.core.span import Span
from primscript.script import ir, tir
from primscript.script.parser import metadata
from primscript.script.parser.failures import located
from primscript.script.parser.source import SourceFile, is_decorated, syntax_error


class _AsTvm:
    """One of our modules, under TVM's names for the modules in it."""

    def __init__(self, module: Any) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if (self._module.__name__, name) == ("primscript.ir", "load_json"):
            return metadata.load_json
        value = getattr(self._module, RENAMED.get(name, name))
        is_package = getattr(value, "__name__", "") in ("primscript.ir", "primscript.script")
        return _AsTvm(value) if is_package else value


def _import(name: str, outer: Any = None, inner: Any = None, fromlist: Any = (), level: int = 0) -> Any:
    if level or own_module(name) == name:
        return builtins.__import__(name, outer, inner, fromlist, level)
    members = [RENAMED.get(member, member) for member in fromlist or ()]
    return _AsTvm(builtins.__import__(own_module(name), fromlist=members))


def from_source(
    program: str, extra_vars: Mapping[str, Any] | None = None, *, filename: str = "<script>"
) -> Any:
    """Run a script's text, and return the last kernel, graph function or module that it defines.

    `T`, `I`, `R`, `TypeVar` and `tvm` need no import. Like any Python, the text can do anything.
    """
    programs = run_source(program, extra_vars, filename)
    if not programs:
        raise ScriptError(f"{filename} defines no @T.prim_func, @R.function or @I.ir_module")
    return list(programs.values())[-1]


def run_source(text: str, extra_vars: Mapping[str, Any] | None, filename: str) -> dict[str, Any]:
    """Run a script's text, and return the programs that it defines, by name."""
    file = read(text, filename)
    defined = run(file, file.tree.body, extra_vars or {})
    return {name: value for name, value in defined.items() if isinstance(value, BaseFunc | IRModule)}


def read(text: str, filename: str) -> SourceFile:
    """A script, which may be indented as a whole."""
    if not isinstance(text, str):
        raise TypeMismatchError(f"expected a script's text, but found {type(text).__name__}")
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("#")), "")
    margin = first[: len(first) - len(first.lstrip(" \t"))]
    return SourceFile(filename, [f"{line.removeprefix(margin)}\n" for line in lines])


def run(file: SourceFile, statements: Sequence[ast.stmt], extra_vars: Mapping[str, Any]) -> dict[str, Any]:
    """Run some of a script's statements, and return the names that they bind."""
    given = {"T": tir, "I": ir, "TypeVar": TypeVar, "tvm": _import("tvm")}
    given |= {"metadata": metadata.Omitted(), **extra_vars}
    if any("R." in line for line in file.lines):  # the graph operators take a while to load
        from primscript.script import relax

        given.setdefault("R", relax)
    namespace = {**given, "__name__": "__script__", "__source_file__": file}
    namespace["__builtins__"] = vars(builtins) | {"__import__": _import}
    module = ast.Module([_without_kernel_bodies(part) for part in statements], [])
    try:
        exec(compile(module, file.name, "exec", __future__.annotations.compiler_flag), namespace)
    except SyntaxError as error:
        raise syntax_error(error, file.name, file.lines) from None
    except Exception as error:
        if isinstance(error, Error) and error.span:
            raise
        raise located(error, _failing_line(error, file))  # noqa: B904
    return {name: value for name, value in namespace.items() if value is not given.get(name)}


def _failing_line(error: BaseException, file: SourceFile) -> Span | None:
    span, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == file.name and 0 < trace.tb_lineno <= len(file.lines):
            text = file.lines[trace.tb_lineno - 1]
            span = Span(file.name, trace.tb_lineno, text, len(text) - len(text.lstrip()))
        trace = trace.tb_next
    return span


def _without_kernel_bodies(item: Any) -> Any:
    """A copy for Python to compile, which would refuse more than 20 nested loops in a body."""
    result = copy.copy(item)
    if isinstance(item, ast.ClassDef):
        result.body = [_without_kernel_bodies(part) for part in item.body]
    elif isinstance(item, ast.FunctionDef) and is_decorated(item, "prim_func", "function"):
        result.body = [ast.copy_location(ast.Pass(), item.body[0])]
    return result
