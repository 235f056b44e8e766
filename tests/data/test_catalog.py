"""Named data sets. The real builders of tensorflow-datasets are fed small local files."""

import gzip
import hashlib
import io
import struct
import tarfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import pytest
import requests
import tensorflow_datasets
from tensorflow_datasets.core.download import checksums
from tensorflow_datasets.image_classification import mnist

from scnn import data
from scnn.data import catalog, tfds
from scnn.errors import DataError


def provide_manual_downloads(monkeypatch, data_dir, name, files):
    """Put files where a user puts manual downloads, and make the builder expect their checksums."""
    (manual := data_dir / "downloads/manual").mkdir(parents=True)
    builder = tensorflow_datasets.builder(name, data_dir=data_dir)
    for filename, content in files.items():
        (manual / filename).write_bytes(content)
    infos = {url: checksums.compute_url_info(manual / info.filename) for url, info in builder.url_infos.items()}
    monkeypatch.setattr(type(builder), "url_infos", infos)


def provide_idx_files(monkeypatch, data_dir, name, arrays):
    files = {}
    for split, stem in (("train", "train"), ("test", "t10k")):
        monkeypatch.setattr(mnist, f"_{split.upper()}_EXAMPLES", len(arrays[f"y_{split}"]))
        for role, kind, header in (("x", "images-idx3", 16), ("y", "labels-idx1", 8)):
            content = struct.pack(f"{header}x") + arrays[f"{role}_{split}"].astype("uint8").tobytes()
            files[f"{stem}-{kind}-ubyte.gz"] = gzip.compress(content)
    provide_manual_downloads(monkeypatch, data_dir, name, files)


def register_digest(monkeypatch, name, arrays, validation_rows):
    digest = {
        split: hashlib.sha256(
            b"".join(arrays[f"{role}_{split}"].astype("uint8").tobytes() for role in "xy")
        ).hexdigest()
        for split in ("train", "test")
    }
    monkeypatch.setitem(
        catalog.VERIFIED_DATASETS,
        name,
        catalog.VERIFIED_DATASETS[name]._replace(digest=digest, validation_rows=validation_rows),
    )


@pytest.fixture(autouse=True)
def disable_network(monkeypatch):
    monkeypatch.setattr(requests, "get", mock.Mock(side_effect=requests.ConnectionError("unreachable")))
    monkeypatch.setattr(keras.datasets.mnist, "load_data", mock.Mock(side_effect=Exception("no copy")))


def test_mnist_is_restored_to_its_original_order_and_cached(digit_arrays, tmp_path, monkeypatch):
    provide_idx_files(monkeypatch, tmp_path, "mnist", digit_arrays)
    with pytest.raises(DataError, match="digest differs"):
        data.load_dataset("mnist", data_dir=tmp_path)
    register_digest(monkeypatch, "mnist", digit_arrays, slice(None, 50))
    with mock.patch.object(tfds, "decode_dataset", wraps=tfds.decode_dataset) as decode:
        first, second = data.load_dataset("mnist", data_dir=tmp_path), data.load_dataset("mnist", data_dir=tmp_path)
        assert decode.call_count == 1 and first.to_record() == second.to_record()
        (tmp_path / "scnn/mnist.npz").write_bytes(b"damaged")
        assert data.load_dataset("mnist", data_dir=tmp_path).digest == first.digest and decode.call_count == 2
    assert np.array_equal(second.val.x[second.val.indices], digit_arrays["x_train"][:50])
    assert np.array_equal(second.train.y[second.train.indices], digit_arrays["y_train"][50:])


def test_cifar10_is_restored_to_its_original_order(tmp_path, monkeypatch, rng):
    x, y = rng.integers(256, size=(24, 32, 32, 3), dtype="uint8"), rng.integers(10, size=24, dtype="uint8")
    rows = np.column_stack([y, x.transpose(0, 3, 1, 2).reshape(24, -1)]).reshape(6, -1)
    names = [f"data_batch_{index}.bin" for index in range(1, 6)] + ["test_batch.bin", "batches.meta.txt"]
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, content in zip(names, [*map(bytes, rows), "\n".join("abcdefghij").encode()], strict=True):
            (info := tarfile.TarInfo(f"cifar-10-batches-bin/{name}")).size = len(content)
            archive.addfile(info, io.BytesIO(content))
    provide_manual_downloads(monkeypatch, tmp_path, "cifar10", {"cifar-10-binary.tar.gz": packed.getvalue()})
    arrays = {"x_train": x[:20], "y_train": y[:20], "x_test": x[20:], "y_test": y[20:]}
    register_digest(monkeypatch, "cifar10", arrays, slice(-3, None))
    dataset = data.load_dataset("cifar10", data_dir=tmp_path)
    assert np.array_equal(dataset.val.x[dataset.val.indices], x[17:20]) and np.array_equal(dataset.test.y, y[20:])


