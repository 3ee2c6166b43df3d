"""Parsing an `@R.function`: its signature, then its body."""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst

from primscript.ir.core import E, find, ops
from primscript.ir.core.dtype import INT64
from primscript.ir.core.errors import ScriptError, reported_at
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.compare import erase
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.ir import ir_module
from primscript.script.ir_builder.relax import ir as frames
from primscript.script.ir_builder.tir.annotations import ScalarType
from primscript.script.parser.entry import Definition, define
from primscript.script.parser.failures import located
from primscript.script.parser.graph_body import RESULT, GraphBodyParser, Member, Scope
from primscript.script.parser.lookahead import Lookahead
from primscript.script.parser.modules import Members, own_names
from primscript.script.parser.names import Outside
from primscript.script.parser.signature import Signature


def function(
    f: Callable[..., Any] | None = None,
    pure: bool = True,
    private: bool = False,
    check_well_formed: bool = True,
    *,
    name: str | None = None,
) -> Any:
    """Parse a function as a graph. Without `pure=False` it may have no side effects."""
    return define(f, "graph", {"pure": pure, "private": private, "name": name})


def declare(definition: Definition, members: Members) -> Member:
    signature = Signature(definition, members)
    params = tuple(info for _, info in _parameters(signature))
    returns = _returns(signature)
    result = erase(returns or I.OBJECT, I.bound_sizes(params))
    declared = I.FuncStructInfo(params, result, definition.options["pure"])
    return Member(definition.name, declared, returns is None, functools.partial(_build, definition, members))


def parse(definition: Definition, members: Members | None) -> G.Function:
    return _build(definition, None) if members is None else members[definition.name].function


def _parameters(signature: Signature) -> Iterator[tuple[str, I.StructInfo]]:
    for name, annotation in signature.parameters():
        with reported_at(signature.span.narrow(name)):
            if annotation is None:
                raise ScriptError(f'`{name}` needs a type, such as R.Tensor((8,), "float32") or R.Object')
            info = I.as_info(annotation)
        # A number annotated as `n: T.int64` is a size, which shapes and attributes can use.
        if isinstance(annotation, ScalarType | type) and isinstance(info, I.PrimStructInfo):
            size = ops.size_symbol(name) if info.dtype == INT64 else E.Var(name, info.dtype)
            info = I.PrimStructInfo(value=size)
        signature.earlier[name] = _meaning(G.Var(name, info))
        yield name, info


def _meaning(param: G.Var) -> Any:
    value = getattr(param.struct_info, "value", None)
    return value if isinstance(value, E.Var) and value.name == param.name else param


def _returns(signature: Signature) -> I.StructInfo | None:
    node = signature.node.returns
    if node is not None and isinstance(node.annotation, cst.Name) and node.annotation.value == "None":
        return I.NOTHING
    with reported_at(signature.span):
        annotation = signature.returns()
        return None if annotation is None or annotation is Any else I.as_info(annotation)


def _build(definition: Definition, members: Members | None) -> G.Function:
    with IRBuilder() as builder, ir_module() as module:
        try:
            _parse_into(builder, definition, members)
        except Exception as error:
            raise located(error, builder.span)  # noqa: B904
    built = module.functions.pop(definition.name)
    if members is not None:
        members._added.update(module.functions)
    elif module.functions:
        raise ScriptError(frames.NEEDS_MODULE, built.span)
    assert isinstance(built, G.Function)
    return built


def _parse_into(builder: IRBuilder, definition: Definition, members: Members | None) -> None:
    signature, tree, options = Signature(definition, members), definition.tree, definition.options
    signature.take_comments(builder)
    with frames.function(options["pure"], options["private"]) as frame:
        frames.func_name(definition.name)
        frame.doc = ast.get_docstring(tree)
        if members is not None:
            frame.blocks.functions.reserved.update(members._declared, members._added)
        params = [frames.arg(name, info) for name, info in _parameters(signature)]
        frames.func_ret_struct_info(_returns(signature) or I.OBJECT)
        sizes = {size.name: size for size in find((*params, frame.draft.returns), E.Var)}
        scope = Scope(Outside(own_names(members), *definition.variables(), sizes), Lookahead(tree))
        scope.update({param.name: _meaning(param) for param in params})
        GraphBodyParser(definition.file, tree, scope).body(signature.node.body, tree.body)
        result = scope.get(RESULT)
        if result is None and frame.draft.returns is not I.NOTHING:
            raise ScriptError("a graph function must end with a `return`")
        frames.func_ret_value(() if result is None else result)
