"""Basic tensor operations that `keras.ops` lacks or runs slowly on TensorFlow."""

from typing import Any

import keras
import tensorflow as tf
from keras import ops

from scnn import backend
from scnn.backend.common import Tensor, unstack_pairs


def convert_to_tensor(x: Any) -> Tensor:
    """Convert an array, a variable or `tf.IndexedSlices` to a dense tensor."""
    return tf.convert_to_tensor(ops.convert_to_tensor(x.value if isinstance(x, keras.Variable) else x))


def as_complex(pairs: Tensor) -> Tensor:
    """Convert real `(..., 2)` to complex `(...)`. Unlike `keras.ops.view_as_complex`, it keeps double precision."""
    return tf.complex(*unstack_pairs(pairs))


def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """Return the matrix product of `a` and `b`, or of `a` and the transpose of `b`."""
    return tf.matmul(a, b, transpose_b=transpose_b)


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    """Add `bias` along the last axis, with the operation that TensorFlow fuses into a preceding convolution."""
    if len(x.shape) < 2:
        return x + bias
    is_standalone = len(x.shape) >= 4 and not tf.executing_eagerly() and not x.op.type.startswith("Conv")
    if not (is_standalone and x.shape[-2] and backend.should_optimize_for_cpu(x)):
        return tf.nn.bias_add(x, bias)
    # Unfused, the operation is three times as fast on long rows, so merge the last two axes.
    rows = tf.reshape(x, (-1, x.shape[-2] * x.shape[-1]))
    return ops.reshape(tf.nn.bias_add(rows, tf.tile(bias, x.shape[-2:-1])), ops.shape(x))


def select_indices(mask: Tensor) -> Tensor:
    """Return indices that include every true entry of the vector `mask`. On JAX, they include all other entries too."""
    return ops.nonzero(mask)[0]
