"""Label maps through every command and the Python API."""

import json

import keras
import numpy as np
import pytest
from PIL import Image

import scnn
from scnn import cli
from scnn.errors import ConfigError, DataError
from tests.backend import tensorflow_only
from tests.data.scenes import LABELS, generate_scene, generate_tiles, split_pixels

X, Y = generate_scene((45, 50))
Y_TRAIN, Y_TEST = split_pixels(Y, fraction=0.2)


def compute_expected_scores(expected, predicted):
    """Return the scores from their definitions, without a confusion matrix."""
    accuracy = np.mean(expected == predicted)
    chance_accuracy = np.mean(expected[:, None] == predicted)
    return {
        "test_error": 100 - 100 * accuracy,
        "test_overall_accuracy": 100 * accuracy,
        "test_mean_class_accuracy": 100 * np.mean([np.mean(predicted[expected == label] == label) for label in LABELS]),
        "test_kappa": (accuracy - chance_accuracy) / (1 - chance_accuracy),
    }


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A scene with a training and a test map, and a run on it."""
    directory = tmp_path_factory.mktemp("scene")
    np.savez(directory / "scene.npz", x=X, y_train=Y_TRAIN, y_test=Y_TEST)
    assert cli.main(list_train_arguments(directory)) == 0
    return directory


def list_train_arguments(directory):
    return [
        *("train", "--algebra", "complex", "--dataset", str(directory / "scene.npz"), "--ignore-label", "0"),
        *("--epochs", "5", "--parameters", "4000", "--input-transform", "log", "--class-weight", "balanced"),
        *("--early-stopping", "--out", str(directory / "run")),
    ]


@pytest.fixture(scope="module")
def run(directory):
    return scnn.load_run(directory / "run")


def test_train_and_evaluate_report_the_scores_of_the_predicted_map(directory, run, run_cli):
    labels = run.predict(X)
    assert (labels.shape, labels.dtype) == (Y.shape, Y.dtype)
    expected = compute_expected_scores(Y[Y_TEST > 0], labels[Y_TEST > 0])
    assert expected["test_overall_accuracy"] > 80
    assert run.evaluate() == pytest.approx(expected, abs=1e-4)
    assert {name: run.record[name] for name in expected} == pytest.approx(expected, abs=1e-4)
    line = "Overall accuracy {:.2f}%, mean per-class accuracy {:.2f}%, kappa {:.4f}".format(*[*expected.values()][1:])
    assert run_cli(*list_train_arguments(directory))[1].splitlines()[-1] == line
    status, output = run_cli("evaluate", directory / "run")
    assert status == 0 and line in output and f"({np.count_nonzero(Y_TEST):,} pixels" in output
    assert (directory / "run/evaluation.png").is_file()


def test_the_plot_shows_the_prediction_beside_all_labels(run):
    from scnn.inference.map_plots import plot_label_maps

    figure = plot_label_maps(run.create_report(), "title")
    truth, prediction, outcomes = (np.asarray(axes.images[0].get_array()) for axes in figure.axes)
    np.testing.assert_array_equal(LABELS[truth], Y)
    np.testing.assert_array_equal(LABELS[prediction], run.predict(X))
    np.testing.assert_array_equal(outcomes, np.where(Y_TEST > 0, truth != prediction, -1))


def test_evaluate_excludes_the_positions_that_trained_the_model(directory, run):
    with pytest.warns(UserWarning, match=f"{np.count_nonzero(Y_TRAIN)} trained or validated the model. Only the other"):
        assert run.evaluate(X.astype(complex), Y) == run.evaluate(directory / "scene.npz")
    with pytest.warns(UserWarning, match="not a test metric"):
        run.evaluate(X, Y_TRAIN)
    assert run.create_report(*generate_scene((45, 50), seed=1)).confusion_matrix.sum() == Y.size


def test_predict_writes_a_label_map(directory, run, run_cli, tmp_path):
    for name, read_file in {"labels.npy": np.load, "labels.png": lambda path: np.array(Image.open(path))}.items():
        assert run_cli("predict", directory / "run", directory / "scene.npz", "--out", tmp_path / name)[0] == 0
        np.testing.assert_array_equal(read_file(tmp_path / name), run.predict(X))
    status, output = run_cli("predict", directory / "run", directory / "scene.npz")
    assert status and "Pass --out" in output


def test_predict_takes_any_size_and_returns_probabilities_on_request(run):
    assert run.predict(X[:1, :3]).shape == (1, 3)
    np.testing.assert_array_equal(run.predict(X[None]), run.predict(X)[None])
    probabilities = run.predict(X, probabilities=True)
    np.testing.assert_allclose(probabilities.sum(axis=-1), 1, rtol=1e-5)
    np.testing.assert_array_equal(LABELS[probabilities.argmax(axis=-1)], run.predict(X))
    for x, message in [(X.real, "complex data"), (X[0], r"Received: shape \(50, 2\)"), (1e4 * X, "another scale")]:
        with pytest.raises(DataError, match=message):
            run.predict(x)


def test_a_family_without_outputs_per_position_is_rejected():
    with pytest.raises(ConfigError, match="Expected `arch` to be one of unet"):
        scnn.train_model(scnn.Dataset.from_arrays(X, Y), algebra="real", arch="resnet")


@pytest.mark.slow
@tensorflow_only
@pytest.mark.parametrize("format", ["savedmodel", "onnx", "litert"])
def test_export(directory, run, run_cli, format, tmp_path):
    from scnn.inference.export import FORMATS

    path = tmp_path / FORMATS[format].default_name
    options = ["--length", 45] if format == "litert" else []
    status, output = run_cli("export", directory / "run", "--format", format, "--out", path, *options)
    assert status == 0 and "at each position" in output
    scene = np.ascontiguousarray(X[:, :45])
    logits = np.asarray(FORMATS[format].load(path)(scene.view("float32")[None]))
    np.testing.assert_array_equal(LABELS[logits[0].argmax(axis=-1)], run.predict(scene))


class Interrupter(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_an_interrupted_run_resumes_exactly_and_can_be_continued(tmp_path):
    dataset = scnn.Dataset.from_arrays(*generate_tiles(20))
    options = {"algebra": "real", "parameters": 3000, "epochs": 2, "batch_size": 128, "verbose": False}
    with pytest.raises(KeyboardInterrupt):
        scnn.train_model(dataset, callbacks=[Interrupter()], output_directory=tmp_path / "run", **options)
    resumed = scnn.train_model(dataset, output_directory=tmp_path / "run", **options)
    expected = scnn.train_model(dataset, **options)
    for actual_weight, expected_weight in zip(resumed.model.get_weights(), expected.model.get_weights(), strict=True):
        np.testing.assert_array_equal(actual_weight, expected_weight)
    assert len(scnn.continue_training(resumed, 1, dataset=dataset, verbose=False).record["history"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize("arch", ["unet", "tcn", "gru"])
def test_signals_with_a_label_per_sample(arch):
    dataset = scnn.Dataset.from_arrays(X, Y, examples="first")
    run = scnn.train_model(dataset, algebra="complex", arch=arch, parameters=3000, epochs=3, verbose=False)
    assert run.record["test_overall_accuracy"] > 80
    assert run.predict(X[0]).shape == (50,) and run.predict(X[:3]).shape == (3, 50)


@pytest.mark.slow
@pytest.mark.parametrize("size", [None, 12])
def test_a_keras_model_with_one_logit(size):
    inputs = keras.Input((size, size, 2))
    coarse = keras.layers.Conv2D(4, 3, padding="same", activation="relu")(keras.layers.MaxPooling2D()(inputs))
    merged = keras.layers.Concatenate()([inputs, keras.layers.UpSampling2D()(coarse)])
    model = keras.Model(inputs, keras.layers.Conv2D(1, 1, activation="sigmoid")(merged))
    run = scnn.train_model(scnn.Dataset.from_arrays(X, Y == 3), algebra="complex", arch=model, epochs=4, verbose=False)
    assert np.mean(run.predict(X) == (Y == 3)) > 0.9


@pytest.mark.slow
def test_compare_takes_blocks_as_the_independent_units(directory, run_cli, tmp_path):
    status, output = run_cli(
        *("compare", "--dataset", directory / "scene.npz", "--ignore-label", 0, "--algebra", "real", "complex"),
        *("--parameters", 4000, "--epochs", 1, "--lr", 0.01, "--seeds", 0, 1, "--workers", 1, "--out", tmp_path),
    )
    assert status == 0 and "the test blocks" in output and "magnitude" in output
    records = [json.loads(path.read_text()) for path in (tmp_path / "records").rglob("*.json")]
    assert len(records) == 6
    for record in records:
        error_count, position_count = map(sum, record["test_examples"].values())
        assert position_count == np.count_nonzero(Y_TEST)
        assert 100 * error_count / position_count == pytest.approx(record["test_error"], abs=1e-4)
