"""A user's own data through every command: train, evaluate, predict, export, continue and compare."""

import csv
import json
import shutil

import keras
import numpy as np
import pytest
import soundfile

import scnn
from scnn import cli
from tests.backend import assert_close, tensorflow_only
from tests.checks import generate_complex_normal
from tests.data import containers
from tests.inference.runs import compute_nmse, parse_predictions


def read_record(directory):
    return json.loads((directory / "run.json").read_text())


def generate_amplifier_signals(seed, length):
    x = 1e-3 * generate_complex_normal(np.random.default_rng(seed), length)
    return x, (2e4j * x + 5e3 * np.roll(x, 1)).astype("complex64")


@pytest.fixture(scope="module")
def amplifier(tmp_path_factory):
    """A time series in volts, as CSV files, and a run on it."""
    directory = tmp_path_factory.mktemp("amplifier")
    x, y = generate_amplifier_signals(seed=0, length=700)
    data = containers.write_csv(directory / "data", {"input": x, "output": y})
    options = ["--algebra", "complex", "--arch", "tcn", "--epochs", "2", "--parameters", "400"]
    assert cli.main(["train", *options, "--dataset", str(data), "--out", str(directory / "run")]) == 0
    return directory, x, y


def test_a_regression_covers_the_whole_test_split_in_the_users_units(amplifier, run_cli):
    directory, x, y = amplifier
    model, test_nmse = (
        keras.saving.load_model(directory / "run/model.keras"),
        read_record(directory / "run")["test_nmse"],
    )
    outputs = scnn.unpack(model.predict_on_batch(x[None, :, None]))[0, 630:, 0]
    assert test_nmse == pytest.approx(compute_nmse(y[630:], outputs), abs=0.01) and test_nmse < -10
    for data_arguments in ([], [directory / "data"]):
        assert run_cli("evaluate", directory / "run", *data_arguments)[1].startswith(
            f"Test NMSE {test_nmse:.2f} dB (70 values"
        )
    assert (directory / "run/evaluation.png").exists() and (directory / "run/filters.png").exists()


@pytest.mark.parametrize("container", ["MATLAB", "npy", "CSV"])
def test_other_files_are_predicted_and_evaluated(container, amplifier, tmp_path, run_cli):
    x, y = generate_amplifier_signals(seed=1, length=300)
    path, run = containers.WRITERS[container](tmp_path / "new", {"x": x, "y": y}), amplifier[0] / "run"
    expected = scnn.unpack(keras.saving.load_model(run / "model.keras").predict_on_batch(x[None]))[0, :, 0]
    for name in ("y.npy", "y.csv"):
        assert run_cli("predict", run, path, "--out", tmp_path / name)[0] == 0
    assert_close(np.load(tmp_path / "y.npy"), expected)
    assert_close(np.loadtxt(tmp_path / "y.csv", delimiter=",", skiprows=1).view(complex)[:, 0], expected)
    assert "exists" in run_cli("predict", run, path, "--out", tmp_path / "y.csv")[1]
    assert_close([complex(line.split("\t")[1]) for line in run_cli("predict", run, path)[1].splitlines()], expected)
    assert run_cli("evaluate", run, path)[1].startswith(
        f"Test NMSE {compute_nmse(y[64:], expected[64:]):.2f} dB (236 values"
    )


def test_bursts_are_evaluated_as_they_are_predicted(amplifier, tmp_path, run_cli):
    directory, x, y = amplifier
    path = containers.write_npz(tmp_path / "bursts", {"x": x.reshape(7, 100), "y": y.reshape(7, 100)})
    run_cli("predict", directory / "run", path, "--out", tmp_path / "y.npy")
    test_nmse = compute_nmse(y, np.load(tmp_path / "y.npy").ravel())
    assert run_cli("evaluate", directory / "run", path, "--plot", tmp_path / "a.svg")[1].startswith(
        f"Test NMSE {test_nmse:.2f} dB"
    )


@tensorflow_only
def test_a_plain_keras_file_is_exported(amplifier, tmp_path, run_cli):
    shutil.copy(amplifier[0] / "run/model.keras", tmp_path / "mine.keras")
    status, output = run_cli("export", tmp_path / "mine.keras", "--format", "onnx")
    assert status == 0 and "(batch, any, 2)" in output and (tmp_path / "mine.onnx").exists()


@pytest.mark.slow
def test_a_run_is_continued_into_a_new_directory(amplifier, tmp_path, run_cli):
    before = read_record(run := amplifier[0] / "run")
    assert "keeps its --seed" in run_cli("train", "--continue", run, "--epochs", 1, "--seed", 3)[1]
    assert "different run" in run_cli("train", "--continue", run, "--epochs", 1, "--out", run)[1]
    assert run_cli("train", "--continue", run, "--epochs", 2, "--out", tmp_path)[0] == 0
    after = read_record(tmp_path)
    assert after["history"][:2] == before["history"] == read_record(run)["history"] and len(after["history"]) == 4
    assert after["history"][-1]["nmse"] < before["history"][-1]["nmse"]


