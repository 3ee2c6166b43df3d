"""Comparing programs by content: names, positions and comments do not count."""

import hashlib
import itertools
import math
from collections.abc import Iterator
from typing import Any

from primscript.ir.core import upward
from primscript.ir.core.dtype import float_bits
from primscript.ir.core.errors import ProgramError
from primscript.ir.core.expr import Let, PrimExpr
from primscript.ir.core.module import BaseFunc
from primscript.ir.core.node import Node, Role
from primscript.ir.core.stmt import Axis, Stmt

# The nodes above a token, innermost first, as a linked list.
Trail = tuple[Node, "Trail"] | None


class _Free:
    """A symbol defined outside what is compared. It is equal only to itself."""

    def __init__(self, symbol: Node) -> None:
        self.symbol = symbol

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Free) and other.symbol is self.symbol

    def __repr__(self) -> str:
        return "free"


def _tokens(root: object, map_free_vars: bool, patience: float = math.inf) -> Iterator[tuple[object, Trail]]:
    """Spell out a program so that two are equal exactly when their tokens are.

    A symbol is spelled by the order in which its function defined it. After `patience` nodes, an
    expression that was met before is spelled by that meeting, so that sharing cannot take for ever.
    """
    stack: list[tuple[Any, bool, Trail, dict[int, int]]] = [(root, False, None, {})]
    count, steps = itertools.count(), 0
    met: dict[int, int] = {}
    while stack:
        value, defines, trail, numbers = stack.pop()
        if isinstance(value, Node):
            trail = (value, trail)
            if isinstance(value, BaseFunc):
                numbers = dict(numbers)
            if value.is_symbol:
                if id(value) in numbers and not (defines and _is_redefinition(trail)):
                    yield numbers[id(value)], trail
                    continue
                if not (defines or map_free_vars or value is root):
                    yield _Free(value), trail
                    continue
                numbers[id(value)] = next(count)
            steps += 1
            may_repeat = steps > patience and isinstance(value, PrimExpr) and not value.is_symbol
            if may_repeat and met.setdefault(id(value), steps) < steps:
                yield ("again", met[id(value)]), trail
                continue
            yield type(value).__name__, trail
            for name, role in reversed(value.plan.roles):
                if role is not Role.IGNORED:
                    is_definition = role is Role.DEFINITION or (defines and role is Role.CHILD)
                    stack.append((getattr(value, name), is_definition, trail, numbers))
        elif isinstance(value, tuple | list):
            yield "(", trail
            stack.append((")", False, trail, numbers))
            stack += [(part, defines, trail, numbers) for part in reversed(value)]
        elif isinstance(value, dict):
            # The exported symbol is a name like any other.
            keys = sorted(key for key in value if key != "global_symbol")
            yield ("keys", *keys), trail
            stack += [(value[key], defines, trail, numbers) for key in reversed(keys)]
        else:
            yield _constant(value), trail


def _is_redefinition(trail: Trail) -> bool:
    """Copies of a statement share its symbols, but each copy defines them anew. Shapes only use them."""
    owner = trail[1][0] if trail and trail[1] else None
    return isinstance(owner, Stmt | Axis | Let)


def _constant(value: Any) -> object:
    if isinstance(value, float):
        return float_bits(value)
    if hasattr(value, "tobytes"):
        return str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
    return ("is", int(value) if isinstance(value, int) else value)


def _difference(a: object, b: object, map_free_vars: bool) -> tuple[Trail, Trail] | None:
    sides = (_tokens(side, map_free_vars) for side in (a, b))
    pairs = itertools.zip_longest(*sides, fillvalue=(None, None))
    return next(((left[1], right[1]) for left, right in pairs if left[0] != right[0]), None)


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    """Whether two programs are the same but for names, positions and comments."""
    if not map_free_vars and getattr(lhs, "is_symbol", False) and hasattr(lhs, "serial"):
        return lhs is rhs
    return lhs is rhs or _difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    """Raise a `ValueError` that shows both programs, with their first difference marked."""
    if structural_equal(lhs, rhs, map_free_vars):
        return
    trails = _difference(lhs, rhs, map_free_vars) or (None, None)
    left, right = (_marked(side, trail) for side, trail in zip((lhs, rhs), trails, strict=True))
    raise ProgramError(f"the programs differ where marked.\n\nThe first:\n{left}\nThe second:\n{right}")


def _marked(root: object, trail: Trail) -> str:
    path: list[object] = []
    while trail is not None:
        path.append(trail[0])
        trail = trail[1]
    return upward.print_marked(root, tuple(reversed(path))) if isinstance(root, Node) else repr(root)


def fingerprint(program: object, map_free_vars: bool = False, patience: float = 100_000) -> str:
    """A digest of the content. Equal programs share it, in every process, unless they are huge."""
    text = "\n".join([repr(token) for token, _ in _tokens(program, map_free_vars, patience)])
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def structural_hash(node: object, map_free_vars: bool = False) -> int:
    """A hash that equal programs share."""
    return int(fingerprint(node, map_free_vars, math.inf)[:15], 16)
