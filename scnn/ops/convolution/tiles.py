"""Splitting an input into overlapping tiles, and merging the outputs of the tiles.

Tiles have the layout `(*tile_shape, tile, channel)`, so that one wide matrix product transforms all of them.
"""

import math
from collections.abc import Sequence
from operator import mul

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.formulas import Components, evaluate
from scnn.ops.geometry import WindowAxis, divide_rounding_up


def count_tiles(axis: WindowAxis, tile_size: int) -> int:
    """Count the tiles of `tile_size` outputs along an `axis` of stride 1. With a dilation, tiles are interleaved."""
    return divide_rounding_up(axis.output_size, tile_size * axis.dilation) * axis.dilation


def _compute_tile_indices(axes: Sequence[WindowAxis], tile_sizes: Sequence[int]) -> np.ndarray:
    """Return the flat input position of each entry `(*tile_shape, tile)` of one example, or -1 for padding."""
    rank, pad_width, index_grids = len(axes), [], []
    for axis_index, (axis, tile_size) in enumerate(zip(axes, tile_sizes, strict=True)):
        blocks, phases = np.divmod(np.arange(count_tiles(axis, tile_size)), axis.dilation)
        indices = (blocks * tile_size + np.arange(tile_size + axis.kernel_size - 1)[:, None]) * axis.dilation + phases
        pad_width.append((axis.pad_before, max(indices.max() + 1 - axis.pad_before - axis.input_size, 0)))
        other_axes = tuple(index for index in range(2 * rank) if index % rank != axis_index)
        index_grids.append(np.expand_dims(indices, other_axes))
    spatial_shape = [axis.input_size for axis in axes]
    positions = np.arange(math.prod(spatial_shape), dtype="int32").reshape(spatial_shape)
    tile_indices = np.pad(positions, pad_width, constant_values=-1)[*index_grids]
    return tile_indices.reshape(*tile_indices.shape[:rank], -1)


def _gather_tiles(values: Components, axes: tuple[WindowAxis, ...], tile_sizes: tuple[int, ...]) -> Components:
    (x,), tile_indices = values, _compute_tile_indices(axes, tile_sizes)[..., None, :]
    batch_size, channel_count = ops.shape(x)[0], x.shape[-1]
    position_count = math.prod(axis.input_size for axis in axes)
    example_offsets = ops.arange(batch_size, dtype="int32")[:, None] * position_count
    # The padding reads one row of zeros, which is appended to the flattened batch.
    indices = ops.where(tile_indices < 0, batch_size * position_count, ops.add(tile_indices, example_offsets))
    padded = ops.concatenate([ops.reshape(x, (-1,)), ops.zeros((channel_count,), backend.get_dtype(x))])
    rows = ops.take(ops.reshape(padded, (-1, channel_count)), ops.reshape(indices, (-1,)), axis=0)
    return [ops.reshape(rows, (*tile_indices.shape[: len(axes)], -1, channel_count))]


def extract_tiles(x: Tensor, axes: tuple[WindowAxis, ...], tile_sizes: tuple[int, ...]) -> Tensor:
    """Return the zero-padded input tiles of `(batch, *spatial_shape, C)`, each of which gives `tile_sizes` outputs."""
    if x.shape[-1] <= 1:
        return _gather_tiles([x], axes, tile_sizes)[0]
    # As a formula, its gradient can be fused: XLA sums the overlaps four times as fast as TensorFlow.
    return evaluate(_gather_tiles, (x, 1), axes=axes, tile_sizes=tile_sizes)


def merge_tiles(y: Tensor, axes: Sequence[WindowAxis]) -> Tensor:
    """Assemble output tiles into `(batch, *spatial_shape, C)`."""
    rank, channel_count = len(axes), y.shape[-1]
    tile_sizes, tile_counts = y.shape[:rank], list(map(count_tiles, axes, y.shape))
    # Split the tile axis into the batch and, for each spatial axis, a block and a dilation phase.
    grid_shape, permutation = [], [rank]
    for index, (axis, tile_count) in enumerate(zip(axes, tile_counts, strict=True)):
        grid_shape += [tile_count // axis.dilation, axis.dilation]
        permutation += [rank + 1 + 2 * index, index, rank + 2 + 2 * index]
    y = ops.transpose(ops.reshape(y, (*tile_sizes, -1, *grid_shape, channel_count)), (*permutation, 3 * rank + 1))
    y = ops.reshape(y, (-1, *map(mul, tile_sizes, tile_counts), channel_count))
    output_shape = tuple(axis.output_size for axis in axes)
    if output_shape == tuple(y.shape[1:-1]):
        return y
    # `ops.slice` has a faster gradient than indexing.
    return ops.slice(y, [0] * (rank + 2), (ops.shape(y)[0], *output_shape, channel_count))


def apply_axis_matrices(matrices: Sequence[np.ndarray], z: Tensor) -> Tensor:
    """Multiply axis i of `z` by the constant `matrices[i]`."""
    trailing_shape, leading_size = ops.shape(z)[len(matrices) :], 1
    for matrix in matrices:
        z = ops.reshape(z, (leading_size, matrix.shape[1], -1) if leading_size > 1 else (matrix.shape[1], -1))
        z = backend.matmul(backend.make_constant(matrix, z), z)
        leading_size *= len(matrix)
    return ops.reshape(z, (*map(len, matrices), *trailing_shape))
