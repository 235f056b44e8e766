"""Differentiation on TensorFlow."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from scnn.backend.common import Tensor
from scnn.backend.tensorflow import private


def vjp(
    function: Callable[..., Any], *arguments: Any, once: bool = False
) -> tuple[Any, Callable[[Any], Sequence[Any]]]:
    """Return `function(*arguments)`, and a function from the gradient of that value to the gradients of `arguments`.

    Args:
        once: if True, the returned function may be called only once, as in `model.fit`, which frees memory sooner.
    """
    with tf.GradientTape(persistent=not once) as tape:
        tape.watch(arguments)
        outputs = function(*arguments)
    return outputs, lambda upstream: tape.gradient(outputs, arguments, upstream, unconnected_gradients="zero")


def compute_conditional_vjp(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Callable[..., Any]]:
    """Compute `vjp` in a branch of `keras.ops.cond`, where JAX needs other gradients for `conv`."""
    return vjp(function, *arguments)


def supports_custom_gradient(*tensors: Tensor) -> bool:
    """Return True if an operation on `tensors` may use a custom gradient, a bitcast or a value-dependent shape.

    In a graph, forward-mode differentiation gives a custom gradient the tangent 0. Vectorization fails on the others.
    """
    return not (private.has_tangents(tensors) or private.is_vectorizing())


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """Decorate `function` as `keras.ops.custom_gradient` does. It requires `supports_custom_gradient`.

    If that is False for the upstream gradient, the gradient function must compute its result from the inputs alone.
    """
    return tf.custom_gradient(function)


def apply_forward_mask(x: Tensor, mask: Tensor) -> Tensor:
    """Multiply `x` by a `mask` of zeros and ones in the forward pass only. The gradient passes unchanged."""

    def apply_mask(value: Tensor) -> Tensor:
        value = tf.stop_gradient(value)
        return tf.cond(tf.reduce_all(mask > 0), lambda: value, lambda: value * tf.stop_gradient(mask))

    return tf.grad_pass_through(apply_mask)(x)
