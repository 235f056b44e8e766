"""Files of named arrays give the same values in every format, in memory and lazily."""

import io
import struct
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from scipy.io import savemat

from scnn.data import lazy_array
from scnn.data.readers import FileSpec, ReadOptions, parse_array_name, read_arrays, read_splits
from scnn.errors import DataError
from tests.data.containers import WRITERS, write_hdf5, write_matlab, write_npy, write_npz
from tests.data.readers.helpers import generate_signal, read_dataset, read_unlabeled, write_sigmf

LAZY_FORMATS = ("HDF5", "compressed HDF5", "MATLAB 7.3", "npy", "Fortran npy")


@pytest.fixture(params=[True, False], ids=["lazy", "in memory"])
def is_lazy(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", 0)
    return request.param


@pytest.fixture
def x(rng):
    return generate_signal(rng, 30, 16)


@pytest.fixture
def y():
    return np.array(["am", "fm", "8psk"])[np.arange(30) % 3]


@pytest.mark.parametrize("container", WRITERS)
def test_every_container_gives_the_same_arrays(container, is_lazy, x, y, tmp_path):
    path = WRITERS[container](tmp_path / "data", {"XTrain": x, "train_label": y, "test/input": x[:9], "test/y": y[:9]})
    splits, file_spec, _ = read_dataset(path)
    train = splits["train"]
    assert isinstance(train.x, lazy_array.LazyArray) == (is_lazy and container in LAZY_FORMATS)
    assert train.x.dtype == np.complex64 and train.is_table == (container == "CSV")
    for index in (slice(None), slice(3, 20, 4), slice(5, 5), -1, np.array([7, 8, 2, 29])):
        np.testing.assert_array_equal(train.x[index], x[index])
    np.testing.assert_array_equal(lazy_array.move_last_axis_first(train.x, "x")[:], x.T)
    assert train.y[:].ravel().tolist() == y.tolist()
    np.testing.assert_array_equal(read_unlabeled([path], file_spec), x[:9])
    assert list(read_splits(path, ReadOptions(), file_spec, ("test", ""))[0]) == ["test"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("X", ("x", "")),
        ("Validation/targets.CSV", ("y", "val")),
        ("inputs_testing", ("x", "test")),
        ("x_train.sigmf-meta", ("x", "train")),
        ("x_noisy", None),
        ("latest", None),
    ],
)
def test_standard_names(name, expected):
    assert parse_array_name(name) == expected


