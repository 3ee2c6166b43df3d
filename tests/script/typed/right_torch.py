"""PyTorch's tensors and dtypes, on which no checker may report anything."""

from typing import assert_type

import torch

from primscript.script import tir as T
from primscript.torch import custom_op


class N(T.Dim): ...


@T.prim_func
def rounded(scale: T.float32, X: T.Buffer[T.float32, N]) -> T.Buffer[T.bfloat16, N]:
    Y = T.alloc_buffer((N,), torch.bfloat16)
    for i in range(N):
        Y[i] = T.cast(X[i] * scale, torch.bfloat16)
    return Y


def use() -> None:
    assert_type(rounded(2.0, torch.ones(3)), torch.Tensor)
    assert_type(rounded(2.0, X=torch.ones(3)), torch.Tensor)
    custom_op(rounded)
