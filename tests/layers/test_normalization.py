"""Whitening, at every scale and on degenerate input."""

from functools import partial

import keras
import numpy as np
import pytest

from scnn import backend, layers
from tests import oracle
from tests.backend import assert_close, compute_gradients, tensorflow_only, to_numpy
from tests.checks import generate_random_arrays


@pytest.mark.parametrize("scale", [1, 1e30])
@pytest.mark.parametrize("space", [(), (5,), (3, 4), (2, 3, 2)])
def test_batch_norm_whitens_and_moving_statistics_converge(space, scale, rng):
    x = ((rng.normal(size=(60, *space, 3, 2)) @ [[3, 1], [0, 2]] + [5, -2]) * scale).reshape(60, *space, 6)
    layer = layers.BatchNormalization(momentum=0.2, algebra="complex")
    for _ in range(9):
        y = to_numpy(layer(x.astype("float32"), training=True))
    np.testing.assert_allclose(np.cov(y.reshape(-1, 6)[:, :2].T, bias=True), np.eye(2), atol=1e-3)
    assert_close(layer(x.astype("float32")), y, 1e-4)
    layer.trainable = False
    assert_close(layer(x[:1].astype("float32"), training=True), y[:1], 1e-3)


@pytest.mark.parametrize("algebra", ["real", "complex", "quaternion"])
@pytest.mark.parametrize("layer_class", [layers.BatchNormalization, layers.LayerNormalization])
def test_normalization_stays_finite(layer_class, algebra, rng):
    layer, noise = layer_class(algebra=algebra), rng.normal(size=(40, 16))
    correlated = noise[:, :4].repeat(4, axis=1)
    layer.build(noise.shape)
    weights, state = (
        [to_numpy(v) for v in group] for group in (layer.trainable_variables, layer.non_trainable_variables)
    )
    mode = {"training": True} if layer_class is layers.BatchNormalization else {}
    inputs = np.array([p * scale for p in (noise, 0 * noise + 1, correlated) for scale in (0, 1, 1e6, 5e37)], "float32")
    for x in inputs:
        assert np.isfinite(to_numpy(layer(x, **mode))).all() and np.isfinite(to_numpy(layer(x))).all()

    def compute_loss(inputs):
        return sum(
            keras.ops.sum(keras.ops.sin(layer.stateless_call(weights, state, x, **mode)[0]))
            for x in keras.ops.unstack(inputs)
        )

    assert np.isfinite(compute_gradients(compute_loss, inputs[[0, 3, 7, 10, 11]])[0]).all()


@pytest.mark.parametrize("layer_class", [layers.BatchNormalization, layers.LayerNormalization])
@pytest.mark.parametrize(("deviation", "epsilon"), [(1e-7, 1e-20), (1e-15, 0.0)])
def test_epsilon_has_no_floor(layer_class, deviation, epsilon, rng):
    y = layer_class(epsilon=epsilon, algebra="complex")(
        deviation * generate_random_arrays(rng, (50, 60))[0], training=True
    )
    assert to_numpy(y).std() == pytest.approx(1, rel=1e-3)


def test_empty_batch_leaves_the_moving_statistics_unchanged():
    layer = layers.BatchNormalization(algebra="split")
    layer.build((None, 4))
    before = layer.get_weights()
    layer(np.zeros((0, 4), "float32"), training=True)
    assert all(map(np.array_equal, before, layer.get_weights()))


@pytest.mark.parametrize("name", ["BatchNormalization", "GroupNormalization", "GlobalMaxPooling1D"])
def test_masked_positions_are_ignored(name, rng):
    x = rng.normal(3, 1, (4, 5, 4)).astype("float32")
    padded, mask = np.pad(x, [(0, 0), (0, 2), (0, 0)], constant_values=np.nan), np.tile(np.arange(7) < 5, (4, 1))
    options = {"groups": 1} if name == "GroupNormalization" else {}
    plain, masked = (getattr(layers, name)(algebra="complex", **options) for _ in range(2))
    outputs = to_numpy(masked(padded, mask=mask, training=True))
    assert_close(outputs[:, :5] if outputs.ndim == 3 else outputs, to_numpy(plain(x, training=True)))
    masked(padded, mask=mask & False, training=True)
    for actual, expected in zip(masked.get_weights(), plain.get_weights(), strict=True):
        assert_close(actual, expected)


def test_masked_nan_reaches_no_gradient(rng):
    x, mask = generate_random_arrays(rng, (4, 7, 4))[0], np.tile(np.arange(7) < 5, (4, 1))
    layer = layers.GroupNormalization(1, algebra="complex")
    layer.build(x.shape)

    def compute_loss(x, *weights):
        y = layer.stateless_call(weights, [], x, mask=keras.ops.convert_to_tensor(mask))[0]
        return keras.ops.sum(keras.ops.sin(y[:, :5]))

    padded = np.where(mask[..., None], x, np.nan)
    for actual, expected in zip(
        *(compute_gradients(compute_loss, z, *layer.get_weights()) for z in (padded, x)), strict=True
    ):
        assert_close(actual, expected)


def test_spectral_norm_tracks_a_changing_kernel(rng):
    inner = layers.Conv1D(3, 2, use_bias=False, algebra="complex")
    layer, x = layers.SpectralNormalization(inner, 10), rng.normal(size=(2, 5, 4)).astype("float32")
    layer(x, training=True)
    inner.set_weights([kernel := 9 * rng.normal(size=(2, 2, 3, 2))])
    for _ in range(3):
        layer(x, training=True)
    gain = np.linalg.norm(kernel.view(complex).reshape(4, 3), 2)
    assert_close(layer(x), oracle.conv(x, kernel / gain, None, "complex"), 1e-4)
    with pytest.raises(ValueError, match=r"scnn\.layers\.SpectralNormalization"):
        keras.layers.SpectralNormalization(inner)(x, training=True)


@tensorflow_only
def test_second_derivative_of_batch_norm(rng):
    """The mean is computed outside the custom gradient, and must still contribute to the second derivative."""
    x, cotangent, direction = (rng.normal(2, 1, (6, 4)) for _ in range(3))
    layer = layers.BatchNormalization(algebra="complex", dtype="float64")

    def compute_gradient(x):
        return backend.vjp(partial(layer, training=True), backend.convert_to_tensor(x))[1](
            backend.convert_to_tensor(cotangent)
        )[0]

    (actual,) = backend.vjp(compute_gradient, backend.convert_to_tensor(x))[1](backend.convert_to_tensor(direction))
    assert_close(
        actual, to_numpy(compute_gradient(x + 1e-5 * direction) - compute_gradient(x - 1e-5 * direction)) / 2e-5, 1e-6
    )


def test_layer_norm_accepts_an_unbatched_vector(rng):
    layer, (x,) = layers.LayerNormalization(algebra="complex"), generate_random_arrays(rng, (12,))
    assert_close(layer(x), to_numpy(layer(x[None]))[0])


@tensorflow_only
@pytest.mark.parametrize("is_built", [False, True])
def test_spectral_normalization_in_float64(is_built, rng):
    inner, x = layers.Dense(1, bias_initializer="ones", algebra="complex"), rng.normal(size=(2, 4))
    if is_built:
        inner.build(x.shape)
    outputs = to_numpy(layers.SpectralNormalization(inner, dtype="float64")(x))
    kernel, bias = inner.get_weights()
    assert outputs.dtype == "float64"
    assert_close(
        outputs, oracle.dense(x, kernel / np.linalg.norm(kernel), bias, "complex"), 1e-5 if is_built else 1e-12
    )
