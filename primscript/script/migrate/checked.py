"""Migrating a file one program at a time. A program changes only if it is shown to stay equal."""

import ast
import copy
import re
from dataclasses import dataclass, field
from typing import Any

import libcst as cst

from primscript._tvm_names import own_module
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import Error, LimitError, ScriptError
from primscript.script import running
from primscript.script.migrate.imports import Imports, with_preamble
from primscript.script.migrate.spellings import Current, Typed, mentioned
from primscript.script.parser.source import SourceFile, bound_names, check_depth, first_line, is_decorated

Unit = ast.FunctionDef | ast.ClassDef
_TYPE_VAR = re.compile(r"(\w+) = (?:typing\.)?TypeVar\([\"']\1[\"']\)")
_DECORATORS = ("prim_func", "function", "ir_module", "macro", "inline")


@dataclass
class Migration:
    text: str
    notes: list[str] = field(default_factory=list)  # about what was left as it is


def migrate(text: str, filename: str = "<script>", typed: bool = False) -> Migration:
    """The text with its imports and spellings brought up to date, and every other byte as it was."""
    old = running.read(text, filename)
    check_depth(old, old.tree)
    programs, notes = {}, []
    for position, unit in enumerate(_units(old)):
        try:
            programs[position] = _program(old, unit)
        except Error as error:
            notes.append(f"`{unit.name}` is left as it is, since it cannot be checked: {error}")
    imports, t = Imports(), _namespace(old, "tir", "tirx")
    # Text for `from_source` imports neither namespace, and has both.
    t, i = ("T", "I") if t is None else (t, _namespace(old, "ir") or "")
    try:
        module, chosen = _parsed(text).visit(imports), set(programs)
        module = _typed(module, old, chosen, t, i) if typed else module.visit(_InUnits(Current(t, i), chosen))
    except RecursionError:
        raise LimitError(f"{filename} has an expression too deep to rewrite") from None
    new = running.read(module.code, filename)
    for position, unit in enumerate(_units(new)):
        # A macro has no IR of its own, and is checked through the kernels that call it.
        is_checked = position in programs and not is_decorated(unit, "macro", "inline")
        if is_checked and not structural_equal(programs[position], _program(new, unit)):
            raise ScriptError(f"migrating would change `{unit.name}`, so nothing is changed")
    notes += [f"the import of `{name}` is left as it is, since primscript has none" for name in imports.left]
    return Migration("\ufeff" * text.startswith("\ufeff") + module.code, notes)


def _parsed(text: str) -> cst.Module:
    try:
        return cst.parse_module(text.removeprefix("\ufeff"))
    except cst.ParserSyntaxError as error:
        raise ScriptError(f"libcst cannot read this file: {error}") from None


def _units(file: SourceFile) -> list[Unit]:
    """The kernels, macros, graph functions and modules that stand in no other, in order."""
    found: list[Unit] = []
    for item in sorted(file.enclosing, key=first_line):
        is_inside = bool(found) and item.lineno <= (found[-1].end_lineno or 0)
        if isinstance(item, Unit) and is_decorated(item, *_DECORATORS) and not is_inside:
            found.append(item)
    return found


def _program(file: SourceFile, unit: Unit) -> Any:
    """Parse one program, running only the statements that define the names that it needs."""
    around = file.enclosing[unit]
    arguments = bound_names(*(function.args for function in around))
    needed, chosen = mentioned(unit), list[ast.stmt]([unit])
    if isinstance(unit, ast.FunctionDef):
        needed -= bound_names(*unit.body) - mentioned(unit.args)
    if hidden := needed & arguments - bound_names(*(a for a in ast.walk(unit) if isinstance(a, ast.arg))):
        raise ScriptError(f"it depends on the argument `{min(hidden)}`")
    earlier = [s for scope in (file.tree, *around) for s in scope.body if (s.end_lineno or 0) < unit.lineno]
    for statement in reversed(earlier):
        if isinstance(statement, ast.Import | ast.ImportFrom):
            statement = _narrowed(statement, needed)
        if needed & bound_names(statement):
            chosen.insert(0, statement)
            needed |= mentioned(statement)
    # Cut from its function, a nested program must not look for that function's variables.
    alone = copy.copy(file)
    alone.enclosing = {k: tuple(f for f in outer if f not in around) for k, outer in file.enclosing.items()}
    return running.run(alone, chosen, {}).get(unit.name)


