"""Rectangular windows of scenes and tiles, which are read without loading the rest."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scnn.data import overlap
from scnn.data.lazy_array import Array, LazyArray
from scnn.data.segmentation.label_maps import UNLABELED
from scnn.data.split import Split


class SceneArray(LazyArray):
    """One `scene` of shape `(*space, channels)` as an array of one example. The scene may stay on disk."""

    def __init__(self, scene: Array) -> None:
        self.scene = scene
        template = np.broadcast_to(np.zeros((), scene.dtype), (1, *scene.shape))
        super().__init__(lambda index: scene[:][None][index], 1, template)

    def __reduce__(self) -> tuple[Any, ...]:
        return SceneArray, (self.scene,)


class Window(NamedTuple):
    """The positions `slices` of the example `example_index`."""

    example_index: int
    slices: tuple[slice, ...]


def get_rows(x: Array) -> Array:
    """Return the rows of a scene, or else the examples. Either can be read in chunks of bounded size."""
    return x.scene if isinstance(x, SceneArray) else x


def read_window(x: Array, window: Window) -> np.ndarray:
    """Return a window of inputs or of label maps. The result may be a view."""
    if isinstance(x, SceneArray):
        return x.scene[window.slices[0]][:, *window.slices[1:]]
    return x[window.example_index][window.slices]


def list_labeled_blocks(split: Split, block_shape: Sequence[int]) -> list[Window]:
    """Cut each example of `split` into a grid of blocks, and return those that have a labeled position."""
    slices_by_axis = [
        [slice(start, min(start + step, size)) for start in range(0, size, step)]
        for size, step in zip(split.y.shape[1:], block_shape, strict=True)
    ]
    blocks = (Window(int(index), slices) for index in split.indices for slices in itertools.product(*slices_by_axis))
    return [block for block in blocks if read_window(split.y, block).max() != UNLABELED]


def select_evenly[T](items: Sequence[T], max_count: int) -> Sequence[T]:
    """Return at most `max_count` evenly spaced items."""
    return items[:: max(1, math.ceil(len(items) / max_count))]


def hash_examples(x: Array, divisor: float) -> np.ndarray:
    """Return a hash of each example, which is the same for a scene with or without an example axis."""
    examples = [x.scene] if isinstance(x, SceneArray) else (x[index] for index in range(len(x)))
    row_hashes = (overlap.hash_rows(*overlap.restore_integer_pixels(example, divisor)) for example in examples)
    return np.array([hashes @ overlap.generate_multipliers(2 * len(hashes))[len(hashes) :] for hashes in row_hashes])
