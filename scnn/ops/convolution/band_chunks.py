"""Reading and transforming the tiles of the `"bands"` strategy, one chunk of bands at a time.

A band is one row of tiles of one example. The transforms are sums of slices, which XLA fuses into one loop per axis.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.formulas import sum_terms
from scnn.ops.geometry import WindowAxis, divide_rounding_up

TILE_SIZE, INPUT_TILE_SIZE = 4, 6
POINT_COUNT = INPUT_TILE_SIZE**2
_TILES_PER_CHUNK = 256
_TILES_PER_CHANNEL = 2
"""Each chunk reads the whole transformed kernel, so a wide layer has larger chunks."""


class Tiling(NamedTuple):
    """The geometry of a convolution, and the number of bands in a chunk."""

    height: WindowAxis
    width: WindowAxis
    chunk_size: int

    @classmethod
    def from_axes(cls, axes: Sequence[WindowAxis], spec: ConvolutionSpec) -> Self:
        """Select a chunk size that divides the number of bands if possible, because the last chunk is padded."""
        tiling = cls(axes[0], axes[1], 1)
        band_count = spec.batch_size * tiling.bands_per_example
        tile_count = max(_TILES_PER_CHUNK, _TILES_PER_CHANNEL * min(spec.real_in_channels, spec.real_out_channels))
        min_count = divide_rounding_up(band_count, max(tile_count // tiling.tiles_per_band, 1))
        chunk_count = min(range(min_count, 2 * min_count), key=lambda count: -band_count % count)
        return tiling._replace(chunk_size=divide_rounding_up(band_count, chunk_count))

    @property
    def bands_per_example(self) -> int:
        return divide_rounding_up(self.height.output_size, TILE_SIZE)

    @property
    def tiles_per_band(self) -> int:
        return divide_rounding_up(self.width.output_size, TILE_SIZE)

    def count_chunks(self, x: Tensor) -> Tensor:
        return (ops.shape(x)[0] * self.bands_per_example + self.chunk_size - 1) // self.chunk_size

    def read_chunk(self, x: Tensor, chunk_index: Tensor, is_input: bool) -> Tensor:
        """Return a chunk of the input or the output, as `(row, band, block, column, channel)`, padded with zeros.

        A block has `TILE_SIZE` columns. An input tile also covers the start of the next block.
        """
        batch_size, height, width, channel_count = ops.shape(x)
        top, left = (self.height.pad_before, self.width.pad_before) if is_input else (0, 0)
        row_count, block_count = INPUT_TILE_SIZE if is_input else TILE_SIZE, self.tiles_per_band + is_input
        bands = chunk_index * self.chunk_size + ops.arange(self.chunk_size, dtype="int32")
        examples = bands // self.bands_per_example
        rows = bands % self.bands_per_example * TILE_SIZE + (ops.arange(row_count, dtype="int32")[:, None] - top)
        columns = ops.arange(block_count * TILE_SIZE, dtype="int32") - left
        is_inside = (
            ((rows >= 0) & (rows < height) & (examples < batch_size))[..., None] & (columns >= 0) & (columns < width)
        )
        indices = ops.where(is_inside, (examples * height + rows)[..., None] * width + columns, -1)
        indices = backend.materialize(ops.reshape(indices, (-1,)))
        values = ops.take(ops.reshape(x, (-1, channel_count)), ops.maximum(indices, 0), axis=0)
        values = backend.materialize(ops.where(indices[:, None] < 0, ops.zeros((), backend.get_dtype(x)), values))
        return ops.reshape(values, (row_count, self.chunk_size, block_count, TILE_SIZE, channel_count))


def _list_columns(chunk: Tensor) -> list[Tensor]:
    """Return each column of the tiles of `chunk`, as `(row, band, tile, channel)`. The tiles are square."""
    if chunk.shape[0] == TILE_SIZE:
        return [chunk[:, :, :, column] for column in range(TILE_SIZE)]
    return [chunk[:, :, :-1, i] if i < TILE_SIZE else chunk[:, :, 1:, i - TILE_SIZE] for i in range(chunk.shape[0])]


def multiply_slices(matrix: np.ndarray, slices: Sequence[Tensor], axis: int) -> Tensor:
    """Multiply `matrix` by the vector of `slices`. Its rows become the new `axis`."""
    shape = [-1 if index == axis else 1 for index in range(len(slices[0].shape) + 1)]
    columns = (backend.make_constant(column.reshape(shape), slices[0]) for column in matrix.T)
    return sum_terms([ops.expand_dims(x, axis) * column for x, column in zip(slices, columns, strict=True)])


def transform_chunk(matrix: np.ndarray, chunk: Tensor) -> Tensor:
    """Apply `matrix` to both axes of each tile, and return `(point, tile, channel)`."""
    row_count, band_count, block_count, _, channel_count = chunk.shape
    z = backend.materialize(multiply_slices(matrix, ops.unstack(ops.reshape(chunk, (row_count, -1))), 0))
    z = ops.reshape(z, (INPUT_TILE_SIZE, band_count, block_count, TILE_SIZE, channel_count))
    columns = _list_columns(z) if row_count == INPUT_TILE_SIZE else ops.unstack(z, axis=3)
    return ops.reshape(multiply_slices(matrix, columns, 1), (POINT_COUNT, -1, channel_count))


def split_into_tiles(chunk: Tensor) -> Tensor:
    """Return a chunk with one channel as `(row, column, tile)`."""
    return ops.reshape(ops.stack(_list_columns(chunk), 1), (chunk.shape[0], chunk.shape[0], -1))
