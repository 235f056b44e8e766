"""Steps that run the forward and backward pass of a function or a layer, without an optimizer."""

from collections.abc import Callable

import keras
import numpy as np

from benchmarks import peers
from benchmarks.timing import Step
from scnn import backend
from scnn.backend import Tensor


def create_gradient_step(function: Callable[..., Tensor], *arguments: Tensor) -> Step:
    """Return a step that differentiates `function` at `arguments`, traced or compiled as in `fit`."""

    def compute_gradients(*arguments: Tensor) -> object:
        outputs, vjp_function = backend.vjp(function, *arguments, once=True)
        return vjp_function(outputs)

    if keras.backend.backend() == "jax":
        import jax

        compiled_function = jax.jit(compute_gradients)
        return lambda: jax.block_until_ready(compiled_function(*arguments))

    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        has_gpu = bool(backend.list_accelerators())
        graph_function = tf.function(compute_gradients, autograph=False, jit_compile=has_gpu or None)

        def run_tensorflow_step() -> None:
            graph_function(*arguments)
            if has_gpu:
                tf.test.experimental.sync_devices()

        return run_tensorflow_step

    def run_torch_step() -> None:
        compute_gradients(*arguments)
        peers.synchronize_torch()

    return run_torch_step


def call_for_training(layer: keras.Layer, x: Tensor) -> Tensor:
    return layer(x, training=True)


def create_layer_step(layer: keras.Layer, *inputs: np.ndarray, call: Callable[..., Tensor] = call_for_training) -> Step:
    """Return a step that differentiates `call(layer, x)` for every `x` in `inputs`, in one call to the backend."""
    call(layer, keras.KerasTensor(inputs[0].shape))  # Builds the layer.
    variables = layer.trainable_variables + layer.non_trainable_variables
    state = [backend.convert_to_tensor(variable) for variable in layer.non_trainable_variables]

    def compute_outputs(*tensors: Tensor) -> list[Tensor]:
        input_tensors, weights = tensors[: len(inputs)], tensors[len(inputs) :]
        with keras.StatelessScope(zip(variables, [*weights, *state], strict=True)):
            return [call(layer, x) for x in input_tensors]

    return create_gradient_step(compute_outputs, *map(backend.convert_to_tensor, [*inputs, *layer.trainable_variables]))
