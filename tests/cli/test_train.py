"""`train.py`: its output, its errors, and exact resumption."""

import errno
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest

from scnn import activations, algebra, models
from scnn.cli import devices, formatting, parser
from scnn.utils import files

TRAIN_SCRIPT = Path(__file__).parents[2] / "train.py"


def get_options(dataset_path, output_directory, *extra_options):
    options = ["--algebra", "split", "--arch", "baseline", "--epochs", "4", "--batch-size", "30"]
    return [*options, "--dataset", str(dataset_path), "--out", str(output_directory), *extra_options]


def load_weights(directory):
    return np.concatenate(
        [weight.ravel() for weight in keras.saving.load_model(directory / "model.keras").get_weights()]
    )


@pytest.fixture(scope="module")
def finished_run(digits_path, tmp_path_factory):
    """The directory and the output of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("run")
    result = subprocess.run(
        [sys.executable, TRAIN_SCRIPT, *get_options(digits_path, directory)], capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")
    return directory, result.stdout


def test_output_and_record(finished_run, digit_arrays):
    directory, output = finished_run
    record = json.loads((directory / "run.json").read_text())
    assert {path.name for path in directory.glob("[!.]*")} == {"model.keras", "curves.png", "filters.png", "run.json"}
    assert output.count("\nEpoch ") == len(record["history"]) == 4 and f"Device   {record['device']}" in output
    assert output.endswith(f"Test error {record['test_error']:.2f}%\n")
    logits = keras.saving.load_model(directory / "model.keras").predict_on_batch(digit_arrays["x_test"][..., 0])
    assert record["test_error"] == pytest.approx(100 * np.mean(logits.argmax(1) != digit_arrays["y_test"]))
    assert record["test_error"] < 50 and (record["format"], record["data"]["scale"]) == (3, 1)
    assert str(directory.parent) not in json.dumps(record)


def test_ctrl_c_then_kill_then_resume_gives_the_same_weights(finished_run, digits_path, tmp_path, run_cli):
    for stop_signal in (signal.SIGINT, signal.SIGKILL):
        with subprocess.Popen(
            [sys.executable, TRAIN_SCRIPT, *get_options(digits_path, tmp_path)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            next(line for line in process.stdout if line.startswith("Epoch"))
            process.send_signal(stop_signal)
            assert "Traceback" not in process.stdout.read()
        assert process.returncode == (130 if stop_signal == signal.SIGINT else -9)
    status, output = run_cli("train", *get_options(digits_path, tmp_path))
    assert status == 0 and "Resuming after epoch" in output
    assert np.array_equal(load_weights(tmp_path), load_weights(finished_run[0]))


@pytest.mark.parametrize(
    "extra_options",
    [("--optimizer", "bb", "--batch-size", "5"), ("--recipe", "modern", "--lr", "1e-3-2e-4i", "--batch-size", "32")],
)
@pytest.mark.slow
def test_a_full_disk_loses_nothing(extra_options, digits_path, tmp_path, run_cli, monkeypatch):
    assert run_cli("train", *get_options(digits_path, tmp_path / "uninterrupted", *extra_options))[0] == 0
    savez, call_indices = np.savez, iter(range(9))

    def save_until_disk_is_full(path, **arrays):
        savez(path, **arrays)
        if next(call_indices) == 2:
            path.write_bytes(path.read_bytes()[:999])
            raise OSError(errno.ENOSPC, "full")

    monkeypatch.setattr(np, "savez", save_until_disk_is_full)
    options = get_options(digits_path, tmp_path / "resumed", *extra_options)
    status, output = run_cli("train", *options)
    assert status == 1 and "No space left on device" in output
    assert "Resuming after epoch 2" in run_cli("train", *options)[1]
    assert np.array_equal(load_weights(tmp_path / "resumed"), load_weights(tmp_path / "uninterrupted"))


def test_a_finished_run_is_reported_and_never_overwritten(finished_run, digits_path, digit_arrays, tmp_path, run_cli):
    directory = finished_run[0]
    contents = {path: path.read_bytes() for path in directory.iterdir()}
    status, output = run_cli("train", *get_options(digits_path, directory))
    assert status == 0 and "already finished" in output and "Epoch" not in output
    status, output = run_cli("train", *get_options(digits_path, directory, "--seed", "1"))
    assert status == 1 and "seed 0, not 1" in output and "another --out" in output
    np.savez(tmp_path / digits_path.name, **digit_arrays | {"y_train": digit_arrays["y_train"][::-1]})
    assert "other data" in run_cli("train", *get_options(tmp_path / digits_path.name, directory))[1]
    assert contents == {path: path.read_bytes() for path in directory.iterdir()}


def test_a_run_continues_with_its_own_settings(finished_run, tmp_path, run_cli):
    command = "train", "--continue", finished_run[0], "--out", tmp_path
    assert "needs --epochs" in run_cli(*command)[1]
    assert "keeps its --batch-size, 30" in run_cli(*command, "--epochs", 1, "--batch-size", 7)[1]
    assert "Omit --iq" in run_cli(*command, "--epochs", 1, "--iq")[1]
    status, output = run_cli(*command, "--epochs", 1, "--algebra", "split")
    assert status == 0 and "Resuming after epoch 4" in output and output.count("\nEpoch ") == 1


def test_unusable_directories_are_named(digits_path, tmp_path, run_cli):
    (tmp_path / "model.keras").write_text("an unrelated file")
    assert "not this run's" in run_cli("train", *get_options(digits_path, tmp_path))[1]
    assert (
        "Cannot write to the directory" in run_cli("train", *get_options(digits_path, tmp_path / "model.keras/run"))[1]
    )
    with files.lock_directory(tmp_path / "locked"):
        assert "Another process" in run_cli("train", *get_options(digits_path, tmp_path / "locked"))[1]


@pytest.mark.parametrize(
    ("extra_options", "message"),
    [
        (["--epochs", "0"], "positive integer"),
        (["--l2", "nan"], "finite number"),
        (["--seed", "-1"], "--seed"),
        (["--lr", "-1e-3"], "Theorem 2"),
        (["--lr", "1e-3j"], "Theorem 2"),
        (["--arch", "tall"], "Expected --arch"),
        (["--algebra", "real", "--lr", "1e-3-2e-4j"], "Expected a real --lr"),
        (["--activation", "cardioid"], "split algebra"),
        (["--lr", "1e30"], "NaN"),
    ],
)
def test_bad_settings_end_with_one_message(extra_options, message, digits_path, tmp_path, run_cli):
    status, output = run_cli("train", *get_options(digits_path, tmp_path, *extra_options))
    assert status and message in output.splitlines()[-1] and output.count("error:") == 1


@pytest.mark.parametrize("state", ["missing", "damaged"])
def test_a_finished_run_without_its_model_is_an_error(state, finished_run, digits_path, tmp_path, run_cli):
    model_path = shutil.copytree(finished_run[0], tmp_path / "run") / "model.keras"
    if state == "missing":
        model_path.unlink()
    else:
        model_path.write_bytes(model_path.read_bytes()[:-999])
    for command in (
        ["train", *get_options(digits_path, model_path.parent)],
        ["predict", model_path.parent, digits_path],
    ):
        status, output = run_cli(*command)
        assert status == 1 and f"{model_path} is {state}" in output


def test_an_unused_gpu_is_explained_in_one_line(monkeypatch, capsys):
    log = "I0000 port.cc:1] oneDNN is on.\nE0000 cuda.cc:5] failed call to cuInit: CUDA_ERROR_NO_DEVICE. Really\nmore"
    monkeypatch.setattr(devices.backend, "list_accelerators", tuple)
    monkeypatch.setattr(devices.subprocess, "run", mock.Mock(return_value=mock.Mock(stderr=log)))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for driver_path in (None, "nvidia-smi"):
        monkeypatch.setattr(devices.shutil, "which", mock.Mock(return_value=driver_path))
        devices.report_unused_gpu()
    assert capsys.readouterr().err == "The GPU is not used: failed call to cuInit: CUDA_ERROR_NO_DEVICE.\n"


@pytest.mark.slow
def test_other_families_use_the_modern_recipe_and_a_parameter_budget(run_cli, digits_path, tmp_path):
    command = "train", "--algebra", "real", "--dataset", digits_path, "--epochs", 1
    status, output = run_cli(*command, "--out", tmp_path / "run", "--arch", "unet", "--parameters", 3000)
    record = json.loads((tmp_path / "run/run.json").read_text())
    assert status == 0 and "real/unet, cgelu" in output and record["config"]["recipe"] == "modern"
    assert record["parameters"]["real"] == pytest.approx(3000, rel=0.05)
    status, output = run_cli(*command, "--out", tmp_path / "small", "--arch", "resnet", "--parameters", 3)
    assert status == 1 and "The nearest has" in output


def test_the_help_lists_every_registered_name_and_messages_name_existing_options(run_cli):
    help_text = "".join(run_cli(command, "--help")[1] for command in parser.COMMANDS)
    names = [*algebra.NAMED, *models.FAMILIES, *activations.NAMED, *formatting.OPTION_NAMES.values()]
    assert [name for name in names if name not in help_text] == []
