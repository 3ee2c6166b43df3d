"""What a schedule keeps: its kernels, its handles and its trace, and how a step commits."""

from __future__ import annotations

import copy
import functools
import inspect
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

import numpy as np

from primscript.ir.analysis.access import footprint
from primscript.ir.analysis.regions import with_regions
from primscript.ir.arith import Analyzer, simplify
from primscript.ir.core import Buffer, E, PrimFunc, S, ops, replace, substitute, upward
from primscript.ir.core.equality import structural_equal
from primscript.ir.core.errors import Error, ScheduleError, UnknownAttributeError, suggest
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.schedule import trace
from primscript.ir.schedule.handles import BlockRV, Handle, LoopRV
from primscript.ir.schedule.site import Kernel, Site

Method = TypeVar("Method", bound=Callable[..., Any])
_SAMPLE_SIZES = (13, 7, 11, 5, 9)  # odd, so that every split is ragged
_TOLERANCE = {16: 5e-2, 32: 1e-3, 64: 1e-9}


def step(method: Method) -> Method:
    """Make a method a step: it is recorded, and it changes nothing unless it succeeds."""
    signature = inspect.signature(method)
    parameters = signature.parameters
    starred = (name for name, parameter in parameters.items() if parameter.kind is parameter.VAR_POSITIONAL)
    trace.STEPS[method.__name__] = next(starred, None)

    @functools.wraps(method)
    def run(self: State, *args: Any, **options: Any) -> Any:
        before = self._kernels
        try:
            try:
                self._arguments = signature.bind(self, *args, **options).arguments
            except TypeError as error:
                raise ScheduleError(str(error)) from None
            del self._arguments["self"]
            result = method(self, *args, **options)
            self._finish(method.__name__, before, result)
        except BaseException as error:
            self._kernels = before
            if isinstance(error, Error):
                raise ScheduleError(f"{method.__name__}: {error.message}") from error.__cause__
            raise
        return result

    return cast(Method, run)


