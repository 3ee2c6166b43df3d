"""The kernels that graph functions call: made from TE, named, and shared when they are equal."""

import collections
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from primscript.ir.analysis.symbols import definitions
from primscript.ir.core import E, PrimFunc, find, replace
from primscript.ir.core.equality import fingerprint
from primscript.ir.core.errors import ProgramError, TypeMismatchError
from primscript.ir.core.module import BaseFunc
from primscript.ir.graph import expr as G
from primscript.ir.graph import info as I
from primscript.ir.graph.calls import call_tir
from primscript.ir.te import operations
from primscript.ir.te.prim_func import create_prim_func
from primscript.ir.te.tensor import Tensor, as_list


class Functions:
    """A module's functions, to which more are being added."""

    def __init__(self, start: Mapping[str, BaseFunc]) -> None:
        self.by_name = dict(start)
        self.reserved: set[str] = set()  # names that others are about to take
        self._by_content: dict[str, str] = {}
        self._counts: collections.Counter[str] = collections.Counter()

    def reference(self, name: str) -> G.GlobalVar:
        if isinstance(function := self.by_name[name], G.Function):
            return G.GlobalVar(name, function.struct_info)
        return G.GlobalVar(name)

    def put(self, name: str, function: BaseFunc) -> G.GlobalVar:
        if name in self.by_name:
            self._by_content = {key: held for key, held in self._by_content.items() if held != name}
        self.by_name[name] = replace(function, name=name)
        return self.reference(name)

    def add(self, function: BaseFunc, hint: str) -> G.GlobalVar:
        """Give the function a free name, unless an equal one has been added."""
        if not isinstance(function, BaseFunc):
            raise TypeMismatchError(f"a module holds functions, not {type(function).__name__}")
        key = fingerprint(function)
        if key not in self._by_content:
            name = hint
            while name in self.by_name or name in self.reserved:
                self._counts[hint] += 1
                name = f"{hint}{self._counts[hint]}"
            self.put(name, function)
            self._by_content[key] = name
        return self.reference(self._by_content[key])


def placeholder(info: I.StructInfo, name: str) -> Tensor:
    if not isinstance(info, I.TensorStructInfo) or info.shape is None or not info.dtype:
        hint = "describe it with R.match_cast first"
        raise ProgramError(f"a kernel needs tensors of known shape and dtype, but `{name}` is {info}; {hint}")
    return operations.placeholder(tuple(info.shape), info.dtype, name)


def info_of(result: Any) -> I.StructInfo:
    """The struct info of a TE tensor, or of several."""
    if isinstance(result, list | tuple):
        return I.TupleStructInfo(tuple(map(info_of, result)))
    if not isinstance(result, Tensor):
        raise TypeMismatchError(f"expected TE tensors as the result, but found {type(result).__name__}")
    return I.TensorStructInfo(result.shape, result.dtype)


def call_te(
    functions: Functions,
    name: str,
    compute: Callable[..., Any],
    args: Sequence[Any],
    sizes: Iterable[E.Var],
    attrs: Mapping[str, Any] | None = None,
) -> G.Call:
    """A call of the kernel for `compute(*args)`, where each graph tensor in `args` is a TE tensor.

    `sizes` are those that `compute` may use besides the ones in the tensors' shapes.
    """
    inputs: list[tuple[G.Expr, Tensor]] = []

    def convert(arg: Any) -> Any:
        if isinstance(arg, dict):
            return {key: convert(value) for key, value in arg.items()}
        if isinstance(arg, list | tuple):
            return (list if isinstance(arg, list) else tuple)(map(convert, arg))
        if not isinstance(arg, G.Expr):
            return arg
        info = arg.struct_info
        if isinstance(info, I.TupleStructInfo):
            return [convert(part) for part in (arg.fields if isinstance(arg, G.Tuple) else arg)]
        known = I.extents_of(info)
        if known is not None and not isinstance(info, I.TensorStructInfo):
            return known[0] if isinstance(info, I.PrimStructInfo) else tuple(known)
        inputs.append((arg, placeholder(info, getattr(arg, "name", "constant"))))
        return inputs[-1][1]

    result = compute(*convert(list(args)))
    info = info_of(result)
    tensors = [tensor for _, tensor in inputs]
    for output in as_list(result):
        # Each result is written to memory of its own, even one that an operator passes through.
        is_repeat = any(output is other for other in tensors)
        tensors.append(operations.compute(output.shape, output, "copy") if is_repeat else output)
    kernel, scalars = with_scalars(create_prim_func([*tensors, *sizes]), len(inputs))
    kernel = replace(kernel, private=True).without_attr("global_symbol").with_attrs(attrs or {})
    return call_tir(functions.add(kernel, name), [*(arg for arg, _ in inputs), *scalars], info)


def with_scalars(kernel: PrimFunc, inputs: int) -> tuple[PrimFunc, list[E.Var]]:
    """Pass, after the inputs, each size that the kernel cannot read from the shape of a buffer."""
    buffers = kernel.buffers
    bound = {extent for buffer in buffers for extent in buffer.shape} | definitions(kernel.body)
    scalars = [var for var in find((*buffers, kernel.body), E.Var) if var not in bound]
    return replace(kernel, params=(*buffers[:inputs], *scalars, *buffers[inputs:])), scalars
