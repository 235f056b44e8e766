"""Detecting inputs whose dynamic range is too high for a strategy that transforms tiles.

A transform spreads its rounding error evenly over a tile, so a window of low magnitude loses digits if its tile also
holds a value of high magnitude.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops.convolution import tiles
from scnn.ops.convolution.fallback import InputMasks
from scnn.ops.formulas import Components, evaluate, sum_terms
from scnn.ops.geometry import WindowAxis

MAX_INPUT_RMS_RATIO = 40
"""The largest RMS of a tile relative to that of a window. The window's relative error is up to 2e-6 times the ratio."""
MAX_GRADIENT_RMS_RATIO = 1000
"""The same limit for the gradients of the input and the kernel, which need fewer digits."""


def _sum_squares(values: Components) -> Components:
    tiny = float(np.finfo(backend.get_dtype(values[0])).tiny)
    squares, magnitudes = sum_terms([x * x for x in values]), sum_terms([ops.abs(x) for x in values])
    return [ops.sum(squares, -1, keepdims=True) + ops.sign(ops.sum(magnitudes, -1, keepdims=True)) * tiny]


def compute_energy(x: Tensor) -> Tensor:
    """Sum the squares over the last axis, which is kept. The result is 0 only for zeros, even if squares underflow."""
    slice_count = x.shape[-1] if x.shape[-1] < 16 else 1  # XLA adds slices faster than it reduces a short axis.
    return evaluate(_sum_squares, (ops.stop_gradient(backend.convert_to_tensor(x)), slice_count))


def _make_window_matrix(axis: WindowAxis) -> np.ndarray:
    """Return a boolean matrix `(output, input)` that marks the inputs in the window of each output."""
    offsets = np.arange(axis.input_size) + axis.pad_before - np.arange(axis.output_size)[:, None]
    return (offsets >= 0) & (offsets < axis.dilated_kernel_size) & (offsets % axis.dilation == 0)


def compute_min_energy(total_energy: Tensor, window_fraction: float, max_rms_ratio: float | Tensor) -> Tensor:
    """Return the energy that a window must exceed in a tile of `total_energy`. Squares near underflow never do."""
    underflow_limit = float(np.finfo(backend.get_dtype(total_energy)).tiny) * 2**20
    return window_fraction / max_rms_ratio**2 * total_energy + underflow_limit


def check_windows(
    energies: Tensor, axes: Sequence[WindowAxis], window_fraction: float, max_rms_ratios: Sequence[float | Tensor]
) -> list[Tensor]:
    """Return a mask of the nonzero windows, and for each ratio a mask of the examples that exceed it."""
    spatial_axes = tuple(range(len(axes)))
    window_energies = tiles.apply_axis_matrices(list(map(_make_window_matrix, axes)), energies)
    total_energies, is_nonzero = ops.sum(energies, spatial_axes), ops.not_equal(window_energies, 0)
    masks = [ops.cast(is_nonzero, energies.dtype)]
    for ratio in max_rms_ratios:
        min_energy = compute_min_energy(total_energies, window_fraction, ratio)
        # Do not negate the comparison: TensorFlow would rewrite that as <=, which is also false for NaN.
        masks.append(ops.any(ops.where(window_energies > min_energy, False, is_nonzero), spatial_axes))
    return masks


def check_input(energies: Tensor, axes: Sequence[WindowAxis], window_fraction: float) -> tuple[Tensor, InputMasks]:
    """Return a mask of the outputs whose window is not all zeros, and masks of the examples that need the fallback.

    An example needs it if it holds an inf or a NaN, or if a nonzero window has too little of its energy.

    Args:
        energies: `compute_energy` of the input, as `(*spatial_shape, example)`.
        window_fraction: the size of a window over that of a tile, times k^2 if the transform rounds k times more.
    """
    max_rms_ratios = MAX_INPUT_RMS_RATIO, MAX_GRADIENT_RMS_RATIO
    nonzero_mask, *fallback_masks = check_windows(energies, axes, window_fraction, max_rms_ratios)
    return nonzero_mask, InputMasks(*fallback_masks)


def check_gradient(energies: Tensor, axes: Sequence[WindowAxis], window_fraction: float) -> Tensor:
    """Return a mask of the examples whose input gradient needs the fallback, from the upstream `energies`."""
    transposed_axes = [axis.get_transposed_axis() for axis in axes]
    _, fallback_mask = check_windows(energies, transposed_axes, window_fraction, [MAX_GRADIENT_RMS_RATIO])
    return fallback_mask
