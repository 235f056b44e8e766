"""Recognizes the positions that trained or validated a run, in any file that holds the same scene or tiles."""

import math
from collections.abc import Mapping

import numpy as np

from scnn.data.segmentation.label_maps import UNLABELED
from scnn.data.segmentation.windows import hash_examples
from scnn.data.split import Split


def summarize_splits(splits: Mapping[str, Split]) -> dict[str, np.ndarray]:
    """Return the hashes of each split's examples, and the bit masks of their labeled positions."""
    arrays = {}
    for name, split in splits.items():
        assert split.hashes is not None
        arrays[name] = split.hashes[split.indices]
        arrays[f"{name}_masks"] = np.array([np.packbits(split.y[index] != UNLABELED) for index in split.indices])
    return arrays


def find_seen_positions(split: Split, divisor: float, summary: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return a mask of the labeled positions of `split` that are in the training or validation split of `summary`."""
    is_seen = np.zeros(split.y.shape, bool)
    spatial_shape, hashes = split.y.shape[1:], hash_examples(split.x, divisor)
    for name in ("train", "val"):
        for index in np.flatnonzero(np.isin(hashes, summary[name])):
            for mask in summary[f"{name}_masks"][summary[name] == hashes[index]]:
                is_seen[index] |= np.unpackbits(mask, count=math.prod(spatial_shape)).reshape(spatial_shape).view(bool)
    return np.asarray(is_seen & (split.y[:] != UNLABELED))
