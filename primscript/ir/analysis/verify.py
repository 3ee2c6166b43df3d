"""The rules that a well-formed kernel keeps, beyond the types that its nodes check."""

from primscript.ir.analysis.symbols import jumps_out
from primscript.ir.core import Buffer, E, Node, PrimFunc, S, errors, find, limits, walk
from primscript.ir.core.errors import Error, ProgramError, TypeMismatchError, UnknownNameError, reported_at
from primscript.ir.core.module import IRModule, as_module

THREADS = tuple(f"{kind}.{axis}" for kind in ("blockIdx", "threadIdx", "vthread") for axis in "xyz")


def verify_well_formed(obj: PrimFunc | IRModule, assert_mode: bool = True) -> bool:
    """Check scopes, nesting and control flow. Raises an error, or with `assert_mode` off says no."""
    try:
        for kernel in as_module(obj).kernels().values():
            _Verifier(kernel).check()
    except Error:
        if assert_mode:
            raise
        return False
    return True


class _Verifier:
    def __init__(self, func: PrimFunc) -> None:
        self.func = func
        self.scope: dict[Node, None] = {}
        self.enclosing: list[S.Stmt] = []

    def check(self) -> None:
        func = self.func
        self.body(func.body, *func.params, *func.sizes)
        if func.ret_type != "void" and not always_returns(func.body):
            raise ProgramError(f"`{func.name}` must end by returning {func.ret_type}", func.span)

    def define(self, symbol: E.Var | Buffer) -> None:
        if symbol in self.scope:
            raise ProgramError(f"`{symbol.name}` is defined again inside its own scope")
        self.scope[symbol] = None

    def use(self, *parts: object) -> None:
        lets: set[Node] = set()
        for item in walk(parts):
            if isinstance(item, E.Let):
                lets.add(item.var)
            symbol = item if isinstance(item, E.Var) else getattr(item, "buffer", None)
            if isinstance(symbol, E.Var | Buffer) and symbol not in self.scope and symbol not in lets:
                reason = "nothing in scope defines it, and it is not in the shape of a parameter"
                raise UnknownNameError(f"`{symbol.name}` has no value here: {reason}")

    def body(self, body: S.Stmt, *defined: E.Var | Buffer) -> None:
        size = len(self.scope)
        for var in defined:
            self.define(var)
        for stmt in S.statements(body):
            with reported_at(stmt.span):
                self.statement(stmt)
        while len(self.scope) > size:
            self.scope.popitem()

    def nested(self, stmt: S.Stmt, *defined: E.Var) -> None:
        if len(self.enclosing) >= limits.NESTING:
            raise errors.LimitError(f"statements nest more than {limits.NESTING} deep")
        self.enclosing.append(stmt)
        for body in S.bodies(stmt):
            self.body(body, *defined)
        self.enclosing.pop()

    def statement(self, stmt: S.Stmt) -> None:
        match stmt:
            case S.For():
                self.use(stmt.start, stmt.stop)
                self.nested(stmt, stmt.loop_var)
            case S.Block():
                self.use(stmt.predicate, *((axis.start, axis.stop, axis.value) for axis in stmt.axes))
                self.nested(stmt, *(axis.var for axis in stmt.axes))
            case S.IfThenElse():
                self.use(*(branch.condition for branch in stmt.branches))
                self.nested(stmt)
            case S.While() | S.AttrStmt() | S.Init():
                in_block = self.enclosing and isinstance(self.enclosing[-1], S.Block)
                if isinstance(stmt, S.Init) and not in_block:
                    raise ProgramError("T.init() must stand directly inside a block")
                self.use(getattr(stmt, "condition", None))
                self.nested(stmt)
            case S.Bind():
                self.use(stmt.value)
                self.define(stmt.var)
            case S.Allocate() | S.DeclBuffer():
                self.use(stmt.buffer, getattr(stmt, "data", None))
                self.define(stmt.buffer)
            case S.MatchBuffer():
                self.use(stmt.source)
                self.scope.update(dict.fromkeys(find(stmt.buffer, E.Var)))
                self.define(stmt.buffer)
            case _:
                self.use(stmt)
                self.jump(stmt)

    def jump(self, stmt: S.Stmt) -> None:
        loops = [outer for outer in self.enclosing if isinstance(outer, S.For | S.While)]
        word = type(stmt).__name__.lower()
        if isinstance(stmt, S.Break | S.Continue) and not loops:
            raise ProgramError(f"`{word}` is outside any loop")
        left = loops if isinstance(stmt, S.Return) else loops[-1:] if isinstance(stmt, S.Break) else []
        if any(isinstance(loop, S.For) and loop.is_concurrent for loop in left):
            raise ProgramError(f"`{word}` cannot leave a loop whose iterations run at once; use `continue`")
        if isinstance(stmt, S.Return):
            wanted, found = self.func.ret_type, "void" if stmt.value is None else stmt.value.dtype
            if found != wanted:
                raise TypeMismatchError(f"`{self.func.name}` returns {wanted}, but this is {found}")


def always_returns(body: S.Stmt) -> bool:
    for stmt in S.statements(body):
        if isinstance(stmt, S.Return):
            return True
        if (
            isinstance(stmt, S.While)
            and E.int_value(stmt.condition) == 1
            and not jumps_out(stmt.body, S.Break)
        ):
            return True
        whole = stmt.else_case is not None if isinstance(stmt, S.IfThenElse) else isinstance(stmt, S.AttrStmt)
        whole = whole or (isinstance(stmt, S.Block) and stmt.predicate is None)
        if whole and all(map(always_returns, S.bodies(stmt))):
            return True
    return False
