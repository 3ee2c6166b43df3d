"""Calling a function in another Python process, where a crash or a hang does no harm.

Not `multiprocessing`: that would run the user's main script again, and a Dask worker may not use it.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, TypeVar, cast

from primscript.ir.core.errors import Error, TargetError

Result = TypeVar("Result")
_START = f"import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); import {__name__} as m; m.serve()"


class CrashError(TargetError):
    """The other process died, or ran out of time."""


class Child:
    """A process that serves calls until it dies or is closed."""

    def __init__(self, **environment: str) -> None:
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            env=os.environ | environment,
            start_new_session=True,  # Ctrl-C is for the parent
        )
        self.requests, self.replies = cast(Any, self.process.stdin), cast(Any, self.process.stdout)
        pickle.dump(sys.path, self.requests)

    def call(self, function: Callable[..., Result], *args: Any, seconds: int = 0) -> Result:
        """`function(*args)`, or the `Error` that it raises. All of them must pickle."""
        request = pickle.dumps((function, args, seconds))
        try:
            self.requests.write(request)
            self.requests.flush()
            result: Result | Error = pickle.load(self.replies)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise CrashError(self._cause_of_death(seconds)) from None
        if isinstance(result, Error):
            raise result
        return result

    def _cause_of_death(self, seconds: int) -> str:
        status = self.process.wait()
        if status == -signal.SIGALRM:
            return f"it did not finish in {seconds} s"
        self.log.seek(max(self.log.seek(0, os.SEEK_END) - 2000, 0))
        last_words = self.log.read().decode(errors="replace").strip()
        return last_words or f"it crashed ({signal.strsignal(-status) if status < 0 else f'status {status}'})"

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        for file in (self.requests, self.replies, self.log):
            with contextlib.suppress(OSError):
                file.close()


def serve() -> None:
    """The child's side. What the function prints must not get among the replies."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        function, args, seconds = pickle.load(sys.stdin.buffer)
        signal.alarm(seconds)  # it ends the process, even in a native loop and with the parent gone
        try:
            result = function(*args)
        except Error as error:
            result = error
        signal.alarm(0)
        replies.write(pickle.dumps(result))
        replies.flush()
