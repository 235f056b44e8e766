"""Conversion between stored label maps and class indices."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scnn.data.lazy_array import Array, iterate_chunks
from scnn.data.readers.names import format_names
from scnn.data.split import Split
from scnn.errors import DataError

UNLABELED = -1
MAX_CLASS_COUNT = 1000


class LabelMapSpec(NamedTuple):
    """Segmentation targets.

    Attributes:
        ignore_label: the stored value of unlabeled positions.
        dtype: of the stored training labels, and of predicted label maps.
        is_scene: whether the training data is one scene or time series, without an example axis.
        has_channel_axis: False if the training inputs had one channel and no axis for it.
        crop_shape: the spatial shape of a training example.
    """

    ignore_label: int | None
    dtype: str
    is_scene: bool
    has_channel_axis: bool
    crop_shape: tuple[int, ...]


def list_labels(y: Array, name: str) -> list[int]:
    """Return the sorted distinct values of a stored label map, which must be integers."""
    if y.dtype.kind not in "buif":
        raise DataError(f"Expected the label map {name} to hold integers. Received: dtype {y.dtype}.")
    labels: set[int] = set()
    for chunk in iterate_chunks(y):
        values = np.unique(chunk).astype(float)
        if not (is_integer := np.isfinite(values) & (values == np.rint(values))).all():
            raise DataError(
                f"Expected the label map {name} to hold integers, with `ignore_label` at unlabeled positions. "
                f"Received: {values[~is_integer][0]:g}."
            )
        labels.update(map(int, values))
        if len(labels) > MAX_CLASS_COUNT:
            raise DataError(
                f"Expected the label map {name} to have at most {MAX_CLASS_COUNT:,} classes. "
                f"Received: at least {len(labels):,} distinct values."
            )
    return sorted(labels)


def encode_label_map(y: Array, name: str, class_names: Sequence[str], ignore_label: int | None) -> np.ndarray:
    """Return the index into `class_names` of each position, or `UNLABELED`."""
    labels = [str(label) for label in list_labels(y, name) if label != ignore_label]
    if not labels:
        raise DataError(f"Expected {name} to have labeled positions. Received: only `ignore_label={ignore_label}`.")
    if unknown := [label for label in labels if label not in class_names]:
        hint = " If that value marks unlabeled positions, train with `ignore_label`." if ignore_label is None else ""
        raise DataError(
            f"Expected {name} to have only the training classes. Received: {format_names(unknown, 5)}.{hint}"
        )
    class_values = np.array(class_names).astype(np.int64)
    dtype = np.min_scalar_type(-len(class_values) - 1)
    chunks = []
    for chunk in iterate_chunks(y):
        values = chunk.astype(np.int64)
        chunks.append(np.where(values == ignore_label, UNLABELED, np.searchsorted(class_values, values)).astype(dtype))
    return np.concatenate(chunks)


def decode_label_map(class_indices: np.ndarray, class_names: Sequence[str], spec: LabelMapSpec) -> np.ndarray:
    """Return predicted class indices as stored label values."""
    return np.asarray(np.array(class_names).astype(np.int64).astype(spec.dtype)[class_indices])


def create_split(x: Array, y: np.ndarray, groups: np.ndarray | None = None) -> Split:
    """Return the split of the examples that have a labeled position."""
    return Split(x, y, np.flatnonzero(y.reshape(len(y), -1).max(axis=1) != UNLABELED), groups)


def count_classes(class_indices: np.ndarray, class_count: int) -> np.ndarray:
    """Return the number of positions of each class."""
    return np.bincount(class_indices[class_indices != UNLABELED], minlength=class_count)


def count_split_classes(split: Split, class_count: int) -> np.ndarray:
    """Return the number of positions of each class in `split`."""
    counts = np.zeros(class_count, np.int64)
    for index in split.indices:
        counts += count_classes(split.y[index], class_count)
    return counts
