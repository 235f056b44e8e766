"""Label maps: how they are read, split and cropped."""

import pickle

import numpy as np
import pytest

import scnn
from scnn import Dataset
from scnn.data import DataSpec, lazy_array
from scnn.data.segmentation.seen_positions import find_seen_positions
from scnn.data.segmentation.windows import get_rows
from scnn.errors import ConfigError, DataError
from scnn.training.run_directory import load_source
from tests.data.scenes import LABELS, generate_scene, generate_tiles, split_pixels

X, Y = generate_scene()


def get_masks(dataset):
    """Return the labeled positions of each split."""
    masks = {}
    for name, split in dataset.splits.items():
        masks[name] = np.zeros(split.y.shape, bool)
        masks[name][split.indices] = split.y[split.indices] >= 0
    return masks


def load_arrays(directory, options=None, **arrays):
    np.savez(directory / "scene.npz", **arrays)
    return scnn.load_dataset(directory / "scene.npz", **(options or {}))


@pytest.mark.parametrize(("ignore_label", "dtype"), [(0, "uint8"), (255, "uint8"), (-1, "int16"), (0, "float64")])
def test_unlabeled_positions_are_in_no_split_and_no_class(ignore_label, dtype):
    y = Y.astype(dtype)
    y[:, :30] = ignore_label
    dataset = Dataset.from_arrays(X, y, ignore_label=ignore_label)
    assert dataset.spec.class_names == ("3", "7", "20") and dataset.spec.input_shape == (None, None, 2)
    np.testing.assert_array_equal(sum(get_masks(dataset).values())[0], y != ignore_label)
    is_train = get_masks(dataset)["train"][0]
    np.testing.assert_array_equal(LABELS[dataset.train.y[0][is_train]], y[is_train])
    assert sum(dataset.to_record()["examples"].values()) == 72 * 60
    assert f"{ignore_label} is unlabeled" in str(dataset)
    assert DataSpec.from_dict(dataset.spec.to_dict()) == dataset.spec


def test_missing_splits_are_whole_blocks_and_every_class_trains():
    y = Y.copy()
    y[40:43, 40:43] = 99
    dataset = Dataset.from_arrays(X, y)
    assert "blocks of 16x16 pixels" in str(dataset) and "not in the test split: 99" in str(dataset)
    for mask in get_masks(dataset).values():
        assert mask.any()
        np.testing.assert_array_equal(mask[0], mask[0, ::16, ::16].repeat(16, 0).repeat(16, 1)[:72, :90])
    assert set(np.unique(dataset.train.y)) == {-1, 0, 1, 2, 3}


def test_a_class_keeps_more_than_a_fragment_in_training():
    for row in range(0, 64, 16):
        for column in range(0, 64, 16):
            y = Y.copy()
            y[row : row + 16, column : column + 17] = 99  # One block, and one column of the next.
            assert np.count_nonzero(Dataset.from_arrays(X, y).train.y == 3) >= 256


def test_tiles_are_held_out_whole_and_by_group():
    x, y = generate_tiles(24)
    groups = np.arange(24) // 2
    dataset = Dataset.from_arrays(x, y, groups)
    assert sorted(np.concatenate([split.indices for split in dataset.splits.values()])) == list(range(24))
    assert sum(len(set(groups[split.indices])) for split in dataset.splits.values()) == 12
    assert dataset.split_sizes["test"] == 256 * len(dataset.test.indices)


@pytest.mark.parametrize(
    ("x", "y", "options", "input_shape", "map_shape"),
    [
        (X[..., 0].real, Y, {"task": "segment"}, (None, None, 1), (1, 72, 90)),
        (X, Y[..., None], {}, (None, None, 2), (1, 72, 90)),
        (X[None], Y[None], {}, (None, None, 2), (1, 72, 90)),
        (X.view("float32").reshape(72, 90, 2, 2), Y, {"iq": True}, (None, None, 2), (1, 72, 90)),
        (X, Y, {"examples": "first"}, (None, 2), (72, 90)),
        (np.moveaxis(X, 0, -1), Y.T, {"examples": "last", "task": "segment"}, (None, 2), (72, 90)),
        (X.reshape(-1, 2), Y.ravel(), {"layout": "signal", "task": "segment"}, (None, 2), (1, 6480)),
    ],
)
def test_layouts(x, y, options, input_shape, map_shape):
    dataset = Dataset.from_arrays(x, y, **options)
    assert (dataset.spec.task, dataset.spec.input_shape, dataset.train.y.shape) == ("segment", input_shape, map_shape)
    expected = X if input_shape[-1] == 2 else X[..., :1].real
    np.testing.assert_array_equal(dataset.spec.prepare_inputs(x).split.x[:], expected.reshape(*map_shape, -1))


def test_label_maps_of_several_splits_share_one_scene(tmp_path):
    y_train, y_test = split_pixels(Y)
    from_file = load_arrays(tmp_path, {"ignore_label": 0}, x=X, y_train=y_train, y_test=y_test)
    from_arrays = Dataset.from_arrays(X, y_train, test_data=(X.copy(), y_test), ignore_label=0)
    assert from_file.digest == from_arrays.digest
    for dataset in (from_file, from_arrays, pickle.loads(pickle.dumps(from_arrays))):
        masks = get_masks(dataset)
        assert dataset.train.x is dataset.test.x
        np.testing.assert_array_equal(masks["test"][0], y_test > 0)
        np.testing.assert_array_equal(masks["train"][0] ^ masks["val"][0], y_train > 0)


def test_overlapping_label_maps_are_an_error(tmp_path):
    y_train, y_test = split_pixels(Y)
    y_train[0, :5], y_test[0, :5] = Y[0, :5], Y[0, :5]
    with pytest.raises(DataError, match=r"Received: 5 positions labeled in both .*y_train and .*y_test"):
        load_arrays(tmp_path, {"ignore_label": 0}, x=X, y_train=y_train, y_test=y_test)
    with pytest.raises(DataError, match=r"6,480 positions .* `ignore_label`"):
        Dataset.from_arrays(X, y_train, test_data=(X.copy(), y_test))


def test_other_targets_cannot_share_their_inputs(tmp_path):
    with pytest.raises(DataError, match="Expected inputs for each split"):
        load_arrays(tmp_path, x=X, y_train=Y[:, 0], y_test=Y[:, 1])


def test_a_scene_to_predict_stays_on_disk(tmp_path, monkeypatch):
    spec = Dataset.from_arrays(X, Y).spec
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", 0)
    np.save(tmp_path / "scene.npy", X)
    (inputs,) = spec.read_inputs([tmp_path / "scene.npy"])
    assert isinstance(get_rows(inputs.split.x), lazy_array.LazyArray)


def test_training_positions_are_recognized_in_pixels_of_the_other_range(rng):
    x = rng.integers(256, size=(72, 90, 3), dtype="uint8")
    dataset = Dataset.from_arrays(x, Y)
    inputs = dataset.spec.prepare_labeled(x / np.float32(255), Y)
    is_seen = find_seen_positions(inputs.split, inputs.divisor, dataset.compute_example_hashes())
    np.testing.assert_array_equal(is_seen, ~get_masks(dataset)["test"])


@pytest.mark.parametrize(
    ("x", "y", "options"),
    [(X, Y, {}), (X, Y, {"examples": "first"}), (X.reshape(-1, 2), Y.ravel(), {"layout": "signal"})],
)
def test_the_record_of_a_run_on_arrays_says_how_to_read_their_file(x, y, options, tmp_path):
    dataset = Dataset.from_arrays(x, y, ignore_label=3, **options)
    np.savez(tmp_path / "scene.npz", x=x, y=y)
    record = {"config": {"dataset": str(tmp_path / "scene.npz")}, "data": dataset.to_record()}
    assert load_source(tmp_path, record).load().matches_record(record)


