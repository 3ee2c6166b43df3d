"""Parsing a `@T.prim_func`: its signature, then its body."""

import ast
import inspect
import itertools
import math
import typing
from collections.abc import Sequence
from types import UnionType
from typing import Any

import libcst as cst

from primscript.ir.core import Buffer, E, PrimFunc, S, find, ops
from primscript.ir.core.calling import DEFAULTS
from primscript.ir.core.dtype import VOID
from primscript.ir.core.errors import Error, LimitError, ScriptError
from primscript.ir.core.generic import PARAMETERS, VARIANTS, GenericKernel
from primscript.ir.passes.private_locals import with_private_scratch
from primscript.script.ir_builder.base import IRBuilder
from primscript.script.ir_builder.tir import function
from primscript.script.ir_builder.tir.annotations import annotated_dtype, chosen
from primscript.script.parser.body import BodyParser
from primscript.script.parser.entry import Definition
from primscript.script.parser.failures import located
from primscript.script.parser.lookahead import Lookahead
from primscript.script.parser.modules import Members, own_names
from primscript.script.parser.names import Names, Outside
from primscript.script.parser.results import Results, declares_results
from primscript.script.parser.signature import Signature
from primscript.script.parser.source import SourceFile
from primscript.script.parser.widths import Widths

_MOST_VARIANTS = 256


class Variant(dict[str, Any]):
    """The dtype of each variable, and whether each option is given. What it meets first, it chooses."""

    def __init__(self, *chosen: Any) -> None:
        super().__init__(*chosen)
        self.choices: dict[str, Sequence[Any]] = {}

    def choose(self, name: str, choices: Sequence[Any]) -> Any:
        self.choices[name] = choices
        return self.setdefault(name, choices[0])

    def omitted(self) -> list[str]:
        return [name for name, value in self.items() if value is False]


def _parameter(name: str, annotation: Any, default: Any) -> E.Var | Buffer | None:
    """None for an optional one that this variant lacks."""
    frame = function.open_function()
    kinds = typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, UnionType) else ()
    is_optional = len(kinds) == 2 and type(None) in kinds
    annotation = chosen(kinds[kinds[0] is type(None)] if is_optional else annotation)
    if annotation is None:
        raise ScriptError(f'`{name}` needs a type, such as T.Buffer((8,), "float32"), T.handle or T.int32')
    if (is_optional or default is None) and not frame.choose(name, [True, False]):
        return None
    param = annotation if isinstance(annotation, Buffer) else E.Var(name, annotated_dtype(annotation))
    if default is not None and default is not inspect.Parameter.empty:
        if isinstance(param, Buffer) or not param.dtype.is_number:
            raise ScriptError("a buffer's only default is None; test for it with `is None`")
        ops.assignable(default, param.dtype, f"`{name}`")
        kind = {"float": float, "bool": bool}.get(param.dtype.kind, int)
        frame.attrs.setdefault(DEFAULTS, {})[name] = kind(default)
    return param


def _take_signature(signature: Signature, frame: function.FunctionFrame) -> Results:
    written = inspect.signature(signature.definition.function).parameters
    for name, annotation in signature.parameters(takes_defaults=True):
        try:
            param = _parameter(name, annotation, written[name].default)
        except Exception as error:
            raise located(error, signature.span.narrow(name))  # noqa: B904
        signature.earlier[name] = None if param is None else function.arg(name, param)
    try:
        annotation = chosen(signature.returns())
        is_scalar = annotation is not None and not declares_results(annotation)
        frame.ret_type = annotated_dtype(annotation) if is_scalar else VOID
    except Exception as error:
        raise located(error, signature.span)  # noqa: B904
    if frame.default_float() != frame.least_float and signature.names_float:
        frame.least_float, frame.params = frame.default_float(), []
        return _take_signature(Signature(signature.definition, signature.members), frame)
    return Results(frame, annotation)


def declare(definition: Definition, members: Members) -> function.KernelSignature:
    with IRBuilder() as builder, function.prim_func(check_well_formed=False) as frame:
        _take_signature(Signature(definition, members), frame)
    parsed: list[PrimFunc | None] = []

    def whole() -> PrimFunc | None:
        if not parsed:
            parsed.append(None)
            parsed[0] = _parse_variant(definition, members, Variant())
        return parsed[0]

    return function.KernelSignature.of(definition.name, builder.get(), whole)


