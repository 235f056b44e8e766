"""`scnn.train_model` and `scnn.continue_training`."""

import keras
import numpy as np
import pandas as pd
import pytest

import scnn
from scnn.errors import ConfigError, DataError
from scnn.training.validation import standardize_class_weight


@pytest.fixture(scope="module")
def table():
    x = np.random.default_rng(0).normal(size=(300, 4)) * 50
    return x, scnn.Dataset.from_arrays(x, np.where(x[:, 0] > 0, "positive", "negative"))


class InterruptAtEpoch(keras.callbacks.Callback):
    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def on_epoch_begin(self, epoch, logs=None):
        if epoch == self.epoch:
            raise InterruptedError


def assert_equal_weights(first, second):
    for actual, expected in zip(first.get_weights(), second.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_a_run_without_a_directory_writes_nothing_and_is_calibrated(tmp_path, monkeypatch, capsys, rng):
    monkeypatch.chdir(tmp_path)
    labels = np.arange(1000) % 3
    x = rng.normal(size=(1000, 3)) + 12 * np.eye(3)[labels]
    run = scnn.train_model(scnn.Dataset.from_arrays(x, labels), algebra="split", epochs=4, verbose=False)
    assert list(tmp_path.iterdir()) == [] and capsys.readouterr().out == ""
    assert run.evaluate() == {"test_error": 0} and run.predict(x).max(axis=1).mean() > 0.97


@pytest.mark.parametrize(
    ("keyword", "value"),
    [
        ("algebra", "octonion"),
        ("algebra", scnn.Algebra("unregistered", [[[1, 0], [0, 1]], [[0, 1], [2, 0]]])),
        ("arch", "vgg"),
        ("arch", 5),
        ("activation", "swishy"),
        ("parameters", 1),
        ("recipe", "fast"),
        ("optimizer", "lion"),
        ("learning_rate", -1),
        ("learning_rate", "0.1"),
        ("l2", float("nan")),
        ("epochs", 0),
        ("epochs", 1.5),
        ("batch_size", True),
        ("seed", -1),
        ("train_size", 10**6),
        ("input_transform", "sqrt"),
        ("class_weight", {"neutral": 2}),
        ("class_weight", [1, -1]),
        ("callbacks", [keras.callbacks.EarlyStopping]),
        ("dataset", np.zeros((5, 5))),
    ],
)
def test_a_bad_argument_is_named_before_any_training(keyword, value, table, tmp_path):
    arguments = {"dataset": table[1], "algebra": "complex", "output_directory": tmp_path / "run", keyword: value}
    with pytest.raises(ValueError, match=f"`{keyword}`"):
        scnn.train_model(**arguments)
    assert list(tmp_path.iterdir()) == []


def test_callbacks_save_and_run_a_model_that_takes_the_users_arrays(digit_arrays, digits_path, tmp_path):
    x, outputs = digit_arrays["x_test"], []

    class Predictor(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            outputs.append(self.model.predict(x, verbose=0))

    callbacks = [
        keras.callbacks.ModelCheckpoint(tmp_path / "last.keras"),
        keras.callbacks.CSVLogger(tmp_path / "log.csv"),
        keras.callbacks.LearningRateScheduler(lambda epoch: 1e-3 / (1 + epoch)),
        Predictor(),
    ]
    run = scnn.train_model(
        digits_path, algebra="split", arch="baseline", recipe="modern", epochs=2, batch_size=30, callbacks=callbacks
    )
    expected = run.model.predict(x, verbose=0)
    assert run.record["config"]["whiten"] and not np.allclose(outputs[0], expected)
    np.testing.assert_allclose(outputs[1], expected, atol=1e-5)
    np.testing.assert_allclose(
        keras.saving.load_model(tmp_path / "last.keras").predict(x, verbose=0), expected, atol=1e-5
    )
    assert len((tmp_path / "log.csv").read_text().splitlines()) == 3


def test_keras_early_stopping_monitors_a_regression(table):
    dataset = scnn.Dataset.from_arrays(table[0], table[0][:, 1], layout="table")
    callback = keras.callbacks.EarlyStopping("val_nmse", min_delta=1000, patience=2, restore_best_weights=True)
    run = scnn.train_model(dataset, algebra="real", epochs=9, callbacks=[callback])
    assert len(run.record["history"]) == 3 and callback.best == pytest.approx(
        run.record["history"][0]["val_nmse"], abs=1e-3
    )


def test_a_run_with_another_weight_changing_callback_is_another_run(table, tmp_path):
    def train_run(*callbacks):
        return scnn.train_model(table[1], algebra="real", epochs=1, callbacks=callbacks, output_directory=tmp_path)

    callback = keras.callbacks.EarlyStopping(min_delta=0.1, patience=2)
    record = train_run(callback).record
    assert train_run(callback, keras.callbacks.TerminateOnNaN()).record == record
    with pytest.raises(scnn.errors.RunError, match=r"patience=2.*, not .*patience=3"):
        train_run(keras.callbacks.EarlyStopping(min_delta=0.1, patience=3))


def test_early_stopping_keeps_the_best_epoch_and_resumes_exactly(tmp_path, rng):
    x, y = rng.normal(size=(200, 8)), rng.normal(size=200)  # Nothing can be learned, so the validation error grows.
    dataset = scnn.Dataset.from_arrays(x[:100], y[:100], validation_data=(x[100:], y[100:]), layout="table")
    options = {"algebra": "real", "epochs": 24, "early_stopping": True}
    run = scnn.train_model(dataset, **options)
    scores = [logs["val_nmse"] for logs in run.record["history"]]
    assert run.record["best_epoch"] == np.argmin(scores) + 1 and len(scores) == run.record["best_epoch"] + 12 < 24
    with pytest.warns(UserWarning, match="validation split"):
        assert run.evaluate(x[100:], y[100:])["test_nmse"] == pytest.approx(min(scores), abs=1e-3)
    with pytest.raises(InterruptedError):
        scnn.train_model(dataset, output_directory=tmp_path, callbacks=[InterruptAtEpoch(len(scores) - 2)], **options)
    assert_equal_weights(scnn.train_model(dataset, output_directory=tmp_path, **options).model, run.model)


def test_class_weights_move_the_decision_threshold(rng):
    labels = (np.arange(2000) % 10 == 0).astype(int)
    dataset = scnn.Dataset.from_arrays(rng.normal(size=(2000, 2)) + np.outer(labels, [1, 0]), labels)
    # The optimal threshold on the first feature is 0.5 + log(9) = 2.7 without weights, and 0.5 with balanced ones.
    for class_weight, expected in ((None, [0, 0]), ("balanced", [0, 1]), ({1: 9}, [0, 1])):
        run = scnn.train_model(
            dataset, algebra="real", epochs=8, batch_size=180, learning_rate=0.02, class_weight=class_weight
        )
        assert run.predict(np.array([[-0.7, 0], [1.5, 0]])).argmax(axis=1).tolist() == expected


@pytest.mark.parametrize("transform", ["log", "magnitude"])
def test_the_input_transform_is_part_of_the_saved_model(transform, tmp_path, rng):
    x = rng.normal(size=(60, 12, 2)).view(complex) * 1e3
    dataset = scnn.Dataset.from_arrays(x, np.arange(60) % 2)
    scnn.train_model(
        dataset, algebra="real", arch="mlp", epochs=1, input_transform=transform, output_directory=tmp_path
    )
    outputs = scnn.pack(x).astype("float32")
    for layer in scnn.load_run(tmp_path).model.layers:
        if layer.name == "standardize":
            break
        outputs = keras.ops.convert_to_numpy(layer(outputs))
    magnitudes = np.log1p(abs(x) / np.median(abs(x[dataset.train.indices]))) / 2
    expected = magnitudes if transform == "magnitude" else scnn.pack(magnitudes * x / abs(x))
    np.testing.assert_allclose(outputs, expected, atol=1e-5)


def test_continuing_at_a_constant_rate_equals_one_longer_run(table, tmp_path):
    options = {"algebra": "complex", "recipe": "paper", "batch_size": 27}
    parent = scnn.train_model(table[1], epochs=1, parent_directory=tmp_path, **options)
    continued = scnn.continue_training(parent, 2, dataset=table[1])
    assert continued.directory.parent == tmp_path and len(continued.record["history"]) == 3
    longer = scnn.train_model(table[1], epochs=3, **options)
    assert_equal_weights(continued.model, longer.model)
    with pytest.raises(ConfigError, match="`output_directory`"):
        scnn.continue_training(longer, 1)


def test_a_users_model_trains_in_another_algebra(rng):
    x = rng.normal(size=(400, 8, 2)).view(complex)
    model = keras.Sequential(
        [keras.Input((8, 2)), keras.layers.Flatten(), keras.layers.Dense(8, "relu"), keras.layers.Dense(2, "softmax")]
    )
    original_weights = model.get_weights()
    run = scnn.train_model(scnn.Dataset.from_arrays(x, x[:, 3, 0].imag > 0), algebra="complex", arch=model, epochs=10)
    assert run.record["test_error"] <= 15 and run.predict(x).shape == (400, 2)
    assert all(map(np.array_equal, original_weights, model.get_weights()))


def test_a_run_on_arrays_and_a_keras_model_is_evaluated_and_continued(tmp_path, rng):
    x = rng.normal(size=(100, 8, 2)).view(complex)[..., 0]
    dataset = scnn.Dataset.from_arrays(x, x[:, 0].real > 0)
    stack = [keras.layers.Conv2D(2, (3, 1)), keras.layers.Flatten(), keras.layers.Dense(2)]
    options = {"algebra": "complex", "arch": keras.Sequential([keras.Input((8, 1, 2)), *stack]), "train_size": 40}
    scnn.train_model(dataset, epochs=1, output_directory=tmp_path / "run", **options)
    run = scnn.load_run(tmp_path / "run")
    assert run.evaluate(dataset) == {"test_error": run.record["test_error"]}
    with pytest.raises(DataError, match="differs"):
        run.evaluate(scnn.Dataset.from_arrays(x, x[:, 1].real > 0))
    with pytest.raises(DataError, match="trained on arrays in memory"):
        run.evaluate()
    with pytest.raises(ConfigError, match="trained on arrays in memory"):
        scnn.continue_training(run, 1)
    continued = scnn.continue_training(run, 1, dataset=dataset)
    assert len(continued.record["history"]) == 2 and continued.record["architecture"] == run.record["architecture"]


@pytest.mark.parametrize("weights", [{True: 3}, {1.0: 3}, {np.True_: 3}, {b"1": 3}, pd.Series({1: 3, 0: 1})])
def test_class_weights_are_matched_to_labels(weights, table):
    dataset = scnn.Dataset.from_arrays(table[0], table[0][:, 0] > 0)
    assert standardize_class_weight(weights, dataset) == (1, 3)
