"""Files that hold one example each: inferring their `MediaSpec`, and decoding them to one array."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from scnn.data import lazy_array
from scnn.data.readers import containers, images, names, recordings
from scnn.data.readers.images import ImageHeader
from scnn.data.readers.recordings import RecordingHeader
from scnn.data.readers.specs import MAX_CHANNEL_COUNT, FileSpec, MediaSpec
from scnn.errors import DataError

type FileKind = Literal["image", "wav", "sigmf", "array"]

KIND_NAMES: dict[FileKind, str] = {
    "image": "PNG, JPEG or TIFF images",
    "wav": "WAV recordings",
    "sigmf": "SigMF recordings",
    "array": ".npy, .npz, .mat or HDF5 files",
}
MAX_IMAGE_SIDE = 256
"""Larger images are scaled down to this height or width."""
LENGTH_QUANTILE = 0.98
"""The common length of recordings is this quantile of their lengths."""


class ArrayHeader(NamedTuple):
    """The shape and dtype of an example in an array file, and the names of the arrays that are not read."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    ignored_names: tuple[str, ...]


def get_file_kind(path: Path) -> FileKind | None:
    if path.suffix.lower() in images.SUFFIXES:
        return "image"
    if path.suffix.lower() in recordings.WAV_SUFFIXES:
        return "wav"
    if containers.is_sigmf_file(path):
        return "sigmf"
    return "array" if containers.get_format(path) and not containers.is_csv_file(path) else None


def is_example_file(path: Path, file_spec: FileSpec) -> bool:
    """Return whether `path` holds one example to convert, and not arrays of many."""
    media, kind = file_spec.media, get_file_kind(path)
    if not path.is_file() or containers.is_csv_file(path):
        return False
    if kind in ("image", "wav", None):
        is_expected = media is not None and (media.kind == "image") == (kind != "wav")
        if kind and not is_expected:
            raise DataError(
                f"Cannot read {path}: this run was not trained on {'images' if kind == 'image' else 'recordings'}. "
                "Pass arrays in the units of its training data."
            )
        return is_expected
    if media is None or media.kind == "image":
        return False
    if kind == "sigmf":
        return True
    if media.kind == "audio":
        return False
    try:
        example, _ = _open_example(path, file_spec)
    except DataError:  # It may hold named splits. If not, reading it as such reports the cause.
        return False
    return _has_compatible_shape(example.shape, media)


def _open_example(path: Path, file_spec: FileSpec) -> tuple[lazy_array.Array, tuple[str, ...]]:
    """Return the example in an array file, and the names of the other arrays in it."""
    entries = containers.list_entries(path)
    if len(entries) == 1 and (not file_spec.input_key or path.name in entries):
        selected = list(entries)
    elif file_spec.input_key:
        selected = [names.find_by_key(entries, key).get("", "") for key in file_spec.input_key]
    else:
        selected = [names.find_by_role(entries, "x", path).get("", "")]
    if not all(selected):
        expected = names.format_names(file_spec.input_key) or "one array, or one named x,"
        raise DataError(
            f"Expected {expected} in {path}. It holds: {names.format_names(entries, 20) or 'no arrays'}. "
            "Select the array with `input_key`."
        )
    arrays = [containers.load_entry(entries[name], f"{path}: {name}") for name in selected]
    example = containers.flatten_vector(containers.stack_channels(arrays, str(path), file_spec.iq), str(path))
    if example.dtype.kind not in "buifc" or not example.ndim:
        raise DataError(f"Expected a numeric array in {path}. Received: dtype={example.dtype}, shape={example.shape}.")
    return example, tuple(name for name in entries if name not in selected)


def _has_compatible_shape(shape: tuple[int, ...], media: MediaSpec) -> bool:
    if not media.adjusts_length:
        return shape == media.shape
    return (shape[1:] or (1,)) == (media.shape[1:] or (1,))


def read_headers(paths: Sequence[Path], kind: FileKind, file_spec: FileSpec) -> list[Any]:
    """Return an `ImageHeader`, a `RecordingHeader` or an `ArrayHeader` for each file."""
    if kind == "image":
        return [images.read_header(path) for path in paths]
    return [
        _read_array_header(path, file_spec) if get_file_kind(path) == "array" else recordings.read_header(path)
        for path in paths
    ]


