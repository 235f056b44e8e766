"""TensorFlow's forward mode and Jacobians, on the layers' fast paths."""

from unittest import mock

import numpy as np
import pytest

from scnn import layers
from scnn.ops.convolution.planner import STRATEGIES
from tests.backend import assert_close, compute_vjp, tensorflow_only, to_numpy, trace_vjp
from tests.checks import generate_random_arrays

pytestmark = tensorflow_only
FAST_PATHS = {
    "winograd": ("Conv2D", {"filters": 32, "kernel_size": 3}, (8, 16, 16, 64)),
    "bands": ("Conv2D", {"filters": 8, "kernel_size": 3}, (2, 9, 9, 16)),
    "fourier": ("Conv2D", {"filters": 8, "kernel_size": 5}, (64, 14, 14, 16)),
    "groups": ("Conv1D", {"filters": 4, "kernel_size": 3, "groups": 4}, (4, 300, 8)),
    "depthwise": ("DepthwiseConv1D", {"kernel_size": 3}, (4, 300, 8)),
    "modrelu": ("Activation", {"activation": "modrelu"}, (2, 200, 32)),
    "batch norm": ("BatchNormalization", {}, (8, 40, 32)),
    "GRU": ("GRU", {"units": 16, "unroll": True}, (64, 3, 8)),
}


@pytest.fixture
def strategy_spy(name, monkeypatch):
    """Make the convolution strategy `name` the cheapest on any CPU, and return a spy on it."""
    if name not in ("bands", "winograd", "fourier"):
        return None
    spy = mock.Mock(wraps=STRATEGIES[name].run)
    monkeypatch.setitem(STRATEGIES, name, STRATEGIES[name]._replace(estimate_cost=lambda spec: 0.0, run=spy))
    return spy


def create_case(name, rng):
    """Return the layer's training-mode function, an input, and the output shape."""
    class_name, arguments, input_shape = FAST_PATHS[name]
    layer = getattr(layers, class_name)(**arguments, algebra="complex")
    layer.build(input_shape)
    (x,) = generate_random_arrays(rng, input_shape)
    return lambda x: layer(x, training=True), x, tuple(layer.compute_output_shape(input_shape))


@pytest.mark.parametrize("name", FAST_PATHS)
def test_forward_mode_agrees_with_reverse_mode(name, strategy_spy, rng):
    import tensorflow as tf

    function, x, output_shape = create_case(name, rng)
    direction, cotangent = generate_random_arrays(rng, x.shape, output_shape)
    (gradient,) = trace_vjp(function)(cotangent, x)[1]
    assert strategy_spy is None or strategy_spy.called

    @tf.function(autograph=False)
    def compute_jvp(x, direction):
        with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
            y = function(x)
        return accumulator.jvp(y)

    tangent, tolerance = to_numpy(compute_jvp(x, direction)), 1e-3 * float(np.linalg.norm(gradient))
    assert np.vdot(tangent, cotangent) == pytest.approx(np.vdot(gradient, direction), abs=tolerance)


@pytest.mark.parametrize("name", ["bands", "winograd", "fourier"])
def test_jacobian_agrees_with_vjp(name, strategy_spy, rng):
    import tensorflow as tf

    function, x, output_shape = create_case(name, rng)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(x))
        y = tf.reshape(function(x), [-1])[:2]
    assert strategy_spy.called
    cotangent = np.eye(1, np.prod(output_shape)).reshape(output_shape)
    assert_close(tape.jacobian(y, x)[0], compute_vjp(function, cotangent, x)[1][0])
