"""Lowered kernels as source text: C, and the GPU languages.

Each emitter extends the one above it, and a language overrides only what it spells differently:

    ScalarEmitter           scalars.py       types, constants, operations, intrinsics
    ExpressionEmitter       expressions.py   temporaries, short circuits, calls
    Emitter                 emitter.py       statements
      VectorEmitter         vectors.py       GCC's vector types
        CEmitter            c.py             failures, allocation, OpenMP
          HexagonEmitter    hexagon.py
      GpuEmitter            gpu.py           kernels, address spaces, atomics, wide accesses
        cuda.py and hip.py, opencl.py, metal.py, wgsl.py

To add an intrinsic, name it in the `functions` of each language that has it, or in `C_FUNCTIONS`,
and give `fast_math` a formula for the others. To add a GPU language, start from `opencl.py`.
"""
