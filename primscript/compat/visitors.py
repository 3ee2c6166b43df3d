"""Visiting and rewriting statements and expressions."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from primscript.ir.core import Node, ops
from primscript.ir.core import node as nodes
from primscript.ir.core.expr import Var
from primscript.ir.core.node import N

Rule = Callable[[Any], Node | None] | None


def post_order_visit(stmt: Node, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on each distinct node, children first."""
    for item in nodes.post_order(stmt):
        fvisit(item)


def pre_order_visit(stmt: Node, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on each distinct node, parents first. A false result skips the node's children."""
    entered = False
    for item in nodes.walk(stmt, lambda _: entered):  # noqa: B023
        entered = bool(fvisit(item))


def substitute(node: N, vmap: Mapping[Any, Any]) -> N:
    """Replace variables by expressions, and buffers by buffers."""
    values = {old: ops.as_expr(new, old.dtype) if isinstance(old, Var) else new for old, new in vmap.items()}
    return nodes.substitute(node, values)


def ir_transform(stmt: N, preorder: Rule, postorder: Rule, only_enable: Iterable[str] | None = None) -> N:
    """Rebuild with `preorder`, whose results are final, and then `postorder`. None keeps a node.

    `only_enable` limits both to some classes, named as in "tir.For".
    """
    names = {name.rpartition(".")[2].replace("SBlock", "Block") for name in only_enable or ()}

    def apply(rule: Rule, item: Node) -> Node | None:
        return rule(item) if rule and (not names or type(item).__name__ in names) else None

    final: dict[Node, Node] = {}
    for item in nodes.walk(stmt, lambda parent: parent not in final):
        if (new := apply(preorder, item)) is not None:
            final[item] = new
    return nodes.rewrite(stmt, lambda item: apply(postorder, item), final)
