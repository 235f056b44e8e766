"""The `"fourier"` strategy: a 2-D convolution as products of spectra, with each transform a real matrix product.

Each character of the algebra reduces the convolution to a real or a complex one, and the discrete Fourier transform
reduces that to one small complex matrix product per frequency. The constant transform matrices include the change of
basis, the zero padding and the split into tiles. Examples are moved to the last axis, which makes every product wide.
"""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from keras import ops

from scnn import backend
from scnn.algebra import REAL, Algebra
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.convolution import block, dynamic_range
from scnn.ops.convolution.fallback import multiply_with_fallback
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.costs import LAUNCH_COST, MAX_TRANSFORMED_KERNEL_SIZE, MEMORY_ACCESS_COST
from scnn.ops.geometry import WindowAxis, divide_rounding_up

_MIN_BATCH_SIZE = 8
"""Examples are on the last axis, so this many are needed to fill a vector register."""
_MIN_KERNEL_VOLUME = 10
"""A smaller kernel gains too little to pay for the examples that fall back, or for a batch below the estimate."""
_MAX_UNCHUNKED_SIZE = 2**22
"""A batch with more real scalars is processed in chunks, so that the intermediate tensors stay in the cache."""
_CHUNK_SIZE = 2**19
"""The approximate number of real scalars in a chunk."""
_MIN_CHUNK_BATCH_SIZE = 64
_MAX_TILE_COUNT = 6


class _AxisTransforms(NamedTuple):
    """The complex transform matrices along one axis."""

    forward: np.ndarray  # (frequency, tile, input position)
    kernel: np.ndarray  # (frequency, kernel position)
    inverse: np.ndarray  # (frequency, tile, output position)


def _compute_tile_sizes(axis: WindowAxis, tile_count: int) -> tuple[int, int]:
    """Return the number of outputs and the period of each of `tile_count` cyclic convolutions that cover `axis`."""
    if tile_count == 1:  # The padding on one side wraps around and also pads the other side.
        return axis.output_size, axis.input_size + max(axis.pad_width)
    outputs_per_tile = divide_rounding_up(axis.output_size, tile_count)
    return outputs_per_tile, outputs_per_tile + axis.dilated_kernel_size - 1


def _compute_periods(spec: ConvolutionSpec, tile_counts: tuple[int, ...]) -> list[int]:
    return [_compute_tile_sizes(axis, count)[1] for axis, count in zip(spec.axes, tile_counts, strict=True)]


