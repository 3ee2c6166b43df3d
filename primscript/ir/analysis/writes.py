"""Which arguments a kernel may write to, and so which must be writable."""

from primscript.ir.analysis.access import footprint
from primscript.ir.arith import Analyzer
from primscript.ir.core import E, IRModule, PrimFunc, find, walk
from primscript.ir.core.dtype import HANDLE
from primscript.ir.core.node import children


def written_params(func: PrimFunc, module: IRModule | None = None) -> frozenset[int]:
    """Their positions. Whatever is given a pointer may write, unless it is a kernel that does not."""
    return _written(func, module.kernels() if module else {}, {})


def _written(func: PrimFunc, kernels: dict[str, PrimFunc], seen: dict[str, frozenset[int]]) -> frozenset[int]:
    for call in find(func.body, E.FuncCall):
        if call.callee in kernels and call.callee not in seen:
            seen[call.callee] = frozenset(range(len(call.args)))  # what a recursive call assumes
            seen[call.callee] = _written(kernels[call.callee], kernels, seen)
    escaping = {
        id(part)
        for item in walk(func.body)
        for position, part in enumerate(children(item))
        if not (isinstance(item, E.FuncCall) and item.callee in seen and position not in seen[item.callee])
    }
    writes = (access for access in footprint(func.body, Analyzer()).accesses if access.is_write)
    written = {a.buffer for a in writes if not isinstance(a.node, E.Address) or id(a.node) in escaping}
    handles = {p for p in func.params if isinstance(p, E.Var) and p.dtype == HANDLE and id(p) in escaping}
    return frozenset(at for at, param in enumerate(func.params) if param in written or param in handles)
