"""Numba as a practised user writes it: `prange` where threads pay, and an innermost loop that vectorises.

Inner loops count from 0 over slices, since an index that might be negative costs Numba a test for
wrapping around, which stops LLVM from vectorising.
"""