@pytest.mark.parametrize("container", ["npz", "HDF5", "MATLAB", "MATLAB 7.3"])
@pytest.mark.parametrize(
    ("template", "key"),
    [
        ("{name}_{split}", "{name}"),
        ("{split}/{name}", "{name}"),
        ("{split}/{name}", "train.{name}"),
        ("data/{name}_{split}", "/data/{name}"),
        ("data/{split}/{name}", "data.{name}"),
    ],
)
def test_keys_combine_with_splits_and_paths(container, template, key, x, y, tmp_path):
    arrays = {
        template.format(name=name, split=split): array[rows]
        for name, array in {"latest": x, "kind": y, "patient": np.arange(30) // 5, "snr": x.real}.items()
        for split, rows in {"train": slice(20), "test": slice(20, None)}.items()
    }
    path = WRITERS[container](tmp_path / "data", arrays)
    splits, file_spec, notes = read_dataset(
        path,
        input_key=key.format(name="latest"),
        target_key=key.format(name="kind"),
        group_key=key.format(name="patient"),
    )
    np.testing.assert_array_equal(splits["train"].x, x[:20])
    assert splits["test"].y.ravel().tolist() == y[20:].tolist() and splits["test"].groups.tolist() == [4] * 5 + [5] * 5
    assert "snr" in notes and "latest" not in notes
    np.testing.assert_array_equal(read_unlabeled([path], file_spec), x[20:])


@pytest.mark.parametrize(
    ("shapes", "iq", "expected"),
    [
        ([(30,), (30, 1)], False, (30, 2)),
        ([(30, 16)] * 3, False, (30, 16, 3)),
        ([(30, 16, 2), (30, 16)], False, (30, 16, 3)),
        ([(30, 16, 3)] * 2, False, (30, 16, 6)),
        ([(30, 4)] * 2, True, (30, 4, 2)),
    ],
)
def test_several_keys_stack_as_channels(shapes, iq, expected, is_lazy, y, tmp_path, rng):
    arrays = {name: rng.normal(size=shape) for name, shape in zip("abc", shapes, strict=False)}
    splits, _, _ = read_dataset(write_hdf5(tmp_path / "data", arrays | {"y": y}), input_key=tuple(arrays), iq=iq)
    channels = [array.reshape(*expected[:-1], -1) for array in arrays.values()]
    np.testing.assert_array_equal(splits[""].x[:], np.concatenate(channels, axis=-1))


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["signals", "y"], {}, "lacks x. It holds: signals, y.*`input_key`"),
        (["x", "input", "y"], {}, "twice.*`input_key`"),
        (["x_train", "y_train", "x_val"], {}, "lacks y_val"),
        (["x", "y"], {"input_key": "z"}, "`input_key`.*Received: z"),
        (["x", "y"], {"target_key": "z"}, "`target_key`.*Received: z"),
        (["x", "y"], {"group_key": "z"}, "`group_key`.*Received: z"),
        (["x", "y"], {"test_pattern": "*"}, "`test_pattern`"),
        (["a_train", "a_test", "b_train", "y"], {"input_key": ("a", "b")}, "lacks b_test"),
    ],
)
def test_missing_and_ambiguous_names_are_reported(names, options, message, x, tmp_path):
    with pytest.raises(DataError, match=message):
        read_dataset(write_npz(tmp_path / "data", dict.fromkeys(names, x)), **options)


def test_keys_that_differ_in_case_are_distinct(x, tmp_path):
    splits, _, _ = read_dataset(write_npz(tmp_path / "data", {"S": x, "s": 2 * x}), input_key="S", target_key="s")
    np.testing.assert_array_equal(splits[""].y, 2 * splits[""].x)


@pytest.mark.parametrize("container", ["npz", "HDF5", "MATLAB", "MATLAB 7.3", "npy"])
def test_a_truncated_file_is_reported(container, x, y, tmp_path):
    path = WRITERS[container](tmp_path / "data", {"x": x, "y": y})
    file = path / "x.npy" if path.is_dir() else path
    file.write_bytes(file.read_bytes()[:-900])
    with pytest.raises(DataError, match="truncated"):
        read_dataset(path)


@pytest.mark.parametrize("write", [write_npz, write_npy])
def test_pickled_arrays_are_never_loaded(write, x, y, tmp_path):
    assert read_dataset(write(tmp_path / "extra", {"x": x, "y": y, "notes": np.array([{}])}))
    with pytest.raises(DataError, match="pickled"):
        read_dataset(write(tmp_path / "data", {"x": x, "y": y.astype(object)}))


@pytest.mark.parametrize("container", WRITERS)
def test_only_formats_that_load_whole_have_a_memory_limit(container, x, y, tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_array, "MEMORY_LIMIT_BYTES", 1500)
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", 0)
    path = WRITERS[container](tmp_path / "data", {"x": x, "y": y})
    if container in LAZY_FORMATS:
        assert read_dataset(path)[0][""].x.shape == x.shape
    else:
        with pytest.raises(DataError, match="The limit is"):
            read_dataset(path)


def test_read_arrays_loads_every_array(x, y, tmp_path):
    arrays = read_arrays(write_npz(tmp_path / "data", {"a": x, "b": y}))
    assert list(arrays) == ["a", "b"] and np.array_equal(arrays["a"], x)