class State:
    def __init__(
        self,
        mod: PrimFunc | IRModule,
        *,
        seed: int | None = None,
        verify: bool = False,
        debug_mask: object = None,
        error_render_level: str = "detail",
        enable_check: bool = True,
    ) -> None:
        """With `verify`, each step is also run against the interpreter. Every step is always checked."""
        self._module = IRModule({"main": mod}) if isinstance(mod, PrimFunc) else replace(as_module(mod))
        self._kernels = {name: Kernel.of(func) for name, func in self._module.kernels().items()}
        self._previous = self._kernels
        self._verify = verify
        self._random = random.Random(seed)
        self._working_on: str | None = None
        self._names: dict[Any, str] = {}  # of handles and samples, in the trace
        self._samples: dict[E.Var, E.PrimExpr] = {}
        self._removed: dict[object, str] = {}  # the step that took each loop or block away
        self._arguments: dict[str, Any] = {}  # what the running step will record
        self.trace = trace.Trace()

    @property
    def mod(self) -> IRModule:
        """The program as it stands."""
        return self._module_of(self._kernels)

    def _module_of(self, kernels: dict[str, Kernel]) -> IRModule:
        functions = {name: kernel.func for name, kernel in kernels.items()}
        return replace(self._module, functions=self._module.functions | functions)

    def show(self, dialect: str = "classic") -> None:
        """Print the program and the trace."""
        self.mod.show(dialect)
        self.trace.show()

    def show_last_step(self) -> None:
        """Print what the last step to change the program changed."""
        upward.show_difference(self._module_of(self._previous), self.mod)

    def copy(self) -> Self:
        """A schedule that goes its own way from here. The handles so far work in both."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        for field in ("_names", "_samples", "_removed", "_random"):
            setattr(other, field, copy.copy(getattr(self, field)))
        other.trace = trace.Trace(list(self.trace.insts))
        return other

    if not TYPE_CHECKING:  # so that checkers still catch a misspelt step

        def __getattr__(self, name):
            hint = suggest(name, dir(type(self))) or "; docs/scheduling.md lists the steps"
            raise UnknownAttributeError(f"a schedule has no `{name}`{hint}")

    def seed(self, seed: int) -> None:
        self._random.seed(seed)

    def get(self, rand_var_or_sref: Any) -> Any:
        """The block, loop or number that a handle stands for."""
        if isinstance(rand_var_or_sref, Handle):
            return self._site(rand_var_or_sref).stmt
        value = self._value(rand_var_or_sref)
        return value.value if isinstance(value, E.IntImm) else value

    def get_size(self, name: str) -> E.Var:
        """A symbolic size or a scalar parameter, by name."""
        func = self._kernels[self._function(None)].header
        sizes = {var.name: var for var in (*func.params, *func.sizes) if isinstance(var, E.Var)}
        if name not in sizes:
            raise ScheduleError(f"there is no size `{name}`{suggest(name, sizes)}")
        return sizes[name]

    def _finish(self, name: str, before: dict[str, Kernel], result: Any) -> None:
        args = {key: trace.encode(value, self._names) for key, value in self._arguments.items()}
        changed = [function for function, kernel in self._kernels.items() if kernel is not before[function]]
        for function in changed if self._verify else ():
            _require_same_results(self._module_of(before), self.mod, function)
        for function in changed:
            self._previous = before
            gone = before[function].sites.keys() - self._kernels[function].sites.keys()
            self._removed.update(dict.fromkeys(gone, f"step {len(self.trace.insts) + 1}, `{name}`"))
        made = result if isinstance(result, list) else [] if result is None else [result]
        names = [self._names.setdefault(item, trace.name_for(item, len(self._names))) for item in made]
        results = names if isinstance(result, list) else "".join(names) or None
        self.trace.insts.append(trace.Step(name, args, results))

    def _function(self, name: str | None) -> str:
        name = name or self._working_on or (next(iter(self._kernels)) if len(self._kernels) == 1 else "main")
        if name not in self._kernels:
            choices = ", ".join(self._kernels)
            raise ScheduleError(f"there is no kernel `{name}`; use `work_on` with one of {choices}")
        return name

    def _site(self, handle: Handle) -> Site[Any]:
        kernel = self._kernels.get(handle.function)
        if kernel is None or handle.key not in kernel.sites:
            if handle.key in self._removed:
                raise ScheduleError(f"`{handle.name}` is gone, as {self._removed[handle.key]}, replaced it")
            raise ScheduleError(f"{handle!r} is not in this schedule's program")
        return kernel.sites[handle.key]

    def _find_block(self, name: str, function: str | None) -> Site[S.Block]:
        sites = self._kernels[self._function(function)].sites.values()
        blocks: list[Any] = [site for site in sites if isinstance(site.stmt, S.Block)]
        found: list[Site[S.Block]] = [site for site in blocks if site.stmt.name_hint == name]
        if len(found) > 1 and name != "root":
            raise ScheduleError(f"{len(found)} blocks are named `{name}`; reach them with `get_child_blocks`")
        if not found:
            names = [site.stmt.name_hint for site in blocks]
            others = "; `infer_blocks()` makes blocks of plain loops"
            if len(names) > 1:
                others = f"; there are {', '.join(names)}"
            raise ScheduleError(f"there is no block `{name}`{suggest(str(name), names) or others}")
        return found[0]

    def _block(self, block: BlockRV | str) -> Site[S.Block]:
        if not isinstance(block, BlockRV | str):
            raise ScheduleError(f"expected a block or its name, but found {block!r}")
        return self._find_block(block, None) if isinstance(block, str) else self._site(block)

    def _loop(self, loop: LoopRV) -> Site[S.For]:
        if not isinstance(loop, LoopRV):
            raise ScheduleError(f"expected a loop, but found {loop!r}")
        return self._site(loop)

    def _either(self, item: BlockRV | LoopRV | str) -> Site[Any]:
        return self._loop(item) if isinstance(item, LoopRV) else self._block(item)

    def _commit(self, kernel: Kernel) -> None:
        self._kernels = self._kernels | {kernel.header.name: kernel}

    def _commit_block(self, kernel: Kernel, made: S.Block) -> BlockRV:
        """Take the new kernel, and give a handle for the block that the step made."""
        self._commit(kernel)
        return BlockRV(kernel.header.name, made.token, made.name_hint)

    def _commit_loops(self, kernel: Kernel, made: list[S.For]) -> list[LoopRV]:
        self._commit(kernel)
        return [LoopRV(kernel.header.name, loop.loop_var, loop.loop_var.name) for loop in made]

    def _value(self, value: Any) -> E.PrimExpr:
        return simplify(substitute(ops.index(value), self._samples))

    def _number(self, value: Any) -> int:
        number = self._value(value)
        if not isinstance(number, E.IntImm):
            raise ScheduleError(f"expected a constant, but found `{number}`")
        return number.value

    def _sample(self, value: int) -> E.Var:
        var = E.Var("sample", ops.index(value).dtype)
        self._samples[var] = ops.index(value)
        return var

    def _buffer(self, block: Site[S.Block], which: Any, kind: str | None = None) -> tuple[Buffer, str, int]:
        """A buffer of the block, from its position, its name, itself, or a pair such as ("read", 0)."""
        if isinstance(which, tuple | list) and len(which) == 2:
            kind, which = which
        inferred = with_regions(block.stmt)
        choices = []
        for side in ("read", "write"):
            declared, found = getattr(block.stmt, f"{side}s"), getattr(inferred, f"{side}s")
            # The order that the program shows, unless it leaves something out.
            shown = declared if {r.buffer for r in declared} >= {r.buffer for r in found} else found
            choices += [(region.buffer, side, at) for at, region in enumerate(shown) if kind in (None, side)]
        for buffer, side, at in choices:
            if buffer is which or (isinstance(which, str | int) and which in (buffer.name, at)):
                return buffer, side, at
        listed = ", ".join(f"{side} {at} is `{buffer.name}`" for buffer, side, at in choices)
        hint = listed or "there are none"
        raise ScheduleError(f"{block} has no {kind or 'such'} buffer {which!r}: {hint}")


# Running a kernel before and after a step, for `Schedule(..., verify=True)`


def _require_same_results(before: IRModule, after: IRModule, name: str) -> None:
    old, new = before[name], after[name]
    if not structural_equal(old.params, new.params, map_free_vars=True):
        return  # a parameter has a new layout, so the two take different arrays
    wanted = _run(before, name)
    try:
        got = _run(after, name)
    except Error as error:
        raise ScheduleError(f"the interpreter now fails: {error}") from error
    written = footprint(old.body, Analyzer.of(old)).writes
    for param, want, have in zip(old.params, wanted, got, strict=True):
        if isinstance(param, Buffer) and param in written:
            close = have == want
            if param.dtype.is_float:
                limit = _TOLERANCE[param.dtype.bits]
                close = np.isclose(have.astype(float), want.astype(float), limit, limit, equal_nan=True)
            if not close.all():
                at = tuple(map(int, np.argwhere(~close)[0]))
                element = f"`{param.name}{list(at)}`"
                raise ScheduleError(f"it changes a result: {element} was {want[at]} and is now {have[at]}")


def _run(module: IRModule, name: str) -> list[Any]:
    arguments = _sample_arguments(module[name])
    upward.interpret(module)[name](*arguments)
    return arguments


def _sample_arguments(func: PrimFunc) -> list[Any]:
    integers = [var for var in (*func.params, *func.sizes) if isinstance(var, E.Var) and var.dtype.is_int]
    values = {var: _SAMPLE_SIZES[n % len(_SAMPLE_SIZES)] for n, var in enumerate(integers)}
    buffers, draw = iter(func.specialize(values).buffers), np.random.default_rng(0)
    arguments: list[Any] = []
    for param in func.params:
        if isinstance(param, E.Var):
            arguments.append(values.get(param, 1))
        else:
            shape = [int(extent) for extent in next(buffers).shape]  # type: ignore[call-overload]
            # Integers stay small, since they may be indices.
            numbers = draw.uniform(0.1, 1, shape) if param.dtype.is_float else draw.integers(0, 2, shape)
            arguments.append(np.array(numbers).astype(param.dtype.numpy()))
    return arguments
