"""Checking a call's arguments against a kernel's parameters, for every target."""

from __future__ import annotations

import copy
import ctypes
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from primscript.backend.runtime.device import CPU, Device
from primscript.backend.runtime.shapes import Equation, equations_of, evaluate, solve, solving_order
from primscript.backend.runtime.tensor import Tensor, as_array
from primscript.ir.core import Buffer, E, IRModule, PrimFunc, find, replace
from primscript.ir.core.arrays import plain_array
from primscript.ir.core.calling import DEFAULTS, RESULTS, Results, bind_arguments, inputs_of
from primscript.ir.core.dtype import HANDLE
from primscript.ir.core.errors import Error, ProgramError, TypeMismatchError

# The attribute of a version that is only given calls in which these pairs of arguments are one array.
SAME_ARRAYS = "same_arrays"


class OverlapError(ProgramError):
    """Arguments that share memory, given to a kernel that assumes they do not."""


class Signature:
    """What a kernel takes. It holds nothing of the body, and pickles.

    `written` has the positions of the parameters that must be writable. Left out, it is worked
    out from the body, and from that of any function of `module` that the kernel calls.
    """

    def __init__(
        self, func: PrimFunc, module: IRModule | None = None, written: Iterable[int] | None = None
    ) -> None:
        self.name, self.params, self.sizes = func.name, func.params, func.sizes
        self.ret_type, self.noalias = func.ret_type, func.noalias
        if written is None:
            from primscript.ir.analysis.writes import written_params  # a warm start needs no analysis

            written = written_params(func, module)
        self.written = frozenset(written)
        self.equations = equations_of(func)
        # An array starts at its first element, so an offset that is left open is zero.
        self.offsets = [var for var in self.sizes if any(var is b.elem_offset for b in func.buffers)]
        self.solutions = solving_order(self.equations, [v for v in self.sizes if v not in set(self.offsets)])
        self.same: tuple[tuple[int, int], ...] = func.attrs.get(SAME_ARRAYS, ())
        self.apart = self._pairs(self.same) if func.noalias else []
        self.defaults: dict[str, Any] = func.attrs.get(DEFAULTS, {})
        self.results: Results = func.attrs.get(RESULTS, ())
        self.inputs = self  # what a call takes if it is to allocate the results
        if self.results:
            given = replace(func.without_attr(RESULTS), params=inputs_of(func))
            self.inputs = Signature(given, written=self.written.intersection(range(len(given.params))))

    @property
    def symbols(self) -> tuple[E.Var | Buffer, ...]:
        """The parameters and then the sizes, which is the order of a call's values."""
        return *self.params, *self.sizes

    def _pairs(self, same: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        unused = dict(same)
        buffers = [at for at, p in enumerate(self.params) if isinstance(p, Buffer) and at not in unused]
        return [(a, b) for b in buffers for a in buffers if a < b and {a, b} & self.written]

    def assuming_apart(self, same: Iterable[tuple[int, int]] = ()) -> Signature:
        """As under `noalias`, but for the pairs of parameters that are to be one array."""
        other = copy.copy(self)
        other.apart = self._pairs(same)
        return other

    def bind(self, args: Sequence[Any], device: Device = CPU) -> list[Any]:
        """Check `args`, and give a value for each parameter and then each size.

        A buffer's is a NumPy array on the CPU and a `Tensor` elsewhere. A scalar's is a number.
        """
        if len(args) != len(self.params):
            args = bind_arguments(self.name, [param.name for param in self.params], self.defaults, args, {})
        values = []
        for position, arg in enumerate(args):
            try:
                values.append(self._convert(position, arg, device))
            except Error as error:
                raise type(error)(f"{self._about(position)}: {error.message}") from None
        known = self._find_sizes(values)
        self.check_apart(values)
        return values + [known[size] for size in self.sizes]

    def check_apart(self, values: Sequence[Any], copied: Sequence[int] = ()) -> None:
        """A written array must share no memory with another: under `noalias`, or if one is `copied`."""
        reason = "needs them contiguous" if copied else "is declared noalias"
        for a, b in self.apart:
            if (not copied or a in copied or b in copied) and _overlap(values[a], values[b]):
                raise OverlapError(
                    f"{self._about(b)}: it overlaps `{self.params[a].name}`, but the kernel {reason} "
                    "and writes to one of them; pass a copy"
                )

    def _about(self, position: int) -> str:
        return f"argument {position + 1} of `{self.name}`, `{self.params[position].name}`"

    def _convert(self, position: int, arg: Any, device: Device) -> Any:
        param = self.params[position]
        if isinstance(param, Buffer):
            array = _array(arg, device, position in self.written)
            _check_layout(param, array, position in self.written)
            return array
        if param.dtype != HANDLE:
            return _scalar(param, arg)
        return arg if isinstance(arg, ctypes.c_void_p) else _array(arg, device, position in self.written)

    def _find_sizes(self, values: list[Any]) -> dict[Any, Any]:
        known: dict[Any, Any] = dict(zip(self.params, values, strict=True)) | dict.fromkeys(self.offsets, 0)
        for var, equation in self.solutions.items():
            # An axis of one element has no stride to speak of, so prefer another that gives the size.
            if not _counts(equation, values):
                equation = next((e for e in self.equations if e.expr is var and _counts(e, values)), equation)
            known[var] = max(solve(var, equation.expr, self._actual(equation, values), known), 0)
        for var in self.sizes:
            if var not in known:
                raise ProgramError(
                    f"`{var.name}` cannot be found from the shapes that `{self.name}` takes; "
                    "make it a scalar parameter, or the whole extent of some buffer"
                )
            if not var.dtype.holds(known[var]):
                raise ProgramError(
                    f"`{self.name}` is called with {var.name} = {known[var]}{self._origin(var)}, "
                    f"which is out of range for {var.dtype}; declare it int64"
                )
        for equation in self.equations:
            if _counts(equation, values):
                self._check(equation, values, known)
        for position, param in enumerate(self.params):
            if isinstance(param, Buffer) and (offset := evaluate(param.elem_offset, known)):
                raise ProgramError(f"{self._about(position)}: an array has elem_offset 0, not {offset}")
        return known

    def _actual(self, equation: Equation, values: list[Any]) -> int:
        array = values[equation.position]
        if not equation.is_stride:
            return int(array.shape[equation.axis])
        return _byte_strides(array)[equation.axis] // self.params[equation.position].dtype.itemsize

    def _check(self, equation: Equation, values: list[Any], known: dict[Any, Any]) -> None:
        expr, actual = equation.expr, self._actual(equation, values)
        wanted = evaluate(expr, known)
        if wanted == actual and expr.dtype.holds(actual):
            return
        sizes = find(expr, E.Var)
        what = f"{'stride' if equation.is_stride else 'extent'} {actual} on axis {equation.axis}"
        found = f"{self._about(equation.position)}: its shape {values[equation.position].shape} has {what}"
        if wanted == actual:
            raise ProgramError(f"{found}, which does not fit in `{expr}`, an {expr.dtype}; declare it int64")
        if not sizes:
            raise ProgramError(f"{found}, but expected {wanted}")
        origins = ", ".join(f"{var.name} = {known[var]}{self._origin(var)}" for var in sizes)
        raise ProgramError(f"{found}, but expected `{expr}`, where {origins}")

    def _origin(self, var: E.Var) -> str:
        source = self.solutions.get(var)
        return f" (from `{self.params[source.position].name}`)" if source else ""


def _counts(equation: Equation, values: list[Any]) -> bool:
    shape = values[equation.position].shape
    return not equation.is_stride or (shape[equation.axis] > 1 and 0 not in shape)


def _byte_strides(array: Any) -> tuple[int, ...]:
    if isinstance(array, Tensor):
        return tuple(math.prod(array.shape[at + 1 :]) * array.dtype.itemsize for at in range(array.ndim))
    return tuple(array.strides)


def _array(arg: Any, device: Device, written: bool) -> Any:
    array = as_array(arg, written)
    if not isinstance(array, np.ndarray | Tensor):
        raise TypeMismatchError(f"expected an array, but found {type(arg).__name__}")
    place = array.device if isinstance(array, Tensor) else CPU
    if place != device:
        hint = "copy it with runtime.tensor(array, device)"
        raise TypeMismatchError(f"it is on {place}, but the kernel runs on {device}; {hint}")
    if written and isinstance(array, np.ndarray) and not array.flags.writeable:
        raise ProgramError("it is read-only, but the kernel writes to it")
    return array


def _check_layout(buffer: Buffer, array: Any, written: bool) -> None:
    dtype, lanes = buffer.dtype.scalar, buffer.dtype.lanes
    if array.dtype != (dtype if isinstance(array, Tensor) else dtype.numpy()):
        raise TypeMismatchError(f"expected dtype {dtype}, but found {array.dtype}")
    if array.ndim != len(buffer.shape) + (lanes > 1) or (lanes > 1 and array.shape[-1] != lanes):
        wanted = ", ".join(map(str, buffer.shape + ((lanes,) if lanes > 1 else ())))
        raise ProgramError(f"expected shape [{wanted}], but found {list(array.shape)}")
    if isinstance(array, Tensor) or not array.size:
        return
    if not array.flags.aligned:
        raise ProgramError(f"its elements are not aligned to {dtype.itemsize} bytes; pass a copy")
    strides = f"{array.strides} bytes"
    if not buffer.strides:
        if not array.flags.c_contiguous:
            hint = "pass a contiguous copy, or give the buffer strides"
            raise ProgramError(f"expected a contiguous array, but its strides are {strides}; {hint}")
        return
    steps = [array.strides[axis] for axis in range(len(buffer.shape)) if array.shape[axis] > 1]
    broken_lanes = lanes > 1 and array.strides[-1] != dtype.itemsize
    if broken_lanes or any(step < 0 or step % buffer.dtype.itemsize for step in steps):
        raise ProgramError(f"its strides, {strides}, must be whole elements and not negative")
    if written and _overlaps_itself(array):
        raise ProgramError(f"the kernel writes to it, but with strides of {strides} its elements overlap")


def _overlaps_itself(array: Any) -> bool:
    """If two elements meet, so do two that first differ on some axis, one of them at index 0 there."""
    rest = array.transpose(np.argsort(array.strides)[::-1])  # widest first, so that bounds usually decide
    while rest.ndim:
        if _overlap(rest[:1], rest[1:]):
            return True
        rest = rest[0, ...]
    return False


def _scalar(param: E.Var, arg: Any) -> int | float:
    dtype = param.dtype
    if isinstance(arg, np.ndarray):
        arg = plain_array(arg)
    value = arg.item() if getattr(arg, "shape", None) == () and hasattr(arg, "item") else arg
    if dtype.lanes > 1:
        raise TypeMismatchError(f"a call cannot pass a {dtype}; make the parameter a buffer")
    if not isinstance(value, (int, float) if dtype.is_float else int):
        raise TypeMismatchError(f"expected a number of dtype {dtype}, but found {type(arg).__name__}")
    if isinstance(value, int) and value.bit_length() > 1023:
        raise ProgramError(f"a number of {value.bit_length()} bits is out of range for {dtype}")
    result = dtype.round(float(value)) if dtype.is_float else int(value)
    if math.isinf(result) != math.isinf(value) or not (dtype.is_float or dtype.holds(int(value))):
        raise ProgramError(f"{value} is out of range for {dtype}")
    return result


def _overlap(a: Any, b: Any) -> bool:
    if not isinstance(a, Tensor):
        try:
            return bool(np.shares_memory(a, b, max_work=10_000))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True
    if not a.nbytes or not b.nbytes:
        return False
    first, second = a.device.address(a.memory), b.device.address(b.memory)
    if first is None or second is None:
        return a.memory is b.memory
    return bool(first < second + b.nbytes and second < first + a.nbytes)
