"""`scnn predict` and `Run.predict`."""

import json
import re
from itertools import product

import keras
import numpy as np
import pytest
from PIL import Image
from scipy.special import softmax

import scnn
from scnn import backend, cli
from scnn.errors import DataError
from tests.inference.runs import DIGIT_NAMES, parse_predictions, train_lenet, train_tiny_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:tests.inference.test_predict")


def run_predict(run_cli, *arguments):
    status, output = run_cli("predict", *arguments)
    assert status == 0, output
    return parse_predictions(output)


def test_arrays_get_the_runs_preprocessing_temperature_and_class_names(run_directory, digit_arrays, tmp_path, run_cli):
    logits = keras.saving.load_model(run_directory / "model.keras").predict_on_batch(digit_arrays["x_test"] / 255)
    temperature = json.loads((run_directory / "run.json").read_text())["temperature"]
    expected = softmax(logits / temperature, axis=1)
    np.savez(tmp_path / "bytes.npz", digit_arrays["x_test"][..., 0])
    labels, probabilities = run_predict(run_cli, run_directory, run_directory / "data.npz", tmp_path / "bytes.npz")
    assert labels == [name.replace("\t", r"\t") for name in np.sort(DIGIT_NAMES)[logits.argmax(1)]] * 2
    np.testing.assert_allclose(probabilities, np.tile(expected.max(1), 2), atol=1e-4)

    run = scnn.load_run(str(run_directory))
    assert temperature != 1 and run.class_names == sorted(DIGIT_NAMES)
    for x in (digit_arrays["x_test"] / 255, digit_arrays["x_test"].tolist(), str(tmp_path / "bytes.npz")):
        np.testing.assert_allclose(run.predict(x), expected, atol=1e-4)
    np.testing.assert_allclose(run.predict(digit_arrays["x_test"][0]), expected[:1], atol=1e-4)


def test_images_in_every_mode_and_size_agree(run_directory, digit_arrays, tmp_path, run_cli):
    pixels = digit_arrays["x_test"][0, ..., 0]
    gray = Image.fromarray(pixels)
    exif = Image.Exif()
    exif[0x0112] = 6
    gray.rotate(90).save(tmp_path / "rotated.png", exif=exif)
    images = {f"{mode}.png": gray.convert(mode) for mode in ("L", "RGB", "RGBA", "P", "LA")}
    images["16.png"] = Image.fromarray(pixels.astype("uint16") * 257)
    images["alpha.png"] = Image.merge("LA", [Image.new("L", gray.size, 255), gray])
    resampled = {"large.png": gray.resize((280, 200), Image.Resampling.LANCZOS), "photo.JPG": gray.convert("RGB")}
    for name, image in (images | resampled).items():
        image.save(tmp_path / name)
    paths = [tmp_path / name for name in ("rotated.png", *images, *resampled)]
    labels, probabilities = run_predict(run_cli, run_directory, *paths, run_directory / "data.npz")
    assert labels[: len(paths)] == [labels[len(paths)]] * len(paths)
    np.testing.assert_allclose(probabilities[: len(paths) - 2], probabilities[len(paths)], atol=2e-4)


def test_notes_go_to_stderr_or_become_warnings(run_directory, digit_arrays, tmp_path, capsys):
    Image.fromarray(digit_arrays["x_test"][0, ..., 0]).resize((56, 56)).save(path := tmp_path / "large.png")
    assert cli.main(["predict", str(run_directory), str(path)]) == 0
    stdout, stderr = capsys.readouterr()
    assert len(stdout.splitlines()) == 1 and "resized" in stderr
    with pytest.warns(UserWarning, match="resized") as caught:
        scnn.load_run(run_directory).predict([path])
    assert caught[0].filename == __file__


def test_bad_inputs_are_named(run_directory, digit_arrays, tmp_path, run_cli):
    (tmp_path / "text.png").write_text("not an image")
    x = digit_arrays["x_test"]
    for name, array in {"small": x[:, 1:], "complex": x * 1j, "large": x * 1e3 + 0.5}.items():
        np.savez(tmp_path / f"{name}.npz", x=array)
    for name, message in {
        "text.png": "PNG",
        "absent.png": "No such file",
        "small.npz": "shape",
        "complex.npz": "real",
        "large.npz": "scale",
    }.items():
        status, output = run_cli("predict", run_directory, tmp_path / name)
        assert status == 1 and name in output and message in output
    assert "finished run" in run_cli("predict", tmp_path, tmp_path / "text.png")[1]
    assert "--out is for regression" in run_cli("predict", run_directory, tmp_path / "small.npz", "--out", "y.npy")[1]