def _build_axis_transforms(axis: WindowAxis, tile_count: int, one_sided: bool) -> _AxisTransforms:
    """Build the transforms for `axis`. With `one_sided`, keep only the frequencies that determine a real signal."""
    outputs_per_tile, period = _compute_tile_sizes(axis, tile_count)
    frequencies = np.arange(period // 2 + 1 if one_sided else period)

    def compute_phasors(positions: np.ndarray) -> np.ndarray:
        return np.exp(2j * np.pi * np.multiply.outer(frequencies, positions) / period)

    tile_starts = outputs_per_tile * np.arange(tile_count)[:, None]
    input_offsets = np.arange(axis.input_size) + axis.pad_before - tile_starts
    output_offsets = np.arange(axis.output_size) - tile_starts
    weights = np.where(one_sided & (2 * frequencies % period != 0), 2, 1)[:, None, None] / period
    return _AxisTransforms(
        forward=compute_phasors(-input_offsets) * ((input_offsets >= 0) & (input_offsets < period)),
        kernel=compute_phasors(axis.dilation * np.arange(axis.kernel_size)),
        inverse=compute_phasors(output_offsets)
        * ((output_offsets >= 0) & (output_offsets < outputs_per_tile))
        * weights,
    )


def _to_real_matrices(z: np.ndarray) -> np.ndarray:
    """Represent multiplication by `z` as real 2x2 matrices, on two new leading axes: (output, input) component."""
    return np.array([[z.real, -z.imag], [z.imag, z.real]])


def _flatten_to_matrix(array: np.ndarray, subscripts: str, rows: str, columns: str) -> np.ndarray:
    """Merge the axes of `array`, which `subscripts` names, into the two axes `rows` and `columns`."""
    transposed = np.einsum(f"{subscripts}->{rows}{columns}", array)
    return transposed.reshape(math.prod(transposed.shape[: len(rows)]), -1)


def _apply_matrix(matrix: np.ndarray, z: Tensor, shape: Sequence[int]) -> Tensor:
    """Reshape `z` to `shape`, and multiply it from the left by the constant `matrix`."""
    return backend.matmul(backend.make_constant(matrix, z), ops.reshape(z, shape))


def _permute_axes(z: Tensor, pattern: str, **sizes: int) -> Tensor:
    """Reshape `z` to the left side of `pattern`, and rearrange it. The one size that is not in `sizes` is inferred."""
    shape = [sizes.get(name, -1) for name in pattern.partition("->")[0].split()]
    return ops.rearrange(ops.reshape(z, shape), pattern)


@lru_cache(maxsize=128)
def _build_convolution(
    axes: tuple[WindowAxis, ...], tile_counts: tuple[int, ...], algebra: Algebra
) -> products.Product:
    characters = algebra.characters
    assert characters is not None
    (height, width), (tile_rows, tile_columns) = axes, tile_counts
    component_count, has_real_characters = algebra.parts, np.isrealobj(characters)
    # Component p of an element is the sum over the characters c of Re(value[c] * dual_basis[c, p]).
    if has_real_characters:
        dual_basis = np.linalg.inv(characters).T
    else:
        dual_basis = np.linalg.inv([characters[0].real, characters[0].imag]) @ [1, -1j]
    dual_basis = dual_basis.reshape(characters.shape)
    vertical = _build_axis_transforms(height, tile_rows, one_sided=has_real_characters)
    horizontal = _build_axis_transforms(width, tile_columns, one_sided=False)
    # A mode is a pair of a character and a vertical frequency.
    mode_count, frequency_count = len(characters) * len(vertical.kernel), len(horizontal.kernel)

    # Subscripts: a, b real or imaginary; c character; f, g frequency; t tile; h, w position; p component.
    vertical_forward = _to_real_matrices(np.einsum("cp,fth->cfthp", characters, vertical.forward))[:, 0]
    vertical_forward = _flatten_to_matrix(vertical_forward, "acfthp", "cfta", "hp")
    horizontal_forward = _flatten_to_matrix(_to_real_matrices(horizontal.forward), "abgtw", "gat", "bw")
    kernel_transform = _to_real_matrices(np.einsum("cp,fh,gw->cfghwp", characters, vertical.kernel, horizontal.kernel))
    kernel_transform = _flatten_to_matrix(kernel_transform, "abcfghwp", "cfga", "hwpb")
    horizontal_inverse = _flatten_to_matrix(_to_real_matrices(horizontal.inverse), "abgtw", "aw", "gbt")
    vertical_inverse = _to_real_matrices(np.einsum("cp,fth->cfthp", dual_basis, vertical.inverse))[0]
    vertical_inverse = _flatten_to_matrix(vertical_inverse, "bcfthp", "hp", "cftb")
    spectrum_sizes = {"mode": mode_count, "frequency": 2 * frequency_count, "row": tile_rows, "column": tile_columns}

    def transform_input(x: Tensor, in_channels: int) -> Tensor:
        row_size = width.input_size * in_channels
        z = _permute_axes(x, "batch value -> value batch", value=height.input_size * row_size * component_count)
        z = _permute_axes(z, "h w p batch -> h p w batch", h=height.input_size, w=row_size, p=component_count)
        z = _apply_matrix(vertical_forward, z, (height.input_size * component_count, -1))
        z = _apply_matrix(horizontal_forward, z, (mode_count * tile_rows, 2 * width.input_size, -1))
        pattern = "mode row frequency column channel batch -> mode frequency channel row column batch"
        return _permute_axes(z, pattern, **spectrum_sizes, channel=in_channels)

    def transform_kernel(kernel: Tensor, in_channels: int, out_channels: int) -> Tensor:
        pattern = "position input output p -> position p output input"
        weights = _permute_axes(kernel, pattern, input=in_channels, output=out_channels, p=component_count)
        zeros = ops.zeros_like(weights)
        weights = ops.stack([ops.concatenate(pair, axis=-1) for pair in ([weights, zeros], [zeros, weights])], axis=2)
        spectrum = _apply_matrix(kernel_transform, weights, (-1, 2 * in_channels * out_channels))
        return ops.reshape(spectrum, (-1, 2 * out_channels, 2 * in_channels))

    def transform_output(z: Tensor, out_channels: int) -> Tensor:
        pattern = "mode frequency channel row column batch -> mode row frequency column channel batch"
        z = _permute_axes(z, pattern, **spectrum_sizes, channel=out_channels)
        z = _apply_matrix(horizontal_inverse, z, (mode_count * tile_rows, 2 * frequency_count * tile_columns, -1))
        z = _apply_matrix(vertical_inverse, z, (2 * mode_count * tile_rows, -1))
        row_size = width.output_size * out_channels
        z = _permute_axes(z, "h p w batch -> h w p batch", h=height.output_size, p=component_count, w=row_size)
        return _permute_axes(z, "value batch -> batch value", value=height.output_size * row_size * component_count)

    def convolve_spectra(x: Tensor, kernel: Tensor) -> Tensor:
        batch_size, (in_channels, out_channels) = ops.shape(x)[0], kernel.shape[2:4]
        z = transform_input(x, in_channels)
        kernel_spectrum = transform_kernel(kernel, in_channels, out_channels)
        z = backend.matmul(kernel_spectrum, ops.reshape(z, (mode_count * frequency_count, 2 * in_channels, -1)))
        y = transform_output(z, out_channels)
        return ops.reshape(y, (batch_size, height.output_size, width.output_size, out_channels * component_count))

    return backend.compile_matmuls(convolve_spectra)


def _list_formulations(spec: ConvolutionSpec) -> list[ConvolutionSpec]:
    """List `spec` itself, if its algebra's characters apply, and the equivalent real convolution with the block kernel.

    The characters halve the cost of the product of the spectra, but need an extra transposition of the components.
    """
    real_spec = spec._replace(
        in_channels=spec.real_in_channels, out_channels=spec.real_out_channels, algebra=REAL, real_input=False
    )
    return [real_spec] if spec.real_input or spec.algebra.characters is None else [spec, real_spec]


def _estimate_plan_cost(spec: ConvolutionSpec, tile_counts: tuple[int, ...]) -> float:
    (height, width), component_count, characters = spec.axes, spec.algebra.parts, spec.algebra.characters
    assert characters is not None
    vertical_period, horizontal_period = _compute_periods(spec, tile_counts)
    mode_count = len(characters) * (vertical_period // 2 + 1 if np.isrealobj(characters) else vertical_period)
    spectrum_height, spectrum_width = 2 * mode_count * tile_counts[0], horizontal_period * tile_counts[1]
    kernel_spectrum_size = 4 * mode_count * horizontal_period * spec.in_channels * spec.out_channels
    if kernel_spectrum_size > MAX_TRANSFORMED_KERNEL_SIZE:
        return math.inf
    copy_cost = MEMORY_ACCESS_COST * (2 if math.prod(tile_counts) == 1 else 3)

    def estimate_transform_cost(row_count: int, column_count: int) -> float:
        vertical_cost = column_count * row_count * component_count
        return spectrum_height * (vertical_cost + spectrum_width * (2 * column_count + copy_cost))

    transform_cost = spec.in_channels * estimate_transform_cost(height.input_size, width.input_size)
    transform_cost += spec.out_channels * estimate_transform_cost(height.output_size, width.output_size)
    pass_count = 1.75 if component_count > 1 else 1.25  # The range checks, and the transposition of the components
    tensor_size = (
        spec.input_position_count * spec.real_in_channels + spec.output_position_count * spec.real_out_channels
    )
    cost_per_weight = (
        spec.batch_size * math.prod(tile_counts) + 2 * spec.kernel_volume * component_count + 2 * MEMORY_ACCESS_COST
    )
    return (
        spec.batch_size * transform_cost
        + kernel_spectrum_size * cost_per_weight
        + pass_count * MEMORY_ACCESS_COST * tensor_size
        + 15 * LAUNCH_COST
    )


def select_plan(spec: ConvolutionSpec) -> tuple[ConvolutionSpec, tuple[int, ...]]:
    """Return the cheapest formulation of `spec`, and the number of tiles along each axis."""
    tilings = [tuple(min(count, axis.output_size) for axis in spec.axes) for count in range(1, _MAX_TILE_COUNT + 1)]
    return min(itertools.product(_list_formulations(spec), tilings), key=lambda plan: _estimate_plan_cost(*plan))


def is_applicable(spec: ConvolutionSpec) -> bool:
    return len(spec.axes) == 2 and max(spec.strides) == 1


def estimate_cost(spec: ConvolutionSpec) -> float:
    if spec.batch_size < _MIN_BATCH_SIZE or spec.kernel_volume < _MIN_KERNEL_VOLUME:
        return math.inf
    return _estimate_plan_cost(*select_plan(spec)) * backend.CPU_PROFILE.fourier_slowdown


def _convolve_in_chunks(
    spec: ConvolutionSpec, formulation: ConvolutionSpec, tile_counts: tuple[int, ...], x: Tensor, kernel: Tensor
) -> Tensor:
    if formulation != spec:
        kernel = products.build_block_kernel(kernel, spec.algebra, spec.real_input)[..., None]
    convolve = _build_convolution(spec.axes, tile_counts, formulation.algebra)
    batch_size = costs.estimate_batch_size(backend.get_static_shape(x)[0], training=False)
    example_size = math.prod(axis.input_size for axis in spec.axes) * max(spec.real_in_channels, spec.real_out_channels)
    chunk_count = batch_size // max(_MIN_CHUNK_BATCH_SIZE, _CHUNK_SIZE // example_size)
    if batch_size * example_size < _MAX_UNCHUNKED_SIZE or chunk_count < 2:
        return convolve(x, kernel)
    # The last chunk has no upper bound, because `batch_size` may be an estimate.
    boundaries = [*range(0, batch_size, divide_rounding_up(batch_size, chunk_count)), None]
    return ops.concatenate([convolve(x[start:stop], kernel) for start, stop in itertools.pairwise(boundaries)], axis=0)


def _compute_energies(x: Tensor) -> Tensor:
    """Return the energy at each position, as `(*spatial_shape, example)`."""
    return ops.moveaxis(dynamic_range.compute_energy(x)[..., 0], 0, -1)


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    formulation, tile_counts = select_plan(spec)
    window_fraction = spec.kernel_volume / math.prod(_compute_periods(spec, tile_counts))
    nonzero_mask, input_masks = dynamic_range.check_input(_compute_energies(x), spec.axes, window_fraction)
    y = multiply_with_fallback(
        partial(_convolve_in_chunks, spec, formulation, tile_counts),
        partial(block.run_convolution, spec),
        x,
        kernel,
        input_masks=input_masks,
        check_gradient=lambda upstream: dynamic_range.check_gradient(
            _compute_energies(upstream), spec.axes, window_fraction
        ),
        select_indices=backend.select_indices,
    )
    # A window of zeros must give exactly 0, not rounding noise, because activations and phases are discontinuous there.
    return backend.apply_forward_mask(y, ops.moveaxis(nonzero_mask, -1, 0)[..., None])


STRATEGY = products.Strategy(is_applicable, estimate_cost, run_convolution)
