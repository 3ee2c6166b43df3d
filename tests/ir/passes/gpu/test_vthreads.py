"""Virtual threads that pass values to each other do what the interpreter does, or are refused."""

import numpy as np
import pytest

import primscript
from primscript.ir.core.errors import TargetError
from tests.support.gpu import assert_same, interpreted, open_gpu, run_on


def kernel(body, count="3"):
    lines = "".join(f"\n                {line}" for line in body.splitlines())
    return primscript.script.from_source(f"""
@T.prim_func
def main(A: T.Buffer((3, 4), "int32"), B: T.Buffer((3, 4), "int32"), n: T.int32):
    for b in T.thread_binding(1, "blockIdx.x"):
        S = T.alloc_buffer((3, 4), "int32", scope="shared")
        for v in T.thread_binding({count}, "vthread.x"):
            for t in T.thread_binding(4, "threadIdx.x"):
                S[v, t] = A[v, t]
                x = v + 1{lines}
                B[v, t] += S[v, t] + 7 * x
""")


SWAP = "\n    x += S[2 - v, t]\n    S[v, t] = x"
EXCHANGES = {
    "branch": f"if v != 1:{SWAP}",
    "branches on data": f"if A[v, t] % 2 == 0:{SWAP}\nelif v > 0:{SWAP}\nelse:{SWAP}",
    "loop of its own length": f"for k in range(v, 4):{SWAP}\n    x += k",
    "while": f"while x < 5 + v:{SWAP}\n    x = x % 3 + 3 + S[v, t] * S[v, t]",
    "jumps": f"for k in range(n):\n    if k == v: continue\n    if k > v + 1: break{SWAP}",
    "break from its own loop": f"for k in range(v + 2):\n    if x > 9: break{SWAP}",
    "global memory": "for k in range(n):\n    x += B[2 - v, t]\n    B[v, t] = x",
    "broadcast": "for k in range(3):\n    if v == k: S[0, t] = x\n    x += S[0, t]",
    "a local that all agree on": "y = 0\nfor k in range(n):\n    y += 1\n    x += y",
}


@pytest.mark.parametrize("name", EXCHANGES)
def test_exchange(name, monkeypatch):
    device, func = open_gpu("opencl", monkeypatch), kernel(EXCHANGES[name])
    values = [*np.random.default_rng(0).integers(1, 9, (2, 3, 4), "int32"), 4]
    wanted = interpreted(primscript.interpret(func), values)
    assert_same(run_on(device, primscript.compile(func, "opencl"), values), wanted, 0)


def test_an_exchange_that_cannot_run_in_step_is_refused_at_its_line():
    with pytest.raises(TargetError, match="their number is not a constant") as raised:
        primscript.lower(kernel("x += S[2 - v, t]", "T.min(n, 3)"), "cuda")
    assert "S[2 - v, t]" in str(raised.value)
    primscript.lower(kernel("x += S[v, 3 - t]", "T.min(n, 3)"), "cuda")
