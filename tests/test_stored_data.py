"""Files that a released version wrote keep opening. The fixtures are never regenerated.

`format-1/layers.keras` has a layer of each type, and was saved after three steps of Barzilai-Borwein. `layers.npz`
holds its batch, its outputs, and its outputs after one more step. The run directories were trained on the
`digits_path` fixture, and either finished or stopped after one of two epochs. `predictions.txt` is the output of
version 0.2.0 for the finished one. The records in `results/` have formats 1 and 2.
"""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import scnn
from scnn.training import checkpoint, records
from tests.backend import assert_close

FIXTURES = Path(__file__).parent / "fixtures"
RESULTS = Path(__file__).parents[1] / "results"
LENET_OPTIONS = "--algebra", "real", "--arch", "baseline", "--optimizer", "sgd"
RESNET_OPTIONS = "--algebra", "split", "--arch", "resnet", "--parameters", 1000
COMMAND = "train", "--batch-size", 30, "--epochs", 2


def test_a_stored_model_predicts_and_resumes():
    model, arrays = (
        keras.saving.load_model(FIXTURES / "format-1/layers.keras"),
        np.load(FIXTURES / "format-1/layers.npz"),
    )
    assert isinstance(model.optimizer, scnn.optimizers.BarzilaiBorwein)
    assert_close(model.predict_on_batch(arrays["x"]), arrays["before"], 1e-4)
    model.train_on_batch(arrays["x"], arrays["y"])
    assert_close(model.predict_on_batch(arrays["x"]), arrays["after"], 1e-4)


def test_stored_runs_keep_their_names():
    paths = sorted(RESULTS.glob("**/records/*.json"))
    names = [records.get_config(records.read_record(path)).get_run_name() for path in paths]
    assert len(paths) > 200 and names == [path.stem for path in paths]


@pytest.mark.parametrize(
    ("fixture", "options", "original_test_loss"),
    [
        ("format-1/unfinished-0.1.0", (*LENET_OPTIONS, "--recipe", "modern"), 2.2761),
        ("format-1/unfinished-0.2.0", (*LENET_OPTIONS, "--recipe", "paper"), 2.28693),
        ("format-2/unfinished-0.3.2", RESNET_OPTIONS, 2.31306),
    ],
)
def test_an_unfinished_run_ends_as_it_did_in_its_own_version(
    fixture, options, original_test_loss, digits_path, tmp_path, run_cli
):
    directory = shutil.copytree(FIXTURES / fixture, tmp_path / "run")
    unfinished = checkpoint.load_checkpoint_record(directory)
    command = *COMMAND, *options, "--dataset", digits_path, "--out", directory
    assert "(epochs 2, not 3)" in run_cli(*command, "--epochs", 3)[1]
    assert "Resuming after epoch 1" in run_cli(*command)[1] and "already finished" in run_cli(*command)[1]
    finished = records.read_record(directory / "run.json")
    assert finished["config"].items() >= unfinished["config"].items()
    assert finished["history"][0] == unfinished["history"][0]
    assert finished["test_loss"] == pytest.approx(original_test_loss, rel=2e-3)


def test_a_finished_run_is_found_by_its_settings_and_predicts_as_before(digits_path, tmp_path, run_cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    directory = tmp_path / "runs/own_npz-real-baseline-seed0-00000000"
    shutil.copytree(FIXTURES / "format-1/finished-0.2.0", directory)
    assert "already finished" in run_cli(*COMMAND, *LENET_OPTIONS, "--dataset", digits_path)[1]
    predictions = np.loadtxt(run_cli("predict", directory, digits_path)[1].splitlines(), delimiter="\t", usecols=(1, 2))
    np.testing.assert_allclose(predictions, np.loadtxt(directory / "predictions.txt"), atol=2e-4)
    assert keras.saving.load_model(directory / "model.keras").optimizer.iterations.numpy() == 18
