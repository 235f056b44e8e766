"""`Dataset`: creation from arrays, records, pickling, and runs of earlier record formats."""

import hashlib
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse

from scnn.data import Dataset, DataSource, DataSpec, lazy_array, load_dataset
from scnn.data.migration import create_spec_from_format_2
from scnn.errors import ConfigError, DataError
from tests.data.helpers import assert_same_batches, generate_complex, get_batches, load_arrays


@pytest.mark.parametrize("convert", [np.ndarray.tolist, pd.DataFrame, keras.ops.convert_to_tensor])
def test_from_arrays_accepts_array_likes(convert, rng):
    x, y = rng.normal(size=(40, 3)).astype("float32"), np.arange(40) % 2
    expected = Dataset.from_arrays(x, y)
    assert_same_batches(Dataset.from_arrays(convert(x), convert(y)), expected)
    assert x.flags.writeable and not expected.train.x.flags.writeable


@pytest.mark.parametrize("dtype", ["str", "object", "category"])
def test_from_arrays_accepts_pandas_text(dtype, rng):
    y = pd.Series(["cat", "dog"] * 20, dtype=dtype)
    x = pd.DataFrame({"weight": rng.normal(size=40), "is_indoor": np.arange(40) % 3 == 0})
    dataset = Dataset.from_arrays(x, y, groups=pd.Series(list("abcde") * 8, dtype=dtype))
    assert dataset.spec.class_names == ("cat", "dog") and dataset.train.x.dtype == float


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": [0, 1] * 19}, "y has 38 targets for 40"),
        ({"y": [0, 1, 0]}, "y has 3 targets for 40"),
        ({"y": None}, "y is empty, or is not an array"),
        ({"y": ["a", "b", None, "a"] * 10}, "y without missing values.*row 2"),
        ({"x": [[1, 2], [3]] * 20}, "examples of x to have the same shape"),
        ({"x": np.where(np.arange(120) == 22, np.nan, 1).reshape(40, 3)}, "x contains NaN.*index 7"),
        ({"x": np.ma.masked_equal(np.eye(40), 0)}, "masked"),
        ({"x": [["a", "b"]] * 40}, "x to hold real or complex numbers"),
        ({"groups": range(39)}, "`groups`"),
        ({"groups": [np.nan] * 40}, "`groups` contains NaN"),
        ({"validation_data": np.ones((2, 3))}, "`validation_data` to be a tuple"),
        ({"test_data": (np.ones((5, 4)), [0] * 5)}, r"test_data\[0\] to hold examples of shape"),
    ],
)
def test_from_arrays_names_the_invalid_argument(arguments, message, rng):
    with pytest.raises(DataError, match=message):
        Dataset.from_arrays(**{"x": rng.normal(size=(40, 3)), "y": [0, 1] * 20} | arguments)


def test_complex_inputs_are_packed_and_divided_by_their_99th_percentile(rng):
    z, y = rng.normal(size=(20, 12, 40, 4)).view(complex), np.arange(20) % 3
    x, _ = get_batches(Dataset.from_arrays(z, y, test_data=(z, y)))[2]
    np.testing.assert_allclose(x.view("complex64"), z / np.quantile(abs(z), 0.99, method="lower"), rtol=1e-6)


def test_summary_escapes_control_characters(rng):
    dataset = Dataset.from_arrays(rng.normal(size=(40, 9, 9)), ["a\x1b[2Jb", "c"] * 20, name="chips")
    assert repr(dataset).splitlines() == [
        "Data     chips: 33 training, 3 validation and 4 test images of 9x9x1",
        r"Task     classify into 2 classes: a\x1b[2Jb, c",
    ]


def test_spatial_ranks_decide_between_images_and_signals(tmp_path, rng):
    x = rng.normal(size=(40, 12, 10))
    images = load_arrays(tmp_path, {"x": x, "y": 2 * x})
    signals = images.for_spatial_ranks([1])
    assert images.for_spatial_ranks([2]) is images and images.spec.input_shape == (12, 10, 1)
    assert signals.spec.input_shape == (12, 10) and signals.spec.targets.channels == 10
    assert signals.to_record() == signals.source.load().to_record()
    assert signals.for_spatial_ranks([2]).to_record() == images.to_record()
    assert Dataset.from_arrays(x, x[..., :3]).spec.input_shape == (12, 10)