@pytest.mark.slow
def test_at_a_constant_learning_rate_a_continued_run_ends_as_a_longer_one(digits_path, tmp_path, run_cli):
    options = "train", "--algebra", "real", "--arch", "baseline", "--dataset", digits_path
    for epochs in (1, 2):
        run_cli(*options, "--epochs", epochs, "--out", tmp_path / str(epochs))
    run_cli("train", "--continue", tmp_path / "1", "--epochs", 1, "--out", tmp_path / "more")
    assert read_record(tmp_path / "more")["test_loss"] == read_record(tmp_path / "2")["test_loss"]


@pytest.mark.slow
def test_audio_files_are_classified_through_an_stft(tmp_path, run_cli, rng):
    for name, frequency in (("low", 0.3), ("high", 2.0)):
        (tmp_path / "tones" / name).mkdir(parents=True)
        for index in range(30):
            tone = np.sin(frequency * np.arange(rng.integers(600, 900)) + rng.random()) / 2
            soundfile.write(tmp_path / "tones" / name / f"{index}.wav", tone, 8000)
    options = "--algebra", "split", "--arch", "gru", "--parameters", 3000, "--epochs", 15, "--out", tmp_path / "run"
    status, output = run_cli("train", "--dataset", tmp_path / "tones", *options)
    assert (
        status == 0 and "49 training, 5 validation and 6 test recordings" in output and "classes: high, low" in output
    )
    assert isinstance(keras.saving.load_model(tmp_path / "run/model.keras").get_layer("stft"), scnn.layers.STFT)
    lines = run_cli("evaluate", tmp_path / "run")[1].splitlines()
    assert lines[0].startswith("Test error 0.00%") and [line.split() for line in lines[4:6]] == [
        ["high", "3", "0"],
        ["low", "0", "3"],
    ]
    output = run_cli("predict", tmp_path / "run", tmp_path / "tones/low", tmp_path / "tones/high/1.wav")[1]
    assert parse_predictions(output)[0] == ["low"] * 30 + ["high"]
    (tmp_path / "tones").rename(tmp_path / "moved")
    assert "has moved" in run_cli("evaluate", tmp_path / "run")[1]
    assert "6 examples" in run_cli("evaluate", tmp_path / "run", tmp_path / "moved")[1]


@pytest.mark.slow
def test_real_targets_far_from_zero_keep_their_offset(tmp_path, run_cli, rng):
    level = rng.normal(size=(200, 1))
    x = (rng.normal(size=(200, 12)) + level)[..., None]
    path = containers.write_hdf5(tmp_path / "data", {"x": x, "y": 1000 + level})
    options = "--algebra", "complex", "--arch", "tcn", "--parameters", 400, "--epochs", 8, "--out", tmp_path / "run"
    assert "1 real value per example" in run_cli("train", "--dataset", path, *options)[1]
    outputs = keras.saving.load_model(tmp_path / "run/model.keras").predict_on_batch(x)
    assert np.mean((outputs - 1000 - level) ** 2) < 0.5 * level.var()
    assert run_cli("evaluate", tmp_path / "run")[0] == 0
    path = containers.write_npz(tmp_path / "each", {"x": x, "y": 2 * x})
    assert "one of unet, tcn, gru" in run_cli("train", "--dataset", path, "--algebra", "real", "--arch", "resnet")[1]


@pytest.mark.slow
def test_compare_trains_at_one_budget_and_resumes(amplifier, tmp_path, run_cli):
    options = ["--algebra", "real", "complex", "--seeds", 0, "--epochs", 1, "--parameters", 500, "--lr", 0.01]
    options += ["--workers", 1, "--out", tmp_path / "out"]
    status, output = run_cli("compare", "--dataset", amplifier[0] / "data", *options)
    rows = list(csv.DictReader((tmp_path / "out/compare.csv").read_text().splitlines()))
    assert (
        status == 0 and [row["algebra"] for row in rows] == ["real", "complex"] and "needs at least two seeds" in output
    )
    assert all(int(row["parameters"]) == pytest.approx(500, rel=0.05) and float(row["test_nmse"]) < 0 for row in rows)
    assert (tmp_path / "out/compare.png").exists()
    for report in (output, (tmp_path / "out/compare.md").read_text()):
        assert all(f"{float(row['test_nmse']):.2f} (n=1)" in report for row in rows)
    assert "0 to do" in run_cli("compare", "--dataset", amplifier[0] / "data", *options)[1]
    other = containers.write_csv(tmp_path / "data", {"input": amplifier[1], "output": -amplifier[2]})
    assert "other data" in run_cli("compare", "--dataset", other, *options)[1]
