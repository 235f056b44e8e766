"""The checkpoint of an unfinished run: its record so far, and every variable of the model and the optimizer."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np

from scnn.errors import RunError
from scnn.training import records
from scnn.training.records import Record
from scnn.utils import files

CHECKPOINT_FILE = "checkpoint.npz"


def _get_variables(model: keras.Model) -> dict[str, keras.Variable]:
    return {
        f"variable{index}": variable for index, variable in enumerate([*model.variables, *model.optimizer.variables])
    }


@contextmanager
def _open_checkpoint(directory: Path) -> Iterator[Any]:
    path = directory / CHECKPOINT_FILE
    try:
        with path.open("rb") as file:
            yield np.load(file, allow_pickle=False)
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
        raise RunError(f"{path} is damaged. Delete it to start the run again.") from error


def save_checkpoint(
    directory: Path, model: keras.Model, record: Record, best_weights: Sequence[np.ndarray] = ()
) -> None:
    """Write the checkpoint atomically. `best_weights` are those of the best validation epoch, for early stopping."""
    arrays = {name: variable.numpy() for name, variable in _get_variables(model).items()}
    arrays |= {f"best{index}": weight for index, weight in enumerate(best_weights)}
    with files.write_atomically(directory / CHECKPOINT_FILE) as temporary_path:
        np.savez(temporary_path, record=json.dumps(record).encode(), **arrays)


def load_checkpoint_record(directory: Path) -> Record | None:
    try:
        with _open_checkpoint(directory) as arrays:
            return records.parse_record(arrays["record"].item(), directory / CHECKPOINT_FILE)
    except FileNotFoundError:
        return None


def restore_checkpoint(directory: Path, model: keras.Model) -> list[np.ndarray]:
    """Assign the variables of `model` and its optimizer, and return the stored `best_weights`."""
    with _open_checkpoint(directory) as arrays:
        for name, variable in _get_variables(model).items():
            value = arrays[name]
            if value.shape != variable.shape:
                raise RunError(
                    f"Expected shape {variable.shape} for {variable.path} in {directory / CHECKPOINT_FILE}. "
                    f"Received: {value.shape}. Delete the file to start the run again."
                )
            variable.assign(value)
        return [arrays[name] for name in arrays.files if name.startswith("best")]
