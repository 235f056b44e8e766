"""Every common way of saving data gives the same batches. Invalid or ambiguous data raises an error."""

import zipfile

import numpy as np
import pytest

from scnn.data import Dataset, lazy_array, load_dataset
from scnn.errors import ConfigError, DataError
from tests.data.containers import WRITERS
from tests.data.helpers import assert_same_batches, generate_complex, get_batches, load_arrays, stack_iq


def map_role(role, function):
    return lambda arrays: {key: function(value) if key[0] == role else value for key, value in arrays.items()}


def map_key(key, function):
    return lambda arrays: arrays | {key: function(arrays[key])}


VARIANTS = {
    "upper-case keys": lambda arrays: {key.upper(): value for key, value in arrays.items()},
    "a pickled extra": lambda arrays: arrays | {"notes": np.array([{"a": 1}])},
    "no channel axis": map_role("x", lambda x: x[..., 0]),
    "examples last": map_role("x", lambda x: np.moveaxis(x, 0, -1)),
    "float64 0-255": map_role("x", lambda x: x.astype(float)),
    "float64 0-1": map_role("x", lambda x: x / 255),
    "float32 0-1": map_role("x", lambda x: x.astype("float32") / 255),
    "big-endian int32": map_role("x", lambda x: x.astype(">i4")),
    "16 bits": map_role("x", lambda x: x.astype("uint16") * 257),
    "Fortran order": map_role("x", np.asfortranarray),
    "a column": map_role("y", lambda y: y[:, None]),
    "a row": map_role("y", lambda y: y[None]),
    "one-hot": map_role("y", lambda y: np.eye(10)[y]),
    "one-hot columns": map_role("y", lambda y: np.eye(10)[y].T),
    "both last": lambda arrays: VARIANTS["examples last"](VARIANTS["one-hot columns"](arrays)),
    "one-hot training labels": map_key("y_train", lambda y: np.eye(10, dtype=bool)[y]),
    "from 1": map_role("y", lambda y: y + 1.0),
    "numerals from 1": map_role("y", lambda y: (y + 1).astype(str)),
    "words": map_role("y", lambda y: np.array(list("abcdefghié"))[y]),
    "bytes": map_role("y", lambda y: np.array(list("abcdefghij"), "S")[y]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_same_batches(variant, digit_arrays, tmp_path):
    expected = load_arrays(tmp_path, digit_arrays)
    batches = get_batches(expected)
    assert batches[0][0].max() == 1 and [len(y) for _, y in batches] == [270, 30, 40]
    assert_same_batches(load_arrays(tmp_path, VARIANTS[variant](digit_arrays)), expected)


INVALID_VARIANTS = {
    "channels first": map_role("x", lambda x: x.transpose(0, 3, 1, 2)),
    "x_test contains NaN": map_key("x_test", lambda x: np.where(x == 255, np.nan, x)),
    "y_train contains NaN": map_key("y_train", lambda y: np.where(y == 3, np.nan, y)),
    "299 targets for 300": map_key("y_train", lambda y: y[1:]),
    "39 targets for 40": map_key("y_test", lambda y: y[1:]),
    "x_test is empty": map_key("x_test", lambda x: x[:0]),
    "not in the training data: 10": map_key("y_test", lambda y: y + 1),
    "pickle": map_key("y_train", lambda y: y.astype(object)),
    "y_val": lambda arrays: arrays | {"x_val": arrays["x_test"]},
    "X_train": lambda arrays: arrays | {"X_train": arrays["x_test"]},
    "another scale": map_key("x_test", lambda x: x / 255),
    "real data": map_key("x_test", lambda x: x * 1j),
    "examples of shape": map_key("x_test", lambda x: x[:, 1:]),
    "height, width": map_role("x", lambda x: x[..., None]),
    "not one-hot": map_role("y", lambda y: np.eye(10)[y] * 0.9),
    'task="classify"': map_role("y", lambda y: y + 0.5),
    "one class": map_role("y", lambda y: 0 * y),
    "all zeros": map_role("x", lambda x: 0 * x),
}


@pytest.mark.parametrize("message", INVALID_VARIANTS)
def test_invalid_data_raises_an_error_that_names_the_cause(message, digit_arrays, tmp_path):
    with pytest.raises(DataError, match=message):
        load_arrays(tmp_path, INVALID_VARIANTS[message](digit_arrays))


def test_missing_truncated_and_oversized_files(digit_arrays, tmp_path):
    path = tmp_path / "data.npz"
    with pytest.raises(DataError, match="No such file"):
        load_dataset(path)
    load_arrays(tmp_path, digit_arrays)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(DataError, match="truncated"):
        load_dataset(path)
    with zipfile.ZipFile(path, "w") as archive:
        for key in digit_arrays:
            with archive.open(f"{key}.npy", "w") as member:
                header = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 32, 32)}
                np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(DataError, match="limit is 8 GiB"):
        load_dataset(path)


