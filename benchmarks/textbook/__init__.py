"""The kernels of `benchmarks.loops`, one module for each family, as a textbook would write them.

Each function takes sizes and a dtype, and gives a kernel that writes only its last parameter, so that
every call does the same work. A peer has the kernel's name and parameters. It writes the last one, or
returns the result.
"""
