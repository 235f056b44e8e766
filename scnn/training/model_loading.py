"""Load a `.keras` file in safe mode."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras

from scnn.errors import RunError


def _reset_jit_compile(model: keras.Model) -> None:
    """Compile `model` again with `jit_compile="auto"`, and keep its optimizer's state.

    Keras saves the value that "auto" resolved to on the training machine. On another backend or device, that value can
    double the time of a step.
    """
    config = {key: value for key, value in model.get_compile_config().items() if key != "optimizer"}
    options = keras.saving.deserialize_keras_object(config)
    model.compile(model.optimizer, **options | {"jit_compile": "auto"})


def load_model(path: Path, *, compile: bool = True, custom_objects: Mapping[str, Any] | None = None) -> keras.Model:
    """Load the model at `path`. The arguments are those of `keras.saving.load_model`.

    Raises:
        RunError: if the file is missing or corrupt, or needs an unknown class or code that safe mode rejects.
    """
    if not path.is_file():
        raise RunError(f"Cannot read {path}: No such file.")
    if not zipfile.is_zipfile(path):
        raise RunError(f"Cannot load {path}: it is not a .keras archive, or it is truncated.")
    try:
        model = keras.saving.load_model(path, custom_objects=custom_objects, compile=compile, safe_mode=True)
    except (ValueError, KeyError, TypeError, zipfile.BadZipFile) as error:
        cause = str(error).rpartition("Exception encountered: ")[2].partition("\n")[0]  # Keras nests its messages.
        raise RunError(f"Cannot load {path}: {cause}") from error
    if model.compiled:
        _reset_jit_compile(model)
    return model
