"""The graph operators. Where a type cannot say what shape a result has, it passes for any."""

# mypy: disable-error-code="overload-overlap, overload-cannot-match"
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, TypeVarTuple, overload

from primscript.script.hints.scalars import DType, Index, Scalar, int64
from primscript.script.hints.tensors import AnyTensor, Extents, Of, Stack, Tensor

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "arange",
    "argmax",
    "argmin",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "broadcast_to",
    "ceil",
    "clip",
    "concat",
    "cos",
    "cosh",
    "cumprod",
    "cumsum",
    "divide",
    "einsum",
    "equal",
    "erf",
    "ewise_fma",
    "exp",
    "expand_dims",
    "eye",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "floor_mod",
    "full",
    "full_like",
    "gather_elements",
    "gather_nd",
    "greater",
    "greater_equal",
    "isfinite",
    "isinf",
    "isnan",
    "left_shift",
    "less",
    "less_equal",
    "linear",
    "log",
    "log2",
    "log10",
    "log_add_exp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "mod",
    "multiply",
    "negative",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "outer",
    "permute_dims",
    "power",
    "prod",
    "repeat",
    "reshape",
    "right_shift",
    "round",
    "rsqrt",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "strided_slice",
    "subtract",
    "sum",
    "take",
    "tan",
    "tanh",
    "tile",
    "tril",
    "triu",
    "trunc",
    "variance",
    "where",
    "zeros",
    "zeros_like",
]

_D = TypeVar("_D")
_S = TypeVarTuple("_S")
_K = TypeVar("_K")
_N = TypeVar("_N")
Axes: TypeAlias = int | Sequence[int] | None

class _Unary(Protocol):
    def __call__(self, x: Tensor[_D, *_S]) -> Tensor[_D, *_S]: ...

class _Test(Protocol):
    def __call__(self, x: Tensor[Any, *_S]) -> Tensor[bool, *_S]: ...

class _Binary(Protocol):
    @overload
    def __call__(self, x1: Tensor[_D, *_S], x2: Tensor[_D, *_S] | Scalar) -> Tensor[_D, *_S]: ...
    @overload
    def __call__(self, x1: Tensor[_D, *_S, _N], x2: Tensor[_D, _N]) -> Tensor[_D, *_S, _N]: ...
    @overload
    def __call__(self, x1: Of[_D] | Scalar, x2: Of[_D]) -> Of[_D]: ...

class _Comparison(Protocol):
    def __call__(self, x1: Of[_D] | Scalar, x2: Of[_D] | Scalar) -> Of[bool]: ...

add: _Binary
"""x1 + x2."""
subtract: _Binary
"""x1 - x2."""
multiply: _Binary
"""x1 * x2."""
divide: _Binary
"""x1 / x2, which for integers rounds towards zero."""
floor_divide: _Binary
"""x1 // x2."""
mod: _Binary
"""The remainder of x1 / x2, with the sign of x1."""
floor_mod: _Binary
"""x1 % x2, with the sign of x2."""
power: _Binary
"""x1 to the power of x2."""
maximum: _Binary
"""The greater of x1 and x2, or NaN if either is."""
minimum: _Binary
"""The lesser of x1 and x2, or NaN if either is."""
atan2: _Binary
"""The angle whose tangent is x1 / x2."""
log_add_exp: _Binary
"""log(exp(x1) + exp(x2)), without overflow."""
left_shift: _Binary
"""x1 << x2."""
right_shift: _Binary
"""x1 >> x2."""
bitwise_and: _Binary
"""x1 & x2."""
bitwise_or: _Binary
"""x1 | x2."""
bitwise_xor: _Binary
"""x1 ^ x2."""
logical_and: _Comparison
"""Whether both hold."""
logical_or: _Comparison
"""Whether either holds."""
logical_xor: _Comparison
"""Whether just one holds."""
equal: _Comparison
"""x1 == x2."""
not_equal: _Comparison
"""x1 != x2."""
less: _Comparison
"""x1 < x2."""
less_equal: _Comparison
"""x1 <= x2."""
greater: _Comparison
"""x1 > x2."""
greater_equal: _Comparison
"""x1 >= x2."""
exp: _Unary
"""e to the power of x."""
log: _Unary
"""The natural logarithm."""
log2: _Unary
"""The logarithm to base 2."""
log10: _Unary
"""The logarithm to base 10."""
sqrt: _Unary
"""The square root."""
rsqrt: _Unary
"""1 / sqrt(x)."""
sigmoid: _Unary
"""1 / (1 + exp(-x))."""
erf: _Unary
"""The error function."""
sin: _Unary
"""The sine."""
cos: _Unary
"""The cosine."""
tan: _Unary
"""The tangent."""
asin: _Unary
"""The inverse sine."""
acos: _Unary
"""The inverse cosine."""
atan: _Unary
"""The inverse tangent."""
sinh: _Unary
"""The hyperbolic sine."""
cosh: _Unary
"""The hyperbolic cosine."""
tanh: _Unary
"""The hyperbolic tangent."""
asinh: _Unary
"""The inverse hyperbolic sine."""
acosh: _Unary
"""The inverse hyperbolic cosine."""
atanh: _Unary
"""The inverse hyperbolic tangent."""
floor: _Unary
"""Round down."""
ceil: _Unary
"""Round up."""
trunc: _Unary
"""Round towards zero."""
round: _Unary
"""Round to the nearest whole number, ties to even."""
isnan: _Test
"""Whether x is NaN."""
isinf: _Test
"""Whether x is infinite."""
isfinite: _Test
"""Whether x is neither infinite nor NaN."""
abs: _Unary
"""The absolute value."""
bitwise_not: _Unary
"""~x."""
negative: _Unary
"""-x."""
sign: _Unary
"""-1, 0 or 1."""
logical_not: _Test
"""Whether x is 0."""

