"""The `"winograd"` strategy: evaluate each tile and the kernel as polynomials, multiply the values, and interpolate.

Small kernels are evaluated at small real points. Large ones would lose precision there, so they use roots of unity,
which makes this a Fourier method. Channels stay on the last axis: it needs many channels, but no large batch.
"""

import itertools
import math
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
from keras import ops

from scnn import backend
from scnn.algebra import COMPLEX
from scnn.backend import Tensor
from scnn.ops import products
from scnn.ops.convolution import block, dynamic_range, tiles
from scnn.ops.convolution.fallback import multiply_with_fallback
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.costs import LAUNCH_COST, MAX_TRANSFORMED_KERNEL_SIZE, MEMORY_ACCESS_COST
from scnn.ops.geometry import WindowAxis

_REAL_POINTS = 0, 2 / 3, -2 / 3, 3 / 2, -3 / 2
"""Together with infinity, these have a sixth of the rounding error of the usual 0, 1, -1, 2 and -2."""
_REAL_POINTS_ERROR_FACTOR = 2
"""Their rounding error relative to that of roots of unity, per axis."""
_FALLBACK_SLOWDOWN = 1.5
"""With real points on both axes, the range check is strict, and many tiles of an image with sharp edges fail it."""
_MIN_RECOMPUTED_SIZE = 2**19
"""From this many real scalars on, the backward pass recomputes the tiles, which saves memory."""
_CHUNK_SIZE = 2**18
"""The approximate number of real scalars in a chunk, whose intermediate tensors take ten times as much memory."""
_CHUNK_TO_KERNEL_RATIO = 16
"""Each chunk transforms the kernel again, so it must be this many times as large."""
_MIN_CHUNK_COUNT = 4
_MIN_PADDED_CHUNK_COUNT = 16
_MAX_KERNEL_SIZE = 256
"""The transforms are dense matrices, whose size is quadratic in the kernel size."""


class AxisTransforms(NamedTuple):
    """Along one axis, the outputs of a tile are `inverse @ ((forward @ tile) * (kernel @ weights))`."""

    forward: np.ndarray
    kernel: np.ndarray
    inverse: np.ndarray
    error_factor: float = 1


def _build_real_point_transforms(kernel_size: int, tile_size: int) -> AxisTransforms:
    point_count = tile_size + kernel_size - 1

    def build_vandermonde(term_count: int) -> np.ndarray:
        """The last row evaluates a polynomial at infinity: it selects the leading coefficient."""
        finite_rows = np.vander(np.array(_REAL_POINTS[: point_count - 1]), term_count, increasing=True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])

    return AxisTransforms(
        forward=np.linalg.inv(build_vandermonde(point_count)).T,
        kernel=build_vandermonde(kernel_size),
        inverse=build_vandermonde(tile_size).T,
        error_factor=_REAL_POINTS_ERROR_FACTOR if kernel_size > 1 else 1,
    )


