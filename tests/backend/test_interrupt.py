"""Ctrl-C while compiling and while running. Each test has a process of its own, with a time limit."""

import os
import subprocess
import sys

import pytest

PRELUDE = '''
import ctypes, gc, os, signal, sys, threading, time, warnings
import numpy as np
import primscript as ps

warnings.simplefilter("ignore", DeprecationWarning)  # about forking with threads
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(200)

def kernel(body, target="llvm"):
    """A[0] says that it has begun. `spin` never returns unless it is given 1."""
    return ps.compile(ps.script.from_source(f"""
@I.ir_module
class Module:
    @T.prim_func(private=True)
    def spin(x: T.int64) -> T.int64:
        y = x
        while y != 1:
            y = y * y
        return y

    @T.prim_func
    def main(A: T.Buffer((64,), "int64"), n: T.int64):
        T.atomic_add(A[0], 1)
        {body}
"""), target)["main"]

def press_when_begun(array):
    def press():
        while not array[0]:
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGINT)
    threading.Thread(target=press).start()

def is_stopped(call, n):
    array = np.zeros(64, "int64")
    press_when_begun(array)
    try:
        call(array, n)
    except KeyboardInterrupt:
        return True
    return False
'''

# Each is endless, or nearly, for n = 2**60, and short for n = 1.
LOOPS = [
    "A[1] = Module.spin(n)",
    "for i in range(n): A[1] = A[1] * A[1] + i",
    "for i, j, k in T.grid(n, n, 64): A[k] = A[k] * A[k] + j + 1",
    "for i, j in T.grid(n, T.min(n, 1 << 40) % 63 + 1): A[j] = A[j] * A[j] + 1",
    "for i in T.parallel(n): T.atomic_add(A[1], 1)",
    "for i in T.parallel(1, 9): A[i] = Module.spin(n if i == 8 else 1)",
    "for i, j in T.grid(n, 1):\n            for k in T.parallel(1, 9): A[k] = A[k] * A[k] + 1",
]


def run(script):
    environment = os.environ | {"PRIMSCRIPT_NUM_THREADS": "3", "PRIMSCRIPT_CACHE_MB": "0"}
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + script], env=environment, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("target", ["llvm", "c"])
def test_it_stops_every_kind_of_loop_and_the_next_call_works(target):
    run(f"""
for body in {LOOPS!r}:
    call = kernel(body, {target!r})
    assert is_stopped(call, 2**60), body
    assert is_stopped(call, np.int64(2**60)), body  # which the native entry leaves to Python
    array = np.zeros(64, "int64")
    call(array, 1)
    assert array[0] > 0
""")


def test_handlers_and_threads_decide_as_they_do_for_python_code():
    run("""
wait = kernel("while T.atomic_add(A[1], 0) == 0: A[2] += 1\\n        A[3] = 7")

# A handler that returns lets the kernel go on. This one is also what ends it.
array = np.zeros(64, "int64")
signal.signal(signal.SIGINT, lambda *_: array.put(1, 1))
press_when_begun(array)
wait(array, 0)
assert array[3] == 7

array = np.zeros(64, "int64")
signal.signal(signal.SIGINT, signal.SIG_IGN)
press_when_begun(array)
threading.Timer(0.2, array.put, [1, 1]).start()
wait(array, 0)
assert array[3] == 7

signal.signal(signal.SIGINT, signal.default_int_handler)
array = np.zeros(64, "int64")
other = threading.Thread(target=wait, args=[array, 0])
other.start()
assert is_stopped(wait, 0) and other.is_alive()
array[1] = 1
other.join()
assert array[3] == 7

def fork():
    if not (child := os.fork()):
        signal.alarm(100)
        os._exit(7 if is_stopped(wait, 0) else 1)
    array[4] = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

other = threading.Thread(target=fork)  # which is the child's main thread
other.start()
other.join()
assert array[4] == 7
""")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scratch_memory_is_freed():
    run("""
call = kernel('''scratch = T.alloc_buffer((1 << 27,), "int64")
        scratch[A[1]] = T.call_extern("int64", "labs", scratch.data) | 2
        A[2] = Module.spin(scratch[A[1]] * 2)''')
pages = []
for _ in range(4):
    assert is_stopped(call, 0)
    pages.append(int(open("/proc/self/statm").read().split()[0]))
assert (pages[-1] - pages[0]) * os.sysconf("SC_PAGESIZE") < 1 << 30
""")


def test_no_line_of_the_jit_loses_it_or_crashes():
    run('''
from primscript.backend.llvm import jit
from primscript.backend.targets.cpu import machine_for
from primscript.backend.system.lock import COMPILING

def load():
    code = jit.object_code("define i32 @seven() { ret i32 7 }", machine_for("llvm"))
    library = jit.Library(code, ["seven"])
    assert ctypes.CFUNCTYPE(ctypes.c_int32)(library.addresses["seven"])() == 7
    del library
    gc.collect()

def traced_load(chosen):
    """Gives the lines that ran. A signal arrives at the chosen one."""
    lines = {}
    def trace(frame, event, _):
        place = frame.f_code.co_filename, frame.f_lineno
        if event == "line" and place not in lines:
            lines[place] = None
            if place == chosen:
                signal.raise_signal(signal.SIGINT)
        return trace if place[0].endswith(("jit.py", "ffi.py", "weakref.py")) else None
    sys.settrace(trace)
    try:
        load()
    finally:
        sys.settrace(None)
    return lines

load()
gc.freeze()
places = traced_load(None)
assert len(places) > 50
for place in places:
    try:
        traced_load(place)
    except KeyboardInterrupt:
        assert not COMPILING._is_owned() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    else:
        raise SystemExit(f"lost at {place}")
    load()
''')
