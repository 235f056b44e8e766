"""Recomputing the intermediate tensors of a product in the backward pass, for a few examples at a time."""

from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache, partial
from typing import Any

import tensorflow as tf

from scnn import backend
from scnn.backend.common import Tensor
from scnn.backend.tensorflow import private


def _compute_gradients(
    function: Callable[..., Tensor], kernel: Tensor, x: Tensor, upstream: Tensor
) -> Sequence[Tensor]:
    _, vjp_function = backend.vjp(function, x, kernel)
    return vjp_function(upstream)


@lru_cache(maxsize=128)
def _trace_chunk_functions(function: Callable[..., Tensor], chunk_shape: Hashable) -> list[Callable[..., Any]]:
    """Return both passes as graph functions, which all layers with this `function` and `chunk_shape` share."""
    passes = lambda kernel, x: [function(x, kernel)], partial(_compute_gradients, function)
    return [tf.function(run_pass, autograph=False) for run_pass in passes]


def _read_chunk(batch: Tensor, start: Tensor, chunk_size: int) -> Tensor:
    """Return `chunk_size` examples, padded with zeros.

    With a dynamic shape, gradient functions would read the shapes of forward tensors, which could then not be pruned.
    """
    chunk = batch[start : start + chunk_size]
    if chunk_size > 1:
        chunk = tf.pad(chunk, [[0, chunk_size - tf.shape(chunk)[0]]] + [[0, 0]] * (len(batch.shape) - 1))
    return tf.ensure_shape(chunk, (chunk_size, *batch.shape[1:]))


def _map_chunks(
    function: Callable[..., Sequence[Tensor]], batches: Sequence[Tensor], totals: list[Tensor], chunk_size: int
) -> list[Tensor]:
    """Call `function` on each chunk of `batches`. Concatenate its first outputs, and add the others to `totals`."""
    batch_size, example_shapes = tf.shape(batches[0])[0], []
    chunk_count = (batch_size + chunk_size - 1) // chunk_size

    def run_chunk(index: Tensor, chunks: tf.TensorArray, totals: list[Tensor]) -> tuple[Any, ...]:
        chunk, *terms = function(*(_read_chunk(batch, index * chunk_size, chunk_size) for batch in batches))
        example_shapes.append(chunk.shape[1:])
        totals = [tf.ensure_shape(total + term, total.shape) for total, term in zip(totals, terms, strict=True)]
        return index + 1, chunks.write(index, tf.ensure_shape(chunk, (chunk_size, *chunk.shape[1:]))), totals

    state = 0, tf.TensorArray(batches[0].dtype, chunk_count), totals
    _, chunks, totals = tf.while_loop(lambda index, *_: index < chunk_count, run_chunk, state, parallel_iterations=1)
    outputs = tf.reshape(chunks.stack(), (-1, *example_shapes[0]))[:batch_size]
    return [tf.ensure_shape(outputs, (batches[0].shape[0], *example_shapes[0])), *totals]


def call_with_recomputation(
    function: Callable[..., Tensor], x: Tensor, kernel: Tensor, chunk_size: int | None
) -> Tensor:
    """Return `function(x, kernel)`, and recompute its intermediate tensors in the backward pass to save memory.

    Unlike `keras.remat`, it supports second derivatives.

    Args:
        function: a bilinear function. For chunks, it must treat the examples of `x` independently.
        chunk_size: the number of examples for which a graph holds the intermediate tensors at a time, or None for all.
    """
    if not backend.supports_custom_gradient(x, kernel):
        return function(x, kernel)
    if tf.executing_eagerly() or private.is_tracing_for_xla() or private.has_higher_order_tape([x, kernel]):
        chunk_size = None

    @tf.custom_gradient
    def run_forward(x: Tensor, kernel: Tensor) -> Any:
        def run_backward(upstream: Tensor) -> Sequence[Tensor]:
            upstream = tf.ensure_shape(backend.convert_to_tensor(upstream), y.shape)
            # Without the dependency, the recomputation would run early or be merged with the forward pass.
            with tf.control_dependencies([upstream]):
                batches = tf.identity(x), upstream
            if chunk_size and backend.supports_custom_gradient(upstream):
                return _map_chunks(partial(backward, kernel), batches, [tf.zeros_like(kernel)], chunk_size)
            return _compute_gradients(function, kernel, *batches)

        if chunk_size:
            forward, backward = _trace_chunk_functions(function, (chunk_size, *x.shape[1:], x.dtype))
            with private.stop_recording():
                (y,) = _map_chunks(partial(forward, kernel), [x], [], chunk_size)
        else:
            y = function(x, kernel)
        return y, run_backward

    return run_forward(x, kernel)
