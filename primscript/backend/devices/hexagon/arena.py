"""Handing out parts of a range of the emulated DSP's addresses."""

from __future__ import annotations

import threading

from primscript.ir.core.errors import AllocationError


class Block:
    """Some addresses, which are free again once it is dropped."""

    def __init__(self, arena: Arena, address: int, size: int) -> None:
        self.arena, self.address, self.size = arena, address, size

    def __del__(self) -> None:
        # This can run in the middle of `take`, so it only leaves a note.
        self.arena.returned.append((self.address, self.size))


class Arena:
    def __init__(self, start: int, size: int, alignment: int) -> None:
        self.size, self.alignment = size, alignment
        self.returned: list[tuple[int, int]] = []
        self._free = [(start, size)]
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> Block:
        size = -(-max(nbytes, 1) // self.alignment) * self.alignment
        with self._lock:
            self._merge()
            for position, (address, room) in enumerate(self._free):
                if room >= size:
                    self._free[position : position + 1] = [(address + size, room - size)] * (room > size)
                    return Block(self, address, size)
            largest = max((room for _, room in self._free), default=0)
        room_left = f"of its {self.size >> 20} MiB, the largest free part has {largest} bytes"
        raise AllocationError(f"cannot allocate {nbytes} bytes on the Hexagon simulator: {room_left}")

    def _merge(self) -> None:
        if not self.returned:
            return
        parts = sorted(self._free + [self.returned.pop() for _ in range(len(self.returned))])
        self._free = parts[:1]
        for address, size in parts[1:]:
            start, length = self._free[-1]
            if start + length == address:
                self._free[-1] = start, length + size
            else:
                self._free.append((address, size))
