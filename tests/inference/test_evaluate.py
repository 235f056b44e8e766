"""`scnn evaluate`, `Run.evaluate` and `load_run`."""

import errno
import json
import os
import shutil
import tracemalloc
import zipfile
from dataclasses import replace

import keras
import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import sparse

import scnn
from scnn.cli import evaluate as evaluate_command
from scnn.errors import ConfigError, DataError, RunError
from scnn.inference.holdout import drop_seen_examples
from scnn.inference.plots import plot_confusion_matrix
from scnn.inference.reports import evaluate_classifier
from tests.inference.runs import compute_nmse, train_tiny_model


@pytest.fixture(scope="module")
def unsplit_run(tmp_path_factory):
    """A run on a file without splits: the run, the data set, x and y."""
    directory, rng = tmp_path_factory.mktemp("unsplit"), np.random.default_rng(1)
    x, y = rng.normal(size=(200, 8, 1)), rng.integers(3, size=200)
    np.savez(directory / "data.npz", x=x, y=y)
    dataset = scnn.load_dataset(directory / "data.npz")
    return train_tiny_model(dataset, directory / "run"), dataset, x, y


def test_the_training_file_in_another_dtype_and_order_gives_the_test_metric(unsplit_run, tmp_path, run_cli):
    run, dataset, x, y = unsplit_run
    np.savez(tmp_path / "copy.npz", x=x[::-1].astype("float32"), y=y[::-1])
    status, output = run_cli("evaluate", run.directory, tmp_path / "copy.npz", "--plot", tmp_path / "plot.svg")
    train_count, validation_count, test_count = (len(s.indices) for s in (dataset.train, dataset.val, dataset.test))
    assert status == 0 and output.startswith(f"Test error {run.record['test_error']:.2f}% ({test_count} examples")
    assert f"200 examples, {train_count} are in the run's training split and {validation_count} in" in output


@pytest.mark.parametrize("hashes", ["stored", "recomputed", "in memory"])
def test_new_examples_count_together_with_test_examples(hashes, unsplit_run, tmp_path, rng):
    run, dataset, x, y = unsplit_run
    if hashes == "in memory":
        run = scnn.Run(run.model, run.record, dataset=dataset)
    else:
        run = scnn.load_run(shutil.copytree(run.directory, tmp_path / "run"))
    if hashes == "recomputed":
        (run.directory / ".examples.npz").unlink()
    x, y = np.concatenate([x, rng.normal(size=(33, 8, 1))]), np.concatenate([y, rng.integers(3, size=33)])
    held_out = [*dataset.test.indices, *range(200, 233)]
    expected = 100 * np.mean(run.model.predict_on_batch(x[held_out]).argmax(1) != y[held_out])
    with pytest.warns(UserWarning, match=f"Only the other {len(held_out)} "):
        assert run.evaluate(x, y) == {"test_error": pytest.approx(expected, abs=1e-3)}
    assert run.evaluate() == {"test_error": run.record["test_error"]}


def test_moved_data_with_a_validation_split_but_no_test_split_gives_the_test_metric(unsplit_run, tmp_path):
    _, _, x, y = unsplit_run
    np.savez(tmp_path / "data.npz", x_train=x[:150], y_train=y[:150], x_val=x[150:], y_val=y[150:])
    train_tiny_model(tmp_path / "data.npz", tmp_path / "run")
    run = scnn.load_run(tmp_path / "run")
    assert (
        run.evaluate((tmp_path / "data.npz").rename(tmp_path / "moved.npz"))["test_error"] == run.record["test_error"]
    )
    np.savez(tmp_path / "data.npz", x_train=-x[:150], y_train=y[:150], x_val=x[150:], y_val=y[150:])
    with pytest.raises(DataError, match="has changed"):
        run.evaluate()
    with pytest.raises(DataError, match="test split"):
        run.evaluate(tmp_path / "data.npz")


def test_training_examples_alone_are_not_called_a_test(unsplit_run, tmp_path, run_cli):
    run, dataset, x, y = unsplit_run
    np.savez(tmp_path / "seen.npz", x=x[dataset.train.indices], y=y[dataset.train.indices])
    output = run_cli("evaluate", run.directory, tmp_path / "seen.npz", "--plot", tmp_path / "plot.svg")[1]
    assert output.startswith("Training error") and "not a test metric" in output


def test_a_run_without_its_data_says_so(unsplit_run):
    trained, _, x, y = unsplit_run
    run = scnn.Run(trained.model, trained.record)
    with pytest.raises(DataError, match="Pass the data"):
        run.evaluate()
    with pytest.warns(UserWarning, match="not checked for overlap"):
        run.evaluate(x, y)
    for arguments in ((x,), (None, y), ("data.npz", y)):
        with pytest.raises(ConfigError, match="two arrays"):
            run.evaluate(*arguments)


def test_a_time_series_is_scored_on_held_out_samples_with_their_history(tmp_path, run_cli, rng):
    x = rng.normal(size=1000)
    y = np.roll(x, 1) + 0.1 * rng.normal(size=1000)
    run = train_tiny_model(scnn.Dataset.from_arrays(x, y, task="regress"), tmp_path / "run")
    np.savez(tmp_path / "copy.npz", x=x.astype("float32"), y=y.astype("float32"))
    output = run_cli("evaluate", tmp_path / "run", tmp_path / "copy.npz")[1].splitlines()
    assert output[0].startswith(f"Test NMSE {compute_nmse(y[900:], run.predict(x)[900:]):.2f} dB (100 values")
    baseline_nmse = run.record["linear_baseline"]["test_nmse"]
    assert output[1].startswith(f"Linear baseline NMSE {baseline_nmse:.2f} dB")
    assert baseline_nmse == pytest.approx(compute_nmse(y[900:], x[899:999]), abs=0.5)
    assert "arrays in memory" in run_cli("evaluate", tmp_path / "run")[1]


