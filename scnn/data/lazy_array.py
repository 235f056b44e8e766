"""Arrays that are read from disk on demand, and the memory limit for those that are loaded."""

import math
import operator
import threading
import weakref
from collections.abc import Callable, Iterator
from functools import cache
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from scnn.errors import DataError

MEMORY_LIMIT_BYTES = 8 * 2**30
"""The maximum size of the arrays that a data set loads into memory."""
LAZY_THRESHOLD_BYTES = 2**25
"""A smaller array is loaded into memory, even if its format supports lazy reading."""

type Array = np.ndarray | LazyArray
type SliceReader = Callable[[slice], np.ndarray]
"""Returns the rows `start:stop`. Both bounds are non-negative integers."""
type RowReader = Callable[[Any], np.ndarray]
"""Returns the rows selected by such a slice, or by a non-empty array of non-negative indices."""


def check_memory_limit(nbytes: int, source: object) -> None:
    """Raise `DataError` if loading `nbytes` from `source` would exceed `MEMORY_LIMIT_BYTES`."""
    if nbytes > MEMORY_LIMIT_BYTES:
        raise DataError(
            f"{source} would take {nbytes / 2**30:.1f} GiB of memory. The limit is {MEMORY_LIMIT_BYTES >> 30} GiB. "
            "HDF5 files, .npy files and class directories are read in batches, and have no limit."
        )


class LazyArray:
    """An array whose first axis is read on demand, by an index, a slice or an array of indices.

    Args:
        read_rows: reads the selected rows.
        row_count: the length of the first axis.
        template: an array of one row, with this array's trailing shape and dtype.
        transpose: returns this array with its last axis first, if that is possible without loading it.
    """

    def __init__(
        self, read_rows: RowReader, row_count: int, template: np.ndarray, transpose: Callable[[], Array] | None = None
    ) -> None:
        self.read_rows = read_rows
        self.template = template
        self.transpose = transpose
        self.shape = (row_count, *template.shape[1:])
        self.dtype = template.dtype
        self.ndim = template.ndim
        self.size = math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, int | np.integer):
            row = range(len(self))[operator.index(index)]
            return np.asarray(self.read_rows(slice(row, row + 1))[0])
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step == 1 and start < stop:
                return self.read_rows(slice(start, stop))
            index = np.arange(start, stop, step)
        return self.read_rows(np.asarray(index)) if len(index) else self.template[:0]


def coalesce_reads(read_slice: SliceReader) -> RowReader:
    """Return a `RowReader` that reads each run of consecutive indices with one call of `read_slice`."""

    def read_rows(index: Any) -> np.ndarray:
        if isinstance(index, slice):
            return read_slice(index)
        runs = np.split(index, np.flatnonzero(np.diff(index) != 1) + 1)
        return np.concatenate([read_slice(slice(int(run[0]), int(run[-1]) + 1)) for run in runs])

    return read_rows


def create_file_reader(file: IO[bytes], offset: int, template: np.ndarray) -> SliceReader:
    """Return a thread-safe reader of rows stored contiguously in `file` from byte `offset`. It takes over the file."""
    # A memory map would be simpler, but its pages count toward most memory caps.
    lock = threading.Lock()

    def read_slice(rows: slice) -> np.ndarray:
        row_count = rows.stop - rows.start
        with lock:
            file.seek(offset + rows.start * template.nbytes)
            buffer = file.read(row_count * template.nbytes)
        return np.frombuffer(buffer, template.dtype).reshape(row_count, *template.shape[1:]).copy()

    weakref.finalize(read_slice, file.close)
    return read_slice


def spool_rows(read_slice: SliceReader, row_count: int, rows_per_read: int, template: np.ndarray) -> SliceReader:
    """Return a reader that copies all rows to a temporary file on first use, for sources with slow random access."""
    lock = threading.Lock()

    @cache
    def create_spool() -> SliceReader:
        file = TemporaryFile()  # noqa: SIM115 (closed with the reader)
        read_spool = create_file_reader(file, 0, template)
        for start in range(0, row_count, rows_per_read):
            rows = np.ascontiguousarray(read_slice(slice(start, min(start + rows_per_read, row_count))))
            try:
                file.write(rows.data)
                file.flush()
            except OSError as error:
                raise DataError(
                    f"Cannot write a temporary copy of the data ({row_count * template.nbytes / 2**30:.1f} GiB): "
                    f"{error.strerror}. Set TMPDIR to a directory with enough free space."
                ) from error
        return read_spool

    def read_spooled_slice(rows: slice) -> np.ndarray:
        with lock:
            read_spool = create_spool()
        return read_spool(rows)

    return read_spooled_slice


def map_rows(x: Array, function: Callable[[np.ndarray], np.ndarray]) -> Array:
    """Apply a function that transforms each row independently: at once, or on each read if `x` is lazy."""
    if isinstance(x, np.ndarray):
        return function(x)
    return LazyArray(lambda index: function(x.read_rows(index)), len(x), function(x.template))


def slice_rows(x: Array, start: int, stop: int) -> Array:
    """Return `x[start:stop]` without reading it."""
    if isinstance(x, np.ndarray):
        return x[start:stop]
    return LazyArray(coalesce_reads(lambda rows: x[start + rows.start : start + rows.stop]), stop - start, x.template)


def load_array(x: Array, name: str) -> np.ndarray:
    """Return `x` in memory, subject to the memory limit. `name` identifies it in the error message."""
    if isinstance(x, LazyArray):
        check_memory_limit(x.nbytes, name)
    return x[:]


def move_last_axis_first(x: Array, name: str) -> Array:
    """Return `np.moveaxis(x, -1, 0)`. A lazy array is loaded only if its format requires that."""
    if isinstance(x, LazyArray) and x.transpose:
        return x.transpose()
    return np.moveaxis(load_array(x, name), -1, 0)


def iterate_chunks(x: Array) -> Iterator[np.ndarray]:
    """Yield consecutive slices of `x` with about a million values each, so that temporaries stay small."""
    rows_per_chunk = max(1, 2**20 // math.prod(x.shape[1:]))
    return (x[start : start + rows_per_chunk] for start in range(0, len(x), rows_per_chunk))
