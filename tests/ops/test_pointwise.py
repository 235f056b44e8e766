"""Element-wise functions: activations, modulus and phase."""

from functools import partial

import keras
import numpy as np
import pytest

import scnn
from scnn import layers, ops
from tests import oracle
from tests.backend import assert_close, compute_gradients, to_numpy
from tests.checks import ALGEBRAS, check_values_and_gradients, generate_random_arrays

RELUS = {"fast": ops.relu, "literal": ops.literal.relu}


@pytest.mark.parametrize("implementation", RELUS)
@pytest.mark.parametrize("algebra", ALGEBRAS)
def test_relu(implementation, algebra, rng):
    check_values_and_gradients(
        partial(RELUS[implementation], algebra=algebra),
        partial(oracle.relu, algebra=algebra),
        generate_random_arrays(rng, (3, 5, 12)),
        rng,
    )


@pytest.mark.parametrize("implementation", RELUS)
def test_relu_is_the_identity_where_the_real_part_is_zero(implementation):
    x = np.array([[0.0, 2.0, -0.0, 3.0, -1e-30, 4.0]], "float32")
    relu = partial(RELUS[implementation], algebra="split")
    assert to_numpy(relu(x)).tolist() == [[0, 2, 0, 3, 0, 0]]
    assert compute_gradients(lambda x: keras.ops.sum(relu(x)), x)[0].tolist() == [[1, 1, 1, 1, 0, 0]]


@pytest.mark.parametrize("algebra", ALGEBRAS)
def test_modulus(algebra, rng):
    check_values_and_gradients(
        partial(ops.modulus, algebra=algebra),
        partial(oracle.modulus, algebra=algebra),
        generate_random_arrays(rng, (3, 8)),
        rng,
    )


@pytest.mark.parametrize("scale", [0, 1e-37, 1e-25, 1e-14, 1, 1e14, 1e25, 6e37])
def test_modulus_over_the_whole_range(scale):
    x = np.array([[3 * scale, -4 * scale]], "float32")
    np.testing.assert_allclose(to_numpy(ops.modulus(x, algebra="split")), [[5 * scale]], rtol=1e-6)
    (gradient,) = compute_gradients(lambda x: keras.ops.sum(ops.modulus(x, algebra="split")), x)
    np.testing.assert_allclose(gradient, [[0.6, -0.8] if scale else [0, 0]], rtol=1e-5)


@pytest.mark.parametrize("name", ["phase", "modrelu", "cardioid"])
def test_gradients_are_finite_at_and_near_zero(name):
    x = np.outer([0, 1e-44, 1e-38, 1e-25, 1e-19, 2e-12, 1e-6], [1, 0, 1, -1, 0, 1])
    arguments = {"bias": keras.ops.array([0.5, 0.0, -0.5]), "algebra": "complex"} if name == "modrelu" else {}
    assert np.isfinite(compute_gradients(lambda x: keras.ops.sum(getattr(scnn.ops, name)(x, **arguments)), x)[0]).all()


@pytest.mark.parametrize("scale", [1e-30, 1e-15, 1, 1e15, 1e37])
def test_modrelu_shifts_a_modulus_of_any_scale_by_its_bias(scale):
    x, bias = np.float32([[3, -4] * 3]) * np.float32(scale), np.float32([2, 0, -2])
    expected = np.outer(np.maximum(5 * scale + bias.astype(float), 0), [0.6, -0.8]).reshape(1, 6)
    np.testing.assert_allclose(to_numpy(ops.modrelu(x, bias, algebra="complex")), expected, rtol=1e-6)


def test_an_infinity_does_not_affect_other_elements():
    x = np.float32([[np.inf, *[1] * 15]])
    assert np.array_equal(to_numpy(layers.Activation("relu", algebra="complex")(x, training=True)), x)
    x = scnn.pack(np.complex64([1, np.inf, 2, 5, 1, 7, 5, 9])[None, :, None])
    assert to_numpy(layers.MaxPooling1D(algebra="complex")(x))[0, :, 0].tolist() == [np.inf, 5, 7, 9]


def test_max_pooling_ranks_nan_above_inf_and_selects_the_first_of_a_tie():
    windows = np.float32([[np.nan, np.inf], [np.inf, np.nan], [-np.inf, np.inf], [1, np.nan], [-2, 2], [0, 1e-30]])
    y = layers.MaxPooling1D(algebra="complex")(np.stack([windows, np.zeros_like(windows)], -1))
    np.testing.assert_array_equal(to_numpy(y)[:, 0, 0], np.float32([np.nan, np.nan, -np.inf, np.nan, -2, 1e-30]))


def test_a_nan_affects_only_the_causal_windows_that_contain_it():
    x = np.ones((1, 64, 2), "float32")
    x[0, 47, 0] = np.nan
    y = to_numpy(layers.Conv1D(1, 3, padding="causal", activation="modrelu", algebra="complex")(x))
    assert np.flatnonzero(np.isnan(y).any(-1)).tolist() == [47, 48, 49]


def test_cardioid_is_accurate_for_tiny_values():
    assert_close(ops.cardioid(np.float32([1e-13, 0, -1e-13, 0])), [1e-13, 0, 0, 0])
