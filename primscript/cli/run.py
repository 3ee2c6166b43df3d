"""Run a kernel on .npy files or on random inputs, and print what it writes."""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np

import primscript
from primscript.backend.runtime.arguments import Signature
from primscript.backend.tuning.samples import on_device, sample_arguments
from primscript.cli import options as shared
from primscript.ir.core import PrimFunc
from primscript.ir.core.errors import ProgramError, TypeMismatchError, UnknownNameError, suggest


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_file(parser)
    about = "arrays for the first buffers, or by name; other inputs are random, and outputs zero"
    parser.add_argument("inputs", nargs="*", metavar="[NAME=]FILE.npy", help=about)
    shared.add_values(parser)
    shared.add_target(parser)
    how = parser.add_mutually_exclusive_group()
    how.add_argument("-a", "--autoschedule", action="store_true", help="schedule the kernel first")
    how.add_argument("-i", "--interpret", action="store_true", help="run it in the interpreter")
    parser.add_argument("--seed", type=int, default=0, help="of the random inputs (default: 0)")
    about = "save every array here, by name"
    parser.add_argument("-o", "--output", type=Path, metavar="FILE.npz", help=about)


def run(options: argparse.Namespace) -> int:
    if options.output and options.output.suffix != ".npz":
        raise ProgramError(f"--output writes a .npz file, which {options.output} is not")
    kernels = shared.select_kernels(options)
    module, name = next((pair for pair in reversed(kernels) if pair[1] == "main"), kernels[-1])
    func, signature = module[name], Signature(module[name], module)
    given = shared.values_for(options, [(module, name)]) | _read_inputs(func, options.inputs)
    args = sample_arguments(module, name, given, abs(options.seed))
    if options.interpret:
        result = primscript.interpret(module)[name](*args)
    else:
        built = primscript.compile(shared.scheduled(module, options), options.target)
        args = on_device(args, primscript.device(options.target))
        result = built[name](*args)
    bound = zip(func.params, args, strict=True)
    arrays = {param.name: np.asarray(arg) for param, arg in bound if hasattr(arg, "shape")}
    for position in sorted(signature.written):
        array = arrays[func.params[position].name]
        print(f"{func.params[position].name}: {array.dtype}{list(array.shape)}\n{array}")
    if result is not None:
        print(f"returned {result}")
    if options.output:
        _save(options.output, arrays)
    return 0


def _read_inputs(func: PrimFunc, inputs: list[str]) -> dict[str, Any]:
    buffers = {buffer.name: buffer for buffer in func.buffers}
    in_order, arrays = iter(buffers), {}
    for text in inputs:
        name, named, path = text.partition("=")
        # A file such as lr=0.1/a.npy is taken whole, unless the text also reads as a buffer and its file.
        is_file = os.path.exists(text) and not (name in buffers and os.path.exists(os.path.expanduser(path)))
        if is_file or not named or not name.isidentifier():
            name, path = next(in_order, ""), text
        if not name:
            raise TypeMismatchError(f"`{func.name}` has {len(buffers)} buffers, but is given more files")
        if name not in buffers:
            raise UnknownNameError(f"`{func.name}` has no buffer `{name}`{suggest(name, buffers)}")
        array = _read_array(path)
        is_bfloat = array.dtype == "V2" and buffers[name].dtype == "bfloat16"  # .npy has no name for it
        arrays[name] = array.view(buffers[name].dtype.numpy()) if is_bfloat else array
    return arrays


def _read_array(path: str) -> Any:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return np.asarray(np.lib.format.read_array(file, allow_pickle=False), order="C")
    except (ValueError, EOFError, MemoryError) as error:
        raise ProgramError(f"{path} is not a .npy file of numbers: {error}") from None


def _save(path: Path, arrays: dict[str, Any]) -> None:
    """Not `np.savez`, whose own parameters take the names `file` and `allow_pickle`."""
    import zipfile

    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.lib.format.write_array(entry, array)