def _build_fourier_transforms(kernel_size: int, tile_size: int) -> AxisTransforms:
    """Use the one-sided spectrum, with three real products for a complex frequency bin and one for a real bin."""
    assert COMPLEX.factorization
    (forms, merge), period = COMPLEX.factorization, tile_size + kernel_size - 1
    frequencies = np.arange(period // 2 + 1)
    is_complex = (2 * frequencies % period != 0)[:, None]
    phasors = np.exp(2j * np.pi * np.outer(frequencies, np.arange(period)) / period)
    phasors = np.stack([phasors.real, phasors.imag], axis=1)
    conjugates = phasors * [[1], [-1]]
    forward, kernel = forms.T @ conjugates, forms.T @ phasors[..., :kernel_size]
    inverse = merge @ conjugates[..., :tile_size] * np.where(is_complex[..., None], 2, 1) / period
    inverse[:, 0] += ~is_complex * inverse[:, 2]  # In a real bin, the third product equals the first.
    is_needed = is_complex | [True, False, False]
    return AxisTransforms(forward[is_needed], kernel[is_needed], inverse[is_needed].T)


@cache
def build_transforms(kernel_size: int, tile_size: int) -> AxisTransforms:
    """Build the transforms along one axis, for tiles of `tile_size` outputs."""
    if tile_size + kernel_size - 2 <= len(_REAL_POINTS):
        return _build_real_point_transforms(kernel_size, tile_size)
    return _build_fourier_transforms(kernel_size, tile_size)


def _list_tile_sizes(axis: WindowAxis) -> list[int]:
    if axis.kernel_size == 1:
        return [1]
    if axis.kernel_size <= 3:
        return [len(_REAL_POINTS) + 2 - axis.kernel_size]
    return [axis.kernel_size - 1 + extra for extra in (0, 4, 8, 16)]


def _estimate_transform_cost(matrices: Iterable[np.ndarray]) -> float:
    """Estimate the cost for one channel of one tile. These narrow products run at two thirds of the peak speed."""
    shapes = [matrix.shape for matrix in matrices]
    size, cost = math.prod(column_count for _, column_count in shapes), 0.0
    for row_count, column_count in shapes:
        input_size, size = size, size // column_count * row_count
        cost += 1.5 * size * column_count + MEMORY_ACCESS_COST * (input_size + size) / 2
    return cost


def _get_example_size(spec: ConvolutionSpec) -> int:
    return math.prod(axis.output_size for axis in spec.axes) * max(spec.real_in_channels, spec.real_out_channels)


def _select_chunk_size(spec: ConvolutionSpec) -> int | None:
    """Return the examples per chunk, or None if the padding of the last chunk could waste too much time."""
    kernel_size = spec.kernel_volume * spec.real_in_channels * spec.real_out_channels
    max_count = max(_CHUNK_SIZE, _CHUNK_TO_KERNEL_RATIO * kernel_size) // _get_example_size(spec)
    chunk_size = 1 << max(max_count.bit_length() - 1, 0)  # A power of 2 divides the usual batch sizes.
    min_count = _MIN_PADDED_CHUNK_COUNT if spec.batch_size % chunk_size else _MIN_CHUNK_COUNT
    return chunk_size if chunk_size == 1 or spec.batch_size >= min_count * chunk_size else None


def _should_recompute(spec: ConvolutionSpec) -> bool:
    """Recomputing without chunks takes a quarter more time, so it is reserved for larger tensors."""
    min_size = _MIN_RECOMPUTED_SIZE * (1 if _select_chunk_size(spec) else 16)
    return spec.batch_size * _get_example_size(spec) >= min_size


def _count_tiles_per_example(spec: ConvolutionSpec, tile_sizes: tuple[int, ...]) -> int:
    return math.prod(map(tiles.count_tiles, spec.axes, tile_sizes))


def _estimate_tiling_cost(spec: ConvolutionSpec, tile_sizes: tuple[int, ...]) -> float:
    forward, kernel_transforms, inverse, _ = zip(*map(build_transforms, spec.kernel_size, tile_sizes), strict=True)
    point_count, channel_pair_count = math.prod(map(len, forward)), spec.real_in_channels * spec.real_out_channels
    if point_count * channel_pair_count > MAX_TRANSFORMED_KERNEL_SIZE:
        return math.inf
    input_tile_volume = math.prod(matrix.shape[1] for matrix in forward)
    input_cost = _estimate_transform_cost(forward) + MEMORY_ACCESS_COST * input_tile_volume
    output_cost = _estimate_transform_cost(inverse) + 2 * MEMORY_ACCESS_COST * math.prod(tile_sizes)
    cost_per_tile = (
        spec.real_in_channels * input_cost + spec.real_out_channels * output_cost + point_count * channel_pair_count
    )
    cost = spec.batch_size * _count_tiles_per_example(spec, tile_sizes) * cost_per_tile
    cost += channel_pair_count * (_estimate_transform_cost(kernel_transforms) + MEMORY_ACCESS_COST * point_count)
    slowdown = 1.2 if backend.uses_onednn() else 1.7  # Batched products are slow without oneDNN.
    if spec.kernel_size == (3, 3):
        slowdown *= _FALLBACK_SLOWDOWN
    elif _should_recompute(spec):
        slowdown *= 1.15
    return cost * slowdown + 25 * LAUNCH_COST


def select_tile_sizes(spec: ConvolutionSpec) -> tuple[int, ...]:
    """Return the cheapest number of outputs per tile along each axis."""
    return min(itertools.product(*map(_list_tile_sizes, spec.axes)), key=partial(_estimate_tiling_cost, spec))


def is_applicable(spec: ConvolutionSpec) -> bool:
    return len(spec.axes) in (1, 2) and max(spec.strides) == 1 and max(spec.kernel_size) <= _MAX_KERNEL_SIZE


def estimate_cost(spec: ConvolutionSpec) -> float:
    return _estimate_tiling_cost(spec, select_tile_sizes(spec)) * backend.CPU_PROFILE.winograd_slowdown


def _convolve_tiles_transformed(transforms: list[AxisTransforms], x: Tensor, kernel: Tensor) -> Tensor:
    forward, kernel_transforms, inverse, _ = zip(*transforms, strict=True)
    x, kernel = tiles.apply_axis_matrices(forward, x), tiles.apply_axis_matrices(kernel_transforms, kernel)
    return tiles.apply_axis_matrices(inverse, backend.matmul(x, kernel))


def _convolve_tiles_directly(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    rank = len(spec.kernel_size)
    tile_spec = spec._replace(spatial_shape=tuple(x.shape[:-2]), dilation_rate=(1,) * rank, padding="valid")
    return ops.moveaxis(block.convolve_real(tile_spec, ops.moveaxis(x, -2, 0), kernel), 0, -2)


def _convolve_with_fallback(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    """Check the dynamic range of each tile separately, so that an outlier sends only its own tiles to the fallback."""
    tile_sizes = select_tile_sizes(spec)
    tile_axes = [
        WindowAxis.from_padding(tile_size + kernel_size - 1, kernel_size, 1, 1, "valid")
        for tile_size, kernel_size in zip(tile_sizes, spec.kernel_size, strict=True)
    ]
    transforms = list(map(build_transforms, spec.kernel_size, tile_sizes))
    window_fraction = spec.kernel_volume * math.prod(
        transform.error_factor**2 / axis.input_size for transform, axis in zip(transforms, tile_axes, strict=True)
    )
    energies = tiles.extract_tiles(dynamic_range.compute_energy(x), spec.axes, tile_sizes)[..., 0]
    nonzero_mask, input_masks = dynamic_range.check_input(energies, tile_axes, window_fraction)

    def check_gradient(upstream: Tensor) -> Tensor:
        # Flatten the tiles, because a formula is fused only if no size but the first is unknown.
        with backend.scale_assumed_batch_size(math.prod(tile_sizes) * _count_tiles_per_example(spec, tile_sizes)):
            energies = dynamic_range.compute_energy(ops.reshape(upstream, (-1, spec.real_out_channels)))
        return dynamic_range.check_gradient(ops.reshape(energies, (*tile_sizes, -1)), tile_axes, window_fraction)

    y = multiply_with_fallback(
        partial(_convolve_tiles_transformed, transforms),
        partial(_convolve_tiles_directly, spec),
        tiles.extract_tiles(x, spec.axes, tile_sizes),
        kernel,
        input_masks=input_masks,
        check_gradient=check_gradient,
        select_indices=backend.select_indices,
        batch_axis=-2,
    )
    return tiles.merge_tiles(backend.apply_forward_mask(y, nonzero_mask[..., None]), spec.axes)


@lru_cache(maxsize=128)
def _get_product(spec: ConvolutionSpec) -> products.Product:
    """Return one object per `spec`, so that the backend can reuse its trace."""
    return partial(_convolve_with_fallback, spec)


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    convolve = _get_product(spec)
    kernel = products.build_block_kernel(kernel, spec.algebra, spec.real_input)
    if not _should_recompute(spec):
        return convolve(x, kernel)
    return backend.call_with_recomputation(convolve, x, kernel, _select_chunk_size(spec))


STRATEGY = products.Strategy(is_applicable, estimate_cost, run_convolution)
