"""What `compile` returns: functions by name, ready to call."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

from primscript.backend.runtime.device import Device
from primscript.backend.runtime.tensor import device_of
from primscript.backend.system.lock import COMPILING
from primscript.ir.core import IRModule, upward
from primscript.ir.core.errors import TargetError, UnknownKeyError, suggest
from primscript.ir.core.generic import GenericKernel, dispatcher
from primscript.ir.core.target import Target

if TYPE_CHECKING:
    from primscript.backend.runtime.timing import BenchmarkResult

Functions = Mapping[str, Callable[..., Any]]


class Function:
    """One function of a built module."""

    # As a slot, `__call__` leads straight to native code, with no Python frame between.
    __slots__ = ("__call__", "module", "name")
    __call__: Callable[..., Any]

    def __init__(self, module: Module, name: str) -> None:
        self.module, self.name, self.__call__ = module, name, module.functions[name]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self.module, self.name)

    def __repr__(self) -> str:
        return f"<function {self.name} for {self.module.target}>"


class Module:
    """Compiled functions. Calling the module calls `main`, or its only public function.

    A back end gives the program as the user wrote it, and a callable for each public kernel.
    It overrides `sources`.
    """

    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(self, program: IRModule, target: Target, functions: Functions, checked: bool = True) -> None:
        self.program, self.target, self.checked = program, target, checked
        self.functions = dict(functions)
        self.rebuild: tuple[Any, ...] = ()  # the call that makes it again, which the driver fills in
        self.entry_name = next(iter(functions)) if len(functions) == 1 else "main"
        self.__call__ = self.functions.get(self.entry_name, self._no_entry)
        if isinstance(program, GenericKernel):
            self.entry_name = program.name
            self.__call__ = self.functions[program.name] = dispatcher(program, self.functions.__getitem__)

    def _no_entry(self, *args: Any, **keywords: Any) -> NoReturn:
        hint = f'call one of its functions ({", ".join(self.functions) or "none"}) as built["name"]'
        raise UnknownKeyError(f"the module has no `main`; {hint}")

    def __getitem__(self, name: str) -> Function:
        symbols = {func.attrs.get("global_symbol"): key for key, func in self.program.functions.items()}
        found = name if name in self.functions else ({"main": self.entry_name} | symbols).get(name)
        if found not in self.functions:
            hint = suggest(str(name), self.functions) or f"; it has {', '.join(self.functions) or 'none'}"
            raise UnknownKeyError(f"the module has no public function `{name}`{hint}")
        return Function(self, found)

    def __contains__(self, name: str) -> bool:
        return name in self.functions

    def sources(self) -> Mapping[str, Callable[[], str]]:
        """For each format, what makes the text. The first is the default."""
        return {}

    def inspect_source(self, fmt: str = "") -> str:
        """The generated code, in one of the target's formats."""
        formats = self.sources()
        chosen = fmt or next(iter(formats), "")
        if chosen not in formats:
            choices = ", ".join(formats) or "none"
            raise TargetError(f"{self.target.kind} has no source format {fmt!r}; it has {choices}")
        with COMPILING:
            return formats[chosen]()

    def time_evaluator(
        self,
        func_name: str | None = None,
        dev: Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
    ) -> Callable[..., BenchmarkResult]:
        """A function that takes a kernel's arguments, and times calls with them."""
        from primscript.backend.runtime.timing import measure

        function = self[func_name or self.entry_name]
        return lambda *args: measure(function, args, dev or device_of(args), number, repeat, min_repeat_ms)

    def export_library(
        self,
        file_name: str | os.PathLike[str],
        *,
        prefix: str | None = None,
        cc: str | None = None,
        options: Sequence[str] | None = None,
    ) -> None:
        """Write a library that `runtime.load_module`, or a C program, can load.

        C names begin with `prefix`. `cc` is the compiler that links, and `options` are for it.
        """
        upward.export_program(self.program, self.target, file_name, self.checked, prefix, cc, options or ())

    def __reduce__(self) -> tuple[Any, ...]:
        # The program travels and not its code, since the process that loads it may have another CPU.
        return self.rebuild

    def __repr__(self) -> str:
        return f"<module for {self.target} with {', '.join(self.functions)}>"

    # TVM wraps a module in an executable, and keeps device code in modules that it imports.

    def jit(self) -> Self:
        return self

    @property
    def mod(self) -> Self:
        return self

    @property
    def imports(self) -> list[Self]:
        return [self]

    imported_modules = imports
    get_source = inspect_source

    def get_function(self, name: str, query_imports: bool = False) -> Function:
        return self[name]


def public_names(program: IRModule) -> list[str]:
    """The kernels that can be called from outside: those that are not private, or else all."""
    kernels = program.kernels()
    return [name for name, func in kernels.items() if not func.private] or list(kernels)
