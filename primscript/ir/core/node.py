"""Frozen nodes whose fields have roles, and the one traversal that serves them all.

A field is a *child* unless it says otherwise. Children may be nodes, or tuples and dicts that
hold them. Nothing here recurses over the depth of a program.
"""

import dataclasses
import enum
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar, cast, dataclass_transform

from primscript.ir.core import upward

N = TypeVar("N", bound="Node")
In = TypeVar("In")
Out = TypeVar("Out")


class Role(enum.Enum):
    CHILD = enum.auto()
    DEFINITION = enum.auto()  # a child that introduces the variables and buffers in it
    REFERENCE = enum.auto()  # a buffer defined elsewhere: compared and replaced, never entered
    DATA = enum.auto()  # a plain value that counts for equality
    IGNORED = enum.auto()  # names, positions and comments


def definition(**options: Any) -> Any:
    return dataclasses.field(metadata={"role": Role.DEFINITION}, **options)


def reference(**options: Any) -> Any:
    return dataclasses.field(metadata={"role": Role.REFERENCE}, **options)


def data(**options: Any) -> Any:
    return dataclasses.field(metadata={"role": Role.DATA}, **options)


def ignored(**options: Any) -> Any:
    return dataclasses.field(metadata={"role": Role.IGNORED}, **options)


class Plan(NamedTuple):
    """A class's fields, sorted by what a traversal does with them."""

    roles: tuple[tuple[str, Role], ...]
    children: tuple[str, ...]
    definitions: tuple[str, ...]
    references: tuple[str, ...]
    arguments: tuple[str, ...]


class Node:
    """Anything in a program. Nodes hash by identity; `structural_equal` compares by content."""

    __slots__ = ()
    plan: ClassVar[Plan]
    # A symbol, such as a variable or a buffer, is the same thing wherever the object appears.
    is_symbol: ClassVar[bool] = False

    def script(self, dialect: str = "classic", **tvm_options: object) -> str:
        """The node as script text, in the dialect "classic", "typed" or "tvm". TVM's options are ignored."""
        return str(upward.print_script(self, dialect))

    def show(self, dialect: str = "classic", **tvm_options: object) -> None:
        """Print the script, highlighted in a terminal or a notebook."""
        upward.show(self, dialect)

    def _repr_html_(self) -> str:
        return str(upward.html(self))

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return self.script().rstrip()

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (type(self), _arguments(self))


