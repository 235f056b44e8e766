"""Loops over the time axis on TensorFlow."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from scnn import backend
from scnn.backend.common import Tensor, scan_unrolled
from scnn.backend.tensorflow import private
from scnn.backend.tensorflow.fusion import compile_function, disable_fusion

type _Step = Callable[[list[Tensor], list[Tensor], list[Tensor]], list[Tensor]]

SUPPORTS_STATEFUL_LOOPS = True
"""Whether a compiled loop can assign variables, as an optimizer step does."""


def scan(step: Callable[..., list[Tensor]], states: list[Tensor], inputs: list[Tensor], unroll: bool) -> list[Tensor]:
    """Iterate `states = step(states, inputs[t])`, and return every state, with time on the first axis.

    Unlike `keras.ops.scan`, it accepts `inputs` of unknown length.
    """
    if unroll or tf.executing_eagerly():
        return scan_unrolled(step, states, inputs)
    return list(tf.scan(step, inputs, states))


def _scan_forward(step: _Step, unroll: bool, operands: list[list[Tensor]]) -> list[Tensor]:
    initial_states, sequences, constants = operands
    return scan(lambda states, inputs: step(states, inputs, constants), initial_states, sequences, unroll)


def _scan_backward(
    step: _Step, operands: list[list[Tensor]], history: list[Tensor], upstream: list[Tensor]
) -> list[list[Tensor]]:
    """Return the gradients of `operands` by differentiating one step at a time.

    TensorFlow's gradient of a loop copies the whole history at every step.
    """
    initial_states, sequences, constants = operands
    previous_states = [
        tf.concat([initial[None], states[:-1]], 0) for initial, states in zip(initial_states, history, strict=True)
    ]
    length = sequences[0].shape[0] or tf.shape(sequences[0])[0]

    def run_step(*arguments: list[Tensor]) -> list[Tensor]:
        return [tf.identity(state) for state in step(*arguments)]

    def differentiate_step(
        iteration: Tensor, state_gradients: list[Tensor], arrays: list[Any], constant_gradients: list[Tensor]
    ) -> list[Any]:
        time = length - 1 - iteration
        states, inputs, output_gradients = (
            [tf.gather(x, time) for x in group] for group in (previous_states, sequences, upstream)
        )
        _, vjp_function = backend.vjp(run_step, states, inputs, constants)
        state_gradients, input_gradients, increments = vjp_function(
            list(map(tf.add, state_gradients, output_gradients))
        )
        arrays = [array.write(time, gradient) for array, gradient in zip(arrays, input_gradients, strict=True)]
        return [iteration + 1, state_gradients, arrays, list(map(tf.add, constant_gradients, increments))]

    arrays = [tf.TensorArray(x.dtype, length, element_shape=x.shape[1:]) for x in sequences]
    loop_variables = [0, list(map(tf.zeros_like, initial_states)), arrays, list(map(tf.zeros_like, constants))]
    _, state_gradients, arrays, constant_gradients = tf.while_loop(
        lambda iteration, *_: iteration < length, differentiate_step, loop_variables
    )
    return [state_gradients, [array.stack() for array in arrays], constant_gradients]


def scan_fused(step: _Step, operands: list[list[Tensor]], unroll: bool) -> list[Tensor]:
    """Compute `scan` of `step(states, inputs, constants)` with one XLA function for each direction.

    Args:
        operands: the initial states, the input sequences with time on the first axis, and the constants.
    """
    tensors = tf.nest.flatten(operands)
    if private.has_higher_order_tape(tensors):
        with disable_fusion():  # An XLA function within the loop would have no second derivative.
            return _scan_forward(step, unroll, operands)

    @tf.custom_gradient
    def run_forward(*tensors: Tensor) -> Any:
        inputs = tf.nest.pack_sequence_as(operands, tensors)
        history = compile_function(_scan_forward, step, unroll)(tf.nest.map_structure(tf.stop_gradient, inputs))

        def run_backward(*upstream: Tensor) -> list[Tensor]:
            dense_upstream = [tf.convert_to_tensor(gradient) for gradient in upstream]
            return list(tf.nest.flatten(compile_function(_scan_backward, step)(inputs, history, dense_upstream)))

        return history, run_backward

    return list(run_forward(*tensors))
