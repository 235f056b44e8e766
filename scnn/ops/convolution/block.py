"""The `"block"` strategy: one real convolution, whose kernel encodes the multiplication table. It always applies."""

import math
from itertools import pairwise

from keras import ops

from scnn import backend
from scnn.backend import Tensor
from scnn.ops import costs, products
from scnn.ops.convolution.spec import ConvolutionSpec
from scnn.ops.formulas import sum_terms
from scnn.ops.geometry import WindowAxis


def _convolve_kernel_segments(spec: ConvolutionSpec, x: Tensor, kernel: Tensor, segment_count: int) -> Tensor:
    """Split `kernel` along its last spatial axis into `segment_count` segments, and sum their convolutions."""
    sizes = zip(ops.shape(x)[1:-1], spec.kernel_size, spec.strides, spec.dilation_rate, strict=True)
    axes = [WindowAxis.from_padding(*axis_sizes, spec.padding) for axis_sizes in sizes]
    x = ops.pad(x, [(0, 0), *(axis.pad_width for axis in axes), (0, 0)])
    kernel_width, dilation = spec.kernel_size[-1], spec.dilation_rate[-1]
    terms = []
    for start, stop in pairwise(kernel_width * index // segment_count for index in range(segment_count + 1)):
        *leading_shape, width, channel_count = ops.shape(x)
        segment_width = width - (kernel_width - stop + start) * dilation
        offsets = [0] * len(leading_shape) + [start * dilation, 0]
        inputs = ops.slice(x, offsets, [*leading_shape, segment_width, channel_count])
        terms.append(backend.conv(inputs, kernel[..., start:stop, :, :], spec.strides, "valid", spec.dilation_rate))
    return sum_terms(terms)


def convolve_real(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    """Convolve `x` with the real `kernel` `(*kernel_size, in, out)`, with the geometry of `spec`."""
    is_empty, max_width = backend.get_static_shape(x)[0] == 0, backend.get_max_kernel_width()
    if spec.kernel_size[-1] > max_width and backend.should_optimize_for_cpu(x) and not is_empty:
        return _convolve_kernel_segments(spec, x, kernel, math.ceil(spec.kernel_size[-1] / max_width))
    if spec.padding == "causal":
        sizes = zip(spec.kernel_size, spec.dilation_rate, strict=True)
        x = ops.pad(x, [(0, 0), *(((size - 1) * dilation, 0) for size, dilation in sizes), (0, 0)])
    y = backend.conv(x, kernel, spec.strides, "same" if spec.padding == "same" else "valid", spec.dilation_rate)
    if is_empty and spec.axes:  # For an empty batch, oneDNN returns the shape of the input.
        return ops.reshape(y, (0, *(axis.output_size for axis in spec.axes), kernel.shape[-1]))
    return y


def estimate_real_cost(spec: ConvolutionSpec, in_channels: int, out_channels: int) -> float:
    """Estimate the cost of `convolve_real` with the given numbers of real channels."""
    position_count = spec.output_position_count
    cost = costs.estimate_builtin_conv_cost(position_count, spec.kernel_volume, in_channels, out_channels)
    cost *= costs.estimate_builtin_conv_slowdown(spec.training)
    is_too_wide = spec.kernel_size[-1] > backend.get_max_kernel_width()
    if spec.padding == "causal" or max(spec.dilation_rate) > 1 or is_too_wide:  # Each of these copies the tensors.
        cost += costs.MEMORY_ACCESS_COST * 2 * position_count * (in_channels + out_channels)
    return cost


def estimate_cost(spec: ConvolutionSpec) -> float:
    return estimate_real_cost(spec, spec.real_in_channels, spec.real_out_channels)


def run_convolution(spec: ConvolutionSpec, x: Tensor, kernel: Tensor) -> Tensor:
    return convolve_real(spec, x, products.build_block_kernel(kernel, spec.algebra, spec.real_input))


STRATEGY = products.Strategy(lambda spec: True, estimate_cost, run_convolution)
