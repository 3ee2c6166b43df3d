"""What the tests of generated C share: marks for the tools, and kernels from a few lines."""

import functools
import shutil
import subprocess
import textwrap

import numpy as np
import pytest

import primscript
from primscript.backend.devices.hexagon import tools
from primscript.backend.system import toolchain


def _needs(find):
    try:
        find()
    except primscript.Error as error:
        return pytest.mark.skip(reason=str(error))
    return pytest.mark.skipif(False, reason="")


needs_cc, needs_clang, needs_hexagon = map(_needs, (toolchain.c_compiler, toolchain.clang, tools.require))
SOURCE_TARGETS = [pytest.param("c", marks=needs_cc), pytest.param("hexagon", marks=needs_hexagon)]


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {', '.join(programs)}")


def kernel(body, name="main", **params):
    """A parameter is an array, for a buffer like it, or an annotation."""
    spelled = (p if isinstance(p, str) else f'T.Buffer({p.shape}, "{p.dtype}")' for p in params.values())
    header = ", ".join(map("{}: {}".format, params, spelled))
    lines = textwrap.indent(textwrap.dedent(body), "    ")
    return primscript.script.from_source(f"@T.prim_func\ndef {name}({header}):\n{lines}\n")


def call(function, target, *args):
    """Call with the arrays on the target's device, and copy them back."""
    place = functools.partial(primscript.runtime.tensor, device=primscript.device(target))
    moved = [place(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    result = function(*moved)
    for arg, tensor in zip(args, moved, strict=True):
        if isinstance(arg, np.ndarray):
            arg[...] = tensor.numpy()
    return result


def run(target, body, **arrays):
    """Compile and run a kernel over the arrays, and give the last."""
    call(primscript.compile(kernel(body, **arrays), target), target, *arrays.values())
    return list(arrays.values())[-1]


def assert_interprets_alike(target, body, **arrays):
    wanted = [array.copy() for array in arrays.values()]
    primscript.interpret(kernel(body, **arrays))(*wanted)
    run(target, body, **arrays)
    for (name, got), want in zip(arrays.items(), wanted, strict=True):
        exact = "float64" if "float" in got.dtype.name else got.dtype
        np.testing.assert_array_equal(got.astype(exact), want.astype(exact), name)


def output_of(*command, source=None):
    done = subprocess.run(list(map(str, command)), input=source, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout
