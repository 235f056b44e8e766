"""Training examples: crops that each contain a labeled position, however sparse the labels are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from scnn.data.lazy_array import Array, LazyArray
from scnn.data.segmentation.label_maps import UNLABELED
from scnn.data.segmentation.windows import Window, list_labeled_blocks, read_window
from scnn.data.split import Split

MIN_CROPS_PER_EPOCH = 1024
"""An epoch has a crop for each labeled block of the crop's shape. A small data set is repeated to reach this count."""
_MAX_CROP_SIZE_BY_RANK = {1: 1024, 2: 32}
_MIN_CROP_SIZE = 16


def select_crop_shape(spatial_shape: Sequence[int], is_scene: bool) -> tuple[int, ...]:
    """Return the shape of a crop. It spans at most half of a scene, so that a model cannot memorize positions."""
    max_size = _MAX_CROP_SIZE_BY_RANK[len(spatial_shape)]
    return tuple(min(size, max_size, max(size // 2, _MIN_CROP_SIZE) if is_scene else size) for size in spatial_shape)


def _create_crop(split: Split, example_index: int, starts: Any, crop_shape: Sequence[int]) -> Window:
    """Return the crop at `starts`, moved inside the example."""
    starts = np.clip(starts, 0, np.subtract(split.y.shape[1:], crop_shape)).tolist()
    slices = (slice(start, start + size) for start, size in zip(starts, crop_shape, strict=True))
    return Window(example_index, tuple(slices))


def enclose_block(split: Split, block: Window, crop_shape: Sequence[int]) -> Window:
    """Return a crop that contains `block`, which is smaller than a crop at the far edges of an example."""
    return _create_crop(split, block.example_index, [axis.start for axis in block.slices], crop_shape)


def draw_crop(split: Split, block: Window, crop_shape: Sequence[int], rng: np.random.Generator) -> Window:
    """Return a crop that has a random labeled position of `block` at a random offset."""
    position = rng.choice(np.argwhere(read_window(split.y, block) != UNLABELED))
    starts = np.add(position, [axis.start for axis in block.slices]) - rng.integers(crop_shape)
    return _create_crop(split, block.example_index, starts, crop_shape)


def create_grid_crops(split: Split, crop_shape: Sequence[int]) -> Split:
    """Return as many examples as an epoch has crops. They lie on a fixed grid, and serve for input statistics."""
    blocks = list_labeled_blocks(split, crop_shape)
    count = max(len(blocks), MIN_CROPS_PER_EPOCH)

    def create_array(array: Array) -> LazyArray:
        def read_crops(index: Any) -> np.ndarray:
            selected = [blocks[crop_index % len(blocks)] for crop_index in np.arange(count)[index]]
            return np.stack([read_window(array, enclose_block(split, block, crop_shape)) for block in selected])

        return LazyArray(read_crops, count, read_crops(slice(0, 1)))

    return Split(create_array(split.x), create_array(split.y), np.arange(count))
