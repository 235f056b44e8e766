"""The engine: the order of the batches, run names, extensions, failures, and what it records."""

import json
import zipfile
from dataclasses import dataclass, replace

import keras
import numpy as np
import pytest
from keras import ops
from scipy import special

import scnn
from scnn import backend, models
from scnn.data import Split, batching
from scnn.errors import RunError, TrainingError
from scnn.training.calibration import fit_temperature
from scnn.training.config import Config
from scnn.training.data_adapters import TrainingBatches
from scnn.training.engine import run_training
from scnn.training.model_factory import ModelFactory
from scnn.training.recipes import MODERN, PAPER


def test_the_seed_and_the_epoch_determine_the_order_and_the_seed_the_weights(digits_path):
    dataset = scnn.load_dataset(digits_path)
    configs = [PAPER.create_config("real", "baseline", seed=seed) for seed in (0, 1)]
    orders = []
    for config in configs:
        for epoch in (0, 1):
            batches = TrainingBatches(config, dataset, epoch)
            orders.append(np.concatenate([batches[index][1] for index in range(batches.steps_per_epoch)]))
    assert len({order.tobytes() for order in orders}) == 4
    assert len({np.sort(order).tobytes() for order in orders}) == 1
    kernels = [ModelFactory(config, dataset).build_training_model().get_weights()[0] for config in configs]
    assert not np.array_equal(*kernels)


@pytest.mark.parametrize(("start", "stop"), [(0, 1), (64, 300), (40_000, 72_768), (700, 100_000)])
def test_segments_score_each_sample_once_and_read_its_history(start, stop):
    segments = batching.plan_segments(Split(np.zeros((stop, 1)), None, np.arange(start, stop), None, None))
    samples = np.arange(stop)
    scored = np.concatenate([samples[segment.read][segment.scored_within_read] for segment in segments])
    assert np.array_equal(scored, samples[start:])
    assert all(segment.read.start <= max(segment.scored.start - 512, 0) for segment in segments)


def test_a_damaged_checkpoint_is_named(digits_path, tmp_path):
    (tmp_path / "checkpoint.npz").write_bytes(b"PK\x03\x04 truncated")
    with pytest.raises(RunError, match=r"checkpoint\.npz is damaged"):
        run_training(PAPER.create_config("real", "baseline"), scnn.load_dataset(digits_path), tmp_path)


def test_a_new_config_field_renames_only_the_runs_that_use_it():
    @dataclass(frozen=True)
    class ExtendedConfig(Config):
        dropout: float = 0.0

    config = MODERN.create_config("split", "wide")
    assert ExtendedConfig(**vars(config)).get_run_name() == config.get_run_name()
    assert ExtendedConfig(**vars(config), dropout=0.1).get_run_name() != config.get_run_name()
    assert replace(config, activation="crelu").get_run_name() != config.get_run_name()


@pytest.mark.parametrize("recipe", ["paper", "modern"])
@pytest.mark.slow
def test_one_outlier_barely_changes_the_test_error(recipe, digit_arrays):
    errors = []
    for outlier in (0, 1e6):
        x, y = digit_arrays["x_train"] / 255, digit_arrays["y_train"]
        x[0, 14, 14] += outlier
        dataset = scnn.Dataset.from_arrays(x, y, test_data=(x[3:], y[3:]))
        run = scnn.train_model(dataset, algebra="real", arch="baseline", recipe=recipe, epochs=8, batch_size=30)
        errors.append(run.record["test_error"])
    assert errors[0] < 20 and errors[1] == pytest.approx(errors[0], abs=4)


@pytest.mark.parametrize("error", [MemoryError(), RuntimeError("RESOURCE_EXHAUSTED: Out of memory while allocating")])
def test_running_out_of_memory_names_the_batch_size(error, digits_path, monkeypatch):
    def simulate_failure(*args, **kwargs):
        raise error

    monkeypatch.setattr(keras.Sequential, "fit", simulate_failure)
    with pytest.raises(TrainingError, match="`batch_size`"):
        scnn.train_model(digits_path, algebra="real", arch="mlp")


def create_perceptron_family(units):
    def build_body(blueprint):
        first_layer_options = blueprint.layer("hidden") | {"real_input": blueprint.real_input}
        return [
            keras.layers.Flatten(),
            scnn.layers.Dense(blueprint.scaled(units), blueprint.activation, **first_layer_options),
            scnn.layers.Dropout(0.3, algebra=blueprint.algebra),
            scnn.layers.Dense(blueprint.outputs, **blueprint.layer("output")),
        ]

    return models.Family(build_body)


