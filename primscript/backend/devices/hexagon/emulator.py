"""One QEMU process that runs runner.c, and the commands that it takes."""

import contextlib
import os
import select
import signal
import struct
import subprocess
import sys
import tempfile
import time
import weakref
from typing import NamedTuple

from primscript.backend.devices.hexagon import tools
from primscript.ir.core.errors import TargetError

START, LOAD, CALL = range(3)
_DONE, _TEXT, _NUMBER = range(3)
_COMMAND, _REPLY = struct.Struct("<5I"), struct.Struct("<2I4Q")


class Counts(NamedTuple):
    """The work of one call, summed over its threads. The DSP issues at most one packet a cycle."""

    packets: int
    instructions: int
    vector_instructions: int


class Emulator:
    """It has ended once a command has raised."""

    def __init__(self, shared_file: int) -> None:
        import resource  # which only Unix has

        with contextlib.ExitStack() as cleanup:
            self._log = cleanup.enter_context(tempfile.TemporaryFile())
            # The file has no name, so nothing is left behind however this process ends.
            program = cleanup.enter_context(tempfile.TemporaryFile())
            os.fchmod(program.fileno(), 0o700)  # QEMU loads only an executable
            program.write(tools.runner())
            program.flush()
            # QEMU 7 knows no later processor. Its own session keeps Ctrl-C at a prompt from ending it.
            self.process = subprocess.Popen(
                [*tools.qemu(), "-cpu", "v67", f"/dev/fd/{program.fileno()}"],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                pass_fds=(shared_file, program.fileno()),
                start_new_session=True,
            )
            assert self.process.stdin and self.process.stdout
            self._commands, self._replies = self.process.stdin, self.process.stdout
            cleanup.callback(self._commands.close)
            cleanup.callback(self._replies.close)
            cleanup.callback(_end, self.process, os.getpid())
            self.stop = weakref.finalize(self, cleanup.pop_all().close)
        with contextlib.suppress(OSError):
            resource.prlimit(self.process.pid, resource.RLIMIT_CORE, (0, 0))
        self._deadline = 0.0

    def command(self, words: tuple[int, ...], timeout: float, payload: bytes = b"") -> tuple[int, Counts]:
        """Carry out one command, and print what it prints. Gives its result and its counts."""
        self._deadline = time.monotonic() + timeout
        try:
            pending = memoryview(_COMMAND.pack(*words, *[0] * (5 - len(words))) + payload)
            while pending:
                pending = pending[os.write(self._commands.fileno(), pending) :]
            while True:
                what, length, value, *counts = _REPLY.unpack(self._read(_REPLY.size))
                if what == _DONE:
                    return value, Counts(*counts)
                text = self._read(length).decode(errors="replace")
                sys.stdout.write(text if what == _TEXT else _formatted(text, value))
        except TimeoutError:
            self.stop()
            raise TargetError(
                f"the Hexagon simulator gave no answer in {timeout:g} s, and was stopped; "
                "if the kernel is only slow, raise the session's `timeout`"
            ) from None
        except (EOFError, BrokenPipeError):
            raise self._crash() from None
        except BaseException:  # such as Ctrl-C, after which no reply could be trusted
            self.stop()
            raise

    def _read(self, size: int) -> bytes:
        data, ready = b"", select.poll()
        ready.register(self._replies, select.POLLIN)
        while len(data) < size:
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            if ready.poll(min(left, 3600) * 1000):
                if not (part := os.read(self._replies.fileno(), size - len(data))):
                    raise EOFError
                data += part
        return data

    def _crash(self) -> TargetError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        self._log.seek(0)
        said = self._log.read(1000).decode(errors="replace").strip()
        self.stop()
        status = self.process.returncode
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return TargetError(f"the Hexagon simulator crashed ({cause}){f': {said}' * bool(said)}")


def _end(process: subprocess.Popen[bytes], owner: int) -> None:
    if os.getpid() == owner:
        process.kill()
        process.wait()
    else:  # a forked child, which only lets go of the pipes
        process.returncode = 0


def _formatted(spec: str, bits: int) -> str:
    """One conversion of `printf`."""
    kind = spec[-1]
    layout = "<d" if kind in "eEfgG" else "<q" if kind in "di" else "<Q"
    (value,) = struct.unpack(layout, struct.pack("<Q", bits))
    try:
        return ("%#x" if kind == "p" else spec.translate(dict.fromkeys(map(ord, "hlz")))) % (value,)
    except (ValueError, TypeError, OverflowError):
        return spec
