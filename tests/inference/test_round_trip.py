"""In every format and layout, `evaluate` and `predict` on the test files reproduce the test metric of the run."""

import csv

import numpy as np
import pytest
import sigmf
import soundfile
import tifffile
from PIL import Image
from scipy.io import savemat
from scipy.special import softmax

import scnn
from tests.data import containers
from tests.inference.runs import compute_nmse, train_tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:tests.inference.test_round_trip")

LABELS = np.array(["cat", "dog", "fox"])
TEST_COUNT = 12
"""Equal to the length of an example, so that the shape of the test inputs does not reveal their example axis."""


def generate_normal(rng, *shape, is_complex=False):
    values = rng.normal(size=(*shape, 2)).astype("float32")
    return values.view("complex64")[..., 0] if is_complex else values[..., 0]


def check_predictions(run, predictions, dataset, y):
    """Compare with the recorded metric, and with the model's outputs on the test split that training read."""
    x = dataset.test.x[dataset.test.indices]
    outputs = run.model.predict_on_batch((scnn.pack(x) if np.iscomplexobj(x) else x).astype("float32"))
    if run.class_names:
        np.testing.assert_allclose(predictions, softmax(outputs / run.temperature, axis=1), atol=1e-4)
        error = 100 * np.mean(np.array(run.class_names)[predictions.argmax(1)] != y.astype(str))
        assert error == pytest.approx(run.record["test_error"], abs=1e-3)
    else:
        assert predictions.shape == y.shape
        assert compute_nmse(y, predictions) == pytest.approx(run.record["test_nmse"], abs=1e-3)


def check_evaluation(run, *data):
    ((name, value),) = run.evaluate(*data).items()
    assert value == pytest.approx(run.record[name], abs=1e-3)


def train_and_load(dataset, directory):
    train_tiny_model(dataset, directory, "complex" if dataset.spec.is_complex else "real")
    return scnn.load_run(directory, compile=False)


# For each layout: the shape of an example, whether it is complex, the targets, the options and the training format.
LAYOUTS = {
    "signals": ((12,), False, "labels", {}, "CSV"),
    "images": ((12, 12, 3), False, "integers", {}, "npz"),
    "complex images": ((12, 6), True, "labels", {}, "MATLAB 7.3"),
    "examples last": ((12,), False, "integers", {"examples": "last"}, "MATLAB"),
    "I/Q first": ((2, 12), False, "integers", {"iq": True}, "HDF5"),
    "I/Q last": ((12, 2), False, "complex values", {"iq": True}, "npy"),
    "table": ((5,), False, "values", {"layout": "table"}, "CSV"),
    "per position": ((12,), True, "per position", {}, "HDF5"),
}


def generate_targets(rng, kind, x):
    if kind in ("labels", "integers"):
        indices = rng.permutation(len(x)) % 3
        return LABELS[indices] if kind == "labels" else 10 * indices + 1
    if kind == "per position":
        return 3j * x
    return 5 + generate_normal(rng, len(x), is_complex=kind == "complex values")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_arrays(layout, tmp_path, rng):
    shape, is_complex, target_kind, options, training_format = LAYOUTS[layout]
    arrays = {}
    for split, count in (("train", 60), ("test", TEST_COUNT)):
        x = generate_normal(rng, count, *shape, is_complex=is_complex)
        arrays[f"y_{split}"] = generate_targets(rng, target_kind, x)
        arrays[f"x_{split}"] = x.T if options.get("examples") == "last" else x
    path = containers.WRITERS[training_format](tmp_path / "data", arrays)
    dataset = scnn.load_dataset(path, **options)
    run = train_and_load(dataset, tmp_path / "run")

    x, y = arrays["x_test"], arrays["y_test"]
    check_evaluation(run)
    check_evaluation(run, x, y)
    check_predictions(run, run.predict(x), dataset, y)
    formats = [name for name in containers.WRITERS if name != "CSV" or (x.ndim == 2 and "examples" not in options)]
    test_paths = [containers.WRITERS[name](tmp_path / f"test{i}", {"x": x, "y": y}) for i, name in enumerate(formats)]
    for test_path in (path, *test_paths):
        check_evaluation(run, test_path)
        check_predictions(run, run.predict(test_path), dataset, y)


@pytest.mark.parametrize(
    ("training_format", "is_complex", "has_splits"), [("CSV", True, False), ("MATLAB", False, True)]
)
def test_time_series(training_format, is_complex, has_splits, tmp_path, rng):
    x = generate_normal(rng, 1000, is_complex=is_complex)
    y = 2 * np.roll(x, 1)
    arrays = {"x_train": x[:700], "y_train": y[:700], "x_test": x[700:], "y_test": y[700:]}
    arrays = arrays if has_splits else {"x": x, "y": y}
    path = containers.WRITERS[training_format](tmp_path / "data", arrays)
    dataset = scnn.load_dataset(path)
    run = train_and_load(dataset, tmp_path / "run")

    scored_count = len(dataset.test.indices)
    check_evaluation(run)
    for index, write in enumerate(containers.WRITERS.values()):
        copy_path = write(tmp_path / f"copy{index}", arrays)
        check_evaluation(run, copy_path)
        predictions = run.predict(copy_path)
        assert predictions.shape[1:] == ((1,) if training_format == "MATLAB" else ())  # MATLAB has no 1-D arrays.
        nmse = compute_nmse(y[-scored_count:], predictions.ravel()[-scored_count:])
        assert nmse == pytest.approx(run.record["test_nmse"], abs=1e-3)


