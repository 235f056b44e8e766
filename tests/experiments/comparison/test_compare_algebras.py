"""`compare_algebras` and `scnn compare`, end to end on tiny data."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pandas as pd
import pytest

import scnn
from scnn import models
from scnn.errors import ConfigError, DivergenceError, RunError, TrainingError
from scnn.experiments import storage
from scnn.experiments.comparison import compare_algebras, planning
from scnn.experiments.comparison.design import Design
from scnn.experiments.sweep import Sweep
from scnn.training import engine
from scnn.training.config import select_data
from scnn.training.recipes import MODERN
from tests.experiments.records import create_record, save_record
from tests.experiments.test_sweep import create_empty_cluster, start_dask_worker

IN_PROCESS = {"callbacks": [keras.callbacks.Callback()]}
"""With a callback, runs train in this process."""
BUILDER_SOURCE = """
import keras
import scnn

@keras.saving.register_keras_serializable("user")
class Double(keras.Layer):
    def call(self, x):
        return 2 * x

def build_model(algebra, width):
    real_input = scnn.algebra.get(algebra).parts != 2
    return keras.Sequential([
        keras.Input((4, 2)),
        keras.layers.Flatten(),
        Double(),
        scnn.layers.Dense(round(16 * width), "crelu", algebra=algebra, real_input=real_input),
        keras.layers.Dense(2),
    ])
