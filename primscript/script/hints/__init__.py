"""What type checkers and editors see of `T` and `R`, in stubs. Tests keep them in step with the builder.

A kernel is never run by Python, so its hints describe the kernel's values, not the IR that stands
for them: `A[i]` is a `float` here, though the parser makes it a `BufferLoad`.
"""
