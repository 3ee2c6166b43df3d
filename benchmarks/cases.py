"""The sizes at which the suite runs each kernel."""

from typing import NamedTuple


class Case(NamedTuple):
    kernel: str  # a function of `kernels`, and of each peer's module
    sizes: tuple[int, ...]
    symbolic: bool = False  # whether our kernel learns its first size only when it is called

    @property
    def label(self) -> str:
        shape = "x".join(map(str, self.sizes))
        return f"{self.kernel.replace('_', ' ')} {shape}{', symbolic M' if self.symbolic else ''}"


STANDARD = [
    Case("matmul", (1024, 1024, 1024)),
    Case("matmul", (1000, 777, 555)),
    Case("matmul_transposed", (1024, 1024, 1024)),
    Case("matmul_transposed", (1000, 777, 555)),
    Case("matmul", (1024, 1024, 1024), symbolic=True),
    Case("matmul_bias_gelu", (1024, 1024, 1024)),
    Case("batched_matmul", (16, 256, 256, 64)),
    Case("matrix_vector", (4096, 4096)),
    Case("conv2d", (64, 56, 56, 64)),
    Case("depthwise_conv2d", (64, 56, 56)),
    Case("softmax", (4096, 1024)),
    Case("layer_norm", (4096, 1024)),
    Case("row_sums", (4096, 1024)),
    Case("column_sums", (4096, 1024)),
    Case("gelu", (4 << 20,)),
    Case("blur", (2048, 2048)),
    Case("transpose", (2048, 2048)),
    Case("attention", (1024, 64)),
]

# Small, skinny and prime, to show whether the schedules suit more than the sizes above.
OTHER = [
    Case("matmul", (64, 64, 64)),
    Case("matmul", (7, 2048, 1531)),
    Case("matmul_transposed", (257, 129, 383)),
    Case("matmul_transposed", (2000, 512, 10)),
    Case("matmul", (197, 768, 300), symbolic=True),
    Case("matmul_bias_gelu", (77, 384, 1536)),
    Case("batched_matmul", (96, 49, 49, 32)),
    Case("matrix_vector", (1001, 333)),
    Case("conv2d", (128, 14, 14, 96)),
    Case("depthwise_conv2d", (240, 13, 19)),
    Case("softmax", (10007, 37)),
    Case("layer_norm", (197, 770)),
    Case("row_sums", (3, 500009)),
    Case("column_sums", (100003, 21)),
    Case("gelu", (10007,)),
    Case("blur", (481, 643)),
    Case("transpose", (1001, 777)),
    Case("attention", (197, 80)),
]

# For `benchmarks.gpu`. The first four have goals.
GPU = [
    Case("add", (1 << 24,)),
    Case("softmax", (16384, 1024)),
    Case("layer_norm", (16384, 1024)),
    Case("matmul", (4096, 4096, 4096)),
    Case("matmul", (1000, 777, 555)),
    Case("matmul", (128, 3072, 768)),
    Case("matmul_bias_gelu", (4096, 1024, 4096)),
    Case("batched_matmul", (64, 256, 256, 64)),
    Case("matrix_vector", (8192, 8192)),
    Case("conv2d", (128, 112, 112, 128)),
    Case("depthwise_conv2d", (256, 112, 112)),
    Case("softmax", (100003, 37)),
    Case("layer_norm", (8197, 770)),
    Case("row_sums", (3, 5000009)),
    Case("column_sums", (16384, 1024)),
    Case("blur", (4096, 4096)),
    Case("transpose", (4096, 4096)),
    Case("attention", (4096, 64)),
]
