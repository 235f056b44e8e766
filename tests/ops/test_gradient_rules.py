"""Hand-derived gradients agree with finite differences of the oracle, and support every mode of differentiation."""

from functools import partial

import keras
import numpy as np
import pytest

from scnn import backend, layers, ops
from scnn.ops import formulas
from tests import oracle
from tests.backend import BACKEND, assert_close, compute_vjp, tensorflow_only, to_numpy
from tests.checks import check_values_and_gradients, generate_random_arrays, record_calls

SHAPE = (3, 10, 8)


def normalize_unmasked(x, gamma, beta, algebra, mask):
    """Return batch normalization at the unmasked positions, as `(positions, C * parts)`."""
    elements = oracle.unfold(x[mask], algebra)
    whitened = np.stack([oracle.whiten_samples(channel) for channel in elements.swapaxes(0, 1)], 1)
    return oracle.fold(np.einsum("cab,ncb->nca", gamma, whitened) + beta)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("algebra", ["real", "complex", "quaternion"])
def test_batch_normalization_of_correlated_components(algebra, is_masked, rng, monkeypatch):
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", 0 if algebra == "complex" else np.inf)
    layer = layers.BatchNormalization(algebra=algebra)
    layer.build(SHAPE)
    state, mask = layer.get_weights()[2:], rng.random(SHAPE[:2]) < (0.7 if is_masked else 1)
    x, *weights = generate_random_arrays(rng, SHAPE, *(weight.shape for weight in layer.trainable_weights))

    def call_layer(x, *weights):
        keywords = {"mask": keras.ops.convert_to_tensor(mask)} if is_masked else {}
        y, _ = layer.stateless_call(weights, state, x, training=True, **keywords)
        return keras.ops.take(keras.ops.reshape(y, (-1, SHAPE[-1])), np.flatnonzero(mask), axis=0)

    reference = partial(normalize_unmasked, algebra=algebra, mask=mask)
    check_values_and_gradients(call_layer, reference, [np.cumsum(x, -1) + 5, *weights], rng, graph=True)


def test_batch_normalization_with_moving_moments(rng):
    layer = layers.BatchNormalization(momentum=0, algebra="complex")
    samples, x, gamma, beta = generate_random_arrays(rng, SHAPE, SHAPE, (4, 2, 2), (4, 2))
    layer(np.cumsum(samples, -1), training=True)
    mean, covariance, _ = state = layer.get_weights()[2:]
    eigenvalues, eigenvectors = np.linalg.eigh(covariance + layer.epsilon * np.eye(2))
    whitening = (eigenvectors / np.sqrt(eigenvalues[:, None])) @ eigenvectors.mT

    def compute_reference(x, gamma, beta):
        return oracle.fold(np.einsum("cab,...cb->...ca", gamma @ whitening, oracle.unfold(x, "complex") - mean) + beta)

    check_values_and_gradients(
        lambda x, *weights: layer.stateless_call(weights, state, x)[0], compute_reference, [x, gamma, beta], rng
    )


@pytest.mark.parametrize(("center", "scale"), [(False, False), (False, True), (True, False)])
def test_group_normalization_without_some_weights(center, scale, rng):
    layer = layers.GroupNormalization(2, center=center, scale=scale, algebra="complex")
    layer.build(SHAPE)

    def compute_reference(x, *weights):
        gamma = weights[0] if scale else np.tile(np.eye(2), (4, 1, 1))
        return oracle.normalize_groups(x, gamma, weights[-1] if center else 0, "complex", 2)

    arrays = generate_random_arrays(rng, SHAPE, *(weight.shape for weight in layer.trainable_weights))
    check_values_and_gradients(
        lambda x, *weights: layer.stateless_call(weights, [], x)[0], compute_reference, arrays, rng
    )


def test_a_large_mean_costs_no_precision(rng):
    x = generate_random_arrays(rng, (4000, 4))[0] + np.float32(1e5)
    y = layers.BatchNormalization(algebra="complex")(x, training=True)
    assert_close(y, normalize_unmasked(x.astype(float), np.eye(2)[None], 0, "complex", np.full(4000, True)), 1e-4)


@pytest.mark.parametrize("min_fused_size", [0, np.inf])
@pytest.mark.parametrize("algebra", ["real", "complex", "quaternion"])
def test_modrelu(algebra, min_fused_size, rng, monkeypatch):
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", min_fused_size)
    arrays = generate_random_arrays(rng, SHAPE, (SHAPE[-1] // oracle.PARTS[algebra],))
    check_values_and_gradients(
        partial(ops.modrelu, algebra=algebra),
        lambda x, bias: oracle.apply_activation("modrelu", x, algebra, bias),
        arrays,
        rng,
        graph=True,
    )


@pytest.fixture(params=["modrelu", "normalization"])
def function(request, monkeypatch):
    """A smooth function that applies a rule."""
    rule_calls = record_calls(monkeypatch, backend, "call_with_gradient")
    if request.param == "modrelu":
        yield partial(ops.modrelu, bias=np.float32([0.5, 1, 0, 0.2]), algebra="complex")
    else:
        layer = layers.GroupNormalization(2, algebra="complex")
        layer.build(SHAPE)
        yield layer
    assert rule_calls


def compute_jvp(function, x, direction):
    x, direction = map(backend.convert_to_tensor, (x, direction))
    if BACKEND == "jax":
        import jax

        return jax.jvp(function, (x,), (direction,))[1]
    if BACKEND == "torch":
        from torch.autograd import forward_ad

        with forward_ad.dual_level():
            return forward_ad.unpack_dual(function(forward_ad.make_dual(x, direction))).tangent
    import tensorflow as tf

    with tf.autodiff.ForwardAccumulator(x, direction) as accumulator:
        y = function(x)
    return accumulator.jvp(y)


def test_forward_mode_agrees_with_reverse_mode(function, rng):
    x, direction, upstream = generate_random_arrays(rng, SHAPE, SHAPE, SHAPE)
    _, (gradient,) = compute_vjp(function, upstream, x)
    tangent = to_numpy(compute_jvp(function, x, direction))
    assert np.vdot(tangent, upstream) == pytest.approx(np.vdot(gradient, direction), rel=1e-4)


def compute_input_gradient(function, upstream, x):
    if BACKEND != "torch":
        return backend.vjp(function, x, once=True)[1](backend.convert_to_tensor(upstream))[0]
    import torch

    return torch.autograd.grad(function(x), x, backend.convert_to_tensor(upstream), create_graph=True)[0]


def estimate_hessian_product(function, upstream, x, direction, step=2e-3):
    (after,), (before,) = (compute_vjp(function, upstream, x + sign * step * direction)[1] for sign in (1, -1))
    return (after - before) / (2 * step)


def test_second_derivative(function, rng):
    x, direction, upstream = generate_random_arrays(rng, SHAPE, SHAPE, SHAPE)
    _, (actual,) = compute_vjp(partial(compute_input_gradient, function, upstream), direction, x)
    assert_close(actual, estimate_hessian_product(function, upstream, x, direction), 2e-3)


@tensorflow_only
def test_second_derivative_without_a_tape(function, rng, monkeypatch):
    import tensorflow as tf

    @tf.function(autograph=False)
    def compute_hessian_product(x):
        return tf.gradients(tf.gradients(function(x), x, tf.constant(upstream)), x, tf.constant(direction))[0]

    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", 0)
    x, direction, upstream = generate_random_arrays(rng, SHAPE, SHAPE, SHAPE)
    assert_close(compute_hessian_product(x), estimate_hessian_product(function, upstream, x, direction), 2e-3)
