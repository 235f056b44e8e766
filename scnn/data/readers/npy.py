"""NumPy's `.npy` files. Large arrays are read lazily, and nothing is unpickled."""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from scnn.data import lazy_array
from scnn.errors import DataError


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Return the shape, whether the array is in Fortran order, and the dtype."""
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def check_not_pickled(dtype: np.dtype[Any], name: str) -> None:
    if dtype.hasobject:
        raise DataError(
            f"{name} holds pickled Python objects, which are never loaded. "
            "Save examples as one numeric array, and text labels with .astype(str)."
        )


def load_file(path: Path) -> lazy_array.Array:
    try:
        with path.open("rb") as file:
            shape, is_fortran_order, dtype = read_header(file)
            offset = file.tell()
    except (ValueError, EOFError) as error:
        raise DataError(f"{path} is truncated or damaged: {error}") from error
    check_not_pickled(dtype, str(path))
    nbytes = math.prod(shape) * dtype.itemsize
    if offset + nbytes > path.stat().st_size:
        raise DataError(f"{path} is truncated. Expected {offset + nbytes:,} bytes. Received: {path.stat().st_size:,}.")
    if nbytes <= lazy_array.LAZY_THRESHOLD_BYTES or not shape:
        return np.asarray(np.load(path, allow_pickle=False))
    return _open_lazily(path, shape[0], np.zeros((1, *shape[1:]), dtype), None if is_fortran_order else offset)


def _open_lazily(path: Path, row_count: int, template: np.ndarray, offset: int | None) -> lazy_array.LazyArray:
    """`offset` is the position of the first row, or `None` if the rows are not contiguous in the file."""
    if offset is None:
        rows_per_read = max(1, 8 * lazy_array.LAZY_THRESHOLD_BYTES // template.nbytes)
        read_slice = lazy_array.spool_rows(
            lambda rows: np.array(np.load(path, mmap_mode="r")[rows]), row_count, rows_per_read, template
        )
    else:
        read_slice = lazy_array.create_file_reader(path.open("rb"), offset, template)
    return lazy_array.LazyArray(lazy_array.coalesce_reads(read_slice), row_count, template)