@overload
def matmul(x1: Tensor[_D, *_S, _K], x2: Tensor[_D, _K, _N], out_dtype: None = None) -> Tensor[_D, *_S, _N]:
    """The matrix product, with NumPy's rules for vectors and for stacks of matrices."""

@overload
def matmul(x1: Tensor[_D, *_S, _K], x2: Stack[_D, _K], out_dtype: None = None) -> Of[_D]: ...
@overload
def matmul(
    x1: Tensor[Any, *_S, _K], x2: Tensor[Any, _K, Any] | Stack[Any, _K], out_dtype: DType
) -> AnyTensor: ...
@overload
def astype(x: Tensor[Any, *_S], dtype: type[_D]) -> Tensor[_D, *_S]:
    """Each element converted to `dtype`."""

@overload
def astype(x: Tensor[Any, *_S], dtype: str) -> Tensor[Any, *_S]: ...
def square(x: Tensor[_D, *_S]) -> Tensor[_D, *_S]:
    """x * x."""

def ewise_fma(x1: Of[_D] | Scalar, x2: Of[_D] | Scalar, x3: Of[_D] | Scalar) -> Of[_D]:
    """x1 * x2 + x3."""

def where(condition: Of[bool], x1: Of[_D] | Scalar, x2: Of[_D] | Scalar) -> Of[_D]:
    """x1 where the condition holds, and x2 elsewhere."""

def clip(x: Tensor[_D, *_S], min: Scalar, max: Scalar) -> Tensor[_D, *_S]:
    """Each element, brought within the bounds."""

def full(shape: Extents, fill_value: AnyTensor | Scalar, dtype: DType | None = None) -> AnyTensor:
    """One value everywhere."""

def full_like(x: AnyTensor, fill_value: AnyTensor | Scalar, dtype: DType | None = None) -> AnyTensor:
    """One value everywhere, in the shape of `x`."""

def zeros(shape: Extents, dtype: DType | None = "float32") -> AnyTensor:
    """Zeros."""

def zeros_like(x: AnyTensor, dtype: DType | None = None) -> AnyTensor:
    """Zeros in the shape of `x`."""

def ones(shape: Extents, dtype: DType | None = "float32") -> AnyTensor:
    """Ones."""

def ones_like(x: AnyTensor, dtype: DType | None = None) -> AnyTensor:
    """Ones in the shape of `x`."""

def arange(
    start: Scalar, end: Scalar | None = None, step: Scalar = 1, dtype: DType | None = None
) -> AnyTensor:
    """`start, start + step...` up to `end`, or with one argument from 0. Whole numbers give int64."""

def eye(n: Scalar, m: Scalar | None = None, k: Scalar = 0, dtype: DType | None = "float32") -> AnyTensor:
    """Ones on the `k`th diagonal of an n by m matrix, and zeros elsewhere."""

def one_hot(
    indices: AnyTensor, on_value: Scalar, off_value: Scalar, depth: Scalar, axis: int = -1
) -> AnyTensor:
    """A new axis of `depth` elements, which is `on_value` at each index and `off_value` elsewhere."""

def tril(x: Tensor[_D, *_S], k: Scalar = 0) -> Tensor[_D, *_S]:
    """The last two dimensions with zeros above the `k`th diagonal."""

def triu(x: Tensor[_D, *_S], k: Scalar = 0) -> Tensor[_D, *_S]:
    """The last two dimensions with zeros below the `k`th diagonal."""

def reshape(x: Of[_D], shape: Extents) -> Of[_D]:
    """The same elements in another shape. One extent may be -1, and a 0 keeps that of `x`."""

def flatten(x: Of[_D]) -> Of[_D]:
    """All the elements in one dimension."""

def permute_dims(x: Of[_D], axes: Sequence[int] | None = None) -> Of[_D]:
    """The dimensions in the order `axes`, or reversed."""

