"""Code that a kernel brings along, under `pragma_import_c` or `pragma_import_llvm`."""

import re
from collections.abc import Sequence

from primscript.backend.targets.cpu import NATIVE, Machine
from primscript.ir.core import PrimFunc, S
from primscript.ir.core.errors import TypeMismatchError

IMPORT_LLVM, IMPORT_C = S.IMPORT_KEYS
_PROCESSOR = re.compile(r' "(target-cpu|target-features|tune-cpu)"="[^"]*"')


def imported_texts(func: PrimFunc, key: str) -> list[str]:
    """The distinct texts of one pragma, wherever in the kernel it stands."""
    values = [func.attrs.get(key, ())]
    for stmt in S.walk_statements(func.body):
        if isinstance(stmt, S.AttrStmt) and stmt.attr_key == key:
            values.append(stmt.value)
        elif isinstance(stmt, S.For | S.Block):
            values.append(stmt.annotations.get(key, ()))
    texts = [text for value in values for text in (value if isinstance(value, tuple) else (value,))]
    for text in texts:
        if not isinstance(text, str):
            raise TypeMismatchError(f"`{key}` takes source text, but is given {type(text).__name__}")
    return list(dict.fromkeys(filter(None, texts)))


def gather_imports(func: PrimFunc) -> PrimFunc:
    """Copy the pragmas to the kernel's attributes, since lowering removes blocks and some loops."""
    found = {key: texts for key in (IMPORT_C, IMPORT_LLVM) if (texts := imported_texts(func, key))}
    return func.with_attrs(found) if found else func


def c_as_llvm(source: str, options: Sequence[str] = (), compiler: str | None = None) -> str:
    """C as LLVM assembly that can be inlined: optimised, and with no processor of its own."""
    from primscript.backend.system.toolchain import clang, run_tool  # a warm start needs no `subprocess`

    language = "c++" if 'extern "C"' in source and "__cplusplus" not in source else "c"
    flags = ["-x", language, "-S", "-emit-llvm", "-O2", "-fPIC", "-Werror=implicit-function-declaration"]
    command = [*([compiler] if compiler else clang()), *flags, *options, "-o", "-", "-"]
    return _PROCESSOR.sub("", run_tool(command, "compile the C code", source))


def c_imports_as_llvm(func: PrimFunc, machine: Machine) -> PrimFunc:
    """For the llvm target: a lowered kernel's imported C, compiled by clang and imported as LLVM."""
    native = machine.cpu == NATIVE and machine.arch == "x86_64"
    options = [f"--target={machine.triple}", *["-march=native"] * native]
    texts = [c_as_llvm(source, options) for source in imported_texts(func, IMPORT_C)]
    return func.with_attr(IMPORT_LLVM, (*imported_texts(func, IMPORT_LLVM), *texts)) if texts else func