@pytest.mark.parametrize("options", [{"layout": "rows"}, {"task": "fit"}, {"examples": 0.5}, {"iq": True}])
def test_invalid_options_are_named(options):
    with pytest.raises(ConfigError, match=f"`{next(iter(options))}`"):
        load_dataset("mnist-sample", **options)


@pytest.mark.parametrize(
    ("x_shape", "y", "keyword", "options"),
    [
        ((60, 2, 16), np.arange(60) % 2, "iq", {"iq": True}),
        ((60, 2, 9, 9), np.arange(60) % 2, "iq", {"iq": True}),
        ((60, 16), np.arange(60) % 3 / 2, "task", {"task": "classify"}),
        ((60, 16, 1), np.arange(60), "task", {"task": "regress"}),
        ((60, 16), np.arange(960).reshape(60, 16) % 3, "task", {"task": "regress"}),
        ((60,), np.arange(60) % 3, "task", {"task": "classify"}),
        ((60, 4), np.sin(np.arange(60)), "layout", {"layout": "table"}),
        ((60, 16), np.sin(np.arange(60)), "layout", {"layout": "table"}),
        ((60,), np.linspace(0, 1, 60), "layout", {"layout": "table"}),
        ((60,), np.linspace(1, 2, 60) * np.exp(1j * np.arange(60)), "layout", {"layout": "table"}),
        ((60, 60), np.arange(60) % 3, "examples", {"examples": "last"}),
    ],
)
def test_ambiguous_data_names_the_deciding_keyword(x_shape, y, keyword, options, tmp_path, rng):
    arrays = {"x": rng.normal(size=x_shape), "y": y}
    with pytest.raises(DataError, match=f"`{keyword}="):
        load_arrays(tmp_path, arrays)
    assert len(load_arrays(tmp_path, arrays, **options).train.indices) == 49


@pytest.mark.parametrize(
    ("x_shape", "y", "message"),
    [
        ((100, 128), np.ones((99, 128)), "99 targets for 100"),
        ((50, 128), np.ones((49, 128)), "49 targets for 50"),
        ((500,), np.arange(500) % 4, "like classes"),
    ],
)
def test_mismatched_targets_are_not_reinterpreted(x_shape, y, message, tmp_path, rng):
    with pytest.raises(DataError, match=message):
        load_arrays(tmp_path, {"x": rng.normal(size=x_shape), "y": y})


@pytest.mark.parametrize(
    ("generate_targets", "are_classes"),
    [
        pytest.param(lambda rng: rng.integers(100, 900, 20000), False, id="prices"),
        pytest.param(lambda rng: rng.integers(4096, size=60000), False, id="12-bit samples"),
        pytest.param(lambda rng: rng.integers(256, size=20000), False, id="8-bit samples"),
        pytest.param(lambda rng: rng.integers(18, 90, 2000), False, id="ages"),
        pytest.param(lambda rng: rng.poisson(10 * rng.exponential(size=9000)).clip(0, 60), False, id="counts"),
        pytest.param(lambda rng: rng.integers(10**5, size=30), False, id="30 prices"),
        pytest.param(lambda rng: rng.integers(100, size=5000), True, id="100 classes"),
        pytest.param(lambda rng: np.arange(4000) % 1000, True, id="1000 balanced classes"),
        pytest.param(lambda rng: rng.choice([-1, 5, 700], 100), True, id="arbitrary codes"),
    ],
)
def test_integers_are_classes_only_if_they_are_class_codes(generate_targets, are_classes, rng):
    y = generate_targets(rng)
    x = rng.normal(size=(len(y), 3))
    if are_classes:
        assert len(Dataset.from_arrays(x, y).spec.class_names) == len(set(y))
    else:
        with pytest.raises(DataError, match="`task="):
            Dataset.from_arrays(x, y)


