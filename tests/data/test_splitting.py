"""Held-out splits, folds and training subsets."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from scnn.data import Dataset, time_series
from scnn.errors import ConfigError, DataError
from tests.data.helpers import generate_complex, load_arrays


def count_classes(split):
    return np.bincount(split.y[split.indices], minlength=split.y.max() + 1).tolist()


def assert_partition(dataset, keys):
    """Assert that each row is in one split, and that rows with equal `keys` are in the same one."""
    indices = [split.indices for split in dataset.splits.values()]
    assert sorted(np.concatenate(indices)) == list(range(len(keys))) and all(map(len, indices))
    assert sum(len(set(keys[rows])) for rows in indices) == len(set(keys))


def test_missing_splits_are_a_tenth_of_each_class(rng):
    dataset = Dataset.from_arrays(rng.normal(size=(301, 20)), np.repeat([0, 1, 2], [200, 100, 1]))
    assert [count_classes(split) for split in dataset.splits.values()] == [[162, 81, 1], [18, 9, 0], [20, 10, 0]]
    assert_partition(dataset, np.arange(301))
    assert "no test example: 2" in str(dataset)


def test_small_classes_reach_every_split(rng):
    dataset = Dataset.from_arrays(rng.normal(size=(36, 20)), np.arange(36) % 3)
    assert count_classes(dataset.val) == count_classes(dataset.test) == [1, 1, 1]


@given(st.lists(st.integers(2, 40), min_size=2, max_size=8), st.integers(1, 4))
def test_every_class_is_trained_and_tested_and_duplicates_stay_together(class_sizes, max_copies):
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(len(class_sizes) + 1), [20, *class_sizes])
    rows = rng.permutation(np.repeat(np.arange(len(y)), rng.integers(1, max_copies + 1, len(y))))
    dataset = Dataset.from_arrays(rng.normal(size=(len(y), 5))[rows], y[rows])
    assert min(count_classes(dataset.train)) > 0 and min(count_classes(dataset.test)) > 0
    assert_partition(dataset, rows)


def test_oversampled_class_does_not_leak(rng):
    rows = np.concatenate([np.arange(300), 300 + np.arange(300) % 9])
    dataset = Dataset.from_arrays(rng.normal(size=(309, 8))[rows], rows >= 300)
    assert_partition(dataset, rows)
    assert count_classes(dataset.test)[1] in (33, 34) and "duplicates" in str(dataset)


def test_discrete_inputs_are_split_by_example_with_a_note(rng):
    x = rng.integers(2, size=(200, 3))
    dataset = Dataset.from_arrays(x, x[:, 0])
    assert "20 of the 20 test inputs also occur in the training split" in str(dataset)


@pytest.mark.parametrize("group_count", [3, 6, 50])
@pytest.mark.parametrize("task", ["classify", "regress"])
def test_no_group_lies_in_two_splits_or_folds(task, group_count, rng):
    groups = np.array([f"speaker {index}" for index in rng.integers(group_count, size=600)])
    dataset = Dataset.from_arrays(rng.normal(size=(600, 5, 1)), np.arange(600) % 3, groups, task=task)
    folds = [dataset.select_fold(index, 3) for index in range(3)]
    for selection in (dataset, *folds):
        assert_partition(selection, groups)
    assert sorted(np.concatenate([fold.test.indices for fold in folds])) == list(range(600))
    assert "No group lies in two splits" in str(dataset)


@pytest.mark.parametrize("groups_per_class", [2, 3, 10])
def test_groups_within_classes_are_stratified(groups_per_class, rng):
    groups = np.arange(600) % (3 * groups_per_class)
    dataset = Dataset.from_arrays(rng.normal(size=(600, 5)), groups % 3, groups)
    assert_partition(dataset, groups)
    assert min(count_classes(dataset.train)) > 0
    assert np.count_nonzero(count_classes(dataset.test)) == min(groups_per_class, 3)


def test_class_keeps_a_training_group_when_all_its_groups_are_drawn(rng):
    groups = np.arange(400) // 10
    x, y = rng.normal(size=(400, 5)), np.arange(400) % 2
    drawn_groups = np.unique(groups[Dataset.from_arrays(x, y, groups).test.indices])
    y[10 * drawn_groups] = 2
    dataset = Dataset.from_arrays(x, y, groups)
    assert (count_classes(dataset.train)[2], count_classes(dataset.test)[2]) == (1, 3)


def test_groups_that_share_an_input_stay_together(rng):
    x, groups = rng.normal(size=(400, 5)), np.arange(400) // 10
    x[10:400:20] = x[0:400:20]
    assert_partition(Dataset.from_arrays(x, np.arange(400) % 2, groups), groups // 2)
    x[::10] = 0
    assert_partition(Dataset.from_arrays(x, np.arange(400) % 2, groups), groups)


def test_invalid_groups_raise_an_error(tmp_path, rng):
    x, y = rng.normal(size=(60, 5)), np.arange(60) % 2
    with pytest.raises(DataError, match="60 examples in 2 groups"):
        Dataset.from_arrays(x, y, np.arange(60) // 30)
    with pytest.raises(ConfigError, match="at most the 3 groups"):
        Dataset.from_arrays(x, y, np.arange(60) // 20).select_fold(0, 4)
    arrays = {"x_train": x, "y_train": y, "site_train": np.arange(60) // 10, "x_test": -x, "y_test": y}
    with pytest.raises(DataError, match="5 in both train and test"):
        load_arrays(tmp_path, arrays | {"site_test": 5 + np.arange(60) // 10}, group_key="site")


def test_folds_are_stratified_and_cover_the_provided_test_split(rng):
    x, y = rng.normal(size=(150, 5)), np.arange(150) % 3
    dataset = Dataset.from_arrays(x[:120], y[:120], test_data=(x[120:], y[120:]))
    folds = [dataset.select_fold(index, 5) for index in range(5)]
    assert [count_classes(fold.test) for fold in folds] == [[10, 10, 10]] * 5
    tested = np.concatenate([fold.test.x[fold.test.indices, 0, 0] for fold in folds])
    assert sorted(tested) == sorted(x[:, 0])


def test_training_subsets_are_stratified_nested_and_seeded(rng):
    dataset = Dataset.from_arrays(rng.normal(size=(905, 5)), np.repeat([0, 1, 2], [600, 300, 5]))
    small, large, reseeded = (dataset.select_train_subset(*call).train for call in [(3, 0), (31, 0), (31, 1)])
    assert count_classes(small) == [1, 1, 1] and count_classes(large) == count_classes(reseeded) == [20, 10, 1]
    assert set(small.indices) < set(large.indices) < set(dataset.train.indices)
    assert set(large.indices) != set(reseeded.indices)
    for size in (2, 905):
        with pytest.raises(ConfigError, match="`train_size`"):
            dataset.select_train_subset(size, 0)


def get_ranges(dataset):
    for split in dataset.splits.values():
        assert np.all(np.diff(split.indices) == 1) and split.indices[-1] == len(split.x) - 1
    return [(split.indices[0], split.indices[-1] + 1) for split in dataset.splits.values()]


def test_time_series_splits_keep_their_history_and_see_no_later_sample():
    x = np.arange(1.0, 5001)
    dataset = Dataset.from_arrays(x, -x, layout="signal")
    assert get_ranges(dataset) == [(0, 4000), (4000, 4500), (4500, 5000)] and dataset.notes == ()
    assert np.array_equal(dataset.test.x[:, 0], x) and np.array_equal(dataset.test.y[:, 0], -x)
    assert np.array_equal(np.unique(time_series.create_windows(dataset.train.x)[:]), x[:4000])


def test_separate_time_series_omit_the_warm_up(rng):
    x = generate_complex(rng, 1400)
    dataset = Dataset.from_arrays(x[:1000], x[:1000], None, (x[1000:1100],) * 2, (x[1100:],) * 2)
    assert get_ranges(dataset) == [(0, 1000), (25, 100), (64, 300)]
    assert "The first 64 test samples lack their history" in str(dataset)


def test_time_series_folds_and_subsets_are_contiguous(rng):
    x = generate_complex(rng, 3000)
    dataset = Dataset.from_arrays(x, 2 * x)
    assert [get_ranges(dataset.select_fold(index, 3)) for index in range(3)] == [
        [(1000, 2800), (2800, 3000), (64, 1000)],
        [(0, 900), (900, 1000), (1000, 2000)],
        [(0, 1800), (1800, 2000), (2000, 3000)],
    ]
    (start, stop), *held_out = get_ranges(dataset.select_train_subset(500, 0))
    assert stop - start == 500 and stop <= 2400 and held_out == get_ranges(dataset)[1:]


def test_time_series_is_split_between_groups(rng):
    x = generate_complex(rng, 2000)
    dataset = Dataset.from_arrays(x, 2 * x, np.arange(2000) // 500)
    assert get_ranges(dataset) == [(0, 1000), (1064, 1500), (1564, 2000)]
    with pytest.raises(DataError, match="consecutive"):
        Dataset.from_arrays(x, 2 * x, np.arange(2000) % 4)
