"""Rewriting a file's imports of TVM, and adding those that the typed spelling needs."""

import importlib.util
import sys
from typing import Any

import libcst as cst
from libcst.helpers import get_full_name_for_node

from primscript._tvm_names import RENAMED, own_module


def _exists(module: str, member: str = "*") -> bool:
    try:
        found = importlib.import_module(module)
        return member == "*" or hasattr(found, member) or bool(importlib.util.find_spec(f"{module}.{member}"))
    except ImportError:
        return False


class Imports(cst.CSTTransformer):
    """An import of something that this package lacks stays as it is, and is listed in `left`."""

    def __init__(self) -> None:
        self.left: list[str] = []

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> cst.Import:
        return updated_node.with_changes(names=[self._module(alias) for alias in updated_node.names])

    def _module(self, alias: cst.ImportAlias) -> cst.ImportAlias:
        old = alias.evaluated_name
        if (new := own_module(old)) == old:
            return alias
        if not _exists(new):
            self.left.append(old)
            return alias
        if alias.asname:
            return alias.with_changes(name=cst.parse_expression(new))
        # `import tvm.testing` binds `tvm`, and our submodules load when they are used.
        return alias.with_changes(name=cst.Name("primscript"), asname=cst.AsName(cst.Name("tvm")))

    def leave_ImportFrom(self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom) -> cst.ImportFrom:
        old = (updated_node.module and get_full_name_for_node(updated_node.module)) or ""
        if updated_node.relative or (new := own_module(old)) == old:
            return updated_node
        aliases = [] if isinstance(updated_node.names, cst.ImportStar) else updated_node.names
        members = [alias.evaluated_name for alias in aliases] or ["*"]
        if missing := [name for name in members if not _exists(new, RENAMED.get(name, name))]:
            self.left += [f"{old}.{name}" for name in missing]
            return updated_node
        names = [_member(alias) for alias in aliases] or updated_node.names
        return updated_node.with_changes(module=cst.parse_expression(new), names=names)

    def leave_Attribute(self, original_node: cst.Attribute, updated_node: cst.Attribute) -> cst.Attribute:
        name = updated_node.attr.value
        is_renamed = name in RENAMED and get_full_name_for_node(updated_node.value) in ("tvm", "tvm.script")
        return updated_node.with_changes(attr=cst.Name(RENAMED[name])) if is_renamed else updated_node

    def visit_ImportAlias(self, node: cst.ImportAlias) -> bool:
        return False

    def visit_ImportFrom(self, node: cst.ImportFrom) -> bool:
        return False


def _member(alias: cst.ImportAlias) -> cst.ImportAlias:
    old = alias.evaluated_name
    if old not in RENAMED:
        return alias
    return alias.with_changes(name=cst.Name(RENAMED[old]), asname=alias.asname or cst.AsName(cst.Name(old)))


def _is_import(line: cst.CSTNode) -> bool:
    return isinstance(line, cst.SimpleStatementLine) and isinstance(line.body[0], cst.Import | cst.ImportFrom)


def _is_standard_import(module: cst.Module, line: Any) -> bool:
    if not _is_import(line):
        return False
    return module.code_for_node(line.body[0]).split()[1].strip(",").split(".")[0] in sys.stdlib_module_names


def with_preamble(module: cst.Module, imports: list[str], declarations: list[str]) -> cst.Module:
    """The module with more imports after those of the standard library, and declarations after all."""
    body = list(module.body)
    start = first = int(module.get_docstring() is not None)
    while first < len(body) and _is_standard_import(module, body[first]):
        first += 1
    # Declarations need `T`, so they follow the last import that precedes any definition.
    definitions = (at for at, line in enumerate(body) if isinstance(line, cst.FunctionDef | cst.ClassDef))
    stop = next(definitions, len(body))
    last = max((at + 1 for at in range(first, stop) if _is_import(body[at])), default=first)
    blank = [cst.EmptyLine()] * 2
    body[last:last] = [cst.parse_statement(line).with_changes(leading_lines=blank) for line in declarations]
    added = [cst.parse_statement(line) for line in imports]
    if added and start == first < len(body) and _is_import(body[first]):
        # They take its place under the docstring.
        added[0] = added[0].with_changes(leading_lines=body[first].leading_lines)
        body[first] = body[first].with_changes(leading_lines=[cst.EmptyLine()])
    body[first:first] = added
    return module.with_changes(body=body)
