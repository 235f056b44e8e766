"""MATLAB's `.mat` files, with the axes and classes that MATLAB shows. The field `x` of a struct `s` is `s/x`."""

import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from scnn.data.readers import hdf5
from scnn.data.readers.specs import Entries, Entry
from scnn.errors import DataError

_READ_ERRORS = (
    scipy.io.matlab.MatReadError,
    OSError,
    ValueError,
    TypeError,
    IndexError,
    NotImplementedError,
    zlib.error,
)
_ITEM_SIZES = {"double": 8, "single": 4, "logical": 1, "char": 4} | {
    f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)
}


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # SciPy warns about variables that are not being read.
            yield
    except _READ_ERRORS as error:
        raise DataError(f"{path} is truncated or damaged, or is not a MATLAB file: {error}") from error


def list_entries(path: Path) -> Entries:
    if h5py.is_hdf5(path):
        return hdf5.list_entries(path, is_matlab=True)
    entries: dict[str, Entry] = {}
    for name, shape, matlab_class in _list_variables(path):
        if matlab_class == "struct":
            with suppress(DataError):  # An unreadable struct is reported below, if it is loaded.
                entries |= dict(_walk_struct(path, (name,), _read_variable(path, (name,))))
                continue
        if not name.startswith("__"):
            nbytes = math.prod(shape) * _ITEM_SIZES.get(matlab_class, 0)
            entries[name] = Entry(partial(_load_variable, path, name), nbytes)
    return entries


def _list_variables(path: Path) -> list[tuple[str, tuple[int, ...], str]]:
    with _translate_errors(path):
        with suppress(TypeError):
            return list(scipy.io.whosmat(path))
        # `whosmat` fails on objects such as a string or a table, so list each variable separately.
        variables = []
        with path.open("rb") as file:
            for _, variable_file in scipy.io.matlab.varmats_from_mat(file):
                with suppress(TypeError):
                    variables += scipy.io.whosmat(variable_file)
        return variables


def _read_variable(path: Path, fields: tuple[str, ...], mat_dtype: bool = False) -> Any:
    """Read the variable `fields[0]`, and select the remaining fields from it."""
    with _translate_errors(path):
        value = scipy.io.loadmat(path, variable_names=[fields[0]], mat_dtype=mat_dtype)[fields[0]]
    for field in fields[1:]:
        value = value[field].item()
    return value


def _walk_struct(path: Path, fields: tuple[str, ...], value: Any) -> Iterator[tuple[str, Entry]]:
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _walk_struct(path, (*fields, field), value[field].item())
    else:
        yield "/".join(fields), Entry(partial(_convert_value, path, fields, value))


def _load_variable(path: Path, name: str) -> np.ndarray:
    return _convert_value(path, (name,), _read_variable(path, (name,)))


def _convert_value(path: Path, fields: tuple[str, ...], value: Any) -> np.ndarray:
    if type(value) is np.ndarray and value.dtype.kind in "iu":
        # MATLAB stores whole doubles, and logicals, as integers. `mat_dtype` restores their class. It is not used
        # for every array, because it drops imaginary parts.
        return np.asarray(_read_variable(path, fields, mat_dtype=True))
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value
    if type(value) is np.ndarray and value.dtype == object and all(map(_is_text_cell, value.flat)):
        return np.array([cell.item() for cell in value.flat])
    raise DataError(
        f"Expected {path}: {'/'.join(fields)} to be one full array, padded to a common length, or text labels. "
        "Convert it with double(), full(), cell2mat() or cellstr()."
    )


def _is_text_cell(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size == 1
