"""The keys under which compiled code is kept on disk."""

from collections.abc import Callable

from primscript import _store
from primscript.backend.autoschedule import records
from primscript.backend.driver.request import Request
from primscript.backend.lower.imported import IMPORT_C, imported_texts
from primscript.backend.runtime.arguments import Signature
from primscript.ir.core import PrimFunc, find, walk
from primscript.ir.core.equality import fingerprint
from primscript.ir.core.module import IRModule, as_module
from primscript.ir.core.span import Span


def code(request: Request, emit: Callable[[], _store.Value]) -> _store.Value:
    """What `emit` gave for an equal request, in any process with the same tools and tuning records."""
    kernels = request.program.kernels().values()
    # C may include headers, which can change while the program does not.
    if any(imported_texts(func, IMPORT_C) for func in kernels):
        return emit()
    key = [program_key(request.program), str(request.target), str((request.checked, request.scheduled))]
    key += [request.record.cpu.identity, *request.record.part("builder").tools()]
    if request.scheduled or request.record.is_gpu:
        key += [str(records.lookup(func, request.target)) for func in kernels]
    return _store.cached(key, emit)


def signature(kernel: PrimFunc) -> Signature:
    """Finding what a kernel writes takes analysis, which a warm start need not load."""
    written = _store.cached(["written", program_key(as_module(kernel))], lambda: Signature(kernel).written)
    return Signature(kernel, written=written)


def graph(module: IRModule, optimize: Callable[[], IRModule]) -> IRModule:
    """What `optimize` gave for an equal module. Its own weights are referred to, and not stored."""
    from primscript.ir.graph.expr import Constant

    weights = [constant.data for constant in find(module, Constant)]
    return _store.cached(["graph", program_key(module)], optimize, weights)


def program_key(module: IRModule) -> str:
    """Tells programs apart by content, and also by the names and places that messages show."""
    symbols = (str(func.attrs.get("global_symbol")) for func in module.functions.values())
    words = [fingerprint(module), *symbols]
    texts: dict[str, int] = {}  # numbered, since every load of a long statement holds all its text
    for item in walk(module.functions):
        words.append(str(getattr(item, "name", None) or getattr(item, "name_hint", "")))
        if isinstance(span := getattr(item, "span", None), Span):
            number = texts.setdefault(span.text, len(texts))
            words.append(f"{span.filename}:{span.line}:{span.offset}:{number}")
    return _store.digest_of([*words, *texts]).hex()