def _read_array_header(path: Path, file_spec: FileSpec) -> ArrayHeader:
    example, ignored_names = _open_example(path, file_spec)
    return ArrayHeader(example.shape, example.dtype, ignored_names)


def infer_media_spec(paths: Sequence[Path], headers: Sequence[Any], iq: bool) -> MediaSpec:
    """Choose the conversion of a data set from its training files."""
    if isinstance(headers[0], ImageHeader):
        return _infer_image_spec(paths, headers)
    if isinstance(headers[0], RecordingHeader):
        return _infer_recording_spec(headers, iq)
    return _infer_array_spec(headers)


def _infer_image_spec(paths: Sequence[Path], headers: Sequence[ImageHeader]) -> MediaSpec:
    size = statistics.mode(header.size for header in headers)
    scale = min(1, MAX_IMAGE_SIDE / max(size))
    height, width = (max(1, round(side * scale)) for side in size)
    whites = {header.white for header in headers}
    return MediaSpec(
        "image",
        (height, width, max(header.channel_count for header in headers)),
        white=1.0 if 1 in whites else float(max(whites)),
        background=images.select_background(paths, headers),
        is_complex=any(header.is_complex for header in headers),
    )


def _infer_recording_spec(headers: Sequence[RecordingHeader], iq: bool) -> MediaSpec:
    rate = statistics.mode(header.sample_rate for header in headers)
    durations = [header.length / ((rate and header.sample_rate) or rate or 1) for header in headers]
    length = round(float(np.quantile(durations, LENGTH_QUANTILE, method="higher")) * (rate or 1))
    if headers[0].is_wav and not iq:
        return MediaSpec("audio", (length, 1), sample_rate=int(rate or 0))
    channel_count = 1 if headers[0].is_wav else statistics.mode(header.channel_count for header in headers)
    is_complex = headers[0].is_wav or any(header.is_complex for header in headers)
    return MediaSpec("array", (length, channel_count), recording_rate=rate, is_complex=is_complex, adjusts_length=True)


def _infer_array_spec(headers: Sequence[ArrayHeader]) -> MediaSpec:
    shape = statistics.mode(header.shape for header in headers)
    is_signal = len(shape) == 1 or (len(shape) == 2 and shape[1] <= MAX_CHANNEL_COUNT)
    lengths = [header.shape[0] for header in headers]
    adjusts_length = is_signal and len(set(lengths)) > 1
    if adjusts_length:
        shape = (int(np.quantile(lengths, LENGTH_QUANTILE, method="higher")), *shape[1:])
    is_complex = any(header.dtype.kind == "c" for header in headers)
    return MediaSpec("array", shape, is_complex=is_complex, adjusts_length=adjusts_length)


def _select_dtype(headers: Sequence[Any], media: MediaSpec) -> np.dtype[Any]:
    if media.kind == "image" and not media.is_complex:
        return np.dtype({255: np.uint8, 65535: np.uint16}.get(int(media.white or 0), np.float32))
    dtypes = {header.dtype if isinstance(header, ArrayHeader) else np.float32 for header in headers}
    return np.result_type(*dtypes, np.complex64 if media.is_complex else bool)


def _decode_example(path: Path, file_spec: FileSpec, dtype: np.dtype[Any]) -> np.ndarray:
    media = file_spec.media
    assert media is not None
    if media.kind == "image":
        height, width, channel_count = media.shape
        example = images.read_image(path, channel_count, media.background)
        if dtype.kind == "u" and not np.iscomplexobj(example) and not 0 <= example.min() <= example.max() <= 1 + 1e-6:
            raise DataError(
                f"Expected values from 0 to 1 in {path}, because the training images have integer pixels. "
                f"Received: {example.min():.3g} to {example.max():.3g}."
            )
        example = images.resize_image(example, height, width) * (media.white or 1)
    elif get_file_kind(path) == "array":
        example = lazy_array.load_array(_open_example(path, file_spec)[0], str(path))
    else:
        example = recordings.read_recording(path, media)
    if np.iscomplexobj(example) and dtype.kind != "c":
        raise DataError(f"{path} is complex, but the training data is real.")
    if not _has_compatible_shape(example.shape, media):
        raise DataError(
            f"Expected an example of shape {media.shape}, as in the training data. Received: {example.shape} in {path}."
        )
    if not np.isfinite(example).all():
        raise DataError(f"{path} contains NaN or infinity.")
    if media.kind == "image" and dtype.kind == "u":
        example = np.rint(example)
    return recordings.adjust_length(example, media.shape[0]).reshape(media.shape)