def test_a_run_on_complex_data_predicts_from_both_components(tmp_path, run_cli, rng):
    y = np.arange(120) % 2
    z = 1e-4 * (rng.normal(size=(120, 8, 8)) + 1j * (2 * y - 1)[:, None, None])
    train_lenet(tmp_path, {"x_train": z[:90], "y_train": y[:90], "x_test": z[90:], "y_test": y[90:]}, epochs=6)
    assert run_predict(run_cli, tmp_path, tmp_path / "data.npz")[0] == list(map(str, y[90:]))
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert model.evaluate(z[90:], y[90:], verbose=0)[1] == 1
    assert np.array_equal(model.predict_on_batch(z[90:]), model.predict_on_batch(scnn.pack(z[90:, ..., None])))
    assert run_cli("export", tmp_path, "--format", "savedmodel")[0] == (0 if backend.SUPPORTS_EXPORT else 1)
    assert "not trained on images" in run_cli("predict", tmp_path, tmp_path / "curves.png")[1]


def test_a_nearly_black_uint8_image_is_not_read_as_the_unit_range(tmp_path, run_cli):
    y = np.arange(60) % 2
    x = np.broadcast_to(255 * y[:, None, None], (60, 8, 8)).astype("uint8")
    train_lenet(tmp_path, {"x_train": x, "y_train": y, "x_val": x, "y_val": y, "x_test": x, "y_test": y}, epochs=6)
    for dtype in ("uint8", "float32"):
        np.savez(tmp_path / f"{dtype}.npz", np.ones((8, 8), dtype))
    assert run_predict(run_cli, tmp_path, tmp_path / "uint8.npz", tmp_path / "float32.npz")[0] == ["0", "1"]


@pytest.fixture(scope="module")
def uint8_run_directory(digit_arrays, tmp_path_factory):
    return train_lenet(tmp_path_factory.mktemp("uint8"), digit_arrays, epochs=4)


@pytest.mark.parametrize("fixture_name", ["run_directory", "uint8_run_directory"])
def test_outliers_do_not_change_a_files_units(fixture_name, digit_arrays, tmp_path, request):
    run = scnn.load_run(request.getfixturevalue(fixture_name), compile=False)
    expected = run.predict(run.directory / "data.npz")
    for white, outlier in product((1, 255), (-1e-6, 1.02, 1e6)):
        x = digit_arrays["x_test"] * (white / 255)
        x[0, 0, 0] = outlier * white
        np.savez(tmp_path / "x.npz", x)
        np.testing.assert_allclose(run.predict(tmp_path / "x.npz")[1:], expected[1:], atol=2e-4)


@pytest.mark.parametrize(("fixture_name", "peak"), [("run_directory", 1), ("uint8_run_directory", 255)])
def test_other_units_get_a_message_with_both_scales(fixture_name, peak, digit_arrays, request):
    run = scnn.load_run(request.getfixturevalue(fixture_name))
    for factor in (1e-6, 1e-3, 1e-2, 1e2, 1e3):
        with pytest.raises(DataError, match="scale") as caught:
            run.predict(digit_arrays["x_test"] * (factor * peak / 255))
        numbers = [float(number) for number in re.findall(r"\d[\d.]*(?:e[+-]\d+)?(?<!\.)", str(caught.value))]
        assert pytest.approx(factor * peak, rel=0.02) in numbers and pytest.approx(peak, rel=0.02) in numbers


@pytest.mark.parametrize(
    ("shape", "dtype", "expected_dtype"),
    [((), "float64", "float64"), ((1,), "complex64", "complex64"), ((2,), "int16", "float32")],
)
def test_values_have_the_shape_and_dtype_of_the_targets(shape, dtype, expected_dtype, rng):
    x, y = rng.normal(size=(40, 8, 1)), rng.uniform(100, 900, (40, *shape)).astype(dtype)
    predictions = train_tiny_model(scnn.Dataset.from_arrays(x, y, task="regress"), None).predict(x)
    assert (predictions.shape, predictions.dtype) == (y.shape, expected_dtype)
