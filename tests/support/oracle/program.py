"""A kernel's text and the inputs to run it on, as data that can be shrunk and sent to another process."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

_MARGIN = 4  # elements on each side of an array, in which a stray write shows


@dataclass(frozen=True)
class Param:
    """An array, or with no shape a scalar. Extents and bounds are text that may name the sizes."""

    name: str
    dtype: str
    shape: tuple[str, ...] | None = None
    written: bool = False
    strided: int = 0  # how many of the leading strides the call chooses
    among: tuple = ()  # the values to draw from
    between: tuple = ()  # or their least and greatest
    ascending: bool = False

    @property
    def annotation(self):
        if self.shape is None:
            return f"T.{self.dtype}"
        strides = [f"{self.name}_stride{axis}" for axis in range(self.strided)] + [1]
        declared = f", strides={tuple(strides[: len(self.shape)])}" if self.strided else ""
        return f'T.Buffer(({", ".join(self.shape)},), "{self.dtype}"{declared})'

    @property
    def takes_any_value(self):
        return not (self.among or self.between)


@dataclass(frozen=True)
class Run:
    """One call."""

    sizes: dict[str, int]
    seed: int
    special: bool = False  # whether the floats include NaN and infinities
    alias: tuple[str, str, int] | None = None  # two arrays, and how far the second starts after the first


@dataclass(frozen=True)
class Program:
    family: str
    params: tuple[Param, ...]
    body: tuple[str, ...]
    runs: tuple[Run, ...]
    helpers: tuple[str, ...] = ()
    symbolic: frozenset[str] = frozenset()  # the other sizes are the same in every run
    returns: str | None = None
    tolerance: float = 0  # relative to the largest result; 0 where the arithmetic is exact

    @property
    def text(self):
        sizes = [
            f"class {name}(T.Dim): ..." if name in self.symbolic else f"{name} = {size}"
            for name, size in self.runs[0].sizes.items()
        ]
        params = ", ".join(f"{param.name}: {param.annotation}" for param in self.params)
        result = f" -> T.{self.returns}" if self.returns else ""
        kernel = ["@T.prim_func", f"def kernel({params}){result}:", *(f"    {line}" for line in self.body)]
        return "\n\n".join(filter(None, ["\n".join(sizes), *self.helpers, "\n".join(kernel)])) + "\n"


@dataclass(frozen=True)
class View:
    """Where an array lies in a block of memory, counted in elements."""

    block: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @property
    def end(self):
        reach = sum((extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + (reach + 1 if math.prod(self.shape) else 0)

    def of(self, memory):
        block = memory[self.block]
        strides = [stride * block.itemsize for stride in self.strides]
        return np.ndarray(self.shape, block.dtype, block, self.offset * block.itemsize, strides)


def inputs(program, run):
    """The blocks of memory by name, and for each parameter a `View` or a Python number."""
    memory, arguments = {}, {}
    # A generator for each parameter, so that its data stay the same when another is shrunk away.
    rngs = {p.name: np.random.default_rng([run.seed, zlib.crc32(p.name.encode())]) for p in program.params}
    for param in program.params:
        rng = rngs[param.name]
        scalar = param.shape is None
        arguments[param.name] = _values(param, 1, run, rng).item() if scalar else _view(param, run, rng)
    for param in program.params:
        ends = [v.end for v in arguments.values() if isinstance(v, View) and v.block == param.name]
        if ends:
            memory[param.name] = _values(param, max(ends) + _MARGIN, run, rngs[param.name])
    return memory, arguments


def bind(arguments, memory):
    return [given.of(memory) if isinstance(given, View) else given for given in arguments.values()]


def _view(param, run, rng):
    shape = tuple(eval(extent, dict(run.sizes)) for extent in param.shape)
    gaps, strides, stride = rng.random() < 0.6, [], 1
    for axis in reversed(range(len(shape))):
        if gaps and axis < param.strided:
            stride += int(rng.integers(3))
        strides.insert(0, stride)
        stride *= max(shape[axis], 1)
    if run.alias and param.name == run.alias[1]:
        return View(run.alias[0], shape, tuple(strides), _MARGIN + run.alias[2])
    return View(param.name, shape, tuple(strides), _MARGIN)


def _values(param, count, run, rng):
    dtype = np.dtype(param.dtype)
    if param.among:
        values = rng.choice(np.array(param.among, dtype), count)
    elif param.between:
        least, most = (eval(str(bound), dict(run.sizes)) for bound in param.between)
        values = rng.integers(least, max(least, most), count, endpoint=True).astype(dtype)
        return np.sort(values) if param.ascending else values
    elif dtype.kind == "f":
        values = (rng.integers(-4, 5, count) / rng.choice([1, 2])).astype(dtype)
    else:
        return _integers(dtype, count, rng)
    if run.special and dtype.kind == "f" and count > 1:
        places = rng.integers(count, size=rng.choice([1, 3, 1 + count // 8]))
        values[places] = rng.choice([np.nan, np.nan, np.inf, -np.inf], len(places))
    return values


def _integers(dtype, count, rng):
    """Small ones, so that some are equal, and in half of the arrays also extreme and arbitrary ones."""
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    small = rng.integers(max(least, -4), 5, count, dtype)
    if rng.random() < 0.5:
        return small
    extreme = rng.choice(np.array([least, least + 1, most // 2 + 1, most - 1, most], dtype), count)
    arbitrary = rng.integers(least, most, count, dtype, endpoint=True)
    return np.choose(rng.integers(3, size=count), [small, extreme, arbitrary])
