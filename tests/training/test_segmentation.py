"""The scores, the batches and the tiled inference of segmentation."""

from dataclasses import replace

import keras
import numpy as np
import pytest

import scnn
from scnn import Dataset
from scnn.data import Split
from scnn.data.segmentation.windows import SceneArray
from scnn.training.recipes import MODERN
from scnn.training.segmentation import scores, tiling
from scnn.training.segmentation.batches import TrainingCrops, ValidationCrops
from scnn.training.segmentation.task import Segmentation
from tests.data.scenes import LABELS, generate_scene


def test_scores_equal_a_computation_by_hand():
    expected = np.repeat([0, 0, 1, 1, 1, -1], [20, 5, 10, 60, 5, 50])
    predicted = np.repeat([0, 1, 0, 1, 2, 2], [20, 5, 10, 60, 5, 50])
    confusion_matrix = scores.compute_confusion_matrix(expected, predicted, 3)
    assert confusion_matrix.tolist() == [[20, 5, 0], [10, 60, 5], [0, 0, 0]]
    # The chance agreement is 0.25 * 0.30 + 0.75 * 0.65 = 0.5625. Class 2 has no true position.
    assert scores.compute_scores(confusion_matrix) == pytest.approx(
        {"test_error": 20, "test_overall_accuracy": 80, "test_mean_class_accuracy": 80, "test_kappa": 19 / 35}
    )
    skewed_scores = scores.compute_scores(np.array([[90, 0], [10, 0]]))
    assert list(skewed_scores.values()) == pytest.approx([10, 90, 50, 0])
    assert scores.compute_scores(np.array([[5, 0], [0, 0]]))["test_kappa"] == 0


@pytest.fixture(scope="module")
def sparse_dataset():
    """A scene with 40 labeled positions, whose first input channel is the label that each position would have."""
    x, y = generate_scene((150, 203))
    x[..., 0] = y
    is_labeled = np.zeros(y.shape, bool)
    is_labeled.flat[[0, -1, *np.random.default_rng(0).integers(y.size, size=38)]] = True
    return Dataset.from_arrays(x, y * is_labeled, validation_data=(x, y * ~is_labeled), ignore_label=0)


def create_config(dataset, **settings):
    return MODERN.create_config("complex", "unet", dataset.name, dataset=dataset, **settings)


@pytest.mark.parametrize("batch_size", [None, 4, 64, 100_000])
def test_the_default_epochs_give_enough_steps_at_any_batch_size(batch_size, sparse_dataset):
    config = create_config(sparse_dataset, batch_size=batch_size)
    assert 2900 <= config.epochs * TrainingCrops(config, sparse_dataset).steps_per_epoch <= 6000


def assert_labels_match_inputs(dataset, x, y):
    stored_labels = np.hypot(x[..., 0], x[..., 1]) * dataset.spec.scaling.unit
    np.testing.assert_allclose(stored_labels[y >= 0], LABELS[y[y >= 0]], rtol=1e-5)


def test_every_crop_has_a_label_and_stays_aligned_under_augmentation(sparse_dataset):
    batches = TrainingCrops(create_config(sparse_dataset, flip=True, augment="phase"), sparse_dataset)
    for x, y, weights in map(batches.__getitem__, range(batches.steps_per_epoch)):
        assert (y >= 0).any(axis=(1, 2)).all() and x[..., 1].any()
        assert_labels_match_inputs(sparse_dataset, x, y)
        np.testing.assert_allclose(weights, (y >= 0) * y.size / np.count_nonzero(y >= 0), rtol=1e-6)


def test_crops_depend_only_on_the_seed_and_the_epoch(sparse_dataset):
    config = create_config(sparse_dataset)
    batches, resumed = TrainingCrops(config, sparse_dataset), TrainingCrops(config, sparse_dataset, initial_epoch=2)
    np.testing.assert_array_equal(resumed[3][0], batches[2 * batches.steps_per_epoch + 3][0])
    assert not np.array_equal(resumed[3][0], batches[3][0])
    assert not np.array_equal(TrainingCrops(replace(config, seed=1), sparse_dataset)[3][0], batches[3][0])


def test_balanced_weights_count_only_labeled_training_positions(sparse_dataset):
    _, y, weights = TrainingCrops(create_config(sparse_dataset, class_weight="balanced"), sparse_dataset)[0]
    counts = np.array([np.count_nonzero(sparse_dataset.train.y == index) for index in range(3)])
    np.testing.assert_allclose(weights[y >= 0] * np.mean(y >= 0), (counts.sum() / 3 / counts)[y[y >= 0]], rtol=1e-6)


