"""What later statements will do to a name, which decides whether it needs a mutable local."""

import ast
import functools
from collections.abc import Callable, Iterator

from primscript.script.parser.source import bound_names

# Calls whose result is a new symbol, so that assigning it defines a name and changes no value.
_DEFINERS = {"spatial", "reduce", "scan", "opaque", "remap", "S", "R", "launch_thread", "env_thread"}
_JUMPS = (ast.Return, ast.Break, ast.Continue)


def _targets(stmt: ast.stmt) -> set[str]:
    """The names that a statement's own line binds."""
    if isinstance(stmt, ast.FunctionDef):
        return {stmt.name}
    if isinstance(stmt, ast.With):
        targets = [item.optional_vars for item in stmt.items]
    else:
        targets = getattr(stmt, "targets", None) or [getattr(stmt, "target", None)]
    return bound_names(*filter(None, targets))


def _assigned(stmt: ast.stmt) -> set[str]:
    if not isinstance(stmt, ast.Assign | ast.AugAssign | ast.AnnAssign):
        return set()
    defines = isinstance(stmt.value, ast.Call) and getattr(stmt.value.func, "attr", "") in _DEFINERS
    return set() if defines else _targets(stmt)


def _below(stmt: ast.stmt) -> Iterator[ast.stmt]:
    stack = [stmt]
    while stack:
        item = stack.pop()
        yield item
        if not isinstance(item, ast.FunctionDef):  # whose names are its own
            stack += (*getattr(item, "body", ()), *getattr(item, "orelse", ()))


def has_jumps(loop: ast.For) -> bool:
    """Whether it has a `break` or a `continue` of its own."""
    stack = list(loop.body)
    while stack and not isinstance(stack[-1], ast.Break | ast.Continue):
        if isinstance(item := stack.pop(), ast.If | ast.With):
            stack += (*item.body, *getattr(item, "orelse", ()))
    return bool(stack)


def _chain(stmt: ast.If) -> list[ast.If]:
    """An `if` and its `elif`s."""
    found = [stmt]
    while len(rest := found[-1].orelse) == 1 and isinstance(rest[0], ast.If):
        found.append(rest[0])
    return found


def _arms(stmt: ast.If) -> list[list[ast.stmt]]:
    """The bodies of an `if`, its `elif`s, and its `else`, which may be empty."""
    links = _chain(stmt)
    return [*(link.body for link in links), links[-1].orelse]


class Lookahead:
    """Answers for one function."""

    def __init__(self, function: ast.FunctionDef, is_size: Callable[[str], bool] = lambda _: False) -> None:
        self.function, self.is_size = function, is_size
        parameters = {item.arg for item in ast.walk(function.args) if isinstance(item, ast.arg)}
        statements = [inner for stmt in function.body for inner in _below(stmt)]
        self.locals = parameters | {name for stmt in statements for name in _targets(stmt)}
        self._last: dict[int, tuple[dict[str, int], dict[str, int]]] = {}

    def last_assignments(self, body: list[ast.stmt]) -> tuple[dict[str, int], dict[str, int]]:
        """For each name, the last statement that assigns it at all, and that does so from a nested body."""
        if id(body) not in self._last:
            anywhere: dict[str, int] = {}
            nested: dict[str, int] = {}
            for position, stmt in enumerate(body):
                names = {name for inner in _below(stmt) for name in self._changed(inner)}
                anywhere.update(dict.fromkeys(names, position))
                nested.update(dict.fromkeys(self._nested(stmt, names) if names else (), position))
            self._last[id(body)] = anywhere, nested
        return self._last[id(body)]

    def _changed(self, stmt: ast.stmt) -> set[str]:
        if isinstance(stmt, ast.For):
            return {name for name in _targets(stmt) if self.index_escapes(stmt, name)}
        return _assigned(stmt)

    def index_escapes(self, loop: ast.For, name: str) -> bool:
        return self._is_read_next(name, loop.end_lineno or 0)

    def _nested(self, stmt: ast.stmt, names: set[str]) -> set[str]:
        if isinstance(stmt, ast.If) and self._is_static(stmt):
            return {name for arm in _arms(stmt) for name in self.last_assignments(arm)[1]}
        return names if hasattr(stmt, "body") else set()

    def _is_static(self, stmt: ast.If) -> bool:
        """Whether the tests use only fixed outside values, so that one arm is chosen during the parse."""
        return not any(self._is_dynamic(part) for link in _chain(stmt) for part in ast.walk(link.test))

    def _is_dynamic(self, part: ast.AST) -> bool:
        is_call = isinstance(part, ast.Call) and getattr(part.func, "attr", "") == "bool"
        return is_call or (isinstance(part, ast.Name) and (part.id in self.locals or self.is_size(part.id)))

    def escaping(self, stmt: ast.If) -> set[str]:
        """The names that every arm assigns, and that are next mentioned by reading them."""
        end = stmt.end_lineno or 0
        return {name for name in self._always_assigned([stmt]) if self._is_read_next(name, end)}

    def _always_assigned(self, body: list[ast.stmt]) -> set[str]:
        names: set[str] = set()
        for stmt in body:
            if isinstance(stmt, ast.If):
                staying = [arm for arm in _arms(stmt) if not (arm and isinstance(arm[-1], _JUMPS))]
                names |= set.intersection(*map(self._always_assigned, staying)) if staying else set()
            else:
                names |= _assigned(stmt)
        return names

    def is_read_from(self, name: str, start: int) -> bool:
        """Whether that line or a later one reads the name."""
        return any(line >= start and not stored for line, stored in self._mentions.get(name, ()))

    def reads(self, name: str) -> int:
        return sum(not stored for _, stored in self._mentions.get(name, ()))

    def _is_read_next(self, name: str, after: int) -> bool:
        return next((not stored for line, stored in self._mentions[name] if line > after), False)

    @functools.cached_property
    def _mentions(self) -> dict[str, list[tuple[int, bool]]]:
        found: dict[str, list[tuple[int, bool]]] = {}
        for item in ast.walk(self.function):
            if isinstance(item, ast.Name):
                found.setdefault(item.id, []).append((item.lineno, isinstance(item.ctx, ast.Store)))
            elif isinstance(item, ast.AugAssign) and isinstance(item.target, ast.Name):
                found.setdefault(item.target.id, []).append((item.lineno, False))
        return {name: sorted(places) for name, places in found.items()}
