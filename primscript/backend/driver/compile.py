"""The way in to every back end: `compile`, and TVM's `build` and `lower`."""

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any

from primscript.backend.driver import build as driver
from primscript.backend.driver.request import Request
from primscript.backend.runtime.module import Module
from primscript.backend.system.lock import COMPILING
from primscript.ir.core import replace
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.core.stmt import Allocate, For, find_statements, seq
from primscript.ir.core.target import Target

TargetLike = Target | str | Mapping[str, Any] | None
Pipeline = Callable[[IRModule], IRModule] | str | None
EXTRA_PASS: ContextVar[Callable[[IRModule], IRModule]] = ContextVar("pass", default=lambda module: module)


def compile(
    program: Any,
    target: TargetLike = None,
    checked: bool = True,
    *,
    relax_pipeline: Pipeline = None,
    tir_pipeline: Pipeline = None,
) -> Module:
    """Compile a kernel or a module as it is written.

    With no `target`, it is the one that the kernels name, that of a `with Target(...)`, or "llvm".
    `checked=False` leaves out the bounds checks that would be made at run time. A pipeline that is a
    function runs on the module first; TVM's named pipelines all mean the usual one.
    """
    module = module_of(program)
    for pipeline in (relax_pipeline, tir_pipeline):
        module = as_module(pipeline(module)) if callable(pipeline) else module
    return driver.build(Request(EXTRA_PASS.get()(module), _target_of(module, target), bool(checked)))


def build(
    inputs: Any,
    args: Any = None,
    target: TargetLike = None,
    target_host: TargetLike = None,
    name: str | None = None,
    binds: Any = None,
    *,
    pipeline: Pipeline = None,
    checked: bool = True,
) -> Module:
    """`compile`, called as TVM's `build(mod, target)` or its older `build(schedule, args, target)`."""
    if isinstance(args, Target | str | Mapping):
        args, target = None, args
    if target_host is not None:
        target = Target(target or "llvm", target_host)
    return compile(module_of(inputs, args, name, binds), target, checked, tir_pipeline=pipeline)


def lower(
    inputs: Any,
    args: Any = None,
    name: str | None = None,
    binds: Any = None,
    *,
    target: TargetLike = None,
    checked: bool = True,
    simple_mode: bool = False,
) -> IRModule:
    """The program as a back end sees it, with no blocks and with flat buffers."""
    if isinstance(args, Target | str | Mapping):
        args, target = None, args
    # A TE schedule that is only printed may leave out its outputs, which are then allocated.
    outputs = (op.outputs for op in getattr(inputs, "outputs", ()) if args)
    absent = [tensor for made in outputs if {*args}.isdisjoint(made) for tensor in made]
    module = module_of(inputs, args and [*args, *absent], name or ("main" if args else None), binds)
    if absent:
        module = module.map_kernels(lambda func: _with_inputs(func, len(args)))
    module = EXTRA_PASS.get()(module)
    chosen = _target_of(module, target, "cuda" if _binds_threads(module) else "llvm")
    with COMPILING:
        return Request(module, chosen, checked).lowered()


def module_of(program: Any, args: Any = None, name: str | None = None, binds: Any = None) -> IRModule:
    """A module of its own, which later changes to the user's do not reach."""
    if isinstance(program, IRModule):
        return replace(program)
    if hasattr(program, "to_module"):
        if args is None:
            raise TypeMismatchError("a TE schedule needs its arguments: build(schedule, [A, B], target)")
        return as_module(program.to_module(args, name or "default_function", binds))
    if isinstance(program, list | tuple):
        return _merged([module_of(part) for part in program])
    if isinstance(scheduled := getattr(program, "mod", None), IRModule):
        return replace(scheduled)
    module = as_module(program)
    return IRModule({name: program}) if name else module


def _with_inputs(func: Any, count: int) -> Any:
    return replace(func, params=func.params[:count], body=seq(*map(Allocate, func.params[count:]), func.body))


def _merged(modules: list[IRModule]) -> IRModule:
    merged = IRModule()
    for module in modules:
        if twice := [name for name in module if name in merged]:
            raise ProgramError(f"two of the modules have a function `{twice[0]}`; give each its own name")
        merged.update(module)
    return merged


def _binds_threads(module: IRModule) -> bool:
    return any(loop.thread for func in module.kernels().values() for loop in find_statements(func.body, For))


def _target_of(module: IRModule, target: TargetLike, default: str = "llvm") -> Target:
    if target is None:
        named = (func.attrs.get("target") for func in module.functions.values())
        target = next(filter(None, named), Target.current() or default)
    return Target(target)