@pytest.mark.parametrize(
    ("y_shape", "is_complex", "layout", "expected"),
    [
        ((60,), False, "table", (1, False, False)),
        ((60, 3), True, "table", (3, True, False)),
        ((60, 16), True, "examples", (1, True, True)),
        ((60, 16, 3), False, "examples", (3, False, True)),
    ],
)
def test_targets_decide_the_task(y_shape, is_complex, layout, expected, rng):
    y = generate_complex(rng, *y_shape)
    spec = Dataset.from_arrays(generate_complex(rng, 60, 16), y if is_complex else y.real).spec
    assert (spec.layout, spec.targets[:3]) == (layout, expected)


def test_table_has_independent_rows_and_a_target_vector(rng):
    x = rng.normal(size=(200, 4))
    x = x[np.argsort(x.sum(axis=1))]
    dataset = Dataset.from_arrays(x, 2 * x, layout="table")
    assert dataset.spec.input_shape == (4, 1) and dataset.spec.targets[:3] == (4, False, False)
    assert dataset.test.indices.min() < 50 and dataset.test.indices.max() > 150
    np.testing.assert_allclose(dataset.spec.targets.means, 2 * x[dataset.train.indices].mean(axis=0))
    assert Dataset.from_arrays(x, x[:, 0] > 0).spec.layout == "table"
    assert Dataset.from_arrays(x, 2 * x, layout="signal").spec.input_shape == (None, 4)


def test_image_stack_with_the_examples_last(tmp_path, rng):
    x = generate_complex(rng, 30, 12, 12)
    arrays = {"x": np.moveaxis(x, 0, -1), "y": np.moveaxis(2 * x, 0, -1)}
    with pytest.raises(DataError, match='examples="last"'):
        load_arrays(tmp_path, arrays)
    dataset = load_arrays(tmp_path, arrays, examples="last")
    assert_same_batches(dataset, Dataset.from_arrays(x, 2 * x))
    assert "x has its examples on the last axis" in str(dataset)


@pytest.mark.parametrize(
    ("channel_count", "store", "iq"),
    [
        (3, np.transpose, False),
        (3, lambda z: z[None], False),
        (1, np.transpose, False),
        (1, np.ravel, False),
        (1, lambda z: stack_iq(z[:, 0]), True),
        (1, lambda z: stack_iq(z[:, 0], 0), True),
        (3, stack_iq, True),
    ],
)
def test_time_series_layouts_give_the_same_batches(channel_count, store, iq, tmp_path, rng):
    x = generate_complex(rng, 500, channel_count)
    arrays = {"x_train": x[:400], "y_train": 2 * x[:400], "x_test": x[400:], "y_test": 2 * x[400:]}
    expected = load_arrays(tmp_path, arrays)
    assert expected.spec.input_shape == (None, channel_count)
    assert_same_batches(load_arrays(tmp_path, {key: store(z) for key, z in arrays.items()}, iq=iq), expected)


def test_long_lazy_table_gives_the_same_spec(tmp_path, monkeypatch, rng):
    x, y = rng.normal(size=(6000, 2)), rng.normal(size=6000)
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", 0)
    dataset = load_dataset(WRITERS["npy"](tmp_path / "data", {"x": x, "y": y}), layout="table")
    assert isinstance(dataset.train.y, lazy_array.LazyArray)
    assert dataset.to_record() == Dataset.from_arrays(x, y, layout="table").to_record()


def test_iq_files_in_class_directories_are_signals(tmp_path, rng):
    for index in range(24):
        (tmp_path / str(index % 2)).mkdir(exist_ok=True)
        np.save(tmp_path / str(index % 2) / f"{index}.npy", rng.normal(size=(2, 64)))
    spec = load_dataset(tmp_path, iq=True).spec
    assert (spec.layout, spec.input_shape) == ("examples", (64, 1))