@pytest.mark.parametrize("task", ["classify", "regress"])
def test_a_single_csv_table(task, tmp_path, rng):
    x = generate_normal(rng, 100, 3) * [1, 100, 1e-3]
    y = generate_targets(rng, "labels" if task == "classify" else "values", x)
    columns = {"T (K)": x[:, 0], "result": y, "N": x[:, 1], "|S21|": x[:, 2]}

    def write_table(name, column_names, rows):
        with (tmp_path / name).open("w", newline="") as file:
            csv.writer(file).writerows([column_names, *([columns[key][row] for key in column_names] for row in rows)])
        return tmp_path / name

    path = write_table("table.csv", list(columns), range(100))
    dataset = scnn.load_dataset(path, target_key="result", layout="table")
    run = train_and_load(dataset, tmp_path / "run")

    rows = dataset.test.indices
    reordered = write_table("test.csv", list(columns)[::-1], rows)
    for data in ((), (path,), (reordered,)):
        check_evaluation(run, *data)
    for inputs in (reordered, write_table("unlabeled.csv", ["N", "|S21|", "T (K)"], rows), x[rows]):
        check_predictions(run, run.predict(inputs), dataset, y[rows])


def write_sigmf(path, rng):
    generate_normal(rng, 64, is_complex=True).tofile(data_path := path.with_suffix(".sigmf-data"))
    metadata = sigmf.SigMFFile(data_file=data_path, global_info={"core:datatype": "cf32_le", "core:sample_rate": 1e6})
    metadata.add_capture(0)
    metadata.tofile(path)


def write_wav(path, rng, channel_count):
    soundfile.write(path, rng.uniform(-0.5, 0.5, (rng.integers(500, 700), channel_count)), 8000)


def write_matlab(path, rng):
    savemat(path, {"chip": generate_normal(rng, 8, 8, is_complex=True), "noise": rng.normal(size=(8, 8)), "angle": 17})


# For each kind of file: its suffix, its writer and the options.
EXAMPLE_FILES = {
    "8-bit PNG": (
        ".png",
        lambda path, rng: Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype="u1")).save(path),
        {},
    ),
    "dark 16-bit PNG": (
        ".png",
        lambda path, rng: Image.fromarray(rng.integers(201, size=(8, 8), dtype="u2")).save(path),
        {},
    ),
    "0/1 mask": (".png", lambda path, rng: Image.fromarray(rng.integers(2, size=(8, 8), dtype="u1")).save(path), {}),
    "float TIFF": (".tif", lambda path, rng: tifffile.imwrite(path, 1e-3 * generate_normal(rng, 8, 8)), {}),
    "WAV": (".wav", lambda path, rng: write_wav(path, rng, 1), {}),
    "I/Q WAV": (".wav", lambda path, rng: write_wav(path, rng, 2), {"iq": True}),
    "MATLAB": (".mat", write_matlab, {"input_key": "chip"}),
    "I/Q npy": (".npy", lambda path, rng: np.save(path, generate_normal(rng, 2, 16)), {"iq": True}),
    "SigMF": (".sigmf-meta", write_sigmf, {}),
}


@pytest.mark.parametrize("kind", EXAMPLE_FILES)
def test_class_directories(kind, tmp_path, rng):
    suffix, write, options = EXAMPLE_FILES[kind]
    for label in LABELS:
        (tmp_path / "data" / label).mkdir(parents=True)
        for index in range(14):
            write(tmp_path / "data" / label / f"{'held' if index < 4 else 'used'}_{index:02}{suffix}", rng)
    dataset = scnn.load_dataset(tmp_path / "data", test_pattern="held_*", **options)
    run = train_and_load(dataset, tmp_path / "run")

    check_evaluation(run)
    check_evaluation(run, tmp_path / "data")
    paths = sorted(tmp_path.glob(f"data/*/held_*{suffix}"))
    labels = np.array([path.parent.name for path in paths])
    check_predictions(run, run.predict(paths), dataset, labels)
    check_predictions(run, np.concatenate([run.predict(path) for path in paths]), dataset, labels)
    for path in tmp_path.glob("data/*/used_*"):
        path.unlink()
    check_evaluation(run, tmp_path / "data")
    check_predictions(run, run.predict(tmp_path / "data"), dataset, labels)
