"""The suite's kernels in other libraries, one module for each.

A module has `prepare(name, inputs, out)`, which gives a function of no arguments that computes that
kernel and returns the result. It writes into the array `out` where the library has a way to.
A module has no function of a kernel's name if the library has nothing for it.
"""