def test_validation_crops_count_each_position_once_in_batches_of_one_shape(sparse_dataset):
    batches = ValidationCrops(sparse_dataset, batch_size=11)
    x, y, weights = map(np.stack, zip(*map(batches.__getitem__, range(len(batches))), strict=True))
    assert np.count_nonzero(y >= 0) == sparse_dataset.split_sizes["val"]
    assert weights.mean(dtype=float) == pytest.approx(1)
    assert_labels_match_inputs(sparse_dataset, x, y)


def test_the_loss_and_the_accuracy_exclude_unlabeled_positions():
    model = keras.Sequential([keras.Input((3, 2)), keras.layers.Identity()])
    model.compile("sgd", **Segmentation(2).get_compile_arguments(label_smoothing=0.0, for_saving=False))
    logits = np.log([[[0.8, 0.2], [0.6, 0.4], [0.9, 0.1]]], dtype="float32")
    logs = model.test_on_batch(logits, np.array([[0, 1, -1]]), np.array([[1.5, 1.5, 0]]), return_dict=True)
    assert logs == pytest.approx({"loss": -np.log(0.8 * 0.4) / 2, "accuracy": 0.5}, rel=1e-5)


def predict_in_windows(model, scene):
    """Return the assembled logits and the number of windows, after checking that they cover each position once."""
    logits, counts = np.zeros((*scene.shape[:-1], model.outputs[0].shape[-1])), np.zeros(scene.shape[:-1], int)
    results = list(tiling.iterate_logits(model, Split(SceneArray(scene), None, np.arange(1)), 1.0))
    for window, window_logits in results:
        logits[window.slices] = window_logits
        counts[window.slices] += 1
    assert (counts == 1).all()
    return logits, len(results)


@pytest.mark.parametrize(
    ("build_model", "shape"),
    [
        (scnn.models.unet, (211, 301)),
        (scnn.models.unet, (5, 326)),
        (scnn.models.unet, (2003,)),
        (scnn.models.tcn, (1001,)),
    ],
)
def test_windows_equal_a_pass_over_the_whole_scene(build_model, shape, rng, monkeypatch):
    monkeypatch.setattr(tiling, "POSITIONS_PER_BATCH", 1)
    model = build_model("real", (*[None] * len(shape), 2), 3, width=2)
    model.set_weights([np.abs(weight) for weight in model.get_weights()])  # Distant inputs then have a large effect.
    scene = rng.uniform(size=(*shape, 2)).astype("float32")
    logits, window_count = predict_in_windows(model, scene)
    assert window_count > 2
    np.testing.assert_allclose(logits, keras.ops.convert_to_numpy(model(scene[None]))[0], rtol=2e-5)


def test_a_model_that_needs_even_sizes_gets_a_padded_scene(rng, monkeypatch):
    monkeypatch.setattr(tiling, "POSITIONS_PER_BATCH", 400)
    inputs = keras.Input((None, None, 2))
    coarse = keras.layers.Conv2D(2, 3, padding="same")(keras.layers.MaxPooling2D()(inputs))
    merged = keras.layers.Concatenate()([inputs, keras.layers.UpSampling2D()(coarse)])
    model = keras.Model(inputs, keras.layers.Conv2D(3, 3, padding="same")(merged))
    scene = rng.normal(size=(45, 51, 2)).astype("float32")
    logits, window_count = predict_in_windows(model, scene)
    expected = keras.ops.convert_to_numpy(model(np.pad(scene, [(0, 1), (0, 1), (0, 0)], "symmetric")[None]))
    assert window_count > 2
    np.testing.assert_allclose(logits, expected[0, :45, :51], atol=1e-5)


def test_a_model_of_fixed_size_gets_overlapping_windows(rng):
    model = keras.Sequential([keras.Input((16, 16, 2)), keras.layers.Conv2D(3, 5, padding="same")])
    free_model = keras.Sequential([keras.Input((None, None, 2)), *model.layers])
    scene = rng.normal(size=(45, 37, 2)).astype("float32")
    expected = keras.ops.convert_to_numpy(free_model(scene[None]))[0]
    np.testing.assert_allclose(predict_in_windows(model, scene)[0], expected, atol=1e-5)
    assert predict_in_windows(model, scene[:3, :20])[0].shape == (3, 20, 3)
