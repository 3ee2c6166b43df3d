"""Python functions that call native kernels, through the entry point in entry.ll."""

import ctypes
import enum
import functools
import operator
import os
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from primscript import _store
from primscript.backend.llvm import jit, pool
from primscript.backend.llvm.steps import Steps
from primscript.backend.runtime import pytorch
from primscript.backend.runtime.arguments import Signature
from primscript.backend.runtime.failure import Failure
from primscript.backend.runtime.results import as_function, packed
from primscript.backend.runtime.tensor import Tensor, as_arguments
from primscript.backend.system.lock import COMPILING
from primscript.backend.targets.cpu import host
from primscript.ir.core.dtype import VOID
from primscript.ir.core.functions import Function

# entry.ll reads objects as a usual build of CPython lays them out.
_USUAL_LAYOUT = sys.implementation.name == "cpython" and object.__basicsize__ == 16
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_HOST = sys.intern("host")
_NO_EXCHANGE = type(pytorch.EXCHANGE)()
# As a function of Python's API, so that ctypes raises what a signal's handler did.
_RUN = ctypes.PYFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class Takes(enum.Enum):
    ARRAYS = enum.auto()  # one argument for each parameter
    TENSORS = enum.auto()  # the same, with PyTorch's tensors too, once `pytorch.admit` has passed them
    INPUTS = enum.auto()  # no results, which it allocates


class _Method(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Table(np.ndarray[Any, Any]):
    """The words that entry.ll follows, and the objects whose addresses are among them."""

    keeps: object


@functools.cache
def _support() -> tuple[jit.Library, _Method]:
    machine = host()
    signals, entry = (Path(__file__).with_name(name).read_text() for name in ("signals.ll", "entry.ll"))
    text = pool.pool_text(machine, signals) + entry
    code = _store.cached(
        ["support", llvmlite.__version__, machine.identity],
        lambda: jit.object_code(text, machine, level=jit.OptLevel.SCALAR),
    )
    library = jit.Library(code, [*pool.SYMBOLS, "ps_enter", "ps_run", "ps_main_thread"])
    set_threads = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(library.addresses["ps_set_thread_count"])
    set_threads(machine.threads)
    support = library, _Method(b"kernel", library.addresses["ps_enter"], _FASTCALL_WITH_KEYWORDS, None)
    # Workers run this code until the process ends, and functions outlive this module's globals.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(support))
    note_main_thread = functools.partial(_note_main_thread, library.addresses["ps_main_thread"])
    note_main_thread()
    os.register_at_fork(after_in_child=note_main_thread)
    return support


def _note_main_thread(address: int) -> None:
    """Only that thread handles signals. After a fork, it is the one that forked."""
    ctypes.c_uint64.from_address(address).value = threading.main_thread().ident or 0


def support_addresses() -> dict[str, int]:
    """Where the pool's functions are. There is one pool in a process."""
    with COMPILING:
        return _support()[0].addresses


class NativeKernel:
    """A symbol `i32 (ptr slots, ptr error)`, whose code stays loaded as long as `owner` lives."""

    def __init__(self, signature: Signature, address: int, failures: list[Failure], owner: object) -> None:
        self.signature, self.address, self.failures, self.owner = signature, address, failures, owner
        self.run = _RUN(support_addresses()["ps_run"])

    def function(self, prints: bool) -> Function:
        """What users call."""
        again, written = self.entry(self.run_checked), self.signature.written
        call = python_function(
            self.entry, lambda *args: again(*as_arguments(args, written)), self.signature, True
        )
        return functools.partial(_flush_first, call) if prints else call

    def entry(
        self, fallback: Function, takes: Takes = Takes.ARRAYS, conditions: Sequence[Any] = ()
    ) -> Function:
        """A built-in function that runs the kernel if the call meets the conditions, or else `fallback`."""
        if not _USUAL_LAYOUT:
            return fallback
        whole, steps = self.signature, Steps(self.signature, conditions, takes is Takes.INPUTS)
        names = [param.name for param in steps.signature.params]
        outputs = len(whole.params) - len(names)
        required = max((at + 1 for at, name in enumerate(names) if name not in whole.defaults), default=0)
        is_single = whole.results == "buffer"
        pack = operator.itemgetter(0) if is_single else functools.partial(packed, whole.results)
        # The results that are made natively are NumPy's, so a call with a `Tensor` must go the other way.
        wrapper = None if outputs else Tensor
        objects = fallback, self.finish, None, np.ndarray, wrapper, _HOST, int, bool, float
        exchange = ctypes.addressof(pytorch.EXCHANGE if takes is Takes.TENSORS else _NO_EXCHANGE)
        header = [len(names), steps.registers, len(steps.slots), self.address, *map(id, objects)]
        header += [exchange, id(np.empty), id(pack), required, outputs]
        table = np.array(header + steps.words, np.int64).view(_Table)
        table.keeps = objects, np.empty, pack
        with COMPILING:
            method = _support()[1]
        made: Callable[..., Any] = _new_function(ctypes.addressof(method), table, None)
        return made

    def run_checked(self, *args: Any) -> Any:
        """The slow way, which takes all that is right and explains all that is wrong."""
        values = self.signature.bind(args)
        slots = np.zeros(len(values) + 4, np.int64)  # then the result, and three words of an error
        for at, (symbol, value) in enumerate(zip(self.signature.symbols, values, strict=True)):
            if isinstance(value, np.ndarray):
                slots[at] = value.ctypes.data
            elif isinstance(value, ctypes.c_void_p):
                slots[at] = value.value or 0
            else:
                slots[at : at + 1].view(symbol.dtype.numpy())[0] = value
        start = slots.ctypes.data
        status = self.run(self.address, start, start + 8 * (len(values) + 1))
        return self.finish(status, int(slots[-2]), int(slots[-1]), int(slots[-4]))

    def finish(self, status: int, index: int, extent: int, returned: int) -> Any:
        if status:
            raise self.failures[status - 1].exception(index, extent)
        dtype = self.signature.ret_type
        return None if dtype == VOID else np.array([returned], np.int64).view(dtype.numpy())[0].item()


def python_function(
    link: Callable[..., Function], general: Function, signature: Signature, takes_results: bool
) -> Function:
    """What users call. `link` puts native entries ahead of a fallback, and `general` takes the rest."""
    on_tensors, written = link(general, Takes.TENSORS), signature.written

    def positional(*args: Any) -> Any:
        return on_tensors(*args) if pytorch.admit(args, written) else general(*args)

    return link(as_function(positional, signature, takes_results), Takes.INPUTS)


_new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)(
    ("PyCFunction_NewEx", ctypes.pythonapi)
)


def _flush_first(call: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """The kernel prints through C, so what Python has buffered must come out before it."""
    if sys.stdout is not None:
        sys.stdout.flush()
    return call(*args, **keywords)
