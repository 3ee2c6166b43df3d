"""Apache TVM: tensor expressions, scheduled for the host by the usual recipes but not tuned.

Its search needs minutes for each kernel. Its `fast_exp` and `fast_erf` stand in for `exp` and `erf`,
which it would compute one lane at a time.
"""

import functools
import math
import operator

import tvm
from tvm import te, topi

# A register tile of a product, and the partial sums of a row.
ROWS, COLUMNS, LANES = 4, 16, 32


def prepare(name, inputs, out):
    placeholders = [te.placeholder(array.shape) for array in inputs]
    func = te.create_prim_func([*placeholders, globals()[name](*placeholders)])
    sch = tvm.s_tir.Schedule(func)
    _schedule(sch)
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    built = tvm.compile(sch.mod, target=target).mod["main"]
    tensors = [tvm.runtime.from_dlpack(array) for array in (*inputs, out)]

    def call():
        built(*tensors)
        return out

    return call


def _schedule(sch):
    """A stage's name says which recipe it gets."""
    for block in reversed(sch.get_child_blocks(sch.get_sblock("root"))):
        name = sch.get(block).name_hint
        if name.startswith("inline") or "erf" in name:
            sch.compute_inline(block)
        elif name.startswith("product"):
            _tile(sch, block)
        elif name.startswith("row"):
            _reduce_rows(sch, block)
        elif name.startswith("column"):
            _reduce_columns(sch, block)
        else:
            _spread(sch, block, tiled=name.startswith("transpose"))


def _loops(sch, block):
    """The spatial loops, and the reduction loops."""
    count = sum(axis.iter_type == axis.DataPar for axis in sch.get(block).iter_vars)
    loops = sch.get_loops(block)
    return loops[:count], loops[count:]


def _spread(sch, block, tiled):
    (*outer, last), taps = _loops(sch, block)
    # TVM would make a guarded vector loop scalar, so a ragged row is left to LLVM's vectoriser.
    ragged = not tiled and int(sch.get(last).extent) % 8
    tiles, lanes = sch.split(last, [1, None] if ragged else [None, 8])
    if tiled:
        band, row = sch.split(outer[0], [None, 16])
        sch.reorder(band, tiles, row)
        outer = [band]
    sch.reorder(*taps, lanes)
    sch.parallel(sch.fuse(*outer) if outer else tiles)
    if not ragged:
        sch.vectorize(lanes)
    for tap in taps:
        sch.unroll(tap)
    if taps:
        sch.decompose_reduction(block, taps[0])


def _tile(sch, block):
    """Accumulate in registers. The last two axes are the rows and columns of the tile."""
    store = sch.cache_write(block, 0, "global")
    (*batch, i, j), sums = _loops(sch, block)
    bands, rows = sch.split(i, [None, ROWS])
    panels, lanes = sch.split(j, [None, COLUMNS])
    sch.reorder(panels, bands, *sums, rows, lanes)
    sch.reverse_compute_at(store, bands)
    sch.vectorize(sch.get_loops(store)[-1])
    sch.parallel(sch.fuse(*batch, panels))
    sch.unroll(rows)
    sch.vectorize(lanes)
    sch.decompose_reduction(block, sums[0])


def _reduce_rows(sch, block):
    i, j = sch.get_loops(block)
    partial = sch.rfactor(sch.split(j, [None, LANES])[1], 1)
    i, steps, lanes = sch.get_loops(partial)
    sch.reverse_compute_at(block, i)
    sch.parallel(i)
    sch.vectorize(lanes)
    sch.decompose_reduction(partial, steps)


def _reduce_columns(sch, block):
    j, i = sch.get_loops(block)
    panels, lanes = sch.split(j, [None, min(512, int(sch.get(j).extent))])
    sch.reorder(i, lanes)
    sch.parallel(panels)
    sch.vectorize(lanes)
    sch.decompose_reduction(block, i)