def read_examples(paths: Sequence[Path], headers: Sequence[Any], file_spec: FileSpec) -> lazy_array.Array:
    """Return the examples as one array. Each file is decoded once: to memory, or to a temporary file if large."""
    assert file_spec.media is not None
    template = np.zeros((1, *file_spec.media.shape), _select_dtype(headers, file_spec.media))

    def decode_slice(rows: slice) -> np.ndarray:
        examples = np.empty((len(paths[rows]), *template.shape[1:]), template.dtype)
        for index, path in enumerate(paths[rows]):
            examples[index] = _decode_example(path, file_spec, template.dtype)
        return examples

    if len(paths) * template.nbytes < 8 * lazy_array.LAZY_THRESHOLD_BYTES:
        return decode_slice(slice(None))
    rows_per_read = max(1, lazy_array.LAZY_THRESHOLD_BYTES // template.nbytes)
    read_slice = lazy_array.spool_rows(decode_slice, len(paths), rows_per_read, template)
    return lazy_array.LazyArray(lazy_array.coalesce_reads(read_slice), len(paths), template)


def describe_conversions(headers: Sequence[Any], file_spec: FileSpec, group_key: str | None = None) -> list[str]:
    """Return a note for each kind of change that decoding makes, with the number of files that it affects."""
    media = file_spec.media
    assert media is not None
    describe_changes = _describe_image_changes if media.kind == "image" else _describe_signal_changes
    counts = Counter(change for header in headers for change in describe_changes(header, media))
    noun = "image" if media.kind == "image" else "array" if isinstance(headers[0], ArrayHeader) else "recording"
    notes = [f"{format_count(count, noun)} {change}." for change, count in counts.items()]
    ignored_names = {name: None for header in headers for name in getattr(header, "ignored_names", ())}
    if group_key:
        ignored_names.pop(names.find_by_key(ignored_names, group_key).get("", ""), None)
    if ignored_names:
        notes.append(f"Other arrays in the files are ignored: {names.format_names(ignored_names, 6)}.")
    return notes


def format_count(count: int, noun: str) -> str:
    """Return the subject and verb of a note, such as "3 images are"."""
    return f"1 {noun} is" if count == 1 else f"{count:,} {noun}s are"


def _describe_image_changes(header: ImageHeader, media: MediaSpec) -> list[str]:
    height, width, channel_count = media.shape
    changes = []
    if header.size != (height, width):
        changes.append(f"resized to {height}x{width}")
    if header.channel_count != channel_count:
        changes.append(f"converted to {'grayscale' if channel_count < 3 else 'RGB'}")
    if header.white != media.white and header.white != 1:
        changes.append(f"rescaled from 0-{header.white} to 0-{media.white:g}")
    if header.has_alpha and channel_count not in (2, 4):
        color = {0.0: "black", 0.5: "gray", 1.0: "white", None: "contrasting"}[media.background]
        changes.append(f"placed on a {color} background where transparent")
    return changes


def _describe_signal_changes(header: RecordingHeader | ArrayHeader, media: MediaSpec) -> list[str]:
    rate = media.sample_rate or media.recording_rate
    changes = []
    if isinstance(header, ArrayHeader):
        length = header.shape[0]
    else:
        length = header.length
        if rate and header.sample_rate and header.sample_rate != rate:
            changes.append(f"resampled to {rate:.12g} Hz")
            length = round(length * rate / header.sample_rate)
        if header.is_wav and header.channel_count > 1 and not media.is_complex:
            changes.append("averaged to one channel. If two channels hold I and Q, pass `iq=True`")
    duration = f"{media.shape[0] / rate:.3g} s" if rate else f"{media.shape[0]:,} samples"
    if length < media.shape[0]:
        changes.append(f"padded to {duration}")
    elif length > media.shape[0]:
        changes.append(f"cropped to the {duration} with the highest energy")
    return changes
