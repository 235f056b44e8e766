"""Initializers of weights with a component axis."""

import keras
import numpy as np
import pytest

from scnn import initializers, layers
from scnn.algebra import COMPLEX
from tests import oracle
from tests.backend import assert_close, to_numpy
from tests.checks import ALGEBRAS, generate_random_arrays


@pytest.mark.parametrize("algebra", oracle.BUILT_IN_ALGEBRAS)
@pytest.mark.parametrize(("initializer", "gain"), [("glorot", 1), ("he", 2)])
def test_initializer_sets_variance_gain_in_every_algebra(initializer, gain, algebra, rng):
    layer = layers.Conv1D(64, 3, algebra=algebra, kernel_initializer=initializer)
    y = to_numpy(layer(rng.normal(size=(20, 20, 64 * oracle.PARTS[algebra])).astype("float32")))
    assert y.var() == pytest.approx(gain, rel=0.06)
    components = to_numpy(layer.kernel).reshape(-1, oracle.PARTS[algebra]).T
    assert np.abs(np.corrcoef(components) - np.eye(len(components))).max() < 0.04


def test_keras_initializer_uses_fans_of_one_component():
    layer = layers.Conv2D(30, 3, algebra="split", kernel_initializer=keras.initializers.HeNormal(seed=3))
    layer.build((1, 5, 5, 40))
    kernel = to_numpy(layer.kernel)
    assert kernel.var() == pytest.approx(2 / (9 * 20), rel=0.05) and not np.allclose(kernel[..., 0], kernel[..., 1])


def build_dense_layer(input_channels, units, algebra="complex", **kwargs):
    layer = layers.Dense(units, algebra=algebra, **kwargs)
    layer.build((1, input_channels * oracle.PARTS[algebra]))
    return layer


def test_complex_constant_is_applied_and_serialized():
    layer = build_dense_layer(2, 3, kernel_initializer=keras.initializers.Constant(1 + 2j), bias_initializer="ones")
    restored = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    for dense in (layer, restored):
        assert (to_numpy(dense.kernel) == [1, 2]).all() and (to_numpy(dense.bias) == [1, 0]).all()
    with pytest.raises(ValueError, match="real initializer"):
        build_dense_layer(2, 3, "real", kernel_initializer=keras.initializers.Constant(1j))


@pytest.mark.parametrize("algebra", ALGEBRAS)
def test_identity_kernel_preserves_inputs(algebra, rng):
    (x,) = generate_random_arrays(rng, (2, 3 * oracle.PARTS[algebra]))
    assert_close(build_dense_layer(3, 3, algebra, kernel_initializer="identity")(x), x)


@pytest.mark.parametrize("algebra", ALGEBRAS)
@pytest.mark.parametrize("units", [3, 6, 9])
def test_orthogonal_kernel_preserves_norms(algebra, units, rng):
    kernel = to_numpy(build_dense_layer(6, units, algebra, kernel_initializer="orthogonal").kernel)
    matrix = oracle.dense(np.eye(6 * oracle.PARTS[algebra]), kernel, None, algebra)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 1, rtol=1e-5)


@pytest.mark.parametrize(
    "initializer",
    [
        keras.initializers.GlorotUniform(seed=1),
        keras.initializers.HeNormal(seed=2),
        keras.initializers.VarianceScaling(3.0, "fan_out", "untruncated_normal", seed=3),
        keras.initializers.VarianceScaling(seed=4, input_axes=[0], output_axes=[1, 2]),
        keras.initializers.TruncatedNormal(stddev=0.1, seed=5),
        keras.initializers.RandomUniform(seed=6),
    ],
)
def test_the_real_part_has_the_values_of_the_keras_initializer(initializer):
    values = initializers.AlgebraInitializer(initializer, COMPLEX)((3, 5, 7, 2))
    np.testing.assert_array_equal(to_numpy(values)[..., 0], to_numpy(initializer((3, 5, 7))))
