"""The C header of a library: a typed function for each kernel, which fills its slots and calls it."""

import os
import re

from primscript.backend.export.manifest import ABI_VERSION, Kernel, Manifest
from primscript.backend.runtime.failure import Failure
from primscript.backend.source.c import CEmitter
from primscript.backend.source.c_helpers import SLOT, slot_member
from primscript.backend.source.code import Writer, string_literal
from primscript.backend.source.names import Names
from primscript.ir.core import Buffer, E, substitute
from primscript.ir.core.dtype import HANDLE, VOID

FIRST_WORDS = "// Written by primscript"
_START = """\
{first_words} for the target `{target}`, with ABI {version}.
//
// Each function returns 0, or the number of a failure, which it also describes in `error` unless
// that is NULL. Nothing checks that the arrays have the shapes that are stated here.
#ifndef PS_{prefix}_H
#define PS_{prefix}_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#if __STDC_HOSTED__
#include <stdio.h>
#endif

#ifdef __cplusplus
extern "C" {{
#endif
{slot}
#ifndef PS_ERROR_DEFINED
#define PS_ERROR_DEFINED
typedef struct ps_error {{ int64_t number, index, extent; }} ps_error;
#endif
"""
_END = "#ifdef __cplusplus\n}\n#endif\n#endif\n"


def header(manifest: Manifest, prefix: str) -> str:
    page = Writer()
    about = {"first_words": FIRST_WORDS, "target": _comment(manifest.target), "version": ABI_VERSION}
    page.line(_START.format(**about, prefix=prefix, slot=SLOT))
    for kernel in manifest.kernels.values():
        _function(page, kernel)
    page.line("#if __STDC_HOSTED__", "// Writes what went wrong, as `snprintf` would.")
    with page.braces(f"static inline int {prefix}_message(char* text, size_t size, const ps_error* error)"):
        with page.braces("switch (error->number)"):
            for number, failure in enumerate(manifest.failures, 1):
                page.line(f"case {number}: return snprintf(text, size, {_format(failure)});")
        page.line('return snprintf(text, size, "no error");')
    page.line("#endif", "", _END)
    return "\n".join(page.lines)


def _function(page: Writer, kernel: Kernel) -> None:
    func, names = kernel.interface, Names({"slots", "values", "status", "result", "error", kernel.c_name})
    params = (*func.params, *func.sizes)
    called = {param: names.fresh(param.name) for param in params}
    shown = {var: E.Var(called[var], var.dtype) for var in params if isinstance(var, E.Var)}

    def listed(extents: tuple[E.PrimExpr, ...]) -> str:
        texts = (str(getattr(extent, "value", None) or substitute(extent, shown)) for extent in extents)
        return _comment(f"[{', '.join(texts)}]")

    declared = []
    for position, param in enumerate(params):
        kind = CEmitter.types[param.dtype.scalar]
        if isinstance(param, Buffer):
            strides = f" with strides {listed(param.strides)}" * bool(param.strides)
            page.line(f"// {called[param]}: {param.dtype}{listed(param.shape)}{strides}")
            kind = f"{'const ' * (position not in kernel.written)}{kind}*"
        declared.append(f"{kind} {called[param]}")
    returns = func.ret_type != VOID
    declared += [f"{CEmitter.types[func.ret_type]}* result"] * returns
    page.line(*["// An array that is written must not overlap another."] * func.noalias)
    page.line(f"int32_t {kernel.symbol}(ps_slot* slots, int64_t* error);")
    with page.braces(f"static inline int32_t {kernel.c_name}({', '.join([*declared, 'ps_error* error'])})"):
        page.line(f"ps_slot slots[{len(params) + 1}];", "int64_t values[3] = {0, 0, 0};")
        for position, param in enumerate(params):
            dtype, cast = (HANDLE, "(void*)") if isinstance(param, Buffer) else (param.dtype, "")
            page.line(f"slots[{position}].{slot_member(dtype)} = {cast}{called[param]};")
        page.line(f"int32_t status = {kernel.symbol}(slots, values);")
        if returns:
            page.line(f"if (!status) *result = slots[{len(params)}].{slot_member(func.ret_type)};")
        page.line("if (error) error->number = status, error->index = values[1], error->extent = values[2];")
        page.line("return status;")
    page.line("")


def _comment(text: object) -> str:
    """Text that cannot end a `//` comment, or join the next line to it."""
    return re.sub(r"[^ -~]|[\\?]", "_", str(text))


def _format(failure: Failure) -> str:
    """The format of a failure's message, and its arguments."""
    place = f"{os.path.basename(failure.span.filename)}:{failure.span.line}: " if failure.span else ""
    parts = re.split(r"\{(index|extent)\}", (place + failure.message).replace("%", "%%").replace("\0", " "))
    values = [f"(long long)error->{name}" for name in parts[1::2]]
    return ", ".join([string_literal("%lld".join(parts[::2])), *values])
