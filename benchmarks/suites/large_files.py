"""Peak memory and time of training on files that exceed a memory limit. The files hold random values."""

import math
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import scnn
from benchmarks.options import Options
from benchmarks.tables import Row, print_table

MEMORY_LIMIT_GIB = 2
EXAMPLE_SHAPE = (128, 32, 2)
EXAMPLE_COUNTS = (10_000, 100_000)
CHUNK_SIZE = 1000


def _write_hdf5(directory: Path, chunk: np.ndarray, labels: np.ndarray) -> Path:
    path = directory / "data.h5"
    with h5py.File(path, "w") as file:
        file["Y"] = labels
        x = file.create_dataset("X", (len(labels), *EXAMPLE_SHAPE), "float32")
        for start in range(0, len(labels), CHUNK_SIZE):
            x[start : start + CHUNK_SIZE] = chunk
    return path


def _write_npy(directory: Path, chunk: np.ndarray, labels: np.ndarray) -> Path:
    np.save(directory / "y.npy", labels)
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(labels), *EXAMPLE_SHAPE)}
    with (directory / "x.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        file.writelines(chunk.tobytes() for _ in range(len(labels) // CHUNK_SIZE))
    return directory


def _train_with_memory_limit(path: Path) -> Row:
    """Limit this process's data segment, which holds all that it allocates, and train for one epoch."""
    import resource  # Not available on Windows.

    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_GIB * 2**30,) * 2)
    dataset = scnn.load_dataset(path, iq=True)
    run = scnn.train_model(
        dataset, algebra="complex", arch="tcn", parameters=400, epochs=1, batch_size=200, verbose=False
    )
    return {
        "peak memory (GiB)": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        "epoch (s)": run.record["history"][0]["seconds"],
    }


def _generate_rows() -> Iterator[Row]:
    chunk = np.random.default_rng(0).normal(size=(CHUNK_SIZE, *EXAMPLE_SHAPE)).astype("float32")
    context = multiprocessing.get_context("spawn")
    for file_format, write_files in (("HDF5", _write_hdf5), (".npy", _write_npy)):
        for example_count in EXAMPLE_COUNTS:
            with tempfile.TemporaryDirectory() as directory, ProcessPoolExecutor(1, context) as executor:
                path = write_files(Path(directory), chunk, np.arange(example_count) % 4)
                start_time = time.perf_counter()
                results = executor.submit(_train_with_memory_limit, path).result()
                total_seconds = time.perf_counter() - start_time
            file_size = example_count * math.prod(EXAMPLE_SHAPE) * chunk.itemsize / 2**30
            yield {"format": file_format, "file size (GiB)": file_size, **results, "total (s)": total_seconds}


def benchmark_large_files(options: Options) -> None:
    print_table(f"One epoch with a memory limit of {MEMORY_LIMIT_GIB} GiB", _generate_rows())
