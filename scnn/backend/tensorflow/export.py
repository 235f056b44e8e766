"""The runtimes in which an exported model is verified."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

SUPPORTS_EXPORT = True
"""Whether this backend can verify exported models with the functions below."""


def load_saved_model(path: Path) -> Callable[[np.ndarray], Any]:
    """Return the `serve` function of the SavedModel at `path`."""
    saved_model = tf.saved_model.load(str(path))
    return lambda x: saved_model.serve(x)  # The closure keeps `saved_model`, which owns the weights, alive.


def load_litert_model(path: Path) -> Callable[[np.ndarray], Any]:
    """Return a function that runs the LiteRT model at `path`, which has one input and one output."""
    # A default delegate would print a notice, and the interpreter warns in favor of an optional package.
    resolver = tf.lite.experimental.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    with warnings.catch_warnings(action="ignore"):
        interpreter = tf.lite.Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=resolver)
    runner = interpreter.get_signature_runner()
    (input_name,), (output_name,) = runner.get_input_details(), runner.get_output_details()
    return lambda x: runner(**{input_name: x})[output_name]


@contextmanager
def use_float32_matmul() -> Iterator[None]:
    """Disable TensorFloat-32, with which recent NVIDIA GPUs round the factors of a product to three digits."""
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
