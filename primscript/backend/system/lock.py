"""The lock that lets one thread compile at a time.

A fork waits for it too. Otherwise the child could inherit LLVM's lock, or an import's, from a
thread that it does not have, and hang at its first compile.
"""

import functools
import inspect
import os
import signal
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

Params = ParamSpec("Params")
Result = TypeVar("Result")

COMPILING = threading.RLock()

os.register_at_fork(
    before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release
)


def critical_section(function: Callable[Params, Result]) -> Callable[Params, Result]:
    """Run `function` under the lock, and handle any Ctrl-C only when it has returned.

    An exception at an arbitrary line would free native objects in the wrong order, or be lost in
    a `__del__`. This is a decorator so that the function's locals are finalised inside it too.
    """

    @functools.wraps(function)
    def guarded(*args: Params.args, **keywords: Params.kwargs) -> Result:
        with COMPILING:
            handler = signal.getsignal(signal.SIGINT)
            if not callable(handler) or threading.current_thread() is not threading.main_thread():
                return function(*args, **keywords)
            received: list[int] = []
            signal.signal(signal.SIGINT, lambda number, _: received.append(number))
            try:
                return function(*args, **keywords)
            finally:
                signal.signal(signal.SIGINT, handler)
                if received:
                    handler(signal.SIGINT, inspect.currentframe())

    return guarded
