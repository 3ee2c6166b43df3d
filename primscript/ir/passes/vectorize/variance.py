"""What differs between the lanes of a loop, and whether its body has a vector form."""

from primscript.ir.analysis.symbols import header, loaded
from primscript.ir.arith import Analyzer
from primscript.ir.core import Buffer, E, Node, S, walk
from primscript.ir.core.intrinsics import INTRINSICS

_SIMPLE = S.BufferStore | S.Bind | S.Allocate | S.AssertStmt | S.Break | S.Continue
_STATEMENTS = _SIMPLE | S.SeqStmt | S.AttrStmt | S.IfThenElse | S.For | S.While


def locals_of(body: S.Stmt) -> list[Buffer]:
    return [stmt.buffer for stmt in S.find_statements(body, S.Allocate)]


class Variance:
    """A value is uniform if the lanes that can still read it agree on it, and otherwise it varies."""

    def __init__(self, loop: S.For) -> None:
        self.varying: set[Node] = {loop.loop_var}  # variables, and buffers allocated in the loop
        self.divergent: set[S.Stmt] = set()  # the loops whose lanes may leave a round at different places
        self.locals = set(locals_of(loop.body))
        self.varying.update(buffer for buffer in self.locals if not buffer.is_scalar)
        self.study(loop.body)

    def study(self, body: S.Stmt) -> None:
        """Follow what varies through some statements, until that finds no more."""
        found = 0
        while found < (found := len(self.varying) + len(self.divergent)):
            self._visit(body, set(), body, False)

    def varies(self, root: object) -> bool:
        return any(getattr(item, "buffer", item) in self.varying for item in walk(root))

    def _visit(self, stmt: S.Stmt, together: set[Buffer], loop: S.Stmt, parted: bool) -> None:
        """No lane has branched off since the locals in `together` began. Some have in `loop` if `parted`."""
        match stmt:
            case S.Allocate():
                together.add(stmt.buffer)
            case S.Bind() if self.varies(stmt.value):
                self.varying.add(stmt.var)
            case S.BufferStore() if stmt.buffer in self.locals:
                if stmt.buffer not in together or self.varies(stmt.value):
                    self.varying.add(stmt.buffer)
            case S.Break() | S.Continue() if parted:
                self.divergent.add(loop)
            case S.IfThenElse() if self.varies(header(stmt)):
                together, parted = set(), True
            case S.For() | S.While():
                if isinstance(stmt, S.For) and self.varies(stmt.start):
                    self.varying.add(stmt.loop_var)
                if self.varies((stmt.start, stmt.stop) if isinstance(stmt, S.For) else stmt.condition):
                    self.divergent.add(stmt)
                together, loop, parted = set() if stmt in self.divergent else together, stmt, False
        for body in S.bodies(stmt):
            self._visit(body, together, loop, parted)


def has_vector_form(loop: S.For, outside: Analyzer | None = None) -> bool:
    """Whether a loop with no blocks would become vectors, on a target that has masks."""
    variance = Variance(loop)
    if not all(is_supported(item, variance) for item in walk(loop.body)):
        return False
    known, read = (outside or Analyzer()).enter(loop), loaded(loop.body)
    for let in S.find_statements(loop.body, S.Bind):
        known.bind(let.var, let.value)

    def is_spread(index: E.PrimExpr) -> bool:
        moving, rest = known.poly(index).partition([loop.loop_var])
        stride = moving.stride(loop.loop_var)
        return bool(stride and stride.constant) and not variance.varies(rest.to_expr(index.dtype))

    def is_apart(store: S.BufferStore) -> bool:
        indices = [index for index in store.indices if variance.varies(index)]
        if not indices or store.buffer not in read:
            return bool(indices)
        return all(map(is_spread, indices)) or is_spread(store.buffer.offset_of(store.indices))

    stores = S.find_statements(loop.body, S.BufferStore)
    return all(store.buffer in variance.locals or is_apart(store) for store in stores)


def is_supported(item: Node, variance: Variance) -> bool:
    """Whether this one node has a vector form."""
    match item:
        case S.Allocate(buffer=buffer):
            plain = item.values is None and buffer.dtype.lanes == 1 and buffer.dtype.is_number
            return plain and not variance.varies(buffer.shape)
        case S.For():
            return not item.is_concurrent
        case E.Call(op="call_pure_extern" | "call_llvm_pure_intrin") if not variance.varies(item):
            return item.dtype.lanes == 1
        case E.Call() if item.op not in (*INTRINSICS, "reinterpret", "check_index"):
            return False
        case E.Address() | E.Atomic() | E.FuncCall() | E.Shuffle():
            return False
    if getattr(item, "predicate", None) is not None:
        return False
    if isinstance(item, S.Stmt):
        return isinstance(item, _STATEMENTS)
    return not isinstance(item, E.PrimExpr) or item.dtype.lanes == 1
