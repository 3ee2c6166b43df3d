"""Parsing a `@T.prim_func`: its signature, then its body."""

import ast
import functools
import inspect
import itertools
import math
import typing
from types import UnionType
from typing import Any

import libcst as cst

from primscript.ir.analysis.symbols import definitions, stored
from primscript.ir.core import Buffer, PrimFunc, S, find, ops, substitute
from primscript.ir.core.calling import DEFAULTS
from primscript.ir.core.dtype import VOID
from primscript.ir.core.errors import Error, LimitError, ScriptError
from primscript.ir.core.expr import Var
from primscript.ir.core.generic import PARAMETERS, VARIANTS, GenericKernel
from primscript.ir.passes.private_locals import with_private_local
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

_MOST_VARIANTS = 256  # of a generic kernel, which are all parsed


def _defaults(definition: Definition) -> dict[str, Any]:
    parameters = inspect.signature(definition.function).parameters.values()
    return {param.name: param.default for param in parameters if param.default is not param.empty}


def _parameter(
    name: str, annotation: Any, default: Any, frame: function.FunctionFrame
) -> Var | Buffer | None:
    """None for an optional one that this variant lacks."""
    kinds = typing.get_args(annotation) if typing.get_origin(annotation) in (typing.Union, UnionType) else ()
    is_optional = len(kinds) == 2 and type(None) in kinds
    annotation = chosen(kinds[kinds[0] is type(None)] if is_optional else annotation)
    if annotation is None:
        raise ScriptError(f'`{name}` needs a type, such as T.Buffer((8,), "float32"), T.handle or T.int32')
    if (is_optional or default is None) and not frame.choose(name, [True, False]):
        return None
    param = annotation if isinstance(annotation, Buffer) else Var(name, annotated_dtype(annotation))
    if default is not None and default is not inspect.Parameter.empty:
        if isinstance(param, Buffer) or not param.dtype.is_number:
            raise ScriptError("a buffer's only default is None; test for it with `is None`")
        ops.assignable(default, param.dtype, f"`{name}`")
        number = (
            float(default) if param.dtype.is_float else bool(default) if param.dtype.is_bool else int(default)
        )
        frame.attrs.setdefault(DEFAULTS, {})[name] = number
    return param


def _take_signature(signature: Signature, frame: function.FunctionFrame) -> Results:
    defaults = _defaults(signature.definition)
    for name, annotation in signature.parameters(takes_defaults=True):
        try:
            param = _parameter(name, annotation, defaults.get(name, inspect.Parameter.empty), frame)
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
    if frame.choices:
        raise ScriptError(
            "a module's kernel has fixed dtypes and no optional parameter; define this one outside the class, "
            "and call it or assign its `specialize(...)` here",
            definition.file.span(definition.tree, header_only=True),
        )
    parsed: list[PrimFunc | None] = []

    def whole() -> PrimFunc | None:
        if not parsed:
            parsed.append(None)
            parsed[0] = parse(definition, members)
        return parsed[0]

    return function.KernelSignature.of(definition.name, builder.get(), whole)


def parse(definition: Definition, members: Members | None) -> Any:
    func, first = _parse_variant(definition, members, {})
    if not first.choices:
        return func
    if math.prod(map(len, first.choices.values())) > _MOST_VARIANTS:
        raise LimitError(
            f"its dtypes and optional parameters make more than {_MOST_VARIANTS} variants", func.span
        )
    kernels, variants = {}, {}
    for values in itertools.product(*first.choices.values()):
        variant = dict(zip(first.choices, values, strict=True))
        try:
            kernel = func if variant == first.variant else _parse_variant(definition, members, variant)[0]
        except Error as error:
            if {True, False} <= set(values):  # two options that go together
                continue
            error.message += f" (where {', '.join(f'{k} is {v or None}' for k, v in variant.items())})"
            raise
        words = [
            f"no_{key}" if value is False else value for key, value in variant.items() if value is not True
        ]
        name = "_".join([definition.name, *(words or ["all"])])
        kernels[name], variants[name] = kernel, variant
    defaults = func.attrs.get(DEFAULTS, {}) | {k: None for k, v in _defaults(definition).items() if v is None}
    attrs = {PARAMETERS: list(inspect.signature(definition.function).parameters), VARIANTS: variants}
    return GenericKernel(kernels, attrs | {DEFAULTS: defaults}, name=definition.name, doc=func.doc)


