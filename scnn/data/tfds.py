"""Downloading and decoding with tensorflow-datasets."""

import difflib
import hashlib
import importlib.util
import math
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from scnn.data.download import DownloadError, check_reachable
from scnn.data.lazy_array import check_memory_limit
from scnn.data.readers.images import resize_image
from scnn.errors import DataError

if importlib.util.find_spec("tensorflow") is None:  # tensorflow-datasets imports it lazily, and would fail later
    raise DownloadError("tensorflow is not installed")
try:
    import tensorflow_datasets as tfds
except ImportError as error:
    raise DownloadError(f"{error.name} is not installed") from error

RESIZED_SHAPE = (32, 32)
"""The height and width to which images of varying size are resized."""
_TFDS_SPLIT_NAMES = {"train": "train", "val": "validation", "test": "test"}


def _create_builder(name: str, data_dir: Path) -> Any:
    known_names = tfds.list_builders(with_community_datasets=False)
    if name.split("/")[0].split(":")[0] not in known_names:
        matches = difflib.get_close_matches(name.lower(), [*known_names, "mnist-sample"], n=1)
        suggestion = f" Did you mean {matches[0]}?" if matches else ""
        raise DataError(
            f"Unknown data set {name!r}.{suggestion} Expected mnist, cifar10, mnist-sample, an existing path, or an "
            "image data set of tensorflow-datasets."
        )
    try:
        return tfds.builder(name, data_dir=data_dir)
    except (ValueError, AssertionError, TypeError, tfds.core.DatasetNotFoundError) as error:
        raise DataError(f"Unknown data set {name!r}: {str(error).splitlines()[0]}") from error


def _get_feature_keys(builder: Any) -> tuple[str, str]:
    """Return the keys of the image and of its class label."""
    features = builder.info.features
    image_key, label_key, *_ = builder.info.supervised_keys or ("image", "label")
    for key, feature_type in ((image_key, tfds.features.Image), (label_key, tfds.features.ClassLabel)):
        if not (isinstance(key, str) and key in features and isinstance(features[key], feature_type)):
            raise DataError(f"{builder.name} is not an image-classification data set: it lacks an image or a class.")
    if (dtype := features[image_key].np_dtype) not in (np.uint8, np.uint16):
        raise DataError(
            f"Expected {builder.name} to hold 8-bit or 16-bit pixels. Received: {np.dtype(dtype)}. "
            "Save it as an .npz file."
        )
    return image_key, label_key


def _download_and_prepare(builder: Any, data_dir: Path) -> None:
    missing_urls = [
        url
        for url, info in (builder.url_infos or {}).items()
        if not (info.filename and (data_dir / "downloads/manual" / info.filename).exists())
    ]
    if missing_urls and missing_urls[0].startswith("http"):
        check_reachable(missing_urls[0])
    try:
        (data_dir / "scnn").mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / "scnn/.lock"):
            builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    except Exception as error:  # builders raise arbitrary types
        raise DownloadError(f"tensorflow-datasets could not prepare it in {data_dir} ({error})") from error


def _decode_split(
    builder: Any, split_name: str, image_shape: tuple[int, ...], restore_order: bool
) -> tuple[np.ndarray, np.ndarray]:
    image_key, label_key = _get_feature_keys(builder)
    feature = builder.info.features[image_key]
    has_varying_shape = None in feature.shape
    example_count = builder.info.splits[split_name].num_examples
    indices = list(range(example_count))
    if restore_order:  # examples are stored by ascending hash of their split and index
        indices.sort(key=lambda index: hashlib.md5(f"{split_name}{index}".encode(), usedforsecurity=False).digest())

    read_config = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    examples = builder.as_dataset(split_name, read_config=read_config)
    pairs = examples.map(lambda example: (example[image_key], example[label_key]))
    x, y = np.empty((example_count, *image_shape), feature.np_dtype), np.empty(example_count, int)
    start = 0
    for images, labels in pairs.batch(1 if has_varying_shape else 256).as_numpy_iterator():
        if has_varying_shape:
            images = np.rint(resize_image(images[0], *image_shape[:2]))
        batch_indices = indices[start : start + len(labels)]
        x[batch_indices], y[batch_indices] = images, labels
        start += len(labels)
    return x, y


def decode_dataset(name: str, data_dir: Path, restore_order: bool) -> dict[str, np.ndarray]:
    """Return `classes`, `resized`, and `x_train`, `y_train` and so on for each labeled split.

    Args:
        restore_order: whether to undo the shuffling of tensorflow-datasets. This requires keys that are indices.
    """
    builder = _create_builder(name, data_dir)
    image_key, label_key = _get_feature_keys(builder)
    if not builder.is_prepared():
        _download_and_prepare(builder, data_dir)
        builder = _create_builder(name, data_dir)
    info = builder.info
    split_names = {key: value for key, value in _TFDS_SPLIT_NAMES.items() if value in info.splits}
    if "train" not in split_names:
        raise DataError(f"Expected {name} to have a training split. Received: {', '.join(info.splits)}.")

    feature = info.features[image_key]
    is_resized = None in feature.shape[:2]
    image_shape = (*(RESIZED_SHAPE if is_resized else feature.shape[:2]), feature.shape[2] or 3)
    example_count = sum(info.splits[split_name].num_examples for split_name in split_names.values())
    check_memory_limit(example_count * math.prod(image_shape) * np.dtype(feature.np_dtype).itemsize, name)
    arrays = {"classes": np.array(info.features[label_key].names, str), "resized": np.array([is_resized])}
    for split_name, tfds_split_name in split_names.items():
        x, y = _decode_split(builder, tfds_split_name, image_shape, restore_order)
        if y.min() >= 0:  # withheld labels are -1
            arrays[f"x_{split_name}"], arrays[f"y_{split_name}"] = x, y
    return arrays
