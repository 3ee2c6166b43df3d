"""Compiling C to LLVM, for `pragma_import_llvm`."""

from primscript.compat.clang import create_llvm, find_clang

__all__ = ["create_llvm", "find_clang"]
