"""The Fourier transforms under TensorFlow's vectorization and forward-mode differentiation."""

from functools import partial

import numpy as np
import pytest

from scnn import ops
from tests import oracle
from tests.backend import assert_close, tensorflow_only
from tests.checks import generate_random_arrays

pytestmark = tensorflow_only
CASES = {
    "fft": ({"axes": (1, 2)}, (1, 3, 4, 2)),
    "stft": ({"frame_length": 4, "frame_step": 2}, (1, 7, 2)),
    "inverse_stft": ({"frame_length": 4, "frame_step": 2}, (1, 3, 3, 2)),
}


@pytest.fixture(params=CASES)
def transform(request):
    """A linear function, its input shape, and its Jacobian `(input size, *output shape)` from the oracle."""
    options, shape = CASES[request.param]
    reference = partial(getattr(oracle, request.param), algebra="complex", **options)
    jacobian = np.stack([reference(x.reshape(shape)) for x in np.eye(np.prod(shape))])
    return partial(getattr(ops, request.param), **options), shape, jacobian


@pytest.mark.parametrize("in_graph", [False, True])
def test_per_example_gradients_with_vectorized_map(transform, in_graph, rng):
    import tensorflow as tf

    function, shape, jacobian = transform
    x, upstream = generate_random_arrays(rng, (3, *shape), (3, *jacobian.shape[1:]))

    def compute_gradient(arguments):
        x, upstream = arguments
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x)
        return tape.gradient(y, x, upstream)

    def compute_gradients(x, upstream):
        function(x[0])  # An unvectorized call comes first in the same graph.
        return tf.vectorized_map(compute_gradient, (x, upstream))

    run = tf.function(compute_gradients, autograph=False) if in_graph else compute_gradients
    expected = upstream.reshape(3, -1) @ jacobian.reshape(len(jacobian), -1).T
    assert_close(run(tf.constant(x), tf.constant(upstream)), expected.reshape(x.shape))


def test_tape_jacobian(transform):
    import tensorflow as tf

    function, shape, jacobian = transform
    x = tf.ones(shape)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    assert_close(tape.jacobian(y, x), np.moveaxis(jacobian, 0, -1).reshape(*y.shape, *shape))


def test_forward_mode_in_a_graph(transform, rng):
    import tensorflow as tf

    function, shape, jacobian = transform
    x, direction = generate_random_arrays(rng, shape, shape)

    @tf.function(autograph=False)
    def compute_tangent(x, direction):
        with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    assert_close(compute_tangent(x, direction), np.tensordot(direction.ravel(), jacobian, 1))
