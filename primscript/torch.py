"""Kernels as PyTorch operators, which train, compile and export."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.results import allocate_results
from primscript.ir.core.buffer import Buffer
from primscript.ir.core.calling import DEFAULTS, RESULTS, inputs_of, results_of, returned
from primscript.ir.core.equality import fingerprint
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.generic import PARAMETERS, VARIANTS, GenericKernel, parameters_of, variant_for
from primscript.ir.core.module import PrimFunc, as_module
from primscript.ir.core.node import replace
from primscript.ir.passes.gradient import grad, with_result_parameter

__all__ = ["custom_op"]

_LIBRARY = torch.library.Library("primscript", "FRAGMENT")
_SCALAR_TYPES = {"float": "float", "int": "SymInt", "uint": "SymInt", "bool": "bool"}
_AUTOCAST = {"AutocastCPU": "cpu", "AutocastCUDA": "cuda"}
Kernel = PrimFunc | GenericKernel
_operators: dict[tuple[str, object], _Operator] = {}


def custom_op(kernel: Kernel, backward: Callable[..., Any] | None = None) -> Any:
    """Register the kernel as an operator, and return that. A scalar result becomes a tensor with no dimensions.

    `backward` is a kernel or a function that takes the arguments and then each float result's gradient, and
    returns one for each float tensor argument. By default it comes from `primscript.grad`.
    """
    if not isinstance(kernel, PrimFunc | GenericKernel):
        raise TypeMismatchError(f"expected a @T.prim_func, but found {type(kernel).__name__}")
    return _registered(kernel, backward).op


def _registered(kernel: Kernel, backward: Callable[..., Any] | None = None) -> _Operator:
    """Its name is the same in every process, since exported programs and PyTorch's caches hold it."""
    digest = fingerprint(as_module(kernel).map_kernels(lambda func: replace(func, private=False)))
    names = [param.name for func in as_module(kernel).kernels().values() for param in func.params]
    name = f"{re.sub('[^A-Za-z0-9]', '_', kernel.name)}_{digest[:8]}"
    key = f"{name} {names}", backward
    if key not in _operators:
        taken = {operator.name for operator in _operators.values()}
        spellings = itertools.chain([name], (f"{name}_{count}" for count in itertools.count(2)))
        _operators[key] = _Operator(kernel, backward, next(each for each in spellings if each not in taken))
    return _operators[key]


def _with_tensor_results(func: PrimFunc) -> PrimFunc:
    """Each result is a buffer, and one that is None is left out."""
    func = with_result_parameter(func)
    count = len(results_of(func))
    return func.with_attr(RESULTS, "buffer" if count == 1 else ("buffer",) * count) if count else func


