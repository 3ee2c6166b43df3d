"""The one way from a request to a loaded module."""

import contextlib
import functools
import gc
from collections.abc import Iterator

from primscript import _settings
from primscript.backend.driver import cache
from primscript.backend.driver.request import Request
from primscript.backend.runtime.module import Module, public_names
from primscript.backend.system.lock import COMPILING


def build(request: Request) -> Module:
    program = request.program
    with COMPILING, _collector_paused():
        if len(program.kernels()) < len(program.functions):
            from primscript.backend.driver.graph import build_graph  # which loads the graph operators

            built: Module = build_graph(request)
        elif request.record.device == "cpu" and _settings.interpreting():
            built = _interpreted(request)
        else:
            builder = request.record.part("builder")
            built = builder.load(request, cache.code(request, functools.partial(builder.emit, request)))
    built.rebuild = build, (request,)
    return built


@contextlib.contextmanager
def _collector_paused() -> Iterator[None]:
    """Python's collector would take a tenth of a compile's time, and free little."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _interpreted(request: Request) -> Module:
    from primscript.backend.interpreter import interpret

    interpreted = interpret(request.program)
    functions = {name: interpreted[name] for name in public_names(request.program)}
    return Module(request.program, request.target, functions, request.checked)