@pytest.mark.parametrize("is_lazy", [False, True])
def test_pickling_preserves_a_derived_dataset(is_lazy, tmp_path, monkeypatch, rng):
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", 0 if is_lazy else 2**30)
    x = rng.normal(size=(200, 12, 10))
    for name, array in {"x_train": x[:150], "x_test": x[150:], "y_train": [0, 1] * 75, "y_test": [0, 1] * 25}.items():
        np.save(tmp_path / f"{name}.npy", array)
    dataset = load_dataset(tmp_path).for_spatial_ranks([1]).select_fold(1, 4).select_train_subset(20, 0)
    dataset = dataset.with_input_unit(2.0)
    assert isinstance(dataset.train.x, lazy_array.LazyArray) == is_lazy
    np.testing.assert_array_equal(dataset.test.x[dataset.test.indices], x[dataset.test.indices])
    pickled = pickle.dumps(dataset)
    assert (len(pickled) < 2000) == is_lazy
    assert_same_batches(pickle.loads(pickled), dataset)


def test_record_identifies_the_data_its_layout_and_its_groups(rng):
    x, y, groups = generate_complex(rng, 200), generate_complex(rng, 200), np.arange(200) // 20
    datasets = [
        Dataset.from_arrays(x, y),
        Dataset.from_arrays(x, -y),
        Dataset.from_arrays(x, y, layout="table"),
        Dataset.from_arrays(x, y, groups, layout="table"),
        Dataset.from_arrays(x, y, groups // 2, layout="table"),
    ]
    records = [json.loads(json.dumps({"data": dataset.to_record()})) for dataset in datasets]
    assert np.array_equal([[dataset.matches_record(record) for record in records] for dataset in datasets], np.eye(5))
    assert datasets[0].for_record(records[0]) is datasets[0]


def test_source_round_trips_through_json():
    source = DataSource("data.csv", target_key="price", layout="table", data_dir="cache").to_absolute()
    assert DataSource.from_dict(json.loads(json.dumps(source.to_dict()))) == source


def create_format_2_record(x, y, examples=None, **data):
    """Return a migrated record with the digest that version 0.3.2 computed."""
    digest = hashlib.sha256(x.tobytes() + y.tobytes()).hexdigest()
    defaults = {"digest": {"train": digest}, "complex": x.dtype.kind == "c", "scale": 1.0, "white": None, "classes": []}
    record = {"data": defaults | data, "inputs": {"unit": 2.0, "peaks": [1.0, 300.0]}}
    record["data"]["spec"] = create_spec_from_format_2(record, examples)
    return record


def test_migrated_run_keeps_the_rows_that_it_was_tested_on():
    x = (np.arange(1, 46) % 30.0)[:, None] * np.ones(12)
    y = np.repeat([0, 1], [40, 5]).astype("uint8")
    record = create_format_2_record(x, y, shape=[12, 1], classes=["0", "1"])
    dataset = Dataset.from_arrays(x, y)
    migrated = dataset.for_record(record)
    assert dataset.matches_record(record) and migrated.matches_record({"data": migrated.to_record()})
    assert (migrated.test.indices.tolist(), migrated.val.indices.tolist()) == (
        [5, 18, 30, 37],
        [1, 6, 25, 44],
    )  # from 0.3.2
    assert migrated.spec.layout == "examples" and dataset.test.indices.tolist() != migrated.test.indices.tolist()


def test_migrated_run_keeps_uncentered_iq_samples(rng):
    codes, y = rng.integers(256, size=(40, 16, 2), dtype="uint8"), np.arange(40, dtype="uint8") % 2
    z = codes.astype("float32").view("complex64")
    record = create_format_2_record(z, y, shape=[16, 1], classes=["0", "1"])
    dataset = Dataset.from_arrays(codes, y, iq=True)
    assert dataset.matches_record(record)
    np.testing.assert_array_equal(dataset.for_record(record).test.x, z)
    np.testing.assert_array_equal(DataSpec.from_dict(record["data"]["spec"]).prepare_inputs(codes).split.x, z)


@pytest.mark.parametrize(("column_count", "shape"), [(4, [None, 4]), (12, [12, 1])])
def test_migrated_source_needs_no_layout(column_count, shape, tmp_path, rng):
    x, y = rng.normal(size=(200, column_count)), rng.normal(size=200)
    np.savez(tmp_path / "data.npz", x=x, y=y)
    values = {"channels": 1, "complex": False, "per_position": shape[0] is None, "means": [0.0], "deviations": [1.0]}
    record = create_format_2_record(x, y, shape=shape, values=values)
    stored = {"name": str(tmp_path / "data.npz"), "data_dir": None, "iq": False, "task": None, "ranks": [1]}
    assert DataSource.from_dict(stored | {"examples": None}).load_for_record(record).matches_record(record)


@pytest.mark.parametrize(("examples", "count"), [(None, 3), (None, 20), ("last", 16)])
def test_migrated_spec_reads_examples_on_the_last_axis(examples, count, rng):
    x = rng.normal(size=(16, count))
    record = create_format_2_record(x, x, examples, shape=[16, 1], classes=["0", "1"])
    np.testing.assert_array_equal(DataSpec.from_dict(record["data"]["spec"]).prepare_inputs(x).split.x[..., 0], x.T)


def test_committed_records_of_format_2_migrate():
    records = [json.loads(path.read_bytes()) for path in (Path(__file__).parents[2] / "results").rglob("*.json")]
    records = [record for record in records if record.get("format") == 2]
    specs = [DataSpec.from_dict(create_spec_from_format_2(record)) for record in records]
    assert [spec.scaling.unit for spec in specs] == [record["inputs"]["unit"] for record in records]
    assert {spec.sample_rate for spec in specs} == {None, 8000}


@pytest.fixture
def frame(rng):
    return pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "c"])


def test_target_columns_are_matched_by_name(frame):
    y = frame[["a", "b"]].set_axis(["u", "v"], axis=1) * 2
    dataset = Dataset.from_arrays(frame, y, test_data=(frame, y[["v", "u"]]), layout="table")
    np.testing.assert_array_equal(dataset.test.y, y)
    np.testing.assert_array_equal(dataset.spec.prepare_labeled(frame, y[["v", "u"]]).split.y, y)


@pytest.mark.parametrize(("convert", "message"), [(pd.DataFrame, "Missing: am"), (np.asarray, "Received: 2 columns")])
def test_one_hot_targets_need_every_column_of_training(convert, message, frame):
    labels = np.array(["am", "fm", "pm"] * 20)
    test_data = frame[labels != "am"].to_numpy(), convert(pd.get_dummies(labels[labels != "am"]))
    with pytest.raises(DataError, match=message):
        Dataset.from_arrays(frame, convert(pd.get_dummies(labels)), test_data=test_data)


def test_iq_columns_of_a_data_frame_are_found_by_name(rng):
    z = generate_complex(rng, 1000)
    x, y = pd.DataFrame({"Q": z.imag, "I": z.real}), pd.DataFrame({"out_im": z.real, "out_re": -z.imag})
    dataset = Dataset.from_arrays(x, y, iq=True)
    np.testing.assert_array_equal(dataset.test.x[:, 0], z)
    np.testing.assert_array_equal(dataset.test.y[:, 0], 1j * z)
    assert "pass `iq=True`" in str(Dataset.from_arrays(x, y, layout="signal"))


def test_pandas_indices_in_different_orders_are_rejected(frame):
    y = frame.a > 0
    spec = Dataset.from_arrays(frame[::-1], y[::-1]).spec
    for call in (
        lambda: Dataset.from_arrays(frame, y[::-1]),
        lambda: Dataset.from_arrays(frame, y, groups=frame.b.round()[::-1]),
        lambda: Dataset.from_arrays(frame, y, test_data=(frame[::-1], y)),
        lambda: spec.prepare_labeled(frame, y[::-1]),
    ):
        with pytest.raises(DataError, match="same index in two orders"):
            call()


def test_from_arrays_names_the_cause_of_invalid_data(frame):
    y = np.arange(60) % 2
    for arguments, message in [
        ((frame.assign(label=y), pd.Series(y, name="label")), "column label in both x and y"),
        ((frame.assign(city="Oslo"), y), "other values in city"),
        ((frame.assign(day=pd.Timestamp("2020")), y), "other values in day"),
        ((sparse.csr_array(frame), y), "sparse matrix"),
        ((frame, None), "y is .* not an array.*NoneType"),
        ((frame, y, "speaker"), "groups is .* not an array.*str"),
        ((frame, ["am", "fm"] * 29 + ["am", np.nan]), "NaN or None in row 59"),
        ((frame, frame.a.map("{:.3f}".format)), "distinct numbers as text"),
    ]:
        with pytest.raises(DataError, match=message):
            Dataset.from_arrays(*arguments)


