"""Cut each launch out of its function, as a kernel of its own that the host calls.

    def main(A: T.Buffer((n,))):            def main_kernel(A, n):
        for bx in blocks(n): ...      ->        for bx in blocks(n): ...
                                            def main(A): Module.main_kernel(A.data, n)

A kernel's outermost loops give the size of its launch.
"""

import itertools
from collections.abc import Collection, Sequence

from primscript.ir.analysis.symbols import definitions, symbols
from primscript.ir.core import Buffer, E, PrimFunc, S, ops, substitute
from primscript.ir.core.dtype import FLOAT32, HANDLE, INT32, VOID
from primscript.ir.core.errors import TargetError
from primscript.ir.passes.gpu.threads import BLOCKS, Host, bound_loop, map_launches, thread_loops

DEVICE_KERNEL = "tir.is_global_func"


def split_host_device(func: PrimFunc, taken: Collection[str]) -> tuple[PrimFunc, list[PrimFunc]]:
    """The host's function, and its kernels. They get no name that is `taken`."""
    kernels: list[PrimFunc] = []
    names = (f"{func.name}_kernel{f'_{n}' * bool(n)}" for n in itertools.count())

    def split(root: S.For, host: Host) -> S.Stmt:
        kernel, args = _kernel(root, host, func, next(name for name in names if name not in taken))
        kernels.append(kernel)
        return S.Evaluate(E.FuncCall(VOID, kernel.name, args), span=root.span)

    return map_launches(func, split), kernels


def _kernel(root: S.For, host: Host, func: PrimFunc, name: str) -> tuple[PrimFunc, tuple[E.PrimExpr, ...]]:
    """One launch of `func` as a kernel, and the arguments that the host gives it."""
    body: S.Stmt = root
    # A launch takes whole buffers, so a view at an offset is declared again inside it.
    for view in reversed(host.views):
        if isinstance(view.data, E.Address) and view.data.indices and view.buffer in symbols(body):
            body = S.seq(view, body)
    free = _free_symbols(body, func.params)
    if pointer := next((symbol for symbol in free if symbol.dtype == HANDLE), None):
        raise TargetError(f"a GPU kernel takes buffers, but `{pointer.name}` is a bare pointer", root.span)
    passed = {symbol: _widened(symbol) for symbol in free}
    args = tuple(old.data if isinstance(old, Buffer) else ops.cast(old, passed[old].dtype) for old in free)
    narrow = {old: ops.cast(new, old.dtype) for old, new in passed.items() if new is not old}
    attrs = {key: value for key, value in func.attrs.items() if key != "global_symbol"}
    attrs = S.make_attrs(attrs | {DEVICE_KERNEL: True, "tir.noalias": func.noalias and not host.views})
    params = tuple(passed.values())
    kernel = PrimFunc(params, body, attrs=attrs, name=name, private=True, span=root.span or func.span)
    return substitute(kernel, narrow), args


def _widened(param: E.Var | Buffer) -> E.Var | Buffer:
    """Not every GPU language takes a scalar of less than 32 bits."""
    if isinstance(param, Buffer) or param.dtype.bits >= 32:
        return param
    return E.Var(param.name, FLOAT32 if param.dtype.is_float else INT32)


def _free_symbols(body: S.Stmt, order: Sequence[E.Var | Buffer]) -> tuple[E.Var | Buffer, ...]:
    """Buffers first. The sizes in their shapes are passed as scalars."""
    own = definitions(body)
    free = [symbol for symbol in symbols(body) if symbol not in own]
    free += symbols(tuple(free))
    ordered = dict.fromkeys([*filter(set(free).__contains__, order), *free])
    return tuple(sorted(ordered, key=lambda symbol: isinstance(symbol, E.Var)))


def fold_grid(kernel: PrimFunc, most: int) -> PrimFunc:
    """Spread a loop over more than `most` blocks across two dimensions of the grid, if one is free."""
    loops = thread_loops(kernel.body, BLOCKS)
    spare = [thread for thread in BLOCKS[1:] if all(loop.thread != thread for loop in loops)]
    loop = loops[-1] if loops else None
    if not spare or loop is None or loop.thread != BLOCKS[0] or 0 <= (E.int_value(loop.stop) or -1) <= most:
        return kernel
    column, row = (E.Var(name, loop.loop_var.dtype) for name in ("column", "row"))
    threads = thread_loops(loop.body)
    index = row * most + column
    body = S.when(index < loop.stop, substitute((threads or [loop])[-1].body, {loop.loop_var: index}))
    columns = bound_loop(BLOCKS[0], column, ops.minimum(loop.stop, most), S.nest(threads, body))
    return substitute(kernel, {loop: bound_loop(spare[0], row, ops.ceildiv(loop.stop, most), columns)})
