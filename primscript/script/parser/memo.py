"""Parsed kernels, kept on disk, so that a later process need not import libcst.

Parsing runs Python, so this is sound only for a *closed* kernel: one that names nothing but `T`,
`math`, pure builtins, sizes and constants. Its text and those constants decide the result.
"""

from __future__ import annotations

import ast
import builtins
import math
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from primscript import _store
from primscript.ir.core import Buffer, E, PrimFunc, find, ops, substitute
from primscript.ir.core.equality import fingerprint
from primscript.script.ir_builder.tir.annotations import Dim, ScalarType
from primscript.script.parser.lookahead import Lookahead

if TYPE_CHECKING:
    from primscript.script.parser.entry import Definition

_PURE = {
    *("abs", "all", "any", "bool", "breakpoint", "divmod", "enumerate", "float", "int", "len", "list"),
    *("max", "min", "pow", "print", "range", "reversed", "round", "sum", "tuple", "zip"),
}
_REACHES_OUT = ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal
_SINGLETONS = (None, type(None), Literal, Annotated)
_UNDEFINED = object()


class _OpenError(Exception):
    """The kernel can see something that could change unnoticed."""


def remembered(definition: Definition, parse: Callable[[], PrimFunc]) -> PrimFunc:
    """What `parse` gives. For a closed kernel of a file, that may be from an earlier process."""
    if "__source_file__" in definition.function.__globals__:  # `from_source` is asked to parse
        return parse()
    try:
        key = list(_key(definition))
    except (_OpenError, RecursionError):
        return parse()

    def parse_with_sizes() -> tuple[PrimFunc, list[E.Var]]:
        func = parse()
        return func, [var for var in find(func, E.Var) if var.dtype == "int64" and _is_named_size(var)]

    func, sizes = _store.cached(key, parse_with_sizes)
    return substitute(func, {var: ops.size_symbol(var.name) for var in sizes if not _is_named_size(var)})


def _is_named_size(var: E.Var) -> bool:
    return var is ops.size_symbol(var.name)


def _key(definition: Definition) -> Iterator[str]:
    file, tree = definition.file, definition.tree
    yield from ("kernel", file.name, str(tree.lineno), file.text_of(tree), *file.comments_above(tree))
    yield _describe((definition.name, *definition.options.values()))
    outside = ChainMap(*definition.variables())
    for name in sorted(_names(*tree.body) - Lookahead(tree).locals):
        yield f"{name} {_describe(outside.get(name, _UNDEFINED))}"
    around = ChainMap(definition.enclosing, outside)
    yield _describe((definition.function.__defaults__, *(definition.function.__kwdefaults__ or {}).values()))
    headers = {arg.arg: arg.annotation for arg in ast.walk(tree.args) if isinstance(arg, ast.arg)}
    for key, written in (headers | {"return": tree.returns}).items():
        value = definition.annotations.get(key, "")
        yield _describe(value)
        if isinstance(value, str) and written is not None:  # the parser evaluates it, not Python
            for name in sorted(_names(written, quoted=True)):
                yield f"{name} {_describe(around.get(name, _UNDEFINED))}"


def _names(*roots: ast.AST, quoted: bool = False) -> set[str]:
    found = set()
    for item in (item for root in roots for item in ast.walk(root)):
        if isinstance(item, _REACHES_OUT) or (isinstance(item, ast.Attribute) and item.attr.startswith("_")):
            raise _OpenError
        if isinstance(item, ast.Name):
            found.add(item.id)
        elif quoted and isinstance(item, ast.Constant) and isinstance(item.value, str):
            if not item.value.isascii() or re.search(r"\.\s*_", item.value):
                raise _OpenError
            found.update(re.findall(r"\w+", item.value))
    return found


def _describe(value: Any) -> str:
    """Text that two values share only if no kernel could tell them apart."""
    kind = type(value)
    if kind in (bool, float, str, ScalarType) or any(value is each for each in _SINGLETONS):
        return repr(value)
    if kind is int:
        return hex(value)
    if kind is tuple:
        return f"({', '.join(map(_describe, value))})"
    if kind is TypeVar or (kind is type(Dim) and value.__bases__ == (Dim,) and not _members(value)):
        return f"variable {value.__name__} {_describe(getattr(value, '__constraints__', ()))}"
    if get_origin(value) in (Annotated, Union, tuple):
        return f"{get_origin(value)} {_describe(get_args(value))}"
    if kind is Buffer and all(map(_is_named_size, sizes := find(value, E.Var))):
        return f"buffer {fingerprint(value, True)} {[item.name for item in (value, *sizes)]}"
    if value is math:
        return f"math {[(name, _describe_in_math(member)) for name, member in _members(math).items()]}"
    if value is sys.modules["primscript.script.tir"] and not _is_patched(value):
        return str(value.__name__)
    if kind in (type, type(len)) and value.__name__ in _PURE and value.__module__ == builtins.__name__:
        return f"builtin {value.__name__}"
    if value is _UNDEFINED:
        return "undefined"
    raise _OpenError


def _members(owner: object) -> dict[str, Any]:
    return {name: value for name, value in vars(owner).items() if not name.startswith("_")}


def _describe_in_math(member: Any) -> str:
    """Anyone may set a name in `math`, even to another of its functions."""
    return str(member.__name__) if getattr(member, "__self__", None) is math else _describe(member)


def _is_patched(namespace: Any) -> bool:
    """Whether a name in `T` has been added, removed or rebound."""
    now, first = _members(namespace), namespace._MEMBERS
    return now.keys() != first.keys() or any(now[name] is not first[name] for name in first)