"""


def generate_complex_arrays():
    x = np.random.default_rng(0).normal(size=(120, 4, 2)).astype("float32").view("complex64")
    return x, (x[:, 0, 0].real > 0).astype(int)


@pytest.fixture(scope="module")
def table():
    x = np.random.default_rng(0).normal(size=(120, 4))
    return scnn.Dataset.from_arrays(x, x[:, 0] > 0, groups=np.arange(120) // 10)


@pytest.fixture
def mock_training(monkeypatch):
    """Replace training by a record whose validation accuracy peaks at 0.004. Rates above 0.01 diverge."""
    trained_configs = []

    def run_training(config, dataset, directory, *, family, **options):
        trained_configs.append(config)
        if config.lr > 0.01:
            raise DivergenceError("The loss became NaN.")
        record = create_record(config, 0.0, data=select_data(config, dataset).to_record())
        history = [{"val_accuracy": 1 - abs(config.lr - 0.004), "val_loss": 1.0}]
        entries = {"history": history, "architecture": str(family.cost), "test_examples": {"misclassified": []}}
        return record | entries, None

    monkeypatch.setattr(engine, "run_training", run_training)
    monkeypatch.setattr(Sweep, "get_fingerprint", lambda self, config: str(self.context.get_family(config).cost))
    return trained_configs


def test_the_search_trains_one_seed_and_a_second_call_trains_only_new_seeds(table, mock_training, tmp_path):
    options = {"algebras": ["real", "split"], "parameters": 300, "output_directory": tmp_path, **IN_PROCESS}
    comparison = compare_algebras(table, seeds=[3, 1], **options)
    assert [(config.seed, config.lr) for config in mock_training if config.algebra == "real"] == [
        (3, 0.0013),
        (3, 0.004),
        (3, 0.012),
        (1, 0.004),
    ]
    assert not comparison.failures and "diverged" in str(comparison)
    assert comparison.results[["algebra", "seed"]].values.tolist() == [
        ["real", 1],
        ["real", 3],
        ["split", 1],
        ["split", 3],
    ]
    assert list(pd.read_csv(tmp_path / "compare.csv").columns) == list(comparison.results.columns)

    mock_training.clear()
    comparison = compare_algebras(table, seeds=[0], **options)
    assert [(config.seed, config.lr) for config in mock_training] == [(0, 0.004), (0, 0.004)]
    assert len(comparison.results) == 6
    assert str(compare_algebras(table, output_directory=tmp_path, report_only=True)) == str(comparison)


def test_folds_keep_groups_together_and_curves_cover_every_size(table, mock_training, tmp_path):
    sizes = {"parameters": [300, 600], "train_size": [20, 40]}
    comparison = compare_algebras(
        table,
        algebras=["real", "split"],
        folds=3,
        learning_rate=0.002,
        output_directory=tmp_path,
        **sizes,
        **IN_PROCESS,
    )
    settings = comparison.results[["algebra", "parameter_budget", "train_size", "fold", "seed"]]
    assert len(settings.drop_duplicates()) == len(mock_training) == 2 * 2 * 2 * 3 * 3
    cluster_ids = Design.load_file(tmp_path).cluster_ids
    assert sorted(group for fold in cluster_ids for group in set(fold)) == list(range(12))
    assert "the test groups" in str(comparison) and len(comparison.create_figure().axes) == 2


def test_an_edited_family_is_trained_again_and_other_data_is_rejected(table, mock_training, tmp_path):
    options = {"algebras": "real", "seeds": 0, "parameters": 300, "learning_rate": 0.002, "output_directory": tmp_path}
    compare_algebras(table, **options, **IN_PROCESS)
    with mock.patch.dict(models.FAMILIES, mlp=replace(models.FAMILIES["mlp"], cost=7.0)):
        with pytest.raises(RunError, match="no records"):
            compare_algebras(table, report_only=True, **options)
        for _ in range(2):
            compare_algebras(table, **options, **IN_PROCESS)
    assert len(mock_training) == len(list(tmp_path.glob("records/*"))) == 2
    other_data = scnn.Dataset.from_arrays(table.train.x[..., 0] + 1, table.train.y)
    with pytest.raises(RunError, match="other data"):
        compare_algebras(other_data, **options, **IN_PROCESS)


def test_records_without_example_results_are_trusted_but_never_mixed_with_new_ones(table, mock_training, tmp_path):
    config = MODERN.create_config("real", "mlp", table.name, dataset=table, parameters=300)
    save_record(tmp_path, config.get_run_name(), create_record(config, 33.0, data=table.to_record()))
    options = {"algebras": "real", "parameters": 300, "learning_rate": config.lr, "output_directory": tmp_path}
    assert compare_algebras(table, seeds=0, **options, **IN_PROCESS).results.test_error.tolist() == [33.0]
    assert not mock_training
    assert compare_algebras(table, seeds=[0, 1], **options, **IN_PROCESS).results.test_error.tolist() == [0.0, 0.0]
    assert compare_algebras(table, report_only=True, **options).results.test_error.tolist() == [0.0, 0.0]


def test_a_comparison_in_which_every_run_fails_raises_and_names_them(table, mock_training, tmp_path):
    with pytest.raises(TrainingError, match=r"All 4 runs failed.*NaN"):
        compare_algebras(
            table,
            algebras=["real", "split"],
            parameters=300,
            learning_rate=[1, 2],
            output_directory=tmp_path,
            **IN_PROCESS,
        )
    assert "- split, seed 0, learning rate 2: The loss became NaN." in (tmp_path / "compare.md").read_text("utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        {"arch": "lenet7"},
        {"algebras": ["real", "octonion"]},
        {"algebras": []},
        {"activations": ["swoosh"]},
        {"activations": ["cardioid"]},
        {"seeds": [0, -1]},
        {"seeds": []},
        {"parameters": [300, 0]},
        {"parameters": 2},
        {"train_size": [10, 10_000]},
        {"learning_rate": [0.01, float("nan")]},
        {"learning_rate": 0.01 - 0.01j},
        {"folds": 1},
        {"folds": 13},
        {"epochs": 0},
        {"batch_size": 2.5},
        {"class_weight": "equal"},
        {"callbacks": [print]},
        {"workers": 0},
        {"workers": 2, "scheduler": "tcp://127.0.0.1:1"},
        {"output_directory": 3},
        {"report_only": True, "output_directory": None},
    ],
    ids=str,
)
def test_a_bad_argument_is_named_before_any_file_is_written(arguments, table, tmp_path):
    with pytest.raises(ConfigError, match=next(iter(arguments))):
        compare_algebras(table, **{"output_directory": tmp_path / "output", "parameters": 300} | arguments)
    assert not list(tmp_path.iterdir())


def test_default_settings_are_fair_to_every_algebra():
    def create_design(algebras, **options):
        digits = scnn.load_dataset("mnist-sample")
        return planning.create_design(digits, "baseline", models.FAMILIES["baseline"], algebras, [0], **options)

    variants = create_design(["real", "complex", "split"]).variants
    assert {(variant.parameters, variant.activation) for variant in variants} == {(123_412, "crelu")}
    design = create_design(["real", "complex"], activations=["crelu", "cardioid"], parameters=20_000)
    assert list(map(design.get_variant_name, design.variants)) == ["real, crelu", "complex, crelu", "complex, cardioid"]


@pytest.mark.slow
def test_a_keras_model_is_compared_on_complex_arrays_and_leaves_no_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    stack = [keras.layers.Conv1D(16, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(24, "relu")]
    model = keras.Sequential([keras.Input((4, 2)), *stack, keras.layers.Dense(2)])
    finished_epochs = []
    comparison = compare_algebras(
        scnn.Dataset.from_arrays(*generate_complex_arrays()),
        arch=model,
        algebras=["real", "complex"],
        seeds=[0],
        learning_rate=0.01,
        epochs=2,
        callbacks=[keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: finished_epochs.append(epoch))],
        verbose=False,
    )
    assert finished_epochs == [0, 1, 0, 1, 0, 1] and not comparison.failures
    assert comparison.results.parameters.tolist() == pytest.approx([model.count_params()] * 2, rel=0.05)
    assert comparison.baselines.baseline.tolist() == ["real network on the magnitude"]
    assert capsys.readouterr().out == ""
    assert [path for path in tmp_path.rglob("*") if path.is_file() and "__autograph" not in path.name] == []


@pytest.mark.slow
def test_the_command_compares_a_time_series_with_least_squares_baselines(tmp_path, run_cli, rng):
    x = rng.normal(size=(3000, 2)).astype("float32").view("complex64")[:, 0]
    noise = 0.01 * rng.normal(size=3000)
    np.savez(tmp_path / "amplifier.npz", x=x, y=(x - 0.1 * x * np.abs(x) ** 2 + noise).astype("complex64"))
    arguments = "compare", "--dataset", tmp_path / "amplifier.npz", "--out", tmp_path / "output"
    options = "--algebra", "complex", "--parameters", 400, "--epochs", 1, "--lr", 0.01, "--seeds", 0, 1, "--workers", 1
    status, output = run_cli(*arguments, *options)
    assert status == 0 and "complex is worse than the memory polynomial." in output and "the test blocks" in output
    linear, polynomial = pd.read_csv(tmp_path / "output/baselines.csv").test_nmse
    records = storage.load_finished_records(tmp_path / "output")
    assert linear == pytest.approx(next(iter(records.values()))["linear_baseline"]["test_nmse"], abs=1e-3)
    assert polynomial < linear - 10
    report = (tmp_path / "output/compare.md").read_text("utf-8")
    (tmp_path / "output/compare.md").unlink()
    assert run_cli(*arguments, "--report-only")[0] == 0
    assert (tmp_path / "output/compare.md").read_text("utf-8") == report


def test_a_directory_of_version_0_3_still_reports(tmp_path, run_cli, digits_path):
    record = scnn.load_run(Path(__file__).parents[2] / "fixtures/format-1/finished-0.2.0").record
    for algebra, errors in {"real": [5.0, 5.2], "split": [2.0, 2.4]}.items():
        for seed, error in enumerate(errors):
            config = record["config"] | {"algebra": algebra, "seed": seed}
            save_record(tmp_path, f"{algebra}{seed}", record | {"config": config, "test_error": error})
    status, output = run_cli("compare", "--dataset", digits_path, "--report-only", "--out", tmp_path)
    assert status == 0 and "2.20 ± 0.28 (n=2)" in output and "cover the seeds only" in output


@pytest.mark.slow
def test_a_builder_in_a_script_without_a_main_guard_reaches_local_workers(tmp_path):
    x, y = generate_complex_arrays()
    np.savez(tmp_path / "arrays.npz", x=x, y=y.astype(float))
    script = f"""{BUILDER_SOURCE.replace("Dense(2)", "Dense(1)")}
