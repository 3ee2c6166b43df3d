"""Forward plus backward of the training example's operators, beside PyTorch: python -m benchmarks.training"""

import argparse
from collections.abc import Callable

from benchmarks import timing

threads = timing.use_threads()

import torch  # noqa: E402

from examples.train_transformer import OURS, PYTORCHS  # noqa: E402

SHAPES = {
    "rms_norm": [(512, 768), (4096, 2048)],
    "swiglu": [(512, 2048), (2048, 5632)],
    "cross_entropy": [(512, 4096), (1024, 32000)],
}


def arguments(name: str, rows: int, columns: int) -> list[torch.Tensor]:
    first = torch.randn(rows, columns, requires_grad=True)
    if name == "cross_entropy":
        return [first, torch.randint(columns, (rows,))]
    return [first, torch.randn(columns if name == "rms_norm" else (rows, columns), requires_grad=True)]


def step(operator: Callable[..., torch.Tensor], args: list[torch.Tensor]) -> Callable[[], object]:
    seed = torch.linspace(-1, 2, (result := operator(*args)).numel()).view(result.shape)
    leaves = [arg for arg in args if arg.requires_grad]
    return lambda: torch.autograd.grad(operator(*args), leaves, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="put the table in docs/performance.md")
    options = parser.parse_args()
    torch.set_num_threads(threads)
    rows = []
    for name, shapes in SHAPES.items():
        for shape in shapes:
            args, eager = arguments(name, *shape), getattr(PYTORCHS, name)
            operators = [getattr(OURS, name), eager, torch.compile(eager, dynamic=False)]
            steps = {str(at): step(operator, args) for at, operator in enumerate(operators)}
            torch.testing.assert_close(steps["0"](), steps["1"](), rtol=1e-3, atol=1e-3)
            own, *peers = timing.compare(steps).values()
            times = map(timing.duration, (own, *peers))
            rows.append([f"{name} {shape[0]}x{shape[1]}", *times, *(f"{peer / own:.2f}x" for peer in peers)])
    text = timing.table(
        ["Operator", "primscript", "Eager", "Inductor", "Against eager", "Against Inductor"], rows
    )
    text += f"\n\n{timing.machine()}, {threads} threads, PyTorch {torch.__version__}."
    print(text)
    if options.write:
        timing.publish("training", text)


if __name__ == "__main__":
    main()
