"""The throughput of a large matrix product, which bounds that of the layers."""

import keras
import numpy as np

from benchmarks.options import Options
from benchmarks.tables import print_table
from benchmarks.timing import measure_runtimes

MATRIX_SIZE = 2048


def benchmark_matmul(options: Options) -> None:
    matrix = keras.ops.convert_to_tensor(np.random.default_rng(0).random((MATRIX_SIZE, MATRIX_SIZE), "float32"))
    milliseconds = measure_runtimes({"matmul": lambda: float(keras.ops.matmul(matrix, matrix)[0, 0])})["matmul"]
    row = {"matrices": f"{MATRIX_SIZE}x{MATRIX_SIZE}, float32", "GFLOP/s": 2 * MATRIX_SIZE**3 / milliseconds / 1e6}
    print_table("Matrix product", [row])
