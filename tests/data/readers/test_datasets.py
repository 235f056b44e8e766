"""The same values give the same `Dataset` from every container and layout."""

import tracemalloc

import h5py
import numpy as np
import pytest
from PIL import Image

from scnn.data import lazy_array, load_dataset
from tests.data.containers import WRITERS, write_npz
from tests.data.readers.helpers import create_path, generate_signal


@pytest.fixture(params=[0, lazy_array.LAZY_THRESHOLD_BYTES], ids=["lazy", "in memory"])
def threshold(request):
    return request.param


def assert_same_dataset(dataset, expected):
    assert dataset.digest == expected.digest and dataset.spec.class_names == expected.spec.class_names
    assert dataset.spec.scaling == expected.spec.scaling
    for name in ("train", "val", "test"):
        split, expected_split = getattr(dataset, name), getattr(expected, name)
        for field in ("x", "y", "indices"):
            np.testing.assert_array_equal(getattr(split, field)[:], getattr(expected_split, field)[:])


@pytest.mark.parametrize("container", WRITERS)
@pytest.mark.parametrize("is_time_series", [False, True])
def test_every_container(container, is_time_series, threshold, tmp_path, rng, monkeypatch):
    if is_time_series:
        x = generate_signal(rng, 1000)
        arrays = {"train_input": x[:700], "train_output": 2j * x[:700], "x_test": x[700:], "y_test": 2j * x[700:]}
    else:
        arrays = {"X": generate_signal(rng, 60, 16), "Label": np.array(["am", "fm", "8psk"])[np.arange(60) % 3]}
    expected = load_dataset(write_npz(tmp_path / "clean", arrays))
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", threshold)
    assert_same_dataset(load_dataset(WRITERS[container](tmp_path / "data", arrays)), expected)


@pytest.mark.parametrize("container", ["HDF5", "MATLAB 7.3", "npy"])
@pytest.mark.parametrize(
    ("rearrange", "iq"),
    [
        (lambda z: np.stack([z.real, z.imag], 1), True),
        (lambda z: np.stack([z.real, z.imag], 2), True),
        (lambda z: np.stack([z.real, z.imag], 1).T, True),
        (lambda z: np.stack([z.real, z.imag], 1)[:, None], True),
        (lambda z: z.T, False),
        (lambda z: z[:, None], False),
    ],
)
def test_every_layout(container, rearrange, iq, threshold, tmp_path, rng, monkeypatch):
    x, labels = generate_signal(rng, 60, 16), np.arange(60) % 3
    expected = load_dataset(write_npz(tmp_path / "clean", {"x": x, "y": labels}))
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", threshold)
    path = WRITERS[container](tmp_path / "data", {"x": rearrange(x), "y": np.eye(3)[labels], "z": labels})
    assert_same_dataset(load_dataset(path, iq=iq), expected)


def test_images_give_the_dataset_of_their_array(threshold, tmp_path, rng, monkeypatch):
    x, labels = rng.integers(0, 256, (30, 12, 12), np.uint8), np.arange(30) // 10
    for index, pixels in enumerate(x):
        Image.fromarray(pixels).save(create_path(tmp_path, "images", labels[index], f"{index:02}.png"))
    expected = load_dataset(write_npz(tmp_path / "clean", {"x": x, "y": labels}))
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", threshold)
    dataset = load_dataset(tmp_path / "images")
    assert_same_dataset(dataset, expected)
    assert dataset.name == "images/"


def test_memory_stays_flat_at_ten_times_the_size(tmp_path):
    peaks = []
    for count in (4000, 40000):
        path = tmp_path / f"{count}.h5"
        with h5py.File(path, "w") as file:  # Values that are never written take no disk space.
            file.create_dataset("x", (count, 2048, 2), "float32", chunks=(1, 2048, 2), fillvalue=1)
            file["y"] = np.arange(count) % 2
        tracemalloc.start()
        train = load_dataset(path, iq=True).train
        assert train.x[train.indices[::37][:100]].shape[1:] == (2048, 1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
