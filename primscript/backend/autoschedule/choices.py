"""The values that the rules choose, which `tune` may choose otherwise."""

from collections.abc import Iterable
from typing import TypeVar, cast

# A choice is the value itself, and never a position in a list, so that it outlives changes to the rules.
Choice = int | str
Value = TypeVar("Value", int, str)


class Choices:
    def __init__(self, values: dict[str, Choice] | None = None) -> None:
        self.values = values or {}
        self.asked: dict[str, tuple[Choice, tuple[Choice, ...]]] = {}  # each name's default and options
        self.taken: set[str] = set()

    def pick(self, name: str, default: Value, options: Iterable[Value]) -> Value:
        """The value given for `name` if it is one of the options, or else the default."""
        allowed: tuple[Choice, ...] = tuple(dict.fromkeys((default, *options)))
        self.asked[name] = (default, allowed)
        if self.values.get(name) not in allowed:
            return default
        self.taken.add(name)
        return cast(Value, self.values[name])