class Root(Node):
    """A node that is pickled on its own, such as a function."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        # Children come first and so are in pickle's memo, which keeps it from recursing.
        return _restore, (type(self), post_order(self)[:-1], _arguments(self))


def _arguments(item: Node) -> dict[str, Any]:
    return {name: getattr(item, name) for name in item.plan.arguments}


def _restore(cls: type[N], *parts: Any) -> N:
    return cls(**parts[-1])


@dataclass_transform(
    frozen_default=True,
    eq_default=False,
    field_specifiers=(definition, reference, data, ignored, dataclasses.field),
)
def node(cls: type[N]) -> type[N]:
    """Declare a node class. Its fields are traversed in the order that they are written."""
    made = dataclasses.dataclass(frozen=True, slots=True, eq=False, repr=False)(cls)
    fields = dataclasses.fields(cast(Any, made))
    roles = tuple((field.name, field.metadata.get("role", Role.CHILD)) for field in fields)
    made.plan = Plan(
        roles,
        tuple(name for name, role in roles if role in (Role.CHILD, Role.DEFINITION)),
        tuple(name for name, role in roles if role is Role.DEFINITION),
        tuple(name for name, role in roles if role is Role.REFERENCE),
        tuple(field.name for field in fields if field.init),
    )
    return made


def set_field(item: Node, name: str, value: object) -> None:
    """Fill in a field while a node is being made, or give a symbol its name."""
    object.__setattr__(item, name, value)


def replace(item: N, /, **changes: Any) -> N:
    """A copy of the node with some fields changed."""
    return type(item)(**(_arguments(item) | changes))


def children(item: Node) -> list[Node]:
    found: list[Node] = []
    for name in item.plan.children:
        value = getattr(item, name)
        if isinstance(value, Node):
            found.append(value)
        elif value:
            _gather(value, found)
    return found


def _gather(value: object, found: list[Node]) -> None:
    if isinstance(value, Node):
        found.append(value)
    elif isinstance(value, tuple):
        for part in value:
            if isinstance(part, Node):
                found.append(part)
            else:
                _gather(part, found)
    elif isinstance(value, dict):
        _gather(tuple(value.values()), found)


def walk(root: object, enter: Callable[[Node], bool] | None = None) -> Iterator[Node]:
    """Each distinct node under `root`, parents first. `enter` can keep the walk out of a node."""
    stack: list[Node] = []
    _gather(root, stack)
    stack.reverse()
    seen: set[int] = set()
    while stack:
        item = stack.pop()
        if id(item) not in seen:
            seen.add(id(item))
            yield item
            if item.plan.children and (enter is None or enter(item)):
                stack += reversed(children(item))


def find(root: object, kind: type[N]) -> list[N]:
    """Each distinct node of one class under `root`, in the order written."""
    return [item for item in walk(root) if isinstance(item, kind)]


def post_order(root: Node, enter: Callable[[Node], bool] | None = None) -> list[Node]:
    """Each distinct node under `root`, children first."""
    order: list[Node] = []
    seen: set[int] = set()
    stack = [(root, iter((root,)))]  # each open node, with its children that are still to visit
    while stack:
        for item in stack[-1][1]:
            if id(item) not in seen:
                seen.add(id(item))
                if item.plan.children and (enter is None or enter(item)):
                    stack.append((item, iter(children(item))))
                    break
                order.append(item)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def tree_size(root: Node) -> int:
    """How many nodes it has, counting a shared one at each use."""
    sizes: dict[Node, int] = {}
    for item in post_order(root):
        sizes[item] = 1 + sum(sizes[child] for child in children(item))
    return sizes[root]


def map_children(item: N, change: Callable[[Any], Any], references: bool = False) -> N:
    """The node with `change` applied to each child. The same node if nothing changed."""
    plan = item.plan
    changes = {}
    for name in plan.children + plan.references if references else plan.children:
        old = getattr(item, name)
        new = change(old) if isinstance(old, Node) else _map_value(old, change)
        if new is not old:
            changes[name] = new
    return replace(item, **changes) if changes else item


def _map_value(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, Node):
        return change(value)
    if isinstance(value, tuple):
        parts = tuple([_map_value(part, change) for part in value])
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
    if isinstance(value, dict) and value:
        old = tuple(value.values())
        new = _map_value(old, change)
        return value if new is old else type(value)(zip(value, new, strict=True))
    return value


def rewrite(
    root: N,
    rule: Callable[[Any], Node | None] | None = None,
    mapping: Mapping[Any, Any] | None = None,
    enter: Callable[[Node], bool] | None = None,
) -> N:
    """Rebuild bottom-up. `rule` sees each node with its new children; None keeps the node.

    Nodes in `mapping` are replaced outright. When a buffer is rebuilt where it is defined, the
    references to it follow.
    """
    done: dict[int, Node] = {id(old): new for old, new in (mapping or {}).items()}

    def current(item: Node) -> Node:
        return done.get(id(item), item)

    def is_open(item: Node) -> bool:
        return id(item) not in done and (enter is None or enter(item))

    for item in post_order(root, is_open if done else enter):
        if id(item) not in done:
            may_change = done and (item.plan.children or item.plan.references)
            rebuilt = map_children(item, current, references=True) if may_change else item
            result = rule(rebuilt) if rule else None
            result = rebuilt if result is None else result
            if result is not item:
                done[id(item)] = result
    return cast(N, current(root))


def substitute(root: N, mapping: Mapping[Any, Any]) -> N:
    """Replace variables, buffers or any other nodes, by identity."""
    return rewrite(root, mapping=mapping) if mapping else root


def descend(step: Callable[[In], Generator[In, Out, Out]], start: In) -> Out:
    """Run a recursive function without Python's stack: `step` yields where it would recurse."""
    stack = [step(start)]
    result: Any = None
    while stack:
        try:
            stack.append(step(stack[-1].send(result)))
            result = None
        except StopIteration as stop:
            stack.pop()
            result = stop.value
    return cast(Out, result)


def each(tasks: Iterable[In]) -> Generator[In, Any, list[Any]]:
    """Within a step of `descend`: recurse on each task in turn, and give the results."""
    results = []
    for task in tasks:
        results.append((yield task))
    return results
