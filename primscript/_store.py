"""Work kept on disk for later processes: `script` keeps parsed kernels here, and `backend` their code.

An entry is one file: a checksum, then a pickle. It appears by a rename, so processes need no
lock, and whatever goes wrong with a file or the folder only costs time.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from primscript import _settings

Value = TypeVar("Value")
_SUFFIX = ".entry"


def folder() -> Path:
    if chosen := _settings.path("PRIMSCRIPT_CACHE_DIR"):
        return chosen
    import platformdirs

    return platformdirs.user_cache_path("primscript")


def cached(key: Sequence[str], make: Callable[[], Value], shared: Sequence[object] = ()) -> Value:
    """What `make` gave for this key, in any process that ran the same compiler.

    The value may hold the `shared` objects, which the key must determine. They are not stored.
    """
    limit = _settings.number("PRIMSCRIPT_CACHE_MB", 256, 0, 1 << 30) << 20
    if not limit:
        return make()
    digest = digest_of([_compiler_key(), *key])
    path = folder() / "code" / f"{digest.hex()}{_SUFFIX}"
    with contextlib.suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(digest + content[32:]).digest():
            with contextlib.suppress(OSError):
                os.utime(path)
            value: Value = _Reader(content[32:], shared).load()
            return value
    value = make()
    with contextlib.suppress(OSError, RecursionError, pickle.PicklingError):
        _Writer(file := io.BytesIO(), shared).dump(value)
        content = file.getvalue()
        _write_atomically(path, hashlib.sha256(digest + content).digest() + content)
        # Listing the folder is slow, so do it about once for each 32nd of the limit that is written.
        if int.from_bytes(digest) % limit < 32 * len(content):
            _prune(path.parent, limit * 3 // 4)
    return value


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, shared: Sequence[object]) -> None:
        super().__init__(file)
        self.numbers = {id(item): number for number, item in enumerate(shared)}

    def persistent_id(self, item: object) -> int | None:
        return self.numbers.get(id(item))


class _Reader(pickle.Unpickler):
    def __init__(self, content: bytes, shared: Sequence[object]) -> None:
        super().__init__(io.BytesIO(content))
        self.shared = shared

    def persistent_load(self, number: int) -> object:
        return self.shared[number]


def _write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f"{os.getpid()}-{threading.get_ident()}-{os.urandom(4).hex()}-{path.name}")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _prune(place: Path, room: int) -> None:
    """Keep the entries that were used last, as many as there is room for."""
    entries = []
    for path in place.glob(f"*{_SUFFIX}"):
        with contextlib.suppress(OSError):
            status = path.stat()
            entries.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)


def digest_of(words: Sequence[str]) -> bytes:
    return hashlib.sha256(repr(words).encode(errors="backslashreplace")).digest()


@functools.cache
def _compiler_key() -> str:
    """Changes with any file of the package, and not only with its version."""
    files = sorted(_stamps(os.path.dirname(__file__)))
    return digest_of([sys.version, *files]).hex()


def _stamps(place: str) -> Iterator[str]:
    for entry in os.scandir(place):
        if not entry.is_dir():
            with contextlib.suppress(OSError):  # an editor's file, gone already
                status = entry.stat()
                yield f"{entry.path} {status.st_size} {status.st_mtime_ns}"
        elif entry.name != "__pycache__":
            yield from _stamps(entry.path)
