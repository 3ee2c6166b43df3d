"""Kernels as PyTorch operators, which train, compile and export."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch

from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.results import allocate_results
from primscript.ir.core import Buffer, find
from primscript.ir.core.calling import DEFAULTS, RESULTS, inputs_of, results_of, returned
from primscript.ir.core.equality import fingerprint
from primscript.ir.core.errors import TypeMismatchError
from primscript.ir.core.generic import (
    PARAMETERS,
    VARIANTS,
    GenericKernel,
    arguments_of,
    parameters_of,
    variant_for,
    variant_key,
)
from primscript.ir.core.module import PrimFunc
from primscript.ir.passes.exits import with_result_parameter
from primscript.ir.passes.gradient import grad

__all__ = ["custom_op"]

_LIBRARY = torch.library.Library("primscript", "FRAGMENT")
_SCALAR_TYPES = {"float": "float", "int": "SymInt", "uint": "SymInt", "bool": "bool"}
_AUTOCAST = {"AutocastCPU": "cpu", "AutocastCUDA": "cuda"}
_operators: dict[str, dict[object, Any]] = {}  # by name, and then by what the name leaves out


def custom_op(kernel: PrimFunc | GenericKernel, backward: Callable[..., Any] | None = None) -> Any:
    """Register the kernel as an operator, and return that. A scalar result becomes a 0-d tensor.

    `backward` is a kernel or a function that takes the arguments and then each float result's gradient, and
    returns one for each float tensor argument. By default it comes from `primscript.grad`.
    """
    if not isinstance(kernel, PrimFunc | GenericKernel):
        raise TypeMismatchError(f"expected a @T.prim_func, but found {type(kernel).__name__}")
    # The name is the same in every process, since exported programs and PyTorch's caches hold it.
    name = f"{re.sub('[^A-Za-z0-9]', '_', kernel.name)}_{fingerprint(kernel, True)[:8]}"
    others = _operators.setdefault(name, {})
    key = tuple(item.name for item in find(kernel, Buffer)), backward
    if key not in others:
        others[key] = _Operator(kernel, backward, f"{name}_{len(others)}" if others else name).op
    return others[key]


def _with_tensor_results(func: PrimFunc) -> PrimFunc:
    """Each result is a buffer, and one that is None is left out."""
    func = with_result_parameter(func)
    count = len(results_of(func))
    return func.with_attr(RESULTS, "buffer" if count == 1 else ("buffer",) * count) if count else func


class _Operator:
    def __init__(self, kernel: PrimFunc | GenericKernel, backward: Any, name: str) -> None:
        if isinstance(kernel, PrimFunc):
            attrs = {PARAMETERS: [param.name for param in inputs_of(kernel)], VARIANTS: {kernel.name: {}}}
            attrs[DEFAULTS] = kernel.attrs.get(DEFAULTS, {})
            kernel = GenericKernel({kernel.name: kernel}, attrs, name=kernel.name)
        self.kernel: Any = kernel.map_kernels(_with_tensor_results)
        self.given_backward, self.backwards = backward, dict[object, Any]()
        self.signatures = {key: Signature(func) for key, func in self.kernel.kernels().items()}
        self.layouts = {key: parameters_of(kernel, key) for key in self.kernel}
        self.written = {
            list(self.layouts[key])[at] for key, own in self.signatures.items() for at in own.inputs.written
        }
        count, *others = {len(results_of(func)) for func in self.kernel.kernels().values()}
        if others:
            raise TypeMismatchError(
                f"the variants of `{kernel.name}` must return as many arrays as each other"
            )
        arguments = ", ".join(map(self.declaration, range(len(kernel.attrs[PARAMETERS]))))
        schema = f"{name}({arguments}) -> ({', '.join(['Tensor'] * count)})"
        _LIBRARY.define(schema, tags=torch.Tag.pt2_compliant_tag)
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
        (name, *later), defaults = self.kernel.attrs[PARAMETERS][at:], self.kernel.attrs[DEFAULTS]
        params = [own[at] for own in self.layouts.values() if at in own]
        kind = "Tensor" if isinstance(params[0], Buffer) else _SCALAR_TYPES.get(params[0].dtype.kind)
        if kind is None or params[0].dtype.lanes > 1:
            raise TypeMismatchError(
                f"an operator takes tensors and numbers, but `{name}` is {params[0].dtype}"
            )
        kind += f"(a{at}!)" * (at in self.written) + "?" * (len(params) < len(self.layouts))
        # A schema's defaults are finite, and stand last.
        is_stated = all(
            str(defaults.get(each, "nan")) not in ("nan", "inf", "-inf") for each in (name, *later)
        )
        return f"{kind} {name if name.isascii() else f'arg{at}'}{f'={defaults[name]}' if is_stated else ''}"

    def run(self, *args: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0:  # PyTorch would take the derivative to be zero
            raise TypeMismatchError(f"`{self.kernel.name}` has no forward-mode derivative; use `backward`")
        with torch.no_grad():
            return self.kernel(*args)

    def run_in_place(self, keyset: Any, *args: Any) -> Any:
        if torch.is_grad_enabled() and any(getattr(arg, "requires_grad", False) for arg in args):
            raise TypeMismatchError(
                f"`{self.kernel.name}` writes to an argument, so PyTorch gives it no gradient; "
                "return the result instead"
            )
        return self.op.redispatch(keyset & torch._C._after_autograd_keyset, *args)

    def fake(self, *given: Any) -> Any:
        args = arguments_of(self.kernel, given, {})  # PyTorch leaves out those that have their defaults
        variant = variant_for(self.kernel, args)
        present = [arg for arg in args if arg is not None]
        like = next(arg for arg in present if isinstance(arg, torch.Tensor))
        outputs = allocate_results(self.signatures[variant.name], present, like)
        return returned(variant.attrs[RESULTS], outputs) if outputs else None

    def autocast(self, device: str, *args: Any) -> Any:
        """Give float tensors a variant's dtypes: their own, or else the narrowest that loses nothing."""
        floats = {at: arg for at, arg in enumerate(args) if torch.is_tensor(arg) and arg.is_floating_point()}

        def dtypes(own: dict[int, Any]) -> dict[int, Any]:
            return {
                at: getattr(torch, own[at].dtype) for at in floats if at in own and own[at].dtype.is_float
            }

        def cost(wanted: dict[int, Any]) -> tuple[int, int, int]:
            changes = [(floats[at].dtype, new) for at, new in wanted.items() if new != floats[at].dtype]
            losses = sum(torch.promote_types(old, new) != new for old, new in changes)
            return -len(wanted), losses, sum(new.itemsize for _, new in changes)

        best = min(map(dtypes, self.layouts.values()), key=cost)
        cast = {at: floats[at].to(dtype) for at, dtype in best.items() if at not in self.written}
        with torch.autocast(device, enabled=False):
            return self.op(*(cast.get(at, arg) for at, arg in enumerate(args)))

    def save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        ctx.save_for_backward(*(arg if torch.is_tensor(arg) else None for arg in inputs))
        ctx.others = {at: arg for at, arg in enumerate(inputs) if not torch.is_tensor(arg)}

    def backward(self, ctx: Any, *gradients: Any) -> tuple[Any, ...]:
        args = [ctx.others.get(at, saved) for at, saved in enumerate(ctx.saved_tensors)]
        seeds = [gradient for gradient in gradients if gradient is not None and gradient.is_floating_point()]
        if (own := self.given_backward) is None:
            wanted = [at for at, needed in enumerate(ctx.needs_input_grad) if needed]
            if (key := (*variant_key(args), *wanted)) not in self.backwards:
                variant = variant_for(self.kernel, args)
                names = [self.layouts[variant.name][at].name for at in wanted]
                self.backwards[key] = custom_op(grad(variant, names))
            found = self.backwards[key](*(arg for arg in args if arg is not None), *seeds)
        else:
            wanted = [at for at, arg in enumerate(args) if torch.is_tensor(arg) and arg.is_floating_point()]
            found = (custom_op(own) if isinstance(own, PrimFunc | GenericKernel) else own)(*args, *seeds)
        found = found if isinstance(found, tuple | list) else (found,)
        if len(found) != len(wanted):
            raise TypeMismatchError(
                f"expected {len(wanted)} gradients from `backward`, but found {len(found)}"
            )
        return tuple(map(dict(zip(wanted, found, strict=True)).get, range(len(ctx.needs_input_grad))))
