"""Train a small transformer block whose RMSNorm, SwiGLU and cross-entropy are kernels with derived gradients.

The same model is trained on PyTorch's own operators, and the two losses are printed side by side.
"""

import argparse
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional

from primscript.script import tir as T
from primscript.torch import custom_op


class M(T.Dim): ...


class N(T.Dim): ...


Matrix = T.Buffer[T.float32, M, N]


@T.prim_func
def rms_norm(X: Matrix, W: T.Buffer[T.float32, N], eps: T.float32 = 1e-5) -> Matrix:
    Y = T.alloc_buffer((M, N), T.float32)
    for i in range(M):
        total = 0.0
        for j in range(N):
            total += X[i, j] * X[i, j]
        scale = T.rsqrt(total / N + eps)
        for j in range(N):
            Y[i, j] = X[i, j] * scale * W[j]
    return Y


@T.prim_func
def swiglu(G: Matrix, U: Matrix) -> Matrix:
    Y = T.alloc_buffer((M, N), T.float32)
    for i, j in T.grid(M, N):
        Y[i, j] = G[i, j] * T.sigmoid(G[i, j]) * U[i, j]
    return Y


@T.prim_func
def cross_entropy(X: Matrix, labels: T.Buffer[T.int64, M]) -> T.float32:
    loss = 0.0
    for i in range(M):
        top = max(X[i])
        total = 0.0
        for x in X[i]:
            total += T.exp(x - top)
        loss += T.log(total) + top - X[i, labels[i]]
    return loss / M


OURS = SimpleNamespace(
    rms_norm=custom_op(rms_norm), swiglu=custom_op(swiglu), cross_entropy=custom_op(cross_entropy)
)
PYTORCHS = SimpleNamespace(
    rms_norm=lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5),
    swiglu=lambda gate, up: functional.silu(gate) * up,
    cross_entropy=functional.cross_entropy,
)
TEXT = b"Speed is the headline, and a right answer comes before it. " * 20
WIDTH, HEADS, CONTEXT, BATCH = 64, 4, 32, 8


class Model(nn.Module):
    def __init__(self, operators: SimpleNamespace) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.operators = operators
        self.tokens, self.positions = nn.Embedding(256, WIDTH), nn.Embedding(CONTEXT, WIDTH)
        self.scales = nn.Parameter(torch.ones(3, WIDTH))
        self.qkv, self.mix = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.gate_and_up, self.down = nn.Linear(WIDTH, 8 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, tokens: torch.Tensor, following: torch.Tensor) -> torch.Tensor:
        ops = self.operators
        x = (self.tokens(tokens) + self.positions.weight).flatten(0, 1)
        qkv = self.qkv(ops.rms_norm(x, self.scales[0])).view(BATCH, CONTEXT, 3, HEADS, -1)
        attended = functional.scaled_dot_product_attention(*qkv.permute(2, 0, 3, 1, 4), is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).reshape(x.shape))
        x = x + self.down(ops.swiglu(*self.gate_and_up(ops.rms_norm(x, self.scales[1])).chunk(2, 1)))
        return ops.cross_entropy(self.head(ops.rms_norm(x, self.scales[2])), following.flatten())


def train(operators: SimpleNamespace, steps: int) -> list[float]:
    model, losses = Model(operators), []
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    windows = torch.tensor(list(TEXT)).unfold(0, CONTEXT + 1, 1)
    for _ in range(steps):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        loss = model(batch[:, :-1], batch[:, 1:])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=60)
    steps = parser.parse_args().steps
    ours, theirs = train(OURS, steps), train(PYTORCHS, steps)
    print("step  primscript   PyTorch")
    for step in sorted({*range(0, steps, 10), steps - 1}):
        print(f"{step:4}  {ours[step]:10.5f}  {theirs[step]:8.5f}")
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-4)


if __name__ == "__main__":
    main()
