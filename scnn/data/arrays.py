"""Conversion, validation and sampling of arrays."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from scnn.data.lazy_array import Array, LazyArray, iterate_chunks, slice_rows
from scnn.data.readers.containers import convert_records
from scnn.data.readers.csv_cells import find_iq_pairs
from scnn.data.readers.names import format_names
from scnn.data.readers.specs import ColumnSpec, FileSpec
from scnn.errors import DataError


def convert_to_array(value: Any, name: str) -> Array:
    """Return a list, pandas object, tensor or array as a read-only NumPy array. It is copied only if necessary."""
    if isinstance(value, LazyArray):
        return value
    if np.ma.is_masked(value):
        raise DataError(f"Expected {name} without missing values. Received: a masked array with masked entries.")
    if hasattr(value, "toarray"):
        raise DataError(f"Expected {name} to be a dense array. Received: a sparse matrix. Convert it with toarray().")
    if hasattr(value, "resolve_conj"):  # a torch tensor, which may be on a GPU or require a gradient
        value = value.detach().cpu().resolve_conj()
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise DataError(f"Expected all examples of {name} to have the same shape. Received: {error}") from error
    if not array.ndim:
        raise DataError(f"{name} is empty, or is not an array. Received: an object of type {type(value).__name__}.")
    if array.dtype.names:
        array = convert_records(array, name)[:]
    elif array.dtype.kind in "OT" or (array.dtype.kind == "U" and isinstance(value, list | tuple)):
        array = _convert_objects(np.asarray(value, object), name)  # Among strings, NumPy turns NaN into "nan".
    array = array.view()
    array.flags.writeable = False
    return array


def _convert_objects(objects: np.ndarray, name: str) -> np.ndarray:
    """Return an object array, as pandas gives for text and mixed columns, with a text or numeric dtype."""
    import pandas as pd

    missing = pd.isna(objects).reshape(len(objects), -1).any(axis=1)
    if missing.any():
        raise DataError(f"Expected {name} without missing values. Received: NaN or None in row {missing.argmax()}.")
    try:
        return np.array(objects.tolist())
    except ValueError as error:
        raise DataError(f"Expected all examples of {name} to have the same shape. Received: {error}") from error


def _get_column_names(value: Any) -> tuple[str, ...]:
    """Return the column names of a data frame. They are empty unless all are distinct strings."""
    names = tuple(getattr(value, "columns", ()))
    return names if all(isinstance(name, str) for name in names) and len(set(names)) == len(names) else ()


def create_file_spec(x: Any, y: Any, iq: bool) -> FileSpec:
    """Return the `FileSpec` of in-memory training data, which holds the column names of data frames."""

    def create_column_specs(names: tuple[str, ...]) -> tuple[ColumnSpec, ...]:
        if iq and len(names) == 2:  # I comes first, wherever the data frame has it
            names = next(iter(find_iq_pairs(list(names), allows_suffix=True)), names)
        return (ColumnSpec(tuple((name,) for name in names)),) if names else ()

    target_names = _get_column_names(y)
    return FileSpec(
        input_columns=create_column_specs(_get_column_names(x)),
        target_columns=create_column_specs(target_names) if len(target_names) > 1 else (),
    )


def check_row_alignment(x: Any, others: Mapping[str, Any], x_name: str) -> None:
    """Rows are paired by position. Raise `DataError` if pandas indices show that `others` have another order."""
    if not hasattr(x, "iloc") or not x.index.is_unique:
        return
    for name, other in others.items():
        is_comparable = hasattr(other, "iloc") and len(other) == len(x)
        if is_comparable and not x.index.equals(other.index) and x.index.isin(other.index).all():
            raise DataError(
                f"Expected {x_name} and {name} to have their rows in the same order. Received: the same index in two "
                f"orders. Pass {name}.loc[{x_name}.index] to pair the rows by index, or {name}.to_numpy() to pair "
                "them by position."
            )


def check_targets_excluded(x: Any, y: Any) -> None:
    """Raise `DataError` if the data frame `x` has other columns beside a copy of a named column of `y`."""
    input_names, target_names = _get_column_names(x), _get_column_names(y)
    is_series = hasattr(y, "iloc") and y.ndim == 1
    targets = {y.name: y} if is_series else {name: y[name] for name in target_names}
    copies = [name for name in input_names if name in targets and np.array_equal(x[name], targets[name])]
    if 0 < len(copies) < len(input_names):
        raise DataError(f"Expected x without the targets. Received: the column {format_names(copies)} in both x and y.")


def convert_inputs(x: Any, file_spec: FileSpec, name: str) -> Array:
    """Return `convert_to_array(x, name)`. If `x` and the training data have named columns, match them by name."""
    columns = file_spec.input_columns[0] if len(file_spec.input_columns) == 1 else None
    if columns and not columns.column_count and hasattr(x, "to_frame") and set(columns.names) <= set(x.index):
        x = x.to_frame().T.infer_objects()  # one row of a data frame
    inputs = _convert_columns(x, file_spec.input_columns, name)
    if inputs.dtype.kind not in "buifc" and columns and hasattr(x, "select_dtypes"):
        other_names = x.select_dtypes(exclude=["number", "bool"]).columns
        if other_names := [column for column in columns.names if column in other_names]:
            raise DataError(
                f"Expected the columns of {name} to hold numbers. Received: other values in "
                f"{format_names(other_names)}. Drop those columns, or encode them with pandas.get_dummies."
            )
    return inputs


def convert_targets(y: Any, file_spec: FileSpec, name: str) -> Array:
    """Return `convert_to_array(y, name)`. If `y` has several named columns, match them to the training data's."""
    has_several_columns = len(_get_column_names(y)) > 1
    return _convert_columns(y, file_spec.target_columns if has_several_columns else (), name)


