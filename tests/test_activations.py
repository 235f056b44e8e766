"""Custom activations, and Keras's activations in the real algebra."""

import keras
import numpy as np
import pytest
from scipy.special import softmax

from scnn import layers
from scnn.activations import ModReLU, Partwise, Radial
from scnn.ops import formulas
from tests import oracle
from tests.backend import assert_close, compute_vjp, to_numpy, trace_vjp
from tests.checks import generate_random_arrays

# `threshold` has required arguments, so Keras's layers cannot use it by name either.
KERAS_ACTIVATION_NAMES = sorted(
    name
    for name in dir(keras.activations)
    if not name.startswith("_") and name not in ("get", "serialize", "deserialize", "threshold")
)


@keras.saving.register_keras_serializable("tests")
def compute_cube(x):
    return x * x * x


@pytest.fixture
def always_compile(monkeypatch):
    monkeypatch.setattr(formulas, "MIN_FUSED_SIZE", 0)


@pytest.mark.parametrize(
    ("algebra", "activation", "reference"),
    [
        ("complex", compute_cube, compute_cube),
        ("complex", Partwise(compute_cube), compute_cube),
        ("complex", Radial(compute_cube), lambda x: oracle.radial(compute_cube, x, "complex")),
        ("complex", Radial("softsign"), lambda x: oracle.radial(lambda r: r / (1 + r), x, "complex")),
        ("complex", ModReLU(-0.5), lambda x: oracle.apply_activation("modrelu", x, "complex", np.full(2, -0.5))),
        ("complex", keras.layers.PReLU(keras.initializers.Constant(0.5)), lambda x: np.maximum(x, x / 2)),
        ("real", "softmax", lambda x: softmax(x, axis=-1)),
        ("real", keras.activations.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    ],
)
def test_activation_is_applied_after_saving_and_loading(algebra, activation, reference, rng, tmp_path, always_compile):
    (x,) = generate_random_arrays(rng, (2, 4, 2))
    layer = layers.Conv1D(2, 1, activation=activation, mean_pool=2, algebra=algebra)
    keras.Sequential([keras.Input((4, 2)), layer]).save(tmp_path / "model.keras")
    expected = oracle.mean_pool(reference(oracle.conv(x, to_numpy(layer.kernel), None, algebra)), 2)
    outputs, _ = trace_vjp(keras.saving.load_model(tmp_path / "model.keras"))(np.ones_like(expected), x)
    assert_close(outputs, expected)


@pytest.mark.parametrize("name", KERAS_ACTIVATION_NAMES)
def test_real_algebra_has_keras_activation(name, rng):
    (x,) = generate_random_arrays(rng, (2, 3, 4))
    config = layers.Activation(name, algebra="real").get_config()
    assert config["activation"] == name
    assert_close(layers.Activation.from_config(config)(x), to_numpy(keras.layers.Activation(name)(x)))


def test_extended_softmax_normalizes_over_channels_only(rng, always_compile):
    (x,) = generate_random_arrays(rng, (2, 8, 6))
    z = x.view("complex64")
    cases = [
        (Partwise("softmax"), softmax(z.real, axis=-1) + 1j * softmax(z.imag, axis=-1)),
        (Radial("softmax"), softmax(abs(z), axis=-1) * z / abs(z)),
    ]
    for activation, expected in cases:
        outputs, _ = trace_vjp(layers.Activation(activation, algebra="complex"))(np.ones_like(x), x)
        assert_close(outputs, expected.astype("complex64").view("float32"))


@pytest.mark.parametrize(("name", "slope"), [("tanh", 1), ("sigmoid", 0.25)])
def test_radial_value_and_gradient_at_zero(name, slope):
    outputs, (gradient,) = compute_vjp(layers.Activation(Radial(name), algebra="complex"), [[1, 2]], [[0, 0]])
    assert not outputs.any()
    assert_close(gradient, [[slope, 2 * slope]], 2e-3)


def test_keras_activation_name_raises_in_complex_algebra():
    with pytest.raises(ValueError, match="Partwise or Radial"):
        layers.Dense(1, "gelu", algebra="complex")


@pytest.mark.parametrize("activation", ["gelo", "cardioid", 3])
def test_unsupported_activation_raises_in_real_algebra(activation):
    with pytest.raises(ValueError, match=f"Keras activation by name. Received: activation={activation!r}"):
        layers.Dense(1, activation, algebra="real")
