"""The sizes at which the suites run each kernel."""

from typing import NamedTuple


class Case(NamedTuple):
    kernel: str  # a function of `kernels` or of the family's module, and of each peer's
    sizes: tuple[int, ...]
    symbolic: tuple[int, ...] = ()  # the places of the sizes that our kernel learns only when it is called
    family: str = ""  # a module of `textbook`
    dtype: str = ""  # for a kernel that takes one
    other_algorithm: bool = False  # whether NumPy's or SciPy's is another, so that only Numba is timed
    outliers: float = 0  # the share of elements that rounding may change by any amount

    @property
    def label(self) -> str:
        parts = [f"{self.kernel.replace('_', ' ')} {'x'.join(map(str, self.sizes))}", self.dtype]
        if self.symbolic:
            parts.append("symbolic" if self.family else "symbolic M")
        return ", ".join(filter(None, parts))


STANDARD = [
    Case("matmul", (1024, 1024, 1024)),
    Case("matmul", (1000, 777, 555)),
    Case("matmul_transposed", (1024, 1024, 1024)),
    Case("matmul_transposed", (1000, 777, 555)),
    Case("matmul", (1024, 1024, 1024), symbolic=(0,)),
    Case("matmul_bias_gelu", (1024, 1024, 1024)),
    Case("batched_matmul", (16, 256, 256, 64)),
    Case("matrix_vector", (4096, 4096)),
    Case("conv2d", (64, 56, 56, 64)),
    Case("conv2d", (96, 28, 28, 128)),
    Case("strided_conv2d", (64, 56, 56, 128)),
    Case("pointwise_conv2d", (256, 28, 28, 128)),
    Case("nhwc_conv2d", (64, 56, 56, 64)),
    Case("depthwise_conv2d", (64, 56, 56)),
    Case("softmax", (4096, 1024)),
    Case("layer_norm", (4096, 1024)),
    Case("row_sums", (4096, 1024)),
    Case("column_sums", (4096, 1024)),
    Case("gelu", (4 << 20,)),
    Case("blur", (2048, 2048)),
    Case("transpose", (2048, 2048)),
    Case("attention", (1024, 64)),
    Case("causal_attention", (1024, 64)),
    Case("int8_matmul", (512, 512, 512)),
    Case("int8_weights", (1, 2048, 2048)),
    Case("int4_weights", (1, 2048, 2048)),
    Case("int4_by_int8", (1, 2048, 2048)),
]

