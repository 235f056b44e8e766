"""Class directories of images, recordings and arrays."""

import imagecodecs
import numpy as np
import pytest
import soundfile
import tifffile
from PIL import Image

from scnn.data import lazy_array
from scnn.data.readers import FileSpec, MediaSpec, ReadOptions, images, read_inputs, read_splits
from scnn.errors import DataError
from tests.data.containers import WRITERS
from tests.data.readers.helpers import create_path, generate_signal, read_dataset, read_unlabeled, write_sigmf


def write_image(path, pixels, **options):
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, **options)
    else:
        path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))
    return path


def read_training_data(directory, **options):
    """Return the only split, its `FileSpec` and the notes, after checking that prediction reads the same values."""
    splits, file_spec, notes = read_dataset(directory, **options)
    for paths in (splits[""].file_paths, [directory]):
        np.testing.assert_array_equal(read_unlabeled(paths, file_spec), splits[""].x[:], strict=True)
    return splits[""], file_spec, notes


def generate_tone(sample_rate, seconds):
    return 0.5 * np.exp(2j * np.pi * 440 * np.arange(round(sample_rate * seconds)) / sample_rate)


def test_images_equal_their_arrays_despite_unrelated_files(tmp_path, rng):
    x = rng.integers(0, 256, (6, 9, 7, 1), np.uint8)
    for split in ("Train", "testing"):
        for index, pixels in enumerate(x):
            Image.fromarray(pixels[..., 0]).save(create_path(tmp_path, split, index // 3, f"{index}.PNG"))
    for name in ("Train/1/._001.png", "Train/1/Thumbs.db", "__MACOSX/Train/1/1.png", "labels.csv", "cover.png"):
        create_path(tmp_path, name).write_text("unrelated")
    splits, _, notes = read_dataset(tmp_path)
    assert list(splits) == ["train", "test"] and notes == "3 other files are ignored."
    np.testing.assert_array_equal(splits["test"].x, x, strict=True)
    assert splits["train"].y.tolist() == list("000111")
    create_path(tmp_path, "Train/1/cut.png").write_bytes(b"\x89PNG")
    with pytest.raises(DataError, match=r"cut\.png"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("dtype", "maximum", "channel_count"),
    [(np.uint8, 1, 1), (np.uint8, 255, 3), (np.uint16, 200, 1), (np.uint16, 1023, 3)],
)
def test_png_and_tiff_keep_every_level(dtype, maximum, channel_count, tmp_path, rng):
    x = rng.integers(0, maximum + 1, (2, 9, 7, channel_count), dtype)
    write_image(create_path(tmp_path, "a/0.png"), x[0].squeeze())
    write_image(create_path(tmp_path, "b/0.tif"), x[1].squeeze(), compression="lzw")
    split, file_spec, notes = read_training_data(tmp_path)
    np.testing.assert_array_equal(split.x, x, strict=True)
    assert split.y.tolist() == ["a", "b"] and file_spec.media.white == np.iinfo(dtype).max and not notes


@pytest.mark.parametrize(("dtype", "channel_count"), [("f4", 1), ("i2", 1), ("c8", 1), ("u2", 2), ("f4", 6)])
@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_scientific_tiff_keeps_its_values(dtype, channel_count, planarconfig, tmp_path, rng):
    x = rng.uniform(0, 900, (9, 7, channel_count)).astype(dtype)
    stored = x if planarconfig == "contig" else np.moveaxis(x, -1, 0)
    options = {"planarconfig": planarconfig} if channel_count > 1 else {}
    write_image(create_path(tmp_path, "a/0.tif"), stored.squeeze(), photometric="minisblack", **options)
    np.testing.assert_array_equal(read_training_data(tmp_path)[0].x[0], x)


@pytest.mark.parametrize("mode", ["1", "P", "CMYK", "RGBA", "LA"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_tiff_modes_and_orientations_match_png(mode, orientation, tmp_path, rng):
    image = Image.fromarray(rng.integers(0, 256, (9, 7, 4 if "A" in mode else 3), np.uint8)).convert(mode)
    exif = Image.Exif()
    exif[0x0112] = orientation
    image.save(tmp_path / "image.tif", exif=exif)
    image.convert("RGB" if mode == "CMYK" else mode).save(tmp_path / "image.png", exif=exif)
    expected = images.read_image(tmp_path / "image.png", 3, 1.0)
    assert images.read_header(tmp_path / "image.tif").size == expected.shape[:2]
    np.testing.assert_array_equal(images.read_image(tmp_path / "image.tif", 3, 1.0), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(("levels", "background"), [((127, 128), 0), ((10, 140), 1), ((0, 255), 0.5)])
def test_a_data_set_has_one_background(dtype, levels, background, tmp_path):
    white = np.iinfo(dtype).max
    for level in levels:
        pixels = np.zeros((8, 8, 2), dtype)
        pixels[2:6, 2:6] = level * (white // 255), white
        write_image(create_path(tmp_path, f"{level:03}", "0.png"), pixels)
    split, _, notes = read_training_data(tmp_path)
    assert split.x[:, 0, 0, 0].tolist() == [round(background * white)] * 2 and "background" in notes
    assert (split.x[:, 3, 3, 0] // (white // 255)).tolist() == list(levels)


def test_image_conversions_are_noted(tmp_path):
    for index in range(2):
        write_image(create_path(tmp_path, "a", f"{index}.png"), np.full((8, 6), 51, np.uint8))
    write_image(create_path(tmp_path, "b/0.png"), np.full((16, 16, 3), 51 * 257, np.uint16))
    split, _, notes = read_training_data(tmp_path)
    assert split.x.shape == (3, 8, 6, 3) and (split.x == 51 * 257).all()
    assert "1 image is resized to 8x6" in notes and "2 images are converted to RGB" in notes and "0-65535" in notes


def test_images_for_a_run_that_was_trained_on_arrays(tmp_path):
    path = write_image(tmp_path / "color.png", np.full((4, 4, 3), [65535, 0, 0], np.uint16))
    x = read_unlabeled([path], FileSpec(media=MediaSpec("image", (2, 2, 1), white=1.0)))
    np.testing.assert_allclose(x, np.full((1, 2, 2, 1), 0.299), rtol=1e-6)
    with pytest.raises(DataError, match="not trained on images"):
        read_unlabeled([path], FileSpec())


@pytest.mark.parametrize("name", ["0.bmp", "0.wav", "0.npy"])
def test_a_class_of_another_kind_does_not_disappear(name, tmp_path):
    for label in "ab":
        write_image(create_path(tmp_path, label, "0.png"), np.zeros((4, 4), np.uint8))
    create_path(tmp_path, "docs/license.txt").write_text("unrelated")
    assert read_dataset(tmp_path)[2] == "1 other file is ignored."
    create_path(tmp_path, "c", name).write_text("another kind")
    with pytest.raises(DataError, match="class 'c'"):
        read_dataset(tmp_path)


def test_a_large_directory_is_lazy_and_decodes_each_file_once(tmp_path, rng, monkeypatch):
    x = rng.integers(0, 256, (6, 4, 4, 1), np.uint8)
    for index, pixels in enumerate(x):
        write_image(create_path(tmp_path, index // 3, f"{index}.png"), pixels[..., 0])
    monkeypatch.setattr(lazy_array, "LAZY_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(lazy_array, "MEMORY_LIMIT_BYTES", 20)
    lazy_x = read_dataset(tmp_path)[0][""].x
    assert isinstance(lazy_x, lazy_array.LazyArray)
    np.testing.assert_array_equal(lazy_x[:2], x[:2])
    for path in tmp_path.glob("*/*.png"):
        path.unlink()
    np.testing.assert_array_equal(lazy_x[np.array([5, 0, 3])], x[[5, 0, 3]])


def test_audio_of_any_length_rate_and_encoding(tmp_path):
    clean = generate_tone(8000, 0.1).imag
    for index in range(60):
        soundfile.write(create_path(tmp_path, "plain", f"{index}.wav"), clean, 8000)
    for name, (samples, sample_rate, subtype) in {
        "8 bits": (clean, 8000, "PCM_U8"),
        "fast": (generate_tone(44100, 0.1).imag, 44100, "PCM_24"),
        "long": (np.pad(clean, 1000), 8000, "FLOAT"),
        "stereo": (clean[:, None] * [1.5, 0.5], 8000, "PCM_32"),
        "z short": (clean[:400], 8000, "PCM_16"),
    }.items():
        soundfile.write(create_path(tmp_path, "mixed", f"{name}.wav"), samples, sample_rate, subtype)
    split, file_spec, notes = read_training_data(tmp_path)
    assert file_spec.media == MediaSpec("audio", (800, 1), 8000) and split.x.dtype == np.float32
    x = split.x[:5, :, 0]
    np.testing.assert_allclose(x[[0, 1, 3], 20:-20], np.tile(clean[20:-20], (3, 1)), atol=0.01)
    assert np.square(x[2]).sum() == pytest.approx(np.square(clean).sum(), rel=1e-3)
    np.testing.assert_allclose(x[4], clean * (np.arange(800) < 400), atol=1e-3)
    assert all(f"1 recording is {change}" in notes for change in ("resampled", "cropped", "averaged", "padded"))


@pytest.mark.parametrize(("subtype", "tolerance"), [("PCM_16", 1e-4), ("PCM_U8", 6e-3)])
def test_stereo_wav_is_complex_with_iq(subtype, tolerance, tmp_path):
    tone = generate_tone(8000, 0.1)
    for label, z in {"down": tone.conj(), "up": tone}.items():
        soundfile.write(create_path(tmp_path, label, "0.wav"), np.stack([z.real, z.imag], axis=1), 8000, subtype)
    split, file_spec, notes = read_training_data(tmp_path, iq=True)
    np.testing.assert_allclose(split.x[..., 0], [tone.conj(), tone], atol=tolerance)
    assert abs(split.x.mean()) < 1e-3 and not notes and "`iq=True`" in read_dataset(tmp_path)[2]
    soundfile.write(tmp_path / "mono.wav", tone.real, 8000)
    with pytest.raises(DataError, match="two channels"):
        read_unlabeled([tmp_path / "mono.wav"], file_spec)


def test_sigmf_recordings_get_a_common_rate_and_length(tmp_path):
    for name, sample_rate, seconds in (("a/0", 8000, 0.1), ("a/1", 16000, 0.1), ("b/0", 8000, 0.05)):
        tone = generate_tone(sample_rate, seconds).astype(np.complex64)
        write_sigmf(create_path(tmp_path, name), tone, sample_rate=sample_rate)
    split, _, notes = read_training_data(tmp_path)
    tone = generate_tone(8000, 0.1)
    expected = np.stack([tone, tone, tone * (np.arange(800) < 400)])
    np.testing.assert_allclose(split.x[:, 20:-20, 0], expected[:, 20:-20], atol=0.01)
    assert notes == "1 recording is resampled to 8000 Hz.\n1 recording is padded to 0.1 s."


@pytest.mark.parametrize("container", ["npz", "HDF5", "MATLAB", "MATLAB 7.3"])
def test_array_files_with_a_key_a_test_pattern_and_groups(container, tmp_path, rng):
    x = generate_signal(rng, 4, 12, 10)
    for index, chip in enumerate(x):
        path = create_path(tmp_path, "ab"[index // 2], f"chip_elevation_{16 + index % 2}")
        WRITERS[container](path, {"complex_img": chip, "azimuth": np.ones(1), "serial": np.array([float(index)])})
    options = {"input_key": "complex_img", "test_pattern": "*_17*"}
    splits, file_spec, notes = read_dataset(tmp_path, group_key="serial", **options)
    np.testing.assert_array_equal(splits["train"].x, x[::2], strict=True)
    assert splits["test"].groups.tolist() == ["1", "3"] and notes.endswith("ignored: azimuth.")
    np.testing.assert_array_equal(read_unlabeled(splits["test"].file_paths, file_spec), x[1::2])
    np.testing.assert_array_equal(read_splits(tmp_path, ReadOptions(), file_spec, ["test"])[0]["test"].x, x[1::2])
    with pytest.raises(DataError, match=r"complex_img.*`input_key`"):
        read_dataset(tmp_path)
    with pytest.raises(DataError, match=r"`test_pattern`.*matches none"):
        read_dataset(tmp_path, **options | {"test_pattern": "*_18*"})


def test_npy_examples_of_mixed_dtypes_and_lengths(tmp_path):
    np.save(create_path(tmp_path, "a/0.npy"), np.int16([1, 2, 3]))
    np.save(create_path(tmp_path, "b/0.npy"), np.array([[0.5j, 1, 2, 3]]))
    split, file_spec, notes = read_training_data(tmp_path)
    assert split.x.tolist() == [[1, 2, 3, 0], [0.5j, 1, 2, 3]] and notes == "1 array is padded to 4 samples."
    np.save(tmp_path / "batch.npy", split.x)
    ((batch, _),) = read_inputs([tmp_path / "batch.npy"], file_spec)
    assert batch.file_paths is None and batch.x.shape == (2, 4)


def test_array_examples_of_different_shapes_are_reported(tmp_path):
    for name, side in {"a/0.npy": 12, "a/1.npy": 12, "b/0.npy": 13}.items():
        np.save(create_path(tmp_path, name), np.ones((side, side)))
    with pytest.raises(DataError, match=r"\(12, 12\).*\(13, 13\) in .*0\.npy"):
        read_dataset(tmp_path)


def test_directories_of_inputs_and_targets_are_not_classes(tmp_path):
    for name in ("inputs", "targets"):
        np.save(create_path(tmp_path, name, "0.npy"), np.ones(12))
    with pytest.raises(DataError, match="named as inputs and targets"):
        read_dataset(tmp_path)