class _Operator:
    def __init__(self, kernel: Kernel, backward: Callable[..., Any] | None, name: str) -> None:
        if isinstance(kernel, PrimFunc):
            attrs = {PARAMETERS: [param.name for param in inputs_of(kernel)], VARIANTS: {kernel.name: {}}}
            attrs[DEFAULTS] = kernel.attrs.get(DEFAULTS, {})
            kernel = GenericKernel({kernel.name: kernel}, attrs, name=kernel.name)
        self.kernel: Any = kernel.map_kernels(_with_tensor_results)
        self.name, self.given_backward = name, backward
        self.signatures = {key: Signature(func) for key, func in self.kernel.kernels().items()}
        self.layouts = {key: parameters_of(self.kernel, key) for key in self.kernel}
        self.names: list[str] = list(kernel.attrs[PARAMETERS])
        self.defaults = kernel.attrs.get(DEFAULTS, {})
        self.written = {
            at
            for key, own in self.layouts.items()
            for index, at in enumerate(own)
            if index in self.signatures[key].written
        }
        counts = {len(results_of(func)) for func in self.kernel.kernels().values()}
        if len(counts) > 1:
            raise TypeMismatchError(
                f"the variants of `{kernel.name}` must all return the same number of arrays"
            )
        (self.count,) = counts
        self.backwards: dict[tuple[str, tuple[str, ...]], Callable[..., Any]] = {}
        arguments = ", ".join(map(self.declaration, range(len(self.names))))
        _LIBRARY.define(
            f"{name}({arguments}) -> ({', '.join(['Tensor'] * self.count)})", tags=torch.Tag.pt2_compliant_tag
        )
        self.op = getattr(torch.ops.primscript, name).default
        _LIBRARY.impl(name, self.run, "CompositeExplicitAutograd")
        torch.library.register_fake(self.op, self.fake, lib=_LIBRARY)
        if self.written:
            _LIBRARY.impl(name, self.run_in_place, "Autograd", with_keyset=True)
        else:
            torch.library.register_autograd(self.op, self.backward, setup_context=self.save, lib=_LIBRARY)
        for key, device in _AUTOCAST.items():
            _LIBRARY.impl(name, functools.partial(self.autocast, device), key)

    def declaration(self, at: int) -> str:
        params, name = [own.get(at) for own in self.layouts.values()], self.names[at]
        param = next(param for param in params if param is not None)
        kind = "Tensor" if isinstance(param, Buffer) else _SCALAR_TYPES.get(param.dtype.kind)
        if kind is None or param.dtype.lanes > 1:
            raise TypeMismatchError(f"an operator takes tensors and numbers, but `{name}` is {param.dtype}")
        kind += f"(a{at}!)" * (at in self.written) + "?" * any(param is None for param in params)
        has_default = self.defaults.keys() >= set(self.names[at:])
        return f"{kind} {name if name.isascii() else f'arg{at}'}{f'={self.defaults[name]}' * has_default if name in self.defaults else ''}"

    def complete(self, args: Sequence[Any]) -> list[Any]:
        """PyTorch leaves out the arguments that have their defaults."""
        return [*args, *(self.defaults[name] for name in self.names[len(args) :])]

    def run(self, *args: Any) -> Any:
        with torch.no_grad():
            return self.kernel(*args)

    def run_in_place(self, keyset: Any, *args: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args):
            raise TypeMismatchError(
                f"`{self.kernel.name}` writes to an argument, and PyTorch gives such an operator no gradient; "
                "return the result instead"
            )
        return self.op.redispatch(keyset & torch._C._after_autograd_keyset, *args)

    def fake(self, *given: Any) -> Any:
        args = self.complete(given)
        variant = variant_for(self.kernel, args)
        present = [arg for arg in args if arg is not None]
        like = next(arg for arg in present if isinstance(arg, torch.Tensor))
        outputs = allocate_results(self.signatures[variant.name], present, like)
        return returned(variant.attrs[RESULTS], outputs) if outputs else None

    def autocast(self, device: str, *args: Any) -> Any:
        """Give float tensors the dtypes of a variant: their own, or else the narrowest that loses nothing."""
        floats = {at: arg for at, arg in enumerate(args) if torch.is_tensor(arg) and arg.is_floating_point()}

        def cost(own: dict[int, Any]) -> tuple[int, int]:
            pairs = [(arg.dtype, getattr(torch, own[at].dtype)) for at, arg in floats.items()]
            return sum(torch.promote_types(a, b) != b for a, b in pairs), sum(
                b.itemsize for a, b in pairs if a != b
            )

        fitting = [
            own for own in self.layouts.values() if all(at in own and own[at].dtype.is_float for at in floats)
        ]
        best = min(fitting, key=cost, default={})
        cast = {
            at: arg.to(getattr(torch, best[at].dtype))
            for at, arg in floats.items()
            if best and at not in self.written
        }
        with torch.autocast(device, enabled=False):
            return self.op(*(cast.get(at, arg) for at, arg in enumerate(args)))

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*(arg if torch.is_tensor(arg) else None for arg in inputs))
        ctx.numbers = [None if torch.is_tensor(arg) else arg for arg in inputs]

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        args = [
            number if saved is None else saved
            for saved, number in zip(ctx.saved_tensors, ctx.numbers, strict=True)
        ]
        variant = variant_for(self.kernel, args)
        seeds = [g for g, result in zip(gradients, results_of(variant), strict=True) if result.dtype.is_float]
        if self.given_backward is None:
            wanted = [at for at, needed in enumerate(ctx.needs_input_grad) if needed]
            key = variant.name, tuple(self.layouts[variant.name][at].name for at in wanted)
            if key not in self.backwards:
                self.backwards[key] = custom_op(grad(variant, key[1]))
            found = self.backwards[key](*(arg for arg in args if arg is not None), *seeds)
        else:
            wanted = [at for at, arg in enumerate(args) if torch.is_tensor(arg) and arg.is_floating_point()]
            own = self.given_backward
            found = (custom_op(own) if isinstance(own, PrimFunc | GenericKernel) else own)(*args, *seeds)
        found = found if isinstance(found, tuple | list) else (found,)
        if len(found) != len(wanted):
            raise TypeMismatchError(
                f"the backward of `{self.kernel.name}` must return {len(wanted)} gradients, not {len(found)}"
            )
        return tuple(map(dict(zip(wanted, found, strict=True)).get, range(len(ctx.needs_input_grad))))