def expand_dims(x: Of[_D], axis: int | Sequence[int]) -> Of[_D]:
    """With dimensions of one element at these places of the result."""

def squeeze(x: Of[_D], axis: int | Sequence[int] | None = None) -> Of[_D]:
    """Without the dimensions `axis`, or with None all that are known to have one element."""

def broadcast_to(x: Of[_D], shape: Extents) -> Of[_D]:
    """The tensor, repeated to fill `shape`."""

def concat(tensors: Sequence[Of[_D]], axis: int | None = 0) -> Of[_D]:
    """The tensors end to end along `axis`, or with None flattened."""

def stack(tensors: Sequence[Of[_D]], axis: int = 0) -> Of[_D]:
    """The tensors side by side along a new axis."""

def split(x: Of[_D], indices_or_sections: Index | Sequence[Index], axis: int = 0) -> tuple[Of[_D], ...]:
    """That many parts along `axis`, of which the last may be shorter, or the parts between the indices."""

def strided_slice(
    x: Of[_D],
    axes: Sequence[int],
    begin: Sequence[Index | None],
    end: Sequence[Index | None],
    strides: Sequence[int] | None = None,
    assume_inbound: bool = False,
) -> Of[_D]:
    """`x[begin:end:stride]` on each of `axes`. `assume_inbound` gives a simpler shape, with no clamping."""

def flip(data: Tensor[_D, *_S], axis: int) -> Tensor[_D, *_S]:
    """Reversed along `axis`."""

def take(x: Of[_D], indices: AnyTensor | Scalar, axis: int | None = None, mode: str = "fast") -> Of[_D]:
    """The slices at `indices`. One out of range is an error, or by `mode` "clip", "wrap" or "nan"."""

def gather_elements(data: Of[_D], indices: AnyTensor, axis: int = 0) -> Of[_D]:
    """For each element of `indices`, the element of `data` with that index along `axis`."""

def tile(data: Of[_D], repeats: Index | Sequence[Index]) -> Of[_D]:
    """The whole tensor repeated along each axis, as by NumPy's `tile`."""

def repeat(data: Of[_D], repeats: Scalar, axis: int | None = None) -> Of[_D]:
    """Each element repeated along `axis`, or with None along the flattened tensor."""

def linear(
    data: AnyTensor, weight: AnyTensor, bias: AnyTensor | None = None, out_dtype: DType | None = None
) -> AnyTensor:
    """`data @ weight.T + bias`."""

def einsum(operands: Sequence[Of[_D]], subscripts: str) -> Of[_D]:
    """A sum of products, written as for NumPy's `einsum`."""

def sum(x: AnyTensor, axis: Axes | None = None, keepdims: bool = False) -> AnyTensor:
    """The sum over `axis`: one axis, several, or with None all."""

def prod(x: Of[_D], axis: Axes | None = None, keepdims: bool = False) -> Of[_D]:
    """The product over `axis`."""

def max(x: Of[_D], axis: Axes | None = None, keepdims: bool = False) -> Of[_D]:
    """The greatest element over `axis`."""

def min(x: Of[_D], axis: Axes | None = None, keepdims: bool = False) -> Of[_D]:
    """The least element over `axis`."""

def mean(x: Of[_D], axis: Axes | None = None, keepdims: bool = False) -> Of[_D]:
    """The average over `axis`. That of integers rounds towards zero."""

def variance(x: Of[_D], axis: Axes | None = None, keepdims: bool = False) -> Of[_D]:
    """The mean squared distance from the mean, over `axis`."""

def std(x: Of[_D], axis: Axes | None = None, keepdims: bool = False) -> Of[_D]:
    """The square root of the variance over `axis`."""

def argmax(x: AnyTensor, axis: int | None = None, keepdims: bool = False) -> Of[int64]:
    """The int64 index of the first greatest element along `axis`, or with None among all."""

def argmin(x: AnyTensor, axis: int | None = None, keepdims: bool = False) -> Of[int64]:
    """The int64 index of the first least element along `axis`, or with None among all."""

def cumsum(
    data: AnyTensor, axis: int | None = None, dtype: DType | None = None, exclusive: bool = False
) -> AnyTensor:
    """Running sums along `axis`, or with None of all elements. `exclusive` leaves each one's own out."""

def cumprod(
    data: AnyTensor, axis: int | None = None, dtype: DType | None = None, exclusive: bool = False
) -> AnyTensor:
    """Running products, in the manner of `cumsum`."""

def gather_nd(data: Of[_D], indices: AnyTensor, batch_dims: int = 0) -> Of[_D]:
    """The slices whose leading indices, after the `batch_dims`, lie along the last axis of `indices`."""

def outer(x1: Tensor[_D, _K], x2: Tensor[_D, _N]) -> Tensor[_D, _K, _N]:
    """The product of each element of one vector with each of another."""