def _narrowed(statement: ast.Import | ast.ImportFrom, needed: set[str]) -> ast.stmt:
    """An import of only the needed names, since the others may not exist here."""
    names = [alias for alias in statement.names if bound_names(alias) & needed]
    if isinstance(statement, ast.ImportFrom):
        return ast.copy_location(ast.ImportFrom(statement.module, names, statement.level), statement)
    roots = [ast.alias("tvm") if a.name.startswith("tvm.") and not a.asname else a for a in names]
    return ast.fix_missing_locations(ast.copy_location(ast.Import(roots), statement))


def _namespace(file: SourceFile, *modules: str) -> str | None:
    """The name under which the file imports one of the script namespaces."""
    for item in ast.walk(file.tree):
        if isinstance(item, ast.ImportFrom) and own_module(item.module or "") == "primscript.script":
            for alias in item.names:
                if alias.name in modules:
                    return alias.asname or alias.name
    return None


class _InUnits(cst.CSTTransformer):
    """Applies a transformer to the chosen programs, which it counts as `_units` does."""

    def __init__(self, inner: cst.CSTTransformer, chosen: set[int]) -> None:
        self.inner, self.chosen, self.count = inner, chosen, 0

    def on_visit(self, node: cst.CSTNode) -> bool:
        return not isinstance(node, cst.SimpleStatementLine) and not self._is_unit(node)

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if not self._is_unit(original_node):
            return updated_node
        self.count += 1
        return updated_node.visit(self.inner) if self.count - 1 in self.chosen else updated_node

    def _is_unit(self, node: cst.CSTNode) -> bool:
        named = (getattr(part.decorator, "func", part.decorator) for part in getattr(node, "decorators", ()))
        return any(isinstance(part, cst.Attribute) and part.attr.value in _DECORATORS for part in named)


def _typed(module: cst.Module, file: SourceFile, chosen: set[int], t: str, i: str) -> cst.Module:
    bound = bound_names(*file.tree.body)
    classes = [item for item in file.tree.body if isinstance(item, ast.ClassDef)]
    dims = {item.name for item in classes if any(getattr(base, "attr", "") == "Dim" for base in item.bases)}
    body = list(module.body)
    for position, line in enumerate(body):
        code = module.code_for_node(line.with_changes(leading_lines=())).strip()
        if (match := _TYPE_VAR.fullmatch(code)) and _is_only_a_size(file, match[1]):
            dims.add(match[1])
            declaration = cst.parse_statement(f"class {match[1]}({t}.Dim): ...")
            body[position] = declaration.with_changes(leading_lines=line.leading_lines)
    has_short_literal = "Literal as L" in module.code or "L" not in bound | mentioned(file.tree)
    changer = Typed(t, i, dims, bound - dims, "L" if has_short_literal else "Literal")
    module = module.with_changes(body=body).visit(_InUnits(changer, chosen))
    needed = [name for name in sorted(changer.imports) if name.split()[-1] not in bound]
    declarations = [f"class {name}({t}.Dim): ..." for name in sorted(changer.dims - dims)]
    return with_preamble(module, [f"from typing import {name}" for name in needed], declarations)


def _is_only_a_size(file: SourceFile, name: str) -> bool:
    """Whether a `TypeVar` is used by programs, and by no other Python."""
    units = _units(file)
    uses = [part.lineno for part in ast.walk(file.tree) if isinstance(part, ast.Name) and part.id == name]
    outside = [at for at in uses if not any(first_line(u) <= at <= (u.end_lineno or 0) for u in units)]
    return len(outside) == 1 < len(uses)
