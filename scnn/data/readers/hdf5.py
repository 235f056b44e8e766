"""HDF5 files, including those of MATLAB 7.3. Large arrays are read lazily."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import h5py
import numpy as np

from scnn.data import lazy_array
from scnn.data.readers.names import parse_split_name
from scnn.data.readers.specs import Entries, Entry
from scnn.errors import DataError


def list_entries(path: Path, is_matlab: bool = False) -> Entries:
    """List the datasets by path. MATLAB stores axes in reverse order, which loading undoes."""
    try:
        return dict(_walk_group(h5py.File(path, "r"), "", (), path, is_matlab))
    except (OSError, RuntimeError) as error:
        if "unable to lock" in str(error).lower() or "already open" in str(error):
            raise DataError(f"{path} is locked, because another process has it open for writing. Close it.") from error
        raise DataError(f"{path} is truncated or damaged, or is not an HDF5 file: {error}") from error


def _walk_group(
    group: h5py.Group, prefix: str, ancestors: tuple[h5py.Group, ...], path: Path, is_matlab: bool
) -> Iterator[tuple[str, Entry]]:
    # `visititems` would skip soft links, external links and second hard links.
    for key in group:
        name = f"{prefix}{key}"
        if name.startswith("#"):  # MATLAB's internal groups
            continue
        try:
            item = group[key]
        except (KeyError, OSError, RuntimeError):
            raise_error = partial(_raise_broken_link, group.get(key, getlink=True), f"{path}: {name}")
            if parse_split_name(key):  # The link may be a group that holds a whole split.
                raise_error()
            yield name, Entry(raise_error)
            continue
        if isinstance(item, h5py.Dataset):
            yield name, Entry(partial(_load_dataset, item, is_matlab, f"{path}: {name}"))
        elif isinstance(item, h5py.Group) and item not in (*ancestors, group):
            yield from _walk_group(item, f"{name}/", (*ancestors, group), path, is_matlab)


def _raise_broken_link(link: Any, name: str) -> NoReturn:
    if isinstance(link, h5py.HardLink):
        raise DataError(f"{name} is truncated or damaged.")
    target = f"{link.filename}: {link.path}" if isinstance(link, h5py.ExternalLink) else link.path
    raise DataError(f"{name} is a link to {target}, which is missing or locked.")


def _check_filters(dataset: h5py.Dataset, name: str) -> None:
    properties = dataset.id.get_create_plist()
    for index in range(properties.get_nfilters()):
        code, _, _, filter_name = properties.get_filter(index)
        if not h5py.h5z.filter_avail(code):
            with suppress(ImportError):
                import_module("hdf5plugin")  # Importing it registers its filters.
        if not h5py.h5z.filter_avail(code):
            raise DataError(
                f"{name} is compressed with the HDF5 filter {filter_name.decode(errors='replace')!r} ({code}), which "
                "is not installed. Run `pip install hdf5plugin`, or save the array with gzip compression."
            )


def _get_matlab_class(item: h5py.HLObject) -> str:
    matlab_class = item.attrs.get("MATLAB_class", "")
    return matlab_class.decode() if isinstance(matlab_class, bytes) else str(matlab_class)


def _decode_matlab_text(codes: np.ndarray) -> str:
    return codes.astype("<u2").tobytes().decode("utf-16-le", "replace")


def _read_values(dataset: h5py.Dataset, index: Any, name: str) -> np.ndarray:
    try:
        values = np.asarray(dataset[index])
    except OSError as error:
        raise DataError(f"{name} is truncated or damaged: {error}") from error
    return values.astype(bool) if _get_matlab_class(dataset) == "logical" else values


def _load_dataset(dataset: h5py.Dataset, is_matlab: bool, name: str) -> lazy_array.Array:
    matlab_class = _get_matlab_class(dataset)
    if "MATLAB_object_decode" in dataset.attrs:
        raise DataError(f"{name} is a MATLAB {matlab_class} object. Save it with cellstr() or double().")
    if "MATLAB_empty" in dataset.attrs or dataset.shape is None or not dataset.size:
        raise DataError(f"{name} is empty.")
    _check_filters(dataset, name)
    if matlab_class == "char":
        return np.array([_decode_matlab_text(row) for row in dataset[()].T])
    if h5py.check_string_dtype(dataset.dtype):
        return np.array(dataset.asstr("utf-8", "backslashreplace")[()], str)
    if dataset.dtype.hasobject:
        cells = [dataset.file[cell] for cell in dataset[()].T.flat] if matlab_class == "cell" else []
        if {_get_matlab_class(cell) for cell in cells} != {"char"}:
            raise DataError(f"{name} holds separate arrays. Save them as one array, padded to a common length.")
        return np.array([_decode_matlab_text(cell[()]) for cell in cells])
    reverses_axes = is_matlab or bool(matlab_class)
    if dataset.nbytes < lazy_array.LAZY_THRESHOLD_BYTES or not dataset.ndim:
        values = _read_values(dataset, (), name)
        return values.T if reverses_axes else values
    axes = list(range(dataset.ndim + dataset.dtype.ndim))  # An array dtype, such as (f4, (2,)), adds axes.
    return _open_lazily(dataset, axes[::-1] if reverses_axes else axes, name)


def _open_lazily(dataset: h5py.Dataset, axes: list[int], name: str) -> lazy_array.LazyArray:
    """Return `dataset.transpose(axes)` as a lazy array."""
    shape = (*dataset.shape, *dataset.dtype.shape)
    row_axis = axes[0]

    def read_slice(rows: slice) -> np.ndarray:
        return _read_values(dataset, (*[slice(None)] * row_axis, rows), name).transpose(axes)

    dtype = bool if _get_matlab_class(dataset) == "logical" else dataset.dtype.base
    template = np.zeros([1, *(shape[axis] for axis in axes[1:])], dtype)
    rows_per_chunk = dataset.chunks[row_axis] if dataset.chunks else 1
    has_fast_row_access = row_axis == 0 and rows_per_chunk * template.nbytes <= max(template.nbytes, 2**16)
    reader: lazy_array.SliceReader = read_slice
    if not has_fast_row_access:
        max_rows = max(1, 4 * lazy_array.LAZY_THRESHOLD_BYTES // template.nbytes)
        rows_per_read = max_rows // rows_per_chunk * rows_per_chunk or max_rows
        reader = lazy_array.spool_rows(read_slice, shape[row_axis], rows_per_read, template)
    transpose = partial(_open_lazily, dataset, [axes[-1], *axes[:-1]], name) if axes[-1] < dataset.ndim else None
    return lazy_array.LazyArray(lazy_array.coalesce_reads(reader), shape[row_axis], template, transpose)