def test_lazy_reads_are_thread_safe(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", 0)
    x = np.arange(200.0)[:, None].repeat(3000, axis=1)
    lazy_x = read_dataset(write_npy(tmp_path / "data", {"x": x, "y": x[:, 0]}))[0][""].x
    with ThreadPoolExecutor(4) as executor:
        np.testing.assert_array_equal(list(executor.map(lazy_x.__getitem__, range(200))), x)


@pytest.mark.parametrize("link_type", ["soft", "external", "hard"])
def test_hdf5_links_are_followed(link_type, x, y, tmp_path):
    other_path = write_hdf5(tmp_path / "other", {"x": x[:9], "y": y[:9]})
    path = write_hdf5(tmp_path / "data", {"x_train": x, "y_train": y, "raw/x": x[:9], "raw/y": y[:9]})
    with h5py.File(path, "a") as file:
        file["raw/cycle"] = h5py.SoftLink("/")
        file["unrelated"] = h5py.SoftLink("/absent")
        for role in "xy":
            file[f"{role}_test"] = {
                "soft": h5py.SoftLink(f"/raw/{role}"),
                "external": h5py.ExternalLink(other_path.name, role),
                "hard": file[f"raw/{role}"],
            }[link_type]
    np.testing.assert_array_equal(read_dataset(path)[0]["test"].x, x[:9])


@pytest.mark.parametrize("link_names", [["x_test", "y_test"], ["test"]])
def test_a_broken_hdf5_link_to_a_split_is_reported(link_names, x, y, tmp_path):
    path = write_hdf5(tmp_path / "data", {"x_train": x, "y_train": y})
    with h5py.File(path, "a") as file:
        for name in link_names:
            file[name] = h5py.ExternalLink("absent.h5", "x")
    with pytest.raises(DataError, match=r"link to absent\.h5"):
        read_dataset(path)


def test_a_locked_hdf5_file_is_reported(x, y, tmp_path):
    path = write_hdf5(tmp_path / "data", {"x": x, "y": y})
    code = "import h5py, sys; file = h5py.File(sys.argv[1], 'a', locking=True); print(flush=True); sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(DataError, match="locked, because another process"):
            read_dataset(path)


def test_an_hdf5_filter_is_loaded_or_named(y, tmp_path, monkeypatch):
    x = np.arange(3000.0).reshape(30, 100)
    path = write_hdf5(tmp_path / "data", {"y": y})
    code = (
        "import h5py, hdf5plugin, numpy, sys\n"
        "with h5py.File(sys.argv[1], 'a') as file:\n"
        "    file.create_dataset('x', data=numpy.arange(3000.0).reshape(30, 100), **hdf5plugin.Blosc())"
    )
    subprocess.run([sys.executable, "-c", code, path], check=True)
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "hdf5plugin", None)
        with pytest.raises(DataError, match=r"filter 'blosc'.*hdf5plugin"):
            read_dataset(path)
    np.testing.assert_array_equal(read_dataset(path)[0][""].x, x)


def test_an_hdf5_array_dtype_adds_an_axis(is_lazy, y, tmp_path, rng):
    x = rng.normal(size=(30, 16, 2)).astype(np.float32)
    path = write_hdf5(tmp_path / "data", {"y": y})
    with h5py.File(path, "a") as file:
        file.create_dataset("x", (30, 16), ("f4", (2,)))[...] = x
    stored = read_dataset(path)[0][""].x
    assert (stored.shape, stored.dtype) == (x.shape, x.dtype)
    np.testing.assert_array_equal(stored[np.array([4, 2])], x[[4, 2]])
    np.testing.assert_array_equal(lazy_array.move_last_axis_first(stored, "x")[:], np.moveaxis(x, -1, 0))


def encode_matlab_element(data_type, payload):
    return struct.pack("<II", data_type, len(payload)) + payload + bytes(-len(payload) % 8)


def encode_matlab_object(name, class_name):
    """Return a variable such as a `string` or a `table`, which has the opaque class 17 and no dimensions."""
    buffer = io.BytesIO()
    savemat(buffer, {"m": np.uint32([[0xDD000000], [2], [1], [1], [1], [1]])})
    flags = encode_matlab_element(6, struct.pack("<II", 17, 0))
    texts = b"".join(encode_matlab_element(1, text.encode()) for text in (name, "MCOS", class_name))
    return encode_matlab_element(14, flags + texts + buffer.getvalue()[128:])


