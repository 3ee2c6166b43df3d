"""Parsing a `@T.prim_func`: its signature, then its body."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

import libcst as cst

from primscript.ir.core import ops
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.dtype import VOID, DType
from primscript.ir.core.errors import ScriptError
from primscript.ir.core.expr import Var
from primscript.ir.core.module import PrimFunc
from primscript.ir.core.node import find
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import function
from primscript.script.ir_builder.tir.annotations import annotated_dtype
from primscript.script.parser.body import BodyParser
from primscript.script.parser.entry import Definition
from primscript.script.parser.failures import located
from primscript.script.parser.lookahead import Lookahead
from primscript.script.parser.modules import Members, own_names
from primscript.script.parser.names import Names, Outside
from primscript.script.parser.signature import Signature
from primscript.script.parser.widths import Widths


def _parameters(signature: Signature) -> Iterator[tuple[str, Var | Buffer]]:
    for name, annotation in signature.parameters():
        try:
            if annotation is None:
                raise ScriptError(
                    f'`{name}` needs a type, such as T.Buffer((8,), "float32"), T.handle or T.int32'
                )
            param = annotation if isinstance(annotation, Buffer) else Var(name, annotated_dtype(annotation))
        except Exception as error:
            raise located(error, signature.span.narrow(name))  # noqa: B904
        signature.earlier[name] = param
        yield name, param


def _return_type(signature: Signature) -> DType:
    annotation = signature.returns()
    try:
        return VOID if annotation is None else annotated_dtype(annotation)
    except Exception as error:
        raise located(error, signature.span)  # noqa: B904


def declare(definition: Definition, members: Members) -> function.KernelSignature:
    with IRBuilder() as builder, function.prim_func(check_well_formed=False) as frame:
        _take_signature(Signature(definition, members), frame)
    return function.KernelSignature.of(definition.name, builder.get())


def _take_signature(signature: Signature, frame: function.FunctionFrame) -> None:
    for name, param in _parameters(signature):
        function.arg(name, param)
    frame.ret_type = _return_type(signature)
    if frame.default_float() != frame.least_float and signature.names_float:
        frame.least_float, frame.params = frame.default_float(), []
        _take_signature(Signature(signature.definition, signature.members), frame)


def parse(definition: Definition, members: Members | None) -> PrimFunc:
    widths = Widths(changed=True)
    while widths.changed:
        widths = widths.restart()
        try:
            func = _build(definition, members, widths)
        except Exception as error:
            if not widths.changed:
                raise located(error, definition.file.span(definition.tree, header_only=True))  # noqa: B904
    return func


def _build(definition: Definition, members: Members | None, widths: Widths) -> PrimFunc:
    signature, tree, options = Signature(definition, members), definition.tree, definition.options
    sizes: dict[str, Any] = {}
    outside = Outside(own_names(members), *definition.variables(), sizes)
    names = Names(outside, Lookahead(tree, outside.is_symbol), widths)
    with IRBuilder() as builder:
        signature.take_comments(builder)
        with function.prim_func(options["private"], check_well_formed=options["check"]) as frame:
            frame.name, frame.doc, frame.names = definition.name, ast.get_docstring(tree), names
            frame.least_float = widths.least_float
            _take_signature(signature, frame)
            sizes.update(_named_sizes(frame))
            names.sizes = dict(sizes)
            bound = [(cst.Name(param.name), param) for param in frame.params]
            BodyParser(definition.file, tree, names).body(signature.node.body, tree.body, bound)
            frame.statements = widths.keep_python_integers(frame.statements)
            if signature.names_float and frame.default_float() != frame.least_float:  # by `T.match_buffer`
                widths.least_float, widths.changed = frame.default_float(), True
    func: PrimFunc = builder.get()
    return func


def _named_sizes(frame: function.FunctionFrame) -> dict[str, Var]:
    """The sizes that shapes name by a string or a type. A scalar parameter of that name is that size."""
    named = {var.name: var for var in find(tuple(frame.params), Var) if var is ops.size_symbol(var.name)}
    for param in frame.params:
        if isinstance(param, Var) and param.name in named:
            frame.replacements[named.pop(param.name)] = param
    return named
