"""Reverse-mode differentiation: `grad` makes a kernel from a kernel.

total = 0.0                         for j in range(N):
for j in range(N):            ->        dX[j] = dtotal * W[j]
    total += X[j] * W[j]
return total

There is no tape of the whole run. The reverse of a loop's body first computes that body's locals again, and
only a value that is overwritten before the reverse needs it is saved. See docs/gradients.md.
"""

from collections.abc import Sequence
from typing import Any

from primscript.ir.analysis.symbols import stored
from primscript.ir.core import Buffer, E, PrimFunc, S
from primscript.ir.core.calling import DEFAULTS, RESULTS, inputs_of, result_kinds, results_of
from primscript.ir.core.errors import ProgramError, TypeMismatchError, UnknownNameError, suggest
from primscript.ir.core.generic import PARAMETERS, VARIANTS, GenericKernel
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.passes.bind_calls import bind_calls
from primscript.ir.passes.gpu.inline import inline_calls
from primscript.ir.passes.gradient.forward import as_plain_loops
from primscript.ir.passes.gradient.reverse import differentiate
from primscript.ir.passes.place_buffers import place_buffers


def grad(kernel: PrimFunc | IRModule, wrt: Sequence[str] | str | None = None) -> Any:
    """A kernel that takes the arguments and each float result's gradient, and returns one for each of `wrt`.

    `wrt` names parameters, by default every float buffer that is only read. A kernel that returns nothing has
    the buffers that it writes as its results. Of a module, it takes `main` or the only public kernel.
    """
    names = [wrt] if isinstance(wrt, str) else wrt
    if isinstance(kernel, GenericKernel):
        return _of_variants(kernel, names)
    if isinstance(kernel, PrimFunc):
        return _gradient(as_plain_loops(kernel), names)
    module = bind_calls(as_module(kernel))
    public = [name for name, func in module.kernels().items() if not func.private]
    return grad(inline_calls(module[public[0] if len(public) == 1 else "main"], module), names)


def _floats_read(func: PrimFunc) -> list[str]:
    """The default for `wrt`."""
    written = {*stored(func.body), *results_of(func)}
    return [buffer.name for buffer in func.buffers if buffer.dtype.is_float and buffer not in written]


def _of_variants(generic: GenericKernel, wrt: Sequence[str] | None) -> GenericKernel:
    """The gradient of an optional buffer that is left out is None."""
    kernels, names = generic.map_kernels(as_plain_loops).kernels(), generic.attrs[PARAMETERS]
    if wrt is None:
        found = {name for func in kernels.values() for name in _floats_read(func)}
        wrt = [name for name in names if name in found]
    made = {f"{name}_grad": _gradient(func, wrt, names) for name, func in kernels.items()}
    first, own = next(iter(made.values())), next(iter(kernels.values()))
    seeds = [param.name for param in inputs_of(first)[len(inputs_of(own)) :]]
    variants = {f"{name}_grad": choice for name, choice in generic.attrs[VARIANTS].items()}
    attrs = generic.attrs | {PARAMETERS: [*names, *seeds], VARIANTS: variants}
    return GenericKernel(dict(made), attrs, name=f"{generic.name}_grad")


def _gradient(func: PrimFunc, wrt: Sequence[str] | None, optional: Sequence[str] = ()) -> PrimFunc:
    """Of a kernel that is in plain loops."""
    inputs = {param.name: param for param in inputs_of(func)}
    wrt = _floats_read(func) if wrt is None else wrt
    for name in wrt:
        if name not in inputs and name not in optional:
            raise UnknownNameError(f"`{func.name}` has no parameter `{name}`{suggest(str(name), inputs)}")
        if name in inputs and not inputs[name].dtype.is_float:
            raise TypeMismatchError(f"`{name}` is {inputs[name].dtype}, and only floats have gradients")
    outputs = results_of(func) or [buffer for buffer in func.buffers if buffer in stored(func.body)]
    kinds = result_kinds(func.attrs.get(RESULTS, ("buffer",) * len(outputs)))
    taken, seeds = set(inputs), {}
    for output, kind in zip(outputs, kinds, strict=True):
        if output.dtype.is_float:
            name = _name_for(output, taken)
            seeds[output] = E.Var(name, output.dtype) if kind == "scalar" else _dense(name, output)
    if not seeds or not wrt or len(set(wrt)) < len(wrt):
        raise ProgramError(f"`{func.name}` needs a float result, and `wrt` some float parameters, each once")
    gradients = {inputs[n]: _dense(_name_for(inputs[n], taken), inputs[n]) for n in wrt if n in inputs}
    gives = [{Buffer: "buffer", E.Var: "scalar"}.get(type(inputs.get(name)), "none") for name in wrt]
    attrs = {key: value for key, value in func.attrs.items() if key in (DEFAULTS, "target")}
    attrs[RESULTS] = gives[0] if len(gives) == 1 else tuple(gives)
    params = (*inputs.values(), *seeds.values(), *gradients.values())
    body = differentiate(func, seeds, gradients)
    derived = PrimFunc(params, body, attrs=S.make_attrs(attrs), name=f"{func.name}_grad", span=func.span)
    return place_buffers(derived)


def _name_for(symbol: E.Var | Buffer, taken: set[str]) -> str:
    name = f"d{symbol.name}"
    while name in taken:
        name += "_"
    taken.add(name)
    return name


def _dense(name: str, like: E.Var | Buffer) -> Buffer:
    return Buffer(name, getattr(like, "shape", ()), like.dtype)
