"""Rewriting the spellings inside one kernel or module. libcst keeps every other byte."""

import ast
from collections.abc import Sequence
from typing import Any

import libcst as cst
import libcst.matchers as m

from primscript.ir.core.dtype import SCALARS
from primscript.script.ir_builder.tir.spellings import RENAMED

_code = cst.Module([]).code_for_node


def _string(node: cst.BaseExpression) -> str | None:
    value = node.evaluated_value if isinstance(node, cst.SimpleString) else None
    return value if isinstance(value, str) else None


class Current(cst.CSTTransformer):
    """Old spellings become today's. `t` and `i` are the file's names for the namespaces."""

    def __init__(self, t: str, i: str) -> None:
        self.t, self.i = t, i

    def is_t(self, node: cst.CSTNode, *names: str) -> bool:
        is_member = isinstance(node, cst.Attribute) and node.attr.value in names
        return is_member and m.matches(node, m.Attribute(m.Name(self.t)))

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> cst.Attribute:
        if not self.is_t(updated_node, *RENAMED):
            return updated_node
        return updated_node.with_changes(attr=cst.Name(RENAMED[updated_node.attr.value]))

    def leave_Subscript(self, original_node: object, updated_node: cst.Subscript) -> cst.BaseExpression:
        if self.is_t(updated_node.value, "handle"):  # it was T.Ptr[T.float32]
            return updated_node.value
        parts: list[Any] = [element.slice for element in updated_node.slice]
        if not self.is_t(updated_node.value, "Buffer") or len(parts) != 2:
            return updated_node
        if not isinstance(parts[0].value, cst.Tuple | cst.List) and _string(parts[1].value) is None:
            return updated_node
        args = [cst.Arg(p.value, comma=own.comma) for p, own in zip(parts, updated_node.slice, strict=True)]
        space = updated_node.lbracket.whitespace_after
        return cst.Call(updated_node.value, args, whitespace_before_args=space)

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.BaseExpression:
        args = updated_node.args
        if self.is_t(updated_node.func, "var") and len(args) == 1 and _string(args[0].value) in SCALARS:
            scalar = cst.parse_expression(f"{self.t}.{_string(args[0].value)}")
            return updated_node.with_changes(func=scalar, args=[])
        return updated_node

    def leave_Decorator(self, original_node: cst.Decorator, updated_node: cst.Decorator) -> cst.Decorator:
        call = updated_node.decorator
        if not isinstance(call, cst.Call):
            return updated_node
        kept = [arg for arg in call.args if not m.matches(arg, m.Arg(keyword=m.Name("s_tir")))]
        if len(kept) == len(call.args):
            return updated_node
        if kept:
            kept[-1] = kept[-1].with_changes(comma=call.args[-1].comma)
        return updated_node.with_changes(decorator=call.with_changes(args=kept) if kept else call.func)


class Typed(Current):
    """Signatures take the spelling that type checkers accept, where one exists."""

    def __init__(self, t: str, i: str, sizes: set[str], others: set[str], literal: str) -> None:
        super().__init__(t, i)
        self.others = others  # the file's names that cannot become a `T.Dim`
        self.taken: set[str] = set()  # the function's own names, which a string in a shape may mean
        self.literal = literal
        self.imports: set[str] = set()
        self.dims = set(sizes)

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        self.taken = {param.name.value for param in node.params.params}

    def leave_Param(self, original_node: cst.Param, updated_node: cst.Param) -> cst.Param:
        given = updated_node.annotation
        if given is None or not isinstance(call := given.annotation, cst.Call):
            return updated_node
        typed = self.buffer_type(call.args) if self.is_t(call.func, "Buffer") else None
        if typed is None:
            return updated_node
        annotation = given.with_changes(annotation=cst.parse_expression(typed))
        return updated_node.with_changes(annotation=annotation)

    def buffer_type(self, args: Sequence[cst.Arg]) -> str | None:
        places = ("shape", "dtype", "data")
        given = {a.keyword.value if a.keyword else places[min(at, 2)]: a.value for at, a in enumerate(args)}
        dtype = _string(given.pop("dtype", cst.SimpleString('"float32"')))
        shape = given.pop("shape", None)
        if given or dtype not in SCALARS or shape is None or any("#" in _code(arg) for arg in args):
            return None
        if isinstance(shape, cst.Tuple | cst.List):
            parts = [part if isinstance(part, cst.StarredElement) else part.value for part in shape.elements]
        elif isinstance(shape, cst.Integer):
            parts = [shape]
        else:
            return None  # a name may hold a shape of any rank
        texts = [(isinstance(part, cst.BaseExpression) and _string(part)) or _code(part) for part in parts]
        quoted = (text for part, text in zip(parts, texts, strict=True) if text != _code(part))
        named = {name for text in quoted for name in mentioned(ast.parse(text.strip()))} - {"T"}
        if any(isinstance(part, cst.StarredElement) for part in parts) or named & (self.others | self.taken):
            return None
        self.dims |= named
        return f"{self.t}.Buffer[{', '.join([f'{self.t}.{dtype}', *map(self.extent, texts)])}]"

    def extent(self, text: str) -> str:
        if text in self.dims:
            return text
        if not text.isdecimal():
            self.imports.add("Annotated")
            return f"Annotated[int, {text}]"
        self.imports.add("Literal" if self.literal == "Literal" else "Literal as L")
        return f"{self.literal}[{text}]"

    def leave_FunctionDef(self, original_node: object, updated_node: cst.FunctionDef) -> cst.FunctionDef:
        decorators = [getattr(part.decorator, "func", part.decorator) for part in updated_node.decorators]
        gives_value = m.findall(updated_node, m.Return(value=m.DoNotCare()) | m.Attribute(attr=m.Name("ret")))
        is_kernel = any(self.is_t(part, "prim_func") for part in decorators)
        if updated_node.returns or gives_value or not is_kernel:
            return updated_node
        return updated_node.with_changes(returns=cst.Annotation(cst.Name("None")))

    def leave_ClassDef(self, original_node: cst.ClassDef, updated_node: cst.ClassDef) -> cst.ClassDef:
        if updated_node.bases or not self.i:
            return updated_node
        return updated_node.with_changes(bases=[cst.Arg(cst.parse_expression(f"{self.i}.Module"))])


def mentioned(item: ast.AST) -> set[str]:
    return {part.id for part in ast.walk(item) if isinstance(part, ast.Name)}
