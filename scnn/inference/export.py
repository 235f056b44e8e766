"""Export a model to a format that runs without scnn, and verify the result in that format's runtime."""

import contextlib
import errno
import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from filelock import FileLock

from scnn import backend
from scnn.errors import ConfigError, OutputError
from scnn.ops.layout import is_complex

type ServingFunction = Callable[[np.ndarray], Any]

TOLERANCE = 1e-3
"""The maximum error of an exported model's output, relative to the largest output for the same example."""
_MAX_MISMATCH_FRACTION = 1 / 8
"""The fraction of examples that may exceed `TOLERANCE`, because rounding can flip a discontinuous activation."""
_PROBE_BATCH_SIZE = 16
_PROBE_LENGTH = 64
"""The size of a verification input along an axis that the model leaves free."""

_STAGING_PREFIX = ".export-"
_LOCK_FILE = ".lock"
_STORAGE_ERRORS = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]


def _load_onnx_model(path: Path) -> ServingFunction:
    import onnxruntime

    session = onnxruntime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]


class ExportFormat(NamedTuple):
    default_name: str
    keras_format: str
    load: Callable[[Path], ServingFunction]
    required_modules: tuple[str, ...] = ()
    supports_complex: bool = False


FORMATS = {
    "savedmodel": ExportFormat("saved_model", "tf_saved_model", backend.load_saved_model, supports_complex=True),
    "onnx": ExportFormat("model.onnx", "onnx", _load_onnx_model, ("tf2onnx", "onnxruntime")),
    "litert": ExportFormat("model.tflite", "litert", backend.load_litert_model),
}


def get_export_format(format: str) -> ExportFormat:
    if format not in FORMATS:
        raise ConfigError(f"Expected `format` to be one of {', '.join(FORMATS)}. Received: format={format!r}")
    return FORMATS[format]


def _check_exportable(model: keras.Model, format: str) -> None:
    export_format = get_export_format(format)
    if not backend.SUPPORTS_EXPORT:
        raise ConfigError(
            "Export needs the TensorFlow backend. Set KERAS_BACKEND=tensorflow: runs load on any backend."
        )
    for module in export_format.required_modules:
        if not find_spec(module):
            raise ConfigError(f"The {format} format needs {module}. Install split-complex-cnn[{format}].")
    if len(getattr(model, "inputs", None) or ()) != 1 or len(model.outputs) != 1:
        raise ConfigError(
            "Expected a model with one keras.Input and one output. Export other models with keras.Model.export."
        )
    if not export_format.supports_complex and (is_complex(model.inputs[0]) or is_complex(model.outputs[0])):
        raise ConfigError(f"The {format} format has no complex tensors. Give the model packed inputs and outputs.")


def _set_input_length(model: keras.Model, length: int) -> keras.Model:
    """Return a model that wraps `model`, with `length` as the size of every free spatial axis."""
    shape = model.inputs[0].shape[1:]
    if None not in shape:
        raise ConfigError(f"`length` applies to a model that takes any length. This model's input shape is {shape}.")
    if length < 1:
        raise ConfigError(f"Expected `length` to be a positive integer. Received: length={length}")
    inputs = keras.Input([size or length for size in shape], dtype=model.inputs[0].dtype)
    return keras.Model(inputs, model(inputs))


def _create_probe_inputs(model: keras.Model, magnitude: float) -> np.ndarray:
    """Return a random batch in the model's input shape and dtype."""
    inputs = model.inputs[0]
    shape = (_PROBE_BATCH_SIZE, *(size or _PROBE_LENGTH for size in inputs.shape[1:]))
    real, imag = np.random.default_rng(0).uniform(-magnitude / 2, magnitude, (2, *shape))
    return np.asarray(real + 1j * imag if is_complex(inputs) else real, inputs.dtype)