def test_folds_partition_the_labeled_positions():
    y_train, y_test = split_pixels(Y)
    dataset = Dataset.from_arrays(X, y_train, test_data=(X, y_test), ignore_label=0)
    folds = [get_masks(dataset.select_fold(index, 3)) for index in range(3)]
    assert (sum(masks["test"] for masks in folds) == 1).all()
    assert all((sum(masks.values()) == 1).all() for masks in folds)


def test_a_training_subset_has_positions_of_a_scene_or_whole_tiles():
    dataset = Dataset.from_arrays(X, Y)
    subset = dataset.select_train_subset(30, seed=1)
    assert subset.split_sizes["train"] == 30 and set(np.unique(subset.train.y)) == {-1, 0, 1, 2}
    assert not (get_masks(subset)["train"] & ~get_masks(dataset)["train"]).any()
    assert len(Dataset.from_arrays(*generate_tiles(20)).select_train_subset(5, seed=1).train.indices) == 5


@pytest.mark.parametrize(
    ("y", "options", "note"),
    [
        (np.where(Y == 3, 255, Y), {}, "pass `ignore_label=255`"),
        (split_pixels(Y)[0], {}, "pass `ignore_label=0`"),
        (Y, {"ignore_label": -1}, "No position of the training labels has `ignore_label=-1`"),
        (generate_scene(field_size=45)[1][:1].repeat(72, 0) + np.arange(72)[:, None] % 2, {}, '`examples="first"`'),
        (Y.astype(int) - 4, {}, "If they are a label map, pass `ignore_label`"),
    ],
)
def test_the_summary_names_the_option_for_another_reading(y, options, note):
    assert note in str(Dataset.from_arrays(X, y, **options))


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        (X, Y[:, 1:], {}, r"Received: x of shape \(72, 90, 2\) and y of shape \(72, 89\)"),
        (np.moveaxis(X, -1, 0), Y, {}, "channels on the last axis"),
        (X[0], Y[0], {}, '`layout="signal"`'),
        (X, Y + 0.5, {}, "to hold integers.*Received: 3.5"),
        (X, np.where(Y == 3, np.nan, Y), {}, "to hold integers.*Received: nan"),
        (X, Y.astype(str), {}, "Received: dtype <U3"),
        (X, Y * (Y == 3), {}, r"at least two classes. Received: \[3\]"),
        (X * np.where(Y == 3, np.nan, 1)[..., None], Y, {}, "NaN or infinity"),
        (X, Y, {"test_data": (X + 1, Y + 1)}, "only the training classes. Received: 4, 8, 21"),
        (X, Y, {"test_data": (X + 1, 0 * Y)}, "to have labeled positions"),
        (X, Y, {"test_data": (1e4 * X, Y)}, "another scale"),
        (X, Y, {"test_data": (X[..., :1], Y)}, r"height, width, 2\).*Received: shape \(72, 90, 1\)"),
        (X[7:11, 7:11], np.eye(4) + 1, {}, "Received: 1 labeled blocks. Provide the label maps y_val and y_test"),
    ],
)
def test_invalid_data(x, y, options, message):
    with pytest.raises(DataError, match=message):
        Dataset.from_arrays(x, y, ignore_label=0, **options)


def test_invalid_options():
    with pytest.raises(ConfigError, match="`ignore_label` to be an integer"):
        Dataset.from_arrays(X, Y, ignore_label="0")
    with pytest.raises(ConfigError, match="`ignore_label` only with a label map"):
        Dataset.from_arrays(X, Y, ignore_label=0, task="regress")
    with pytest.raises(ConfigError, match="takes no `ignore_label`"):
        scnn.load_dataset("mnist-sample", ignore_label=0)


def test_the_spec_of_other_tasks_has_no_new_key():
    assert "label_map" not in Dataset.from_arrays(X[:, 0].real, Y[:, 0]).spec.to_dict()
