"""Graph passes under TVM's names. Each call gives a function from module to module."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from primscript.ir.core.errors import UnknownKeyError
from primscript.ir.core.module import IRModule
from primscript.ir.graph.passes.bind_params import bind_params
from primscript.ir.graph.passes.dead_code import remove_dead_code
from primscript.ir.graph.passes.fold_constants import fold_constants
from primscript.ir.graph.passes.fuse import fuse_ops
from primscript.ir.graph.passes.legalize import legalize_ops
from primscript.ir.graph.passes.plan_memory import plan_memory

__all__ = [
    "AnnotateTIROpPattern",
    "BindParams",
    "DeadCodeElimination",
    "FoldConstant",
    "FuseOps",
    "FuseTIR",
    "LegalizeOps",
    "Sequential",
    "StaticPlanBlockMemory",
]

Pass = Callable[[IRModule], IRModule]


def LegalizeOps(*, skip_ops: Iterable[str] = ()) -> Pass:
    """Replace each operator with a call of a kernel. Equal kernels are shared."""
    return functools.partial(legalize_ops, skip_ops=[name.removeprefix("relax.") for name in skip_ops])


def FoldConstant() -> Pass:
    """Work out now what depends only on constants."""
    return fold_constants


def BindParams(func_name: str, params: Mapping[Any, Any]) -> Pass:
    """Make some tensor parameters of a function into constants."""
    return functools.partial(bind_params, func_name=func_name, params=params)


def DeadCodeElimination(entry_functions: Iterable[str] | None = None) -> Pass:
    """Remove the bindings that nothing reads, and the private functions that nothing calls."""
    return functools.partial(remove_dead_code, entry_functions=list(entry_functions or ()))


def FuseOps() -> Pass:
    """Join neighbouring kernel calls into one kernel."""
    return fuse_ops


def AnnotateTIROpPattern() -> Pass:
    """Changes nothing. TVM needs it before `FuseOps`, which here looks at the kernels itself."""
    return Sequential([])


def FuseTIR() -> Pass:
    """Changes nothing. TVM needs it after `FuseOps`, which here joins the kernels itself."""
    return Sequential([])


def StaticPlanBlockMemory() -> Pass:
    """Let results that are not needed at the same time share memory."""
    return plan_memory


def Sequential(passes: Iterable[Pass], opt_level: int = 0, name: str = "sequential") -> Pass:
    """The passes, one after another. Every one runs, at any `opt_level`."""
    steps = list(passes)
    return lambda module: functools.reduce(lambda result, step: step(result), steps, module)


def get_pipeline(name: str = "zero") -> Pass:
    """The passes that TVM calls "zero": fold constants, legalize and fuse. `compile` runs them anyway."""
    if name != "zero":
        raise UnknownKeyError(f'the only pipeline is "zero", not {name!r}')
    return Sequential([fold_constants, legalize_ops, fuse_ops])
