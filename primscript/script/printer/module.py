"""Printing whole programs, or any fragment of one."""

import re
from typing import Any

from primscript.ir.core import IRModule, PrimFunc, S
from primscript.ir.core.errors import ProgramError, suggest
from primscript.script.printer.dialects import DIALECTS
from primscript.script.printer.expressions import ExpressionPrinter
from primscript.script.printer.page import MARK_START, MARK_STOP, Page, identifier


def print_script(item: object, dialect: str = "classic", marked: tuple[object, object] | None = None) -> str:
    if dialect not in DIALECTS:
        hint = suggest(str(dialect), DIALECTS) or f"; the dialects are {', '.join(DIALECTS)}"
        raise ProgramError(f"unknown dialect {dialect!r}{hint}")
    page = Page(marked)
    page.dialect = dialect
    _print_part(item, dialect, page)
    return page.text()


def _print_part(item: Any, dialect: str, page: Page) -> None:
    if isinstance(item, IRModule):
        _print_module(item, dialect, page)
    elif isinstance(item, PrimFunc):
        DIALECTS[dialect](page).function(item)
    elif isinstance(item, S.Stmt):
        DIALECTS[dialect](page).fragment(item)
    elif type(item).__module__.startswith("primscript.ir.graph."):
        from primscript.script.printer.graph_dialects import GRAPH_DIALECTS  # kernels alone do not load it

        GRAPH_DIALECTS[dialect](page).fragment(item)
    else:
        page.write(ExpressionPrinter(page)(item))


def _print_module(module: IRModule, dialect: str, page: Page) -> None:
    page.imports.add("from primscript.script import ir as I")
    page.module, page.module_name = module, identifier(module.name, "Module")
    bases = "(I.Module)" if dialect == "typed" else ""
    page.write("@I.ir_module")
    with page.block(page.mark(module, module, f"class {page.module_name}{bases}")):
        start = len(page.lines)
        page.write_doc(module.doc)
        if module.attrs:
            page.imports.add("from primscript.script import tir as T")
            page.write(f"I.module_attrs({DIALECTS[dialect](page).text(module.attrs)})")
        for function in module.functions.values():
            if len(page.lines) > start:
                page.write("")
            _print_part(function, dialect, page)


def print_marked(item: object, path: tuple[object, ...]) -> str:
    """The script, with carets under the last node of `path` that has text of its own."""
    # Statements, graph bindings and functions have a span, and lines of their own.
    owners = [p for p in path if isinstance(p, IRModule) or (hasattr(p, "span") and hasattr(p, "comments"))]
    owner = owners[-1] if owners else None
    inner = [part for part in path[-3:] if not any(part is other for other in owners)]
    candidates = [(part, part) for part in owners] + [(part, owner) for part in inner]
    for marked in reversed(candidates):
        if MARK_START in (text := print_script(item, marked=marked)):
            return "".join(map(_underlined, text.splitlines(keepends=True)))
    return print_script(item)


def _underlined(line: str) -> str:
    if MARK_START not in line:
        return line
    pieces = re.split(f"{re.escape(MARK_START)}|{re.escape(MARK_STOP)}", line.rstrip("\n"))
    carets = "".join(" ^"[position % 2] * len(piece) for position, piece in enumerate(pieces))
    return f"{''.join(pieces)}\n{carets.rstrip()}\n"
