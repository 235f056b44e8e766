"""NumPy's `.npz` files. Headers are read before any array is allocated, and nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np

from scnn.data.readers import npy
from scnn.data.readers.specs import Entries, Entry
from scnn.errors import DataError


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except DataError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError) as error:
        raise DataError(
            f"{path} is truncated or damaged, or is not an .npz file as numpy.savez writes it ({error}). "
            "The name of an HDF5 file must end in .h5 or .hdf5, of a MATLAB file in .mat, and of a table in .csv."
        ) from error


def _load_member(path: Path, member: str) -> np.ndarray:
    with _open_archive(path) as archive:
        _, _, dtype = npy.read_header(archive.open(member))
        npy.check_not_pickled(dtype, f"{path}: {member.removesuffix('.npy')}")
        return np.lib.format.read_array(archive.open(member), allow_pickle=False)


def list_entries(path: Path) -> Entries:
    entries = {}
    with _open_archive(path) as archive:
        for member in archive.namelist():
            nbytes = 0
            with suppress(ValueError):  # An invalid header is reported if this member is loaded.
                shape, _, dtype = npy.read_header(archive.open(member))
                nbytes = math.prod(shape) * dtype.itemsize
            entries[member.removesuffix(".npy")] = Entry(partial(_load_member, path, member), nbytes)
    return entries