def test_unrelated_matlab_variables_are_ignored(x, y, tmp_path):
    path = tmp_path / "data.mat"
    train = {"x": x, "y": y.astype(object), "options": {}}
    savemat(path, {"empty": {}, "cells": np.array([x, 1], object), "train": train, "blank": np.zeros((0, 0))})
    content = path.read_bytes()
    objects = encode_matlab_object("title", "string") + encode_matlab_object("results", "table")
    path.write_bytes(content[:128] + objects + content[128:])
    np.testing.assert_array_equal(read_dataset(path)[0]["train"].x, x)


@pytest.mark.parametrize("name", ["x", "train/x"])
def test_matlab_doubles_stored_as_uint8_are_float64(name, y, tmp_path):
    mask = (np.arange(480).reshape(30, 16) % 3 == 0).astype(np.uint8)
    path = write_matlab(tmp_path / "data", {name: mask, name.replace("x", "y"): y})
    uint8_flags, double_flags = (struct.pack("<IIII", 6, 8, matlab_class, 0) for matlab_class in (9, 6))
    assert path.read_bytes().count(uint8_flags) == 1
    path.write_bytes(path.read_bytes().replace(uint8_flags, double_flags))
    (split,) = read_dataset(path)[0].values()
    assert split.x.dtype == np.float64 and np.array_equal(split.x, mask)


@pytest.mark.parametrize("container", ["MATLAB", "MATLAB 7.3"])
@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int16, np.complex128])
def test_matlab_classes_keep_their_dtype(container, dtype, is_lazy, y, tmp_path):
    x = (np.arange(480).reshape(30, 16) % 2).astype(dtype)
    stored = read_dataset(WRITERS[container](tmp_path / "data", {"x": x, "y": y}))[0][""].x
    assert stored.dtype == stored[:].dtype == dtype and np.array_equal(stored[:], x)


def test_a_time_series_from_sigmf_pairs_and_archives(is_lazy, tmp_path, rng):
    x = generate_signal(rng, 300, 2)
    codes = rng.integers(-(2**15), 2**15, (300, 2)).astype("<i2")
    (tmp_path / "data").mkdir()
    input_path = write_sigmf(tmp_path / "data/input", x, channel_count=2)
    write_sigmf(tmp_path / "output", codes, "ci16_le")
    with tarfile.open(tmp_path / "data/output.sigmf", "w") as archive:
        for suffix in ("meta", "data"):
            archive.add(tmp_path / f"output.sigmf-{suffix}", f"output/output.sigmf-{suffix}")
    splits, file_spec, notes = read_dataset(tmp_path / "data")
    assert isinstance(splits[""].x, lazy_array.LazyArray) == is_lazy and not notes
    np.testing.assert_array_equal(splits[""].x[10:200], x[10:200])
    np.testing.assert_array_equal(splits[""].y[:][:, 0], codes @ [1, 1j] / 2**15)
    np.testing.assert_array_equal(read_unlabeled([input_path.with_suffix(".sigmf-data")], file_spec), x)
    with pytest.raises(DataError, match=r"sample rate.*1000000 Hz.*2000000 Hz"):
        read_unlabeled([write_sigmf(tmp_path / "fast", x, sample_rate=2e6)], file_spec)


def test_unsigned_sigmf_samples_are_centered(tmp_path):
    path = write_sigmf(tmp_path / "x", np.uint8([0, 255, 127, 128]), "cu8")
    assert (read_unlabeled([path], FileSpec())[:, 0] * 128).tolist() == [-127.5 + 127.5j, -0.5 + 0.5j]


def test_a_damaged_sigmf_recording_is_reported(tmp_path):
    path = write_sigmf(tmp_path / "x", np.zeros(8, np.complex64))
    path.with_suffix(".sigmf-data").unlink()
    with pytest.raises(DataError, match="sigmf-data file is missing"):
        read_unlabeled([path], FileSpec())
    path.write_text("{")
    with pytest.raises(DataError, match="as a SigMF recording"):
        read_unlabeled([path], FileSpec())