def _parse_variant(
    definition: Definition, members: Members | None, variant: dict[str, Any]
) -> tuple[PrimFunc, function.FunctionFrame]:
    widths = Widths(changed=True)
    while widths.changed:
        widths = widths.restart()
        frame = function.prim_func(
            definition.options["private"], check_well_formed=definition.options["check"]
        )
        frame.variant = dict(variant)
        try:
            func = _build(definition, members, widths, frame)
        except Exception as error:
            if not widths.changed:
                raise located(error, definition.file.span(definition.tree, header_only=True))  # noqa: B904
    return func, frame


def _build(
    definition: Definition, members: Members | None, widths: Widths, frame: function.FunctionFrame
) -> PrimFunc:
    signature, tree = Signature(definition, members), definition.tree
    sizes: dict[str, Any] = {}
    outside = Outside(own_names(members), *definition.variables(), sizes)
    names = Names(outside, Lookahead(tree, outside.is_symbol), widths)
    with IRBuilder() as builder:
        signature.take_comments(builder)
        with frame:
            frame.name, frame.doc, frame.names = definition.name, ast.get_docstring(tree), names
            frame.least_float = widths.least_float
            results = _take_signature(signature, frame)
            sizes.update(_named_sizes(frame))
            names.sizes, used_float = dict(sizes), frame.default_float()
            given = {name: None for name, value in frame.variant.items() if value is False}
            bound = [
                (cst.Name(name), value) for name, value in (given | {p.name: p for p in frame.params}).items()
            ]
            _KernelBody(definition.file, tree, names, results).body(signature.node.body, tree.body, bound)
            body = S.seq(*(table for _, table in frame.tables.values()), *frame.statements)
            body = results.finish(body)
            for swapped in reversed(widths.swapped):
                body = swapped.resolve(body)
            frame.statements = widths.keep_python_integers(list(S.statements(_with_private_scratch(body))))
            # A `T.match_buffer` or a result has made it a float64 kernel.
            is_late = frame.default_float() != (frame.least_float if signature.names_float else used_float)
            if is_late and (signature.names_float or results.kinds):
                widths.least_float, widths.changed = frame.default_float(), True
    func: PrimFunc = builder.get()
    return func


class _KernelBody(BodyParser):
    def __init__(self, file: SourceFile, tree: ast.FunctionDef, names: Names, results: Results) -> None:
        super().__init__(file, tree, names)
        self.results = results

    def Return(self, node: cst.Return, tree: ast.stmt) -> None:
        self.results.give(self.evaluate(node.value) if node.value else None)


def _with_private_scratch(body: S.Stmt) -> S.Stmt:
    """A local that is assigned ahead of a parallel loop, and reused inside it, is no race."""
    loops = [loop for loop in S.find_statements(body, S.For) if loop.is_concurrent]
    inside = {local for loop in loops for local in stored(loop) - definitions(loop) if local.is_scalar}
    if inside:
        inside &= stored(substitute(body, dict.fromkeys(loops, S.seq())))
    return functools.reduce(with_private_local, inside, body)


def _named_sizes(frame: function.FunctionFrame) -> dict[str, Var]:
    """The sizes that shapes name by a string or a type. A scalar parameter of that name is that size."""
    named = {var.name: var for var in find(tuple(frame.params), Var) if var is ops.size_symbol(var.name)}
    for param in frame.params:
        if isinstance(param, Var) and param.name in named:
            frame.replacements[named.pop(param.name)] = param
    return named
