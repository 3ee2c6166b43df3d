"""`relax.build`, which is `compile` with TVM's arguments."""

from collections.abc import Mapping
from typing import Any

from primscript.backend.driver.compile import Pipeline, TargetLike, compile
from primscript.backend.runtime.module import Module
from primscript.ir.graph.passes.bind_params import bind_params


def build(
    mod: Any,
    target: TargetLike = None,
    params: Mapping[Any, Any] | None = None,
    relax_pipeline: Pipeline = None,
    tir_pipeline: Pipeline = None,
    exec_mode: str = "bytecode",
    *,
    checked: bool = True,
) -> Module:
    """`compile`, after making the parameters of `main` that `params` names into constants.

    Each of TVM's `exec_mode`s gives the same module.
    """
    module = bind_params(mod, "main", params) if params else mod
    return compile(module, target, checked, relax_pipeline=relax_pipeline, tir_pipeline=tir_pipeline)