def _verify_outputs(serve: ServingFunction, x: np.ndarray, expected: np.ndarray) -> None:
    """Raise `ValueError` unless `serve` returns `expected`. Two batch sizes check that the batch axis is free."""
    expected = expected.reshape(len(x), -1)
    actual = np.concatenate([serve(x[:1]), serve(x[1:])]).reshape(expected.shape)
    errors = np.abs(actual - expected).max(axis=1)
    mismatches = errors > TOLERANCE * np.abs(expected).max(axis=1)
    if not np.isfinite(errors).all() or mismatches.mean() > _MAX_MISMATCH_FRACTION:
        raise ValueError(f"its outputs differ from the model's by up to {errors.max():.3g}")


def _convert_and_verify(model: keras.Model, format: str, path: Path, input_magnitude: float) -> None:
    x = _create_probe_inputs(model, input_magnitude)
    # TensorFloat-32, the default on recent GPUs, is less precise than TOLERANCE. The call is eager because a cached
    # predict function keeps the precision that it was compiled with. Keras's ONNX export also needs a prior call.
    with backend.use_float32_matmul():
        expected = keras.ops.convert_to_numpy(model(x))
        try:
            with contextlib.redirect_stdout(io.StringIO()):  # The LiteRT converter prints the model's signature.
                model.export(str(path), format=FORMATS[format].keras_format, verbose=False)
            _verify_outputs(FORMATS[format].load(path), x, expected)
        except Exception as error:  # Each converter and runtime has its own exception types, also for I/O errors.
            for cause in _STORAGE_ERRORS:
                if cause in str(error):
                    raise OutputError(
                        f"Cannot write to {tempfile.gettempdir()}: {cause}. Free space, or set TMPDIR."
                    ) from error
            cause = str(error).strip().partition("\n")[0][:300]
            advice = "a `length` of at most 64, or another `format`" if format == "litert" else "another `format`"
            raise OutputError(
                f"The {format} export failed, so the file was not kept: {cause}. Try {advice}."
            ) from error


def _remove_stale_staging_directories(parent: Path) -> None:
    """Remove what killed exports left in `parent`. A running export holds the lock of its directory."""
    staged_names = {_LOCK_FILE, *(export_format.default_name for export_format in FORMATS.values())}
    for directory in parent.glob(f"{_STAGING_PREFIX}????????"):
        with contextlib.suppress(OSError):  # This includes filelock's Timeout, and another user's directory.
            if not directory.is_symlink() and {path.name for path in directory.iterdir()} <= staged_names:
                FileLock(directory / _LOCK_FILE, blocking=False).acquire().lock.release()
                shutil.rmtree(directory)


@contextlib.contextmanager
def _create_staging_directory(parent: Path) -> Iterator[Path]:
    _remove_stale_staging_directories(parent)
    with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent) as name, FileLock(Path(name, _LOCK_FILE)):
        yield Path(name)


def export_model(
    model: keras.Model, format: str, path: Path, *, length: int | None = None, input_magnitude: float = 1.0
) -> None:
    """Write `model` to `path` for batches of any size. Nothing is written unless the result passes verification.

    Args:
        format: a key of `FORMATS`.
        length: the size at which to fix the free spatial axes of the input.
        input_magnitude: the typical peak of the model's inputs, which the verification inputs imitate.
    """
    _check_exportable(model, format)
    if length is not None:
        model = _set_input_length(model, length)
    if path.exists():
        raise OutputError(f"{path} exists. Remove it, or choose another `output_path`.")

    # Conversion is slow, so it runs in the system's temporary directory: a killed export leaves nothing beside `path`.
    name = FORMATS[format].default_name
    with _create_staging_directory(Path(tempfile.gettempdir())) as conversion_directory:
        _convert_and_verify(model, format, conversion_directory / name, input_magnitude)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with _create_staging_directory(path.parent) as staging_directory:
                shutil.move(conversion_directory / name, staging_directory / name)
                (staging_directory / name).rename(path)
        except OSError as error:
            cause = next((cause for cause in _STORAGE_ERRORS if cause in str(error)), error.strerror or error)
            raise OutputError(f"Cannot write {path}: {cause}. Choose another `output_path`.") from error
