"""Real data in the shapes that the benchmarked networks take."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

import scnn
from benchmarks.options import Options

KERAS_BATCH_SIZE = 32
FULL_BATCH_COUNT = 12
"""An epoch has this many full batches, and then a half one."""
_MAX_SOURCE_EXAMPLES = 4000


class Epoch(NamedTuple):
    """Complex64 inputs `(examples, ..., channels)`, and the batch size for them."""

    inputs: np.ndarray
    batch_size: int

    @property
    def batch_count(self) -> float:
        return len(self.inputs) / self.batch_size


@cache
def _load_values(source: str) -> np.ndarray:
    """Return complex training inputs with a root mean square of 1. Two real examples make one complex example."""
    dataset = scnn.load_dataset(source)
    indices = dataset.train.indices
    x = dataset.train.x[indices if dataset.spec.is_time_series else indices[:_MAX_SOURCE_EXAMPLES]]
    if not np.iscomplexobj(x):
        x = x[:-1:2] + 1j * x[1::2]
    return np.asarray(x / np.sqrt(np.mean(np.abs(x) ** 2)), np.complex64)


def tile_images(images: np.ndarray, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return `count` mosaics of `shape`, cropped from the channels of `images` in cyclic order."""
    if images.ndim != 4:
        raise ValueError(
            f"Expected --images to have shape (examples, height, width, channels). Received: {images.shape}"
        )
    planes = np.moveaxis(images, -1, 1).reshape(-1, *images.shape[1:3])
    (height, width, channels), (tile_height, tile_width) = shape, planes.shape[1:]
    rows, columns = math.ceil(height / tile_height), math.ceil(width / tile_width)
    tiles = np.resize(planes, (count, rows, columns, channels, tile_height, tile_width))
    return tiles.transpose(0, 1, 4, 2, 5, 3).reshape(count, rows * tile_height, -1, channels)[:, :height, :width].copy()


def create_epoch(
    options: Options, shape: tuple[int, ...], batch_size: int, full_batch_count: int = FULL_BATCH_COUNT
) -> Epoch:
    """Return an epoch of examples of `shape`, whose last batch is partial."""
    batch_size *= options.batch_multiplier
    count = full_batch_count * batch_size + batch_size // 2
    if len(shape) == 3:
        return Epoch(tile_images(_load_values(options.images), count, shape), batch_size)
    return Epoch(np.resize(_load_values(options.signals or options.images), (count, *shape)), batch_size)
