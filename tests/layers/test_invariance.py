"""Invariance to a global phase and to a Lorentz boost, and the random phase augmentation."""

import re
from pathlib import Path

import keras
import numpy as np
import pytest
from scipy import stats

import scnn
from scnn import layers
from tests.backend import assert_close, to_numpy
from tests.checks import generate_complex_normal

COMPLEX = {"algebra": "complex"}


def randomize_weights(model, rng):
    """Freshly initialized offsets are zero, which would hide a layer that breaks the symmetry once trained."""
    for weight in model.trainable_weights:
        weight.assign(rng.uniform(-0.5, 1, weight.shape))


def run_recipe(heading):
    """Run the code under a heading of the guide, and return its variables."""
    page = (Path(__file__).parents[2] / "docs/symmetry.md").read_text("utf-8")
    code = re.search(rf"## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
    exec(code, namespace := {"keras": keras, "np": np, "scnn": scnn})
    return namespace


@pytest.mark.slow
def test_documented_augmentation_makes_a_model_nearly_invariant(rng):
    run = run_recipe("Measuring a model's sensitivity")["run"]
    assert max(rotation.metric for rotation in run.evaluate_phase_rotations()) <= 5


@pytest.mark.parametrize(("rapidity", "tolerance"), [(-1, 1e-5), (4.5, 2e-3)])
def test_documented_boost_invariant_model_is_invariant(rapidity, tolerance, rng):
    randomize_weights(model := run_recipe("Boost invariance")["boost_invariant_model"], rng)
    rapidities, masses = rng.normal(0, 0.3, (6, 5, 2, 1)), rng.uniform(0.5, 2, (6, 5, 2, 1))
    outputs, boosted_outputs = (
        to_numpy(model(np.float32(masses * np.concatenate([np.cosh(angles), np.sinh(angles)], -1)).reshape(6, 5, 4)))
        for angles in (rapidities, rapidities + rapidity)
    )
    assert outputs.std() > 0.02 * np.abs(outputs).max()
    assert_close(boosted_outputs, outputs, tolerance)


def test_quadratic_form_of_a_four_vector_is_minus_its_squared_mass():
    x = np.pad(np.float32([[9, 2, 3, 6]]), [(0, 0), (1, 11)])
    assert_close(layers.QuadraticForm(algebra="cl(1,3)")(x), [[-(81 - 49)]])


def test_documented_phase_invariant_model_is_invariant(rng):
    randomize_weights(model := run_recipe("Phase invariance")["invariant_model"], rng)
    z = generate_complex_normal(rng, 6, *model.input_shape[1:]) + np.complex64(0.5)
    rotated = z * np.exp(1j * rng.uniform(0, 2 * np.pi, (6, 1, 1))).astype("complex64")
    for training in (True, False):
        outputs = to_numpy(model(z, training=training))
        assert outputs.std(0).min() > 1e-3 * np.abs(outputs).max()
        assert_close(model(rotated, training=training), outputs, 1e-4)


@pytest.mark.parametrize(
    "create_layer",
    [
        lambda: layers.Dense(3, "modtanh", use_bias=False, **COMPLEX),
        lambda: layers.Conv1DTranspose(3, 2, activation="modrelu", use_bias=False, **COMPLEX),
        lambda: layers.SeparableConv1D(3, 2, use_bias=False, **COMPLEX),
        lambda: layers.RMSNormalization(**COMPLEX),
        lambda: layers.MaxPooling1D(**COMPLEX),
        lambda: layers.FFT(1),
    ],
)
def test_layer_commutes_with_a_global_phase(create_layer, rng):
    z, layer, rotation = generate_complex_normal(rng, 2, 6, 3), create_layer(), np.complex64(np.exp(0.7j))
    layer(z)
    randomize_weights(layer, rng)
    assert_close(scnn.unpack(to_numpy(layer(z * rotation))), scnn.unpack(to_numpy(layer(z))) * rotation, 1e-4)


def test_split_quadratic_form_does_not_cancel_near_the_light_cone():
    x = np.float32([[10001, 10000]])
    assert to_numpy(layers.QuadraticForm(algebra="split")(x)).tolist() == [[20001]]


def test_quadratic_form_of_a_custom_algebra():
    golden = scnn.Algebra("golden", [[[1, 0], [0, 1]], [[0, 1], [1, 1]]])  # (a + b u)(a + b - b u) = a^2 + ab - b^2
    assert_close(layers.QuadraticForm(algebra=golden)(np.float32([[2, 3, 5, 1]])), [[1, 29]])


def test_random_phase_rotates_each_example_by_one_uniform_angle(rng):
    z, layer = generate_complex_normal(rng, 500, 3, 2), layers.RandomPhase(seed=1)
    first, second = (scnn.unpack(to_numpy(layer(z, training=True))) / z for _ in range(2))
    assert_close(first, np.broadcast_to(np.exp(1j * np.angle(first[:, :1, :1])), z.shape), 1e-4)
    assert stats.kstest(np.angle(first[:, 0, 0]), "uniform", (-np.pi, 2 * np.pi)).pvalue > 1e-3
    assert not np.allclose(first, second)
    assert_close(scnn.unpack(to_numpy(layers.RandomPhase(seed=1)(z, training=True))) / z, first)
    assert np.array_equal(to_numpy(layer(z)), scnn.pack(z))
