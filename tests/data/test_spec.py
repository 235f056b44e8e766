"""A saved DataSpec reads new data as it read the training data."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from scnn.data import Dataset, DataSpec, load_dataset
from scnn.data.overlap import find_example_splits
from scnn.errors import DataError
from tests.data.helpers import generate_complex, load_arrays, stack_iq


@pytest.fixture(scope="module")
def digit_spec(digit_arrays):
    return Dataset.from_arrays(digit_arrays["x_train"], digit_arrays["y_train"]).spec


@pytest.mark.parametrize(
    ("generate_arrays", "options"),
    [
        (lambda rng: (rng.normal(size=(40, 9, 9)), np.arange(40) % 2), {}),
        (lambda rng: (rng.normal(size=(40, 3)), rng.normal(size=40)), {"layout": "table"}),
        (lambda rng: (rng.normal(size=(3, 40)), rng.normal(size=(2, 40))), {"layout": "table"}),
        (lambda rng: (rng.normal(size=(40, 2, 16)), rng.normal(size=(40, 2, 16))), {"iq": True}),
        (lambda rng: (generate_complex(rng, 300), generate_complex(rng, 300)), {}),
    ],
)
def test_restored_spec_reads_the_training_file_as_training_did(generate_arrays, options, tmp_path, rng):
    x, y = generate_arrays(rng)
    dataset = load_arrays(tmp_path, {"x": x, "y": y}, **options)
    values = dataset.spec.to_dict()
    spec = DataSpec.from_dict(json.loads(json.dumps(values)))
    assert spec == dataset.spec and values == json.loads(json.dumps(values))
    for inputs in (spec.read_labeled(tmp_path / "data.npz"), spec.prepare_labeled(x, y)):
        np.testing.assert_array_equal(inputs.split.x, dataset.test.x)
        np.testing.assert_array_equal(inputs.split.y, dataset.test.y)
    (unlabeled,) = spec.read_inputs([tmp_path / "data.npz"])
    np.testing.assert_array_equal(unlabeled.split.x[unlabeled.split.indices], dataset.test.x)


@pytest.mark.parametrize("count", [1, 63, 64])
def test_examples_last_applies_to_a_square_array(count, tmp_path, rng):
    x, y = rng.normal(size=(64, 100)), np.arange(100) % 3
    spec = load_arrays(tmp_path, {"x": x, "y": y}).spec
    for inputs in (spec.prepare_inputs(x[:, :count]), spec.prepare_labeled(x[:, :count], y[:count])):
        np.testing.assert_array_equal(inputs.split.x[..., 0], x.T[:count])
        assert inputs.notes == ()


def test_color_image_is_not_read_as_three_grayscale_images(digit_spec, digit_arrays):
    x, y = np.moveaxis(digit_arrays["x_test"][..., 0], 0, -1), digit_arrays["y_test"]
    with pytest.raises(DataError, match="one example with 3 channels"):
        digit_spec.prepare_inputs(x[..., :3])
    assert len(digit_spec.prepare_labeled(x[..., :3], y[:3]).split.x) == 3
    assert digit_spec.prepare_inputs(x[..., 0]).split.x.shape == (1, 28, 28, 1)
    assert "last axis is read as the examples" in digit_spec.prepare_inputs(x).notes[0]


def test_time_series_spec_takes_series_and_bursts(rng):
    x = generate_complex(rng, 700)
    spec = Dataset.from_arrays(x, 2 * x).spec
    for stored in (x, x[None], x[:, None], x[None, :, None], stack_iq(x), stack_iq(x, 0)):
        inputs = spec.prepare_inputs(stored)
        assert inputs.is_time_series and np.array_equal(inputs.split.x[inputs.split.indices, 0], x)
    assert spec.prepare_labeled(x, 2 * x).split.indices.tolist() == list(range(64, 700))
    bursts = spec.prepare_labeled(x.reshape(7, 100), x.reshape(7, 100))
    assert not bursts.is_time_series and bursts.split.x.shape == bursts.split.y.shape == (7, 100, 1)
    with pytest.raises(DataError, match="shape"):
        spec.prepare_inputs(x.reshape(350, 2))
    with pytest.raises(DataError, match="lengths must be equal"):
        spec.prepare_labeled(x, x[1:])
    with pytest.raises(DataError, match="NaN or infinity, first at index 500"):
        spec.prepare_inputs(np.where(np.arange(700) == 500, np.nan, x))


def test_data_frame_columns_are_matched_by_name(rng):
    frame = pd.DataFrame(rng.normal(size=(40, 3)), columns=["a", "b", "c"])
    spec = Dataset.from_arrays(frame, frame["a"] > 0).spec
    reordered = frame[["c", "a", "b"]].assign(extra="text")
    np.testing.assert_array_equal(spec.prepare_inputs(reordered).split.x[..., 0], frame)
    with pytest.raises(DataError, match="Missing: b"):
        spec.prepare_inputs(frame[["a", "c"]])


def test_columns_are_matched_between_csv_files_and_data_frames(tmp_path, rng):
    frame = pd.DataFrame(rng.normal(size=(40, 4)), columns=["re0", "im0", "re1", "im1"]).assign(kind=["a", "b"] * 20)
    frame.to_csv(tmp_path / "train.csv", index=False)
    reordered = frame[["re1", "im1", "kind", "re0", "im0"]]
    reordered.to_csv(tmp_path / "new.csv", index=False)
    from_file = load_dataset(tmp_path / "train.csv", target_key="kind")
    np.testing.assert_allclose(from_file.spec.prepare_inputs(reordered).split.x, from_file.train.x)
    assert str(from_file.spec).splitlines()[2:] == ["Inputs   re0, im0, re1, im1", "Targets  kind"]
    from_frame = Dataset.from_arrays(frame.drop(columns="kind"), frame["kind"])
    (inputs,) = from_frame.spec.read_inputs([tmp_path / "new.csv"])
    np.testing.assert_allclose(inputs.split.x, from_frame.train.x)


def test_one_csv_target_column_has_no_channel_axis(tmp_path, rng):
    pd.DataFrame(rng.normal(size=(40, 3)), columns=["a", "b", "price"]).to_csv(tmp_path / "data.csv", index=False)
    assert not load_dataset(tmp_path / "data.csv", target_key="price", layout="table").spec.targets.has_channel_axis


@pytest.mark.parametrize(
    ("dtype", "peak", "suffix"), [("uint16", 200, "png"), ("uint8", 1, "png"), ("float32", 9, "tif")]
)
def test_image_files_are_scaled_alike_in_training_and_prediction(dtype, peak, suffix, tmp_path, rng):
    for index in range(24):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        pixels = rng.integers(peak + 1, size=(9, 9)).astype(dtype)
        Image.fromarray(pixels).save(tmp_path / str(index % 2) / f"{index}.{suffix}")
    dataset = load_dataset(tmp_path)
    for inputs in (*dataset.spec.read_inputs([tmp_path]), dataset.spec.read_labeled(tmp_path)):
        np.testing.assert_array_equal(inputs.split.x[:] / inputs.divisor, dataset.train.x[:])


def test_pixels_are_accepted_in_both_ranges(digit_spec, digit_arrays):
    x = digit_arrays["x_test"]
    assert [digit_spec.prepare_inputs(values).divisor for values in (x, x / 255, x // 255)] == [1, 1 / 255, 1]
    assert "converted" in digit_spec.prepare_inputs(x / 255).notes[0]


def test_counts_are_not_mistaken_for_pixels(rng):
    x, y = rng.integers(2, size=(200, 16)), np.arange(200) % 2
    assert Dataset.from_arrays(x, y).spec.prepare_inputs(3 * x).divisor == 1
    images = x.reshape(200, 4, 4)
    assert Dataset.from_arrays(images, y, test_data=(3 * images, y)).spec.prepare_inputs(3 * images).divisor == 1


@pytest.mark.parametrize("factor", [1e-6, 1e-2, 1e2, 1e3])
def test_other_units_raise_an_error_with_both_scales(factor, digit_spec, digit_arrays):
    with pytest.raises(DataError, match="another scale") as error:
        digit_spec.prepare_inputs(digit_arrays["x_test"] * factor)
    scales = [float(text) for text in re.findall(r"(?:reach|training) ([\d.e+-]*\d)", str(error.value))]
    assert scales == pytest.approx([255 * factor, 255], rel=0.02)


@pytest.mark.parametrize("count", [1, 5, 300])
@pytest.mark.parametrize("shape", [(16,), (16, 2), (9, 9)])
def test_one_strong_example_is_reported_among_any_number_of_others(shape, count, rng):
    x = generate_complex(rng, 300, *shape)
    spec = Dataset.from_arrays(x, np.arange(300) % 2).spec
    x = x[:count].copy()
    x[-1] *= 1e4
    with pytest.raises(DataError, match="another scale"):
        spec.prepare_inputs(x)
    if count > 1:
        x[-1] /= 1e8
        assert f"weaker), so the results may be wrong: x[{count - 1}]" in spec.prepare_inputs(x).notes[0]


@pytest.mark.parametrize("factor", [1e-4, 1e4])
def test_outliers_of_the_test_split_are_reported_but_never_rejected(factor, rng):
    x, y = rng.normal(size=(240, 16, 1)), np.arange(240) % 2
    x[200] *= factor
    spec = Dataset.from_arrays(x[:200], y[:200], test_data=(x[200:], y[200:])).spec
    for inputs in (spec.prepare_inputs(x[200:]), spec.prepare_inputs(x[200])):
        assert inputs.divisor == 1 and "x[0]" in inputs.notes[0]


def test_signals_of_very_different_magnitudes_are_not_mistaken_for_other_units(rng):
    x, y = rng.normal(size=(300, 16, 1)) * np.logspace(-4, 0, 300)[:, None, None], np.arange(300) % 2
    dataset = Dataset.from_arrays(x, y, test_data=(x[:4], y[:4]))
    assert dataset.spec.prepare_inputs(x[:1]).divisor == 1 and dataset.train.clip_limit is None


@pytest.mark.parametrize("count", [1, 2, 9])
def test_peak_in_every_image_does_not_affect_the_units(count, rng):
    plain = rng.normal(size=(50, 16, 16, 2)).view(complex)
    x, y = plain.copy(), np.arange(50) % 2
    x[:, 3, 3] = 1000
    dataset = Dataset.from_arrays(x, y, test_data=(x, y))
    assert dataset.spec.prepare_inputs(x[:count]).divisor == dataset.spec.prepare_inputs(plain[:count]).divisor == 1
    assert float(re.search(r"peak at (\d+) times", str(dataset))[1]) == pytest.approx(1000 / 3, rel=0.15)
    for factor in (1e-3, 1e3):
        with pytest.raises(DataError, match="another scale"):
            dataset.spec.prepare_inputs(x[:count] * factor)


@pytest.mark.parametrize("dtype", ["float32", "float64", ">f8"])
def test_examples_are_recognized_after_shuffling_and_casting(dtype, rng):
    x, y = rng.normal(size=(250, 12, 1)), np.arange(250) % 2
    dataset = Dataset.from_arrays(x[:200], y[:200])
    expected = np.full(250, "", "U5")
    for name, split in dataset.splits.items():
        expected[split.indices] = name
    order = rng.permutation(250)
    inputs = dataset.spec.prepare_inputs(x[order].astype(dtype))
    np.testing.assert_array_equal(find_example_splits(inputs, dataset.compute_example_hashes()), expected[order])


def test_pixels_are_recognized_in_the_other_range(digit_arrays):
    x, y = digit_arrays["x_train"], digit_arrays["y_train"]
    scaled = x.astype("float32") / 255
    cases = [(Dataset.from_arrays(x, y), scaled), (Dataset.from_arrays(scaled, y), x)]
    for dataset, new_x in [*cases, (load_dataset("mnist-sample"), scaled)]:
        assert all(find_example_splits(dataset.spec.prepare_inputs(new_x), dataset.compute_example_hashes()) != "")


def test_quantized_time_series_is_recognized_sample_by_sample(rng):
    x = rng.integers(-8, 8, 1200).astype(float)
    dataset = Dataset.from_arrays(x[:1000], rng.normal(size=1000))
    split_names = find_example_splits(dataset.spec.prepare_inputs(x[100:]), dataset.compute_example_hashes())
    assert split_names.tolist() == ["train"] * 700 + ["val"] * 100 + ["test"] * 100 + [""] * 200
