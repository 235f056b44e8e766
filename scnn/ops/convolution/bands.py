"""The `"bands"` strategy: Winograd's F(4x4, 3x3) as one XLA function, which loops over chunks of bands.

The transformed tiles exist for one chunk at a time, so they stay in the cache, and only the input is kept for the
backward pass.
"""

import math
from functools import partial
from typing import Any

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops import products
from scnn.ops.convolution import block, dynamic_range, winograd
from scnn.ops.convolution.band_chunks import (
    INPUT_TILE_SIZE,
    POINT_COUNT,
    TILE_SIZE,
    Tiling,
    multiply_slices,
    split_into_tiles,
    transform_chunk,
)
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.costs import LAUNCH_COST, MAX_TRANSFORMED_KERNEL_SIZE, MEMORY_ACCESS_COST
from scnn.ops.formulas import can_compile
from scnn.ops.geometry import WindowAxis

_TRANSFORMS = winograd.build_transforms(3, TILE_SIZE)
_KERNEL_TRANSFORM = np.kron(_TRANSFORMS.kernel, _TRANSFORMS.kernel)
_TILE_AXES = (WindowAxis.from_padding(INPUT_TILE_SIZE, 3, 1, 1, "valid"),) * 2
_WINDOW_FRACTION = 9 / POINT_COUNT * _TRANSFORMS.error_factor**4
_MIN_GAIN = 30 * LAUNCH_COST
"""A smaller gain would not repay the compilation within a thousand steps."""
_TILES_PER_FALLBACK = 8
"""The number of tiles that one iteration of the fallback recomputes."""


def _recompute_tiles(y: Tensor, chunk: Tensor, kernel: Tensor, fallback_mask: Tensor) -> Tensor:
    """Replace the tiles of `y` `(band, row, tile, column, channel)` that `fallback_mask` flags with direct sums."""
    _, band_count, block_count, _, channel_count = chunk.shape
    tiles_per_band, row_length = block_count - 1, block_count * TILE_SIZE
    rows, columns, kernel_rows, kernel_columns = np.indices((TILE_SIZE, TILE_SIZE, 3, 3), "int32")
    input_offsets = ((rows + kernel_rows) * band_count * row_length + columns + kernel_columns).ravel()
    output_offsets = np.arange(TILE_SIZE, dtype="int32") * tiles_per_band
    positions, kernel = ops.reshape(chunk, (-1, channel_count)), ops.reshape(kernel, (9 * channel_count, -1))
    # A loop keeps the shapes static. Its last iteration also recomputes some tiles that are not flagged.
    priorities = ops.cast(ops.logical_not(fallback_mask), "int32")
    order = ops.pad(ops.argsort(priorities), [(0, _TILES_PER_FALLBACK)])
    flagged_count = fallback_mask.shape[0] - ops.sum(priorities)

    def recompute_next(start: Tensor, tile_rows: Tensor) -> tuple[Tensor, Tensor]:
        tiles = ops.reshape(ops.slice(order, [start], [_TILES_PER_FALLBACK]), (_TILES_PER_FALLBACK, 1))
        bands, tiles = tiles // tiles_per_band, tiles % tiles_per_band
        patches = ops.take(positions, ops.add(bands * row_length + tiles * TILE_SIZE, input_offsets), axis=0)
        outputs = backend.matmul(ops.reshape(patches, (-1, kernel.shape[0])), kernel)
        indices = ops.reshape(ops.add(bands * TILE_SIZE * tiles_per_band + tiles, output_offsets), (-1, 1))
        updates = ops.reshape(outputs, (-1, tile_rows.shape[1]))
        return start + _TILES_PER_FALLBACK, ops.scatter_update(tile_rows, indices, updates)

    state = ops.zeros((), "int32"), ops.reshape(y, (-1, TILE_SIZE * y.shape[-1]))
    _, tile_rows = ops.while_loop(lambda start, _: start < flagged_count, recompute_next, state)
    return tile_rows


def _pad_empty_batch(x: Tensor) -> Tensor:
    """Return `x`, or one example of zeros if it has none. XLA cannot compile a loop that reads an empty tensor."""
    if backend.get_static_shape(x)[0]:
        return x
    padding = ops.zeros((ops.maximum(1 - ops.shape(x)[0], 0), *x.shape[1:]), backend.get_dtype(x))
    return ops.concatenate([x, padding])


