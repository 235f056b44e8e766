"""The modern recipe: its whitening, loss and augmentation against NumPy, and the model that it saves."""

from dataclasses import replace

import keras
import numpy as np
import pytest

import scnn
from scnn.data import Split
from scnn.training import preconditioning
from scnn.training.data_adapters import TrainingBatches, create_evaluation_batches
from scnn.training.model_factory import ModelFactory
from scnn.training.optimization import WarmupCosineSchedule
from scnn.training.recipes import MODERN
from tests.backend import assert_close, to_numpy


def create_dataset(x):
    """Return a data set whose three splits are all of `x`, with a unit of 1."""
    split = Split(x, np.arange(len(x)) % 3, np.arange(len(x)), None, None)
    template = np.random.default_rng(0).random((30, 32, 32, 1)).astype(np.result_type(x, float))
    dataset = scnn.Dataset.from_arrays(template, np.arange(30) % 3).with_input_unit(1.0)
    spec = replace(dataset.spec, input_shape=x.shape[1:])
    return replace(dataset, spec=spec, train=split, val=split, test=split)


def create_factory(x, algebra="split", **overrides):
    return ModelFactory(MODERN.create_config(algebra, "baseline", "arrays", **overrides), create_dataset(x))


@pytest.mark.parametrize("input_type", ["real", "complex"])
def test_whitened_patches_are_uncorrelated_and_keep_their_total_variance(input_type, rng):
    noise = rng.normal(size=(40, 33, 32, 4))
    x = (noise[:, 1:] + 0.5 * noise[:, :-1]) * [1, 1, 1.5, 1.5]
    x[..., 2:] += 0.5 * x[..., :2]
    model = create_factory(x.view(complex) if input_type == "complex" else x).build_training_model()
    matrix = model.get_layer("c1").whitening_matrix
    components = np.concatenate([x[..., ::2], x[..., 1::2]]) if input_type == "complex" else x
    patches = np.concatenate([components[:, i : i + 5, j : j + 5] for i in range(28) for j in range(28)]) / x.std()
    patches = patches.reshape(len(patches), -1)
    assert abs(np.cov(patches.T) - np.eye(len(matrix))).max() > 0.4
    np.testing.assert_allclose(np.cov((patches @ matrix).T), np.eye(len(matrix)), atol=0.05)


@pytest.mark.parametrize("algebra", ["real", "split"])
def test_the_loss_is_smoothed_and_penalizes_the_saved_weights(algebra, rng):
    factory = create_factory(rng.random((12, 20, 20, 2)).cumsum(1), algebra, l2=0.01)
    model = factory.build_training_model()
    x, y = create_evaluation_batches(factory.dataset, factory.dataset.train, 12)[0]
    model.train_on_batch(x, y)
    saved_model = factory.build_saved_model(model)
    logits = saved_model.predict_on_batch(x).astype(float)
    assert_close(model.predict_on_batch(x), logits, 1e-5)
    log_losses, smoothing = np.log(np.exp(logits).sum(1, keepdims=True)) - logits, factory.config.label_smoothing
    expected = (1 - smoothing) * log_losses[np.arange(12), y].mean() + smoothing * log_losses.mean()
    expected += 0.01 / 2 * sum(np.square(weight).sum() for weight in saved_model.get_weights())
    assert model.test_on_batch(x, y, return_dict=True) == pytest.approx(
        {"loss": expected, "accuracy": np.mean(logits.argmax(1) == y)}, rel=1e-4
    )


@pytest.mark.parametrize("x", [np.zeros((6, 8, 8, 1)), np.ones((6, 40, 40, 1)), np.ones((6, 70, 1, 2))])
def test_constant_images_leave_the_weights_finite(x):
    assert np.isfinite(preconditioning.get_effective_weights(create_factory(x).build_training_model())[0]).all()


def test_inputs_with_many_channels_are_not_whitened(rng):
    factory = create_factory(rng.random((6, 8, 8, preconditioning.MAX_CHANNELS + 1)))
    assert type(factory.build_training_model().get_layer("c1")) is scnn.layers.Conv2D


@pytest.mark.parametrize(("arch", "optimizer"), [("deep", "adam"), ("baseline", "sgd")])
@pytest.mark.slow
def test_untuned_settings_also_learn(arch, optimizer):
    run = scnn.train_model("mnist-sample", algebra="split", arch=arch, recipe="modern", optimizer=optimizer, epochs=5)
    assert run.record["history"][-1]["val_accuracy"] > 0.7


