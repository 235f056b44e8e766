"""Held-out splits and folds of label maps. They take whole blocks or tiles, since adjacent positions are correlated."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np

from scnn.data import arrays, splitting
from scnn.data.segmentation.label_maps import UNLABELED, count_classes, create_split
from scnn.data.segmentation.windows import Window, list_labeled_blocks, read_window
from scnn.data.split import Split
from scnn.errors import ConfigError, DataError

_MIN_TILE_COUNT = 10
"""From this many labeled tiles on, a block is a whole tile."""
_MIN_BLOCK_COUNT = 30
_BLOCK_SIZES_BY_RANK = {1: (4096, 2048, 1024, 512, 256, 128, 64, 32, 16), 2: (64, 32, 16, 8, 4)}
_MIN_CLASS_FRACTION = 0.25
"""A block represents a class if it has this fraction of the class's largest count in any block."""


def is_split_by_example(split: Split) -> bool:
    return split.groups is not None or len(split.indices) >= _MIN_TILE_COUNT


def select_block_shape(split: Split) -> tuple[int, ...]:
    """Return the shape of a tile, or the largest block shape that yields `_MIN_BLOCK_COUNT` labeled blocks."""
    spatial_shape = block_shape = split.y.shape[1:]
    for block_size in () if is_split_by_example(split) else _BLOCK_SIZES_BY_RANK[len(spatial_shape)]:
        block_shape = tuple(min(size, block_size) for size in spatial_shape)
        if len(list_labeled_blocks(split, block_shape)) >= _MIN_BLOCK_COUNT:
            break
    return tuple(block_shape)


def _iterate_memberships(split: Split, blocks: Sequence[Window]) -> Iterator[tuple[int, int]]:
    """Yield each block's index with each class that it represents, or else with one additional class."""
    class_count = int(split.y[:].max()) + 1
    counts = np.array([count_classes(read_window(split.y, block), class_count) for block in blocks])
    is_represented = (counts > 0) & (counts >= _MIN_CLASS_FRACTION * counts.max(axis=0))
    for block_index, row in enumerate(is_represented):
        for class_index in np.flatnonzero(row).tolist() or [class_count]:
            yield block_index, class_index


def _select_blocks(split: Split, blocks: Sequence[Window]) -> Split:
    """Return `split` with only the labels in `blocks`."""
    indices = np.unique([block.example_index for block in blocks])
    if is_split_by_example(split):
        return split._replace(indices=indices)
    y = np.full(split.y.shape, UNLABELED, split.y.dtype)
    for block in blocks:
        y[block.example_index][block.slices] = read_window(split.y, block)
    return split._replace(y=y, indices=indices)


def _assign_blocks(split: Split, assign_examples: Callable[[Split], dict[str, Split]]) -> dict[str, Split]:
    """Apply a function of `splitting` to blocks, as groups that hold one example for each class that they represent."""
    blocks = list_labeled_blocks(split, select_block_shape(split))
    block_indices, classes = np.transpose(list(_iterate_memberships(split, blocks)))
    groups, hashes = block_indices, None
    if is_split_by_example(split):  # Copies of a tile stay in one split.
        example_indices = np.array([block.example_index for block in blocks])[block_indices]
        hashes = None if split.hashes is None else split.hashes[example_indices]
        groups = block_indices if split.groups is None else split.groups[example_indices]
    assigned = assign_examples(Split(block_indices, classes, np.arange(len(classes)), groups, None, hashes))
    return {
        name: _select_blocks(split, [blocks[index] for index in np.unique(block_indices[memberships.indices])])
        for name, memberships in assigned.items()
    }


def split_blocks(train: Split, held_out_names: Collection[str]) -> dict[str, Split]:
    """Return "train", and about a tenth of its blocks for each of `held_out_names`. Every class stays in "train"."""
    if not held_out_names:
        return {"train": train}
    try:
        return _assign_blocks(train, partial(splitting.split_examples, held_out_names=held_out_names))
    except DataError:
        block_count = len(list_labeled_blocks(train, select_block_shape(train)))
        received = f"{block_count} labeled blocks" if train.groups is None else f"{len(np.unique(train.groups))} groups"
        raise DataError(
            "Expected enough labeled blocks or groups to hold some out while every class stays in the training split. "
            f"Received: {received}. Provide the label maps {' and '.join(f'y_{name}' for name in held_out_names)}."
        ) from None


def merge_shared_labels(split: Split, others: Collection[Split]) -> Split:
    """Return all labels of `split` and of the `others` that have the same inputs."""
    y = split.y[:]
    for other in others:
        if other.x is split.x and other.y is not split.y:
            y = np.maximum(y, other.y[:])
    return create_split(split.x, y, split.groups)._replace(hashes=split.hashes)


def create_fold(splits: Sequence[Split], index: int, count: int) -> dict[str, Split]:
    """Return the splits whose test set is fold `index` of `count` folds of the blocks of all `splits`."""
    merged = [merge_shared_labels(split, splits) for split in {id(split.x): split for split in splits}.values()]
    if len(shapes := {split.y.shape[1:] for split in merged}) > 1:
        raise ConfigError(f"With `folds`, expected all splits to have one spatial shape. Received: {sorted(shapes)}.")
    groups = [split.groups for split in merged if split.groups is not None]
    if 0 < len(groups) < len(merged):
        raise ConfigError("`folds` needs the group of every example, but the validation or test data has no groups.")
    examples = create_split(
        arrays.concatenate_rows([split.x for split in merged]),
        np.concatenate([split.y[:] for split in merged]),
        np.concatenate(groups) if groups else None,
    )._replace(hashes=np.concatenate([np.asarray(split.hashes) for split in merged]))
    return _assign_blocks(examples, partial(splitting.create_fold, index=index, count=count))


def select_subset(train: Split, size: int, seed: int, is_scene: bool) -> Split:
    """Return `size` labeled positions of a scene, stratified by class, or `size` random tiles."""
    candidates = np.flatnonzero(train.y[:] != UNLABELED) if is_scene else train.indices
    if not 1 <= size <= len(candidates):
        unit = "labeled positions" if is_scene else "examples"
        raise ConfigError(f"Expected `train_size` to be between 1 and {len(candidates)} {unit}. Received: {size}.")
    if not is_scene:
        return splitting.select_subset(train, size, seed)
    labels = train.y[:].ravel()
    positions = splitting.select_subset(Split(labels, labels, candidates), size, seed).indices
    y = np.full(train.y.shape, UNLABELED, labels.dtype)
    y.flat[positions] = labels[positions]
    return train._replace(y=y, indices=create_split(train.x, y).indices)