def _convert_columns(x: Any, column_specs: Sequence[ColumnSpec | None], name: str) -> Array:
    columns = column_specs[0] if len(column_specs) == 1 else None
    received_names = _get_column_names(x)
    if not received_names or columns is None or columns.column_count:
        return convert_to_array(x, name)
    if missing := [column for column in columns.names if column not in received_names]:
        raise DataError(f"Expected {name} to have the columns of the training data. Missing: {', '.join(missing)}.")
    values = convert_to_array(x[columns.names], name)[:]
    if len(columns.names) == len(columns.channels):
        return values
    check_numeric(values, name)
    by_name = dict(zip(columns.names, values.T - columns.offset, strict=True))
    channels = [by_name[first] + 1j * (by_name[rest[0]] if rest else 0) for first, *rest in columns.channels]
    return np.stack(channels, axis=1)


def check_not_empty(x: Array, name: str) -> None:
    if not x.ndim or not x.size:
        raise DataError(f"{name} is empty, or is not an array. Received: shape {x.shape}, dtype {x.dtype}.")


def check_numeric(x: Array, name: str) -> None:
    if x.dtype.kind not in "buifc":
        raise DataError(f"Expected {name} to hold real or complex numbers. Received: dtype {x.dtype}.")


def check_finite(x: Array, name: str) -> None:
    start = 0
    for chunk in iterate_chunks(x):
        is_finite = np.isfinite(chunk).reshape(len(chunk), -1).all(axis=1)
        if not is_finite.all():
            raise DataError(f"{name} contains NaN or infinity, first at index {start + is_finite.argmin()}.")
        start += len(chunk)


def read_sorted_rows(x: Array, indices: np.ndarray) -> np.ndarray:
    """Return `x[indices]` for sorted `indices`."""
    if isinstance(x, np.ndarray) or len(indices) < 2**12:
        return x[indices]
    # Reading many rows from disk one at a time is slower than one sequential pass.
    selected, start = [], int(indices[0])
    for chunk in iterate_chunks(slice_rows(x, start, int(indices[-1]) + 1)):
        first, last = np.searchsorted(indices, [start, start + len(chunk)])
        selected.append(chunk[indices[first:last] - start])
        start += len(chunk)
    return np.concatenate(selected)


def sample_rows(x: Array, value_count: int = 2**18) -> np.ndarray:
    """Return evenly spaced rows of `x` that hold about `value_count` values."""
    return read_sorted_rows(x, np.arange(0, len(x), math.ceil(x.size / value_count)))


def iterate_rows(x: Array, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `x[indices]`, for sorted `indices`, in chunks of about a million values."""
    step = max(1, 2**20 * len(x) // x.size)
    return (read_sorted_rows(x, indices[start : start + step]) for start in range(0, len(indices), step))


def concatenate_rows(arrays: Sequence[Array]) -> Array:
    """Concatenate arrays on axis 0. The result is lazy if any of them is."""
    if len(arrays) == 1:
        return arrays[0]
    if not any(isinstance(array, LazyArray) for array in arrays):
        return np.concatenate([array[:] for array in arrays])
    starts = np.cumsum([0, *map(len, arrays)])
    template = np.concatenate([array[:1] for array in arrays])[:1]

    def read_rows(index: Any) -> np.ndarray:
        indices = np.arange(index.start, index.stop) if isinstance(index, slice) else index
        rows = np.empty((len(indices), *template.shape[1:]), template.dtype)
        for array, start in zip(arrays, starts, strict=False):
            is_inside = (start <= indices) & (indices < start + len(array))
            rows[is_inside] = array[indices[is_inside] - start]
        return rows

    return LazyArray(read_rows, int(starts[-1]), template)