def test_other_image_dataset_loads_by_name(digit_arrays, tmp_path, monkeypatch):
    provide_idx_files(monkeypatch, tmp_path, "fashion_mnist", digit_arrays)
    dataset = data.load_dataset("fashion_mnist", data_dir=tmp_path)
    assert (
        dataset.to_record()["examples"] == {"train": 270, "val": 30, "test": 40}
        and "Sandal" in dataset.spec.class_names
    )
    pairs = {(x.tobytes(), y) for x, y in zip(dataset.test.x, dataset.test.y, strict=True)}
    assert pairs == {(x.tobytes(), y) for x, y in zip(digit_arrays["x_test"], digit_arrays["y_test"], strict=True)}


def test_npz_in_data_dir_requires_the_known_digest(digit_arrays, tmp_path, monkeypatch):
    np.savez(tmp_path / "mnist.npz", **digit_arrays | {"x_train": digit_arrays["x_train"][..., 0]})
    with pytest.raises(DataError, match="digest differs"):
        data.load_dataset("mnist", data_dir=tmp_path)
    register_digest(monkeypatch, "mnist", digit_arrays, slice(None, 50))
    assert len(data.load_dataset("mnist", data_dir=tmp_path).val.indices) == 50


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mnist", "unreachable.*no copy.*`data_dir`.*mnist-sample"),
        ("cifar-10", "Unknown data set.*Did you mean cifar10"),
        ("mnist/nonsense", "Unknown data set"),
        ("iris", "not an image-classification"),
    ],
)
def test_load_failure_names_its_cause(name, message, tmp_path):
    with pytest.raises(DataError, match=message):
        data.load_dataset(name, data_dir=tmp_path)


def test_keras_fallback_is_verified_by_the_same_digest(digit_arrays, tmp_path, monkeypatch):
    copy = [(digit_arrays[f"x_{part}"][..., 0], digit_arrays[f"y_{part}"]) for part in ("train", "test")]
    monkeypatch.setattr(keras.datasets.mnist, "load_data", lambda: copy)
    with pytest.raises(DataError, match="digest differs"):
        data.load_dataset("mnist", data_dir=tmp_path)
    register_digest(monkeypatch, "mnist", digit_arrays, slice(None, 50))
    assert np.array_equal(data.load_dataset("mnist", data_dir=tmp_path).test.x, digit_arrays["x_test"])


def test_the_sample_is_balanced_disjoint_and_small():
    sample = data.load_dataset("mnist-sample")
    splits = sample.train, sample.val, sample.test
    assert [np.bincount(split.y).tolist() for split in splits] == [[350] * 10, [50] * 10, [100] * 10]
    assert len({image.tobytes() for split in splits for image in split.x}) == 5000
    assert Path(data.__file__).with_name("mnist-sample.npz").stat().st_size < 1.5e6


@pytest.mark.parametrize(("name", "train", "first_validation_row"), [("mnist", 55000, 0), ("cifar10", 49000, 49000)])
def test_the_complete_data_has_the_papers_splits(name, train, first_validation_row):
    if not (Path.home() / "tensorflow_datasets" / name).is_dir():
        pytest.skip(f"{name} has not been downloaded to ~/tensorflow_datasets")
    dataset = data.load_dataset(name, data_dir=Path.home() / "tensorflow_datasets")
    assert (len(dataset.train.indices), dataset.val.indices[0], len(dataset.test.indices)) == (
        train,
        first_validation_row,
        10000,
    )


class ScnnShades(tensorflow_datasets.core.GeneratorBasedBuilder):
    """Images of varying size, each filled with 100 times its class. It has no usable test split."""

    VERSION = tensorflow_datasets.core.Version("1.0.0")
    url_infos = None

    def _info(self):
        features = tensorflow_datasets.features
        fields = {"image": features.Image(), "shade": features.ClassLabel(names=["dark", "light"])}
        return tensorflow_datasets.core.DatasetInfo(
            builder=self, features=features.FeaturesDict(fields), supervised_keys=("image", "shade")
        )

    def _split_generators(self, manager):
        return {"train": self._generate_examples([0, 1] * 10), "test": self._generate_examples([-1])}

    def _generate_examples(self, labels):
        for index, label in enumerate(labels):
            yield index, {"image": np.full((9 + 3 * index, 50, 3), 100 * abs(label), "uint8"), "shade": label}


def test_varying_sizes_and_withheld_labels(tmp_path):
    dataset = data.load_dataset("scnn_shades", data_dir=tmp_path)
    assert dataset.to_record()["examples"] == {"train": 17, "val": 1, "test": 2}
    assert "resized to 32x32" in str(dataset)
    assert dataset.train.x.shape == (20, 32, 32, 3) and (100 * dataset.train.y == dataset.train.x.T).all()
