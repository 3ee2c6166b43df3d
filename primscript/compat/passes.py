"""TVM's passes as functions from module to module: those that users write, and the default schedule."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from primscript.backend.autoschedule.plan import autoschedule
from primscript.backend.driver.compile import EXTRA_PASS
from primscript.ir.core import PrimFunc, replace
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.core.target import Target
from primscript.ir.core.tracing import setting
from primscript.ir.passes.lower_blocks import lower_blocks
from primscript.relax.transform import Sequential

__all__ = ["DefaultGPUSchedule", "PassContext", "Sequential", "module_pass", "prim_func_pass"]

Pass = Callable[[IRModule], IRModule]
Function = Callable[..., Any]


@contextlib.contextmanager
def PassContext(
    opt_level: int = 2,
    required_pass: Sequence[str] = (),
    disabled_pass: Sequence[str] = (),
    instruments: Sequence[Any] = (),
    config: Mapping[str, Any] | None = None,
) -> Iterator[None]:
    """Only `tir.add_lower_pass` has an effect. Its passes run by phase, on loops with no blocks."""
    if instruments:
        raise ProgramError("lowering runs no instrument; `lower` shows its result")
    phases = next((pairs for key, pairs in (config or {}).items() if key.endswith("add_lower_pass")), ())
    passes = [extra for _, extra in sorted(phases, key=lambda pair: int(pair[0]))]
    steps = [lambda mod: mod.map_kernels(lower_blocks), *passes] if passes else []
    with setting(EXTRA_PASS, Sequential(steps)):
        yield


def DefaultGPUSchedule() -> Pass:
    """`autoschedule`, for the target of the `with` that the pass is applied in."""
    return lambda mod: autoschedule(mod, Target.current(allow_none=False) or "")


def _pass_decorator(method: str, run: Callable[[Function, IRModule], IRModule]) -> Function:
    """It makes a pass of a function, and a maker of passes of a class that has `method`."""

    def as_pass(rewrite: Function) -> Pass:
        return lambda mod: run(rewrite, replace(as_module(mod)))  # a copy, which the pass may change

    def decorator(pass_func: Any = None, opt_level: int = 0, name: str = "", required: Any = None) -> Any:
        if pass_func is None:
            return decorator
        if isinstance(pass_func, type):
            return lambda *args, **options: as_pass(getattr(pass_func(*args, **options), method))
        return functools.wraps(pass_func)(as_pass(pass_func))

    return decorator


def _on_module(rewrite: Function, mod: IRModule) -> IRModule:
    return as_module(rewrite(mod, None))


def _on_kernels(rewrite: Function, mod: IRModule) -> IRModule:
    def change(kernel: PrimFunc) -> PrimFunc:
        result = rewrite(kernel, mod, None)
        if not isinstance(result, PrimFunc):
            raise TypeMismatchError(f"a prim_func_pass must return a kernel, not {type(result).__name__}")
        return result

    return mod.map_kernels(change)


module_pass = _pass_decorator("transform_module", _on_module)
prim_func_pass = _pass_decorator("transform_function", _on_kernels)
