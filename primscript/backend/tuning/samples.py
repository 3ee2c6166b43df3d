"""Made-up arguments for a kernel, to run, time or tune it with."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.device import CPU, Device
from primscript.backend.runtime.shapes import evaluate, solve, solving_order
from primscript.backend.runtime.tensor import empty, tensor
from primscript.ir.core import Buffer, E, IRModule, PrimFunc, find
from primscript.ir.core.calling import DEFAULTS
from primscript.ir.core.errors import ProgramError, UnknownNameError, suggest


def check_names(values: Mapping[str, Any], kernels: Iterable[PrimFunc]) -> None:
    names = {symbol.name for func in kernels for symbol in (*func.params, *func.sizes)}
    for name in values.keys() - names:
        raise UnknownNameError(f"no size or parameter is called `{name}`{suggest(name, names)}")


def sample_arguments(module: IRModule, name: str, given: Mapping[str, Any], seed: int = 0) -> list[Any]:
    """Arguments for one kernel, but for the arrays, scalars and sizes that are `given` by name.

    Buffers that it writes are zero. Floats lie in [0, 1), and integers are small enough to be indices.
    """
    func = module[name]
    signature, random = Signature(func, module), np.random.default_rng(seed)
    known = _sizes(func, signature, {**func.attrs.get(DEFAULTS, {}), **given})
    shapes = {buffer: [max(evaluate(n, known), 0) for n in buffer.shape] for buffer in func.buffers}
    top = min([8, *(extent for shape in shapes.values() for extent in shape if extent > 1)])
    args = []
    for position, param in enumerate(func.params):
        if isinstance(param, E.Var) or param.name in given:
            args.append(known[param] if isinstance(param, E.Var) else given[param.name])
            continue
        array = _allocate(param, shapes[param], known)
        if position in signature.written:
            array[...] = 0
        elif param.dtype.is_float:
            array[...] = random.random(array.shape, np.float32)
        else:
            array[...] = random.integers(0, 2 if param.dtype.is_bool else top, array.shape, np.int8)
        args.append(array)
    signature.bind(args)
    return args


def _sizes(func: PrimFunc, signature: Signature, given: Mapping[str, Any]) -> dict[E.Var, Any]:
    scalars = [param for param in func.params if isinstance(param, E.Var)]
    variables = [*scalars, *func.sizes]
    known = {var: given[var.name] for var in variables if var.name in given}
    shapes = {at: np.shape(given[p.name]) for at, p in enumerate(func.params) if p.name in given}
    usable = [e for e in signature.equations if not e.is_stride and e.axis < len(shapes.get(e.position, ()))]
    for var, equation in solving_order(usable, [var for var in variables if var not in known]).items():
        known[var] = solve(var, equation.expr, shapes[equation.position][equation.axis], known)
    needed = [*scalars, *find(tuple(buffer.shape for buffer in func.buffers), E.Var)]
    if missing := [var.name for var in dict.fromkeys(needed) if var not in known]:
        raise ProgramError(
            f"`{func.name}` needs a value for {', '.join(missing)}: "
            f'give one as --set {missing[0]}=128, or to `tune` as values={{"{missing[0]}": 128}}'
        )
    for var, value in known.items():
        fits = isinstance(value, int | np.integer) and var.dtype.holds(int(value))
        if var.dtype.is_int and not (fits and (value >= 0 or var in set(scalars) or var.name not in given)):
            raise ProgramError(f"`{var.name}` is {var.dtype}, and cannot be {value!r}")
    return known


def _allocate(buffer: Buffer, shape: list[int], known: Mapping[E.Var, Any]) -> Any:
    """Dense, unless the buffer's strides are fixed."""
    if not buffer.strides or any(var not in known for var in find(buffer.strides, E.Var)):
        return empty(shape, buffer.dtype).host
    strides = [max(evaluate(stride, known), 0) for stride in buffer.strides]
    length = 1 + sum(max(n - 1, 0) * step for n, step in zip(shape, strides, strict=True))
    flat: Any = empty(length, buffer.dtype).host
    steps = [step * buffer.dtype.itemsize for step in strides]
    return np.ndarray((*shape, *flat.shape[1:]), flat.dtype, flat, 0, (*steps, *flat.strides[1:]))


def on_device(args: Sequence[Any], device: Device) -> list[Any]:
    return [tensor(arg, device) if isinstance(arg, np.ndarray) and device != CPU else arg for arg in args]