def test_the_saved_model_is_the_plain_lenet_and_has_the_recorded_error(digit_arrays, digits_path, tmp_path):
    options = {"algebra": "split", "arch": "baseline", "recipe": "modern", "epochs": 4, "batch_size": 30}
    record = scnn.train_model(digits_path, output_directory=tmp_path, **options).record
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert type(model.get_layer("c1")) is scnn.layers.Conv2D
    expected_count = scnn.lenet("split", input_shape=(32, 32, 1)).count_params()
    assert model.count_params() == record["parameters"]["real"] == expected_count
    _, accuracy = model.evaluate(digit_arrays["x_test"], digit_arrays["y_test"], verbose=0)
    assert 100 * (1 - accuracy) == pytest.approx(record["test_error"], abs=1e-3) and accuracy > 0.7
    for _ in range(2):  # The first fit takes as many steps as the run's schedule had, and the second goes beyond them.
        previous_kernel = model.get_weights()[0]
        model.fit(digit_arrays["x_train"], digit_arrays["y_train"], batch_size=30, epochs=4, verbose=0)
        assert not np.array_equal(previous_kernel, model.get_weights()[0])


@pytest.mark.parametrize("name", ["mnist", "cifar10"])
def test_images_are_shifted_and_only_cifar10_is_flipped(name):
    x = np.zeros((200, 32, 32, 1), "uint8")
    x[:, 10, 5] = 255
    config = MODERN.create_config("split", "wide", name)
    examples, rows, columns, _ = np.nonzero(TrainingBatches(config, create_dataset(x))[0][0])
    shifts = set(range(-config.shift, config.shift + 1))
    assert len(examples) == 200 and set(rows - 10) == shifts and x[:, 10, 5].all()
    assert set(columns) == {center + shift for center in ([5, 26] if name == "cifar10" else [5]) for shift in shifts}


@pytest.mark.parametrize(
    ("shape", "arch", "expected_shift"),
    [
        ((16,), "resnet", 0),
        ((16, 1), "resnet", 0),
        ((64, 1, 2), "baseline", 0),
        ((8, 8), "baseline", 0),
        ((28, 28), "mlp", 0),
        ((28, 28), "resnet", 2),
    ],
)
def test_only_images_are_shifted(shape, arch, expected_shift, rng):
    dataset = scnn.Dataset.from_arrays(rng.normal(size=(50, *shape)), np.arange(50) % 2)
    dataset = dataset.for_spatial_ranks(scnn.models.FAMILIES[arch].ranks)
    assert MODERN.create_config("real", arch, dataset=dataset).shift == expected_shift


def test_an_mlp_learns_a_table_whose_columns_have_different_units(rng):
    x = rng.normal(size=(1000, 16))
    labels = x[:, 7] > 0
    run = scnn.train_model(scnn.Dataset.from_arrays(x * np.logspace(-4, 4, 16) + 5, labels), algebra="real", epochs=8)
    assert run.record["config"]["arch"] == "mlp" and run.record["test_error"] <= 6


def test_a_new_resnet_computes_alike_in_training_and_inference():
    dataset = scnn.load_dataset("mnist-sample")
    config = MODERN.create_config("real", "resnet", dataset.name, width=0.125, batch_size=256, shift=0)
    model, (x, _) = ModelFactory(config, dataset).build_training_model(), TrainingBatches(config, dataset)[0]
    assert_close(model(x), to_numpy(model(x, training=True)), 0.4)


@pytest.mark.parametrize("arch", ["resnet", "wide"])
@pytest.mark.parametrize(("train_size", "batch_size"), [(10, None), (100, None), (100, 64), (3000, None)])
def test_small_data_sets_get_enough_steps_of_full_batches(arch, train_size, batch_size):
    dataset = scnn.load_dataset("mnist-sample").select_train_subset(train_size, 0)
    config = MODERN.create_config("split", arch, dataset.name, dataset=dataset, batch_size=batch_size)
    batches = TrainingBatches(config, dataset)
    assert 1900 <= config.epochs * batches.steps_per_epoch <= 2000
    assert {len(batches[step][1]) for step in range(batches.steps_per_epoch)} == {config.batch_size}


@pytest.mark.parametrize("step_count", [5, 47])
def test_the_schedule_equals_that_of_keras(step_count):
    warmup_steps, schedule = step_count // 10, WarmupCosineSchedule(0.5, step_count)
    expected = keras.optimizers.schedules.CosineDecay(
        0.02, step_count - warmup_steps, warmup_target=0.5, warmup_steps=warmup_steps
    )
    steps = range(step_count + 2)
    assert_close([float(schedule(step)) for step in steps], [float(expected(step)) for step in steps], 1e-6)
