"""A temporary folder."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self


class TempDirectory:
    """It is removed when it is dropped, at the end of a `with`, or by `remove`."""

    def __init__(self) -> None:
        self.temp_dir = tempfile.mkdtemp(prefix="primscript-")
        self.path = Path(self.temp_dir)
        self._remove = weakref.finalize(self, _remove, self.temp_dir, os.getpid())

    def relpath(self, name: str) -> str:
        """The path of a file in the folder."""
        return os.path.join(self.temp_dir, name)

    def listdir(self) -> list[str]:
        return os.listdir(self.temp_dir)

    def remove(self) -> None:
        self._remove()

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a forked child
        shutil.rmtree(folder, ignore_errors=True)


def tempdir() -> TempDirectory:
    return TempDirectory()
