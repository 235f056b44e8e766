"""Write the predictions of a regression, or label maps, to a file."""

import csv
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from scnn.errors import ConfigError, OutputError
from scnn.utils import files


def _write_npy(path: Path, y: np.ndarray) -> None:
    with path.open("wb") as file:  # Given a name, NumPy appends ".npy" to an upper-case suffix.
        np.save(file, y)


def _write_npz(path: Path, y: np.ndarray) -> None:
    with path.open("wb") as file:
        np.savez(file, y=y)


def _write_csv(path: Path, y: np.ndarray) -> None:
    """Write a row per example or sample. A complex value takes two columns, I and Q."""
    rows = np.ascontiguousarray(y.reshape(len(y), -1))
    prefixes = ["I", "Q"] if np.iscomplexobj(y) else ["y"]
    suffixes = [""] if rows.shape[1] == 1 else range(rows.shape[1])
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(f"{prefix}{suffix}" for suffix in suffixes for prefix in prefixes)
        writer.writerows(rows.view(rows.real.dtype))


def _write_hdf5(path: Path, y: np.ndarray) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        file["y"] = y


def _write_matlab(path: Path, y: np.ndarray) -> None:
    from scipy.io import savemat

    savemat(path, {"y": y}, oned_as="column")


def _write_png(path: Path, y: np.ndarray) -> None:
    """Write a grayscale image of 8 or 16 bits, whose pixel values are the labels."""
    from PIL import Image

    if y.ndim != 2 or y.min() < 0 or y.max() >= 2**16:
        raise OutputError(
            f"Expected one label map with labels from 0 to 65535 for a PNG file. Received: shape {y.shape} with labels "
            f"from {y.min()} to {y.max()}. Choose another suffix for `output_path`."
        )
    Image.fromarray(y.astype(np.uint8 if y.max() < 2**8 else np.uint16)).save(path, "PNG")


type Writers = Mapping[str, Callable[[Path, np.ndarray], None]]

WRITERS: Writers = {
    ".npy": _write_npy,
    ".npz": _write_npz,
    ".csv": _write_csv,
    ".h5": _write_hdf5,
    ".hdf5": _write_hdf5,
    ".mat": _write_matlab,
}
LABEL_MAP_WRITERS: Writers = {**WRITERS, ".png": _write_png}


def check_output_path(path: Path, writers: Writers = WRITERS) -> None:
    """Raise an error if `write_values` does not support the suffix of `path`, or would replace a file."""
    if path.suffix.lower() not in writers:
        raise ConfigError(f"Expected `output_path` to end in one of {', '.join(writers)}. Received: {path}")
    if path.exists():
        raise OutputError(f"{path} exists. Remove it, or choose another `output_path`.")


def write_values(path: Path, y: np.ndarray, writers: Writers = WRITERS) -> None:
    """Write `y` atomically as the array "y", in the format that the suffix of `path` names."""
    check_output_path(path, writers)
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.write_atomically(path) as temporary_path:
        writers[path.suffix.lower()](temporary_path, y)
