"""The built-in families: parameter budgets, shapes, causality, training, saving and cloning."""

from pathlib import Path

import keras
import numpy as np
import pytest

import scnn
from scnn import models
from tests.backend import assert_close, tensorflow_only, to_numpy
from tests.checks import generate_complex_normal, generate_random_arrays


def count_parameters(model):
    return sum(np.prod(weight.shape) for weight in model.trainable_weights)


@tensorflow_only
@pytest.mark.parametrize(
    ("builder", "algebra", "shape", "budget"),
    [
        (models.resnet, "complex", (64, 2), 9500),
        (models.unet, "split", (9, 9, 2), 30000),
        (models.tcn, "real", (None, 2), 500),
        (models.tcn, "complex", (None, 2), 1164),
        (models.gru, "quaternion", (None, 2), 777),
        (models.mlp, "complex", (16,), 1000),
    ],
)
def test_parameter_budget_is_met(builder, algebra, shape, budget):
    assert count_parameters(builder(algebra, shape, 3, parameters=budget)) == pytest.approx(budget, rel=0.05)


@tensorflow_only
def test_lenet_accepts_width_or_parameters():
    assert scnn.lenet("real", width=12).get_layer("c3").filters == 32
    assert count_parameters(scnn.lenet("complex", parameters=20000)) == pytest.approx(20000, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": 5}, "nearest has"),
        ({"parameters": 900, "width": 4}, "not both"),
        ({"input_shape": (8, 8, 2)}, r"\(length, channels\)"),
        ({"activation": "cardioid"}, "split algebra"),
    ],
)
def test_invalid_arguments_raise_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        models.gru(**{"algebra": "split", "input_shape": (8, 2), "outputs": 1} | arguments)
    with keras.StatelessScope():  # It initializes pending weights, so it fails if the search left any.
        pass


@pytest.mark.parametrize("space", [(1,), (13,), (5, 10)])
def test_unet_preserves_any_spatial_shape(space, rng):
    model = models.unet("complex", (*[None] * len(space), 2), 3, real_input=False, width=1)
    assert model.predict_on_batch(generate_complex_normal(rng, 2, *space, 1)).shape == (2, *space, 6)


@pytest.mark.parametrize(("builder", "receptive_field"), [(models.tcn, 65), (models.gru, None)])
def test_sequence_models_are_causal(builder, receptive_field, rng):
    model, (x,) = builder("complex", (None, 2), 1, real_input=False, width=4), generate_random_arrays(rng, (1, 90, 2))
    changed = x.copy()
    changed[0, 10] += 1e4
    affected_steps = np.flatnonzero((to_numpy(model(x)) != to_numpy(model(changed))).any(-1))
    assert affected_steps[0] == 10 and receptive_field in (None, affected_steps[-1] - 9)


@tensorflow_only
@pytest.mark.parametrize("name", ["resnet", "unet", "tcn", "gru", "mlp"])
@pytest.mark.slow
def test_family_trains_and_loads(name, rng, tmp_path):
    z, model = (
        generate_complex_normal(rng, 4, 9, 1),
        getattr(models, name)("complex", (9, 2), 1, real_input=False, width=3),
    )
    target, loss = (
        (abs(z).mean(1), "mse")
        if name in ("resnet", "mlp")
        else (1j * z, scnn.losses.MeanSquaredError(algebra="complex"))
    )
    model.compile(keras.optimizers.Adam(0.01), loss)
    losses = [model.train_on_batch(z, target) for _ in range(60)]
    assert losses[-1] < losses[0] / 4
    model.save(tmp_path / "model.keras")
    assert_close(keras.saving.load_model(tmp_path / "model.keras", compile=False)(z), to_numpy(model(z)))


def test_clone_of_a_complex_model_accepts_complex_and_packed_inputs(rng):
    model, z = models.tcn("complex", (9, 2), 1, real_input=False, width=2), generate_complex_normal(rng, 2, 12, 1)
    clone = keras.models.clone_model(model)
    clone.set_weights(model.get_weights())
    expected = to_numpy(model(scnn.pack(z)))
    for inputs in (z, z[..., 0], scnn.pack(z)):
        assert_close(clone(inputs), expected)
    assert [layer.name for layer in clone.layers] == ["first", "blocks", "output"]


def test_complex_model_saved_by_version_0_3_2_loads():
    model = keras.saving.load_model(Path(__file__).parents[1] / "fixtures/format-2/complex-gru.keras")
    expected = [[[0.62323123, 0.17091832], [0.14396700, -0.11005986]]]  # The output of version 0.3.2.
    assert_close(model(np.array([[[1 + 2j], [-1j]]], "complex64")), np.array(expected))


def test_standardization_applies_per_feature(rng):
    mean, deviation, x = [[1.0], [-2.0]], [[3.0], [0.5]], rng.normal(size=(4, 2, 1)).astype("float32")
    blueprint = models.Blueprint(scnn.algebra.REAL, (2, 1), 3)
    model = models.FAMILIES["mlp"].build(blueprint, [], standardize=(mean, deviation))
    assert_close(model.get_layer("standardize")(x), (x - mean) / deviation)