def test_an_unwritable_run_directory_is_no_failure_and_names_the_plot_option(unsplit_run, run_cli, monkeypatch):
    def raise_read_only_error(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    monkeypatch.setattr(Figure, "savefig", raise_read_only_error)  # File permissions would not stop root.
    directory = unsplit_run[0].directory
    status, output = run_cli("evaluate", directory)
    assert status == 0 and output.startswith("Test error") and "Read-only file system. Pass --plot" in output
    assert run_cli("evaluate", directory, "--plot", directory / "plot.png")[0] == 1


def test_memory_does_not_grow_with_the_square_of_the_class_count(unsplit_run, tmp_path, capsys):
    run, class_count = unsplit_run[0], 10_000
    data = run.create_report().data
    spec = replace(run.spec, class_names=[str(index) for index in range(class_count)])
    model = keras.Sequential([keras.Input((8, 1)), keras.layers.Flatten(), keras.layers.Dense(class_count)])
    evaluate_classifier(model, spec, data)  # Tracing is not measured.
    tracemalloc.start()
    report = evaluate_classifier(model, spec, data)
    evaluate_command._report_classification(report, "title").savefig(tmp_path / "plot.png")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < class_count**2 / 2 and len(capsys.readouterr().out.splitlines()) == class_count + 3


def test_the_class_table_names_the_most_frequent_mistake_and_aligns_wide_characters(capsys):
    counts = sparse.csr_array(np.array([[5, 1, 2], [0, 3, 0], [0, 0, 0]]))
    evaluate_command._print_class_errors(counts, ["猫", "dog", "fox"], "examples")
    assert capsys.readouterr().out.splitlines()[-4:] == [
        "Class  Examples   Error  Most confused with",
        "猫            8  37.50%                 fox",
        "dog           3   0.00%                   -",
        "fox           0       -                   -",
    ]
    assert counts.trace() == 8


@pytest.mark.filterwarnings("error:Glyph")
def test_class_names_are_never_drawn_as_boxes(tmp_path):
    figure = plot_confusion_matrix(
        sparse.csr_array(np.eye(4, dtype=int)), ["猫", "$a^$", "\N{SCRIPT SMALL G}", "\U000323af"], "title"
    )
    figure.savefig(tmp_path / "plot.png")
    labels = [label.get_text() for label in figure.axes[0].get_yticklabels()]
    assert labels[0] in ("猫", "class 0") and labels[1:] == ["$a^$", "\N{SCRIPT SMALL G}", "class 3"]


def update_model_config(path, edit):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    edit(config := json.loads(members["config.json"]))
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"config.json": json.dumps(config)}).items():
            archive.writestr(name, content)


def test_jit_compile_from_another_backend_is_not_kept(unsplit_run, tmp_path):
    directory = shutil.copytree(unsplit_run[0].directory, tmp_path / "run")
    model = keras.saving.load_model(directory / "model.keras")
    model.optimizer.iterations.assign(7)
    model.save(directory / "model.keras")
    model.compile(jit_compile="auto")
    expected = model.jit_compile
    update_model_config(
        directory / "model.keras", lambda config: config["compile_config"].update(jit_compile=not expected)
    )
    assert scnn.load_run(directory, compile=False).model.jit_compile == expected
    loaded = scnn.load_run(directory).model
    assert loaded.jit_compile == expected and loaded.optimizer.iterations.numpy() == 7
    assert len(loaded.evaluate(*unsplit_run[2:], verbose=0)) == 2


def test_a_model_with_serialized_code_is_not_loaded(unsplit_run, tmp_path):
    directory = shutil.copytree(unsplit_run[0].directory, tmp_path / "run")
    keras.Sequential([keras.Input((8, 1)), keras.layers.Lambda(lambda x: x)]).save(directory / "model.keras")
    with pytest.raises(RunError, match="Cannot load"):
        scnn.load_run(directory)


def test_a_run_prints_its_model_and_its_result(unsplit_run):
    run = scnn.load_run(unsplit_run[0].directory / "model.keras")
    error = run.record["test_error"]
    assert repr(run) == f"<Run real/tiny on data.npz: 12 real parameters, test error {error:.2f}%, in {run.directory}>"


@pytest.mark.parametrize("layout", ["table", "signal"])
def test_a_rounded_copy_of_the_data_set_is_reported(layout, rng):
    x = rng.normal(size=(1000, 3))
    dataset = scnn.Dataset.from_arrays(x, x[:, 0], layout=layout)

    def is_reported(inputs):
        labeled = dataset.spec.prepare_labeled(inputs, inputs[:, 0])
        return any("rounded" in note for note in drop_seen_examples(labeled, dataset.compute_example_hashes()).notes)

    assert is_reported(x.astype("float16")) and is_reported(x.round(5))
    assert not is_reported(x) and not is_reported(x[:500] + 1)
