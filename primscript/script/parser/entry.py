"""The decorators of functions: what to parse, and in which environment."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from importlib import import_module
from types import FrameType, FunctionType
from typing import TYPE_CHECKING, Any, cast

from primscript.ir.core import PrimFunc, S
from primscript.ir.core.errors import Error, TypeMismatchError
from primscript.script.parser import memo
from primscript.script.parser.source import local_names, locate

if TYPE_CHECKING:
    from primscript.script.parser.modules import Members

UNBOUND = object()  # an enclosing function's variable that has no value yet
# Where `primscript check` collects errors. A function that has one becomes an empty kernel.
collected_errors: ContextVar[list[Error] | None] = ContextVar("collected_errors", default=None)


class Definition:
    """A decorated function, not yet parsed, with the values of the names around it.

    `parser` names the module whose `declare` and `parse` take it.
    """

    def __init__(self, function: FunctionType, parser: str, options: dict[str, Any]) -> None:
        if not isinstance(function, FunctionType):
            raise TypeMismatchError(f"this decorator goes on a `def`, not on {function!r}")
        function = inspect.unwrap(function)
        self.function, self.parser, self.options = function, parser, options
        self.file, self.tree = locate(function)
        # From 3.14 Python evaluates them on first use, and by then a class may have rebound their names.
        self.annotations = function.__annotations__
        self.name: str = function.__name__ if options.get("name") is None else options["name"]
        home = _defining_frame(function)
        header = self.file.lines[home.f_code.co_firstlineno - 1] if home and _is_class_body(home) else ""
        self.in_decorated_class = header.lstrip().startswith("@")
        self._seen = {} if home is None else _enclosing_variables(home)

    @functools.cached_property
    def enclosing(self) -> dict[str, Any]:
        """What an annotation sees of the functions around it. Python keeps only some of their variables."""
        hidden = {name: UNBOUND for outer in self.file.enclosing[self.tree] for name in local_names(outer)}
        generic = {item.__name__: item for item in getattr(self.function, "__type_params__", ())}
        return hidden | next(self.variables()) | self._seen | generic

    def variables(self) -> Iterator[dict[str, Any]]:
        return free_variables(self.function)

    def _module(self) -> Any:
        return import_module(f"primscript.script.parser.{self.parser}")

    def declare(self, members: Members) -> Any:
        """What the other functions of its module see of it."""
        return self._module().declare(self, members)

    def parse(self, members: Members | None = None) -> Any:
        def parse() -> Any:
            return self._module().parse(self, members)

        try:
            return memo.remembered(self, parse) if self.parser == "kernel" and members is None else parse()
        except Error as error:
            if (errors := collected_errors.get()) is None or self.parser == "macro":
                raise
            errors.append(error)
            return PrimFunc((), S.seq(), name=self.name)

    @functools.cached_property
    def _alone(self) -> Any:
        return self.parse()

    def __get__(self, instance: object, owner: object = None) -> Any:
        """In a class that turns out not to be a module, it is parsed when first used."""
        return self._alone


def free_variables(function: FunctionType) -> Iterator[dict[str, Any]]:
    """Where the body's free names are looked up, in order."""
    closure = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            closure[name] = cell.cell_contents
        except ValueError:
            closure[name] = UNBOUND
    yield from (closure, function.__globals__, cast(Any, function).__builtins__)


def _is_class_body(frame: FrameType) -> bool:
    return not frame.f_code.co_flags & inspect.CO_OPTIMIZED and "__qualname__" in frame.f_locals


def _defining_frame(function: FunctionType) -> FrameType | None:
    """The frame that ran the `def`. It is the caller's, unless a helper applies the decorator."""
    code, frame = function.__code__, inspect.currentframe()
    scope = code.co_qualname.rpartition(".")[0].removesuffix(".<locals>") or "<module>"
    while frame and (frame.f_code.co_qualname, frame.f_code.co_filename) != (scope, code.co_filename):
        frame = frame.f_back
    return frame


def _enclosing_variables(frame: FrameType) -> dict[str, Any]:
    """What an annotation can see besides the body's free names."""
    found: dict[str, Any] = {}
    while _is_class_body(frame) and frame.f_back:
        found = dict(frame.f_locals) | found
        frame = frame.f_back
    return found if frame.f_locals is frame.f_globals else dict(frame.f_locals) | found


def define(function: Any, parser: str, options: dict[str, Any]) -> Any:
    """Serve a decorator, used bare or with options."""

    def decorate(function: Any) -> Any:
        definition = Definition(getattr(function, "__func__", function), parser, options)
        # A member of a decorated class may call its siblings, so it waits for `ir_module`.
        return definition if definition.in_decorated_class else definition.parse()

    return decorate if function is None else decorate(function)


def prim_func(
    func: Callable[..., Any] | None = None,
    *,
    private: bool = False,
    check_well_formed: bool = True,
    s_tir: bool = True,
    name: str | None = None,
) -> Any:
    """Parse a function as a kernel. `name` is for a name that Python cannot spell."""
    return define(func, "kernel", {"private": private, "check": check_well_formed, "name": name})


def macro(func: Callable[..., Any] | None = None, *, hygienic: bool = True) -> Any:
    """Make a function whose statements are inserted wherever a kernel calls it.

    With `hygienic` off, its free names are looked up where it is called.
    """
    return define(func, "macro", {"hygienic": hygienic})
