"""Compiling C to LLVM, for `pragma_import_llvm`."""

import os
from collections.abc import Sequence
from pathlib import Path

from primscript.backend.lower.imported import c_as_llvm
from primscript.backend.system.toolchain import clang
from primscript.ir.core.errors import TargetError, TypeMismatchError

Source = str | os.PathLike[str]


def find_clang(required: bool = True) -> list[str]:
    """The command that runs clang. It is empty if there is none and none is `required`."""
    try:
        return clang()
    except TargetError:
        if required:
            raise
        return []


def create_llvm(
    inputs: Source | Sequence[Source],
    output: Source | None = None,
    options: Sequence[str] | None = None,
    cc: str | None = None,
) -> str:
    """The LLVM assembly of C source, given as texts or as files. It is also written to `output`.

    Several inputs are compiled as one file, in the order given.
    """
    parts = inputs if isinstance(inputs, list | tuple) else [inputs]
    text = c_as_llvm("\n".join(map(_text_of, parts)), options or (), cc)
    try:
        if output is not None:
            Path(output).write_text(text)
    except OSError as error:
        raise TargetError(f"cannot write {os.fspath(output or '')!r}: {error.strerror}") from None
    return text


def _text_of(source: object) -> str:
    if not isinstance(source, str | os.PathLike):
        raise TypeMismatchError(f"expected C source or the path of some, but found {type(source).__name__}")
    if isinstance(source, str) and not os.path.isfile(source):
        return source
    # Included and not read, so that the file's own includes are found and errors name it.
    return f'#include "{os.path.abspath(source)}"'
