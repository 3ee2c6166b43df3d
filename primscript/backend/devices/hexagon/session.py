"""A simulated DSP: an emulator process, and the memory that it shares with this one."""

from __future__ import annotations

import contextlib
import itertools
import mmap
import os
import struct
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from primscript import _settings
from primscript.backend.devices.hexagon import tools
from primscript.backend.devices.hexagon.arena import Arena, Block
from primscript.backend.devices.hexagon.emulator import CALL, LOAD, START, Counts, Emulator
from primscript.backend.runtime.device import Device
from primscript.backend.system.lock import COMPILING
from primscript.backend.targets.hexagon import hexagon_options
from primscript.ir.core.errors import ProgramError, TargetError

if TYPE_CHECKING:
    from primscript.backend.devices.hexagon.module import Code, HexagonModule

# The DSP has 32-bit addresses. QEMU puts stacks and kernels' own buffers around these two ranges.
_CODE, _CODE_BYTES = 0x1000_0000, 512 << 20
_SHARED, _SHARED_BYTES = 0xA000_0000, 1 << 30
_MOST_THREADS = 16
_PATIENCE = 60  # seconds, for the commands that run none of a user's code
_ERROR = struct.Struct("<3q")

_sessions: weakref.WeakValueDictionary[int, Session] = weakref.WeakValueDictionary()
_indices = itertools.count(1)
_default: list[Session] = []


class HexagonDevice(Device):
    """A session's memory."""

    device_name = "Hexagon simulator (QEMU)"

    def __init__(self, session: Session, index: int) -> None:
        super().__init__("hexagon", index)
        self.session = session

    def allocate(self, nbytes: int) -> Block:
        self.session.check_open()
        return self.session.shared.take(nbytes)

    def upload(self, memory: Block, data: NDArray[np.uint8]) -> None:
        self.session.check_open()
        self.session.view(memory)[: data.size] = data

    def download(self, memory: Block, data: NDArray[np.uint8]) -> None:
        data[:] = self.session.view(memory)[: data.size]


class Image:
    """Code that is linked for one session's addresses."""

    def __init__(self, code: Code, arena: Arena) -> None:
        symbols = [kernel.symbol for kernel in code.manifest.kernels.values()]
        self.block = arena.take(code.size)
        self.data = tools.link(code.data, symbols, self.block.address)
        addresses = struct.unpack_from(f"<{len(symbols)}I", self.data)
        self.entries = dict(zip(code.manifest.kernels, addresses, strict=True))


class Session:
    """A Hexagon DSP, simulated by QEMU. Use it in a `with`, or `close` it.

    A call that takes over `timeout` seconds, or that crashes, raises an error. The next call starts
    a new emulator, in which the tensors and modules are as they were.
    """

    def __init__(self, *, threads: int = 4, timeout: float = 60) -> None:
        if not isinstance(threads, int) or not 1 <= threads <= _MOST_THREADS:
            raise ProgramError(f"a session has 1 to {_MOST_THREADS} threads, not {threads!r}")
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise ProgramError(f"a session's timeout is a positive number of seconds, not {timeout!r}")
        if sys.platform != "linux":
            raise TargetError("the Hexagon simulator needs Linux")
        tools.require()
        self.threads, self.timeout = threads, timeout
        self.device = HexagonDevice(self, next(_indices))
        self.shared = Arena(_SHARED, _SHARED_BYTES, 128)
        self._code = Arena(_CODE, _CODE_BYTES, tools.PAGE)
        with tempfile.TemporaryFile() as file:  # conda's Pythons have no `os.memfd_create`
            self._file = os.dup(file.fileno())
        weakref.finalize(self, os.close, self._file)
        os.ftruncate(self._file, _SHARED_BYTES)  # only the pages that are touched take memory
        self._bytes = np.frombuffer(mmap.mmap(self._file, _SHARED_BYTES), np.uint8)
        self._images: weakref.WeakKeyDictionary[Code, Image] = weakref.WeakKeyDictionary()
        self._loaded: weakref.WeakSet[Image] = weakref.WeakSet()
        self._emulator: Emulator | None = None
        self._closed = ""
        self._lock = threading.RLock()
        _sessions[self.device.index] = self

    def load_module(self, module: Any) -> HexagonModule:
        """A module compiled for `hexagon`, or the path of its exported object, ready to run here."""
        from primscript.backend.devices.hexagon.module import bound_module  # which is built on this

        loaded = bound_module(module, self)
        with self._running() as emulator:
            self._load(loaded.code, emulator)
        return loaded

    def close(self) -> None:
        """End the emulator. Tensors can still be read."""
        with self._lock:
            self._abandon("the Hexagon session is closed")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def check_open(self) -> None:
        if self._closed:
            raise TargetError(self._closed)

    def view(self, block: Block) -> NDArray[np.uint8]:
        return self._bytes[block.address - _SHARED :][: block.size]

    def call(self, code: Code, name: str, slots: bytes) -> tuple[bytes, Counts]:
        """Run a kernel, and give its slots as it left them."""
        frame = self.shared.take(_ERROR.size + len(slots))
        content = self.view(frame)[: _ERROR.size + len(slots)]
        content[:] = np.frombuffer(bytes(_ERROR.size) + slots, np.uint8)
        with self._running() as emulator:
            words = CALL, self._load(code, emulator).entries[name], frame.address + _ERROR.size, frame.address
            status, counts = emulator.command(words, self.timeout)
        if status:
            raise code.manifest.failures[status - 1].exception(*_ERROR.unpack_from(content.data)[1:])
        return content[_ERROR.size :].tobytes(), counts

    @contextlib.contextmanager
    def _running(self) -> Iterator[Emulator]:
        self.check_open()
        with self._lock:
            self.check_open()
            if self._emulator is None or not self._emulator.stop.alive:
                self._emulator = Emulator(self._file)
                self._loaded.clear()
                self._emulator.command((START, self._file, _SHARED, _SHARED_BYTES, self.threads), _PATIENCE)
            yield self._emulator

    def _load(self, code: Code, emulator: Emulator) -> Image:
        if hexagon_options(code.manifest.target)[1]:  # which is not IEEE, and crashes QEMU
            raise TargetError("the simulator cannot run float HVX; compile without `use_qfloat` to run here")
        if code not in self._images:
            self._images[code] = Image(code, self._code)
        image = self._images[code]
        if image not in self._loaded:
            emulator.command((LOAD, image.block.address, len(image.data)), _PATIENCE, image.data)
            self._loaded.add(image)
        return image

    def _abandon(self, reason: str) -> None:
        self._closed = reason
        if self._emulator is not None:
            self._emulator.stop()


def open_device(kind: str, index: int) -> HexagonDevice:
    """Index 0 is the default session. Others are those that a user has opened."""
    with COMPILING:
        if index == 0 and (not _default or _default[0]._closed):
            _default[:] = [Session(timeout=_settings.number("PRIMSCRIPT_HEXAGON_TIMEOUT", 60, 1, 10**6))]
            _default[0].device.index = 0
    if index and index not in _sessions:
        hint = "open a `contrib.hexagon.Session`, and use its `device`"
        raise TargetError(f"there is no hexagon:{index}; {hint}")
    return (_sessions[index] if index else _default[0]).device


def _after_fork() -> None:
    for session in list(_sessions.values()):
        session._abandon("this Hexagon session belongs to the parent process; open another after the fork")


os.register_at_fork(after_in_child=_after_fork)