def _product(a, right, n):
    """`a` times the matrix `right(..., p, j)`, packed in panels. Ragged edges are padded."""
    *batch, m, k = map(int, a.shape)
    rows, panels = -(-m // ROWS) * ROWS, -(-n // COLUMNS)

    def pack(*at):
        j = at[-3] * COLUMNS + at[-1]
        return right(*at[:-3], at[-2], te.min(j, n - 1) if n % COLUMNS else j)

    def element(*at):
        *b, i, j = at
        left = a(*b, te.min(i, m - 1) if m % ROWS else i, p)
        return te.sum(left * packed(*b, j // COLUMNS, p, j % COLUMNS), p)

    p = te.reduce_axis((0, k))
    packed = te.compute((*batch, panels, k, COLUMNS), pack, "pack")
    full = te.compute((*batch, rows, panels * COLUMNS), element, "product")
    ragged = m % ROWS or n % COLUMNS
    return te.compute((*batch, m, n), lambda *at: full[at], "crop") if ragged else full


def _rows(reduce, shape, value):
    """Reduce whole vectors, and then what is left of each row."""
    n, combine = int(shape[1]), operator.add if reduce is te.sum else te.max
    j = te.reduce_axis((0, whole := n - n % LANES))
    most = te.compute(shape[:1], lambda i: reduce(value(i, j), j), "row")

    def finish(i):
        return functools.reduce(combine, [value(i, at) for at in range(whole, n)], most[i])

    return te.compute(shape[:1], finish, "finish") if whole < n else most


def _inline(shape, value):
    return te.compute(shape, value, "inline")


def _pad(x):
    return topi.nn.pad(x, (0, 1, 1), name="pad")


def matmul(a, b):
    return _product(a, b, int(b.shape[-1]))


batched_matmul = matmul


def matmul_transposed(a, b):
    return _product(a, lambda p, j: b[j, p], int(b.shape[0]))


def matmul_bias_gelu(a, b, bias):
    product = matmul(a, b)
    return gelu(_inline(product.shape, lambda i, j: product[i, j] + bias[j]))


def matrix_vector(a, x):
    return _rows(te.sum, a.shape, lambda i, j: a[i, j] * x[j])


def conv2d(x, w):
    (channels, height, width), filters, padded = map(int, x.shape), w.shape[0], _pad(x)
    flat = te.compute((filters, channels * 9), lambda f, p: w[f, p // 9, p // 3 % 3, p % 3], "flatten")
    product = _product(
        flat, lambda p, j: padded[p // 9, j // width + p // 3 % 3, j % width + p % 3], height * width
    )
    return te.compute((filters, height, width), lambda f, y, j: product[f, y * width + j], "reshape")


def depthwise_conv2d(x, w):
    padded, dy, dx = _pad(x), te.reduce_axis((0, 3)), te.reduce_axis((0, 3))
    return te.compute(x.shape, lambda c, y, j: te.sum(padded[c, y + dy, j + dx] * w[c, dy, dx], [dy, dx]))


def softmax(x):
    top = _rows(te.max, x.shape, x)
    powers = topi.fast_exp(_inline(x.shape, lambda i, j: x[i, j] - top[i]))
    total = _rows(te.sum, x.shape, powers)
    return te.compute(x.shape, lambda i, j: powers[i, j] / total[i])


def layer_norm(x, weight, bias):
    n, total = int(x.shape[1]), row_sums(x)
    centred = _inline(x.shape, lambda i, j: x[i, j] - total[i] * (1 / n))
    squares = _rows(te.sum, x.shape, lambda i, j: centred[i, j] * centred[i, j])
    scale = te.compute(total.shape, lambda i: te.rsqrt(squares[i] / n + 1e-5))
    return te.compute(x.shape, lambda i, j: centred[i, j] * scale[i] * weight[j] + bias[j])


def row_sums(x):
    return _rows(te.sum, x.shape, x)


def column_sums(x):
    i = te.reduce_axis((0, x.shape[0]))
    return te.compute(x.shape[1:], lambda j: te.sum(x[i, j], i), "column")


def gelu(x):
    erf = topi.fast_erf(_inline(x.shape, lambda *at: x[at] * math.sqrt(0.5)))
    return te.compute(x.shape, lambda *at: 0.5 * x[at] * (1 + erf[at]))


def blur(x):
    shape = [extent - 2 for extent in x.shape]
    return te.compute(shape, lambda y, j: sum(x[y + dy, j + dx] for dy in range(3) for dx in range(3)) / 9)


def transpose(x):
    return te.compute((x.shape[1], x.shape[0]), lambda i, j: x[j, i], "transpose")


def attention(q, k, v):
    scores = matmul_transposed(q, k)
    return matmul(softmax(_inline(scores.shape, lambda i, j: scores[i, j] * int(q.shape[1]) ** -0.5)), v)


def pointwise_conv2d(x, w):
    height, width = map(int, x.shape[1:])
    product = _product(w, lambda p, j: x[p, j // width, j % width], height * width)
    return te.compute((w.shape[0], height, width), lambda f, y, j: product[f, y * width + j], "reshape")