@pytest.mark.parametrize("recipe", ["paper", "modern"])
def test_registering_a_family_and_an_activation_makes_them_options(recipe, digits_path, tmp_path, run_cli, monkeypatch):
    monkeypatch.setitem(models.FAMILIES, "mlp", create_perceptron_family(16))
    monkeypatch.setitem(scnn.activations.NAMED, "gelu", scnn.activations.Activation(lambda x, algebra: ops.gelu(x)))
    options = "--algebra", "split", "--arch", "mlp", "--activation", "gelu", "--recipe", recipe, "--epochs", 2
    assert [run_cli("train", *options, "--dataset", digits_path, "--out", tmp_path / name)[0] for name in "ab"] == [
        0,
        0,
    ]
    first, second = (keras.saving.load_model(tmp_path / name / "model.keras") for name in "ab")
    assert np.array_equal(first.get_weights()[0], second.get_weights()[0])
    assert first.get_layer("hidden").activation == "gelu" and first.count_params() == 2 * (785 * 16 + 17 * 10)
    monkeypatch.delitem(scnn.activations.NAMED, "gelu")
    status, output = run_cli("predict", tmp_path / "a", digits_path)
    assert status == 1 and "'gelu'" in output


def test_the_run_of_an_edited_family_is_not_reported_as_finished(digits_path, tmp_path, monkeypatch):
    def train_family(units, **directories):
        monkeypatch.setitem(models.FAMILIES, "custom", create_perceptron_family(units))
        return scnn.train_model(digits_path, algebra="real", arch="custom", epochs=1, **directories)

    original = train_family(3, parent_directory=tmp_path)
    assert train_family(3, parent_directory=tmp_path).record == original.record
    edited = train_family(4, parent_directory=tmp_path)
    assert edited.directory != original.directory and edited.model.get_layer("hidden").units == 4
    with pytest.raises(RunError, match="architecture of custom has changed"):
        train_family(4, output_directory=original.directory)
    with zipfile.ZipFile(original.directory / "model.keras") as archive:
        assert json.loads(archive.read("config.json"))["compile_config"]["jit_compile"] == "auto"


@pytest.mark.parametrize("deterministic", [False, True])
def test_deterministic_kernels_are_opt_in(deterministic, digits_path, tmp_path, run_cli, monkeypatch):
    calls = []
    monkeypatch.setattr(backend, "enable_determinism", lambda: calls.append(True))
    options = "--algebra", "real", "--arch", "mlp", "--epochs", 1, "--dataset", digits_path, "--out", tmp_path
    assert run_cli("train", *options, *(["--deterministic"] if deterministic else []))[0] == 0
    assert len(calls) == deterministic


def test_calibration_recovers_the_temperature_that_generated_the_labels(rng):
    logits = rng.normal(size=(20_000, 5))
    labels = (logits / 0.4 + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert fit_temperature(logits, labels) == pytest.approx(0.4, rel=0.03)


def test_calibration_without_validation_errors_follows_the_rule_of_succession():
    logits = np.tile([2.0, 0.0], (98, 1))
    temperature = fit_temperature(logits, np.zeros(98, int))
    assert special.softmax(logits[0] / temperature)[0] == pytest.approx(99 / 100, abs=1e-4)


def test_a_time_series_is_scored_with_its_history_in_training_and_in_the_record(rng):
    x = rng.normal(size=(3000, 2)).view(complex)[:, 0]
    y = np.roll(x, 7) + 0.01 * rng.normal(size=(3000, 2)).view(complex)[:, 0]
    run = scnn.train_model(scnn.Dataset.from_arrays(x, y), algebra="complex", parameters=400, epochs=2)
    outputs = run.predict(x).ravel()

    def compute_nmse(samples):
        return 10 * np.log10(np.sum(abs(outputs - y)[samples] ** 2) / np.sum(abs(y[samples]) ** 2))

    assert run.record["test_nmse"] == pytest.approx(compute_nmse(slice(2700, None)), abs=0.01)
    assert run.record["history"][-1]["val_nmse"] == pytest.approx(compute_nmse(slice(2400, 2700)), abs=0.01)
    assert run.record["linear_baseline"]["test_nmse"] == pytest.approx(-40, abs=1)