# Small, skinny and prime, to show whether the schedules suit more than the sizes above.
OTHER = [
    Case("matmul", (64, 64, 64)),
    Case("matmul", (7, 2048, 1531)),
    Case("matmul_transposed", (257, 129, 383)),
    Case("matmul_transposed", (2000, 512, 10)),
    Case("matmul", (197, 768, 300), symbolic=(0,)),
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

# For `benchmarks.spellings`: each kernel once, at sizes where its loops as written take under 0.1 s.
RESPELLED = [
    Case("matmul", (320, 320, 320)),
    Case("matmul_transposed", (320, 320, 320)),
    Case("matmul_bias_gelu", (320, 320, 320)),
    Case("batched_matmul", (8, 128, 128, 64)),
    Case("matrix_vector", (2000, 2000)),
    Case("conv2d", (32, 28, 28, 64)),
    Case("strided_conv2d", (32, 56, 56, 64)),
    Case("pointwise_conv2d", (128, 28, 28, 128)),
    Case("nhwc_conv2d", (32, 28, 28, 64)),
    Case("depthwise_conv2d", (64, 56, 56)),
    Case("softmax", (1000, 1000)),
    Case("layer_norm", (1000, 1000)),
    Case("row_sums", (2000, 2000)),
    Case("column_sums", (2000, 2000)),
    Case("gelu", (1_000_000,)),
    Case("blur", (1000, 1000)),
    Case("transpose", (1000, 1000)),
    Case("attention", (400, 64)),
    Case("causal_attention", (400, 64)),
    Case("int8_matmul", (320, 320, 320)),
    Case("int8_weights", (4, 1024, 1024)),
    Case("int4_weights", (4, 1024, 1024)),
    Case("int4_by_int8", (4, 1024, 1024)),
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


def _fixed(family, kernel, dtype, *sizes, **notes):
    return Case(kernel, sizes, (), family, dtype, **notes)


def _symbolic(family, kernel, dtype, *sizes, **notes):
    return Case(kernel, sizes, tuple(range(len(sizes))), family, dtype, **notes)


# For `benchmarks.loops`. Half are float64, and half have symbolic sizes.
LOOPS = [
    _symbolic("algebra", "gemm", "float64", 400, 360, 400),
    _fixed("algebra", "two_products", "float64", 300),
    _symbolic("algebra", "syrk", "float64", 480, 400),
    _fixed("algebra", "syr2k", "float32", 400, 360),
    _fixed("algebra", "triangular_product", "float64", 400, 400),
    _symbolic("algebra", "gemver", "float64", 1000),
    _fixed("algebra", "atax", "float32", 1900, 2100),
    _symbolic("algebra", "gesummv", "float32", 1300, 1300),
    _fixed("algebra", "mode_product", "float32", 60, 100, 120),
    _symbolic("algebra", "dot", "float32", 2_000_000),
    _symbolic("algebra", "csr_product", "float64", 50_000, 1_000_000),
    _symbolic("solvers", "cholesky", "float64", 400, other_algorithm=True),
    _fixed("solvers", "lu", "float64", 300, other_algorithm=True),
    _symbolic("solvers", "trisolve", "float64", 1500),
    _fixed("solvers", "gram_schmidt", "float64", 300, 160, other_algorithm=True),
    _symbolic("solvers", "tridiagonal", "float32", 1000, 500),
    _symbolic("stencils", "jacobi_1d", "float32", 400_000),
    _fixed("stencils", "jacobi_2d", "float64", 500, 500),
    _symbolic("stencils", "seidel_2d", "float64", 400, 400),
    _fixed("stencils", "fdtd_2d", "float32", 500, 600),
    _symbolic("stencils", "heat_3d", "float64", 70),
    _fixed("stencils", "life", "uint8", 2000, 2000),
    _symbolic("images", "clamped_blur", "float32", 1080, 1920),
    _fixed("images", "sobel", "float32", 1080, 1920),
    _fixed("images", "harris", "float32", 720, 1280),
    _symbolic("images", "unsharp", "float32", 720, 1280),
    _fixed("images", "max_filter", "float32", 720, 1280),
    _symbolic("images", "bilinear_resize", "float32", 480, 640, 1080, 1440),
    _fixed("images", "grayscale", "uint8", 1080, 1920),
    _symbolic("images", "summed_area", "float64", 1000, 1000),
    _symbolic("signals", "fir", "float32", 500_000, 64),
    _fixed("signals", "iir", "float32", 64, 20_000),
    _symbolic("signals", "autocorrelation", "float64", 50_000, 200),
    _fixed("signals", "fft", "float64", 65_536, other_algorithm=True),
    _fixed("signals", "exp", "float64", 500_000),
    _symbolic("signals", "horner", "float64", 500_000, 16),
    _fixed("statistics", "covariance", "float64", 600, 300),
    _fixed("statistics", "z_scores", "float32", 4000, 300),
    _symbolic("statistics", "positive_means", "float64", 1000, 1000),
    _symbolic("statistics", "histogram", "float32", 2_000_000, 256),
    _fixed("statistics", "kmeans_assignment", "float32", 20_000, 32, 32, outliers=0.001),
    _symbolic("statistics", "pairwise_distances", "float64", 600, 600, 40),
    _fixed("statistics", "pairwise_abs_sums", "float32", 10_000, 2000),
    _symbolic("statistics", "kernel_density", "float64", 1000, 500),
    _symbolic("simulations", "nbody", "float64", 1500),
    _fixed("simulations", "particles", "float32", 100_000),
    _fixed("simulations", "mandelbrot", "float64", 300, 300, outliers=0.001),
    _fixed("simulations", "black_scholes", "float64", 100_000),
    _symbolic("dynamic", "floyd_warshall", "float32", 300),
    _symbolic("dynamic", "edit_distance", "uint8", 1000, 1000),
    _fixed("dynamic", "knapsack", "int32", 200, 10_000),
    _fixed("dynamic", "viterbi", "float64", 500, 128),
]
