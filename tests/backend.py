"""Differentiation and comparison helpers that run on every backend, through each framework's own API."""

from functools import partial

import keras
import numpy as np
import pytest
from keras import ops

BACKEND = keras.backend.backend()
tensorflow_only = pytest.mark.skipif(BACKEND != "tensorflow", reason="needs the TensorFlow backend")
torch_only = pytest.mark.skipif(BACKEND != "torch", reason="needs the torch backend")


def to_numpy(x):
    return np.asarray(ops.convert_to_numpy(x))


def compile_function(function):
    """Compile `function` on JAX, which would otherwise spend most of a test compiling each operation separately."""
    if BACKEND != "jax":
        return function
    import jax

    return jax.jit(function)


def _build_vjp(function):
    def compute_value_and_gradients(upstream, *tensors):
        if BACKEND == "jax":
            import jax

            value, vjp_function = jax.vjp(function, *tensors)
            return value, vjp_function(upstream)
        if BACKEND == "torch":
            import torch

            value = function(*(tensor.requires_grad_() for tensor in tensors))
            return value, torch.autograd.grad(value, tensors, upstream)
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(tensors)
            value = function(*tensors)
        return value, tape.gradient(value, tensors, upstream)

    return compile_function(compute_value_and_gradients)


def _call_on_arrays(vjp, *arrays):
    value, gradients = vjp(*(ops.convert_to_tensor(np.array(array, "float32")) for array in arrays))
    return to_numpy(value), [to_numpy(gradient) for gradient in gradients]


def compute_vjp(function, upstream, *arrays):
    """Return `function(*arrays)` in float32, and the gradients of its sum weighted by `upstream`."""
    return _call_on_arrays(_build_vjp(function), upstream, *arrays)


def trace_vjp(function, jit_compile=False):
    """Return `compute_vjp` for `function` as a graph that is traced once, as `model.fit` would run it."""
    vjp = _build_vjp(function)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        vjp = tf.function(vjp, autograph=False, jit_compile=jit_compile)
    return partial(_call_on_arrays, vjp)


def compute_gradients(function, *arrays):
    """Return the gradients of the scalar `function(*arrays)`."""
    return compute_vjp(function, 1.0, *arrays)[1]


def assert_close(actual, expected, tolerance=2e-5):
    """Assert equal shapes, and an error of at most `tolerance` times the largest magnitude in `expected`."""
    actual, expected = to_numpy(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(
        actual, expected, rtol=0, equal_nan=False, atol=tolerance * np.abs(expected).max(initial=1e-30)
    )
