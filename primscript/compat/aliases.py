"""TVM's names that primscript spells in another way. `own_module` maps any other `tvm.X`."""

import functools
from typing import Any

from primscript.backend.runtime.device import device
from primscript.backend.targets import TARGETS, devices
from primscript.ir.core.target import Target
from primscript.ir.graph.info import TensorStructInfo

_DEVICES = {kind: kind for kind in devices() if kind != "cpu"} | {"cl": "opencl", "gpu": "cuda"}


def _target(kind: str, model: str = "", arch: str | None = None) -> Target:
    return Target({"kind": kind, **({"arch": arch} if arch else {})})


def _rows(meaning: Any, *names: str) -> dict[str, Any]:
    return dict.fromkeys(names, meaning)


# A name under `tvm`, and what it is: a path under `primscript`, or the thing itself.
ALIASES: dict[str, Any] = {
    # Modules that TVM splits into parts
    **_rows("", "_ffi", "base", "driver", "driver.build_module"),
    **_rows("ir", "ir.base", "ir.expr"),
    **_rows("runtime", "nd", "runtime.ndarray"),
    **_rows("tir", "tir.function", "tir.generic", "tir.op", "tir.stmt"),
    **_rows("topi", "topi.broadcast", "topi.math", "topi.reduction", "topi.transform"),
    "te.schedule": "ir.te.legacy",
    "te.tensor": "te",
    "testing.utils": "testing",
    "tir.schedule.schedule": "tir.schedule",
    "topi.nn.utils": "topi.nn",
    # Modules that exist only under `tvm`
    **_rows("compat.default_schedules", "dlight", "tir.dlight", "topi.cuda", "topi.generic", "topi.x86"),
    **_rows("compat.passes", "transform", "ir.transform", "tir.transform"),
    "tir.ir_builder": "compat.ir_builder",
    # Errors
    "error": "ir.core.errors",
    **_rows("Error", "TVMError", "error.TVMError", "error.DiagnosticError", "error.InternalError"),
    # Running
    **_rows("ir.core.dtype.dtype_of", "DataType", "runtime.DataType"),
    "context": "device",
    "relax.vm_build": "backend.driver.relax_build",
    "relax.DynTensorType": lambda ndim=-1, dtype="float32": TensorStructInfo(dtype=dtype, ndim=ndim),
    "get_global_func": "backend.runtime.registry.get_global_func",
    "register_global_func": "register_func",
    "runtime.Executable": "runtime.Module",
    "runtime.NDArray": "runtime.Tensor",
    "runtime.ShapeTuple": tuple,
    "runtime.array": "runtime.tensor",
    "runtime.const": "tir.const",
    "runtime.convert": "ir.core.ops.as_expr",
    "runtime.enabled": lambda kind: kind == "cpu" or kind.split(" ")[0] in TARGETS,
    "tir.build": "build",
    **{
        f"{module}{name}": functools.partial(device, kind)
        for name, kind in _DEVICES.items()
        for module in ("", "runtime.")
    },
    **{f"target.{kind}": functools.partial(_target, kind) for kind in ("cuda", "rocm")},
    # The IR
    **{f"te.{name}": f"topi.{name}" for name in ("add", "multiply", "subtract")},
    "ir.Var": "tir.Var",
    "te.Operation": "ir.te.tensor.Operation",
    "te.Schedule": "ir.te.legacy.Schedule",
    "te.Stage": "ir.te.legacy.Stage",
    "tir.ProducerLoad": "tir.BufferLoad",
    "tir.schedule.SBlockRV": "tir.schedule.BlockRV",
    "topi.get_const_tuple": "topi.utils.get_const_tuple",
}
