"""Ordinary Python functions that a kernel calls with run-time values.

Python runs such a function first, which builds an expression. If it cannot, because the function tests,
counts with or stores into what only the kernel knows, the function's source is parsed as a macro's is.
"""

import ast
import functools
import inspect
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any

import libcst as cst

from primscript.ir.core.errors import ScriptError
from primscript.script.parser import syntax
from primscript.script.parser.entry import free_variables
from primscript.script.parser.macro import Macro
from primscript.script.parser.names import Outside
from primscript.script.parser.ordering import KernelEvaluator
from primscript.script.parser.source import loaded_source, locate

_LIBRARIES = {*sys.stdlib_module_names, "numpy", "primscript", "torch"} - {"__main__"}


def parsed_helper(function: Any, caller: KernelEvaluator) -> Callable[..., Any] | None:
    """What a call of the function means in a kernel, or None if it has no source of the user's."""
    if isinstance(function, functools.partial):
        given, named = function.args, function.keywords
        return lambda *args, **options: caller.call(function.func, [*given, *args], named | options)
    if isinstance(function, MethodType):
        inner = parsed_helper(function.__func__, caller)
        return inner and functools.partial(inner, function.__self__)
    if not isinstance(function, FunctionType):
        method = getattr(function, "py_func", None) or function.__call__  # Numba keeps the function there
        return parsed_helper(method, caller) if isinstance(method, FunctionType | MethodType) else None
    is_library = str(function.__globals__.get("__name__")).partition(".")[0] in _LIBRARIES
    if is_library or inspect.isgeneratorfunction(function):
        return None
    outside = Outside(*free_variables(function))
    try:
        if function.__name__ == "<lambda>":
            return _lambda(function, outside, caller)
        file, tree = locate(function)
    except ScriptError:
        return None
    signature = inspect.signature(function, follow_wrapped=False)
    return Macro(file, tree, syntax.parse_function(file, tree), signature, lambda: outside, is_helper=True)


def _lambda(function: FunctionType, outside: Outside, caller: KernelEvaluator) -> Callable[..., Any] | None:
    line, signature = function.__code__.co_firstlineno, inspect.signature(function)
    nodes = ast.walk(loaded_source(function).tree)
    found = [node for node in nodes if isinstance(node, ast.Lambda) and node.lineno == line]
    if len(found) != 1:
        return None
    body = cst.parse_expression(ast.unparse(found[0].body))

    def call(*args: Any, **options: Any) -> Any:
        given = signature.bind(*args, **options)
        given.apply_defaults()
        return caller.inside(given.arguments, outside)(body)

    return call
