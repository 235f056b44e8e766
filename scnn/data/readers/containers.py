"""Listing the arrays in a file or directory of any format, and combining them."""

import zipfile
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from scnn.data import lazy_array
from scnn.data.lazy_array import Array, LazyArray
from scnn.data.readers.specs import MAX_CHANNEL_COUNT, Entries, Entry
from scnn.errors import DataError

_FORMATS = {
    "npz": (".npz",),
    "matlab": (".mat",),
    "hdf5": (".h5", ".hdf5", ".hdf"),
    "npy": (".npy",),
    "csv_columns": (".csv", ".tsv"),
    "sigmf_recording": (".sigmf-meta", ".sigmf-data", ".sigmf", ".sigmf.gz", ".sigmf.xz", ".sigmf.zip"),
}
"""The suffixes that each module reads."""
_SINGLE_ARRAY_FORMATS = ("npy", "csv_columns", "sigmf_recording")
"""These modules define `load_file(path)`. The others define `list_entries(path)`."""
_COMPLEX_FIELDS = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"), ("real", "imaginary"))


def get_format(path: Path) -> str | None:
    """Return the name of the module that reads files with the suffix of `path`."""
    return next((name for name, suffixes in _FORMATS.items() if path.name.lower().endswith(suffixes)), None)


def is_csv_file(path: Path) -> bool:
    return get_format(path) == "csv_columns"


def is_sigmf_file(path: Path) -> bool:
    return get_format(path) == "sigmf_recording"


def is_companion_file(path: Path) -> bool:
    """Return whether `path` holds the samples of a SigMF recording, which is listed by its metadata file."""
    return path.suffix == ".sigmf-data" and path.with_suffix(".sigmf-meta").exists()


def _load_file(path: Path) -> Array:
    try:
        return import_module(f"{__package__}.{get_format(path)}").load_file(path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


def list_entries(path: Path) -> Entries:
    """List the arrays of a file, or the single-array files in a directory and in its subdirectories."""
    try:
        if path.is_dir():
            return {
                file.relative_to(path).as_posix(): Entry(partial(_load_file, file))
                for file in sorted([*path.glob("[!.]*"), *path.glob("[!.]*/[!.]*")])
                if get_format(file) in _SINGLE_ARRAY_FORMATS and not file.is_dir() and not is_companion_file(file)
            }
        path.open("rb").close()
        if get_format(path) in _SINGLE_ARRAY_FORMATS:
            return {path.name: Entry(partial(_load_file, path))}
        if get_format(path) is None and not zipfile.is_zipfile(path):
            suffixes = ", ".join(suffixes[0] for suffixes in _FORMATS.values())
            raise DataError(f"Expected a directory, or a file whose name ends in one of {suffixes}. Received: {path}.")
        return import_module(f"{__package__}.{get_format(path) or 'npz'}").list_entries(path)
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror or error}.") from error


def load_entry(entry: Entry, name: str) -> Array:
    """Load an array, and convert (real, imag) records to complex numbers."""
    lazy_array.check_memory_limit(entry.nbytes, name)
    array = entry.load()
    if not array.size:
        raise DataError(f"{name} is empty. Received: shape={array.shape}.")
    return convert_records(array, name) if array.dtype.names else array


def convert_records(array: Array, name: str) -> Array:
    """Return a structured array with fields such as (real, imag) as a complex array."""
    fields = {field.lower(): field for field in array.dtype.names or ()}
    pair = next((pair for pair in _COMPLEX_FIELDS if set(pair) == set(fields)), None)
    if pair is None:
        raise DataError(f"Expected {name} to hold numbers or (real, imag) records. Received: fields={list(fields)}.")

    def convert_rows(rows: np.ndarray) -> np.ndarray:
        real, imag = rows[fields[pair[0]]], rows[fields[pair[1]]]
        z = np.empty(real.shape, np.result_type(real, np.complex64))
        z.real, z.imag = real, imag
        return z

    converted = lazy_array.map_rows(array, convert_rows)
    if isinstance(array, LazyArray) and isinstance(converted, LazyArray) and array.transpose:
        converted.transpose = lambda: convert_records(lazy_array.move_last_axis_first(array, name), name)
    return converted


def flatten_vector(array: Array, name: str) -> Array:
    """Return a row or column vector as a 1-D array, which MATLAB cannot store. Other arrays are unchanged."""
    if array.ndim != 2 or 1 not in array.shape:
        return array
    column = array if array.shape[1] == 1 else lazy_array.move_last_axis_first(array, name)
    return lazy_array.map_rows(column, lambda rows: rows[:, 0])


def stack_channels(arrays: Sequence[Array], name: str, iq: bool) -> Array:
    """Join arrays as channels: on their channel axis if they have one, and otherwise on a new last axis."""
    if len(arrays) == 1:
        return arrays[0]
    arrays = [flatten_vector(array, name) for array in arrays]
    shapes = [array.shape for array in arrays]
    longest = max(shapes, key=len)
    has_channel_axis = len(longest) > 3 or (len(longest) > 1 and longest[-1] <= MAX_CHANNEL_COUNT)
    is_iq_pair = iq and len(arrays) == 2 and arrays[0].dtype.kind != "c"
    adds_axis = len(set(shapes)) == 1 and (is_iq_pair or not has_channel_axis)
    leading_shape = longest if adds_axis else longest[:-1]
    if not leading_shape or any(leading_shape not in (shape, shape[:-1]) for shape in shapes):
        raise DataError(f"Expected the shapes of {name} to differ only in their channels. Received: shapes={shapes}.")
    if any(array.dtype.kind not in "buifc" for array in arrays):
        dtypes = [str(array.dtype) for array in arrays]
        raise DataError(f"Expected numeric arrays to stack as channels in {name}. Received: dtypes={dtypes}.")

    def read_rows(index: Any) -> np.ndarray:
        parts = [array[index] for array in arrays]
        return np.concatenate([part.reshape(len(part), *leading_shape[1:], -1) for part in parts], axis=-1)

    if all(isinstance(array, np.ndarray) for array in arrays):
        return read_rows(slice(None))
    return LazyArray(read_rows, leading_shape[0], read_rows(slice(0, 1)))
