"""Turn each `T.vectorized` loop into operations on vectors.

for j in T.vectorized(8):
    B[i + j] = A[j] * s    ->   B[T.Ramp(i, 1, 8)] = A[T.Ramp(0, 1, 8)] * T.Broadcast(s, 8)

A long or symbolic loop becomes a loop of vectors and a tail. A condition that differs between
lanes becomes a mask. A loop that cannot be expressed so stays serial, which is always right.
"""

from primscript.ir.passes.vectorize.loops import vectorize
from primscript.ir.passes.vectorize.variance import has_vector_form

__all__ = ["has_vector_form", "vectorize"]