def test_numerals_among_other_labels_stay_text(rng):
    x, y = rng.normal(size=(30, 20)), np.array(["01", "02", "noise"])[np.arange(30) % 3]
    assert Dataset.from_arrays(x, y, test_data=(x[:2], y[:2])).test.y.tolist() == [0, 1]


@pytest.mark.parametrize(("dtype", "bit_depth"), [("uint8", 8), ("uint16", 12), ("uint16", 16), ("uint32", 24)])
def test_unsigned_iq_is_centered_in_training_and_prediction(dtype, bit_depth, rng):
    codes = rng.integers(2**bit_depth, size=(300, 2), dtype=dtype)
    expected = (codes - (2**bit_depth - 1) / 2) @ [[1], [1j]]
    dataset = Dataset.from_arrays(codes, codes[::-1], iq=True)
    np.testing.assert_array_equal(dataset.test.x, expected)
    np.testing.assert_array_equal(dataset.test.y, expected[::-1])
    assert f"subtracting {(2**bit_depth - 1) / 2}" in str(dataset)
    for x in (codes, codes.astype(float), expected, stack_iq(expected[:, 0])):
        np.testing.assert_array_equal(dataset.spec.prepare_inputs(x).split.x, expected)


def test_values_beyond_the_training_range_are_not_clipped(digit_arrays, tmp_path):
    validation = {"x_val": digit_arrays["x_test"] * -2.0, "y_val": digit_arrays["y_test"]}
    (_, y), (x, _), _ = get_batches(load_arrays(tmp_path, digit_arrays | validation))
    assert len(y) == 300 and x.min() == -2


@pytest.mark.parametrize("outlier", [300.0, 1e6, -1e30, 1e9j])
@pytest.mark.parametrize("index", [np.s_[7, 3, 3], np.s_[::50, 3, 3]], ids=["one", "2% of the examples"])
def test_outliers_are_clipped_and_change_no_other_input(outlier, index, digit_arrays, tmp_path):
    clean = map_role("x", lambda x: x * np.ones_like(outlier))(digit_arrays)
    corrupted = {key: value.copy() for key, value in clean.items()}
    corrupted["x_train"][index] = corrupted["x_test"][0, 3, 3] = outlier
    expected, actual = (get_batches(load_arrays(tmp_path, arrays)) for arrays in (clean, corrupted))
    for (expected_x, _), (x, _) in zip(expected[:2], actual[:2], strict=True):
        assert abs(x).max() <= 16.001
        x[:, 3, 3] = expected_x[:, 3, 3]
        assert np.array_equal(x, expected_x)
    assert abs(actual[2][0]).max() == pytest.approx(abs(outlier) / 255)
    assert ("clipped to 4.08e+03" in str(load_arrays(tmp_path, corrupted))) == (abs(outlier) > 16 * 255)


@pytest.mark.parametrize("shape", [(200, 32), (200, 12, 12), (20000,)])
def test_regression_inputs_are_never_clipped(shape, rng):
    x = generate_complex(rng, *shape)
    x[: len(x) // 50] *= 300
    dataset = Dataset.from_arrays(x, 0.5j * x)
    for inputs, y in get_batches(dataset):
        np.testing.assert_allclose(0.5j * inputs.view("complex64") * dataset.spec.scaling.unit, y, rtol=1e-5)
    assert "not clipped" in str(dataset)


def test_magnitudes_that_identify_a_class_are_not_clipped(rng):
    y = np.repeat([0, 1, 2], [188, 6, 6])
    x = rng.normal(size=(200, 16, 1)) * np.array([1, 100, 1000])[y, None, None]
    assert Dataset.from_arrays(x, y).train.clip_limit is None


def test_table_column_in_large_units_is_neither_clipped_nor_rejected(rng):
    x, y = rng.normal(size=(400, 4)), np.arange(400) % 2
    x[::21, 2] = rng.uniform(1e5, 2e5, 20)
    x[np.arange(400) % 21 > 0, 2] = 0
    dataset = Dataset.from_arrays(x, y)
    assert dataset.train.clip_limit is None and dataset.spec.prepare_inputs(x[:1]).notes == ()
    x[5, 0] = 1e12
    assert Dataset.from_arrays(x, y).train.clip_limit < 1e7