def test_from_arrays_reads_records_as_complex_values(rng):
    z = generate_complex(rng, 40, 8, 1)
    dataset = Dataset.from_arrays(z.view([("re", "f4"), ("im", "f4")]), np.arange(40) % 2)
    np.testing.assert_array_equal(dataset.train.x, z)


def test_summary_reports_misleading_scales(frame):
    x = frame.to_numpy()
    assert Dataset.from_arrays(x, x[:, :2], layout="table").notes == ()
    assert "largest dominate the loss" in str(Dataset.from_arrays(x, x[:, :2] * [1, 1e3], layout="table"))
    dataset = Dataset.from_arrays(x, x[:, 0] + 100, layout="table")
    y = dataset.train.y[dataset.train.indices]
    assert f"predicting the mean scores {10 * np.log10(y.var() / np.mean(y**2)):.1f} dB" in str(dataset)
    assert "counted from 0: 1." in str(Dataset.from_arrays(x + np.array([0, 2.4e9, 100]), x[:, 0] > 0))


def test_keys_may_be_column_positions(tmp_path, frame):
    path = tmp_path / "table.csv"
    frame.assign(label=np.arange(60) % 2, group=np.arange(60) % 5).to_csv(path, header=False, index=False)
    dataset = load_dataset(path, input_key=range(2), target_key=3, group_key=[4])
    np.testing.assert_allclose(dataset.train.x[..., 0], frame[["a", "b"]])
    assert dataset.spec.class_names == ("0", "1") and set(dataset.train.groups) == set(range(5))
    for keyword, value in [("input_key", 1.5), ("group_key", ["a", "b"]), ("test_pattern", ["*a*"])]:
        with pytest.raises(ConfigError, match=f"`{keyword}`"):
            load_dataset(path, **{keyword: value})


def test_row_numbers_without_a_header_cell_are_an_index(tmp_path):
    rows = [f'"{index + 1}",{index % 7}.5,{index % 11},{index % 2}' for index in range(60)]
    (tmp_path / "table.csv").write_text("\n".join(['"a","b","label"', *rows]))
    dataset = load_dataset(tmp_path / "table.csv", target_key="label")
    assert dataset.train.x[:2, :, 0].tolist() == [[0.5, 0], [1.5, 1]]


def test_an_unsupported_format_is_not_reported_as_damaged(tmp_path):
    (tmp_path / "table.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match=r"name ends in one of \.npz.*\.csv"):
        load_dataset(tmp_path / "table.parquet")


def test_one_row_of_a_data_frame_is_matched_by_name(frame):
    spec = Dataset.from_arrays(frame, frame.a > 0).spec
    row = frame.assign(city="Oslo").iloc[0][::-1]
    np.testing.assert_array_equal(spec.prepare_inputs(row).split.x[..., 0], frame[:1])


def test_a_small_column_in_other_units_is_reported(frame):
    x = frame.to_numpy() * [1e3, 1e-3, 1]
    spec = DataSpec.from_dict(Dataset.from_arrays(x, x[:, 0] > 0).spec.to_dict())
    assert spec.prepare_inputs(x).notes == ()
    assert spec.prepare_inputs(x * [1, 1e3, 1]).notes[0].endswith("results may be wrong: x[:, 1].")


@pytest.mark.parametrize(("dtype", "maximum"), [("uint8", 1), ("uint16", 200)])
def test_image_files_far_darker_than_the_training_arrays_are_reported(dtype, maximum, tmp_path, rng):
    x = rng.integers(maximum + 1, size=(40, 16, 16)).astype(dtype)
    Image.fromarray(x[0]).save(tmp_path / "image.png")
    (inputs,) = Dataset.from_arrays(x, np.arange(40) % 2).spec.read_inputs([tmp_path / "image.png"])
    assert "times weaker" in inputs.notes[-1]


def test_summary_reports_splits_that_are_copies(frame, rng):
    x, y, z = frame.to_numpy(), np.arange(60) % 2, generate_complex(rng, 1000)
    assert "validation inputs also occur in the training" in str(Dataset.from_arrays(x, y, validation_data=(x, y)))
    dataset = Dataset.from_arrays(x, y, validation_data=(x + 1, y), test_data=(x + 1, y))
    assert "60 of the 60 validation inputs also occur in the test split" in str(dataset)
    assert "of the test series also occurs in the training" in str(Dataset.from_arrays(z, z, test_data=(z, z)))
