"""C that runs inside Python, and polls it for Ctrl-C. The loader fills in the pointer `ps_poll`."""

from primscript.backend.source import c_helpers
from primscript.backend.source.c import FAILED, CEmitter
from primscript.ir.core import E, PrimFunc, S, ops, replace
from primscript.ir.core.dtype import INT64
from primscript.ir.passes.insert_polls import Poll, insert_polls

_DECLARATIONS = """
PS_EXPORT int32_t (*ps_poll)(int64_t* error);
extern int ps_yield(void) PS_SYMBOL("sched_yield");
"""
_MOST_CHUNKS = 256  # of a parallel loop, each of which runs until its first poll even after Ctrl-C


class PollingEmitter(CEmitter):
    def __init__(self) -> None:
        super().__init__()
        self.helper("ps_slot", c_helpers.SLOT)
        self.helper("PS_SYMBOL", c_helpers.SYMBOL)
        self.helper("ps_poll", _DECLARATIONS)

    def prepare(self, func: PrimFunc) -> PrimFunc:
        func = super().prepare(func)
        return func.with_body(insert_polls(func.body, self.lowered))

    def single(self, stmt: S.Stmt) -> None:
        if isinstance(stmt, Poll):
            self.pass_failure("__builtin_expect(ps_poll(error), 0)")
        else:
            super().single(stmt)

    def parallel(self, loop: S.For) -> None:
        """The caller must poll while it waits for the other threads, which OpenMP's barrier would not."""
        start, count, chunks, chunk = (E.Var(name, INT64) for name in ("start", "count", "chunks", "chunk"))
        size = ops.truncdiv(count, chunks)
        begin, end = (start + at * size + ops.minimum(at, count - size * chunks) for at in (chunk, chunk + 1))
        body = insert_polls(replace(loop, start=begin, stop=end, kind=S.ForKind.SERIAL), self.lowered)
        left = f"ps_left_{next(self.serials)}"
        self.single(S.Bind(start, ops.cast(loop.start, INT64)))
        self.single(S.Bind(count, ops.cast(loop.stop, INT64) - start))
        self.single(S.Bind(chunks, ops.minimum(count, _MOST_CHUNKS)))
        self.line(f"int64_t {left} = {self.expr(chunks)};", "#pragma omp parallel")
        with self.block():
            report = f"__atomic_fetch_sub(&{left}, 1, __ATOMIC_RELAXED);"
            self.work_sharing(S.loop(chunk, chunks, body), "#pragma omp for nowait", report)
            self.line("#pragma omp master")
            with self.braces(f"while (__atomic_load_n(&{left}, __ATOMIC_RELAXED) > 0)"):
                self.line("ps_poll(error);", "ps_yield();")
        self.pass_failure(FAILED)