def _convolve_bands(x: Tensor, kernel: Tensor, max_rms_ratio: Tensor, *, tiling: Tiling) -> Tensor:
    """Convolve. `max_rms_ratio` is a tensor, so that the output and the input gradient share a compiled function."""
    batch_size, x = ops.shape(x)[0], _pad_empty_batch(x)
    energies = dynamic_range.compute_energy(x)
    in_channels, out_channels = kernel.shape[2:]
    points = backend.matmul(backend.make_constant(_KERNEL_TRANSFORM, kernel), ops.reshape(kernel, (9, -1)))
    points = ops.reshape(points, (POINT_COUNT, in_channels, out_channels))
    grid_shape = tiling.chunk_size, tiling.tiles_per_band

    def convolve_chunk(index: Tensor, outputs: Tensor) -> Tensor:
        chunk = tiling.read_chunk(x, index, is_input=True)
        nonzero_mask, fallback_mask = dynamic_range.check_windows(
            split_into_tiles(tiling.read_chunk(energies, index, is_input=True)),
            _TILE_AXES,
            _WINDOW_FRACTION,
            [max_rms_ratio],
        )
        z = backend.matmul(transform_chunk(_TRANSFORMS.forward, chunk), points)
        z = multiply_slices(_TRANSFORMS.inverse, ops.unstack(ops.reshape(z, (INPUT_TILE_SIZE, -1))), 0)
        z = ops.reshape(backend.materialize(z), (TILE_SIZE, INPUT_TILE_SIZE, *grid_shape, out_channels))
        y = multiply_slices(_TRANSFORMS.inverse, ops.unstack(ops.transpose(z, (1, 2, 0, 3, 4))), 3)
        # A window of zeros must give exactly 0, because activations and phases are discontinuous there.
        nonzero_mask = ops.transpose(ops.reshape(nonzero_mask, (TILE_SIZE, TILE_SIZE, *grid_shape)), (2, 0, 3, 1))
        y = _recompute_tiles(y * backend.materialize(nonzero_mask)[..., None], chunk, kernel, fallback_mask)
        return ops.reshape(ops.slice_update(outputs, [index, 0], ops.reshape(y, (1, -1))), ops.shape(outputs))

    row_shape = tiling.tiles_per_band * TILE_SIZE, out_channels
    chunk_count, padded_height = tiling.count_chunks(x), tiling.bands_per_example * TILE_SIZE
    outputs = ops.zeros((chunk_count, tiling.chunk_size * TILE_SIZE * math.prod(row_shape)), backend.get_dtype(x))
    rows = ops.reshape(ops.fori_loop(0, chunk_count, convolve_chunk, outputs), (-1, *row_shape))
    y = ops.reshape(rows[: batch_size * padded_height], (batch_size, padded_height, *row_shape))
    return y[:, : tiling.height.output_size, : tiling.width.output_size]