import numpy as np
print("script started")
dataset = scnn.Dataset.from_arrays(**np.load("arrays.npz"), task="regress")
comparison = scnn.compare_algebras(dataset, arch=build_model, algebras="split", seeds=0, learning_rate=0.01, epochs=1)
print(comparison.results.device[0])
"""
    (tmp_path / "script.py").write_text(script)
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "leaked" not in result.stderr, result.stderr
    assert result.stdout.count("script started") == 1 and "[1/1]" in result.stdout
    assert {path.name for path in tmp_path.iterdir()} == {"arrays.npz", "script.py"}


@pytest.mark.slow
def test_a_builder_in_a_local_module_reaches_a_dask_worker_that_cannot_import_it(tmp_path, monkeypatch, request):
    python_path = list(sys.path)
    (tmp_path / "source").mkdir()
    (tmp_path / "source/local_builder.py").write_text(BUILDER_SOURCE)
    monkeypatch.syspath_prepend(tmp_path / "source")
    request.addfinalizer(lambda: keras.saving.get_custom_objects().pop("user>Double", None))
    import local_builder

    shutil.rmtree(tmp_path / "source")
    with ExitStack() as stack:
        address = stack.enter_context(create_empty_cluster()).scheduler_address
        start_dask_worker(stack, address, tmp_path / "worker", python_path)
        dataset = scnn.Dataset.from_arrays(*generate_complex_arrays())
        options = {"algebras": "complex", "seeds": 0, "learning_rate": 0.01, "epochs": 1}
        options |= {"arch": local_builder.build_model, "output_directory": tmp_path / "output"}
        comparison = compare_algebras(dataset, scheduler=address, **options)
    assert str(compare_algebras(dataset, report_only=True, **options)) == str(comparison)  # the fingerprints agree
    assert len(comparison.results) == len(comparison.baselines) == 1 and not comparison.failures
