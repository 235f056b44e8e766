"""A formula that TensorFlow fuses on a CPU has the values and the derivatives of the unfused one."""

from functools import partial

import keras
import numpy as np
import pytest

import scnn
from scnn import backend, layers, ops
from scnn.ops import formulas, pooling
from tests import oracle
from tests.backend import assert_close, compute_vjp, to_numpy, trace_vjp
from tests.checks import check_values_and_gradients, generate_random_arrays, record_calls, tensorflow_cpu_only

pytestmark = tensorflow_cpu_only


@pytest.fixture
def fused_calls(monkeypatch):
    """Fuse formulas of any size, and record the arguments of each fused call."""
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", 0)
    return record_calls(monkeypatch, backend, "call_fused")


def build_gradient_function(function):
    """Return the gradient of half the squared norm of `function`."""

    def compute_gradient(x):
        y, vjp_function = backend.vjp(function, x)
        return vjp_function(y)[0]

    return compute_gradient


@pytest.mark.parametrize(("size_offset", "is_fused"), [(-2, False), (0, True)])
def test_only_a_large_tensor_in_a_graph_is_fused(size_offset, is_fused, monkeypatch):
    calls = record_calls(monkeypatch, backend, "call_fused")
    x = np.ones((1, formulas.MIN_FUSED_SIZE + size_offset))
    compute_vjp(ops.cardioid, x, x)
    assert not calls
    trace_vjp(ops.cardioid)(x, x)
    assert bool(calls) == is_fused


@pytest.mark.parametrize("function", [ops.cardioid, ops.phase, partial(ops.modulus, algebra="quaternion")])
def test_second_derivatives(function, rng, fused_calls):
    x, upstream = generate_random_arrays(rng, (64, 128), (64, 128))
    expected, (expected_gradient,) = compute_vjp(build_gradient_function(function), upstream, x)
    assert not fused_calls
    actual, (gradient,) = trace_vjp(build_gradient_function(function))(upstream, x)
    assert fused_calls
    assert_close(actual, expected, 1e-4)
    assert_close(gradient, expected_gradient, 1e-3)


@pytest.mark.parametrize("activation", ["linear", "relu", "modrelu"])
@pytest.mark.parametrize(("algebra", "spatial_shape"), [("real", (31,)), ("split", (9, 8)), ("quaternion", (5, 4, 7))])
def test_mean_pooling_is_fused_with_its_activation(algebra, spatial_shape, activation, rng, fused_calls):
    input_shape, algebra = (2, *spatial_shape, 8), scnn.algebra.get(algebra)
    weight_shapes = [(8 // algebra.parts,)] if activation == "modrelu" else []
    activate = {"linear": lambda x, algebra: x, "relu": ops.relu, "modrelu": ops.modrelu}[activation]

    def compute_reference(x, *weights):
        activated = x if activation == "linear" else oracle.apply_activation(activation, x, algebra.name, *weights)
        return oracle.mean_pool(activated, 2)

    function = partial(pooling.mean_pool, activate, size=2, algebra=algebra)
    arrays = generate_random_arrays(rng, input_shape, *weight_shapes)
    check_values_and_gradients(function, compute_reference, arrays, rng, graph=True)
    assert [formula for formula, *_ in fused_calls] == [pooling._pool_activation]


@pytest.mark.parametrize("shape", [(3, 16, 20, 12), (2, 37, 10)])
@pytest.mark.parametrize("name", ["BatchNormalization", "GroupNormalization", "LayerNormalization", "Activation"])
def test_merged_rows_preserve_values_and_gradients(name, shape, rng, fused_calls, monkeypatch):
    rule_calls = record_calls(monkeypatch, backend, "call_with_gradient")
    options = {"GroupNormalization": {"groups": -1}, "Activation": {"activation": "modrelu"}}.get(name, {})
    layer = getattr(layers, name)(algebra="complex", **options)
    layer.build(shape)
    state = [to_numpy(variable) for variable in layer.non_trainable_variables]

    def call_layer(x, *weights):
        return layer.stateless_call(weights, state, x, training=True)[0]

    arrays = generate_random_arrays(rng, shape, shape, *(weight.shape for weight in layer.trainable_weights))
    expected, expected_gradients = compute_vjp(call_layer, *arrays)
    actual, gradients = trace_vjp(call_layer)(*arrays)
    for actual_array, expected_array in zip([actual, *gradients], [expected, *expected_gradients], strict=True):
        assert_close(actual_array, expected_array, 1e-3)
    fused_rule_calls = [(rule, tensors) for rule, tensors, _, fuse in rule_calls if fuse]
    assert any(tensors[0].shape[-1] > shape[-1] for _, tensors, *_ in fused_calls + fused_rule_calls)


def test_a_rule_is_traced_once_for_each_shape(rng):
    traced_shapes = []

    def multiply_by_two(x):
        traced_shapes.append(tuple(x.shape))
        return 2 * x, []

    def multiply_by_four(x):
        return formulas.apply_rule(rule, formulas.apply_rule(rule, x)[0])[0]

    rule = backend.GradientRule(multiply_by_two, lambda upstream, residuals, x: [2 * upstream])
    (x,) = generate_random_arrays(rng, (128, 128))
    y, (gradient,) = trace_vjp(multiply_by_four)(x, x)
    assert traced_shapes == [(128, 128)] and (y == 4 * x).all() and (gradient == 4 * x).all()


def test_a_watched_tensor_after_stop_gradient_has_a_gradient(rng, fused_calls):
    x, upstream = generate_random_arrays(rng, (64, 128), (64, 128))
    compute_gradient = build_gradient_function(ops.cardioid)
    actual, _ = trace_vjp(lambda x: compute_gradient(keras.ops.stop_gradient(x)) + 0 * x)(upstream, x)
    assert fused_calls
    assert_close(actual, compute_vjp(compute_gradient, upstream, x)[0], 1e-4)