def _estimate_kernel_gradient(upstream: Tensor, x: Tensor, *, tiling: Tiling) -> Tensor:
    """Return the gradient of the kernel, or NaN if it may be inaccurate."""
    upstream, x = _pad_empty_batch(upstream), _pad_empty_batch(x)
    input_energies, output_energies = map(dynamic_range.compute_energy, (x, upstream))

    def add_chunk(index: Tensor, totals: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        read_inputs, read_outputs = (
            partial(tiling.read_chunk, chunk_index=index, is_input=flag) for flag in (True, False)
        )
        inputs = backend.materialize(transform_chunk(_TRANSFORMS.forward, read_inputs(x)))
        inputs = backend.materialize(ops.swapaxes(inputs, 1, 2))  # XLA's fast product takes no transposed left operand.
        points = backend.matmul(inputs, transform_chunk(_TRANSFORMS.inverse.T, read_outputs(upstream)))
        energy_products = backend.matmul(
            ops.reshape(split_into_tiles(read_inputs(input_energies)), (POINT_COUNT, -1)),
            ops.reshape(split_into_tiles(read_outputs(output_energies)), (TILE_SIZE**2, -1)),
            transpose_b=True,
        )
        return totals[0] + points, totals[1] + energy_products

    shapes = (POINT_COUNT, x.shape[-1], upstream.shape[-1]), (POINT_COUNT, TILE_SIZE**2)
    totals = tuple(ops.zeros(shape, backend.get_dtype(x)) for shape in shapes)
    points, energy_products = ops.fori_loop(0, tiling.count_chunks(x), add_chunk, totals)
    gradient = backend.matmul(backend.make_constant(_KERNEL_TRANSFORM.T, x), ops.reshape(points, (POINT_COUNT, -1)))
    gradient = ops.where(_is_accurate(energy_products), gradient, backend.make_constant(np.array(np.nan), x))
    return ops.reshape(gradient, (3, 3, *shapes[0][1:]))


def _is_accurate(energy_products: Tensor) -> Tensor:
    """Judge a kernel gradient by the products of the energies of each input and each output position of its tiles.

    Every product adds to the rounding error, but the value at a kernel position has only the pairs at that offset.
    """
    positions = np.arange(TILE_SIZE)
    is_paired = np.arange(INPUT_TILE_SIZE)[:, None] == positions + np.arange(3)[:, None, None]
    pairs = np.einsum("aio,bjp->abijop", is_paired, is_paired).reshape(9, -1)
    energies = backend.matmul(backend.make_constant(pairs, energy_products), ops.reshape(energy_products, (-1, 1)))
    fraction = _WINDOW_FRACTION / (9 * TILE_SIZE**2)
    limit = dynamic_range.compute_min_energy(ops.sum(energy_products), fraction, dynamic_range.MAX_INPUT_RMS_RATIO)
    return ops.all(energies > limit)


def is_applicable(spec: ConvolutionSpec) -> bool:
    return len(spec.axes) == 2 and spec.kernel_size == (3, 3) and max(*spec.strides, *spec.dilation_rate) == 1


def estimate_cost(spec: ConvolutionSpec) -> float:
    tiling, channel_counts = Tiling.from_axes(spec.axes, spec), (spec.real_in_channels, spec.real_out_channels)
    point_count = POINT_COUNT * spec.batch_size * tiling.bands_per_example * tiling.tiles_per_band
    kernel_size = POINT_COUNT * math.prod(channel_counts)
    if kernel_size > MAX_TRANSFORMED_KERNEL_SIZE or not can_compile():
        return math.inf
    cost = point_count * (2 * math.prod(channel_counts) + 3.6 * MEMORY_ACCESS_COST * sum(channel_counts))
    return cost + 3 * MEMORY_ACCESS_COST * kernel_size + _MIN_GAIN


def _run_compiled(x: Tensor, kernel: Tensor, max_rms_ratio: float, tiling: Tiling) -> Tensor:
    def convolve_directly(x: Tensor, kernel: Tensor, _: Tensor) -> Tensor:
        padded = ops.pad(x, [(0, 0), tiling.height.pad_width, tiling.width.pad_width, (0, 0)])
        return backend.conv(padded, kernel, (1, 1), "valid", (1, 1))

    tensors = x, kernel, backend.make_constant(np.array(max_rms_ratio), x)
    return backend.call_compiled(_convolve_bands, tensors, {"tiling": tiling}, reference=convolve_directly)


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    kernel = products.build_block_kernel(kernel, spec.algebra, spec.real_input)
    if not backend.supports_custom_gradient(x, kernel) or backend.get_static_shape(x)[0] == 0:
        return block.convolve_real(spec, x, kernel)
    tiling = Tiling.from_axes(spec.axes, spec)
    transposed_tiling = Tiling.from_axes([axis.get_transposed_axis() for axis in spec.axes], spec)
    output_shape = *(axis.output_size for axis in spec.axes), spec.real_out_channels
    kernel_shape = tuple(kernel.shape)

    def compute_exact_kernel_gradient(upstream: Tensor, x: Tensor) -> Tensor:
        _, vjp_function = backend.compute_conditional_vjp(
            partial(block.convolve_real, spec, x), ops.zeros(kernel_shape, backend.get_dtype(x))
        )
        return vjp_function(upstream)[0]

    @backend.custom_gradient
    def run_forward(x: Tensor, kernel: Tensor) -> Any:
        def run_backward(upstream: Tensor) -> tuple[Tensor, ...]:
            upstream = ops.reshape(backend.convert_to_tensor(upstream), (-1, *output_shape))
            if not backend.supports_custom_gradient(upstream):
                _, vjp_function = backend.vjp(partial(block.convolve_real, spec), x, kernel)
                return tuple(vjp_function(upstream))
            flipped_kernel = ops.swapaxes(ops.flip(ops.flip(kernel, 0), 1), 2, 3)
            x_gradient = _run_compiled(
                upstream, flipped_kernel, dynamic_range.MAX_GRADIENT_RMS_RATIO, transposed_tiling
            )
            estimate = backend.call_compiled(
                _estimate_kernel_gradient, (upstream, x), {"tiling": tiling}, reference=compute_exact_kernel_gradient
            )
            is_accurate = ops.isfinite(ops.sum(estimate))
            return x_gradient, ops.cond(
                is_accurate, lambda: estimate, lambda: compute_exact_kernel_gradient(upstream, x)
            )

        return _run_compiled(x, kernel, dynamic_range.MAX_INPUT_RMS_RATIO, tiling), run_backward

    return run_forward(x, kernel)


STRATEGY = products.Strategy(is_applicable, estimate_cost, run_convolution)