def parse(definition: Definition, members: Members | None) -> PrimFunc | GenericKernel:
    """A kernel with dtype variables or optional parameters is parsed once for each choice of them."""
    func = _parse_variant(definition, members, first := Variant())
    if not first:
        return func
    if math.prod(map(len, first.choices.values())) > _MOST_VARIANTS:
        raise LimitError(f"its dtypes and options make more than {_MOST_VARIANTS} variants", func.span)
    kernels, variants = dict[str, Any](), {}
    for values in itertools.product(*first.choices.values()):
        variant = Variant(zip(first, values, strict=True))
        words = [value for value in values if isinstance(value, str)] + [f"no_{n}" for n in variant.omitted()]
        name = "_".join([definition.name, *(words or ["all"])])
        try:
            kernels[name] = func if variant == first else _parse_variant(definition, members, variant)
            variants[name] = variant
        except Error as error:
            if not {True, False} <= set(values):  # or else two options go together
                error.message += f" (where {', '.join(f'{k} is {v or None}' for k, v in variant.items())})"
                raise
    written = inspect.signature(definition.function).parameters
    optional = [name for name in written if written[name].default is None]
    defaults = func.attrs.get(DEFAULTS, {}) | dict.fromkeys(optional)
    attrs = {PARAMETERS: list(written), VARIANTS: variants, DEFAULTS: defaults}
    return GenericKernel(kernels, attrs, name=definition.name, doc=func.doc)


def _parse_variant(definition: Definition, members: Members | None, variant: Variant) -> PrimFunc:
    widths = Widths(changed=True)
    while widths.changed:
        widths = widths.restart()
        try:
            func = _build(Signature(definition, members), widths, variant)
        except Exception as error:
            if not widths.changed:
                raise located(error, definition.file.span(definition.tree, header_only=True))  # noqa: B904
    return func


def _build(signature: Signature, widths: Widths, variant: Variant) -> PrimFunc:
    definition, sizes = signature.definition, dict[str, Any]()
    tree, options = definition.tree, definition.options
    outside = Outside(own_names(signature.members), *definition.variables(), sizes)
    names = Names(outside, Lookahead(tree, outside.is_symbol), widths)
    with IRBuilder() as builder:
        signature.take_comments(builder)
        with function.prim_func(options["private"], check_well_formed=options["check"]) as frame:
            frame.name, frame.doc, frame.names = definition.name, ast.get_docstring(tree), names
            frame.least_float, frame.choose = widths.least_float, variant.choose
            results = _take_signature(signature, frame)
            sizes.update(_named_sizes(frame))
            names.sizes, first_float = dict(sizes), frame.default_float()
            bound = dict.fromkeys(variant.omitted()) | {param.name: param for param in frame.params}
            parser = _KernelBody(definition.file, tree, names, results)
            parser.body(signature.node.body, tree.body, [(cst.Name(name), v) for name, v in bound.items()])
            frame.statements = _finished(frame, results, widths)
            # A `T.match_buffer` or a result has made it a float64 kernel.
            if frame.default_float() != first_float and (signature.names_float or results.kinds):
                widths.least_float, widths.changed = frame.default_float(), True
    func: PrimFunc = builder.get()
    return func


def _finished(frame: function.FunctionFrame, results: Results, widths: Widths) -> list[S.Stmt]:
    """The steps that need the whole body."""
    body = S.seq(*(table for _, table in frame.tables.values()), *frame.statements)
    for swapped in reversed(widths.swapped):
        body = swapped.resolve(body)
    return widths.keep_python_integers(list(S.statements(with_private_scratch(results.finish(body)))))


class _KernelBody(BodyParser):
    def __init__(self, file: SourceFile, tree: ast.FunctionDef, names: Names, results: Results) -> None:
        super().__init__(file, tree, names)
        self.results = results

    def Return(self, node: cst.Return, tree: ast.stmt) -> None:
        value = self.evaluate(node.value) if node.value else None
        for part in value if isinstance(value, tuple) else (value,):
            self.evaluate.array(part, self.results.frame.ret_type == "void")
        self.results.give(value)


def _named_sizes(frame: function.FunctionFrame) -> dict[str, E.Var]:
    """The sizes that shapes name by a string or a type. A scalar parameter of that name is that size."""
    named = {var.name: var for var in find(tuple(frame.params), E.Var) if var is ops.size_symbol(var.name)}
    for param in frame.params:
        if isinstance(param, E.Var) and param.name in named:
            frame.replacements[named.pop(param.name)] = param
    return named
