"""Seeded random kernels, as script text with arguments.

    case = random_program(seed)       # either kind
    case = random_pipeline(seed)      # stages of blocks, for schedules
    case.check(primscript.compile(case.func))

Results must match the interpreter's exactly. So floats are multiplied only where the product is
exact, sums that may be reordered are of small whole numbers, and the result of a function such as
`exp` goes straight to the output `Near`, which is compared with a tolerance.
"""

import functools
import random
from dataclasses import dataclass

import numpy as np

import primscript
from primscript.ir.core.dtype import dtype_of
from tests.support.pipelines import PipelineWriter
from tests.support.statements import LaneWriter, StatementWriter

ALL_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "bfloat16", "float32", "float64"),
)


@dataclass
class Case:
    source: str
    given: dict  # each parameter's value

    @functools.cached_property
    def func(self):
        return primscript.script.from_source(self.source)

    def arguments(self):
        """Fresh copies, for one call."""
        return [value.copy() if isinstance(value, np.ndarray) else value for value in self.given.values()]

    def run(self, kernel, device=None):
        """The arrays after a call, by name."""
        args = self.arguments()
        if device is not None:
            args = [primscript.runtime.tensor(a, device) if isinstance(a, np.ndarray) else a for a in args]
        kernel(*args)
        after = (arg.numpy() if hasattr(arg, "numpy") else arg for arg in args)
        return {name: a for name, a in zip(self.given, after, strict=True) if isinstance(a, np.ndarray)}

    @functools.cached_property
    def expected(self):
        return self.run(primscript.interpret(self.func))

    def check(self, kernel, device=None):
        """Assert that a compiled or interpreted kernel gives what the program as written does."""
        for name, got in self.run(kernel, device).items():
            wanted, about = self.expected[name], f"`{name}` differs in\n{self.source}"
            if name == "Near":
                np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6, err_msg=about)
            elif dtype_of(got.dtype).is_float:
                np.testing.assert_array_equal(got.astype("float64"), wanted.astype("float64"), about)
            else:
                np.testing.assert_array_equal(got, wanted, about)


def random_statements(seed, dtypes=ALL_DTYPES, stray=False):
    """Loops, branches and locals over many dtypes. With `stray`, an index may be out of bounds."""
    return Case(*StatementWriter(random.Random(seed), dtypes, stray).write())


def random_lanes(seed, stray=False):
    """A vectorized loop with loops, branches and jumps inside it."""
    return Case(*LaneWriter(random.Random(seed), ALL_DTYPES, stray).write())


def random_pipeline(seed, blocks=True):
    """Stages such as stencils and reductions. Without `blocks` they are plain loop nests."""
    return Case(*PipelineWriter(random.Random(seed), blocks).write())


def random_program(seed):
    return random_statements(seed) if seed % 2 else random_pipeline(seed, blocks=seed % 6 != 0)
