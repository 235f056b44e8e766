"""The batches of a split: shuffled and augmented for training, or in order for evaluation."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from scnn.data import lazy_array, time_series
from scnn.data.dataset import Dataset
from scnn.data.segmentation import crops
from scnn.data.split import Split

_SEGMENT_LENGTH = 2**15
_CONTEXT_LENGTH = 2**9
"""A time series is evaluated in segments, each of which is read with this many samples on either side."""


class TrainingBatch(NamedTuple):
    """The examples of one batch, and the random draws that augment them.

    Attributes:
        is_flipped: per example, whether it is mirrored horizontally.
        offsets: per spatial axis and example, the start of the crop within the padded example.
        angles: per example, the global phase by which it is rotated.
    """

    indices: np.ndarray
    is_flipped: np.ndarray | None = None
    offsets: tuple[np.ndarray, ...] = ()
    angles: np.ndarray | None = None


class Segment(NamedTuple):
    """The samples of a time series that are read, and the subrange whose outputs count."""

    read: slice
    scored: slice

    @property
    def scored_within_read(self) -> slice:
        return slice(self.scored.start - self.read.start, self.scored.stop - self.read.start)


def get_training_examples(dataset: Dataset) -> Split:
    """Return the training split, with a time series cut into overlapping windows, or label maps into crops."""
    split = dataset.train
    if label_map := dataset.spec.label_map:
        return crops.create_grid_crops(split, label_map.crop_shape)
    if dataset.spec.layout != "signal":
        return split
    start, stop = int(split.indices[0]), int(split.indices[-1]) + 1
    x, y = (time_series.create_windows(lazy_array.slice_rows(array, start, stop)) for array in (split.x, split.y))
    return split._replace(x=x, y=y, indices=np.arange(len(x)), groups=None)


def count_batches(split: Split, batch_size: int) -> int:
    return math.ceil(len(split.indices) / batch_size)


def split_indices(indices: np.ndarray, batch_size: int) -> list[np.ndarray]:
    return [indices[start : start + batch_size] for start in range(0, len(indices), batch_size)]


def _get_margins(spatial_shape: tuple[int, ...], max_shift: int) -> list[int]:
    return [min(max_shift, size // 8) for size in spatial_shape]


def plan_epoch(
    split: Split,
    batch_size: int,
    rng: np.random.Generator,
    max_shift: int = 0,
    flip: bool = False,
    *,
    rotate: bool = False,
    fill_last_batch: bool = False,
) -> list[TrainingBatch]:
    """Draw the order and the augmentation of one epoch. Its batches can then be loaded in any order."""
    margins = _get_margins(split.x.shape[1:-1], max_shift) if max_shift else []
    order = rng.permutation(split.indices)
    if fill_last_batch:
        order = np.resize(order, count_batches(split, batch_size) * batch_size)
    batches = []
    for indices in split_indices(order, batch_size):
        is_flipped = rng.random(len(indices)) < 0.5 if flip else None
        offsets = tuple(rng.integers(2 * margin + 1, size=len(indices)) for margin in margins)
        batches.append(TrainingBatch(indices, is_flipped, offsets))
    if rotate:  # Drawn last, so that the other draws equal those of a run without rotations.
        return [batch._replace(angles=rng.uniform(0, 2 * math.pi, len(batch.indices))) for batch in batches]
    return batches


def load_training_batch(split: Split, batch: TrainingBatch, max_shift: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return the flipped and shifted inputs and the targets of `batch`, in their stored dtypes."""
    x = split.x[batch.indices]
    if batch.is_flipped is not None:
        x[batch.is_flipped] = x[batch.is_flipped, :, ::-1]
    if batch.offsets:
        padding = [(margin, margin) for margin in _get_margins(x.shape[1:-1], max_shift)]
        crops = sliding_window_view(np.pad(x, [(0, 0), *padding, (0, 0)], "edge"), (1, *x.shape[1:]))
        x = crops[np.arange(len(x)), *batch.offsets, 0, 0]
    return x, split.y[batch.indices]


def plan_segments(split: Split) -> list[Segment]:
    """Cover the scored samples of a time series with segments."""
    start, stop = int(split.indices[0]), int(split.indices[-1]) + 1
    segments = []
    # Segments start at fixed multiples, so that a strided model sees the same alignment whichever samples are scored.
    origin = max(start - _CONTEXT_LENGTH, 0) // _CONTEXT_LENGTH * _CONTEXT_LENGTH
    for boundary in range(origin, stop, _SEGMENT_LENGTH):
        read_stop = min(boundary + _SEGMENT_LENGTH + _CONTEXT_LENGTH, len(split.x))
        scored = slice(max(boundary, start), min(boundary + _SEGMENT_LENGTH, stop))
        segments.append(Segment(slice(max(boundary - _CONTEXT_LENGTH, origin), read_stop), scored))
    return segments
