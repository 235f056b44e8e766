"""Writers of named arrays in each container format. Each takes a path without a suffix, and returns the final path."""

from functools import partial

import h5py
import numpy as np
from scipy.io import savemat

MATLAB_CLASSES = {"float64": "double", "float32": "single", "bool": "logical"}


def convert_to_records(array, field_names):
    return np.rec.fromarrays([array.real, array.imag], names=field_names) if np.iscomplexobj(array) else array


def write_hdf5(path, arrays, **options):
    path = path.with_suffix(".h5")
    with h5py.File(path, "w") as file:
        for name, array in arrays.items():
            values = array.astype(object) if array.dtype.kind == "U" else convert_to_records(array, "re,im")
            file.create_dataset(name, data=values, **options)
    return path


def write_matlab_73(path, arrays):
    """MATLAB 7.3 is HDF5 after a header, with at least two axes, in reverse order, and text as cells of UTF-16."""
    path = path.with_suffix(".mat")
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            dtype_name = array.real.dtype.name
            matlab_class = "cell" if array.dtype.kind == "U" else MATLAB_CLASSES.get(dtype_name, dtype_name)
            if matlab_class == "cell":
                references = []
                for index, text in enumerate(array):
                    cell = file.create_dataset(f"#refs#/{name}{index}", data=np.uint16([list(map(ord, text))]).T)
                    cell.attrs["MATLAB_class"] = np.bytes_("char")
                    references.append(cell.ref)
                array = np.array(references, h5py.ref_dtype)
            elif matlab_class == "logical":
                array = array.astype(np.uint8)
            values = convert_to_records(np.atleast_2d(array.T), "real,imag")
            file.create_dataset(name, data=values, compression="gzip").attrs["MATLAB_class"] = np.bytes_(matlab_class)
    return path


def write_matlab(path, arrays):
    """A name such as `train/x` becomes a field of a struct."""
    path = path.with_suffix(".mat")
    variables = {}
    for name, array in arrays.items():
        *struct_names, field = name.split("/")
        parent = variables
        for struct_name in struct_names:
            parent = parent.setdefault(struct_name, {})
        parent[field] = array.astype(object) if array.dtype.kind == "U" else array
    savemat(path, variables)
    return path


def write_npz(path, arrays):
    path = path.with_suffix(".npz")
    np.savez(path, **arrays)
    return path


def write_npy(path, arrays, order="C"):
    path.mkdir()
    (path / "notes.txt").write_text("an unrelated file")
    for name, array in arrays.items():
        (path / name).parent.mkdir(exist_ok=True)
        np.save(path / f"{name}.npy", np.asarray(array, order=order))
    return path


def write_csv(path, arrays):
    path.mkdir()
    for name, array in arrays.items():
        rows, header = array.reshape(len(array), -1), ""
        if np.iscomplexobj(rows):
            header = "I,Q" if rows.shape[1] == 1 else ",".join(f"re{i},im{i}" for i in range(rows.shape[1]))
            rows = np.ascontiguousarray(rows).view(rows.real.dtype)
        (path / name).parent.mkdir(exist_ok=True)
        np.savetxt(path / f"{name}.csv", rows, "%s", ",", header=header, comments="")
    return path


WRITERS = {
    "npz": write_npz,
    "HDF5": write_hdf5,
    "compressed HDF5": partial(write_hdf5, compression="gzip", chunks=True),
    "MATLAB": write_matlab,
    "MATLAB 7.3": write_matlab_73,
    "npy": write_npy,
    "Fortran npy": partial(write_npy, order="F"),
    "CSV": write_csv,
}
